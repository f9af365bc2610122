"""Groups of three axes under one rotation or reflection: a signed permutation times a Cayley correction."""

__lazy_modules__ = ["scipy.spatial.transform"]

from functools import cache
from itertools import permutations, product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from jmeta.arrays import TINY, Array, compute_squared_distances, get_namespace
from jmeta.features.signals import VARIANCE_FLOOR
from jmeta.inputs.base import InputEncoder
from jmeta.inputs.signals import SignalEncoder
from jmeta.spaces.base import Description, Params, Space, SpaceContext, apply_anchor
from jmeta.spaces.signals import (
    Resampler,
    WindowStatistics,
    check_signals,
    compute_mismatch_costs,
    compute_window_statistics,
    describe_time,
    get_rate,
    propose_resamplers,
    resample_windows,
    select_gain,
    stack_starts,
)

if TYPE_CHECKING:
    from jmeta.problem import Problem

AXIS_NAMES = "xyz"
START_COUNT = 4
SIGNED_COUNT = 16  # The rotations for which each group's sign is chosen.
CAYLEY_STEP = 0.05  # The prior standard deviation of the correction's Gibbs vector: about 6 degrees about each axis.
GAIN_STEP = 0.03  # The same for each group's log gain.
AZIMUTH_COUNT = 12  # Rotations about gravity.
SEARCH_RADII = (0.14, 0.06)  # Of the pattern search for a start's rotation, as Gibbs vectors.
CORRELATION_WEIGHT = 0.7  # In the ranking of starts, relative to means and log amplitudes.
MIN_REPORTED_ANGLE = 10.0  # In degrees.
FREEDOM = 4
_GENERATORS = np.float32(np.cross(np.eye(3)[:, None], np.eye(3)))


class AxesDelta(NamedTuple):
    """The correction to an `AxesMap`."""

    rotation: Float[Array, "3"]
    log_gains: Float[Array, "groups"]


class AxesMap(NamedTuple):
    """Multiplies each group of three channels, measured from a zero reading, by one rotation and by its own gain.

    Every reflection is minus a rotation. So a reflection gives vectors (accelerations) a negative gain, and
    pseudovectors (angular velocities), which also take the determinant's sign, a positive one.

    Attributes:
        rotation: Acts on row vectors.
        gains: Signed, from the target's canonical units to the source's.
        target_origin: The canonical value of a zero reading.
        source_origin: The same for the source.
    """

    rotation: Float[Array, "3 3"]
    gains: Float[Array, "groups"]
    target_origin: Float[Array, "c"]
    source_origin: Float[Array, "c"]
    resampler: Resampler | None = None
    cayley_step: Float[Array, ""] = np.float32(CAYLEY_STEP)
    gain_step: Float[Array, ""] = np.float32(GAIN_STEP)

    def get_rotation(self, delta: AxesDelta) -> Float[Array, "3 3"]:
        """Return the corrected rotation."""
        return self.rotation @ compute_cayley_rotation(self.cayley_step * delta.rotation)

    def apply(self, delta: AxesDelta, x: Float[Array, "n t c"]) -> Float[Array, "n time c"]:
        gains = self.gains * get_namespace(self, delta).exp(self.gain_step * delta.log_gains)
        matrix = _build_matrix(self.get_rotation(delta), gains)
        return resample_windows(self.resampler, x) @ matrix + (self.source_origin - self.target_origin @ matrix)


def compute_cayley_rotation(gibbs: Float[Array, "3"]) -> Float[Array, "3 3"]:
    """Return the Cayley transform in closed form: the rotation about `gibbs` by 2 arctan of its length."""
    skew = get_namespace(gibbs).tensordot(gibbs, _GENERATORS, 1)
    return np.eye(3, dtype=np.float32) + 2 * (skew + skew @ skew) / (1 + gibbs @ gibbs)


class RotationRanking:
    """Scores maps by the distance from each mapped window to the nearest source window of its class.

    It needs only means and covariances, so it can score many more maps than the loss.
    """

    def __init__(self, target: WindowStatistics, source: WindowStatistics, channel_gains: np.ndarray) -> None:
        self.target = target
        self.channel_gains = channel_gains
        self.upper = np.triu_indices(len(channel_gains), 1)
        self.source_summaries = self._summarize(source, np.diag(channel_gains), np.zeros_like(channel_gains))
        self.mismatch_costs = compute_mismatch_costs(target.groups, source.groups)

    def compute_costs(self, matrix: Float[np.ndarray, "c c"], offset: Float[np.ndarray, "c"]) -> np.ndarray:
        """Return the cost of `x @ matrix + offset` in each fold."""
        summaries = self._summarize(self.target, matrix * self.channel_gains, offset * self.channel_gains)
        distances = compute_squared_distances(summaries, self.source_summaries) + self.mismatch_costs
        return self.target.weights @ np.sqrt(np.maximum(distances.min(1), 0))

    def _summarize(self, side: WindowStatistics, matrix: np.ndarray, offset: np.ndarray) -> np.ndarray:
        covariances = np.tensordot(np.tensordot(side.covariances, matrix, (1, 0)), matrix, (1, 0))
        deviations = np.sqrt(np.abs(np.diagonal(covariances, axis1=1, axis2=2)) + VARIANCE_FLOOR)
        first, second = self.upper
        correlations = (
            CORRELATION_WEIGHT * covariances[:, first, second] / (deviations[:, first] * deviations[:, second])
        )
        return np.hstack([side.means @ matrix + offset, np.log(deviations), correlations.real, correlations.imag])


def propose_rotations(context: SpaceContext, sign: int) -> Float[np.ndarray, "rotations 3 3"]:
    """Return the signed permutations, and the rotations that align gravity if its sensor has this `sign`."""
    sensor = context.source.feature_family.descriptor.gravity_weights
    target_gravity, source_gravity = (sensor @ side.origin.reshape(-1, 3) for side in (context.target, context.source))
    if not (target_gravity.any() and source_gravity.any()):
        # Turns by 45 degrees about each axis lie between the signed permutations.
        offsets = Rotation.from_rotvec(np.pi / 4 * np.eye(4, 3, -1)).as_matrix()
        return (offsets[:, None] @ _get_cube_rotations()).reshape(-1, 3, 3).astype(np.float32)
    alignment = Rotation.align_vectors(source_gravity, sign * target_gravity)[0]
    azimuths = np.linspace(0, 2 * np.pi, AZIMUTH_COUNT, endpoint=False)[:, None]
    turns = Rotation.from_rotvec(azimuths * source_gravity / np.linalg.norm(source_gravity))
    return np.concatenate([_get_cube_rotations(), (turns * alignment).as_matrix().mT], dtype=np.float32)


def prepare_starts(context: SpaceContext) -> Params:
    """Rank rotations, with a sign for each group, and refine the best by a pattern search."""
    target, source = compute_window_statistics(context)
    ranking = RotationRanking(target, source, context.source.feature_family.descriptor.channel_gains)
    target_origin, source_origin = context.target.origin, context.source.origin
    target_power, source_power = (
        (side.weights[-1] @ (side.variances + (side.means - origin) ** 2)).reshape(-1, 3).sum(1)
        for side, origin in ((target, target_origin), (source, source_origin))
    )
    gains = select_gain(np.sqrt(source_power / (target_power + TINY)) * (target_power > 0), context)
    rotations = {sign: propose_rotations(context, sign) for sign in (1, -1)}
    gravity_group = context.source.feature_family.descriptor.gravity_weights.argmax()

    def get_rotation(index: int, signs: tuple[int, ...], gibbs: tuple[float, ...]) -> np.ndarray:
        return rotations[signs[gravity_group]][index] @ compute_cayley_rotation(np.array(gibbs, np.float32))

    # The folds visit mostly the same maps, and each call gives the cost in all of them.
    @cache
    def compute_costs(index: int, signs: tuple[int, ...], gibbs: tuple[float, ...] = (0, 0, 0)) -> np.ndarray:
        matrix = _build_matrix(get_rotation(index, signs, gibbs), gains * np.array(signs, np.float32))
        return ranking.compute_costs(matrix, source_origin - target_origin @ matrix)

    def select_signs(fold: int, index: int, sign: int) -> tuple[int, ...]:
        signs = (sign,) * len(gains)
        for group in np.delete(np.arange(len(gains)), gravity_group):
            flipped = (*signs[:group], -sign, *signs[group + 1 :])
            signs = min(signs, flipped, key=lambda option: compute_costs(index, option)[fold])
        return signs

    def refine_start(fold: int, index: int, signs: tuple[int, ...]) -> Params:
        gibbs = np.zeros(3)
        for radius, axis in product(SEARCH_RADII, np.eye(3)):
            options = gibbs, gibbs + radius * axis, gibbs - radius * axis
            gibbs = min(options, key=lambda option: compute_costs(index, signs, tuple(option))[fold])
        rotation = get_rotation(index, signs, tuple(gibbs))
        anchor = AxesMap(rotation, gains * np.array(signs, np.float32), target_origin, source_origin)
        return Params(anchor, AxesDelta(np.zeros(3, np.float32), np.zeros_like(gains)))

    def find_starts(fold: int) -> list[Params]:
        # A group's sign matters little to the choice of a rotation, so only the best rotations get signs.
        uniform = [(index, sign) for sign in (1, -1) for index in range(len(rotations[sign]))]
        uniform.sort(key=lambda pose: compute_costs(pose[0], (pose[1],) * len(gains))[fold])
        poses = [(index, select_signs(fold, index, sign)) for index, sign in uniform[:SIGNED_COUNT]]
        poses.sort(key=lambda pose: compute_costs(*pose)[fold])
        return [refine_start(fold, *pose) for pose in poses[:START_COUNT]]

    return stack_starts(list(map(find_starts, range(len(target.weights)))), propose_resamplers(target, source))


def get_starts(problem: "Problem", key: Any) -> Params:
    """Return the result of `prepare_starts` for this fold."""
    return problem.get_prepared("axes")


def describe_axes(params: Params, target: SignalEncoder, source: SignalEncoder) -> Description:
    """Report the nearest signed permutation, and the rotation that remains."""
    anchor: AxesMap = params.anchor
    rotation, gains = np.asarray(anchor.get_rotation(params.delta), float), np.asarray(anchor.gains, float)
    is_reflection = bool((gains < 0).any())
    handedness = -1 if is_reflection else 1
    traces = (_get_cube_rotations() * rotation).sum((1, 2))
    angle = float(np.degrees(np.arccos(np.clip((traces.max() - 1) / 2, -1, 1))))
    permutation = handedness * _get_cube_rotations()[traces.argmax()]
    phrases = []
    for axis, source_axis in zip(*np.nonzero(permutation), strict=True):
        is_negative = permutation[axis, source_axis] < 0
        if axis != source_axis:
            name = f"-{AXIS_NAMES[source_axis]}" if is_negative else AXIS_NAMES[source_axis]
            phrases.append(f"the {AXIS_NAMES[axis]} axis is the source's {name}")
        elif is_negative:
            phrases.append(f"the {AXIS_NAMES[axis]} axis is {'mirrored' if is_reflection else 'reversed'}")
    if angle >= MIN_REPORTED_ANGLE:
        phrases.append(f"the axes are rotated by {'a further ' if phrases else ''}{angle:.0f}°")
    pseudovectors = np.flatnonzero(gains > 0).tolist() if is_reflection else []
    unit_gains = np.abs(gains) * np.exp(anchor.gain_step * params.delta.log_gains) * source.scale / target.scale
    details = tuple(
        f"channels {3 * group} to {3 * group + 2} are multiplied by {gain:.3g}"
        + (" and change sign under the reflection, as a gyroscope's do" if group in pseudovectors else "")
        for group, gain in enumerate(unit_gains)
    )
    facts = {
        "matrix": (handedness * rotation).tolist(),
        "permutation": permutation.astype(int).tolist(),
        "angle": angle,
        "reflected": is_reflection,
        "pseudovector_groups": pseudovectors,
        "gains": unit_gains.tolist(),
        "rate": get_rate(anchor),
    }
    phrases = (phrases or ["the axes are unchanged"]) + describe_time(get_rate(anchor), target, source)
    return Description(", ".join(phrases), details, facts)


def check_axes(target: InputEncoder, source: InputEncoder) -> str | None:
    """Return why the encoders cannot be groups of three axes, or None."""
    if reason := check_signals(target, source):
        return reason
    is_grouped = target.shape[1] == source.shape[1] and source.shape[1] % 3 == 0
    return None if is_grouped else "it needs the same number of channels on both sides, in groups of three"


def _build_matrix(rotation: Float[Array, "3 3"], gains: Float[Array, "groups"]) -> Float[Array, "c c"]:
    return get_namespace(rotation, gains).kron(np.eye(len(gains), dtype=np.float32) * gains, rotation)


@cache
def _get_cube_rotations() -> Float[np.ndarray, "24 3 3"]:
    """Return the signed permutations with determinant one, starting with the identity."""
    matrices = np.float32(
        [rows * np.array(signs) for rows in permutations(np.eye(3)) for signs in product((1, -1), repeat=3)]
    )
    return matrices[np.linalg.det(matrices) > 0]


AXES = Space(
    "axes",
    get_starts,
    apply_anchor,
    lambda problem: FREEDOM,
    describe_axes,
    unfit=check_axes,
    prepare=prepare_starts,
    supports_numpy=True,
)
