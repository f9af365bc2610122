"""Delimited text files, such as CSV and TSV."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import polars as pl
from charset_normalizer import from_bytes

from jmeta.files.headers import (
    HEAD_RECORD_COUNT,
    Header,
    Record,
    TextTable,
    build_text_table,
    collect_records,
    find_header,
)

MAX_TEXT_BYTES = 1 << 29
SEPARATORS = "\t;|,"
ENCODINGS = ["utf_8", "utf_16", "cp1252"]

_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*)"')


def read_delimited(path: Path, labels: Sequence[str]) -> TextTable:
    """Read a delimited text file. `labels` names the label columns, which help to find the header."""
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise ValueError(f"The limit for a text file is {MAX_TEXT_BYTES >> 20} MB. Save it as Parquet.")
    # The minimal probe makes validity decide. By default, short UTF-8 such as "€5" is taken for Windows-1252.
    match = from_bytes(
        path.read_bytes(), steps=1, chunk_size=1, threshold=math.inf, cp_isolation=ENCODINGS, preemptive_behaviour=False
    ).best()
    if match is None or "\0" in (text := str(match)):
        raise ValueError("This is not text in UTF-8, or in UTF-16 with a byte-order mark. Save it as 'CSV UTF-8'.")
    lines = io.StringIO(text, newline=None).readlines()
    separator = _detect_separator(lines)
    lines = _name_row_index(lines, separator)
    header = find_header(_split_records(lines, separator), labels)
    if match.encoding == "cp1252":
        header.notices.insert(0, "The file is not UTF-8, so it was read as Windows-1252.")
    body = _read_regular_body(lines, separator, header)
    if body is None:
        body = collect_records(_split_records(lines, separator), header)
    # Semicolons suggest a locale in which 1.234 may be more than a thousand.
    has_decimal_points = separator == "," or (separator != ";" and "," not in text)
    return build_text_table(body, header, labels, "." if has_decimal_points else None)


def _read_regular_body(lines: list[str], separator: str, header: Header) -> pl.DataFrame | None:
    """Read the body with Polars if each line is one complete record. Polars pads a short line without an error."""
    width = len(header.titles)
    body = lines[header.line :]
    while body and body[-1].isspace() and separator not in body[-1]:
        body.pop()
    if separator == " " or width == 1 or lines[header.line - 1].count('"') % 2:
        return None
    if any(line.count(separator) != width - 1 or '"' in line for line in body):
        return None
    return pl.read_csv("".join(body).encode(), has_header=False, separator=separator, infer_schema=False)


def _detect_separator(lines: list[str]) -> str:
    head = list(islice(filter(None, (line.strip(" \n") for line in lines)), HEAD_RECORD_COUNT))
    counts = {separator: _count_equal_widths(head, separator) for separator in SEPARATORS}
    # Decimal commas split the rows as evenly as a separator does, but not the header.
    best = max(SEPARATORS, key=counts.__getitem__)
    if counts[best] <= 1 < _count_equal_widths(_name_row_index(head, " "), " ") == len(head):
        return " "
    return best if counts[best] and not _is_punctuation(best, head) else ","


def _is_punctuation(separator: str, lines: list[str]) -> bool:
    """Whether `separator` is only punctuation in one column of text. Below any titles, a table has it in each line."""
    is_present = [separator in line for line in lines]
    return not is_present[0] and not all(is_present[-2:]) and 2 * sum(is_present) <= len(is_present)


def _count_equal_widths(lines: list[str], separator: str) -> int:
    """Return the largest number of lines that `separator` splits into the same number of cells, at least 2."""
    widths: Counter[int] = Counter()
    with suppress(csv.Error):  # The wrong separator can produce a cell above the module's size limit.
        widths.update(len(row) for row in csv.reader(lines, delimiter=separator, skipinitialspace=True))
    return max((count for width, count in widths.items() if width > 1), default=0)


def _name_row_index(lines: list[str], separator: str) -> list[str]:
    """Add the header cell that R's write.table omits above its quoted row names."""
    head = lines[:HEAD_RECORD_COUNT]
    if len(head) < 2 or not all(line.startswith('"') for line in head if line.strip()):
        return lines
    with suppress(csv.Error, ValueError):
        header, *rows = filter(None, csv.reader(map(str.strip, head), delimiter=separator, skipinitialspace=True))
        if {len(row) for row in rows} == {len(header) + 1} and len({row[0] for row in rows}) == len(rows):
            return [f'""{separator}{lines[0]}', *lines[1:]]
    return lines


def _split_records(lines: list[str], separator: str) -> Iterator[Record]:
    if separator == "\t" and len(counts := {line.count("\t") for line in lines if line != "\n"}) == 1 and counts != {0}:
        # Many TSV writers escape nothing. If all lines have the same width, no quote spans two cells.
        for number, line in enumerate(lines, 1):
            yield Record(number, [_unquote_cell(cell) for cell in line.removesuffix("\n").split("\t")])
        return
    # Strict quoting detects an unclosed quote, but would also refuse spaces after a closing one.
    trailing_spaces = re.compile(rf'([^"{separator}](?:"")*") +(?=[{separator}\n]|\Z)')
    cleaned = map(str.strip, lines) if separator == " " else (trailing_spaces.sub(r"\1", line) for line in lines)
    reader = csv.reader(cleaned, delimiter=separator, skipinitialspace=True, strict=True)
    start = 1
    try:
        for cells in reader:
            yield Record(start, cells)
            start = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"The quotes in line {start} do not pair up ({error}).") from error


def _unquote_cell(cell: str) -> str:
    match = _QUOTED_CELL.fullmatch(cell.strip())
    return match[1].replace('""', '"') if match else cell
