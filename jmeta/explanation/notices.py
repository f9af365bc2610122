"""Sentences about what a fit left out, sampled or assumed."""

from collections.abc import Iterator

import numpy as np

from jmeta.fit import FitResult
from jmeta.inputs.base import InputEncoder
from jmeta.inputs.messages import format_names
from jmeta.labels import ClassEncoder, OutputMapping, ValueEncoder
from jmeta.spaces.reorder import MAX_AUTOMATIC_COLUMN_COUNT, REORDER, is_too_wide
from jmeta.spaces.wording import NEGLIGIBLE_SHARE, format_number, format_term
from jmeta.target import TargetData


def collect_notices(result: FitResult, has_intervals: bool) -> Iterator[str]:
    """Yield the notices about the target and the top-ranked metaphor's source."""
    target, labels, metaphor = result.plan.target, result.plan.labels, result.predictor.metaphors[0]
    source = metaphor.source
    if isinstance(labels, ValueEncoder) and isinstance(source.labels, ValueEncoder):
        yield from _describe_units(source.labels, metaphor.output_mapping, labels)
    if has_intervals:
        yield from _describe_interval_limits(result)
    yield from _describe_encoder("target", target.encoder)
    yield from _describe_encoder("source", source.encoder)
    if source.used_row_count < source.row_count:
        yield f"The source was learned from a sample of {source.used_row_count:,} of its {source.row_count:,} rows."
    yield from _describe_labeled_sampling(result)
    yield from _describe_pool(target)
    yield from _describe_wide_tables(result)


def get_unit_conversion(
    source: ValueEncoder, mapping: OutputMapping, target: ValueEncoder
) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's gain and offset in `target_y = gain * source_y + offset`, in the users' units."""
    gains = np.diag(mapping.matrix) * (target.scale / source.scale).ravel()
    return gains, (target.mean + target.scale * mapping.offset - gains * source.mean).ravel()


def _describe_units(source: ValueEncoder, mapping: OutputMapping, target: ValueEncoder) -> Iterator[str]:
    gains, offsets = get_unit_conversion(source, mapping, target)
    magnitudes = (target.scale + np.abs(target.mean)).ravel()
    for column, (gain, offset, magnitude) in enumerate(zip(gains, offsets, magnitudes, strict=True)):
        if (term := format_term(offset, magnitude)) or abs(gain - 1) > NEGLIGIBLE_SHARE:
            name = "y" if len(gains) == 1 else f"y[:, {column}]"
            yield f"The target's {name} is in other units: about the source's × {format_number(gain)}{term}."


def _describe_interval_limits(result: FitResult) -> Iterator[str]:
    target, labels = result.plan.target, result.plan.labels
    if not np.isin(target.samples[target.labeled_count :], target.samples[: target.labeled_count]).all():
        yield "Pairs show only the agreement with the source's model, so the intervals add that model's own error."
    if isinstance(labels, ClassEncoder):
        absent = labels.classes[~target.y.any(0)[: len(labels.classes)]].tolist()
        if absent:
            yield f"The intervals do not cover the classes that have no labeled row: {format_names(absent)}."
    elif labels.output_count > 1:
        yield f"Errors are root mean squares over all {labels.output_count} columns of y."


def _describe_encoder(side: str, encoder: InputEncoder) -> Iterator[str]:
    ignored: dict[str, str] = getattr(encoder, "ignored", {})
    for reason in dict.fromkeys(ignored.values()):
        names = ", ".join(f"`{name}`" for name in ignored if ignored[name] == reason)
        yield f"Left out of the {side}: {names} ({reason})."
    for notice in encoder.notices:
        yield f"In the {side}: {notice}"


def _describe_wide_tables(result: FitResult) -> Iterator[str]:
    plan = result.plan
    unmatched = [] if plan.settings.spaces else [task for task in plan.tasks if REORDER not in task.spaces]
    if any(is_too_wide(plan.target.encoder, task.source.base_model.encoder) for task in unmatched):
        yield f"Above {MAX_AUTOMATIC_COLUMN_COUNT} columns, they are matched only if the space `reorder` is named."


def _describe_labeled_sampling(result: FitResult) -> Iterator[str]:
    target = result.plan.target
    if target.labeled is None or target.labeled_count == (row_count := len(target.labeled.y)):
        return
    sentence = (
        f"The maps were fitted and assessed on a sample of {target.labeled_count:,} of the {row_count:,} labeled rows."
    )
    counts = [member.source.used_row_count for member in result.predictor.metaphors if member.source_index is None]
    yield f"{sentence} Target-only models in the prediction learned from {max(counts):,}." if counts else sentence


def _describe_pool(target: TargetData) -> Iterator[str]:
    block_size = len(target.y)
    # A row of the pool with a weight of zero is padding, unless it has imputed values.
    pool_outliers = (target.weights == 0) & target.missing.reshape(len(target.x), -1).any(1)
    pool_outlier_count = int(pool_outliers[block_size:].sum())
    if (sampled_count := target.pool_count + pool_outlier_count) < target.unlabeled_count:
        yield f"A sample of {sampled_count:,} of the {target.unlabeled_count:,} unlabeled rows was used."
    block_outlier_count = int((target.weights[: len(target.samples)] == 0).sum())
    for count, kind in (block_outlier_count, "labeled or paired"), (pool_outlier_count, "unlabeled"):
        if count:
            yield f"Left out of the target: {count:,} of the {kind} rows (most of their values are gross outliers)."
