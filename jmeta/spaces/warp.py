"""Affine image warps with mirror, polarity and a tone curve, between any two resolutions."""

from itertools import product
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jmeta.arrays import TINY, Array, get_namespace, normalize, safe_exp
from jmeta.control import concatenate_trees, repeat_tree
from jmeta.inputs.images import ImageEncoder
from jmeta.problem import Problem
from jmeta.spaces.base import Description, Params, Space, apply_anchor

ANGLE_COUNT = 12
PIXEL_VARIANCE = 1 / 6  # The second moment of a unit square around its center.
ANTIALIAS_WIDTH = 0.35
MIN_ANTIALIAS_VARIANCE = 1e-2
MIN_DESCRIBED_DEGREES = 5
MIN_DESCRIBED_LOG_ZOOM = 0.1
MIN_DESCRIBED_CURVE = 1.5
SAME_POSE = "in the same pose"


class WarpStepSizes(NamedTuple):
    """The prior standard deviation of each part of `WarpDelta`."""

    angle: np.float32 = np.float32(0.15)
    stretch: np.float32 = np.float32(0.07)
    shift: np.float32 = np.float32(0.1)  # In radii of the target's foreground.
    brightness: np.float32 = np.float32(0.03)
    contrast: np.float32 = np.float32(0.1)
    curve: np.float32 = np.float32(0.4)
    colors: np.float32 = np.float32(0.1)


class WarpDelta(NamedTuple):
    """Corrections to the geometry and the tones."""

    angle: Float[Array, ""]
    stretch: Float[Array, "2 2"]
    shift: Float[Array, "2"]
    tone: Float[Array, "3"]  # Brightness, contrast and curve.
    colors: Float[Array, "target source"]


class ImageStatistics(NamedTuple):
    """One side's range of tones, and the position and size in pixels of what differs from the background."""

    low: Float[Array, ""]
    high: Float[Array, ""]
    background: Float[Array, "c"]
    centroid: Float[Array, "2"]
    radius: Float[Array, ""]


class WarpMap(NamedTuple):
    """Samples the target at `offsets @ matrix.T + pivot`, and maps its tones to the source's.

    Attributes:
        offsets: Of each source pixel, from the point that the warp rotates around.
        blur: The width in pixels of the anti-aliasing filter along each axis.
    """

    target: ImageStatistics
    source: ImageStatistics
    offsets: Float[Array, "h w 2"]
    matrix: Float[Array, "2 2"]
    pivot: Float[Array, "2"]
    negative: Float[Array, ""]
    blur: Float[Array, "2"]
    step_sizes: WarpStepSizes

    def get_geometry(self, delta: WarpDelta | None) -> tuple[Float[Array, "2 2"], Float[Array, "2"]]:
        """Return the corrected `matrix` and `pivot`."""
        if delta is None:
            return self.matrix, self.pivot
        xp, steps, identity = get_namespace(self, delta), self.step_sizes, np.eye(2, dtype=np.float32)
        angle = steps.angle * delta.angle
        rotation = xp.cos(angle) * identity + xp.sin(angle) * np.float32([[0, -1], [1, 0]])
        matrix = self.matrix @ rotation @ (identity + steps.stretch * delta.stretch)
        return matrix, self.pivot + steps.shift * self.target.radius * delta.shift

    def apply(self, delta: WarpDelta | None, x: Float[Array, "n h w c"]) -> Float[Array, "n H W C"]:
        """Map canonical target images."""
        xp = get_namespace(self, delta, x)
        matrix, pivot = self.get_geometry(delta)
        rows, columns = (build_blur_matrix(size, self.blur[axis]) for axis, size in enumerate(x.shape[1:3]))
        foreground = (x - self.target.background).transpose(1, 2, 0, 3)
        blurred = columns @ xp.tensordot(rows, foreground, 1).reshape(*x.shape[1:3], -1)
        sampled = sample_bilinear(blurred, self.offsets @ matrix.T + pivot)
        images = sampled.reshape(*self.offsets.shape[:2], len(x), -1).transpose(2, 0, 1, 3)
        return self.map_tones(delta, images + self.target.background)

    def map_tones(self, delta: WarpDelta | None, x: Float[Array, "... c"]) -> Float[Array, "... C"]:
        """Map the target's tones and channels to the source's."""
        target, source, steps = self.target, self.source, self.step_sizes
        level = self.negative + (x - target.low) * ((1 - 2 * self.negative) / (target.high - target.low + TINY))
        shape = len(target.background), len(source.background)
        colors = np.float32(np.eye(shape[0]) if shape[0] == shape[1] else np.full(shape, 1 / shape[0]))
        if delta is not None:
            brightness, contrast, curve = delta.tone
            linear = steps.brightness * brightness + steps.contrast * contrast * (level - 0.5)
            level = level + linear + steps.curve * curve * level * (1 - level)
            colors = colors + steps.colors * delta.colors
        mixed = sum(level[..., channel, None] * colors[channel] for channel in range(shape[0]))
        return source.low + mixed * (source.high - source.low)


def build_blur_matrix(size: int, width: Float[Array, ""]) -> Float[Array, "size size"]:
    """Return a Gaussian filter along one axis."""
    positions = np.arange(size, dtype=np.float32)
    return normalize(safe_exp(-0.5 * (positions[:, None] - positions) ** 2 / width**2))


def sample_bilinear(images: Float[Array, "h w batch"], points: Float[Array, "H W 2"]) -> Float[Array, "H W batch"]:
    """Sample every image at the same points, with zero from half a pixel outside the frame."""
    xp = get_namespace(images, points)
    size, corners = np.int32(images.shape[:2]), np.int32([[0, 0], [0, 1], [1, 0], [1, 1]])[:, None, None]
    inside = xp.clip(2 * xp.minimum(points + 1, np.float32(size) - points), 0, 1)
    fraction = points - xp.floor(points)
    weights = inside * xp.where(corners, fraction, 1 - fraction)
    taps = xp.clip(xp.nan_to_num(xp.floor(points)).astype(np.int32) + corners, 0, size - 1)
    areas = weights[..., :1] * weights[..., 1:]
    images = xp.asarray(images)
    # One gather for each corner. Slices of a stacked gather would each have a padded gradient of its whole size.
    return sum(area * images[tap[..., 0], tap[..., 1]] for area, tap in zip(areas, taps, strict=True))


def compute_image_statistics(x: Float[Array, "n h w c"], weights: Float[Array, "n"]) -> ImageStatistics:
    """Return the statistics of the weighted images. The corners of their mean give the background."""
    xp, shares = get_namespace(x, weights), normalize(weights)
    pixels = _get_pixel_grid(x).reshape(-1, 2)
    background = xp.tensordot(shares, x[:, [0, 0, -1, -1], [0, -1, 0, -1]], 1).mean(0)
    foreground = normalize(xp.tensordot(shares, xp.abs(x - background), 1).sum(-1).ravel() + TINY)
    centroid = foreground @ pixels
    return ImageStatistics(
        low=xp.where(weights > 0, x.min((1, 2, 3)), x.max()).min(),
        high=xp.where(weights > 0, x.max((1, 2, 3)), x.min()).max(),
        background=background,
        centroid=centroid,
        radius=xp.sqrt(foreground @ ((pixels - centroid) ** 2).sum(1) + PIXEL_VARIANCE),
    )


def build_warp_starts(problem: Problem, key: Any) -> Params:
    """Return the poses that align the frames, and those that align the foregrounds."""
    target, source = _compute_both_statistics(problem)
    poses, negative = _enumerate_poses(ANGLE_COUNT)
    offsets = _get_pixel_grid(problem.source.x) - source.centroid
    by_content = _stack_anchors(
        target, source, offsets, poses * target.radius / source.radius, target.centroid, negative
    )
    anchors = concatenate_trees([_align_frames(problem, target, source), by_content])
    shapes = [(), (2, 2), (2,), (3,), (problem.x.shape[-1], problem.source.x.shape[-1])]
    return Params(anchors, WarpDelta(*(np.zeros((len(anchors.matrix), *shape), np.float32) for shape in shapes)))


def build_geometric_starts(problem: Problem, key: Any) -> Params:
    """Return the flips and quarter turns that map the target's frame exactly onto the source's."""
    return Params(_align_frames(problem, *_compute_both_statistics(problem)))


def describe_map(params: Params, target: ImageEncoder, source: ImageEncoder) -> Description:
    """Return the pose, the size and the changes of tone."""
    anchor: WarpMap = params.anchor
    matrix = anchor.get_geometry(params.delta)[0].astype(float)
    is_mirrored, is_negative = bool(np.linalg.det(matrix) < 0), bool(anchor.negative)
    (a, b), (c, d) = matrix * [1, -1 if is_mirrored else 1]
    angle = float(np.degrees(np.arctan2(c - b, a + d)))
    zoom = float(np.sqrt(abs(np.linalg.det(matrix)) * np.prod(source.shape[:2]) / np.prod(target.shape[:2])))
    degrees = round(abs(angle))
    direction = "" if degrees == 180 else " anticlockwise" if angle > 0 else " clockwise"
    changes = {
        "mirrored": is_mirrored,
        f"turned by {degrees}°{direction}": degrees >= MIN_DESCRIBED_DEGREES,
        "negative": is_negative,
        f"resized to {target.shape[0]} × {target.shape[1]}": target.shape[:2] != source.shape[:2],
        f"filling {zoom:.0%} as much of the frame's width": abs(np.log(zoom)) > MIN_DESCRIBED_LOG_ZOOM,
        "in colour" if target.shape[2] > 1 else "in grey": target.shape[2] != source.shape[2],
        "with another tone curve": params.delta is not None and abs(params.delta.tone[2]) > MIN_DESCRIBED_CURVE,
    }
    summary = ", ".join(text for text, applies in changes.items() if applies) or SAME_POSE
    return Description(summary, facts={"mirrored": is_mirrored, "angle": angle, "negative": is_negative, "zoom": zoom})


def check_images(target: Any, source: Any) -> str | None:
    """Return why an image space does not suit these encoders, or None."""
    both_are_images = isinstance(target, ImageEncoder) and isinstance(source, ImageEncoder)
    return None if both_are_images else "it needs images on both sides"


def _get_pixel_grid(images: Float[Array, "n h w c"]) -> Float[np.ndarray, "h w 2"]:
    return np.indices(images.shape[1:3], np.float32).transpose(1, 2, 0)


def _compute_both_statistics(problem: Problem) -> tuple[ImageStatistics, ImageStatistics]:
    source_weights = problem.match_class_shares(problem.weights, problem.source.groups)
    return compute_image_statistics(problem.x, problem.weights), compute_image_statistics(
        problem.source.x, source_weights
    )


def _enumerate_poses(angle_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return every rotation with and without a mirror and a negative, the identity first."""
    angles = np.arange(angle_count) * 2 * np.pi / angle_count
    negative, mirror, angle = np.float32(list(product([0, 1], [1, -1], angles))).T
    cos, sin = np.cos(angle), np.sin(angle)
    return np.array([[cos, -sin * mirror], [sin, cos * mirror]]).transpose(2, 0, 1), negative


def _align_frames(problem: Problem, target: ImageStatistics, source: ImageStatistics) -> WarpMap:
    target_size, source_size = np.float32(problem.x.shape[1:3]), np.float32(problem.source.x.shape[1:3])
    poses, negative = _enumerate_poses(4)
    offsets = _get_pixel_grid(problem.source.x) - (source_size - 1) / 2
    matrices = target_size[:, None] * poses.round() / source_size
    return _stack_anchors(target, source, offsets, matrices, (target_size - 1) / 2, negative)


def _stack_anchors(
    target: ImageStatistics, source: ImageStatistics, offsets: Array, matrices: Array, pivot: Array, negative: Array
) -> WarpMap:
    xp = get_namespace(matrices)
    blur = ANTIALIAS_WIDTH * xp.sqrt(xp.maximum((matrices**2).sum(2) - 1, MIN_ANTIALIAS_VARIANCE))
    shared = repeat_tree(WarpMap(target, source, offsets, None, pivot, None, None, WarpStepSizes()), len(matrices))
    return shared._replace(matrix=matrices, negative=negative, blur=blur)


WARP = Space(
    "warp",
    build_warp_starts,
    apply_anchor,
    complexity=lambda problem: 12,
    describe=describe_map,
    unfit=check_images,
    resizes=True,
    enumerates=True,
    supports_numpy=True,
)
GEOMETRIC = WARP._replace(name="geometric", starts=build_geometric_starts, complexity=lambda problem: 2)
