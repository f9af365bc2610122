"""NumPy's npz files."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jmeta.files.dataset import Dataset, LabelNotFoundError
from jmeta.files.labels import clean_typed_labels, combine_label_columns
from jmeta.inputs.cells import fold_text
from jmeta.inputs.messages import format_names
from jmeta.inputs.rows import as_rows
from jmeta.npy import ZIP_ERRORS, read_array

DEFAULT_LABEL = "y"


def read_npz(path: Path, labels: Sequence[str]) -> Dataset:
    """Read an npz file. The rows are the array `x`, or the only one beside the labels.

    Args:
        path: The file.
        labels: The names of the label arrays. One array of shape (n, k) also gives k labels for each row.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            return _read_archive(archive, labels)
    except ZIP_ERRORS as error:
        raise ValueError(f"This is not a complete npz file ({error}).") from error


def _read_archive(archive: zipfile.ZipFile, labels: Sequence[str]) -> Dataset:
    members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
    names = {fold_text(name): name for name in members}
    listing = f"The arrays are {format_names(list(members))}."
    if absent := [label for label in labels if label not in members and fold_text(label) not in names]:
        raise LabelNotFoundError(f"There is no array {format_names(absent)} for the labels. {listing}")
    label_names = [label if label in members else names[fold_text(label)] for label in labels]
    others = [name for name in members if name not in label_names and fold_text(name) != DEFAULT_LABEL]
    rows_name = names.get("x", others[0] if len(others) == 1 else None)
    if rows_name not in others:
        raise ValueError(f"There is no array 'x' for the rows. {listing}")
    rows = as_rows(_read_member(archive, members[rows_name]), f"The array {rows_name!r}")
    columns: list[list] = []
    for name in label_names:
        array = _read_member(archive, members[name])
        if array.shape[:1] != (len(rows),) or array.ndim > 2 or not array.size:
            raise ValueError(
                f"The array {rows_name!r} has {len(rows)} rows, but the labels {name!r} have shape {array.shape}."
            )
        columns += map(clean_typed_labels, array.reshape(len(rows), -1).T.tolist())
    return Dataset(rows, combine_label_columns(columns), has_exact_labels=True)


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    try:
        with archive.open(member) as file:
            return read_array(file, member.file_size)
    except ValueError as error:
        raise ValueError(f"{member.filename!r} cannot be read: {error}.") from error
