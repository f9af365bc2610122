"""Label encoding. Labels are any hashable values, and None or NaN marks an unlabeled row."""

__lazy_modules__ = ["narwhals", "sklearn.exceptions"]

import math
import warnings
from contextlib import suppress
from typing import Any

import narwhals as nw
import numpy as np
from sklearn.exceptions import DataConversionWarning

from jmeta.inputs.cells import factorize_cells, is_null
from jmeta.inputs.text_column import TextColumn

UNLABELED = -1  # A code, never a label: users may call a class -1.


def encode_labels(y: Any, row_count: int, continuous: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Encode class labels as integers.

    Args:
        y: One label for each row.
        row_count: The expected length of `y`.
        continuous: Whether a label may have a fractional part.

    Returns:
        The distinct labels, sorted if they have an order, and each row's index into them or `UNLABELED`.

    Raises:
        ValueError: If `y` has the wrong shape, or holds infinity or an unexpected fraction.
    """
    y = _validate_y(y, row_count, allow_columns=False)
    if y.dtype.kind in "biu":
        return np.unique(y, return_inverse=True)
    values, codes = np.unique(y, return_inverse=True) if y.dtype.kind in "fMm" else factorize_cells(y.tolist())
    order = [index for index, value in enumerate(values) if _is_label(value, continuous)]
    with suppress(TypeError):  # Labels of mixed types stay in order of appearance.
        order = sorted(order, key=values.__getitem__)
    new_codes = np.full(len(values), UNLABELED)
    new_codes[order] = np.arange(len(order))
    classes = values[order] if isinstance(values, np.ndarray) else _build_classes([values[index] for index in order])
    return classes, new_codes[codes]


def encode_values(y: Any, row_count: int) -> np.ndarray:
    """Convert regression targets to float64.

    Args:
        y: One number for each row, or a table with one column for each output.
        row_count: The expected length of `y`.

    Returns:
        An array of shape (n,), or (n, k) for k > 1 columns. NaN marks an unlabeled cell.

    Raises:
        ValueError: If `y` has the wrong shape, or holds infinity or text.
    """
    y = _validate_y(y, row_count, allow_columns=True)
    if y.dtype.kind in "biuf":
        values = y.astype(np.float64, copy=False)
    else:
        columns = [TextColumn(cells) for cells in y.reshape(row_count, -1).T.tolist()]
        numbers = [column.read_numbers(column.infer_number_format(), "y") for column in columns]
        values = np.stack(numbers, axis=1).reshape(y.shape)
    if (is_infinite := np.isinf(values)).any():
        raise ValueError(f"y contains infinity in row {np.argwhere(is_infinite)[0, 0]} (counting from 0).")
    return values


def _validate_y(y: Any, row_count: int, allow_columns: bool) -> np.ndarray:
    if y is None:
        raise ValueError("jmeta requires y to be passed, but the target y is None.")
    y = y if type(y) is np.ndarray else _convert_y(y, allow_columns)
    if y.ndim == 2 and y.shape[1] == 1:
        warnings.warn(
            "A column-vector y was passed when a 1d array was expected. Change its shape to (n,), as with ravel().",
            DataConversionWarning,
            stacklevel=4,
        )
        y = y[:, 0]
    if y.ndim != 1 and not (allow_columns and y.ndim == 2 and y.shape[1]):
        raise ValueError(f"y should be a 1d array with one label for each row, but it has shape {y.shape}.")
    if len(y) != row_count:
        raise ValueError(f"X and y have inconsistent numbers of samples: {row_count} rows, but {len(y)} labels.")
    if y.dtype.kind == "c":
        raise ValueError("Complex data not supported: y holds complex numbers.")
    return y


def _convert_y(y: Any, allow_columns: bool) -> np.ndarray:
    """Convert `y` without splitting tuple labels or changing the type of numbers next to a string or a null."""
    if isinstance(y, np.ma.MaskedArray):
        y = y.tolist()
    if isinstance(y, list | tuple):
        row_types = (list, np.ndarray, tuple) if allow_columns else (list, np.ndarray)
        if (first := next((row for row in y if row is not None), None)) is None or not isinstance(first, row_types):
            return np.fromiter(y, object)
        return np.array([[None] * len(first) if row is None else row for row in y], object)
    series = nw.from_native(y, series_only=True, pass_through=True)
    is_discrete = isinstance(series, nw.Series) and not series.dtype.is_float()
    if is_discrete and (series.null_count() or isinstance(series.dtype, nw.Int128)):
        return np.fromiter(series.to_list(), object)
    return np.asarray(y)


def _is_label(value: Any, continuous: bool) -> bool:
    if is_null(value):
        return False
    if isinstance(value, float | np.floating) and not float(value).is_integer():
        if math.isinf(value):
            raise ValueError("y contains infinity.")
        if not continuous:
            raise ValueError(
                f"Unknown label type: continuous. y has the label {value}: to predict numbers, use MetaphorRegressor."
            )
    return True


def _build_classes(labels: list) -> np.ndarray:
    """Return `labels` in the dtype that they share, or as objects."""
    for label_type in (str, bool | np.bool_, int | np.integer | float | np.floating):
        if all(isinstance(label, label_type) for label in labels) and (array := np.array(labels)).tolist() == labels:
            return array
    return np.fromiter(labels, object)
