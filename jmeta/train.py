"""`python -m jmeta.train` is `jmeta train`."""

from jmeta.cli import main

if __name__ == "__main__":
    main("train")
