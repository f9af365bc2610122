"""Ax + b between any two widths, of low rank, and regularized as far as the data demands."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jmeta.arrays import TINY, Array, compute_moments, compute_principal_axes, get_namespace, normalize
from jmeta.control import stack_trees
from jmeta.features.base import compute_column_scales
from jmeta.inputs.tables import TableEncoder
from jmeta.problem import Problem
from jmeta.source.statistics import AXIS_COUNT
from jmeta.spaces.base import Description, Params, Space, apply_anchor
from jmeta.spaces.paired import get_confidence, prepare_paired_maps
from jmeta.spaces.statistics import get_regression_targets
from jmeta.spaces.wording import format_number, format_term

PENALTIES = np.geomspace(1e-4, 1, 9, dtype=np.float32)
CLASS_MEAN_PENALTY = 0.05  # As a share of the target's total variance.
MATRIX_STEP_SIZE = 0.8
SHIFT_STEP_SIZE = 0.1
POOL_STEP_SHARE = 2.0  # The start uses few labeled rows, so unlabeled ones move the map far from it.
MAX_DESCRIBED_COLUMNS = 64
DESCRIBED_TERMS = 3


class LinearDelta(NamedTuple):
    """Corrections along the source's principal axes."""

    matrix: Float[Array, "k j"]
    shift: Float[Array, "j"]


class LinearMap(NamedTuple):
    """(x - target_mean) @ encoder @ decoder + source_mean.

    Attributes:
        source_axes: The directions of the corrections, each as long as the source's standard deviation along it.
    """

    target_mean: Float[Array, "target"]
    encoder: Float[Array, "target k"]
    decoder: Float[Array, "k source"]
    source_mean: Float[Array, "source"]
    source_axes: Float[Array, "source j"]
    matrix_step_size: float = MATRIX_STEP_SIZE
    shift_step_size: float = SHIFT_STEP_SIZE

    def apply(self, delta: LinearDelta | None, x: Float[Array, "n target"]) -> Float[Array, "n source"]:
        """Map canonical target rows."""
        decoder, mean = self.decoder, self.source_mean
        if delta is not None:
            decoder = decoder + self.matrix_step_size * delta.matrix @ self.source_axes.T
            mean = mean + self.shift_step_size * self.source_axes @ delta.shift
        return (x - self.target_mean) @ self.encoder @ decoder + mean


def get_ranks(problem: Problem) -> tuple[int, int]:
    """Return the number of principal axes on the target's side, and on the source's."""
    return min(problem.x.shape[1], AXIS_COUNT), min(problem.source.x.shape[1], AXIS_COUNT)


def build_starts(problem: Problem, key: Any) -> Params:
    """Return the ridge regression of labeled rows onto their class means or paired rows."""
    if paired_map := (problem.prepared or {}).get("linear"):
        return stack_trees([Params(paired_map)])
    xp = get_namespace(problem.x, problem.weights)
    target_rank, source_rank = get_ranks(problem)
    gain = 1 / compute_column_scales(problem.x, problem.weights)
    encoder = gain[:, None] * compute_principal_axes(problem.x * gain, problem.weights, target_rank)
    encoder = encoder / xp.sqrt(compute_moments(problem.x @ encoder, problem.weights)[1].sum() + TINY)

    labeled = problem.labeled_weights[: len(problem.y)]
    x, targets = problem.x[: len(problem.y)], get_regression_targets(problem)
    target_mean, source_mean = normalize(labeled) @ x, normalize(labeled) @ targets
    inputs = xp.sqrt(labeled)[:, None] * (x - target_mean) @ encoder
    outputs = xp.sqrt(labeled)[:, None] * (targets - source_mean)
    eigenvalues, eigenvectors = xp.linalg.eigh(inputs.T @ inputs)
    eigenvalues = xp.maximum(eigenvalues, 0)[:, None]
    covariances = eigenvectors.T @ inputs.T @ outputs
    penalty = CLASS_MEAN_PENALTY
    if problem.pair_weights is not None:  # Class means repeat, so only pairs give a valid marginal likelihood.
        residuals = (outputs**2).sum() - (covariances**2).sum(1) @ (1 / (eigenvalues + PENALTIES))
        deviance = (labeled.sum() - 1) * xp.log(residuals.clip(TINY)) + xp.log1p(eigenvalues / PENALTIES).sum(0)
        penalty = xp.asarray(PENALTIES)[deviance.argmin()]
    decoder = eigenvectors @ (covariances / (eigenvalues + penalty))

    assert problem.source.axes is not None
    axes = problem.source.axes[:, :source_rank]
    axes = axes * xp.sqrt(compute_moments(problem.source.x @ axes, problem.source.groups.sum(1))[1])
    delta = LinearDelta(np.zeros((target_rank, source_rank), np.float32), np.zeros(source_rank, np.float32))
    anchor = LinearMap(
        target_mean, encoder, decoder, source_mean, axes, *np.float32([MATRIX_STEP_SIZE, SHIFT_STEP_SIZE])
    )
    return stack_trees([Params(anchor, delta)])


def count_parameters(problem: Problem) -> float:
    """Return the degrees of freedom."""
    target_rank, source_rank = get_ranks(problem)
    return (target_rank + 1) * source_rank + 1


def describe_map(params: Params, target: TableEncoder, source: TableEncoder) -> Description:
    """Return the largest terms of each source column."""
    summary = f"a linear mix of its {len(source.names)} columns"
    width = len(target.names)
    if max(width, len(source.names)) > MAX_DESCRIBED_COLUMNS:
        return Description(summary)
    mapped = apply_anchor(params, np.eye(width + 1, width))
    matrix = (mapped[:-1] - mapped[-1]) * source.scale / target.scale
    offsets = source.decode(mapped[-1]) - target.mean @ matrix
    influence = np.abs(matrix) / (np.linalg.norm(params.anchor.encoder, axis=1, keepdims=True) + TINY)
    ellipsis = " + …" if width > DESCRIBED_TERMS else ""

    def describe_column(source_index: int) -> str:
        largest = np.argsort(-influence[:, source_index])[:DESCRIBED_TERMS]
        terms = "".join(format_term(matrix[index, source_index], 0, f" × `{target.names[index]}`") for index in largest)
        return f"source `{source.names[source_index]}` is {format_number(offsets[source_index])}{terms}{ellipsis}"

    facts = {"matrix": matrix.tolist(), "offset": offsets.tolist()}
    return Description(summary, tuple(map(describe_column, range(len(source.names)))), facts)


LINEAR = Space(
    "linear",
    build_starts,
    apply_anchor,
    count_parameters,
    describe_map,
    reshapes=True,
    prepare=partial(prepare_paired_maps, is_orthogonal=False),
    confidence=get_confidence,
    flattens=True,
    needs_labels=True,
    supports_numpy=True,
    step_share=lambda problem: POOL_STEP_SHARE if problem.has_pool else 1,
)
