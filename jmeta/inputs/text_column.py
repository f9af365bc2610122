"""A column of text cells, read as numbers or as categories."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jmeta.inputs.cells import (
    CURRENCIES,
    MISSING_MARKERS,
    Cell,
    CellKind,
    are_word_variants,
    factorize_cells,
    fold_text,
    get_spelling_key,
    is_missing_text,
    is_null,
    parse_cell,
)

MAX_CODE_COUNT = 20  # Whole numbers mixed with text are category codes up to this many distinct cells.
RARE_SPELLING_SHARE = 0.1  # A spelling is a typing variant up to this share of the commonest spelling's count.

_CONVERSIONS = {
    CellKind.BOUND: "censored cells are read at their bound",
    CellKind.NOT_DETECTED: "cells below the detection limit are read as 0",
    CellKind.ERROR: "spreadsheet errors are read as missing",
}


class NumberFormat(NamedTuple):
    """How a column writes its numbers.

    Attributes:
        decimal: The decimal mark for cells such as "1,234", or None if it is unknown.
        unit: The unit or currency in the cells, or "".
    """

    decimal: str | None = "."
    unit: str = ""


class TextColumn:
    """The distinct cells of a column, each parsed at most once.

    Attributes:
        values: The distinct cells as they were given.
        texts: The same as stripped text, with "" for a null.
        codes: Each row's index into `values`.
        counts: The number of rows that hold each value.
    """

    def __init__(self, cells: Iterable[Any]) -> None:
        self.values, self.codes = factorize_cells(cells)
        self.texts = [_convert_to_text(value) for value in self.values]
        self.counts = np.bincount(self.codes, minlength=len(self.values)).tolist()

    @cached_property
    def cells(self) -> list[Cell]:
        """The parsed `values`. A float needs no parsing, so no decimal mark can change it."""
        return [
            Cell(CellKind.NUMBER, value, value) if isinstance(value, float) and text else parse_cell(text)
            for value, text in zip(self.values, self.texts, strict=True)
        ]

    def count_texts(self) -> Counter[str]:
        """Count the rows of each text that is not missing."""
        counts: Counter[str] = Counter()
        for text, count in zip(self.texts, self.counts, strict=True):
            if not is_missing_text(text):
                counts[text] += count
        return counts

    def holds_numbers(self) -> bool:
        """Return whether the column is meant to be numeric. `read_numbers` may still refuse a cell."""
        present = [
            (text, cell, count)
            for text, cell, count in zip(self.texts, self.cells, self.counts, strict=True)
            if cell.kind not in (CellKind.MISSING, CellKind.ERROR, CellKind.NOT_DETECTED) or text.casefold() == "none"
        ]
        numbers = [cell for _, cell, _ in present if cell.kind is CellKind.NUMBER]
        if not numbers:
            return not present
        if len(numbers) == len(present) and len({cell.unit for cell in numbers} - set(CURRENCIES)) <= 1:
            return True
        row_count = sum(count for *_, count in present)
        are_whole = all(cell.point_value is not None and cell.point_value.is_integer() for cell in numbers)
        has_letter_suffixes = any(text[-2:-1].isdigit() and text[-1] in "abcABC" for text, *_ in present)
        if are_whole and len(present) <= MAX_CODE_COUNT and (2 * len(present) <= row_count or has_letter_suffixes):
            return False  # Codes, such as the stages 1, 2, 3a and 3b, or the grades none, 1 and 2.
        units = ("", self._find_unit())
        return 2 * sum(count for _, cell, count in present if cell.kind is not CellKind.TEXT and cell.unit in units) > (
            row_count
        )

    def find_decimal_marks(self) -> set[str]:
        """Return the decimal marks that the cells prove."""
        return {mark for cell in self.cells if (mark := cell.decimal)}

    def infer_number_format(self, default_decimal: str | None = ".") -> NumberFormat:
        """Return the column's format, with `default_decimal` if no cell proves a decimal mark."""
        marks: list[str | None] = [*self.find_decimal_marks()] or [default_decimal]
        unit = self._find_unit()
        has_bare_number = any(cell.kind is CellKind.NUMBER and not cell.unit for cell in self.cells)
        # A suffix on only some numbers, as in "500" and "5k", changes their meaning, and is refused when read.
        is_shared_unit = unit in CURRENCIES or not has_bare_number
        return NumberFormat(marks[0] if len(marks) == 1 else None, unit if is_shared_unit else "")

    def read_numbers(self, number_format: NumberFormat, subject: str) -> np.ndarray:
        """Return the column as float64, with NaN for missing cells.

        Args:
            number_format: The expected format.
            subject: The column's name in error messages.

        Raises:
            ValueError: If a cell is text, has another unit, or depends on an unknown decimal mark.
        """
        numbers = []
        for text, cell in zip(self.texts, self.cells, strict=True):
            is_new_currency = cell.unit in CURRENCIES and not number_format.unit
            if cell.kind is CellKind.TEXT or not (cell.unit in ("", number_format.unit) or is_new_currency):
                expected = f"numbers in {number_format.unit}" if number_format.unit else "numbers"
                raise ValueError(
                    f"{subject} should hold {expected}, but has the cell {text!r:.60}. "
                    "Write it like 1234.5, or leave it empty."
                )
            if number_format.decimal is None and cell.is_ambiguous:
                raise AmbiguousNumberError(
                    f"{subject}, {text!r} may have a decimal mark or a thousands mark. "
                    "Give decimal='.' or decimal=',' (--decimal), or save the file without thousands marks."
                )
            numbers.append(cell.get_value(number_format.decimal))
        return np.array(numbers, np.float64)[self.codes]

    def describe_conversions(self, name: str, number_format: NumberFormat) -> list[str]:
        """Return a notice if `read_numbers` does more to the column `name` than parse plain numbers."""
        clauses = [f"the unit {number_format.unit!r} is removed"] if number_format.unit not in ("", *CURRENCIES) else []
        for kind, description in _CONVERSIONS.items():
            if count := sum(count for cell, count in zip(self.cells, self.counts, strict=True) if cell.kind is kind):
                clauses.append(f"{description} ({count:,})")
        return [f"Column {name!r} is numeric: {'; '.join(clauses)}."] if clauses else []

    def read_indicators(self, levels: Sequence[str]) -> np.ndarray:
        """Return one column for each level: all zero for an unseen category, and all NaN for a missing cell."""
        exact_indices = {level.strip(): index for index, level in enumerate(levels)}
        keys = [get_spelling_key(level) for level in levels]
        variant_indices = {key: index for index, key in reversed(list(enumerate(keys)))}
        indicators = np.zeros((len(self.texts), len(levels)))
        for row, text in zip(indicators, self.texts, strict=True):
            if text in exact_indices:
                row[exact_indices[text]] = 1
            elif is_missing_text(text) or fold_text(text) in MISSING_MARKERS:
                row[:] = math.nan
            elif (index := variant_indices.get(get_spelling_key(text))) is not None:
                row[index] = 1
        return indicators[self.codes]

    def _find_unit(self) -> str:
        counts: Counter[str] = Counter()
        for cell, count in zip(self.cells, self.counts, strict=True):
            if cell.unit:
                counts[cell.unit] += count
        return max(counts, key=counts.__getitem__, default="")


class AmbiguousNumberError(ValueError):
    """A cell such as "1,234" was read without a known decimal mark."""


def find_levels(parts: Sequence[TextColumn], is_declared: bool) -> tuple[str, ...]:
    """Return the categories of one column, sorted, with one spelling of each.

    Spellings stay apart if the column is declared categorical, or if one part commonly uses several forms of a code,
    such as "AA", "Aa" and "aa".

    Args:
        parts: The column in each part of the data, such as the labeled and the unlabeled rows.
        is_declared: Whether the column has a categorical dtype, so that only a null is missing.
    """
    levels: dict[str, list[str]] = {}
    for part in parts:
        counts = Counter(filter(None, part.texts)) if is_declared else part.count_texts()
        groups = defaultdict(list)
        for text, _ in counts.most_common():
            groups[get_spelling_key(text)].append(text)
        for key, texts in groups.items():
            common = [text for text in texts if is_declared or counts[text] > RARE_SPELLING_SHARE * counts[texts[0]]]
            is_same_value = are_word_variants(common) or len({text.removesuffix(".0") for text in common}) == 1
            if len(common) > 1 and (is_declared or not is_same_value):
                levels[key] = list(dict.fromkeys([*levels.get(key, ()), *common]))
            else:
                levels.setdefault(key, texts[:1])
    # An unseen spelling goes to the first level with its key, which is the commonest.
    return tuple(text for key in sorted(levels) for text in levels[key])


def _convert_to_text(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, bytes):
        return value.decode(errors="replace").strip()
    if is_null(value):
        return ""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
