"""The map of the identity, scale and quadratic spaces: a polynomial for each column."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jmeta.arrays import Array, get_namespace
from jmeta.problem import Problem
from jmeta.spaces.correspondence import Correspondence
from jmeta.spaces.statistics import ColumnMoments, compute_column_moments

if TYPE_CHECKING:
    from jmeta.features.prior import FeaturePrior

STEP_SIZE = 0.2  # The prior standard deviation of a coefficient's correction, in source standard deviations.


class PolynomialMap(NamedTuple):
    """A polynomial of degree two or less from each standardized target column to its standardized source column.

    Attributes:
        order: The target feature for each source feature, or -1.
        coefficients: Of 1, u and u².
        step_sizes: Multiply the corrections to those.
        feature_prior: Gives alike features alike corrections.
    """

    order: Int[Array, "d"]
    target_mean: Float[Array, "d"]
    target_gain: Float[Array, "d"]
    source_mean: Float[Array, "d"]
    source_scale: Float[Array, "d"]
    coefficients: Float[Array, "3 d"]
    step_sizes: Float[Array, "3 1"]
    feature_prior: "FeaturePrior | None"

    def get_coefficients(self, delta: Float[Array, "3 d"] | None) -> Float[Array, "3 d"]:
        """Return the corrected coefficients."""
        if delta is None:
            return self.coefficients
        smoothed = delta if self.feature_prior is None else self.feature_prior.smooth(delta)
        return self.coefficients + self.step_sizes * smoothed

    def apply(self, delta: Float[Array, "3 d"] | None, x: Float[Array, "n target"]) -> Float[Array, "n d"]:
        """Map canonical target rows."""
        constant, linear, square = self.get_coefficients(delta) * self.source_scale
        u = (select_columns(x, self.order) - self.target_mean) * self.target_gain
        return constant + self.source_mean + u * (linear + u * square)


def select_columns(x: Float[Array, "n target"], order: Int[Array, "source"]) -> Float[Array, "n source"]:
    """Return the columns of `x` in `order`, with zeros where that is -1."""
    return get_namespace(x, order).take(x, order.clip(0), axis=1) * (order >= 0)


def align_columns(problem: Problem, name: str) -> tuple[Problem, Correspondence]:
    """Return the problem with its columns in the source's order, and the correspondence prepared for space `name`."""
    correspondence: Correspondence = problem.get_prepared(name)
    return problem._replace(x=select_columns(problem.x, correspondence.order)), correspondence


def build_polynomial_map(
    problem: Problem, order: Array, target: ColumnMoments, source: ColumnMoments, coefficients: list, degree: int
) -> PolynomialMap:
    """Return the map with these three `coefficients`, of which those up to `degree` can be corrected."""
    xp = get_namespace(target, source, coefficients)
    stacked = xp.stack([xp.zeros_like(source.mean) + coefficient for coefficient in coefficients])
    step_sizes = np.float32(STEP_SIZE * (np.arange(3)[:, None] <= degree))
    return PolynomialMap(order, target.mean, target.gain, *source, stacked, step_sizes, problem.source.feature_prior)


def compute_source_moments(problem: Problem) -> ColumnMoments:
    """Return the source's moments, with a standard deviation of one for constant columns."""
    mean, std = compute_column_moments(problem.source.x, problem.source.groups.sum(1))
    return ColumnMoments(mean, get_namespace(std).where(std > 0, std, 1))
