"""Closed-form orthogonal and linear maps from many pairs, whose rank grows with the pairs up to the full width."""

import math
from collections.abc import Callable, Iterable
from itertools import product
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jmeta.arrays import TINY, Array, compute_principal_axes
from jmeta.control import stack_trees
from jmeta.source.statistics import AXIS_COUNT
from jmeta.spaces.base import Params, SpaceContext

MIN_PAIRS = AXIS_COUNT + 1  # Fewer pairs determine no more than the principal subspaces that a search covers.
MAX_RANK = 4096
RANK_TOLERANCE = 1e-6
IDENTITY_PRIORS = (0.0, 0.1, 0.5, 2.5)  # The identity's weight in the Procrustes problem, in pairs for each dimension.
PRIOR_GAINS = (0.0, 0.75, 1.0)  # Ridge regression is shrunk towards these multiples of the orthogonal map.
PENALTIES = (1e-5, 1e-3, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0)  # In pairs for each dimension.
SPLIT_COUNT = 5
VALIDATION_VALUES = 2**13  # Splits are added until they hold this many source values.
MAX_VALIDATION_PAIRS = 512
CHUNK_ROWS = 4096
HALF_CONFIDENCE_SIMILARITY = 0.25


class PairedMap(NamedTuple):
    """(x - target_mean) @ (encoder @ decoder + identity_gain * I) + source_mean. It has no correction.

    Attributes:
        identity_gain: None unless the sides have one width, and the pairs span less than it.
        similarity: The cosine between held-out pairs after the map, as `compute_similarity` gives it.
    """

    target_mean: Float[Array, "target"]
    encoder: Float[Array, "target k"]
    decoder: Float[Array, "k source"]
    source_mean: Float[Array, "source"]
    identity_gain: Float[Array, ""] | None
    similarity: Float[Array, ""]

    def apply(self, delta: None, x: Float[Array, "n target"]) -> Float[Array, "n source"]:
        """Map canonical target rows."""
        x = x - self.target_mean
        mapped = x @ self.encoder @ self.decoder + self.source_mean
        return mapped if self.identity_gain is None else mapped + self.identity_gain * x


class PairSums(NamedTuple):
    """Sufficient statistics in float64, from which those of held-out pairs can be subtracted."""

    total: float
    x: np.ndarray
    y: np.ndarray
    xx: np.ndarray
    xy: np.ndarray
    yy: np.ndarray  # Only the diagonal.

    def subtract(self, other: "PairSums") -> "PairSums":
        """Return the sums without the pairs of `other`."""
        return PairSums._make(left - right for left, right in zip(self, other, strict=True))  # type: ignore[operator]

    def center(self) -> "PairSums":
        """Return the means in `x` and `y`, and the products of the deviations from them."""
        x, y = self.x / max(self.total, 1), self.y / max(self.total, 1)
        xx, xy = self.xx - np.outer(self.x, x), self.xy - np.outer(self.x, y)
        return PairSums(self.total, x, y, xx, xy, self.yy - self.y * y)


class Priors(NamedTuple):
    """One entry of `IDENTITY_PRIORS`, `PRIOR_GAINS` and `PENALTIES`. Without a penalty, the map is orthogonal."""

    identity: float
    gain: float = 1.0
    penalty: float | None = None


class PairedData(NamedTuple):
    """The distinct pairs, in bases that span them.

    Attributes:
        target_basis: Orthonormal columns, or None for all columns. So is `source_basis`.
        shares_basis: Whether the sides have one basis, in which the identity is a possible map.
        widths: Of the target's rows and the source's, before the bases.
        metric: A root of the source's covariance.
    """

    x: np.ndarray
    y: np.ndarray
    target_basis: np.ndarray | None
    source_basis: np.ndarray | None
    shares_basis: bool
    widths: tuple[int, int]
    metric: np.ndarray


def prepare_paired_maps(context: SpaceContext, is_orthogonal: bool) -> PairedMap | None:
    """Return each fold's map, or None if there are fewer than `MIN_PAIRS` distinct pairs."""
    if context.pairs is None or context.problem.pair_weights is None:
        return None
    block_rows = np.flatnonzero(context.problem.pair_weights)
    indices = _find_usable_pairs(context)
    if len(indices) < MIN_PAIRS:
        return None
    data = _project_pairs(context, indices)
    sums = _sum_pairs(data, np.arange(len(indices)))
    priors, similarity = _select_priors(data, sums, is_orthogonal)
    in_block = block_rows[indices[indices < len(block_rows)]]

    def build_map(weights: np.ndarray) -> PairedMap:
        moments = sums.subtract(_sum_pairs(data, np.flatnonzero(weights[in_block] == 0))).center()
        matrix, scale = _solve_procrustes(data, moments, priors.identity)
        if priors.penalty is not None:
            matrix = _create_ridge_solver(data, moments, matrix)(priors.gain, priors.penalty)
        return _restore_bases(data, moments, matrix, priors.gain * scale * (priors.identity > 0), similarity)

    return stack_trees([build_map(weights) for weights in context.fold_weights])


def get_confidence(params: Params) -> Float[Array, ""]:
    """Return how clearly held-out pairs confirm a `PairedMap`, and zero for any other map."""
    if not isinstance(params.anchor, PairedMap):
        return np.float32(0)
    squared = params.anchor.similarity.clip(0) ** 2
    return squared / (squared + HALF_CONFIDENCE_SIMILARITY**2 * (1 - squared))


def compute_similarity(predicted: np.ndarray, expected: np.ndarray, metric: np.ndarray) -> float:
    """Return the cosine between two sets of centered rows' inner products with source rows, which decide neighbors."""
    predicted, expected = predicted @ metric, expected @ metric
    return float((predicted * expected).sum() / np.sqrt((predicted**2).sum() * (expected**2).sum() + TINY))


def _find_usable_pairs(context: SpaceContext) -> np.ndarray:
    """Return the indices of the pairs that have no outlier and are no copy of an earlier pair."""
    assert context.pairs is not None
    x, y = context.pairs
    is_usable = ~(context.target.find_outliers(x).any(1) | context.source.find_outliers(y).any(1))
    first_indices = {(hash(x[index].tobytes()), hash(y[index].tobytes())): index for index in range(len(x))[::-1]}
    return np.intersect1d(np.flatnonzero(is_usable), list(first_indices.values()))


def _project_pairs(context: SpaceContext, indices: np.ndarray) -> PairedData:
    """Reduce the sides that are wider than the pairs can span, since the cost is cubic in the width."""
    assert context.pairs is not None
    x, y = (side if len(indices) == len(side) else side[indices] for side in context.pairs)
    widths = x.shape[1], y.shape[1]
    shares_basis = widths[0] == widths[1]

    def find_basis(*sides: np.ndarray) -> np.ndarray | None:
        row_count = len(sides) * len(x)
        if sides[0].shape[1] <= min(row_count, MAX_RANK):
            return None
        rows = np.concatenate([side[: 2 * MAX_RANK] for side in sides])
        if row_count <= MAX_RANK:
            return np.linalg.qr(rows.T)[0]
        return compute_principal_axes(rows, np.ones(len(rows), np.float32), MAX_RANK)

    bases = [find_basis(x, y)] * 2 if shares_basis else [find_basis(x), find_basis(y)]
    x, y, source = (
        rows if basis is None else rows @ basis
        for rows, basis in zip((x, y, context.source_x), (*bases, bases[1]), strict=True)
    )
    metric = np.linalg.qr(source - source.mean(0), mode="r").T
    return PairedData(x, y, bases[0], bases[1], shares_basis, widths, metric)


def _sum_pairs(data: PairedData, indices: np.ndarray) -> PairSums:
    def sum_chunk(chunk: np.ndarray) -> tuple[np.ndarray, ...]:
        x, y = data.x[chunk].astype(float), data.y[chunk].astype(float)
        return x.sum(0), y.sum(0), x.T @ x, x.T @ y, (y * y).sum(0)

    totals = sum_chunk(indices[:CHUNK_ROWS])
    for start in range(CHUNK_ROWS, len(indices), CHUNK_ROWS):
        totals = tuple(map(np.add, totals, sum_chunk(indices[start : start + CHUNK_ROWS])))
    return PairSums(len(indices), *totals)


def _solve_procrustes(data: PairedData, moments: PairSums, identity_prior: float) -> tuple[np.ndarray, float]:
    """Return the scaled partial isometry, and its scale. Directions that nothing determines are dropped."""
    target_total, source_total = np.trace(moments.xx) + TINY, moments.yy.sum().clip(TINY)
    weight = identity_prior * math.sqrt(target_total * source_total) / max(moments.total, 1)
    covariance = moments.xy + weight * np.eye(*moments.xy.shape)
    u, singular_values, vt = np.linalg.svd(covariance.astype(np.float32), full_matrices=False)
    u = u * (singular_values > RANK_TOLERANCE * singular_values[0])
    scale = math.sqrt(source_total / (((moments.xx @ u) * u).sum() + TINY))
    return scale * (u @ vt).astype(float), scale


def _create_ridge_solver(
    data: PairedData, moments: PairSums, prior: np.ndarray
) -> Callable[[float, float], np.ndarray]:
    """Return a function from a gain on `prior` and a penalty to the regression that is shrunk towards that prior."""
    squares = moments.xx.diagonal().clip(0)
    if data.target_basis is not None:  # Only the user's own columns can differ in their units.
        squares = np.full_like(squares, squares.sum() / data.widths[0])
    gains = (squares > TINY * moments.total) / np.sqrt(squares + TINY)
    eigenvalues, eigenvectors = np.linalg.eigh(gains[:, None] * moments.xx * gains)
    basis = gains[:, None] * eigenvectors
    observed, expected = basis.T @ moments.xy, basis.T @ moments.xx @ prior
    unit = data.widths[0] / max(moments.total, 1)

    def solve(gain: float, penalty: float) -> np.ndarray:
        return gain * prior + basis / (eigenvalues.clip(0) + penalty * unit) @ (observed - gain * expected)

    return solve


def _select_priors(data: PairedData, sums: PairSums, is_orthogonal: bool) -> tuple[Priors, float]:
    """Return the priors with the best cross-validated `compute_similarity`, and that similarity."""
    splits = [np.arange(start, len(data.x), SPLIT_COUNT)[:MAX_VALIDATION_PAIRS] for start in range(SPLIT_COUNT)]
    splits = splits[: math.ceil(VALIDATION_VALUES / (len(splits[0]) * data.y.shape[1]))]
    trained = [sums.subtract(_sum_pairs(data, split)).center() for split in splits]
    inputs = [data.x[split] - moments.x for split, moments in zip(splits, trained, strict=True)]
    expected = np.concatenate([data.y[split] - moments.y for split, moments in zip(splits, trained, strict=True)])

    def score_matrices(matrices: Iterable[np.ndarray]) -> float:
        return compute_similarity(np.concatenate(list(map(np.matmul, inputs, matrices))), expected, data.metric)

    rotations = {
        identity: [_solve_procrustes(data, moments, identity)[0] for moments in trained]
        for identity in (IDENTITY_PRIORS if data.shares_basis else (0.0,))
    }
    scores = {Priors(identity): score_matrices(matrices) for identity, matrices in rotations.items()}
    best = max(scores, key=scores.__getitem__)
    if not is_orthogonal:
        solvers = [_create_ridge_solver(data, *each) for each in zip(trained, rotations[best.identity], strict=True)]
        scores = {
            Priors(best.identity, gain, penalty): score_matrices(solve(gain, penalty) for solve in solvers)
            for gain, penalty in product(PRIOR_GAINS, PENALTIES)
        }
        best = max(scores, key=scores.__getitem__)
    return best, scores[best]


def _restore_bases(
    data: PairedData, moments: PairSums, matrix: np.ndarray, identity_gain: float, similarity: float
) -> PairedMap:
    """Return the map on the original columns. Outside a shared basis, it is `identity_gain` times the identity."""
    has_complement = data.shares_basis and data.target_basis is not None
    if has_complement:
        matrix = matrix - identity_gain * np.eye(len(matrix))
    target_basis = np.eye(len(matrix)) if data.target_basis is None else data.target_basis
    source_basis = np.eye(matrix.shape[1]) if data.source_basis is None else data.source_basis
    arrays = target_basis @ moments.x, target_basis @ matrix, source_basis.T, source_basis @ moments.y
    gain = np.float32(identity_gain) if has_complement else None
    return PairedMap._make([*(array.astype(np.float32) for array in arrays), gain, np.float32(similarity)])
