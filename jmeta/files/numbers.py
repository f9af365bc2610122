"""Conversion of a file's text columns to numbers, with one decision on the decimal mark."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np
import polars as pl

from jmeta.inputs.cells import MAX_EXACT_INTEGER, MISSING_NUMBER_MARKERS, is_missing_text, parse_cell
from jmeta.inputs.text_column import AmbiguousNumberError, NumberFormat, TextColumn

BLOCK_CELL_COUNT = 1 << 20  # Columns are cast together in blocks of this size, since each Polars call has a fixed cost.

_CAST_AS_MISSING = sorted(MISSING_NUMBER_MARKERS - {"none"})  # "none" may be a grade, which `TextColumn` decides.
_UPPERCASE_CODE = re.compile(r"[A-Z]{2,5}")


class ParsedColumns(NamedTuple):
    """The result of `parse_columns`.

    Attributes:
        columns: Each column by name, as numbers or as stripped text, with nulls for missing cells.
        number_formats: The format of each numeric column.
        notices: Conversions that the user should know of.
    """

    columns: dict[str, pl.Series]
    number_formats: dict[str, NumberFormat]
    notices: list[str]


class _Cast(NamedTuple):
    """A column of plain numbers, and the decimal mark that the cast assumed, or None for integers."""

    numbers: pl.Series
    decimal: str | None


def parse_columns(
    columns: Sequence[pl.Series],
    decimal: str | None,
    default_decimal: str | None,
    known_formats: Mapping[str, NumberFormat],
    text_names: Collection[str] = (),
    has_typed_nulls: bool = False,
) -> ParsedColumns:
    """Convert the numeric ones among string `columns`.

    A cell such as "1,234" takes the first mark that is available of: `decimal`, the one that the column's other cells
    prove, the one in `known_formats` (unless the file contradicts those), the one that the file's other columns prove,
    and `default_decimal`.

    Args:
        columns: String columns of equal length.
        decimal: The user's decimal mark, or None.
        default_decimal: The mark that this kind of file implies, or None.
        known_formats: The formats that a model's columns had in training.
        text_names: Columns that stay text, such as a model's categorical columns.
        has_typed_nulls: Whether the file format has nulls, so that "NA" is a value.

    Raises:
        AmbiguousNumberError: If none of these decides the mark for a cell that needs one.
    """
    candidates = [column for column in columns if column.name not in text_names]
    casts = dict(_cast_plain_columns(candidates))
    texts = {column.name: TextColumn(column.to_list()) for column in candidates if column.name not in casts}
    numeric_texts = {name: text for name, text in texts.items() if name in known_formats or text.holds_numbers()}
    marks = {name: text.find_decimal_marks() for name, text in numeric_texts.items()}
    for column in candidates:
        if column.name in casts:
            marks[column.name] = _find_first_mark(column) if casts[column.name].decimal else set()
    file_marks = set[str | None]().union(*marks.values()) or {default_decimal}
    is_known_locale = all(
        marks.get(name, set()) <= {known.decimal} for name, known in known_formats.items() if known.decimal
    )

    parsed = ParsedColumns({}, {}, [])
    for column in columns:
        name = column.name
        if name not in marks:
            keep_na = has_typed_nulls or name in text_names
            parsed.columns[name] = column if name in text_names else _clean_text(column, texts[name], keep_na)
            continue
        known = known_formats.get(name)
        known_marks = {known.decimal} if known and known.decimal and is_known_locale else set()
        options = {decimal} if decimal else marks[name] or known_marks or file_marks
        mark = next(iter(options)) if len(options) == 1 else None
        if name in casts and casts[name].decimal in (None, mark):
            parsed.columns[name] = casts[name].numbers
            parsed.number_formats[name] = NumberFormat(mark, known.unit if known else "")
        else:
            text = numeric_texts.get(name) or TextColumn(column.to_list())
            _convert_text(parsed, column, text, NumberFormat(mark, (known or text.infer_number_format()).unit), known)
    return parsed


def _cast_plain_columns(columns: Sequence[pl.Series]) -> Iterator[tuple[str, _Cast]]:
    """Yield the columns whose cells Polars can cast directly, with a decimal point or with a decimal comma."""
    row_count = len(columns[0]) if columns else 0
    for block in batched(columns, max(BLOCK_CELL_COUNT // max(row_count, 1), 1), strict=False):
        shape = (len(block), row_count)
        cells = pl.concat(block, rechunk=True).str.strip_chars()
        numbers = cells.cast(pl.Float64, strict=False).fill_nan(None)
        is_missing = cells.is_null().to_numpy().copy()
        failed = numbers.is_null().arg_true()
        is_missing[failed.to_numpy()] = cells.gather(failed).str.to_lowercase().is_in(_CAST_AS_MISSING).fill_null(True)
        is_done = is_missing.reshape(shape).all(axis=1)
        for mark in (None, ".", ","):
            if mark is None:
                cast = cells.cast(pl.Int64, strict=False)
            elif mark == ".":
                cast = numbers
            else:
                cast = cells.str.replace_many({".": "_", ",": "."}).cast(pl.Float64, strict=False).fill_nan(None)
            is_complete = (cast.is_not_null().to_numpy() | is_missing).reshape(shape).all(axis=1)
            for index in np.flatnonzero(is_complete & ~is_done).tolist():
                yield block[index].name, _Cast(cast.slice(index * row_count, row_count).alias(block[index].name), mark)
            if (is_done := is_done | is_complete).all():
                break


def _find_first_mark(cells: Iterable[str | None]) -> set[str]:
    """Return the decimal mark of the first cell that proves one. In a cast column, no other cell can contradict it."""
    return next(({mark} for cell in cells if cell and (mark := parse_cell(cell).decimal)), set())


def _convert_text(
    parsed: ParsedColumns, column: pl.Series, text: TextColumn, number_format: NumberFormat, known: NumberFormat | None
) -> None:
    name = column.name
    try:
        numbers = text.read_numbers(number_format, f"Column {name!r}")
    except ValueError as error:
        if known or isinstance(error, AmbiguousNumberError):
            raise
        # The table encoder names the cell, unless the column turns out to be an ID or is dropped.
        parsed.columns[name] = _clean_text(column, text, keep_na=False)
        return
    series = pl.Series(name, numbers, nan_to_null=True)
    is_whole = np.isnan(numbers) | ((numbers == numbers.round()) & (np.abs(numbers) < MAX_EXACT_INTEGER))
    parsed.columns[name] = series.cast(pl.Int64) if is_whole.all() else series
    parsed.number_formats[name] = number_format
    parsed.notices.extend(text.describe_conversions(name, number_format))


def _clean_text(column: pl.Series, text: TextColumn, keep_na: bool) -> pl.Series:
    """Strip the cells, and replace markers by null. Among codes such as "EU" and "APAC", "NA" is a code too."""
    others = text.count_texts().keys() - {"NA"}
    keep_na = keep_na or (len(others) > 1 and all(map(_UPPERCASE_CODE.fullmatch, others)))
    values = [None if is_missing_text(cell) or (cell == "NA" and not keep_na) else cell for cell in text.texts]
    return pl.Series(column.name, values, pl.String).gather(text.codes)
