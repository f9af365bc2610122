"""Column access for arrays and data frames."""

__lazy_modules__ = ["narwhals"]

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from enum import Enum, auto
from typing import Any

import narwhals as nw
import numpy as np

from jmeta.inputs.cells import fold_text


class ColumnType(Enum):
    """What a column's dtype declares."""

    NUMBER = auto()
    DURATION = auto()
    DATE = auto()
    CATEGORY = auto()
    TEXT = auto()  # Strings or objects, which may still be numbers.
    NESTED = auto()


def get_column_names(rows: Any) -> tuple[str, ...] | None:
    """Return the column names as strings, or None for an array and for pandas' default 0, 1, 2 and so on."""
    if isinstance(rows, np.ndarray) or (names := rows.columns) == list(range(len(names))):
        return None
    return tuple(map(str, names))


def get_column_types(rows: Any) -> list[ColumnType]:
    """Return the type of each column of a result of `as_rows`."""
    if isinstance(rows, np.ndarray):
        types = dict.fromkeys("biuf", ColumnType.NUMBER) | {"m": ColumnType.DURATION, "M": ColumnType.DATE}
        return [types.get(rows.dtype.kind, ColumnType.TEXT)] * rows.shape[1]
    native = rows.to_native()
    if rows.implementation.is_pandas() and all(dtype.kind in "biuf" for dtype in native.dtypes):
        return [ColumnType.NUMBER] * rows.shape[1]  # Narwhals' schema builds one Series for each column.
    return [_classify_dtype(dtype) for dtype in rows.schema.values()]


def read_numeric_columns(rows: Any, indices: Sequence[int]) -> np.ndarray:
    """Return the columns of type NUMBER at `indices` as one float64 array, with NaN for nulls."""
    if not indices:
        return np.empty((len(rows), 0))
    if isinstance(rows, np.ndarray):
        return rows[:, list(indices)].astype(np.float64, copy=False)
    if rows.implementation.is_pandas_like():
        return rows.to_native().iloc[:, list(indices)].to_numpy(np.float64, na_value=np.nan)
    frame = rows.to_polars()
    columns = frame.get_columns()
    # Polars cannot hand Int128 or Decimal to NumPy.
    selected = [columns[index] if columns[index].dtype.is_float() else columns[index].cast(float) for index in indices]
    return type(frame)(selected).to_numpy().astype(np.float64, copy=False)


def read_cells(rows: Any, index: int, column_type: ColumnType) -> np.ndarray | list:
    """Return one column: float64 if it is numeric or a duration in seconds, or else a list of its cells.

    Raises:
        ValueError: If the cells are complex numbers, lists or structs.
    """
    if column_type is ColumnType.NESTED:
        raise _build_nested_error(rows, index)
    if column_type is ColumnType.NUMBER:
        return read_numeric_columns(rows, [index])[:, 0]
    column = rows[:, index]
    if column_type is ColumnType.DURATION:
        return (column if isinstance(column, np.ndarray) else column.to_numpy()) / np.timedelta64(1, "s")
    cells = column.tolist() if isinstance(column, np.ndarray) else column.to_list()
    if isinstance(cells[0], list | np.ndarray):
        raise _build_nested_error(rows, index)
    if column_type is ColumnType.TEXT and isinstance(cells[0], complex):
        raise ValueError(f"Complex data not supported: column {index} holds complex numbers.")
    if column_type is ColumnType.TEXT and not any(isinstance(cell, str | bytes) for cell in cells):
        with suppress(TypeError, ValueError):
            return np.fromiter(cells, object).astype(np.float64)
    return cells


def locate_columns(rows: Any, names: Sequence[str], by_name: bool = True) -> dict[str, int]:
    """Return the index in `rows` of each of `names` that it has.

    Args:
        rows: A result of `as_rows`, or a Polars frame.
        names: The expected columns. An exact match comes first, then one in another letter case.
        by_name: If False, or if `rows` has no names, columns are matched by position.

    Raises:
        ValueError: If `rows` is not a table, its column count differs in a positional match, or a name is ambiguous.
    """
    if len(rows.shape) != 2:
        raise ValueError(f"Expected a table, but X holds {'texts' if len(rows.shape) == 1 else 'images or signals'}.")
    given_names = get_column_names(rows)
    if given_names is None or not by_name:
        if rows.shape[1] != len(names):
            raise ValueError(f"X has {rows.shape[1]} features, but jmeta is expecting {len(names)} features as input.")
        return {name: index for index, name in enumerate(names)}
    indices = {name: index for index, name in enumerate(given_names)}
    unmatched = defaultdict(list)
    for name in sorted(indices.keys() - set(names)):
        unmatched[fold_text(name)].append(name)
    for name in set(names) - indices.keys():
        match unmatched[fold_text(name)]:
            case [variant]:
                indices[name] = indices[variant]
            case [first, second, *_]:
                raise ValueError(f"Both {first!r} and {second!r} could be the column {name!r}.")
    return {name: indices[name] for name in names if name in indices}


def _classify_dtype(dtype: Any) -> ColumnType:
    if dtype.is_numeric() or isinstance(dtype, nw.Boolean):
        return ColumnType.NUMBER
    if dtype.is_temporal():
        return ColumnType.DURATION if isinstance(dtype, nw.Duration) else ColumnType.DATE
    if isinstance(dtype, nw.Categorical | nw.Enum):
        return ColumnType.CATEGORY
    return ColumnType.NESTED if dtype.is_nested() else ColumnType.TEXT


def _build_nested_error(rows: Any, index: int) -> ValueError:
    name = index if isinstance(rows, np.ndarray) else rows.columns[index]
    return ValueError(
        f"Column {name!r} holds lists, arrays or structs. "
        "Give each entry its own column, or name it in drop_columns (--drop)."
    )
