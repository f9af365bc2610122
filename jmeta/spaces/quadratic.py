"""A quadratic for each feature, such as x → x²."""

from typing import Any

import numpy as np
from jaxtyping import Float
from numpy.polynomial import Polynomial

from jmeta.arrays import Array, get_namespace, normalize
from jmeta.control import stack_trees, vmap
from jmeta.inputs.tables import TableEncoder
from jmeta.problem import Problem
from jmeta.spaces.base import Description, Params, Space, apply_anchor
from jmeta.spaces.column_likelihood import build_column_likelihood
from jmeta.spaces.correspondence import check_same_columns, prepare_correspondence
from jmeta.spaces.polynomial import PolynomialMap, align_columns, build_polynomial_map, compute_source_moments
from jmeta.spaces.statistics import ColumnMoments, compute_matched_moments, get_row_weightings
from jmeta.spaces.wording import describe_conversion, format_feature_names, format_number, format_term

MAX_AUTO_COLUMNS = 256
CURVE_ANGLES = np.linspace(0, 2 * np.pi, 12, endpoint=False, dtype=np.float32)  # Mixtures of a line and a parabola.
MIN_CURVE_VARIANCE = 1e-4


def build_starts(problem: Problem, key: Any) -> Params:
    """Return x → x² in the user's units, and the likeliest curve of each column with matched moments."""
    problem, units = align_columns(problem, "quadratic")
    xp = get_namespace(problem.x, problem.weights)

    def build_best_curves(weights: Float[Array, "n"]) -> PolynomialMap:
        target, source = compute_matched_moments(problem, weights)
        likelihood = build_column_likelihood(problem, weights, target, source)
        u = target.standardize(problem.x)
        square = u * u
        second, third, fourth = (normalize(weights) @ power for power in (square, square * u, square * square))

        def score_angle(angle: Float[Array, ""]) -> tuple[Float[Array, "d"], Float[Array, "3 d"]]:
            b, c = xp.cos(angle), xp.sin(angle)
            variance = b * b * second + 2 * b * c * third + c * c * (fourth - second**2)
            gain = (variance > MIN_CURVE_VARIANCE) * xp.maximum(variance, MIN_CURVE_VARIANCE) ** -0.5
            terms = xp.stack([-c * second * gain, b * gain, c * gain])
            score = likelihood.score_curve(lambda u: terms[0] + u * (terms[1] + u * terms[2]))
            return score + b, terms  # Ties go to the rising line.

        scores, options = vmap(score_angle, xp.asarray(CURVE_ANGLES))
        best = xp.take_along_axis(options, scores.argmax(0)[None, None], 0)[0]
        return build_polynomial_map(problem, units.order, target, source, list(best), degree=2)

    source = compute_source_moments(problem)
    target = ColumnMoments(units.target_zero, xp.sqrt(source.std) / units.root_gain)
    coefficients = [source.standardize(units.source_zero), 0, 1]
    square = build_polynomial_map(problem, units.order, target, source, coefficients, degree=2)
    anchors = [square, *map(build_best_curves, get_row_weightings(problem))]
    return stack_trees([Params(anchor, xp.zeros_like(anchor.coefficients)) for anchor in anchors])


def describe_map(params: Params, target: TableEncoder, source: TableEncoder) -> Description:
    """Return each column's polynomial in the user's units."""
    anchor: PolynomialMap = params.anchor
    coefficients = anchor.get_coefficients(params.delta).astype(float).T

    def describe_column(source_index: int, index: int) -> tuple[str, dict[str, object]]:
        if index < 0:
            return describe_conversion(target, source, index, source_index, 0, 0)
        center = target.mean[index] + target.scale * float(anchor.target_mean[source_index])
        gain = float(anchor.target_gain[source_index]) / target.scale
        scale = source.scale * float(anchor.source_scale[source_index])
        mean = source.mean[source_index] + source.scale * float(anchor.source_mean[source_index])
        polynomial = Polynomial(coefficients[source_index])(Polynomial([-center, 1]) * gain) * scale + mean
        constant, linear, square = np.append(polynomial.coef, [0, 0])[:3].tolist()
        target_name, source_name = format_feature_names(target, source, index, source_index)
        slope_magnitude = scale * gain / (abs(center) * gain + 1)
        rest = format_term(linear, slope_magnitude, f" × {target_name}") + format_term(constant, scale)
        facts = {
            "target": target.names[index],
            "source": source.names[source_index],
            "terms": [constant, linear, square],
        }
        return f"{source_name} is {format_number(square)} × {target_name}²{rest}", dict(facts)

    lines = [describe_column(*indices) for indices in enumerate(anchor.order.tolist())]
    return Description("each column through a quadratic", *zip(*lines, strict=True))


QUADRATIC = Space(
    "quadratic",
    build_starts,
    apply_anchor,
    complexity=lambda problem: 3 * problem.source.x.shape[1],
    describe=describe_map,
    unfit=check_same_columns,
    promising=lambda target, source: source.shape[0] <= MAX_AUTO_COLUMNS,
    prepare=prepare_correspondence,
    flattens=True,
    supports_numpy=True,
)
