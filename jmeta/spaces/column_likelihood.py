"""How well each standardized target column matches its source column, whatever its units."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jmeta.arrays import Array, get_namespace, normalize
from jmeta.problem import Problem
from jmeta.spaces.statistics import ColumnMoments, get_regression_targets

QUANTILE_COUNT = 24
ROWS_PER_QUANTILE = 11
MODEL_VARIANCE = 0.25  # Allows for inexact units, and for sides that really differ.
MAX_EFFECTIVE_ROWS = 100  # The sides really differ, so further rows say little more about a column's shape.


class ColumnLikelihood(NamedTuple):
    """Gaussian likelihoods of the labeled values given their classes, and of the quantiles given the source's."""

    values: Float[Array, "l d"]
    class_means: Float[Array, "l d"]
    class_precisions: Float[Array, "l d"]  # Times the rows' weights.
    weights: Float[Array, "l"]
    quantiles: Float[Array, "q d"]
    source_quantiles: Float[Array, "q d"]
    quantile_precision: Float[Array, ""]

    def score_curve(self, curve: Callable[[Array], Array]) -> Float[Array, "d"]:
        """Return each column's log-likelihood ratio after `curve`, up to a constant."""
        values = curve(self.values)
        by_class = self.weights @ values**2 - (self.class_precisions * (values - self.class_means) ** 2).sum(0)
        quantiles = get_namespace(values).sort(curve(self.quantiles), axis=0)
        return by_class / 2 - self.quantile_precision * ((quantiles - self.source_quantiles) ** 2).sum(0)


def build_column_likelihood(
    problem: Problem, weights: Float[Array, "n"], target: ColumnMoments, source: ColumnMoments
) -> ColumnLikelihood:
    """Return the likelihood for a `problem` whose columns are in the source's order."""
    sample, groups = source.standardize(problem.source.x), problem.source.groups
    by_class = normalize(groups.T)
    variance = problem.groups @ (by_class @ sample**2 - (by_class @ sample) ** 2)
    variance = variance * (problem.active_pair_weights[:, None] == 0) + MODEL_VARIANCE
    labeled = problem.labeled_weights[: len(problem.y)]
    return ColumnLikelihood(
        values=target.standardize(problem.x[: len(problem.y)]),
        class_means=source.standardize(get_regression_targets(problem)),
        class_precisions=labeled[:, None] / variance,
        weights=labeled,
        quantiles=target.standardize(compute_quantiles(problem.x, weights)),
        source_quantiles=compute_quantiles(sample, problem.match_class_shares(weights, groups)),
        quantile_precision=weights.sum() / (1 + weights.sum() / MAX_EFFECTIVE_ROWS) / QUANTILE_COUNT,
    )


def compute_quantiles(x: Float[Array, "n d"], weights: Float[Array, "n"]) -> Float[Array, "q d"]:
    """Return evenly spaced weighted quantiles. Systematic resampling of the rows avoids an argsort of every column."""
    xp = get_namespace(x, weights)
    size = QUANTILE_COUNT * ROWS_PER_QUANTILE
    rows = xp.searchsorted(xp.cumsum(normalize(weights)), (np.arange(size, dtype=np.float32) + 0.5) / size)
    return xp.sort(x[rows.clip(max=len(x) - 1)], axis=0)[ROWS_PER_QUANTILE // 2 :: ROWS_PER_QUANTILE]
