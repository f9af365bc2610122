"""Feature transforms for images: thumbnails and pooled gradient orientations."""

__lazy_modules__ = ["jmeta.features.prior", "scipy.linalg", "scipy.ndimage"]

import math
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.linalg import block_diag
from scipy.ndimage import affine_transform

from jmeta.arrays import TINY, Array, compute_moments, flatten_rows, get_namespace, normalize, normalize_rows
from jmeta.features.base import AffineScaler, FeatureTransform, Scaler
from jmeta.features.prior import FeaturePrior, feature_prior

# Saved models depend on the descriptor and on this group of constants. A change needs a new version.
DESCRIPTOR_VERSION = "oriented-gradients/1"
GRID_SIZE = 16
THUMBNAIL_SIZE = 8
CELL_COUNT = 5
DIRECTION_COUNT = 8
CELL_MARGIN = 1.5
CELL_WIDTH = 1.6
GRADIENT_FLOOR = 1e-4
ENERGY_FLOOR = 1e-3
ORIENTATION_COUNT = DIRECTION_COUNT * CELL_COUNT**2

COARSE_SIZE = 32
PRIOR_WIDTH = 0.7  # Of the meta-feature prior on descriptors, in cells.
AUGMENTATION_SCALE = 0.14  # The standard deviation of an augmented image's stretch and shear.
AUGMENTATION_MAP_COUNT = 96
SCALER_LOG_PRIOR = np.float32([0, -1, 0])  # Orientations, pixels, both.


class ImageDescriptor(NamedTuple):
    """A thumbnail, followed by pooled gradient orientations."""

    def __call__(self, images: Float[Array, "n h w c"]) -> Float[Array, "n d"]:
        thumbnails = resize_images(images, *(min(size, THUMBNAIL_SIZE) for size in images.shape[1:3]))
        return get_namespace(images).concatenate([flatten_rows(thumbnails), pool_orientations(images)], axis=1)


class ImageResizer(NamedTuple):
    """Shrinks images to at most `COARSE_SIZE` pixels a side."""

    def __call__(self, images: Float[Array, "n h w c"]) -> Float[Array, "n ..."]:
        if (factor := max(images.shape[1:3]) / COARSE_SIZE) <= 1:
            return images
        sizes = (max(round(size / factor), min(size, THUMBNAIL_SIZE)) for size in images.shape[1:3])
        return resize_images(images, *sizes)


class ImageFeatures(NamedTuple):
    """A `FeatureFamily` whose transforms are orientations, pixels, and both in equal parts."""

    @property
    def descriptor(self) -> ImageDescriptor:
        return ImageDescriptor()

    @property
    def resizer(self) -> ImageResizer:
        return ImageResizer()

    def fit_source_scalers(
        self, descriptors: Float[Array, "n d"], weights: Float[Array, "n"], min_scale: float = 0
    ) -> Sequence[Scaler]:
        variance = compute_moments(descriptors, weights)[1]
        is_pixel = np.arange(len(variance)) < len(variance) - ORIENTATION_COUNT
        pixels, orientations = (mask * ((mask * variance).sum() + TINY) ** -0.5 for mask in (is_pixel, ~is_pixel))
        return tuple(AffineScaler(np.float32(0), gain) for gain in (orientations, pixels, pixels + orientations))

    def fit_target_scalers(
        self, descriptors: Float[Array, "n d"], weights: Float[Array, "n"]
    ) -> tuple[Sequence[Scaler], Float[Array, "scalers"]]:
        return self.fit_source_scalers(descriptors, weights), SCALER_LOG_PRIOR

    def select_metric(
        self,
        transforms: Sequence[FeatureTransform],
        best: FeatureTransform,
        descriptors: np.ndarray,
        groups: np.ndarray,
    ) -> FeatureTransform:
        return best

    def augment_rows(self, x: np.ndarray) -> np.ndarray:
        """Apply one of many small random affine maps to each image, after shrinking it."""
        x = self.resizer(x)
        rng = np.random.default_rng(0)
        center = (np.array(x.shape[1:3]) - 1) / 2
        parts = []
        for part in np.array_split(x, AUGMENTATION_MAP_COUNT):
            matrix = np.eye(2) + rng.normal(0, AUGMENTATION_SCALE, (2, 2))
            shift = rng.normal(0, AUGMENTATION_SCALE / 2, 2) * center
            planes = part.transpose(0, 3, 1, 2).reshape(-1, *x.shape[1:3])
            offset = [0, *(center - matrix @ center + shift)]
            moved = affine_transform(planes, block_diag(1, matrix), offset, order=1, mode="nearest")
            parts.append(moved.reshape(len(part), x.shape[3], *x.shape[1:3]).transpose(0, 2, 3, 1))
        return np.concatenate(parts)

    def get_prior_axes(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape

    def smooth_descriptors(self, descriptors: np.ndarray, prior: "FeaturePrior") -> np.ndarray:
        """Smooth the thumbnail and the orientations, each on its own grid."""
        height, width, channels = prior.shape
        thumbnail_grid = min(height, THUMBNAIL_SIZE), min(width, THUMBNAIL_SIZE), channels
        grids = thumbnail_grid, (DIRECTION_COUNT, CELL_COUNT, CELL_COUNT)
        parts = np.split(descriptors, [math.prod(thumbnail_grid)], axis=1)
        return np.hstack(
            [feature_prior(grid, PRIOR_WIDTH).smooth(part) for grid, part in zip(grids, parts, strict=True)]
        )


def pool_orientations(images: Float[Array, "n h w c"]) -> Float[Array, "n features"]:
    """Return unit rows of the rectified gradient in each direction, pooled over Gaussian cells."""
    xp = get_namespace(images)
    gray = images.mean(-1, keepdims=True)
    rows, columns = (get_resampling_matrix(size, GRID_SIZE) for size in gray.shape[1:3])
    derivative, directions, pooling = _get_orientation_filters()
    down = filter_images(gray, derivative @ rows, columns).reshape(len(gray), 1, -1)
    right = filter_images(gray, rows, derivative @ columns).reshape(len(gray), 1, -1)
    response = xp.maximum(down * directions[0] + right * directions[1], 0)
    # The response times the fourth power of the cosine between the gradient and the direction.
    energy = response * xp.square(xp.square(response) / (down**2 + right**2 + GRADIENT_FLOOR))
    pooled = energy.reshape(-1, GRID_SIZE**2) @ pooling
    return normalize_rows(xp.sqrt(pooled.reshape(len(gray), -1) + ENERGY_FLOOR))


def resize_images(images: Float[Array, "n h w c"], height: int, width: int) -> Float[Array, "n height width c"]:
    """Resize `images` without aliasing."""
    if images.shape[1:3] == (height, width):
        return images
    rows, columns = get_resampling_matrix(images.shape[1], height), get_resampling_matrix(images.shape[2], width)
    return filter_images(images, rows, columns)


def filter_images(
    images: Float[Array, "n h w c"], rows: Float[Array, "a h"], columns: Float[Array, "b w"]
) -> Float[Array, "n a b c"]:
    """Apply a separable linear filter."""
    xp = get_namespace(images, rows, columns)
    return xp.tensordot(xp.tensordot(images, rows, (1, 1)), columns, (1, 1)).transpose(0, 2, 3, 1)


@lru_cache
def get_resampling_matrix(old_size: int, new_size: int) -> np.ndarray:
    """Return the `(new_size, old_size)` triangle filter that resizes one axis."""
    centers = (np.arange(new_size) + 0.5) * old_size / new_size - 0.5
    taps = 1 - np.abs(centers[:, None] - np.arange(old_size)) / max(old_size / new_size, 1)
    return normalize(taps.clip(0)).astype(np.float32)


@cache
def _get_orientation_filters() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the derivative matrix, the cosines and sines of the directions, and the pooling matrix."""
    derivative = np.gradient(np.eye(GRID_SIZE, dtype=np.float32), axis=0)
    angles = np.arange(DIRECTION_COUNT)[:, None] * 2 * np.pi / DIRECTION_COUNT
    centers = np.linspace(CELL_MARGIN, GRID_SIZE - 1 - CELL_MARGIN, CELL_COUNT)
    cells = normalize(np.exp(-0.5 * ((centers[:, None] - np.arange(GRID_SIZE)) / CELL_WIDTH) ** 2))
    return derivative, np.float32([np.cos(angles), np.sin(angles)]), np.float32(np.kron(cells, cells).T)
