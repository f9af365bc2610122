"""The one parser for text cells: missing-value markers, numbers and spelling variants."""

import math
import re
import unicodedata
from collections.abc import Iterable
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

# Missing in any column of text. Matched by exact case, and without "NA": "Na" is sodium and "NA" may be a region.
MISSING_TEXT = frozenset({"", "N/A", "n/a", "n.a.", "N.A.", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "\\N", "?"})
# The rest are matched after `fold_text`.
MISSING_MARKERS = frozenset({marker.casefold() for marker in MISSING_TEXT} | {"na", "#n/a"})
MISSING_NUMBER_MARKERS = MISSING_MARKERS | {"none", "missing", "-", "--", "–", "—", "."}
NOT_DETECTED_MARKERS = frozenset({"nd", "n.d.", "not detected", "bdl", "<lod", "< lod", "<loq", "< loq", "<dl"})
BOOLEANS = {"true": True, "false": False}
SPREADSHEET_ERROR = re.compile(r"#(N/A|REF!|DIV/0!|VALUE!|NAME\?|NUM!|NULL!|SPILL!|CALC!|NV|WERT!|BEZUG!|ZAHL!)")
CURRENCIES = ("$", "€", "£", "¥", "₹", "EUR", "USD", "GBP", "CHF")
MAX_EXACT_INTEGER = 2**53  # In float64.
MIN_WORD_LENGTH = 3  # In shorter text, letter case may carry meaning, as in "CO" and "Co".

_CURRENCY = "|".join(map(re.escape, CURRENCIES))
_NUMBER = re.compile(
    rf"(?P<bound>[<>]=?|[≤≥])?\s*(?P<parenthesis>\()?(?P<sign>[-+−–])?(?:(?P<currency>{_CURRENCY})\s?(?P<minus>[-−–])?)?"
    r"(?P<digits>[.,]?\d(?:[\d.,'’\s]{0,400}\d)?[.,]?)(?P<exponent>[eE][-+−]?\d{1,4})?"
    rf"\s?(?P<unit>%|{_CURRENCY}|(?:[^\W\d_]|°)[\w/°^.·*-]{{0,11}})?(?(parenthesis)\))"
)
_DIGITS = {
    decimal: re.compile(
        rf"(\d*|[1-9]\d{{0,2}}([{group}\s'’]\d{{3}})+|[1-9]\d?([{group}\s'’]\d\d)+[{group}\s'’]\d{{3}})([{decimal}]\d*)?"
    )
    for decimal, group in (".,", ",.")
}
_NOT_DIGIT = re.compile(r"\D")


class CellKind(Enum):
    """How a cell reads in a numeric column."""

    NUMBER = auto()
    BOUND = auto()  # A censored value, such as "<0.05".
    NOT_DETECTED = auto()
    MISSING = auto()
    ERROR = auto()  # A spreadsheet error, such as "#REF!".
    TEXT = auto()


class Cell(NamedTuple):
    """A parsed cell.

    Attributes:
        kind: What the cell holds.
        point_value: Its value if the decimal mark is a point, or None if it cannot be read so.
        comma_value: The same for a decimal comma.
        unit: The unit or currency next to the number, or "".
    """

    kind: CellKind
    point_value: float | None = None
    comma_value: float | None = None
    unit: str = ""

    @property
    def decimal(self) -> str | None:
        """The decimal mark that the cell proves, if it has only one reading."""
        if (self.point_value is None) == (self.comma_value is None):
            return None
        return "." if self.comma_value is None else ","

    @property
    def is_ambiguous(self) -> bool:
        """Whether the value depends on the decimal mark, as that of "1,234" does."""
        is_number = self.kind in (CellKind.NUMBER, CellKind.BOUND)
        return is_number and self.decimal is None and self.point_value != self.comma_value

    def get_value(self, decimal: str | None = ".") -> float | None:
        """Return the value, or None for text. `decimal` decides only between two valid readings."""
        return self.comma_value if (self.decimal or decimal) == "," else self.point_value


def parse_cell(text: str) -> Cell:
    """Parse one cell.

    >>> parse_cell("1.200,5 kg").get_value(), parse_cell("25%").get_value(), parse_cell("3 or 4").get_value()
    (1200.5, 0.25, None)
    """
    text = text.strip()
    if match := _NUMBER.fullmatch(text):
        return _parse_number(match)
    folded = text.casefold()
    if folded in MISSING_NUMBER_MARKERS:
        return Cell(CellKind.MISSING, math.nan, math.nan)
    if SPREADSHEET_ERROR.fullmatch(text):
        return Cell(CellKind.ERROR, math.nan, math.nan)
    if folded in NOT_DETECTED_MARKERS:
        return Cell(CellKind.NOT_DETECTED, 0.0, 0.0)
    if folded in BOOLEANS:
        return Cell(CellKind.NUMBER, float(BOOLEANS[folded]), float(BOOLEANS[folded]))
    if folded in ("inf", "+inf", "-inf", "infinity", "-infinity"):
        return Cell(CellKind.NUMBER, float(folded), float(folded))
    return Cell(CellKind.TEXT)


def parse_plain_number(text: str, decimal: str | None = ".") -> float | None:
    """Return the finite value of a cell that holds a number with no unit or bound, or else None."""
    cell = parse_cell(text)
    value = cell.get_value(decimal) if cell.kind is CellKind.NUMBER and not cell.unit else None
    return value if value is not None and math.isfinite(value) else None


def is_missing_text(text: str) -> bool:
    """Return whether a stripped cell is missing even in a column of categories."""
    return text in MISSING_TEXT or SPREADSHEET_ERROR.fullmatch(text) is not None


def is_null(cell: Any) -> bool:
    """Return whether `cell` is None, or unequal to itself as NaN, NaT and pandas' NA are."""
    is_equal = cell == cell
    return cell is None or not (is_equal is True or is_equal is np.True_)


def fold_text(text: str) -> str:
    """Normalize letter case, whitespace and the encoding of accents."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def get_spelling_key(text: str) -> str:
    """Return one key for all spellings of a value, such as "Red" and " red", or "1" and "1.0"."""
    number = parse_plain_number(text)
    if number is None or abs(number) >= MAX_EXACT_INTEGER:
        return fold_text(text).removesuffix(".") or text
    return repr(number + 0.0)


def are_word_variants(spellings: Iterable[str]) -> bool:
    """Return whether each spelling is a word in lower, upper or title case, and so unlikely to be a code."""
    return all(
        sum(map(str.isalpha, text)) >= MIN_WORD_LENGTH
        and text in (text.lower(), text.upper(), text.capitalize(), text.title())
        for text in spellings
    )


def factorize_cells(cells: Iterable) -> tuple[list, np.ndarray]:
    """Return the distinct cells in order of appearance, and each cell's index into them.

    Raises:
        TypeError: If a cell is not hashable.
    """
    indices: dict[Any, int] = {}
    try:
        codes = np.array([indices.setdefault(cell, len(indices)) for cell in cells], np.intp)
    except TypeError as error:
        raise TypeError(f"Each cell of an argument must be a string or a number: {error}") from error
    return list(indices), codes


def _parse_number(match: re.Match[str]) -> Cell:
    unit = match["unit"] or match["currency"] or ""
    exponent = int((match["exponent"] or "e0")[1:].replace("−", "-"))
    if unit == "%":
        exponent -= 2
        unit = ""
    is_negative = match["parenthesis"] or match["minus"] or match["sign"] not in (None, "+")
    point_value, comma_value = (_read_digits(match["digits"], mark, exponent, bool(is_negative)) for mark in ".,")
    if point_value is None and comma_value is None:
        return Cell(CellKind.TEXT)
    return Cell(CellKind.BOUND if match["bound"] else CellKind.NUMBER, point_value, comma_value, unit)


def _read_digits(digits: str, decimal: str, exponent: int, is_negative: bool) -> float | None:
    if not _DIGITS[decimal].fullmatch(digits):
        return None
    whole, _, fraction = digits.partition(decimal)
    value = float(f"{_NOT_DIGIT.sub('', whole)}.{fraction}e{exponent}")
    return -value if is_negative else value
