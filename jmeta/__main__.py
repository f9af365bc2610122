"""`python -m jmeta` is `jmeta`."""

from jmeta.cli import main

if __name__ == "__main__":
    main()
