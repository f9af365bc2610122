"""A model, fitted on the files that `jmeta train` was given."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import polars as pl

from jmeta.cli.execution import log_notices, logger, prefix_errors
from jmeta.estimators import MetaphorClassifier, MetaphorEstimator, MetaphorRegressor
from jmeta.files.dataset import DecimalMark
from jmeta.files.labels import LabelSpelling
from jmeta.files.loading import DataFile, ReadOptions, Task, TrainingData, load_training_data
from jmeta.files.reading import DataKind
from jmeta.inputs.cells import fold_text
from jmeta.inputs.tables import TableEncoder
from jmeta.source.source import Source


class DataOptions(NamedTuple):
    """The options of `jmeta train` that describe the data, under the same names."""

    source: tuple[Path, ...]
    target: Path | None
    label: tuple[str, ...]
    target_label: tuple[str, ...]
    source_label: tuple[str, ...]
    unlabeled: Path | None
    pairs: tuple[Path, Path] | None
    keep: tuple[str, ...]
    drop: tuple[str, ...]
    kind: DataKind
    encoder: str | None
    decimal: DecimalMark
    label_spelling: LabelSpelling
    labels: Literal["shared", "match"] | None
    regression: bool


def fit_files(options: DataOptions, settings: dict[str, Any]) -> MetaphorEstimator:
    """Read the files, fit each source, and fit an estimator with these `settings`."""
    data = _load_data(options)
    log_notices(data.notices)
    arguments = data.fit_arguments
    target_parts = [arguments.get("X"), arguments.get("unlabeled"), arguments.get("pairs", [None])[0]]
    for name in (*options.keep, *options.drop):
        if not _find_columns([name], [*target_parts, *(source.rows for source in data.sources)]):
            raise ValueError(f"--keep or --drop names {name!r}, but no file has such a column beside its labels.")

    def select_columns(parts: list[Any]) -> dict[str, Any]:
        return {"keep_columns": _find_columns(options.keep, parts), "drop_columns": _find_columns(options.drop, parts)}

    sources = []
    for path, name, dataset in zip(options.source, data.source_names, data.sources, strict=True):
        logger.info("Fitting the source %s: %s rows", name, f"{len(dataset.rows):,}")
        source_options: dict[str, Any] = {"kind": options.kind, "encoder": options.encoder} | select_columns(
            [dataset.rows]
        )
        with prefix_errors(path):
            sources.append(Source(dataset.rows, dataset.labels, name=name, **source_options))

    settings = settings | select_columns(target_parts)
    model: MetaphorEstimator
    if data.is_regression:
        model = MetaphorRegressor(sources, **settings)
    else:
        model = MetaphorClassifier(sources, labels=options.labels or "shared", **settings)
    with prefix_errors(options.target, options.unlabeled, *(options.pairs or ())):
        model.fit(**arguments)
    if isinstance(model.format_, TableEncoder):
        model.format_ = model.format_.with_number_formats(data.number_formats)
    return model


def _load_data(options: DataOptions) -> TrainingData:
    def describe_file(path: Path, labels: Sequence[str] = ()) -> DataFile:
        return DataFile(path, labels or None, options.decimal)

    target_label = options.target_label or options.label
    source_labels = [options.label] * len(options.source)
    if options.source and options.source_label:
        count = len(target_label) or 1
        if len(options.source_label) != count * len(options.source):
            amount = "one" if count == 1 else count
            raise ValueError(f"Give {amount} --source-label for each --source, in the same order.")
        source_labels = [
            options.source_label[start : start + count] for start in range(0, len(options.source_label), count)
        ]
    task: Task = "regression" if options.regression else "classification" if options.labels else None
    return load_training_data(
        sources=list(map(describe_file, options.source, source_labels)),
        target=describe_file(options.target, target_label) if options.target else None,
        unlabeled=describe_file(options.unlabeled) if options.unlabeled else None,
        pairs=options.pairs and (describe_file(options.pairs[0]), describe_file(options.pairs[1])),
        options=ReadOptions(options.label_spelling, options.kind, raw_images=options.encoder is not None),
        task=task,
        shared_labels=options.labels != "match",
    )


def _find_columns(names: Sequence[str], parts: list[Any]) -> list[str]:
    """Return those of `names` that are columns of a table in `parts`, ignoring case and spacing."""
    columns = {fold_text(column) for part in parts if isinstance(part, pl.DataFrame) for column in part.columns}
    return [name for name in names if fold_text(name) in columns]
