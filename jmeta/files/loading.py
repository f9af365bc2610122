"""The data set loader for commands and sweeps: several files, read consistently with each other or with a model."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl

from jmeta.files.arrays import DEFAULT_LABEL
from jmeta.files.columns import as_texts, holds_texts, remove_columns
from jmeta.files.dataset import Dataset, DecimalMark, LabelNotFoundError
from jmeta.files.identifiers import pair_rows
from jmeta.files.labels import LabelSpelling, convert_to_numbers, unify_labels
from jmeta.files.reading import DataKind, list_labels, read_dataset
from jmeta.files.tables import TABLE_SUFFIXES
from jmeta.files.tasks import (
    MAX_CLASS_COUNT,
    collect_labels,
    convert_to_classes,
    find_regression_reason,
    require_shared_labels,
)
from jmeta.inputs.cells import fold_text
from jmeta.inputs.columns import locate_columns
from jmeta.inputs.messages import format_names
from jmeta.inputs.tables import TableEncoder
from jmeta.inputs.text_column import NumberFormat

type Task = Literal["classification", "regression"] | None


class DataFile(NamedTuple):
    """A file or directory to read.

    Attributes:
        path: Its path.
        label: The name of its label column, or several names. An npz file defaults to "y", and a directory needs none.
        decimal: Its decimal mark, if the user gave one.
    """

    path: Path
    label: str | Sequence[str] | None = None
    decimal: DecimalMark = None


class ReadOptions(NamedTuple):
    """The options of `read_rows` that apply to all files of one fit."""

    label_spelling: LabelSpelling = None
    kind: DataKind = None
    raw_images: bool = False


DEFAULT_OPTIONS = ReadOptions()


class LabeledData(NamedTuple):
    """The result of `load_labeled_files`.

    Attributes:
        sources: The sources, without their unlabeled rows.
        targets: The targets. One that lacks the sources' label column has `labels=None`.
        is_regression: Whether the labels are amounts.
        is_text: Whether the rows are texts.
        notices: All notices, for the caller to show.
    """

    sources: list[Dataset]
    targets: list[Dataset]
    is_regression: bool
    is_text: bool
    notices: tuple[str, ...]


class TrainingData(NamedTuple):
    """The result of `load_training_data`.

    Attributes:
        sources: The sources, without their unlabeled rows.
        source_names: The shortest names that tell the sources apart.
        fit_arguments: Those of `X`, `y`, `unlabeled` and `pairs` that the files give, for an estimator's `fit`.
        is_regression: Whether the labels are amounts.
        number_formats: The target's number formats, for `TableEncoder.with_number_formats`.
        notices: All notices, for the caller to show.
    """

    sources: list[Dataset]
    source_names: list[str]
    fit_arguments: dict[str, Any]
    is_regression: bool
    number_formats: Mapping[str, NumberFormat]
    notices: tuple[str, ...]


def load_labeled_files(
    sources: Sequence[DataFile],
    targets: Sequence[DataFile],
    options: ReadOptions = DEFAULT_OPTIONS,
    task: Task = None,
    shared_labels: bool = True,
) -> LabeledData:
    """Read sources and targets, with one spelling and type of each label.

    Args:
        sources: The labeled source files.
        targets: The target files. One with no `label` takes the first source's.
        options: How to read the files.
        task: What the labels are, or None to decide from their values.
        shared_labels: Whether each class of a target must be a class of some source.

    Raises:
        ValueError: If a file cannot be read, a label name is in no file that needs it, or the labels conflict.
    """
    targets = [file._replace(label=file.label or sources[0].label) for file in targets]
    files = [*sources, *targets]
    paths = [file.path for file in files]
    split = len(sources)
    datasets = _read_labeled_files(files, split, options)
    datasets[:split] = map(_drop_unlabeled_rows, datasets[:split], paths)
    _require_equal_label_counts(datasets, paths)

    is_regression, notices = _decide_task(datasets, paths, split, task, options.label_spelling)
    if is_regression:
        datasets = list(map(convert_to_numbers, datasets))
    else:
        datasets = unify_labels(*datasets, label_spelling=options.label_spelling, paths=paths)
        if shared_labels:
            require_shared_labels(datasets[:split], datasets[split:])
        datasets = list(map(convert_to_classes, datasets))
    if is_text := all(map(holds_texts, datasets[:split])):
        datasets = list(map(as_texts, datasets, paths))
    return LabeledData(
        datasets[:split], datasets[split:], is_regression, is_text, (*_collect_notices(datasets), *notices)
    )


def load_training_data(
    sources: Sequence[DataFile],
    target: DataFile | None = None,
    unlabeled: DataFile | None = None,
    pairs: tuple[DataFile, DataFile] | None = None,
    options: ReadOptions = DEFAULT_OPTIONS,
    task: Task = None,
    shared_labels: bool = True,
) -> TrainingData:
    """Read all files of one fit.

    Args:
        sources: The labeled source files.
        target: The target's rows. If it has no label column, or no row has a label, they count as unlabeled.
        unlabeled: More target rows. A label column in this file or in `pairs` is removed.
        pairs: The same samples as the target and as the first source describe them, paired by ID or by position.
        options: How to read the files.
        task: What the labels are, or None to decide from their values.
        shared_labels: Whether each class of the target must be a class of some source.

    Raises:
        ValueError: If a file cannot be read, the labels conflict, or the pairs do not match.
    """
    if not sources:
        raise ValueError("--source is missing. Give it a file or directory with plenty of labeled rows.")
    if not (target or unlabeled or pairs):
        raise ValueError("--target is missing. Give it a file or directory of target rows, or give --pairs.")
    data = load_labeled_files(sources, [target] if target else [], options, task, shared_labels)
    label_names = [name for file in (*sources, target) if file for name in list_labels(file.label)]

    def read_like(file: DataFile, others: Sequence[Dataset]) -> Dataset:
        shape = others[0].image_shape if others else None
        dataset = remove_columns(_read_file(file._replace(label=None), options, shape), label_names)
        return as_texts(dataset, file.path) if data.is_text else dataset

    arguments: dict[str, Any] = {}
    target_parts = list(data.targets)
    notices = list(data.notices)
    if pairs:
        sides = pair_rows(
            read_like(pairs[0], target_parts), read_like(pairs[1], data.sources), [file.path for file in pairs]
        )
        complete = np.flatnonzero(_find_filled_rows(sides[0]) & _find_filled_rows(sides[1]))
        arguments["pairs"] = tuple(side.take_rows(complete).rows for side in sides)
        target_parts.append(sides[0])
        notices += _collect_notices(sides)
    pools = []
    if data.targets and _find_labeled_rows(data.targets[0]).any():
        arguments |= {"X": data.targets[0].rows, "y": data.targets[0].labels}
    else:
        pools += data.targets
    if unlabeled:
        pools.append(read_like(unlabeled, target_parts))
        target_parts.append(pools[-1])
        notices += pools[-1].notices
    if pools:
        arguments["unlabeled"] = _concatenate_rows(
            [pool.take_rows(np.flatnonzero(_find_filled_rows(pool))).rows for pool in pools]
        )
    number_formats = {
        name: each for part in reversed(target_parts) for name, each in (part.number_formats or {}).items()
    }
    names = _name_sources([file.path for file in sources])
    return TrainingData(data.sources, names, arguments, data.is_regression, number_formats, tuple(notices))


def load_for_model(
    file: DataFile, encoder: Any, options: ReadOptions = DEFAULT_OPTIONS, classes: Sequence[Any] | None = None
) -> Dataset:
    """Read new rows as a fitted model expects them: with its number formats, categories, kind and image shape.

    Args:
        file: The file. With no `label`, every record stays, so that the output aligns with it.
        encoder: The model's input encoder for the target.
        options: How to read the file. The encoder's kind overrides `kind`.
        classes: A classifier's classes, whose spelling and type the labels take. None means regression.
    """
    options = options._replace(kind="signals" if encoder.kind.startswith("signal") else None)
    table_encoder = encoder if isinstance(encoder, TableEncoder) else None
    dataset = _read_file(file, options, getattr(encoder, "image_shape", None), table_encoder)
    if encoder.kind == "text":
        dataset = as_texts(dataset, file.path)
    if classes is None or dataset.labels is None:
        return convert_to_numbers(dataset)
    labels = np.asarray(classes, object).tolist()
    known, dataset = unify_labels(
        Dataset(None, labels, has_exact_labels=True),
        dataset,
        label_spelling=options.label_spelling,
        paths=["The model", file.path],
    )
    class_by_label = dict(zip(known.labels or (), labels, strict=True))
    return dataset._replace(labels=[class_by_label.get(label, label) for label in dataset.labels or ()])


def _read_file(
    file: DataFile, options: ReadOptions, shape: tuple[int, ...] | None = None, encoder: TableEncoder | None = None
) -> Dataset:
    return read_dataset(
        Path(file.path),
        file.label,
        shape=shape,
        decimal=file.decimal,
        kind=options.kind,
        raw_images=options.raw_images,
        encoder=encoder,
    )


def _read_labeled_files(files: Sequence[DataFile], source_count: int, options: ReadOptions) -> list[Dataset]:
    """Read `files`, sources first. A label name that one file lacks is no typo if another file has it."""
    datasets = {}
    errors = {}
    for index, file in enumerate(files):
        if not file.label and _is_table(file) and index < source_count:
            raise ValueError(f"--label is missing. Give it the name of the column to predict in {file.path}.")
        try:
            datasets[index] = _read_file(file._replace(label=file.label or DEFAULT_LABEL), options)
        except LabelNotFoundError as error:
            errors[index] = error
    confirmed = [_fold_labels(files[index]) for index in datasets if not Path(files[index].path).is_dir()]
    for index, failure in errors.items():
        file = files[index]
        is_source = index < source_count
        is_confirmed = _fold_labels(file) in confirmed or not (file.label or _is_table(file) or is_source)
        if not is_confirmed or (is_source and _is_table(file)):
            raise failure
        if not _is_table(file):
            try:
                datasets[index] = _read_file(file._replace(label=DEFAULT_LABEL), options)
                continue
            except LabelNotFoundError:
                if is_source:
                    raise failure from None
        names = format_names(list_labels(file.label or DEFAULT_LABEL))
        dataset = _read_file(file._replace(label=None), options)
        datasets[index] = dataset.add_notices(f"{file.path}: There are no labels {names}, so all rows are unlabeled.")
    return [datasets[index] for index in range(len(files))]


def _decide_task(
    datasets: Sequence[Dataset], paths: Sequence[Path], source_count: int, task: Task, label_spelling: LabelSpelling
) -> tuple[bool, list[str]]:
    """Return whether the labels are amounts, and a notice if that was inferred from their values."""
    if _count_label_columns(datasets[0]) > 1:
        if task == "classification":
            raise ValueError("Several label columns need regression, since a classifier predicts one class per row.")
        return True, []
    if task is not None or label_spelling == "exact":
        return task == "regression", []
    amounts = list(map(convert_to_numbers, datasets))
    reason = find_regression_reason(amounts[:source_count], amounts[source_count:])
    if reason is None:
        return False, []
    if len(collect_labels(amounts)) <= MAX_CLASS_COUNT:
        # A few values that are commonly spelled both "1.1" and "1.10" may be codes, which this refuses.
        unify_labels(*datasets, label_spelling=label_spelling, paths=paths)
    return True, [f"Predicting a number, as {reason}. For classes, give --labels shared or --labels match."]


def _is_table(file: DataFile) -> bool:
    return Path(file.path).suffix.lower() in TABLE_SUFFIXES


def _fold_labels(file: DataFile) -> list[str]:
    return list(map(fold_text, list_labels(file.label or DEFAULT_LABEL)))


def _count_label_columns(dataset: Dataset) -> int:
    return len(dataset.labels[0]) if dataset.labels and isinstance(dataset.labels[0], list) else 1


def _require_equal_label_counts(datasets: Sequence[Dataset], paths: Sequence[Path]) -> None:
    expected = _count_label_columns(datasets[0])
    for dataset, path in zip(datasets, paths, strict=True):
        if dataset.labels and (count := _count_label_columns(dataset)) != expected:
            raise ValueError(f"{path} has {count} label column(s), but {paths[0]} has {expected}.")


def _find_labeled_rows(dataset: Dataset) -> np.ndarray:
    rows = (label if isinstance(label, list) else [label] for label in dataset.labels or ())
    return np.array([any(cell is not None for cell in row) for row in rows], bool)


def _find_filled_rows(dataset: Dataset) -> np.ndarray:
    """Return a mask that is False for a table's empty records."""
    is_filled = np.zeros(len(dataset.rows), bool)
    if not isinstance(dataset.rows, pl.DataFrame):
        return ~is_filled
    for column in dataset.rows:
        if (is_filled := is_filled | column.is_not_null().to_numpy()).all():
            break
    return is_filled


def _drop_unlabeled_rows(source: Dataset, path: Path) -> Dataset:
    is_labeled = _find_labeled_rows(source)
    if not is_labeled.any():
        hint = " Put each file in a subdirectory named after its class." if source.names else ""
        raise ValueError(f"{path}: No row has a label, and a source needs many.{hint}")
    if is_labeled.all():
        return source
    notice = f"{path}: Left out the rows that have no label: {(~is_labeled).sum():,} of {len(is_labeled):,}."
    return source.take_rows(np.flatnonzero(is_labeled)).add_notices(notice)


def _concatenate_rows(parts: Sequence[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], list):
        return [row for part in parts for row in part]
    if not all(isinstance(part, pl.DataFrame) for part in parts):
        return np.concatenate(parts)
    first, second = parts
    columns = second.columns
    renames = {columns[index]: name for name, index in locate_columns(second, first.columns).items()}
    second = second.select(pl.nth(columns.index(old)).alias(new) for old, new in renames.items())
    return pl.concat([first, second], how="diagonal_relaxed")


def _collect_notices(datasets: Sequence[Dataset]) -> list[str]:
    return [notice for dataset in datasets for notice in dataset.notices]


def _name_sources(paths: Sequence[Path]) -> list[str]:
    stems = [Path(path).absolute().stem for path in paths]
    return stems if len(set(stems)) == len(stems) else list(map(str, paths))
