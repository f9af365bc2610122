"""Differences between the sides that a map's parameters do not show, and that its summary must not deny."""

import numpy as np

from jmeta.arrays import flatten_rows
from jmeta.explanation.samples import RowSample
from jmeta.inputs.images import ImageEncoder
from jmeta.inputs.tables import TableEncoder
from jmeta.spaces.base import Description
from jmeta.spaces.identity import IDENTITY
from jmeta.spaces.warp import GEOMETRIC, SAME_POSE, WARP

MIN_Z_SCORE = 4.0
MIN_MEAN_SHIFT = 0.5  # In standard deviations of the source's column, or of its pixels.
MIN_COLOR_SHIFT = 0.25  # In standard deviations of each side's pixels.
MAX_NAMED_COLUMNS = 3
CAST_NAMES = (("cyan", "red"), ("magenta", "green"), ("yellow", "blue"))  # For too little and too much of a channel.


def qualify_summary(description: Description, sample: RowSample) -> str:
    """Return the summary, with any color cast, and with any shift of the means that the identity map leaves."""
    summary, space_name = description.summary, sample.metaphor.space_name
    if sample.metaphor.user_space is not None:
        return summary
    if space_name in (WARP.name, GEOMETRIC.name) and (cast := _describe_cast(sample, description.facts["negative"])):
        return cast if summary == SAME_POSE else f"{summary}, {cast}"
    if space_name != IDENTITY.name:
        return summary
    if cast := _describe_cast(sample, is_negative=False):
        return f"{cast} that the map does not correct"
    return _describe_mean_shift(sample) or summary


def _describe_cast(sample: RowSample, is_negative: bool) -> str | None:
    sides = sample.x, sample.source_x
    if any(x.ndim != 4 or x.shape[-1] < len(CAST_NAMES) for x in sides):
        return None
    means = (x.mean((1, 2))[:, : len(CAST_NAMES)] for x in sides)
    target, source = (colors - colors.mean(1, keepdims=True) for colors in means)
    shifts = _compute_significant_shifts(target, -source if is_negative else source)
    channel = int(np.abs(shifts).argmax())
    if abs(shifts[channel]) < MIN_COLOR_SHIFT:
        return None
    return f"with a {CAST_NAMES[channel][int(shifts[channel] > 0)]} colour cast"


def _describe_mean_shift(sample: RowSample) -> str | None:
    encoder = sample.metaphor.source.encoder
    if isinstance(encoder, ImageEncoder):
        brightness = (flatten_rows(x).mean(1, keepdims=True) for x in (sample.mapped, sample.source_x))
        (shift,) = _compute_significant_shifts(*brightness)
        direction = "brighter" if shift > 0 else "darker"
        return f"{direction}, which the map does not correct" if abs(shift) > MIN_MEAN_SHIFT else None
    shifts = _compute_significant_shifts(sample.mapped, sample.source_x)
    if not isinstance(encoder, TableEncoder):  # The dimensions of an embedding have no names.
        is_shifted = np.linalg.norm(shifts) > MIN_MEAN_SHIFT * np.linalg.norm(sample.source_x.std(0))
        return "in the same embedding space, but with another mean" if is_shifted else None
    names = [
        f"`{encoder.names[index]}`"
        for index in np.flatnonzero(np.abs(shifts) > MIN_MEAN_SHIFT * sample.source_x.std(0))
    ]
    if not names:
        return None
    remainder = f" and {len(names) - MAX_NAMED_COLUMNS} more" if len(names) > MAX_NAMED_COLUMNS else ""
    return f"in the same units, but with other means in {', '.join(names[:MAX_NAMED_COLUMNS])}{remainder}"


def _compute_significant_shifts(x: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return the difference of each column's means, or zero where sampling noise could explain it."""
    shifts = x.mean(0) - reference.mean(0)
    standard_errors = np.sqrt(np.maximum(x.var(0), reference.var(0)) * (1 / len(x) + 1 / len(reference)))
    return np.where(np.abs(shifts) > MIN_Z_SCORE * standard_errors, shifts, 0)
