"""Deciding whether the labels in a user's files are classes or numbers."""

from collections.abc import Sequence
from typing import Any

from jmeta.files.dataset import Dataset
from jmeta.inputs.messages import format_names

MIN_SCALE_VALUE_COUNT = 5  # Fewer whole numbers are more likely codes than a scale.
MAX_CLASS_COUNT = 20  # More distinct numbers than this are amounts, if they also have few rows each.
MIN_ROWS_PER_CLASS = 3


def find_regression_reason(sources: Sequence[Dataset], targets: Sequence[Dataset]) -> str | None:
    """Return why the labels are amounts, or None if they are classes. Numeric labels must be numbers already."""
    source_values = collect_labels(sources)
    target_values = collect_labels(targets)
    values = source_values | target_values
    # A stray word among amounts is an error to report later, and subdirectories are classes whatever their names.
    if 2 * sum(map(_is_number, values)) <= len(values) or any(source.names for source in sources):
        return None
    if fractions := [value for value in values if isinstance(value, float) and not value.is_integer()]:
        return f"the label {fractions[0]} has a fraction"
    if not all(map(_is_number, values)):
        return None
    row_count = sum(len(source.rows) for source in sources)
    if len(source_values) > max(MAX_CLASS_COUNT, row_count / MIN_ROWS_PER_CLASS):
        return f"the source has {len(source_values):,} different labels"
    unknown = [value for value in target_values if value not in source_values]
    if unknown and len(source_values) >= MIN_SCALE_VALUE_COUNT:
        in_range_count = sum(min(source_values) <= value <= max(source_values) for value in target_values)
        if 2 * in_range_count > len(target_values):
            return f"the target has the label {unknown[0]}, which no source has"
    return None


def require_shared_labels(sources: Sequence[Dataset], targets: Sequence[Dataset]) -> None:
    """Refuse a target label that no source has."""
    known = collect_labels(sources)
    if unknown := [label for label in collect_labels(targets) if label not in known]:
        hint = " If they are amounts, give --regression." if all(map(_is_number, [*known, *unknown])) else ""
        raise ValueError(
            f"The target has labels that no source has: {format_names(unknown, 5)}. The source's are "
            f"{format_names(list(known))}. If the sides name their classes differently, give --labels match.{hint}"
        )


def convert_to_classes(dataset: Dataset) -> Dataset:
    """Return `dataset` with labels that a classifier accepts: a fraction becomes text."""
    if dataset.labels is None:
        return dataset
    return dataset._replace(labels=[str(label) if isinstance(label, float) else label for label in dataset.labels])


def collect_labels(datasets: Sequence[Dataset]) -> dict[Any, None]:
    """Return the distinct labels as keys, in order of appearance."""
    return dict.fromkeys(label for dataset in datasets for label in dataset.labels or () if label is not None)


def _is_number(label: object) -> bool:
    return type(label) in (int, float)
