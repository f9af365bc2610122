"""Weighted k-means points for each class, which represent the source in the transport."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jmeta.arrays import Array, compute_squared_distances, get_padded_size, normalize, one_hot
from jmeta.features.base import FeatureTransform
from jmeta.source.sampling import interleave_classes

PROTOTYPE_COUNT = 128
MIN_PROTOTYPES_PER_CLASS = 3
LLOYD_ITERATIONS = 6
REFERENCE_STRIDE = 4
MAX_REFERENCE_INDEX = 1024


class Prototypes(NamedTuple):
    """The source's side of the transport.

    Attributes:
        metric: The transform in whose features `points` lie.
        groups: Each point's one-hot class, or band of a numeric y.
        residual_variance: The variance of source rows around their nearest points.
    """

    metric: FeatureTransform
    points: Float[Array, "m features"]
    groups: Float[Array, "m groups"]
    weights: Float[Array, "m"]
    residual_variance: Float[Array, "features"]


def get_reference_indices(row_count: int, group_count: int) -> np.ndarray:
    """Return the rows that k-means leaves out, whose loss is then that of new source rows.

    The first row of each group precedes them.
    """
    return np.arange(min(group_count, row_count - 1), min(row_count, MAX_REFERENCE_INDEX), REFERENCE_STRIDE)


def fit_prototypes(
    metric: FeatureTransform, features: np.ndarray, groups: np.ndarray, weights: np.ndarray | None = None
) -> Prototypes:
    """Run k-means within every group at once, with equal numbers of points.

    Args:
        metric: The transform that gave `features`.
        features: Shuffled, unpadded source rows in the metric's features.
        groups: Their one-hot groups.
        weights: Their sample weights.
    """
    codes = groups.argmax(1)
    count = get_padded_size(MIN_PROTOTYPES_PER_CLASS * (int(codes.max()) + 1), PROTOTYPE_COUNT)
    seeds = np.resize(interleave_classes(codes), count)
    is_allowed = codes[:, None] == codes[seeds]
    reference = get_reference_indices(*groups.shape)
    is_first = np.isin(reference, np.unique(codes, return_index=True)[1])
    is_allowed[reference[~is_first]] = False
    masses = is_allowed * (np.float32(1) if weights is None else weights[:, None])

    def assign_rows(points: np.ndarray) -> np.ndarray:
        nearest = np.where(is_allowed, compute_squared_distances(features, points), np.inf).argmin(1)
        return one_hot(nearest, count) * masses

    points = features[seeds]
    for _ in range(LLOYD_ITERATIONS):
        points = normalize(assign_rows(points).T) @ features
    assignment = assign_rows(points)
    residual_variance = normalize(assignment.sum(1)) @ (features - normalize(assignment) @ points) ** 2
    return Prototypes(metric, points, groups[seeds], normalize(assignment.sum(0)), residual_variance)
