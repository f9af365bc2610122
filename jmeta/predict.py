"""`python -m jmeta.predict` is `jmeta predict`."""

from jmeta.cli import main

if __name__ == "__main__":
    main("predict")
