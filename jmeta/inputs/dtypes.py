"""The dtypes of a user's table as plain data, and tables rebuilt with them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jmeta.inputs.columns import ColumnType

ORDERED_CATEGORY = "ordered category"


class TableSchema(NamedTuple):
    """What it takes to rebuild the user's kind of table. It holds no cell of an ignored column.

    Attributes:
        library: "pandas", "polars" or "pyarrow", or None for an array.
        dtypes: The name of each column's dtype in pandas or Polars. An array has one. If empty, all are inferred.
        column_labels: A pandas frame's column labels, if some are not strings.
        declared_levels: For each Categorical or Enum column in use, by index, the categories of its dtype.
    """

    library: str | None = None
    dtypes: tuple[str, ...] = ()
    column_labels: tuple[Any, ...] | None = None
    declared_levels: tuple[tuple[int, tuple[Any, ...]], ...] = ()


def read_schema(rows: Any, types: Sequence[ColumnType], ignored_indices: Collection[int]) -> TableSchema:
    """Return the schema of `rows`, a result of `as_rows` whose columns have the given `types`."""
    if isinstance(rows, np.ndarray):
        return TableSchema(dtypes=(rows.dtype.name if rows.dtype.kind in "biuf" else "object",))
    declared = [
        index for index, kind in enumerate(types) if kind is ColumnType.CATEGORY and index not in ignored_indices
    ]
    if rows.implementation.is_pandas():
        dtypes = list(rows.to_native().dtypes)
        names = tuple(ORDERED_CATEGORY if getattr(dtype, "ordered", False) else str(dtype) for dtype in dtypes)
        has_text_labels = all(isinstance(label, str) for label in rows.columns)
        labels = None if has_text_labels else tuple(map(convert_to_plain, rows.columns))
        levels = [(index, getattr(dtypes[index], "categories", None)) for index in declared]
        library = "pandas"
    else:
        dtypes = rows.to_polars().dtypes
        names = tuple(dtype.base_type().__name__ for dtype in dtypes)
        labels = None
        levels = [(index, dtypes[index].categories) for index in declared if names[index] == "Enum"]
        library = "pyarrow" if rows.implementation.is_pyarrow() else "polars"
    plain_levels = tuple(
        (index, tuple(map(convert_to_plain, values))) for index, values in levels if values is not None
    )
    return TableSchema(library, names, labels, plain_levels)


def convert_to_plain(value: Any) -> str | int | float | bool:
    """Return `value` as a type that a model file can hold."""
    value = value.item() if isinstance(value, np.generic) else value
    return value if type(value) in (str, int, float, bool) else str(value)


def build_table(columns: Mapping[str, np.ndarray | None], row_count: int, schema: TableSchema) -> Any:
    """Build the user's kind of table.

    Args:
        columns: Each column's values: float64 for numbers, objects for categories, or None for all nulls.
        row_count: The number of rows.
        schema: The library and dtypes to use.
    """
    if schema.library is None:
        nulls = np.full(row_count, np.nan)
        table = np.stack([nulls if values is None else values for values in columns.values()], axis=1)
        has_nulls = any(values is None for values in columns.values())
        return table if has_nulls or table.dtype == object else cast_array(table, schema)
    dtypes = schema.dtypes or ("",) * len(columns)
    levels = dict(schema.declared_levels)
    build_series = _build_pandas_series if schema.library == "pandas" else _build_polars_series
    series = {
        name: build_series(values, row_count, dtypes[index], levels.get(index))
        for index, (name, values) in enumerate(columns.items())
    }
    if schema.library == "pandas":
        import pandas as pd

        return pd.DataFrame(dict(zip(schema.column_labels or series, series.values(), strict=True)))
    import polars as pl

    return pl.DataFrame(series).to_arrow() if schema.library == "pyarrow" else pl.DataFrame(series)


def cast_array(x: np.ndarray, schema: TableSchema) -> np.ndarray:
    """Return the float64 array `x` in the dtype of the user's array."""
    return _cast_numbers(x, schema.dtypes[0]) if schema.dtypes else x


def _cast_numbers(values: np.ndarray, dtype: str) -> np.ndarray:
    """Cast to the NumPy counterpart of a NumPy, pandas or Polars dtype, if it has one."""
    name = dtype.lower().removesuffix("[pyarrow]")
    if name in ("bool", "boolean"):
        return values > 0.5
    if name in ("float16", "float32"):
        return values.astype(name)
    if name.removeprefix("u") in ("int8", "int16", "int32", "int64"):
        limits = np.iinfo(name)
        return values.clip(limits.min, np.nextafter(float(limits.max), 0)).round().astype(name)
    if name.startswith(("timedelta", "duration")):
        return (values * 1e6).round().astype("timedelta64[us]")
    return values


def _build_pandas_series(values: np.ndarray | None, row_count: int, dtype: str, levels: tuple | None) -> Any:
    import pandas as pd

    is_category = dtype in ("category", ORDERED_CATEGORY)
    if values is None:
        if dtype.startswith(("int", "uint")) or dtype == "bool":  # NumPy's integers and booleans cannot be null.
            return np.full(row_count, np.nan)
        values = np.full(row_count, None)
        is_known = dtype.startswith(("datetime64", "timedelta64", "float", "str", "Int", "UInt", "Float", "boolean"))
        return pd.Series(values, dtype="category" if is_category else dtype if is_known else object)
    if is_category:
        return pd.Categorical(values, levels, ordered=dtype == ORDERED_CATEGORY)
    if dtype == "float64":
        return values
    series = pd.Series(values if values.dtype == object else _cast_numbers(values, dtype))
    return series.astype(dtype) if dtype else series


def _build_polars_series(values: np.ndarray | None, row_count: int, dtype: str, levels: tuple | None) -> Any:
    import polars as pl

    if values is None:
        is_parametric = dtype in ("", "Enum", "List", "Array", "Struct", "Decimal", "Object", "Extension")
        return pl.repeat(None, row_count, dtype=pl.Null if is_parametric else getattr(pl, dtype), eager=True)
    series = pl.Series(values.tolist() if values.dtype == object else _cast_numbers(values, dtype), strict=False)
    if dtype == "Enum":
        return series.cast(pl.Enum(levels or ()))
    return series.cast(getattr(pl, dtype)) if dtype in ("Categorical", "String", "Int128", "UInt128") else series
