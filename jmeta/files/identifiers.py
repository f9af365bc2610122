"""Row IDs: finding a table's ID column, and pairing two files by it."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePosixPath

import polars as pl

from jmeta.files.dataset import Dataset
from jmeta.inputs import roles
from jmeta.inputs.cells import fold_text, get_spelling_key
from jmeta.inputs.messages import format_names
from jmeta.inputs.text_column import TextColumn

ID_PROBE_ROW_COUNT = 1000
_INDEX_NAME_PREFIX = "unnamed"  # The index that pandas or R wrote.


def find_id_column(columns: Sequence[pl.Series], known_reasons: Mapping[str, str]) -> str | None:
    """Return the name of the column that best identifies the rows, or None.

    Args:
        columns: The table's columns.
        known_reasons: For each column that a fitted model knows, why it is ignored, or "" if it is a feature.
    """
    ranks = {}
    for column in columns:
        name = column.name
        reason = known_reasons.get(name)
        is_id = _holds_ids(column) if reason is None else reason in (roles.ID, roles.ROW_NUMBER)
        if is_id:
            has_id_name = roles.is_id_name(name) and not name.casefold().startswith(_INDEX_NAME_PREFIX)
            ranks[name] = (has_id_name, column.dtype == pl.String, column.n_unique())
    return max(ranks, key=ranks.__getitem__, default=None)


def pair_rows(first: Dataset, second: Dataset, paths: Sequence[object]) -> tuple[Dataset, Dataset]:
    """Align two data sets that describe the same samples: by a shared ID column or file names, or else by position.

    A repeated ID pairs its occurrences in order. IDs with no partner are left out, and named in a notice.

    Args:
        first: One side of the pairs.
        second: The other side.
        paths: The two sides' names in messages.

    Raises:
        ValueError: If a shared ID column has no ID in common, or the row counts differ in a pairing by position.
    """
    first_ids = _get_ids(first)
    second_ids = _get_ids(second)
    matches = max((_match_ids(first_ids, second_ids, key) for key in (str, get_spelling_key)), key=len)
    name = fold_text(first.id_column or "")
    shares_column = bool(name) and name == fold_text(second.id_column or "")
    is_declared = shares_column and roles.is_id_name(name) and not name.startswith(_INDEX_NAME_PREFIX)
    # Row indices and file names that overlap in part, as after filtering, still identify the samples.
    is_comparable = shares_column or bool(first.names and second.names) or len(matches) == len(first.rows)
    if is_declared and not matches:
        raise ValueError(
            f"{paths[0]} and {paths[1]} share no value in the column {first.id_column!r}: one has "
            f"{format_names(first_ids, 3)}, the other {format_names(second_ids, 3)}. "
            "Give each pair one ID, or remove the column from one file to pair the rows by position."
        )
    if matches and is_comparable:
        first = _take_paired(first, first_ids, list(matches), paths[0])
        return first, _take_paired(second, second_ids, list(matches.values()), paths[1])
    if len(first.rows) != len(second.rows):
        raise ValueError(
            f"Pairs with no shared ID column need the same samples in both files, but {paths[0]} has "
            f"{len(first.rows):,} rows and {paths[1]} has {len(second.rows):,}."
        )
    return first, second


def _holds_ids(column: pl.Series) -> bool:
    if column.dtype.is_float() or column.dtype.is_nested() or column.dtype.is_temporal():
        return False
    if roles.is_id_name(column.name):
        return True
    if column.dtype.is_integer():
        return roles.find_numeric_reason(column.name, [column.cast(float).to_numpy()]) == roles.ROW_NUMBER
    if column.dtype != pl.String:
        return False
    head = column.head(ID_PROBE_ROW_COUNT)
    if head.str.contains(" ").any():  # Sentences are distinct too.
        return False
    cells = TextColumn(head.to_list())
    return not cells.holds_numbers() and roles.infer_text_role(column.name, [cells]).reason == roles.ID


def _get_ids(dataset: Dataset) -> list[str]:
    if dataset.names is not None:
        return [str(PurePosixPath(name).with_suffix("")) for name in dataset.names]
    return [identifier or "" for identifier in dataset.ids or ()]


def _match_ids(first: Sequence[str], second: Sequence[str], get_key: Callable[[str], str]) -> dict[int, int]:
    """Map indices into `first` to indices into `second`. An empty ID has no partner."""

    def index_occurrences(ids: Sequence[str]) -> dict[tuple[str, int], int]:
        counts: Counter[str] = Counter()
        indices = {}
        for index, key in enumerate(map(get_key, ids)):
            counts[key] += 1
            if key:
                indices[key, counts[key]] = index
        return indices

    partners = index_occurrences(second)
    return {index: partners[key] for key, index in index_occurrences(first).items() if key in partners}


def _take_paired(dataset: Dataset, ids: Sequence[str], indices: list[int], path: object) -> Dataset:
    paired = set(indices)
    if unpaired := [identifier for index, identifier in enumerate(ids) if index not in paired]:
        dataset = dataset.add_notices(f"{path}: Left out the IDs that have no partner: {format_names(unpaired)}.")
    return dataset.take_rows(indices)
