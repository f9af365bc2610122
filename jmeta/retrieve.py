"""`python -m jmeta.retrieve` is `jmeta retrieve`."""

from jmeta.cli import main

if __name__ == "__main__":
    main("retrieve")
