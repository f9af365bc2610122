"""Conversion of a user's rows to an array or a narwhals frame."""

__lazy_modules__ = ["narwhals"]

import math
from collections.abc import Iterator
from typing import Any

import narwhals as nw
import numpy as np

MAX_FEATURES = 16_384
CHUNK_CELL_COUNT = 1 << 18  # Temporaries of this size stay in the CPU cache.


def as_rows(X: Any, name: str = "X", raw: bool = False) -> Any:
    """Validate rows, without copying an array or a frame.

    Args:
        X: A table, images, signals or texts.
        name: The argument's name in error messages.
        raw: Whether the rows are for a pretrained encoder. The result is then a 1-D object array of texts, of PIL
            images or of numeric arrays, which may differ in size.

    Returns:
        A narwhals frame, a 1-D object array of texts, or an array of 2 to 4 dimensions.

    Raises:
        ValueError: If `X` is empty, ragged, complex, sparse or too wide.
    """
    if raw:
        return _collect_raw_rows(X, name)
    rows = X if type(X) is np.ndarray else _convert_rows(X, name)
    if len(rows.shape) == 0:
        raise ValueError(f"{name} must be a table, images or texts, but it is {X!r:.60}.")
    if len(rows) == 0:
        raise ValueError(f"{name} is empty: it has 0 rows, while a minimum of 1 is required.")
    if 0 in rows.shape:
        raise ValueError(f"{name} has 0 feature(s) (shape={rows.shape}) while a minimum of 1 is required.")
    if len(rows.shape) == 2:
        require_feature_count(rows.shape[1], name)
    if not isinstance(rows, np.ndarray):
        return rows
    if rows.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} holds complex numbers.")
    if rows.ndim > 4:
        raise ValueError(f"{name} has {rows.ndim} dimensions, but tables have 2, signals 3, and images 3 or 4.")
    if rows.ndim == 1:
        is_nested = rows.dtype.kind == "O" and isinstance(rows[0], list | tuple | np.ndarray)
        return as_rows(rows.tolist(), name) if is_nested else _validate_texts(rows, name)
    return rows if rows.ndim == 2 or is_numeric_array(rows) else rows.astype(np.float64)


def take_rows(rows: Any, index: slice | np.ndarray) -> Any:
    """Return the rows at a slice, an array of positions or a boolean mask."""
    return rows[np.flatnonzero(index) if isinstance(index, np.ndarray) and index.dtype == bool else index]


def iterate_chunks(rows: np.ndarray) -> Iterator[slice]:
    """Yield slices that cover `rows`, each of about `CHUNK_CELL_COUNT` cells."""
    step = max(CHUNK_CELL_COUNT // max(math.prod(rows.shape[1:]), 1), 1)
    return (slice(start, start + step) for start in range(0, len(rows), step))


def is_numeric_array(rows: Any) -> bool:
    """Return whether `rows` is an array of booleans, integers or floats."""
    return isinstance(rows, np.ndarray) and rows.dtype.kind in "biuf"


def require_feature_count(feature_count: int, name: str) -> None:
    """Refuse more than `MAX_FEATURES` features in the table called `name`."""
    if feature_count > MAX_FEATURES:
        raise ValueError(
            f"{name} has {feature_count:,} features, and the limit is {MAX_FEATURES:,}. Reduce them, as by PCA."
        )


def _collect_raw_rows(X: Any, name: str) -> np.ndarray:
    if not isinstance(X, list | tuple):
        X = np.asarray(X) if type(X) is np.ndarray else np.asarray(_convert_rows(X, name))
        if X.ndim == 0:
            raise ValueError(f"{name} must be a list of texts or images, but it is {X.tolist()!r:.60}.")
        if X.shape[1:] == (1,) and not is_numeric_array(X):  # A table whose only column is the text.
            X = X[:, 0]
    if len(X) == 0:
        raise ValueError(f"{name} is empty: it has 0 rows, while a minimum of 1 is required.")
    if isinstance(X[0], str):
        return _validate_texts(np.fromiter(X, object), name)
    is_image = hasattr(X[0], "getbands")  # Testing for PIL's class would import it.
    rows = np.fromiter(X if is_image else map(np.asarray, X), object)
    for index, row in enumerate(rows):
        if not (hasattr(row, "getbands") if is_image else is_numeric_array(row) and row.ndim and row.size):
            raise ValueError(
                f"For an encoder, {name} must be all texts, all PIL images or all numeric arrays, "
                f"but row {index} is {X[index]!r:.60}."
            )
    return rows


def _convert_rows(X: Any, name: str) -> Any:
    if isinstance(X, np.ma.MaskedArray):
        return np.where(X.mask, np.nan, X.data)
    if isinstance(X, list | tuple):
        return _stack_rows(X, name)
    if type(X).__module__.startswith("scipy.sparse"):  # Calling issparse would import SciPy for every frame.
        raise ValueError(f"{name} is sparse, and sparse input is not supported. Convert it with .toarray().")
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, nw.DataFrame):
        return np.asarray(X)
    if len(set(map(str, frame.columns))) < frame.shape[1]:
        raise ValueError(f"{name} has two columns whose labels are the same as text, such as 1 and '1'. Rename one.")
    # A pandas frame of NumPy dtypes with the default column labels is an array.
    is_unnamed = frame.columns == list(range(frame.shape[1]))
    if is_unnamed and all(isinstance(dtype, np.dtype) for dtype in getattr(X, "dtypes", ())):
        return np.asarray(X)
    return frame


def _stack_rows(rows: list | tuple, name: str) -> np.ndarray:
    if rows and isinstance(rows[0], str):
        return np.fromiter(rows, object)
    try:
        array = np.asarray(rows)
    except ValueError as error:
        shapes = [np.asarray(row, object).shape for row in rows]
        index = next((index for index, shape in enumerate(shapes) if shape != shapes[0]), None)
        cause = "its cells differ in shape"
        if index is not None:
            cause = f"row 0 has shape {shapes[0]}, but row {index} has {shapes[index]}"
        raise ValueError(f"{name} is ragged: {cause}.") from error
    # NumPy would convert the numbers next to a string to strings.
    return np.asarray(rows, object) if array.dtype.kind == "U" else array


def _validate_texts(rows: np.ndarray, name: str) -> np.ndarray:
    is_text = [False] if is_numeric_array(rows) else [isinstance(row, str) for row in rows]
    if not any(is_text):
        raise ValueError(
            f"Expected a 2D array for {name}, got a 1D array instead. Reshape your data with "
            "array.reshape(-1, 1) if it is one feature, or array.reshape(1, -1) if it is one row."
        )
    if not all(is_text):
        index = is_text.index(False)
        raise ValueError(
            f"{name} is a list of texts, but row {index} is {rows[index]!r:.60}. A table is a list of rows."
        )
    return rows.astype(object, copy=False)
