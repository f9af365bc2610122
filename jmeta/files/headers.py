"""Locating a table among the records of a text file or worksheet: its header, body and summary rows."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, islice, pairwise
from statistics import median_low
from typing import NamedTuple

import polars as pl

from jmeta.inputs.cells import CellKind, fold_text, parse_cell, parse_plain_number
from jmeta.inputs.messages import format_names
from jmeta.inputs.rows import CHUNK_CELL_COUNT, require_feature_count

HEAD_RECORD_COUNT = 40  # The records that decide the separator and the header.
MAX_TITLE_LENGTH = 60
PROBE_ROW_COUNT = 4  # The rows and columns that decide whether a record near the top is data.
PROBE_COLUMN_COUNT = 64
MAX_SUMMARY_ROW_COUNT = 10
SUMMARY_WORDS = frozenset({"total", "totals", "grand total", "sum", "mean", "average", "median"})
# These may be real values, so they count only next to a row of SUMMARY_WORDS.
STATISTIC_WORDS = frozenset(
    {"sd", "std", "stdev", "std dev", "standard deviation", "se", "sem", "cv", "variance", "avg", "count", "n"}
    | {"min", "max", "minimum", "maximum"}
)


class Record(NamedTuple):
    """One row of cells, with the number of its first line."""

    line: int
    cells: list[str]

    @property
    def is_empty(self) -> bool:
        """Whether no cell has content."""
        return not any(map(str.strip, self.cells))


class Header(NamedTuple):
    """A table's header.

    Attributes:
        titles: Each column's title, or "" if it has none.
        line: The first line of the last record that belongs to the header.
        notices: What was skipped.
    """

    titles: list[str]
    line: int
    notices: list[str]


class TextTable(NamedTuple):
    """A table whose cells are still text.

    Attributes:
        cells: A frame of strings.
        default_decimal: The decimal mark that this kind of file implies, or None.
        notices: What was skipped or renamed.
    """

    cells: pl.DataFrame
    default_decimal: str | None
    notices: list[str]


def find_header(records: Iterable[Record], labels: Sequence[str]) -> Header:
    """Find the header among the first `records`, below any title lines. It may span two rows.

    Raises:
        ValueError: If the table is empty, has no header or is too wide.
    """
    head = list(islice((record for record in records if not record.is_empty), HEAD_RECORD_COUNT))
    if len(head) < 2:
        raise ValueError("The table is empty: it needs a header and at least one row.")
    rows = [[" ".join(cell.split()) for cell in record.cells] for record in head]
    first = last = _find_header_index(rows, labels)
    if first and _is_data_row(rows[first], rows[first + 1 :]) and _is_heading(rows[first - 1], rows[first:]):
        first = last = first - 1  # Neither row of a two-row header need be as full as the data.
    if _is_heading(rows[last + 1], rows[last + 2 :]):
        last += 1
    elif first and head[first - 1].line + 1 == head[first].line and _is_group_title_row(rows[first - 1], rows[first]):
        first -= 1
    elif _are_measurements(rows[first]):
        raise ValueError(f"Line {head[first].line} holds numbers where the header should be. Give the columns names.")

    skipped = [" ".join(row).strip()[:MAX_TITLE_LENGTH] for row in rows[:first]]
    notices = [f"Skipped the lines above the header: {format_names(skipped, 3)}."] if skipped else []
    titles = rows[first]
    if last > first:
        titles, notice = _merge_header_rows(rows[first], rows[last])
        notices.append(notice)
    require_feature_count(len(titles) - max(len(labels), 1), "The table")
    return Header(titles, head[last].line, notices)


def collect_records(records: Iterable[Record], header: Header) -> pl.DataFrame:
    """Return the `records` below `header` as a frame of strings. Blank lines are skipped, but empty records stay.

    Raises:
        ValueError: If a record has too few or too many cells.
    """
    width = len(header.titles)
    chunks = []
    cells: list[str] = []
    for row in _pad_records((record for record in records if record.line > header.line), header.titles):
        cells += row
        if len(cells) >= CHUNK_CELL_COUNT:
            chunks.append(pl.Series(cells, dtype=pl.String))
            cells = []
    flat = pl.concat([*chunks, pl.Series(cells, dtype=pl.String)], rechunk=True)
    return pl.DataFrame([flat.gather_every(width, index).alias(str(index)) for index in range(width)])


def build_text_table(
    body: pl.DataFrame, header: Header, labels: Sequence[str], default_decimal: str | None
) -> TextTable:
    """Name the columns of `body`, and remove its summary rows and its empty columns that have no name."""
    notices = list(header.notices)
    names = _deduplicate_titles(header.titles, labels, notices)
    columns = [
        column.alias(name)
        for column, name, title in zip(body.get_columns(), names, header.titles, strict=True)
        if title or column.str.strip_chars().str.len_bytes().sum()
    ]
    cells = pl.DataFrame(columns)
    if (start := _find_summary_start(columns[0])) is not None:
        skipped = [cell for cell in columns[0][start:] if cell]
        notices.append(f"Skipped the summary rows at the end: {format_names(skipped)}.")
        cells = cells[:start]
    return TextTable(cells, default_decimal, notices)


def _find_header_index(rows: list[list[str]], labels: Sequence[str]) -> int:
    """Return the first row that names a label, or else the first that is as full as the data."""
    fill_counts = [sum(map(bool, row)) for row in rows[:-1]]
    # Titles may outnumber a few rows of data, so only the wider rows count.
    wide_indices = [index for index, count in enumerate(fill_counts) if 2 * count > max(fill_counts)]
    for index in wide_indices if labels else ():
        if fold_text(labels[0]) in map(fold_text, rows[index]):
            return index
    usual_count = median_low(fill_counts[index] for index in wide_indices)
    # An index column may have no name.
    return next(index for index in wide_indices if fill_counts[index] + (not rows[index][0]) >= usual_count)


def _parse_above_numbers(row: list[str], rows_below: list[list[str]]) -> list[CellKind]:
    """Return the kinds of the cells of `row` in the columns that are numeric in `rows_below`."""
    kinds = []
    for cell, *column in islice(zip(row, *rows_below[:PROBE_ROW_COUNT], strict=False), PROBE_COLUMN_COUNT):
        if {parse_cell(text).kind for text in column} - {CellKind.MISSING} == {CellKind.NUMBER}:
            kinds.append(parse_cell(cell).kind)
    return kinds


def _is_data_row(row: list[str], rows_below: list[list[str]]) -> bool:
    kinds = _parse_above_numbers(row, rows_below)
    numbers = [number for cell in row if (number := parse_plain_number(cell)) is not None]
    are_wavelengths = len(numbers) > PROBE_ROW_COUNT and _is_monotonic(numbers)
    return CellKind.NUMBER in kinds and CellKind.TEXT not in kinds and not are_wavelengths


def _is_heading(row: list[str], rows_below: list[list[str]]) -> bool:
    """Whether `row` has text, such as names or units, and no number above the numeric columns."""
    kinds = _parse_above_numbers(row, rows_below)
    text_count = kinds.count(CellKind.TEXT)
    # One word above numbers is more likely a mistyped cell, unless the row has nothing else.
    is_enough = text_count >= 2 or (text_count == sum(map(bool, row)) == 1 < len(row))
    return is_enough and set(kinds) <= {CellKind.TEXT, CellKind.MISSING}


def _is_group_title_row(upper: list[str], lower: list[str]) -> bool:
    """Return whether `upper` is a row of group titles, without which `lower` repeats or lacks names."""
    if len(upper) != len(lower) or sum(map(bool, upper)) < 2:
        return False
    names = list(filter(None, lower))
    return len(set(names)) < len(names) or any(top and not name for top, name in zip(upper[1:], lower[1:], strict=True))


def _merge_header_rows(upper: list[str], lower: list[str]) -> tuple[list[str], str]:
    width = max(len(upper), len(lower))
    upper, lower = ([*row, *[""] * (width - len(row))] for row in (upper, lower))
    names = list(filter(None, upper))
    if len(set(names)) == len(names) and all(top or not bottom for top, bottom in zip(upper, lower, strict=True)):
        return upper, f"Skipped the row of units below the header: {' '.join(lower).strip()[:MAX_TITLE_LENGTH]!r}."
    groups: Iterator[str] = accumulate(upper, lambda previous, title: title or previous)
    counts = Counter(lower)
    titles = [
        top if bottom in ("", top) else bottom if counts[bottom] == 1 else f"{group} {bottom}".strip()
        for top, group, bottom in zip(upper, groups, lower, strict=True)
    ]
    return titles, f"Joined the two header rows into the names {format_names(titles, 4)}."


def _are_measurements(row: list[str]) -> bool:
    """Whether all cells are numbers. Names may be numbers too, such as wavelengths, but those are in order."""
    numbers = []
    for cell in filter(None, row):
        if (number := parse_plain_number(cell)) is None:
            return False
        numbers.append(number)
    return not _is_monotonic(numbers)


def _is_monotonic(numbers: list[float]) -> bool:
    steps = [second - first for first, second in pairwise(numbers)]
    return bool(steps) and (min(steps) > 0 or max(steps) < 0)


def _deduplicate_titles(titles: list[str], labels: Sequence[str], notices: list[str]) -> list[str]:
    counts: Counter[str] = Counter()
    names = []
    for index, given in enumerate(titles):
        is_pattern = given == "*" or (given.startswith("^") and given.endswith("$"))  # Polars would expand it.
        name = title = f"[{given}]" if is_pattern else given or f"unnamed {index}"
        if counts[title] and fold_text(title) in map(fold_text, labels):
            raise ValueError(f"The label column {title!r} appears twice.")
        while name in counts:
            counts[title] += 1
            name = f"{title} ({counts[title]})"
        if name != title:
            notices.append(f"The column {title!r} appears again, and is called {name!r} there.")
        counts[name] = 1
        names.append(name)
    return names


def _pad_records(records: Iterable[Record], titles: list[str]) -> Iterator[list[str]]:
    """Yield rows of the header's width. Only empty cells at the end of a line may differ."""
    width = len(titles)
    named_width = max(index for index, title in enumerate(titles) if title) + 1
    blank_count = 0
    for record in records:
        line, cells = record
        if len(cells) <= 1 and record.is_empty:
            blank_count += 1
            continue
        if width == 1:  # A blank line between the rows of a single column is an empty record.
            yield from [[""]] * blank_count
            blank_count = 0
        if len(cells) == width:
            yield cells
        elif record.is_empty or (len(cells) >= named_width and not any(map(str.strip, cells[width:]))):
            yield (cells + [""] * width)[:width]
        else:
            raise ValueError(
                f"Line {line} has {len(cells)} cells, but the header has {named_width}: {format_names(cells, 4):.80}. "
                "Complete or remove the line, and put quotes around any cell that holds the separator."
            )


def _find_summary_start(first_column: pl.Series) -> int | None:
    """Return the first of the last rows that start with the name of a statistic, if no data row starts with one."""
    tail = [fold_text(cell or "").strip(" :.") for cell in first_column[1:].tail(MAX_SUMMARY_ROW_COUNT)]
    statistics = SUMMARY_WORDS | STATISTIC_WORDS
    start = len(tail)
    while start and (tail[start - 1] in statistics or not tail[start - 1]):
        start -= 1
    words = list(filter(None, tail[start:]))
    if SUMMARY_WORDS.isdisjoint(words) or len(set(words)) < len(words):
        return None
    start = len(first_column) - len(tail) + tail.index(words[0], start)
    earlier = first_column[:start].str.strip_chars(" :.").str.to_lowercase()
    return None if earlier.is_in([*SUMMARY_WORDS, *words]).any() else start
