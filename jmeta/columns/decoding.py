"""A `ColumnMap` in the user's units, for descriptions and for SQL."""

import math
from typing import Any, NamedTuple

import numpy as np

from jmeta.columns.mapping import LINEAR, ColumnMap
from jmeta.columns.table import TINY_FLOAT64

SIGNIFICANT_DIGITS = 6  # Float32 parameters hold no more.
MEAN_RESOLUTION = 1e-6  # Of a float32 offset, relative to the column's mean.
MIN_UNBOUNDED = 1e38  # An interval with no end stores a larger float32.
_TOLERANCE = 2 * 10.0**-SIGNIFICANT_DIGITS


class Transform(NamedTuple):
    """The function `kind` of `value + shift`, where the kinds are those of `jmeta.columns.mapping`."""

    kind: int = LINEAR
    shift: float = 0.0


class DecodedCurve(NamedTuple):
    """The map `source_transform(s) = gain * target_transform(t) + offset`, including the refinement."""

    gain: float
    offset: float
    target_transform: Transform
    source_transform: Transform


class DecodedRule(NamedTuple):
    """One rule of a column that is matched level by level.

    Attributes:
        rule_index: The rule's index in `ColumnMap.rules`.
        level: The target's category, or None for a numeric column.
        bounds: The interval [lower, upper) of a numeric column, whose ends may be infinite.
        result: The source's category or number.
    """

    rule_index: int
    level: str | None
    bounds: tuple[float, float]
    result: str | float


def round_significant(value: float, magnitude: float = 0.0) -> float:
    """Remove the float32 rounding error of `value`, which was computed from terms of size `magnitude`."""
    return 0.0 if abs(value) <= _TOLERANCE * magnitude else float(f"{value:.{SIGNIFICANT_DIGITS}g}")


def decode_curve(anchor: ColumnMap, delta: Any, output: int, target: Any, source: Any) -> DecodedCurve:
    """Return the curve that gives the source feature `output`."""
    curves = anchor.curves
    mean = float(target.mean[curves.features[output]])
    gain, offset = float(curves.gains[output]), float(curves.offsets[output])
    target_transform = Transform(int(curves.input_kinds[output]))
    source_transform = Transform(int(curves.output_kinds[output]))
    magnitude = abs(offset)
    if source_transform.kind == LINEAR:
        gain_change, offset_change = (float(change[output]) for change in curves.get_correction(delta))
        gain, offset = gain * gain_change * source.scale, (offset * gain_change + offset_change) * source.scale
        magnitude = abs(offset) + MEAN_RESOLUTION * abs(source.mean[output])
        offset += float(source.mean[output])
    else:
        shift = -float(curves.output_offsets[output]) * source.scale - source.mean[output]
        source_transform = source_transform._replace(shift=float(np.clip(round(shift), 0, 1)))
    if target_transform.kind == LINEAR:
        gain = round_significant(gain / target.scale)
        offset -= gain * mean
        magnitude += 0 if gain == 1 else 3 * abs(gain * mean)
    else:
        shift = float(curves.input_offsets[output]) - mean
        target_transform = target_transform._replace(shift=float(np.clip(round(shift), 0, 1)))
        gain = round_significant(gain)
    offset = round(offset, SIGNIFICANT_DIGITS + 1 - math.ceil(math.log10(magnitude + TINY_FLOAT64)))
    return DecodedCurve(
        gain, offset if abs(offset) > _TOLERANCE * magnitude else 0.0, target_transform, source_transform
    )


def decode_rules(anchor: ColumnMap, name: str, match: str, target: Any, source: Any) -> list[DecodedRule]:
    """Return the rules that map the target column `name` to the source column `match`."""
    rules = anchor.rules
    span, source_span = target.feature_slices[name], source.feature_slices[match]
    decoded = []
    for index in np.flatnonzero(rules.outputs[:, source_span.start]).tolist():
        feature = int(rules.features[index])
        bounds = rules.bounds[:, index].astype(np.float64)
        lower, upper = np.where(
            np.abs(bounds) < MIN_UNBOUNDED, bounds * target.scale + target.mean[feature], np.copysign(np.inf, bounds)
        )
        values = rules.values[index, source_span].astype(np.float64) * source.scale + source.mean[source_span]
        if match in source.categories:
            result = source.categories[match][values.argmax()]
        else:
            result = round_significant(values[0], abs(source.mean[source_span.start]))
        level = target.categories[name][feature - span.start] if name in target.categories else None
        decoded.append(DecodedRule(index, level, (float(lower), float(upper)), result))
    return decoded


def list_matches(anchor: ColumnMap, target: Any, source: Any) -> dict[str, str]:
    """Return the target column of each matched source column."""
    source_names = {span.start: name for name, span in source.feature_slices.items()}
    matches = {name: int(anchor.matches[span.start]) for name, span in target.feature_slices.items()}
    return {source_names[match]: name for name, match in matches.items() if match >= 0}
