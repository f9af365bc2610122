"""`python -m jmeta.sweep` is `jmeta sweep`."""

from jmeta.cli import main

if __name__ == "__main__":
    main("sweep")
