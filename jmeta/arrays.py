"""Array helpers that run on NumPy arrays and, unchanged, under JAX's transformations."""

__lazy_modules__ = ["jax.scipy.linalg", "scipy.linalg"]

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Float, Int
from scipy.linalg import get_lapack_funcs

Array = Any  # A NumPy array, a JAX array or a tracer. Naming `jax.Array` would import JAX.

TINY = 1e-12
LOG_ZERO = -1e9  # Unlike -inf, it keeps gradients finite.
MIN_EXPONENT = -60.0  # exp() of less gives products that are subnormal in float32, which CPUs multiply slowly.
EXACT_PCA_WIDTH = 128
PCA_OVERSAMPLING = 16
PCA_ITERATIONS = 3


def get_namespace(*trees: Any) -> ModuleType:
    """Return `jax.numpy` if any array in the nested tuples `trees` belongs to JAX, and NumPy otherwise."""
    for tree in trees:
        if isinstance(tree, tuple | list):
            if (namespace := get_namespace(*tree)) is not np:
                return namespace
        elif not isinstance(tree, np.ndarray | np.generic) and hasattr(tree, "__array_namespace__"):
            return tree.__array_namespace__()
    return np


def may_be_nonzero(x: Array) -> bool:
    """Return False only for a NumPy array of zeros, so that work on it can be skipped outside a trace."""
    return get_namespace(x) is not np or bool(x.any())


def get_padded_size(size: int, minimum: int = 4) -> int:
    """Return the next of 4, 6, 8, 12, 16, 24, ..., so that data sets of similar size share compiled code."""
    size = max(int(size), minimum)
    power = 1 << (size - 1).bit_length()
    return power * 3 // 4 if size <= power * 3 // 4 else power


def pad_array(array: Any, size: int, fill: float = 0, axis: int = 0) -> np.ndarray:
    """Return `array`, extended with `fill` to `size` along `axis`."""
    array = np.asarray(array)
    shape = (*array.shape[:axis], size - array.shape[axis], *array.shape[axis + 1 :])
    return np.concatenate([array, np.full(shape, fill, array.dtype)], axis)


def map_batches(function: Callable[[slice], Any], row_count: int, batch_size: int) -> np.ndarray:
    """Concatenate `function(rows)` over consecutive slices of at most `batch_size` rows, without a second copy.

    Results that are longer than their slice, as those of padded batches are, are truncated.
    """
    results = np.zeros(0)
    for start in range(0, row_count, batch_size):
        stop = min(start + batch_size, row_count)
        batch = np.asarray(function(slice(start, stop)))
        if start == 0:
            results = np.empty((row_count, *batch.shape[1:]), batch.dtype)
        results[start:stop] = batch[: stop - start]
    return results


def flatten_rows(x: Float[Array, "n ..."]) -> Float[Array, "n d"]:
    """Return each row as a vector."""
    return x.reshape(len(x), -1)


def one_hot(indices: Int[Array, "..."], size: int) -> Float[Array, "... size"]:
    """Return float32 indicators. An index outside `range(size)` gives zeros."""
    return (indices[..., None] == np.arange(size)).astype(np.float32)


def normalize(weights: Float[Array, "..."], axis: int = -1) -> Float[Array, "..."]:
    """Return weights that sum to one along `axis`, or zeros where all are zero."""
    total = weights.sum(axis, keepdims=True)
    return weights / get_namespace(weights).where(total > 0, total, 1)


def normalize_rows(x: Float[Array, "... d"]) -> Float[Array, "... d"]:
    """Return `x` with unit Euclidean norm along the last axis."""
    return x * ((x * x).sum(-1, keepdims=True) + TINY) ** -0.5


def safe_log(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """Return the logarithm, with `LOG_ZERO` and a finite gradient where `x` is not positive."""
    xp = get_namespace(x)
    return xp.where(x > 0, xp.log(xp.where(x > 0, x, 1)), LOG_ZERO)


def safe_exp(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """Return the exponential, with arguments below `MIN_EXPONENT` raised to it."""
    xp = get_namespace(x)
    return xp.exp(xp.maximum(x, MIN_EXPONENT))


def logsumexp(x: Float[Array, "..."], axis: int | tuple[int, ...] = -1, keepdims: bool = False) -> Float[Array, "..."]:
    """Return log Σ exp(x) along `axis`."""
    xp = get_namespace(x)
    peak = x.max(axis, keepdims=True)
    result = peak + xp.log(xp.exp(x - peak).sum(axis, keepdims=True))
    return result if keepdims else xp.squeeze(result, axis)


def log_softmax(x: Float[Array, "..."], axis: int = -1) -> Float[Array, "..."]:
    """Return normalized log probabilities along `axis`."""
    return x - logsumexp(x, axis, keepdims=True)


def softmax(x: Float[Array, "..."], axis: int = -1) -> Float[Array, "..."]:
    """Return probabilities along `axis`."""
    odds = get_namespace(x).exp(x - x.max(axis, keepdims=True))
    return odds / odds.sum(axis, keepdims=True)


def compute_moments(x: Float[Array, "n d"], weights: Float[Array, "n"]) -> tuple[Float[Array, "d"], Float[Array, "d"]]:
    """Return the weighted mean and variance of each column."""
    weights = normalize(weights)
    mean = weights @ x
    return mean, weights @ (x - mean) ** 2


def compute_squared_distances(x: Float[Array, "n d"], y: Float[Array, "m d"]) -> Float[Array, "n m"]:
    """Return the squared Euclidean distance from each row of `x` to each row of `y`."""
    xp = get_namespace(x, y)
    distances = x @ (-2 * y.T)
    distances += xp.vecdot(x, x)[:, None]  # In place on NumPy, which saves two n × m allocations.
    distances += xp.vecdot(y, y)
    return distances


def compute_inverse_cholesky(covariance: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """Return the lower triangular R for which RᵀR is the inverse of `covariance`."""
    xp = get_namespace(covariance)
    factor = xp.linalg.cholesky(covariance)
    if xp is np:  # The array API has no triangular routines.
        return get_lapack_funcs("trtri", (factor,))(factor.T, lower=False)[0].T
    return solve_triangular(factor, xp.eye(len(factor), dtype=factor.dtype), lower=True)


def compute_principal_axes(x: Float[Array, "n d"], weights: Float[Array, "n"], count: int) -> Float[Array, "d count"]:
    """Return the `count` leading weighted principal axes as columns, padded with zeros if `x` has fewer."""
    xp = get_namespace(x, weights)
    weights = normalize(weights)
    x = (x - weights @ x) * xp.sqrt(weights)[:, None]
    basis = None
    if x.shape[1] > max(2 * count, EXACT_PCA_WIDTH):  # Subspace iteration needs no d × d matrix.
        basis = np.random.default_rng(0).standard_normal((x.shape[1], count + PCA_OVERSAMPLING), np.float32)
        for _ in range(PCA_ITERATIONS):
            basis = xp.linalg.qr(x.T @ (x @ basis))[0]
        x = x @ basis
    axes = xp.linalg.eigh(x.T @ x)[1][:, ::-1][:, :count]
    axes = axes if basis is None else basis @ axes
    # The sign of an eigenvector differs between LAPACK builds and devices.
    axes = axes * xp.where((axes * axes * axes).sum(0) < 0, -1, 1).astype(axes.dtype)
    return xp.pad(axes, ((0, 0), (0, count - axes.shape[1])))
