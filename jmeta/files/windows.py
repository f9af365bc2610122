"""Directories of signal windows, with one table for each window and one column for each channel."""

import re
from pathlib import Path

import numpy as np
import polars as pl

from jmeta.files.dataset import Dataset, DecimalMark
from jmeta.files.directories import list_files, read_directory_labels
from jmeta.files.tables import TABLE_SUFFIXES, read_table
from jmeta.inputs.cells import fold_text
from jmeta.inputs.columns import locate_columns
from jmeta.inputs.messages import format_names

_TIME_NAME = re.compile(
    r"(t|time|timestamp|datetime|date|seconds|ms|sample|frame|step|index|unnamed:? 0)([ _(\[]+(m?s|sec|us|ns)[)\]]?)?"
)


def read_window_directory(directory: Path, is_labeled: bool, decimal: DecimalMark) -> Dataset:
    """Read the tables below `directory` as an array of shape (n, time, channels).

    The first file gives the channels and their order. A column that is named like a time or an index is skipped.

    Args:
        directory: The directory.
        is_labeled: Whether to read the subdirectories' names as labels.
        decimal: The user's decimal mark, or None.
    """
    paths, notices = list_files(directory, TABLE_SUFFIXES, "tables")
    windows: list[np.ndarray] = []
    channels: list[str] = []
    for path in paths:
        try:
            frame = read_table(directory / path, (), decimal).rows
            time_names = [name for name in frame.columns if _TIME_NAME.fullmatch(fold_text(name))]
            frame = frame.drop(time_names)
            if not windows:
                channels = frame.columns
                notices += [f"Skipped the time column {format_names(time_names)}."] if time_names else []
            windows.append(_read_channels(frame, channels))
            if len(frame) != len(windows[0]):
                raise ValueError(
                    f"It has {len(frame):,} rows, but {paths[0]} has {len(windows[0]):,}. Windows need one length."
                )
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from error
    labels = None
    if is_labeled:
        labels, label_notices = read_directory_labels(paths)
        notices += label_notices
    names = tuple(path.as_posix() for path in paths)
    return Dataset(np.stack(windows), labels, names, tuple(notices), has_exact_labels=True)


def _read_channels(frame: pl.DataFrame, channels: list[str]) -> np.ndarray:
    indices = locate_columns(frame, channels)
    if not channels or len(indices) != len(channels) or frame.width != len(channels):
        raise ValueError(f"Expected the channels {format_names(channels)}, but found {format_names(frame.columns)}.")
    columns = [frame.to_series(index) for index in indices.values()]
    for column in columns:
        if not column.dtype.is_numeric() or column.null_count():
            raise ValueError(f"The channel {column.name!r} must have a number in every row.")
    return np.stack([column.cast(pl.Float64).to_numpy() for column in columns], axis=1)
