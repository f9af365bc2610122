"""Tables from text files, workbooks and Parquet."""

__lazy_modules__ = ["jmeta.files.workbooks"]

from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl

from jmeta.files.dataset import Dataset, DecimalMark, LabelNotFoundError
from jmeta.files.delimited import read_delimited
from jmeta.files.headers import TextTable
from jmeta.files.identifiers import find_id_column
from jmeta.files.labels import clean_text_labels, clean_typed_labels, combine_label_columns
from jmeta.files.numbers import parse_columns
from jmeta.files.workbooks import read_workbook
from jmeta.inputs.cells import SPREADSHEET_ERROR
from jmeta.inputs.columns import locate_columns
from jmeta.inputs.messages import format_names
from jmeta.inputs.tables import TableEncoder

TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
TABLE_SUFFIXES = (*TEXT_SUFFIXES, *WORKBOOK_SUFFIXES, ".parquet")
MAX_LISTED_COLUMNS = 40


def read_table(path: Path, labels: Sequence[str], decimal: DecimalMark, encoder: TableEncoder | None = None) -> Dataset:
    """Read a table. Its labels keep their spelling, for `unify_labels` to settle.

    Args:
        path: A file with one of `TABLE_SUFFIXES`.
        labels: The names of the label columns. With none, empty records stay, so that predictions align with the file.
        decimal: The user's decimal mark, or None.
        encoder: A fitted model's encoder, whose columns are then read as they were in training.
    """
    suffix = path.suffix.lower()
    is_typed = suffix == ".parquet"
    if is_typed:
        table = _read_parquet(path)
    else:
        table = read_workbook(path, labels) if suffix in WORKBOOK_SUFFIXES else read_delimited(path, labels)
    label_names = _locate_labels(table.cells, labels)
    cells = _drop_empty_records(table.cells) if labels and not is_typed else table.cells
    if cells.is_empty():
        raise ValueError("The table is empty: it needs a header and at least one row.")
    raw = {column.name: column for column in cells.get_columns()}

    file_names = _match_encoder_columns(cells, encoder)
    known_formats = {}
    text_names = set(label_names if is_typed else ())
    if encoder is not None:
        known_formats = {file_names[name]: each for name, each in encoder.number_formats.items() if name in file_names}
        text_names |= {file_names[name] for name in (*encoder.categories, *encoder.ignored) if name in file_names}
    strings = [column for column in raw.values() if column.dtype == pl.String]
    parsed = parse_columns(strings, decimal, table.default_decimal, known_formats, text_names, is_typed)
    features = [parsed.columns.get(name, column) for name, column in raw.items() if name not in label_names]

    notices = table.notices + parsed.notices
    label_columns = []
    for name in label_names:
        if is_typed:
            label_columns.append(_read_typed_labels(raw[name]))
            continue
        label_columns.append(clean_text_labels(raw[name].to_list(), parsed.number_formats.get(name)))
        if error_count := raw[name].str.contains(f"^{SPREADSHEET_ERROR.pattern}$").sum():
            notices.append(f"Rows with a spreadsheet error in the column {name!r} are unlabeled: {error_count:,}.")
    ignored: Mapping[str, str] = encoder.ignored if encoder else {}
    id_column = find_id_column(features, {file_names[name]: ignored.get(name, "") for name in file_names})
    return Dataset(
        pl.DataFrame(features),
        combine_label_columns(label_columns),
        notices=tuple(notices),
        id_column=id_column,
        ids=None if id_column is None else tuple(raw[id_column].cast(pl.String).str.strip_chars()),
        number_formats={name: each for name, each in parsed.number_formats.items() if name not in label_names},
        has_exact_labels=is_typed,
    )


def _read_parquet(path: Path) -> TextTable:
    try:
        with path.open("rb") as file:  # Polars would treat a path as a glob pattern or a URL.
            frame = pl.read_parquet(file)
    except pl.exceptions.PolarsError as error:
        raise ValueError(f"This is not a complete Parquet file ({error}).") from error
    return TextTable(frame.cast({pl.Decimal: pl.Float64}), ".", [])


def _locate_labels(frame: pl.DataFrame, labels: Sequence[str]) -> list[str]:
    """Return the file's spelling of each of `labels`."""
    indices = locate_columns(frame, labels)
    columns = frame.columns
    if absent := [label for label in labels if label not in indices]:
        error_type = ValueError if indices else LabelNotFoundError
        raise error_type(
            f"There is no column {format_names(absent)}. The columns are {format_names(columns, MAX_LISTED_COLUMNS)}."
        )
    if len(indices) == len(columns):
        raise ValueError(f"There is no column beside the label {format_names(labels)}.")
    return [columns[index] for index in indices.values()]


def _match_encoder_columns(frame: pl.DataFrame, encoder: TableEncoder | None) -> dict[str, str]:
    """Return the file's name for each of the encoder's columns that it has."""
    if encoder is None or encoder.column_names is None:
        return {}
    columns = frame.columns
    return {name: columns[index] for name, index in locate_columns(frame, encoder.column_names).items()}


def _drop_empty_records(frame: pl.DataFrame) -> pl.DataFrame:
    """Remove the records that hold only whitespace and dashes."""
    is_empty = pl.repeat(True, len(frame), eager=True)
    for column in frame.get_columns():
        is_empty &= column.str.contains(r"^[-–—\s]*$").fill_null(True)
        if not is_empty.any():
            return frame
    return frame.filter(~is_empty)


def _read_typed_labels(column: pl.Series) -> list:
    if column.dtype.is_nested():
        raise ValueError(f"The label column {column.name!r} holds lists or structs, but a label is a single value.")
    return clean_typed_labels(column.to_list())
