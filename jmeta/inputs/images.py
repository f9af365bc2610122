"""Images: arrays of shape (n, height, width) or (n, height, width, channels)."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from jmeta.features.images import ImageFeatures
from jmeta.inputs.base import InputEncoder
from jmeta.inputs.finite import require_finite, standardize
from jmeta.inputs.rows import iterate_chunks
from jmeta.inputs.tables import TableEncoder

MAX_SIDE = 256
MAX_CHANNELS = 4


@dataclass(frozen=True, eq=False)
class ImageEncoder(InputEncoder):
    """Adds a channel axis, and standardizes all pixels by one mean and one scale.

    Attributes:
        image_shape: The shape of one of the user's images.
    """

    kind: ClassVar[str] = "image"
    image_shape: tuple[int, ...]
    mean: float
    scale: float

    @classmethod
    def fit(cls, *parts: np.ndarray) -> Self:
        """Return the encoder for `parts`, which are results of `as_rows`."""
        image_shape = parts[0].shape[1:]
        _check_limits(image_shape)
        for part in parts:
            _check_images(part, image_shape)
        chunks = [part[rows] for part in parts for rows in iterate_chunks(part)]
        size = sum(chunk.size for chunk in chunks)
        origin = np.float64(parts[0].flat[0])  # Measured from a real pixel, blank images have exactly no variance.
        mean = origin + sum((chunk - origin).sum() for chunk in chunks) / size
        variance = sum(np.square(chunk - mean).sum() for chunk in chunks) / size
        return cls(image_shape, float(mean), math.sqrt(variance) or 1.0)

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.image_shape, 1)[:3]

    @cached_property
    def table_view(self) -> TableEncoder:
        """The encoder of the table that has a column for each pixel."""
        names = tuple(f"pixel {', '.join(map(str, index))}" for index in np.ndindex(self.image_shape))
        return TableEncoder(None, len(names), names, np.full(len(names), self.mean), self.scale)

    @property
    def feature_family(self) -> ImageFeatures:  # type: ignore[override]
        return ImageFeatures()

    def encode(self, rows: np.ndarray) -> np.ndarray:
        _check_images(rows, self.image_shape)
        return standardize(rows, self.mean, self.scale).reshape(-1, *self.shape)

    def decode(self, canonical: np.ndarray) -> np.ndarray:
        return (np.asarray(canonical, np.float64) * self.scale + self.mean).reshape(-1, *self.image_shape)


def _check_limits(image_shape: tuple[int, ...]) -> None:
    height, width, channels = (*image_shape, 1)[:3]
    if channels > MAX_CHANNELS:
        raise ValueError(
            f"The images have {channels} channels, and the limit is {MAX_CHANNELS}. "
            "Channels come last: (n, height, width, channels)."
        )
    if max(height, width) > MAX_SIDE:
        raise ValueError(
            f"The images are {height} x {width}, and the limit is {MAX_SIDE} x {MAX_SIDE}. For photographs, give "
            'Source an encoder=; for (n, time, channels) windows, give it kind="signals".'
        )


def _check_images(rows: Any, image_shape: tuple[int, ...]) -> None:
    if len(rows.shape) < 3 or (*rows.shape[1:], 1)[:3] != (*image_shape, 1)[:3]:
        hint = " Reshape your data with image[None] if it is one image." if rows.shape == image_shape else ""
        expected = ", ".join(map(str, image_shape))
        raise ValueError(f"X has shape {rows.shape}, but jmeta is expecting images of shape (n, {expected}).{hint}")
    require_finite(rows)
