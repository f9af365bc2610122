"""A gain and an offset for each feature."""

from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from jmeta.arrays import TINY, Array, get_namespace
from jmeta.control import stack_trees
from jmeta.inputs.tables import TableEncoder
from jmeta.problem import Problem
from jmeta.spaces.base import Description, Params, Space, apply_anchor
from jmeta.spaces.column_likelihood import build_column_likelihood
from jmeta.spaces.correspondence import Correspondence, check_same_columns, prepare_correspondence
from jmeta.spaces.polynomial import PolynomialMap, align_columns, build_polynomial_map, compute_source_moments
from jmeta.spaces.statistics import ColumnMoments, compute_matched_moments, get_row_weightings
from jmeta.spaces.wording import describe_conversion

if TYPE_CHECKING:
    from jmeta.features.prior import FeaturePrior

SHRINKAGE_ROWS = 30  # With this many rows, a column's own moments weigh as much as those of alike columns.
SIGN_CHANGE_COST = 3.0  # In nats: few columns run backwards.
SIGN_CHANGE_ROW_COST = 0.1  # Where the sides really differ, every labeled row seems to add evidence.


def build_starts(problem: Problem, key: Any) -> Params:
    """Return the identity, and maps that match the moments with a gain for each column or one for all."""
    problem, units = align_columns(problem, "scale")
    xp = get_namespace(problem.x, problem.weights)

    def build_line(target: ColumnMoments, source: ColumnMoments, is_reversed: Array) -> Params:
        coefficients = [0, xp.where(is_reversed, np.float32(-1), np.float32(1)), 0]
        anchor = build_polynomial_map(problem, units.order, target, source, coefficients, degree=1)
        return Params(anchor, xp.zeros_like(anchor.coefficients))

    source = compute_source_moments(problem)
    starts = [
        build_line(ColumnMoments((source.mean - units.shift) / units.gain, source.std / units.gain), source, False)
    ]
    for weights in get_row_weightings(problem):
        target, source = compute_matched_moments(problem, weights)
        if problem.source.feature_prior is not None:
            target = shrink_moments(target, source, units, problem.source.feature_prior, weights.sum())
        likelihood = build_column_likelihood(problem, weights, target, source)
        reversal_odds = likelihood.score_curve(xp.negative) - likelihood.score_curve(xp.positive)
        reversal_odds -= SIGN_CHANGE_ROW_COST * problem.labeled_weights.sum()
        shared_gain = xp.sqrt((target.std**2).sum() / ((source.std**2).sum() + TINY))
        starts += [
            build_line(target, source, reversal_odds > SIGN_CHANGE_COST),
            build_line(target._replace(std=source.std * shared_gain), source, reversal_odds.sum() > SIGN_CHANGE_COST),
        ]
    return stack_trees(starts)


def shrink_moments(
    target: ColumnMoments,
    source: ColumnMoments,
    units: Correspondence,
    prior: "FeaturePrior",
    row_count: Float[Array, ""],
) -> ColumnMoments:
    """Shrink each target column's gain and offset towards those of alike columns, the more the fewer rows there are."""
    xp = get_namespace(target, source)

    def smooth(values: Float[Array, "d"]) -> Float[Array, "d"]:
        return prior.smooth(prior.smooth(values))

    gain = xp.sqrt(xp.maximum(smooth(target.std**2), 0) / xp.maximum(smooth(source.std**2), TINY))
    target_level = target.mean - units.target_zero + units.target_zero.mean()
    source_level = source.mean - units.source_zero + units.source_zero.mean()
    offset = target_level - gain * source_level
    shrinkage = SHRINKAGE_ROWS / (row_count + SHRINKAGE_ROWS)
    mean = target.mean + shrinkage * (smooth(offset) / smooth(xp.ones_like(offset)) - offset)
    return ColumnMoments(mean, (1 - shrinkage) * target.std + shrinkage * gain * source.std)


def describe_map(params: Params, target: TableEncoder, source: TableEncoder) -> Description:
    """Return each column's gain and offset."""
    anchor: PolynomialMap = params.anchor
    intercepts = apply_anchor(params, np.zeros((1, *target.shape), np.float32))[0]
    slopes = anchor.get_coefficients(params.delta)[1] * anchor.source_scale * anchor.target_gain
    lines = [
        describe_conversion(target, source, index, source_index, slopes[source_index], intercepts[source_index])
        for source_index, index in enumerate(anchor.order.tolist())
    ]
    return Description("each column in other units", *zip(*lines, strict=True))


SCALE = Space(
    "scale",
    build_starts,
    apply_anchor,
    complexity=lambda problem: 2 * problem.source.x.shape[1],
    describe=describe_map,
    unfit=check_same_columns,
    prepare=prepare_correspondence,
    flattens=True,
    supports_numpy=True,
)
