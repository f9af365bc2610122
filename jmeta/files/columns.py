"""Selecting a table's columns: the one that holds texts, or all but the labels."""

__lazy_modules__ = ["jmeta.text.tokens"]

from collections.abc import Iterable
from pathlib import Path

import narwhals as nw
import numpy as np
import polars as pl

from jmeta.files.dataset import Dataset
from jmeta.inputs.cells import fold_text
from jmeta.inputs.column_plan import plan_columns
from jmeta.inputs.roles import SMALL_ROW_COUNT
from jmeta.text.tokens import tokenize_text

TEXT_PROBE_ROW_COUNT = 200
MIN_MEAN_WORD_COUNT = 3  # Shorter cells are names or categories.
MIN_DISTINCT_TEXT_SHARE = 0.25


def holds_texts(dataset: Dataset) -> bool:
    """Return whether `dataset` is a table with one column of free text, and no other but IDs, dates and constants."""
    frame = dataset.rows
    if not isinstance(frame, pl.DataFrame) or (texts := _find_text_column(frame)) is None:
        return False
    if _count_mean_words(texts) < MIN_MEAN_WORD_COUNT or texts.n_unique() < MIN_DISTINCT_TEXT_SHARE * len(texts):
        return False
    others = frame.drop(texts.name)
    constants = [column.name for column in others if len(column) > SMALL_ROW_COUNT and column.n_unique() == 1]
    if others.width == len(constants):
        return True
    plan = plan_columns([nw.from_native(others)], others.columns, (), constants, (), keep_all=False)
    return all(role.reason for role in plan.roles.values())


def as_texts(dataset: Dataset, name: str | Path | None) -> Dataset:
    """Return `dataset` with the texts of its column with the most words as rows.

    Raises:
        ValueError: If it has no text column. The message starts with `name`.
    """
    if isinstance(dataset.rows, np.ndarray) and dataset.rows.ndim == 1:
        return dataset
    if not isinstance(dataset.rows, pl.DataFrame) or (texts := _find_text_column(dataset.rows)) is None:
        raise ValueError(f"{name}: Expected a column of texts, but there is none.")
    dataset = dataset._replace(rows=texts.fill_null("").to_numpy())
    return dataset._replace(id_column=None, ids=None) if dataset.id_column == texts.name else dataset


def remove_columns(dataset: Dataset, names: Iterable[str]) -> Dataset:
    """Return `dataset` without those of the columns `names` that it has, in any letter case."""
    if not isinstance(frame := dataset.rows, pl.DataFrame):
        return dataset
    keys = set(map(fold_text, names))
    return dataset._replace(rows=pl.DataFrame([column for column in frame if fold_text(column.name) not in keys]))


def _find_text_column(frame: pl.DataFrame) -> pl.Series | None:
    return max((column for column in frame if column.dtype == pl.String), key=_count_mean_words, default=None)


def _count_mean_words(column: pl.Series) -> float:
    """Return the mean number of words without digits, so that a date or a code is no sentence."""
    sample = column.drop_nulls().head(TEXT_PROBE_ROW_COUNT)
    word_count = sum(not any(map(str.isdigit, word)) for text in sample for word in tokenize_text(text))
    return word_count / max(len(sample), 1)
