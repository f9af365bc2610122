"""The commands' output files and streams."""

__lazy_modules__ = ["jmeta.files.writing"]

import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from jmeta.atomic import open_atomic
from jmeta.cli.execution import logger
from jmeta.files.writing import write_csv

if TYPE_CHECKING:
    import polars as pl


def validate_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Refuse, before any slow work, an output that cannot be written or that would replace another file in use."""
    existing_inputs = [path for path in inputs if path and path.exists()]
    seen = set()
    for path in filter(None, outputs):
        resolved = path.resolve()
        if resolved.is_dir():
            raise ValueError(f"Cannot write {path}: it is a directory. Give a file name.")
        if not resolved.parent.is_dir() and not path.exists():
            raise ValueError(f"Cannot write {path}: there is no directory {path.parent}.")
        ancestors = (resolved, *resolved.parents) if resolved.exists() else ()
        if any(ancestor.samefile(input_path) for input_path in existing_inputs for ancestor in ancestors):
            raise ValueError(f"Cannot write {path}: that would replace an input.")
        if not os.access(path if path.exists() else resolved.parent, os.W_OK):
            raise ValueError(f"Cannot write {path}: permission is denied.")
        if resolved in seen:
            raise ValueError(f"Cannot write {path} twice. Give each output a name of its own.")
        seen.add(resolved)


@contextmanager
def open_output(path: Path | None) -> Iterator[IO[str]]:
    """Yield a text stream that replaces `path` atomically, or standard output if `path` is None."""
    if path is None:
        yield sys.stdout
        return
    with open_atomic(path, "w") as stream:
        yield stream
    logger.info("Wrote %s", path)


def write_table(frame: "pl.DataFrame", path: Path | None, as_json: bool = False) -> None:
    """Write `frame` as CSV, or as a JSON list with one object for each row."""
    with open_output(path) as stream:
        if as_json:
            print(frame.write_json(), file=stream)
        else:
            write_csv(frame, stream)


def print_json(value: Any) -> None:
    """Print `value`, which may hold NumPy arrays and scalars, as JSON. Other objects, such as dates, become text."""
    print(json.dumps(value, ensure_ascii=False, default=_convert_to_json))


def _convert_to_json(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
