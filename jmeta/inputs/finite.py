"""Checks for infinity, and standardization that stays finite in float32."""

import math
from typing import Any

import numpy as np

from jmeta.inputs.columns import ColumnType, get_column_names, get_column_types, read_numeric_columns
from jmeta.inputs.rows import is_numeric_array, iterate_chunks

MAX_CANONICAL_VALUE = 1e6  # Sums of squares of such values are far from float32's limit.


def require_finite(rows: Any, name: str = "X") -> None:
    """Refuse infinity in a table, and also NaN in images and signals.

    Args:
        rows: A result of `as_rows`.
        name: The argument's name in the error message.

    Raises:
        ValueError: Naming the row and column of the first such value.
    """
    if len(rows.shape) > 2:
        for chunk in iterate_chunks(rows) if rows.dtype.kind == "f" else ():
            if not (is_finite := np.isfinite(rows[chunk])).all():
                row, *position = np.argwhere(~is_finite)[0].tolist()
                raise _build_error(name, rows[chunk][row, *position], chunk.start + row, f"index {tuple(position)}")
    elif len(rows.shape) == 2:
        titles = get_column_names(rows) or range(rows.shape[1])
        if is_numeric_array(rows):
            return require_finite_columns(rows, titles, name)
        types = get_column_types(rows)
        numeric = [index for index, column_type in enumerate(types) if column_type is ColumnType.NUMBER]
        require_finite_columns(read_numeric_columns(rows, numeric), [titles[index] for index in numeric], name)
        for index in (index for index, column_type in enumerate(types) if column_type is ColumnType.TEXT):
            if not isinstance(rows, np.ndarray) and not rows.implementation.is_pandas():
                break  # Only NumPy and pandas have object columns, which may hold floats.
            cells = rows[:, index] if isinstance(rows, np.ndarray) else rows[:, index].to_list()
            floats = np.array([cell if isinstance(cell, float | np.floating) else 0.0 for cell in cells])
            require_finite_columns(floats[:, None], [titles[index]], name)
    return None


def require_finite_columns(x: np.ndarray, titles: Any, name: str = "X") -> None:
    """Refuse infinity in the 2-D array `x`, whose columns are called `titles`."""
    for chunk in iterate_chunks(x) if x.dtype.kind == "f" else ():
        if (is_infinite := np.isinf(x[chunk])).any():
            row, column = np.argwhere(is_infinite)[0].tolist()
            raise _build_error(name, math.inf, chunk.start + row, f"column {titles[column]!r}")


def standardize(x: np.ndarray, mean: np.ndarray | float, scale: np.ndarray | float) -> np.ndarray:
    """Return `(x - mean) / scale` as float32, computed in float64 and clipped to `MAX_CANONICAL_VALUE`. NaN gives 0."""
    canonical = np.empty(x.shape, np.float32)
    for chunk in iterate_chunks(x):
        with np.errstate(over="ignore"):
            values = np.subtract(x[chunk], mean, dtype=np.float64)
            values /= scale
        values[np.isnan(values)] = 0
        canonical[chunk] = values.clip(-MAX_CANONICAL_VALUE, MAX_CANONICAL_VALUE, out=values)
    return canonical


def _build_error(name: str, value: float, row: int, location: str) -> ValueError:
    description = "NaN" if math.isnan(value) else "infinity"
    return ValueError(f"{name} contains {description} in row {row}, {location} (counting from 0).")
