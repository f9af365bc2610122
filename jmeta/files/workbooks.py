"""Excel workbooks."""

import datetime
import posixpath
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineWorkbook, CellError

from jmeta.files.headers import Record, TextTable, build_text_table, collect_records, find_header
from jmeta.npy import ZIP_ERRORS

MAX_SHEET_BYTES = 1 << 29
# Calamine allocates the whole rectangle that the cells span. Above MAX_SPARSE_AREA, it must be filled this densely.
MAX_SPARSE_AREA = 100_000
MIN_CELL_DENSITY = 0.02

_CELL_START = rb'<(?:\w+:)?c\s(?=[^>]*?\br="([A-Z]{1,3})(\d+)")'
_FILLED_CELL = re.compile(_CELL_START + rb"[^>]*(?<!/)>(?!</)")
# A formula with the type "str" and an empty value has the cached result "".
_UNCACHED_FORMULA = re.compile(
    _CELL_START + rb'(?![^>]*\bt="str")[^>]*>\s*<(?:\w+:)?f\b[^>]*(?:/>|>[^<]*</(?:\w+:)?f>)\s*'
    rb"(?:<(?:\w+:)?v\s*/>|<(?:\w+:)?v></(?:\w+:)?v>)?\s*</(?:\w+:)?c>"
)


class _SheetScan(NamedTuple):
    """What calamine does not report about a sheet, or only after it has allocated the sheet."""

    name: str
    cell_count: int
    area: int
    last_cell: str
    uncached_cells: list[tuple[str, int]]  # The column letters and row number of each formula that has no value.


def read_workbook(path: Path, labels: Sequence[str]) -> TextTable:
    """Read the visible sheet with the most cells. `labels` names the label columns, which help to find the header."""
    try:
        scans = [scan for scan in _scan_visible_sheets(path) if scan.cell_count]
        if not scans:
            raise ValueError("The workbook is empty.")
        scan = max(scans, key=lambda scan: scan.cell_count)
        if scan.area > MAX_SPARSE_AREA and scan.cell_count < MIN_CELL_DENSITY * scan.area:
            raise ValueError(
                f"The sheet {scan.name!r} has only {scan.cell_count:,} cells, but extends to {scan.last_cell}. "
                "Delete the stray cells outside the table."
            )
        with CalamineWorkbook.from_path(path) as workbook:
            sheet = workbook.get_sheet_by_name(scan.name, load_merged_cells=True)
    except (CalamineError, ElementTree.ParseError, KeyError, *ZIP_ERRORS) as error:
        raise ValueError(f"This is not a readable workbook ({error}).") from error
    rows = [list(map(_format_cell, row)) for row in sheet.to_python(skip_empty_area=False, preserve_errors=True)]
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        # A cell that is merged down several rows, such as a label, belongs to each of them.
        for row in rows[top + 1 : bottom + 1]:
            if any(row) and left < len(row):
                row[left] = rows[top][left]
    records = [Record(number, row) for number, row in enumerate(rows, 1)]
    header = find_header(records, labels)
    if len(scans) > 1:
        header.notices.insert(0, f"Read only the largest of {len(scans)} sheets, {scan.name!r}.")
    table = build_text_table(collect_records(records, header), header, labels, None)
    for letters, row_number in scan.uncached_cells:
        if header.line <= row_number <= header.line + len(table.cells):
            raise ValueError(
                f"The formula in cell {letters}{row_number} has no saved value. "
                "Open the workbook in a spreadsheet program and save it, so that its formulas are calculated."
            )
    return table


def _scan_visible_sheets(path: Path) -> list[_SheetScan]:
    with zipfile.ZipFile(path) as archive:
        relationships = ElementTree.fromstring(_read_member(archive, "xl/_rels/workbook.xml.rels"))
        members = {item.get("Id"): posixpath.join("/xl", item.get("Target", ""))[1:] for item in relationships}
        scans = []
        for sheet in ElementTree.fromstring(_read_member(archive, "xl/workbook.xml")).iterfind(".//{*}sheet"):
            if sheet.get("state", "visible") == "visible":
                key = next((value for name, value in sheet.items() if name.endswith("}id")), None)
                scans.append(_scan_sheet(sheet.attrib["name"], _read_member(archive, members[key])))
        return scans


def _read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    if (size := archive.getinfo(name).file_size) > MAX_SHEET_BYTES:
        raise ValueError(f"The limit for a sheet is {MAX_SHEET_BYTES >> 20} MB of XML. Save it as CSV or Parquet.")
    with archive.open(name) as member:
        return member.read(size)


def _scan_sheet(name: str, xml: bytes) -> _SheetScan:
    column_letters = {b"A"}
    row_numbers = {b"1"}
    for match in _FILLED_CELL.finditer(xml):
        column_letters.add(match[1])
        row_numbers.add(match[2])
    last_column = max(column_letters, key=_parse_column_number)
    last_row = max(map(int, row_numbers))
    return _SheetScan(
        name,
        cell_count=xml.count(b"</c>") + xml.count(b":c>"),
        area=_parse_column_number(last_column) * last_row,
        last_cell=f"column {last_column.decode()} and row {last_row:,}",
        uncached_cells=[(letters.decode(), int(row)) for letters, row in _UNCACHED_FORMULA.findall(xml)],
    )


def _parse_column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters)))


def _format_cell(cell: Any) -> str:
    if isinstance(cell, CellError):
        return cell.value
    if isinstance(cell, datetime.timedelta):
        cell = cell.total_seconds()
    if not isinstance(cell, float):
        return str(cell)
    text = repr(cell).removesuffix(".0")
    # A fourth decimal keeps the number 1.234 from being read as thousands.
    return f"{text}0" if text[-4:-3] == "." and "e" not in text else text
