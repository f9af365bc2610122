"""`python -m jmeta.check` is `jmeta check`."""

from jmeta.cli import main

if __name__ == "__main__":
    main("check")
