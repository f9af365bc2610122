"""The marks of a report's figures: positions in percent of their frame, colors, and images as data URIs."""

import base64
import io
from typing import NamedTuple

import numpy as np
from PIL import Image

from jmeta.explanation.record import UNLABELED_GROUP, PointCloud

MARGIN_PERCENT = 6
CLIPPED_QUANTILE = 0.005  # This share of the points may fall outside the frame, so that they do not squeeze the rest.
GOLDEN_ANGLE = 137.5
CATEGORICAL_COLORS = "#2563b8 #ee8a1c #2a9d55 #d6323c #8a5cc7 #8a5a3c #e86fb8 #1f2937 #b3b320 #1fb5c9".split()  # noqa: SIM905


class Marker(NamedTuple):
    """One point of a scatter plot."""

    x: float
    y: float
    group: int


def build_palette(count: int, is_ordered: bool) -> list[str]:
    """Return `count` CSS colors. Ordered ones run from dark violet to yellow."""
    if is_ordered:
        return [f"oklch({0.35 + 0.48 * share:.2f} 0.15 {310 - 215 * share:.0f})" for share in np.linspace(0, 1, count)]
    generated = (f"oklch({0.5 + 0.1 * (index % 3):.1f} 0.15 {GOLDEN_ANGLE * index % 360})" for index in range(count))
    return [*CATEGORICAL_COLORS, *generated][:count]


def position_markers(*clouds: PointCloud) -> list[list[Marker]]:
    """Return the markers of each cloud in one shared frame. Unlabeled ones come first, and so lie beneath the rest."""
    points = np.concatenate([cloud.points for cloud in clouds])
    if not len(points):
        return [[] for _ in clouds]
    low, high = np.quantile(points, [CLIPPED_QUANTILE, 1 - CLIPPED_QUANTILE], axis=0, method="nearest")
    markers = (map(Marker, *_scale_points(one.points, low, high).T.tolist(), one.groups.tolist()) for one in clouds)
    return [sorted(cloud, key=lambda marker: marker.group != UNLABELED_GROUP) for cloud in markers]


def format_polyline(values: np.ndarray, low: float, high: float) -> str:
    """Return the `points` of an SVG polyline that spans the frame's width. A single value gives a horizontal line."""
    values = np.resize(values, max(len(values), 2))
    points = np.stack([np.linspace(0, 1, len(values)), values], axis=1)
    return " ".join(f"{x},{y}" for x, y in _scale_points(points, np.array([0, low]), np.array([1, high])))


def encode_image_uri(pixels: np.ndarray) -> str:
    """Return a uint8 image of shape (height, width, channels) as a PNG data URI."""
    buffer = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels).save(buffer, "PNG")
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _scale_points(points: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Map the box from `low` to `high` into the frame. SVG's y axis points down."""
    offsets = (points.astype(float) - (low + high) / 2) / np.where(high > low, high - low, 1)
    return (50 + offsets * [1, -1] * (100 - 2 * MARGIN_PERCENT)).round(1)
