"""Reading one file or directory of any supported kind."""

__lazy_modules__ = ["jmeta.files.arrays", "jmeta.files.images", "jmeta.files.windows"]

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from jmeta.files.arrays import read_npz
from jmeta.files.dataset import Dataset, DecimalMark, LabelNotFoundError
from jmeta.files.images import read_image_directory
from jmeta.files.labels import LabelSpelling, unify_labels
from jmeta.files.tables import TABLE_SUFFIXES, read_table
from jmeta.files.windows import read_window_directory
from jmeta.inputs.tables import TableEncoder

type DataKind = Literal["signals"] | None


def read_rows(
    path: str | Path,
    label: str | Sequence[str] | None = None,
    *,
    shape: tuple[int, ...] | None = None,
    decimal: DecimalMark = None,
    label_spelling: LabelSpelling = None,
    kind: DataKind = None,
    raw_images: bool = False,
) -> Dataset:
    """Read a table, an npz file, or a directory of images or signal windows.

    Args:
        path: The file or directory.
        label: The label column or npz array, or a list of several. For a directory, any name selects the
            subdirectories' names.
        shape: The shape to give a directory's images, such as a fitted model's.
        decimal: The decimal mark, for a table in which 1.234 or 1,234 could be read both ways.
        label_spelling: "exact" if labels such as "AA" and "Aa" are different classes, or "merge" if they are one.
        kind: "signals" for windows of shape (time, channels).
        raw_images: Whether to return a directory's images as a list of RGB arrays at their own sizes.

    Returns:
        The rows and labels, with notices of what was skipped or assumed.

    Raises:
        ValueError: If the file cannot be read. The message is one line, and starts with `path`.
    """
    dataset = read_dataset(Path(path), label, shape=shape, decimal=decimal, kind=kind, raw_images=raw_images)
    return unify_labels(dataset, label_spelling=label_spelling, paths=[path])[0]


def read_dataset(
    path: Path,
    label: str | Sequence[str] | None,
    *,
    shape: tuple[int, ...] | None = None,
    decimal: DecimalMark = None,
    kind: DataKind = None,
    raw_images: bool = False,
    encoder: TableEncoder | None = None,
) -> Dataset:
    """`read_rows` with the labels as they are spelled, and with a table read as the fitted `encoder` expects.

    Raises:
        LabelNotFoundError: If the file has none of the labels.
        ValueError: If the file cannot be read.
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f'decimal must be "." or ",", not {decimal!r}.')
    if kind not in (None, "signals"):
        raise ValueError(f'kind must be "signals" or None, not {kind!r}.')
    labels = list_labels(label)
    suffix = path.suffix.lower()
    try:
        if not path.exists():
            raise ValueError("There is no such file or directory.")
        if path.is_dir() and kind == "signals":
            dataset = read_window_directory(path, bool(labels), decimal)
        elif path.is_dir():
            dataset = read_image_directory(path, bool(labels), shape, raw_images)
        elif suffix == ".npz":
            dataset = read_npz(path, labels)
        elif suffix in TABLE_SUFFIXES:
            dataset = read_table(path, labels, decimal, encoder)
        else:
            raise ValueError(f"Expected a directory, or a file ending in {', '.join(TABLE_SUFFIXES)} or .npz.")
        if kind == "signals" and len(dataset.rows.shape) != 3:
            raise ValueError(
                f"The rows have shape {dataset.rows.shape}, but signals need an array of shape (n, time, channels), "
                "or a directory with one table for each window."
            )
    except (ValueError, OSError) as error:
        error_type = LabelNotFoundError if isinstance(error, LabelNotFoundError) else ValueError
        raise error_type(f"{path}: {' '.join(str(error).splitlines())}") from error
    return dataset._replace(notices=tuple(f"{path}: {notice}" for notice in dataset.notices))


def list_labels(label: str | Sequence[str] | None) -> list[str]:
    """Return the distinct label names that a `label` argument gives."""
    return [label] if isinstance(label, str) else list(dict.fromkeys(label or ()))
