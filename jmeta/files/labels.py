"""Labels in files: missing markers, types, and spellings that mean the same class."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from jmeta.files.dataset import Dataset
from jmeta.inputs.cells import (
    BOOLEANS,
    CURRENCIES,
    MISSING_MARKERS,
    Cell,
    CellKind,
    are_word_variants,
    fold_text,
    get_spelling_key,
    is_missing_text,
    is_null,
)
from jmeta.inputs.messages import format_names
from jmeta.inputs.text_column import RARE_SPELLING_SHARE, NumberFormat, TextColumn

type LabelSpelling = Literal["exact", "merge"] | None

MIN_COUNT_BESIDE_TYPO = 3  # A code that is spelled differently once is a typo if the usual spelling is this frequent.

_ZERO_FRACTION = re.compile(r"(?<=\d)\.0*$")


def clean_text_labels(cells: Iterable[str | None], number_format: NumberFormat | None) -> list[str | None]:
    """Return a text file's labels, with None for markers such as "NA" and "#REF!".

    Args:
        cells: The label column.
        number_format: Its format if it is numeric. Numbers are then rewritten with a decimal point and no grouping.
    """
    column = TextColumn(cells)
    labels = [
        None
        if is_missing_text(text) or (fold_text(text) in MISSING_MARKERS and text != "Na")
        else " ".join(text.split())
        for text in column.texts
    ]
    is_numeric = number_format is not None and any(cell.kind is CellKind.NUMBER for cell in column.cells)
    if is_numeric and number_format and number_format.unit in ("", *CURRENCIES):
        has_fractions = any((cell.get_value(number_format.decimal) or 0) % 1 > 0 for cell in column.cells)
        labels = [
            label and _rewrite_number(label, cell, number_format.decimal, has_fractions)
            for label, cell in zip(labels, column.cells, strict=True)
        ]
    return [labels[code] for code in column.codes.tolist()]


def clean_typed_labels(cells: Iterable[Any]) -> list:
    """Return the labels of a typed column or array, in which only a null and "" mark an unlabeled row."""
    labels = (cell.decode() if isinstance(cell, bytes) else cell for cell in cells)
    return [None if is_null(label) or label == "" else label for label in labels]


def combine_label_columns(columns: Sequence[list]) -> list | None:
    """Return `Dataset.labels`: None for no column, the column itself for one, or else a list for each row."""
    if len(columns) > 1:
        return [list(row) for row in zip(*columns, strict=True)]
    return columns[0] if columns else None


def unify_labels(
    *datasets: Dataset, label_spelling: LabelSpelling = None, paths: Sequence[object] = ()
) -> list[Dataset]:
    """Give each label one spelling and one type in all `datasets`, and report each merge in the notices.

    A spelling that differs only between data sets takes that of the first, and a rare variant within one takes the
    commonest. Directory names and typed columns never merge within their data set.

    Args:
        *datasets: The data sets, sources first.
        label_spelling: "exact" to keep all spellings apart, or "merge" to merge common variants too.
        paths: The data sets' names in messages.

    Raises:
        ValueError: If `label_spelling` is None and one data set commonly uses several spellings of a label.
    """
    if label_spelling not in (None, "exact", "merge"):
        raise ValueError(f'label_spelling must be "exact", "merge" or None, not {label_spelling!r}.')
    known: dict[str, dict[str, Any]] = {}  # The label for each established spelling, by spelling key.
    unified = []
    for index, dataset in enumerate(datasets):
        prefix = f"{paths[index]}: " if paths else ""
        if dataset.labels and isinstance(dataset.labels[0], list):
            dataset = convert_to_numbers(dataset)
        elif dataset.labels:
            dataset = _unify_dataset(dataset, known, label_spelling, prefix)
        unified.append(dataset)
    return unified


def convert_to_numbers(dataset: Dataset) -> Dataset:
    """Return `dataset` with numeric text labels as numbers, whatever their spelling, as regression needs."""

    def convert(label: Any) -> Any:
        if isinstance(label, list):
            return list(map(convert, label))
        return _parse_label(label) if isinstance(label, str) else label

    return dataset if dataset.labels is None else dataset._replace(labels=convert(dataset.labels))


def _rewrite_number(label: str, cell: Cell, decimal: str | None, has_fractions: bool) -> str | None:
    if cell.kind is CellKind.MISSING:
        return label if label.casefold() == "none" and not has_fractions else None
    value = cell.get_value(decimal)
    if cell.kind is not CellKind.NUMBER or value is None:
        return label
    # The digits stay where possible, since "1.1" and "1.10" may be two codes.
    plain = label.replace(",", ".")
    return plain if _parse_label(plain) == value or label.isdigit() else repr(value)


def _unify_dataset(
    dataset: Dataset, known: dict[str, dict[str, Any]], label_spelling: LabelSpelling, prefix: str
) -> Dataset:
    spellings = [None if label is None else _get_spelling(label) for label in dataset.labels or ()]
    originals = dict(zip(spellings, dataset.labels or (), strict=True))
    counts = Counter(spelling for spelling in spellings if spelling is not None)
    groups = defaultdict(list)
    for spelling, _ in counts.most_common():
        groups[get_spelling_key(spelling)].append(spelling)

    labels: dict[str | None, Any] = {None: None}
    merges = []
    for key, group in groups.items():
        established = known.setdefault(key, {})
        is_exact = label_spelling == "exact" or (dataset.has_exact_labels and len(group) > 1)
        if is_exact or len(established) > 1:
            for spelling in group:
                if not is_exact and spelling not in established:
                    raise ValueError(_describe_conflict(f"{prefix}The label {spelling!r} could be any of", established))
                labels[spelling] = established.setdefault(spelling, _convert_label(originals[spelling], exact=True))
            continue
        if label_spelling is None and not all(_is_rare_variant(spelling, group[0], counts) for spelling in group[1:]):
            raise ValueError(_describe_conflict(f"{prefix}The labels use each of the spellings", group))
        if not established:
            established[group[0]] = _convert_label(originals[group[0]], exact=dataset.has_exact_labels)
        [(chosen, label)] = established.items()
        labels |= dict.fromkeys(group, label)
        are_numbers = not isinstance(label, str)
        merges += [
            f"{spelling} -> {chosen}"
            for spelling in group
            if spelling != chosen and not (are_numbers and dataset.has_exact_labels)
        ]
    notices = [f"{prefix}Merged spellings of labels: {format_names(merges)}."] if merges else []
    return dataset._replace(labels=[labels[spelling] for spelling in spellings]).add_notices(*notices)


def _get_spelling(label: Any) -> str:
    """Return `label` as text, without the ".0" that a float column adds to a whole number."""
    text = str(label)
    return _ZERO_FRACTION.sub("", text) if text.lstrip("+-").replace(".", "", 1).isdigit() else text


def _is_rare_variant(spelling: str, commonest: str, counts: Counter[str]) -> bool:
    if counts[spelling] <= RARE_SPELLING_SHARE * counts[commonest]:
        return True
    is_single = counts[spelling] == 1
    return is_single and (counts[commonest] >= MIN_COUNT_BESIDE_TYPO or are_word_variants([spelling, commonest]))


def _describe_conflict(subject: str, spellings: Iterable[str]) -> str:
    return (
        f"{subject} {format_names(list(spellings))}. If they are different classes, give --label-spelling exact "
        '(label_spelling="exact"). If they are one, give --label-spelling merge.'
    )


def _convert_label(label: Any, exact: bool) -> Any:
    """Return the number or boolean that `label` spells. If `exact`, a spelling such as "01" stays text."""
    if isinstance(label, float) and label.is_integer():
        return int(label)
    if not isinstance(label, str):
        return label
    value = _parse_label(label)
    return label if exact and str(value) != _get_spelling(label) else value


def _parse_label(text: str) -> Any:
    """Return the int, float or boolean that Python's own notation makes of `text`, or else `text`."""
    if text.casefold() in BOOLEANS:
        return BOOLEANS[text.casefold()]
    for convert in (int, float):
        try:
            number = convert(_get_spelling(text))
        except ValueError:
            continue
        return number if "_" not in text and (convert is int or math.isfinite(number)) else text
    return text
