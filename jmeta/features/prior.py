"""A Gaussian prior N(0, C) on weights, where C is a kernel on the features' meta-features (Krupka & Tishby 2007).

The features form a grid, and C is the Kronecker product of one factor for each axis. A table is a grid with one axis.
NumPy input needs no JAX. With JAX input, the results are differentiable in the rows, the widths and the nugget.
"""

__lazy_modules__ = ["jax", "jax.scipy.fft", "scipy.fft"]

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.scipy.fft as jax_fft
import numpy as np
import scipy.fft as scipy_fft
from jaxtyping import Float

from jmeta.arrays import TINY, Array, get_namespace

DEFAULT_NUGGET = 1e-4  # Keeps the square root of a wide kernel, and its gradient, finite in float32.
MAX_DENSE_AXIS_LENGTH = 64  # Up to this length, a matrix product is faster than a cosine transform.
MAX_DESCRIBED_AXIS_LENGTH = 4096  # The kernel of an axis with explicit meta-features is eigendecomposed in full.

# The length of an evenly spaced axis, or the meta-features of each feature along it.
type Axis = int | Float[Array, "features meta_features"]


class FeaturePrior(NamedTuple):
    """The symmetric square root of the covariance C, in factored form.

    Attributes:
        roots: For each axis, the square root of its kernel. On a long, evenly spaced axis it is given by its
            eigenvalues in the DCT-II basis.
    """

    roots: tuple[Float[Array, "m m"] | Float[Array, "m"], ...]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the feature grid."""
        return tuple(len(root) for root in self.roots)

    def smooth(self, x: Float[Array, "*rows_and_features"]) -> Float[Array, "*rows_and_features"]:
        """Return C^½ x for each row of `x`, flat or shaped like the grid. White noise becomes draws from the prior."""
        xp = get_namespace(x, *self.roots)
        grid = xp.reshape(xp.asarray(x), (-1, *self.shape))
        for root in self.roots:
            grid = xp.moveaxis(grid, 1, -1)  # After one such move for each axis, the original order is restored.
            vectors = xp.reshape(grid, (-1, len(root)))
            vectors = _multiply_matrices(vectors, root) if root.ndim == 2 else _scale_frequencies(vectors, root)
            grid = xp.reshape(vectors, grid.shape)
        return xp.reshape(grid, x.shape)

    def covariance(self) -> Float[Array, "d d"]:
        """Return C as a dense matrix, for inspection. Fitting never needs it."""
        return self.smooth(self.smooth(np.eye(math.prod(self.shape), dtype=self.roots[0].dtype)))


def feature_prior(axes: Sequence[Axis], width: Any, nugget: Any = DEFAULT_NUGGET) -> FeaturePrior:
    """Build the prior whose factor on each axis is (1 - nugget) exp(-½ |(u_i - u_j) / width|²) + nugget δ_ij.

    Args:
        axes: `(700,)` for a spectrum, `(28, 28)` for an image and `[u]` for a table. An evenly spaced axis has one
            meta-feature, the index, and its kernel is reflected at both ends.
        width: The kernel's length scale: one number, or one for each meta-feature in order. Zero makes features that
            differ in that meta-feature independent.
        nugget: The fraction of each weight's variance that is independent, on each axis.

    Returns:
        The prior, in float64 if `width` is a float64 array and otherwise in float32.
    """
    xp = get_namespace(*axes, width, nugget)
    dtype = np.float64 if getattr(width, "dtype", None) == np.float64 else np.float32
    counts = [1 if isinstance(axis, int) else axis.shape[1] for axis in axes]
    widths = xp.broadcast_to(xp.asarray(width, dtype=float), (sum(counts),))
    roots = []
    for axis, count, end in zip(axes, counts, np.cumsum(counts), strict=True):
        compute_root = _compute_grid_root if isinstance(axis, int) else _compute_kernel_root
        roots.append(compute_root(axis, widths[end - count : end], nugget).astype(dtype))
    return FeaturePrior(tuple(roots))


def read_axes(meta_features: Any, shape: tuple[int, ...]) -> tuple[Axis, ...]:
    """Validate a user's `meta_features` against the `shape` of one row, and return the axes of the feature grid.

    Raises:
        ValueError: If they are not finite numbers, exceed `MAX_DESCRIBED_AXIS_LENGTH`, or do not match `shape`.
    """
    if meta_features is None:
        return shape
    entries = meta_features if isinstance(meta_features, tuple) else (meta_features,)
    axes = tuple(int(entry) if isinstance(entry, int | np.integer) else _read_axis_values(entry) for entry in entries)
    lengths = tuple(axis if isinstance(axis, int) else len(axis) for axis in axes)
    is_flat = len(lengths) == 1 or len(shape) == 1
    matches_shape = math.prod(lengths) == math.prod(shape) if is_flat else lengths == shape
    if min(lengths, default=0) < 1 or not matches_shape:
        raise ValueError(f"meta_features describes features of shape {lengths}, but a row of X has shape {shape}.")
    return axes


def get_meta_feature_values(axes: Sequence[Axis]) -> list[np.ndarray]:
    """Return, for each meta-feature in order, the values that it takes along its axis."""
    return [values for axis in axes for values in ([np.arange(axis)] if isinstance(axis, int) else np.transpose(axis))]


def _read_axis_values(entry: Any) -> np.ndarray:
    values = np.asarray(entry)
    if values.dtype.kind not in "biuf" or values.ndim not in (1, 2) or not values.size or not np.isfinite(values).all():
        raise ValueError("meta_features must hold finite numbers, one row for each feature, or be a tuple of axes.")
    if len(values) > MAX_DESCRIBED_AXIS_LENGTH:
        raise ValueError(
            f"meta_features describes {len(values)} features on one axis, and the limit is "
            f"{MAX_DESCRIBED_AXIS_LENGTH}. Give a tuple of axes, such as (height, width)."
        )
    return values.reshape(len(values), -1).astype(np.float64)


def _multiply_matrices(left: Array, right: Array) -> Array:
    """Return `left @ right`. Users trace this module directly, and accelerators round float32 products by default."""
    if isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
        return left @ right
    return jax.numpy.matmul(left, right, precision="highest")


def _scale_frequencies(vectors: Float[Array, "n m"], gains: Float[Array, "m"]) -> Float[Array, "n m"]:
    """Multiply the DCT-II coefficients of each vector by `gains`. The array API has no cosine transform."""
    fft = scipy_fft if isinstance(vectors, np.ndarray) else jax_fft
    return fft.idct(gains[None] * fft.dct(vectors, norm="ortho"), norm="ortho")


def _compute_grid_root(length: Any, width: Float[Array, "1"], nugget: Any) -> Array:
    """The DCT-II basis diagonalizes a stationary kernel with reflecting boundaries."""
    xp = get_namespace(width)
    spectrum = xp.exp(-((width * math.pi * xp.arange(length) / length) ** 2) / 2)
    gains = xp.sqrt((1 - nugget) * spectrum / spectrum.mean() + nugget)
    if length > MAX_DENSE_AXIS_LENGTH:
        return gains
    basis = xp.asarray(scipy_fft.dct(np.eye(length), norm="ortho"))
    return _multiply_matrices(basis * gains[None], basis.T)


def _compute_kernel_root(values: Any, widths: Float[Array, "meta_features"], nugget: Any) -> Array:
    xp = get_namespace(widths)
    distances = sum(
        (column[:, None] - column[None]) ** 2 / (width**2 + TINY)
        for column, width in zip(xp.asarray(values).T, widths, strict=True)
    )
    kernel = (1 - nugget) * xp.exp(-distances / 2) + nugget * xp.eye(len(values))
    if isinstance(kernel, np.ndarray):
        return _compute_matrix_root(kernel)
    return _make_differentiable_matrix_root()(kernel)


def _decompose_matrix_root(matrix: Float[Array, "m m"]) -> tuple[Float[Array, "m"], Float[Array, "m m"]]:
    """Return the eigenvalues and eigenvectors of the square root of a positive semidefinite `matrix`."""
    xp = get_namespace(matrix)
    eigenvalues, eigenvectors = xp.linalg.eigh(matrix)
    return xp.sqrt(xp.maximum(eigenvalues, TINY)), eigenvectors


def _compute_matrix_root(matrix: Float[Array, "m m"]) -> Float[Array, "m m"]:
    eigenvalues, eigenvectors = _decompose_matrix_root(matrix)
    return _multiply_matrices(eigenvectors * eigenvalues[None], eigenvectors.T)


@cache
def _make_differentiable_matrix_root() -> Callable[[Array], Array]:
    """The derivative of `eigh` is NaN at repeated eigenvalues, so this rule solves R dR + dR R = dC instead."""
    compute_root = jax.custom_jvp(_compute_matrix_root)

    @compute_root.defjvp
    def compute_root_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
        eigenvalues, eigenvectors = _decompose_matrix_root(primals[0])
        with jax.default_matmul_precision("highest"):
            rotated = eigenvectors.T @ tangents[0] @ eigenvectors / (eigenvalues[:, None] + eigenvalues[None])
            return eigenvectors * eigenvalues[None] @ eigenvectors.T, eigenvectors @ rotated @ eigenvectors.T

    return compute_root
