"""Directories with one file for each row and one subdirectory for each class."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from jmeta.inputs.messages import format_names

SYSTEM_FILES = frozenset({"__macosx", "thumbs.db", "desktop.ini"})
SPLIT_NAMES = frozenset({"train", "training", "test", "testing", "val", "valid", "validation", "dev"})


def list_files(directory: Path, suffixes: Collection[str], description: str) -> tuple[list[Path], list[str]]:
    """Return the sorted relative paths of the files with one of `suffixes`, and a notice that names the others.

    Raises:
        ValueError: If there is no such file. The message calls them `description`, such as "images".
    """
    files = sorted(path.relative_to(directory) for path in _walk_visible_files(directory))
    paths = [path for path in files if path.suffix.lower() in suffixes]
    others = [path.as_posix() for path in files if path.suffix.lower() not in suffixes]
    if not paths:
        remainder = f", only {format_names(others)}" if others else ""
        raise ValueError(f"The directory has no {description}{remainder}.")
    return paths, [f"Skipped the files that are not {description}: {format_names(others)}."] if others else []


def read_directory_labels(paths: Sequence[Path]) -> tuple[list[str | None], list[str]]:
    """Return the class of each of the relative `paths`, or None for a file outside the class directories, and notices.

    Raises:
        ValueError: If either of two directory levels could hold the classes.
    """
    parents = [path.parent.parts for path in paths]
    notices = []
    while nested := {parts[:2] for parts in parents if len(parts) > 1}:
        outer = sorted({parts[0] for parts in parents if parts})
        is_wrapper = len(outer) == 1 and all(len(parts) != 1 for parts in parents)
        if is_wrapper or SPLIT_NAMES.issuperset(map(str.casefold, outer)):
            notices.append(f"The classes are the subdirectories of {format_names(outer)}.")
            parents = [parts[1:] for parts in parents]
        elif shared := sorted(name for name, count in Counter(inner for _, inner in nested).items() if count > 1):
            if not SPLIT_NAMES.issuperset(map(str.casefold, shared)):
                raise ValueError(
                    f"The classes could be {format_names(outer, 5)} or their subdirectories {format_names(shared, 5)}. "
                    "Give a directory that has one subdirectory for each class, with the files directly inside."
                )
            break
        else:
            break
    return [parts[0] if parts else None for parts in parents], notices


def _walk_visible_files(directory: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    ancestors = (*ancestors, directory.resolve())  # Symbolic links are followed, except in a cycle.
    for path in directory.iterdir():
        if path.name.startswith(".") or path.name.lower() in SYSTEM_FILES:
            continue
        if not path.is_dir():
            yield path
        elif path.resolve() not in ancestors:
            yield from _walk_visible_files(path, ancestors)
