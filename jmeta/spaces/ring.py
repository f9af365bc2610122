"""A ring of equally spaced channels, turned by any fraction of an electrode and perhaps flipped."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jmeta.arrays import TINY, Array, get_namespace, normalize
from jmeta.control import index_tree, repeat_tree
from jmeta.features.signals import VARIANCE_FLOOR
from jmeta.inputs.base import InputEncoder
from jmeta.inputs.signals import SignalEncoder
from jmeta.spaces.base import Description, Params, Space, SpaceContext, apply_anchor
from jmeta.spaces.signals import (
    Resampler,
    check_signals,
    compute_window_statistics,
    describe_channel_state,
    describe_time,
    get_rate,
    propose_resamplers,
    resample_windows,
    select_gain,
    stack_starts,
)

if TYPE_CHECKING:
    from jmeta.problem import Problem

MIN_CHANNELS = 3
MIN_PROMISING_CHANNELS = 4
MAX_SCALE_RATIO = 5.0  # Channels whose scales differ by more are taken to be different kinds of sensor.
TURN_STEP = 0.2  # The prior standard deviation of the correction to a start's turn, in electrodes.
GAIN_STEP = 0.06  # The same for log gains.
FREEDOM = 3


class RingDelta(NamedTuple):
    """The correction to a `RingMap`."""

    turn: Float[Array, ""]
    log_gains: Float[Array, "C"]


class RingMap(NamedTuple):
    """Reads source electrode `i` at target position `positions[i] + turn`, by trigonometric interpolation.

    Neighboring electrodes are weakly correlated, so a weighted sum of them would lose power. Waveforms and log
    amplitudes are therefore interpolated separately. A whole turn is an exact permutation.

    Attributes:
        positions: In target electrodes. They descend if the ring is flipped.
        turn: In target electrodes.
        repair: Replaces each dead target channel with the mean of the nearest live ones.
        gain: From the target's canonical units to the source's.
    """

    positions: Float[Array, "C"]
    turn: Float[Array, ""]
    repair: Float[Array, "c c"]
    gain: Float[Array, ""]
    resampler: Resampler | None = None
    turn_step: Float[Array, ""] = np.float32(TURN_STEP)
    gain_step: Float[Array, ""] = np.float32(GAIN_STEP)
    variance_floor: Float[Array, ""] = np.float32(VARIANCE_FLOOR)

    def get_turn(self, delta: RingDelta) -> Float[Array, ""]:
        """Return the corrected turn."""
        return self.turn + self.turn_step * delta.turn

    def apply(self, delta: RingDelta, x: Float[Array, "n t c"]) -> Float[Array, "n time C"]:
        xp = get_namespace(x, self, delta)
        x = resample_windows(self.resampler, x)
        means = x.mean(1, keepdims=True)
        variances = xp.square(x - means).mean(1, keepdims=True) + self.variance_floor
        positions = self.positions + self.get_turn(delta)
        weights = self.repair @ compute_ring_weights(positions, x.shape[2])
        waveform_weights = self.repair @ compute_ring_weights(positions, x.shape[2], is_orthogonal=True)
        waveforms = (x - means) * variances**-0.5 @ waveform_weights
        powers = xp.square(waveforms).mean(1, keepdims=True) + self.variance_floor
        gains = self.gain * xp.exp(self.gain_step * delta.log_gains)
        amplitudes = gains * xp.exp(0.5 * xp.log(variances) @ weights) * powers**-0.5
        return waveforms * amplitudes + means @ weights * gains


def compute_ring_weights(
    positions: Float[Array, "C"], channel_count: int, is_orthogonal: bool = False
) -> Float[Array, "c C"]:
    """Return the periodic sinc weights that interpolate a ring of `channel_count` channels at `positions`.

    The Nyquist harmonic of an even ring vanishes halfway between electrodes, which correlates independent channels.
    With `is_orthogonal`, that harmonic is read at the nearest electrode, so that a turn is an orthogonal matrix.
    """
    xp = get_namespace(positions)
    harmonics = np.arange(channel_count // 2 + 1, dtype=np.float32)
    multiplicities = np.where(2 * harmonics % channel_count == 0, 1, 2).astype(np.float32)
    is_rounded = (2 * harmonics == channel_count) & is_orthogonal
    by_harmonic = xp.where(is_rounded, xp.floor(positions + 0.5)[:, None], positions[:, None])
    distances = by_harmonic - np.arange(channel_count, dtype=np.float32)[:, None, None]
    return xp.cos(distances * harmonics * (2 * np.pi / channel_count)) @ (multiplicities / channel_count)


def prepare_starts(context: SpaceContext) -> Params:
    """Return every turn by half an electrode, with and without a flip."""
    target, source = compute_window_statistics(context)
    is_live = context.target.is_live
    target_count, count = len(is_live), context.source.shape[1]
    separations = np.abs(np.arange(target_count)[:, None] - np.arange(target_count))
    distances = np.where(is_live[:, None], np.minimum(separations, target_count - separations), target_count)
    repair = normalize(np.float32(distances == distances.min(0)), axis=0)
    target_level = target.weights[-1] @ np.log(target.variances + TINY) @ normalize(np.float32(is_live))
    source_level = source.weights[-1] @ np.log(source.variances + TINY) @ normalize(np.float32(context.source.is_live))
    gain = select_gain(np.exp((source_level - target_level) / 2), context)
    delta = RingDelta(np.float32(0), np.zeros(count, np.float32))

    def build_start(direction: int, turn: float) -> Params:
        positions = np.float32(direction * np.arange(count) * target_count / count)
        return Params(RingMap(positions, np.float32(turn), repair, gain), delta)

    starts = [build_start(direction, turn) for direction in (1, -1) for turn in np.arange(0, target_count, 0.5)]
    stacked = stack_starts([starts], propose_resamplers(target, source))
    return repeat_tree(index_tree(stacked, 0), len(context.fold_weights))


def get_starts(problem: "Problem", key: Any) -> Params:
    """Return the result of `prepare_starts` for this fold."""
    return problem.get_prepared("ring")


def describe_ring(params: Params, target: SignalEncoder, source: SignalEncoder) -> Description:
    """Report the turn, which is positive if the source's pattern appears on channels with higher indices."""
    anchor: RingMap = params.anchor
    target_count, count = target.shape[1], source.shape[1]
    exact_turn = float(anchor.get_turn(params.delta))
    turn = exact_turn - target_count * np.ceil((round(exact_turn, 1) - target_count / 2) / target_count)
    is_flipped, is_turned = bool(anchor.positions[1] < 0), round(turn, 1) != 0
    direction = "higher" if turn > 0 else "lower"
    changes = ["flipped"] if is_flipped else []
    changes += [f"turned by {abs(turn):.1f} electrodes towards {direction} channels"] if is_turned else []
    phrases = [f"the ring is {' and '.join(changes) or 'not turned'}"]
    phrases += [f"it has {target_count} electrodes instead of {count}"] if target_count != count else []
    phrases += describe_channel_state(np.flatnonzero(~target.is_live), "dead")
    positions = np.round(np.asarray(anchor.positions, float) + turn, 1) % target_count
    return Description(
        ", ".join(phrases + describe_time(get_rate(anchor), target, source)),
        tuple(f"source channel {index} is at target position {value:.1f}" for index, value in enumerate(positions)),
        {
            "turn": float(turn),
            "degrees": float(360 * turn / target_count),
            "flipped": is_flipped,
            "rate": get_rate(anchor),
        },
    )


def check_ring(target: InputEncoder, source: InputEncoder) -> str | None:
    """Return why the encoders cannot be rings, or None."""
    if reason := check_signals(target, source):
        return reason
    return (
        None if min(target.shape[1], source.shape[1]) >= MIN_CHANNELS else f"it needs {MIN_CHANNELS} or more channels"
    )


def has_uniform_channels(target: SignalEncoder, source: SignalEncoder) -> bool:
    """Return whether the source's channels look like one kind of sensor."""
    scales = source.channel_scales[source.is_live]
    return len(scales) >= MIN_PROMISING_CHANNELS and bool(scales.max() < MAX_SCALE_RATIO * scales.min())


RING = Space(
    "ring",
    get_starts,
    apply_anchor,
    lambda problem: FREEDOM,
    describe_ring,
    unfit=check_ring,
    promising=has_uniform_channels,
    prepare=prepare_starts,
    enumerates=True,
    supports_numpy=True,
)
