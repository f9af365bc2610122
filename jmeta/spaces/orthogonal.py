"""Rotations and reflections, with a scale and a shift: a Procrustes start times a Cayley correction."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jmeta.arrays import (
    LOG_ZERO,
    TINY,
    Array,
    compute_moments,
    compute_principal_axes,
    get_namespace,
    normalize,
)
from jmeta.control import concatenate_trees, fori_loop, stack_trees, vmap
from jmeta.inputs.tables import TableEncoder
from jmeta.problem import CLASS_MISMATCH_COST, Problem
from jmeta.source.statistics import AXIS_COUNT
from jmeta.spaces.base import Description, Params, Space, apply_anchor
from jmeta.spaces.paired import PairedMap, get_confidence, prepare_paired_maps
from jmeta.spaces.statistics import get_regression_targets, get_row_weightings
from jmeta.spaces.wording import format_number

ROTATION_STEP_SIZE = 0.6  # For one row. More rows give a closer start, which a large step would lose.
ROTATION_STEP_EXPONENT = -0.25
SCALE_STEP_SIZE = 0.1
SHIFT_STEP_SIZE = 0.2
POOL_STEP_SHARE = 0.5  # With unlabeled rows, the start is close and the polish finishes the search.
START_NEIGHBOR_ROWS = 256
POLISH_ITERATIONS = 2
POLISH_PRIOR_ROWS = 0.15  # The identity counts as this many rows in a Procrustes step.
SKEWNESS_VARIANCE = 12.0  # Of the difference of two sample skewnesses, times the number of rows.
MAX_Z_SCORE = 3.0  # In a skewness, so that no single row decides it.
RANK_TOLERANCE = 1e-3
MAX_RANDOM_START_RANK = 8  # In few dimensions, random starts cover all rotations.
RANDOM_START_COUNT = 15
RANDOM_START_SCALE = 0.02


class OrthogonalDelta(NamedTuple):
    """Corrections in the basis of the source's principal axes."""

    rotation: Float[Array, "k k"]
    log_scale: Float[Array, ""]
    shift: Float[Array, "k"]


class OrthogonalMap(NamedTuple):
    """A similarity transform between the sides' leading principal subspaces.

    Attributes:
        target_axes: Already scaled, and rotated onto `source_axes`.
        source_std: The source's standard deviation along each axis.
    """

    target_mean: Float[Array, "target"]
    target_axes: Float[Array, "target k"]
    source_axes: Float[Array, "source k"]
    source_mean: Float[Array, "source"]
    source_std: Float[Array, "k"]
    rotation_step_size: Float[Array, ""]
    scale_step_size: np.float32 = np.float32(SCALE_STEP_SIZE)
    shift_step_size: np.float32 = np.float32(SHIFT_STEP_SIZE)

    def compute_correction(self, delta: OrthogonalDelta) -> Float[Array, "k k"]:
        """Return the scaled Cayley transform. Axes of unequal variance rotate less, or the weak one would be lost."""
        xp = get_namespace(self, delta)
        ratios = self.source_std[:, None] / self.source_std
        angles = self.rotation_step_size * delta.rotation / (ratios + ratios.T)
        skew, identity = angles - angles.T, np.eye(len(angles), dtype=np.float32)
        return xp.exp(self.scale_step_size * delta.log_scale) * xp.linalg.solve(identity + skew, identity - skew)

    def apply(self, delta: OrthogonalDelta, x: Float[Array, "n target"]) -> Float[Array, "n source"]:
        """Map canonical target rows."""
        scores = (x - self.target_mean) @ self.target_axes + self.shift_step_size * self.source_std * delta.shift
        return scores @ (self.compute_correction(delta) @ self.source_axes.T) + self.source_mean


def get_rank(problem: Problem) -> int:
    """Return the dimension of the subspaces, which keeps every step from solving a d × d system."""
    return min(AXIS_COUNT, max(problem.x.shape[1], problem.source.x.shape[1]))


def build_starts(problem: Problem, key: Any) -> Params:
    """Return Procrustes solutions for the labeled rows, completed by every row's nearest neighbor in the source.

    With unlabeled rows, one more start takes the target's principal axes to the source's.
    """
    if paired_map := (problem.prepared or {}).get("orthogonal"):
        return stack_trees([Params(paired_map)])
    xp, source, rank = get_namespace(problem.x, problem.weights), problem.source, get_rank(problem)
    assert source.axes is not None
    source_axes, target_axes = source.axes[:, :rank], compute_principal_axes(problem.x, problem.weights, rank)
    source_scores = source.x @ source_axes
    target_scores = get_regression_targets(problem) @ source_axes
    groups = (problem.memberships > 0).astype(np.float32)
    sample_groups = source.groups[:START_NEIGHBOR_ROWS]
    step_size = ROTATION_STEP_SIZE * problem.weights.sum().clip(1) ** ROTATION_STEP_EXPONENT
    perturbations = np.zeros((1, rank, rank), np.float32)
    if rank <= MAX_RANDOM_START_RANK:
        noise = np.random.default_rng(0).standard_normal((RANDOM_START_COUNT, rank, rank), np.float32)
        perturbations = np.concatenate([perturbations, RANDOM_START_SCALE * noise])

    def build_for_weighting(weights: Float[Array, "n"], aligns_axes: bool) -> Params:
        source_weights = normalize(problem.match_class_shares(weights, source.groups))
        target_mean, source_mean = normalize(weights) @ problem.x, source_weights @ source.x
        center, variances = compute_moments(source_scores, source_weights)
        total_variance = variances.sum() + TINY
        rows = (problem.x - target_mean) @ target_axes
        scale = xp.sqrt(total_variance / (compute_moments(rows, weights)[1].sum() + TINY))
        rows = rows * scale
        labeled = (normalize(problem.labeled_weights)[:, None] * rows)[: len(problem.y)]
        labeled_covariance = labeled.T @ (target_scores - center)
        sample = xp.asarray(source_scores[:START_NEIGHBOR_ROWS] - center)

        def build_start(guess: Float[Array, "k k"]) -> Params:
            u, singular_values, vt = xp.linalg.svd(guess)
            partial_rotation = u * (singular_values > RANK_TOLERANCE * singular_values[0]) @ vt
            # Labels fix only the directions between classes. Each row's neighbor then suggests the others.
            nearest = find_neighbors(rows @ partial_rotation, groups, sample, sample_groups, sample_groups.any(1))
            covariance = compute_cross_covariance(rows, sample[nearest], problem.weights)
            rotation = solve_procrustes(labeled_covariance + covariance)
            axes = scale * target_axes @ rotation
            anchor = OrthogonalMap(target_mean, axes, source_axes, source_mean, xp.sqrt(variances + TINY), step_size)
            return Params(anchor, build_zero_delta(rank))

        guesses = labeled_covariance + total_variance * perturbations
        if aligns_axes:
            signs = estimate_axis_signs(problem, rows, source_scores - center, labeled_covariance)
            guesses = xp.concatenate([guesses, xp.diag(signs)[None]])
        return vmap(build_start, guesses)

    all_weights, *other_weightings = get_row_weightings(problem)
    starts = [build_for_weighting(all_weights, aligns_axes=problem.has_pool)]
    return concatenate_trees(starts + [build_for_weighting(weights, aligns_axes=False) for weights in other_weightings])


def estimate_axis_signs(
    problem: Problem,
    rows: Float[Array, "n k"],
    source_rows: Float[Array, "m k"],
    labeled_covariance: Float[Array, "k k"],
) -> Float[Array, "k"]:
    """Return the sign that takes each principal axis to the source's of the same rank, by skewness and by labels.

    `rows` and `source_rows` are centered scores on those axes.
    """
    xp = get_namespace(rows, source_rows)

    def compute_shape(scores: Array, weights: Array) -> tuple[Float[Array, "k"], Float[Array, "k"]]:
        std = xp.sqrt(normalize(weights) @ scores**2 + TINY)
        z = (scores / std).clip(-MAX_Z_SCORE, MAX_Z_SCORE)
        return std, normalize(weights) @ (z * z * z)

    target_std, target_skewness = compute_shape(rows, problem.weights)
    source_weights = problem.match_class_shares(problem.weights, problem.source.groups)
    source_std, source_skewness = compute_shape(source_rows, source_weights)
    skewness_log_odds = problem.weights.sum() * target_skewness * source_skewness / SKEWNESS_VARIANCE
    label_log_odds = problem.labeled_weights.sum() * xp.diag(labeled_covariance) / (target_std * source_std)
    return xp.where(skewness_log_odds + label_log_odds < 0, np.float32(-1), np.float32(1))


def polish_map(params: Params, problem: Problem) -> Params:
    """Take Procrustes steps towards real source rows. The prototypes are too coarse to place the weak axes."""
    if not problem.has_pool or problem.pair_weights is not None:
        return params
    anchor: OrthogonalMap = params.anchor
    target_mean = normalize(problem.weights) @ problem.x
    source_mean = apply_anchor(params, target_mean[None])[0]
    axes = anchor.target_axes @ anchor.compute_correction(params.delta)
    rows = (problem.x - target_mean) @ axes
    sample = (problem.source.x - source_mean) @ anchor.source_axes
    total_variance = (anchor.source_std**2).sum()
    identity = get_namespace(rows).eye(rows.shape[1], dtype=np.float32)
    prior = POLISH_PRIOR_ROWS * total_variance / problem.weights.sum().clip(1) * identity

    groups, source_groups = (problem.memberships > 0).astype(np.float32), problem.source.groups
    source_weights = problem.match_class_shares(problem.weights, source_groups)

    def update_rotation(rotation: Float[Array, "k k"]) -> Float[Array, "k k"]:
        # Matches in one direction alone would let the rows collapse onto a part of the source.
        mapped = rows @ rotation
        forward = find_neighbors(mapped, groups, sample, source_groups, source_weights > 0)
        reverse = find_neighbors(sample, source_groups, mapped, groups, problem.weights > 0)
        covariance = compute_cross_covariance(rows, sample[forward], problem.weights)
        reverse_covariance = compute_cross_covariance(rows[reverse], sample, source_weights)
        return solve_procrustes((covariance + reverse_covariance) / 2 + prior)

    axes = axes @ fori_loop(POLISH_ITERATIONS, update_rotation, identity)
    anchor = anchor._replace(target_mean=target_mean, target_axes=axes, source_mean=source_mean)
    return Params(anchor, build_zero_delta(len(identity)))


def build_zero_delta(rank: int) -> OrthogonalDelta:
    """Return the correction that changes nothing."""
    return OrthogonalDelta(*(np.zeros(shape, np.float32) for shape in [(rank, rank), (), rank]))


def find_neighbors(
    rows: Float[Array, "n k"], groups: Array, sample: Float[Array, "m k"], sample_groups: Array, is_valid: Array
) -> Int[Array, "n"]:
    """Return the index of the nearest valid row of `sample` to each row. Two labeled rows must share their class."""
    xp = get_namespace(rows, groups, sample, sample_groups, is_valid)
    # Extra columns put the offsets into the product, which saves passes over the n × m matrix.
    offsets = xp.where(is_valid, -xp.vecdot(sample, sample), LOG_ZERO)
    mismatches = CLASS_MISMATCH_COST * (sample_groups - sample_groups.sum(1, keepdims=True))
    queries = xp.column_stack([rows, xp.ones_like(rows[:, 0]), groups])
    return (queries @ xp.column_stack([2 * sample, offsets, mismatches]).T).argmax(1)


def compute_cross_covariance(
    rows: Float[Array, "n k"], targets: Float[Array, "n k"], weights: Float[Array, "n"]
) -> Float[Array, "k k"]:
    """Return the weighted mean of the outer products."""
    return (normalize(weights)[:, None] * rows).T @ targets


def solve_procrustes(cross_covariance: Float[Array, "k k"]) -> Float[Array, "k k"]:
    """Return the orthogonal matrix nearest to `cross_covariance`."""
    xp = get_namespace(cross_covariance)
    u, _, vt = xp.linalg.svd(xp.nan_to_num(cross_covariance))
    return u @ vt


def count_parameters(problem: Problem) -> float:
    """Return the degrees of freedom."""
    return get_rank(problem) * (get_rank(problem) + 1) / 2 + 1


def describe_map(params: Params, target: TableEncoder, source: TableEncoder) -> Description:
    """Return the scale, and for a map of full rank whether it reflects."""
    anchor = params.anchor
    if isinstance(anchor, PairedMap):
        matrix, decoder = anchor.encoder, anchor.decoder
        if anchor.identity_gain:
            matrix = matrix + anchor.identity_gain * decoder.T
    else:
        matrix, decoder = anchor.target_axes @ anchor.compute_correction(params.delta), anchor.source_axes.T
    matrix = np.asarray(matrix, float) * source.scale / target.scale
    singular_values = np.linalg.svdvals(matrix)
    scale = float(1 / (singular_values[0] + TINY))
    rank = matrix.shape[1]
    if isinstance(anchor, PairedMap):
        rank = int(np.count_nonzero(singular_values > singular_values[0] / 2))  # They are equal, or zero.
    text = "rotated"
    facts: dict[str, float] = {"scale": scale, "directions": rank}
    if target.shape == source.shape == (rank,):
        square = matrix @ decoder
        facts["reflected"] = bool(np.linalg.det(square * scale) < 0)
        if len(square) == 2:
            facts["angle"] = float(np.degrees(np.arctan2(square[1, 0], square[0, 0])))
            text += f" by {format_number(round(facts['angle']))}°"
        if facts["reflected"]:
            text = f"reflected, {text}"
    else:
        text += f" in its {min(rank, *target.shape, *source.shape)} main directions"
    return Description(f"{text}, scaled × {format_number(scale)}, and shifted", facts=facts)


ORTHOGONAL = Space(
    "orthogonal",
    build_starts,
    apply_anchor,
    count_parameters,
    describe_map,
    polish=polish_map,
    prepare=partial(prepare_paired_maps, is_orthogonal=True),
    confidence=get_confidence,
    flattens=True,
    needs_labels=True,
    supports_numpy=True,
    step_share=lambda problem: POOL_STEP_SHARE if problem.has_pool else 1,
)
