"""Which of a source's features are alike: as the user describes them, or by position in an image or a spectrum."""

import math
from typing import Any

import numpy as np

from jmeta.arrays import TINY
from jmeta.features.prior import FeaturePrior, feature_prior, get_meta_feature_values, read_axes
from jmeta.inputs.base import InputEncoder
from jmeta.inputs.tables import TableEncoder

MIN_ORDERED_COLUMNS = 16
MIN_ORDERED_ROWS = 8
ORDER_SAMPLE_ROWS = 256
ORDER_QUANTILE = 0.25
MIN_NEIGHBOR_CORRELATION = 0.9


def has_ordered_columns(x: np.ndarray) -> bool:
    """Return whether nearly every column of a table correlates with the next, as the channels of a spectrum do."""
    if x.shape[1] < MIN_ORDERED_COLUMNS or len(x) < MIN_ORDERED_ROWS:
        return False
    x = (x - x.mean(0)) / (x.std(0) + TINY)
    return bool(np.quantile((x[:, 1:] * x[:, :-1]).mean(0), ORDER_QUANTILE) > MIN_NEIGHBOR_CORRELATION)


def build_feature_prior(encoder: InputEncoder, meta_features: Any) -> FeaturePrior | None:
    """Return the prior on a source's features. Its width is half the root of the number of distinct values."""
    if meta_features is not None:
        if not isinstance(encoder, TableEncoder) or encoder.categories:
            raise ValueError("meta_features describes the columns of a numeric table. Images need none.")
        axes = read_axes(meta_features, (encoder.column_count,))
        if encoder.ignored:
            is_kept = [title not in encoder.ignored for title in encoder.titles]
            axes = read_axes(np.asarray(meta_features)[is_kept], encoder.shape)
    elif isinstance(encoder, TableEncoder) and encoder.is_ordered:
        axes = encoder.shape
    elif (grid := encoder.feature_family.get_prior_axes(encoder.shape)) is not None:
        axes = grid
    else:
        return None
    spans = [(np.ptp(values), len(np.unique(values))) for values in get_meta_feature_values(axes)]
    widths = np.float32([span / max(count - 1, 1) * math.sqrt(count) / 2 for span, count in spans])
    centered = tuple(axis if isinstance(axis, int) else np.float32(axis - axis.mean(0)) for axis in axes)
    return feature_prior(centered, widths)
