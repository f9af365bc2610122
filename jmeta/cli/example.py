"""`jmeta example`."""

__lazy_modules__ = ["jmeta.cli.patients"]

import shlex
from pathlib import Path

from jmeta.atomic import open_atomic
from jmeta.cli.execution import logger
from jmeta.cli.patients import LABEL, generate_exports


def run_example(directory: Path, /) -> None:
    """Write two generated exports of one clinical table: old.csv has labels, and new.csv has none.

    The second has other column names, units and codes, lacks one column and has an extra one. No real people are in it.

    Args:
        directory: Where to write the files. It is created if necessary.
    """
    old, new = generate_exports()
    contents = {directory / "old.csv": old.write_csv(), directory / "new.csv": new.drop(LABEL).write_csv()}
    for path, content in contents.items():
        if path.exists() and path.read_bytes() != content.encode():
            raise ValueError(f"Cannot write {path}: it exists, and holds other data. Give another directory.")
    directory.mkdir(parents=True, exist_ok=True)
    for path, content in contents.items():
        with open_atomic(path, "w") as file:
            file.write(content)
    old_path, new_path = (shlex.quote(str(path)) for path in contents)
    logger.info("Wrote %s and %s. Next:", old_path, new_path)
    print(f"jmeta train --source {old_path} --target {new_path} --label {LABEL} --out model.jmeta")
    print(f"jmeta predict model.jmeta {new_path}")
