"""Column roles: numeric, categorical, or ignored because the column identifies rows or carries no information."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jmeta.inputs.cells import get_spelling_key
from jmeta.inputs.text_column import NumberFormat, TextColumn, find_levels

# Reasons for ignoring a column, as `TableEncoder.ignored` shows them.
ID = "an ID"
ROW_NUMBER = "a row number"
DATES = "dates"
CONSTANT = "constant"
EMPTY = "empty"
DROPPED = "named in drop_columns"
OUTSIDE_SPECTRUM = "not a channel of the spectrum"

MAX_CATEGORIES = 256
TOO_MANY_CATEGORIES = f"text with more than {MAX_CATEGORIES} categories"
SMALL_ROW_COUNT = 10  # Up to this many rows, real features are often all distinct or consecutive.
LARGE_ROW_COUNT = 100  # Above this many rows, a feature is not constant, or a gapless set of integers, by chance.
MIN_DISTINCT_SHARE_OF_NAMED_ID = 0.5  # Replicates repeat their ID.
MIN_DISTINCT_SHARE_OF_TEXT_ID = 0.9
MIN_DATE_NUMBER = 10_000  # Spreadsheet serials, yyyymmdd and Unix times all exceed this.

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([ap]m)? ?(z|utc|[-+]\d\d:?\d\d)?"
_DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){1,2}|(19|20)\d\d[-/](0\d|1[0-2])"
    rf"|(\d\d?(st|nd|rd|th|\.)?[- ])?{_MONTH}[- ](\d\d?(st|nd|rd|th)?,? )?(\d\d){{1,2}}"
)
_DATE = re.compile(rf"([a-z]+day,? )?({_DAY})(,?[t ]{_TIME})?|{_TIME}", re.IGNORECASE)
_SERIAL_CODE = re.compile(r"[a-z]+[-_ #]?\d\d[-\d]*|[-\da-f]{32,36}", re.IGNORECASE)
_ENTITY = "row|record|serial|sample|subject|patient|customer"
_ID_NAME = re.compile(
    rf"(.* )?(id|uuid|guid)|id .*|(unnamed|index level) \d+|(row|serial) ?names?|name|{_ENTITY}"
    rf"|({_ENTITY}|case|order) ?(id|no|nr|num|number|index)"
)
_COUNTER_NAME = re.compile(r"|key|index|idx|no|nr|number|case|order|line")  # Real features have these names too.
_DATE_NAME = re.compile(r"(.* )?(?<!\bto )(date|datetime|timestamp)")


class ColumnRole(NamedTuple):
    """How one column is encoded. It is numeric unless it has levels or a reason to be ignored.

    Attributes:
        levels: The categories.
        reason: Why the column is ignored.
        number_format: How a numeric column of text writes its numbers.
    """

    levels: tuple[str, ...] = ()
    reason: str = ""
    number_format: NumberFormat | None = None


def find_numeric_reason(name: str, parts: Sequence[np.ndarray]) -> str:
    """Return the reason to ignore a named numeric column, or "" to keep it.

    Args:
        name: The column's name.
        parts: Its values in each part of the data, with NaN where they are missing.
    """
    low = float(np.fmin.reduce([np.fmin.reduce(part) for part in parts]))
    high = float(np.fmax.reduce([np.fmax.reduce(part) for part in parts]))
    if np.isnan(low):
        return EMPTY
    if not np.isfinite([low, high]).all():
        return ""  # Infinity is refused later, by row and column.
    if low > MIN_DATE_NUMBER and _DATE_NAME.fullmatch(_split_name(name)):
        return DATES
    if low != high and (low % 1 or high % 1):
        return ""
    parts = [part[~np.isnan(part)] for part in parts]
    values = np.concatenate(parts)
    if low == high and len(values) > LARGE_ROW_COUNT:
        return CONSTANT
    words = _split_name(name)
    if _ID_NAME.fullmatch(words) and _are_whole(values) and _is_mostly_distinct(len(np.unique(values)), len(values)):
        return ID
    # The numbering may continue from one part to the next, or restart in each.
    has_counter_name = _COUNTER_NAME.fullmatch(words) is not None
    is_row_number = any(_is_row_number(each, has_counter_name) for each in (values, max(parts, key=len)))
    return ROW_NUMBER if is_row_number else ""


def infer_text_role(
    name: str, parts: Sequence[TextColumn], *, is_declared: bool = False, is_named: bool = True, keep: bool = False
) -> ColumnRole:
    """Return the role of a column of text or objects.

    Args:
        name: The column's name.
        parts: Its cells in each part of the data.
        is_declared: Whether its dtype is categorical, so that it is never parsed as numbers.
        is_named: Whether the table has column names. Numbers in an array are never ignored.
        keep: Whether to encode the column even if it looks like an ID, dates or a constant.
    """
    column = parts[0] if len(parts) == 1 else TextColumn(part.values[code] for part in parts for code in part.codes)
    counts = column.count_texts()
    if not keep and (reason := _find_identifier_reason(name, counts)):
        return ColumnRole(reason=reason)
    if not is_declared and column.holds_numbers():
        number_format = column.infer_number_format()
        numbers = [part.read_numbers(number_format, f"Column {name!r}") for part in parts]
        reason = find_numeric_reason(name, numbers) if is_named and not keep else ""
        return ColumnRole(reason=reason) if reason else ColumnRole(number_format=number_format)
    is_unique = len(counts) >= MIN_DISTINCT_SHARE_OF_TEXT_ID * counts.total() > 0
    is_long = counts.total() > (LARGE_ROW_COUNT if is_declared else SMALL_ROW_COUNT)
    if is_unique and not keep and (is_long or (not is_declared and all(map(_SERIAL_CODE.fullmatch, counts)))):
        return ColumnRole(reason=ID)
    levels = find_levels(parts, is_declared)
    if not levels:
        return ColumnRole(reason=EMPTY)
    if len(levels) > MAX_CATEGORIES and not keep:
        return ColumnRole(reason=TOO_MANY_CATEGORIES)
    if len(levels) == 1 and counts.total() > LARGE_ROW_COUNT and not keep:
        return ColumnRole(reason=CONSTANT)
    return ColumnRole(levels)


def uses_levels(parts: Sequence[TextColumn], levels: Sequence[str]) -> bool:
    """Return whether the column has cells, and each is a spelling of one of `levels`."""
    texts = {text for part in parts for text in part.count_texts()}
    keys = set(map(get_spelling_key, levels))
    return bool(texts) and all(get_spelling_key(text) in keys for text in texts)


def is_id_name(name: str) -> bool:
    """Return whether `name` is usual for an ID column, such as "id", "PatientId" or "sample no"."""
    return _ID_NAME.fullmatch(_split_name(name)) is not None


def _find_identifier_reason(name: str, counts: Counter[str]) -> str:
    if not counts:
        return ""
    if 2 * sum(count for text, count in counts.items() if _DATE.fullmatch(text)) > counts.total():
        return DATES
    return ID if is_id_name(name) and _is_mostly_distinct(len(counts), counts.total()) else ""


def _is_row_number(values: np.ndarray, has_counter_name: bool) -> bool:
    """Whether `values` are a gapless set of integers that chance does not explain."""
    if len(values) < 2 or np.ptp(values) != len(values) - 1 or not _are_whole(values):
        return False
    if len(np.unique(values)) < len(values):
        return False
    counts_from_one = values[0] in (0, 1) and bool((np.diff(values) == 1).all())
    evidence = (counts_from_one, has_counter_name, len(values) > SMALL_ROW_COUNT)
    return len(values) > LARGE_ROW_COUNT or sum(evidence) >= 2


def _are_whole(values: np.ndarray) -> bool:
    return bool((values == values.round()).all())


def _is_mostly_distinct(distinct_count: int, row_count: int) -> bool:
    return distinct_count >= MIN_DISTINCT_SHARE_OF_NAMED_ID * row_count


def _split_name(name: str) -> str:
    """Return `name` as lower-case words: "PassengerId" and "passenger_id" both give "passenger id"."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()
