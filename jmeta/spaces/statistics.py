"""Statistics of both sides, from which spaces build their starts."""

from typing import NamedTuple

from jaxtyping import Float

from jmeta.arrays import Array, compute_moments, flatten_rows, get_namespace, normalize
from jmeta.problem import Problem

RELATIVE_RESOLUTION = 1e-5  # A smaller standard deviation, relative to the mean, is float32 rounding.
FALLBACK_WEIGHT = 1e-6  # Unlabeled rows stand in where a fold has no labeled one.


class ColumnMoments(NamedTuple):
    """The mean and standard deviation of every column of one side."""

    mean: Float[Array, "d"]
    std: Float[Array, "d"]

    @property
    def gain(self) -> Float[Array, "d"]:
        """One over `std`, or zero for a constant column."""
        return (self.std > 0) / get_namespace(self.std).where(self.std > 0, self.std, 1)

    def standardize(self, x: Float[Array, "n d"]) -> Float[Array, "n d"]:
        """Return z-scores."""
        return (x - self.mean) * self.gain


def compute_column_moments(x: Float[Array, "n d"], weights: Float[Array, "n"]) -> ColumnMoments:
    """Return the weighted moments of each column."""
    xp = get_namespace(x, weights)
    mean, variance = compute_moments(x, weights)
    std = xp.sqrt(variance)
    return ColumnMoments(mean, xp.where(std > RELATIVE_RESOLUTION * xp.abs(mean), std, 0))


def compute_matched_moments(problem: Problem, weights: Float[Array, "n"]) -> tuple[ColumnMoments, ColumnMoments]:
    """Return the moments of the weighted target rows, and of source rows with the same class shares."""
    source_weights = problem.match_class_shares(weights, problem.source.groups)
    return compute_column_moments(problem.x, weights), compute_column_moments(problem.source.x, source_weights)


def get_row_weightings(problem: Problem) -> list[Float[Array, "n"]]:
    """Return the weights of all rows, and those of the labeled rows, which are safer if the class shares differ."""
    if not problem.has_pool:
        return [problem.weights]
    return [problem.weights, problem.labeled_weights + FALLBACK_WEIGHT * problem.weights]


def get_regression_targets(problem: Problem) -> Float[Array, "l d"]:
    """Return where each labeled row should be mapped: to its paired source row, or else to its class's mean."""
    means = problem.groups @ (normalize(problem.source.groups.T) @ flatten_rows(problem.source.x))
    if problem.paired_source_rows is None or problem.pair_weights is None:
        return means
    is_paired = problem.pair_weights[:, None] > 0
    return get_namespace(means).where(is_paired, flatten_rows(problem.paired_source_rows), means)
