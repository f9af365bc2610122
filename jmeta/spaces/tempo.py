"""The same channels, with time stretched or resampled."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jmeta.arrays import TINY, Array, get_namespace
from jmeta.control import repeat_tree, stack_trees
from jmeta.inputs.base import InputEncoder
from jmeta.inputs.signals import SignalEncoder
from jmeta.spaces.base import Description, Params, Space, SpaceContext, apply_anchor
from jmeta.spaces.signals import (
    Resampler,
    build_resampler,
    check_signals,
    compute_window_statistics,
    describe_channel_state,
    describe_time,
    estimate_rate,
    find_rescaled_channels,
    select_gain,
)

if TYPE_CHECKING:
    from jmeta.problem import Problem

RATE_FACTORS = 2 ** np.linspace(-0.5, 0.5, 7)  # The starts' rates, relative to the ratio of mean frequencies.
RATE_STEP = 0.02  # The prior standard deviation of the correction to the log rate.
FREEDOM = 2  # A rate and a duration. Each channel's gain adds one.


class TempoMap(NamedTuple):
    """Resamples each channel, and converts its units.

    Attributes:
        gains: From the target's canonical units to the source's.
        offset: Added last, in the source's canonical units.
    """

    resampler: Resampler
    gains: Float[Array, "c"]
    offset: Float[Array, "c"]
    rate_step: Float[Array, ""] = np.float32(RATE_STEP)

    def get_rate(self, delta: Float[Array, ""]) -> Float[Array, ""]:
        """Return the corrected number of target samples for each source sample."""
        return self.resampler.rate * get_namespace(self, delta).exp(self.rate_step * delta)

    def apply(self, delta: Float[Array, ""], x: Float[Array, "n t c"]) -> Float[Array, "n time c"]:
        return self.resampler._replace(rate=self.get_rate(delta))(x) * self.gains + self.offset


def prepare_starts(context: SpaceContext) -> Params:
    """Return the maps for an equal rate, an equal duration, and rates around the ratio of mean frequencies."""
    target, source = compute_window_statistics(context)
    target_scales, source_scales = context.target.channel_scales, context.source.channel_scales
    gains = select_gain(source_scales / (target_scales + TINY) * context.target.is_live, context)
    offset = context.source.origin - gains * context.target.origin
    target_length, length = target.x.shape[1], source.x.shape[1]
    rates = 1, target_length / length, *(estimate_rate(target, source) * RATE_FACTORS)
    starts = [Params(TempoMap(build_resampler(length, rate), gains, offset), np.float32(0)) for rate in rates]
    return repeat_tree(stack_trees(starts), len(context.fold_weights))


def get_starts(problem: "Problem", key: Any) -> Params:
    """Return the result of `prepare_starts` for this fold."""
    return problem.get_prepared("tempo")


def describe_tempo(params: Params, target: SignalEncoder, source: SignalEncoder) -> Description:
    """Report the rate, which exceeds one if the same event takes more samples in the target."""
    rate = float(params.anchor.get_rate(params.delta))
    gains = np.asarray(params.anchor.gains, float) * source.scale / target.scale
    phrases = describe_time(rate, target, source) or ["the tempo is unchanged"]
    phrases += describe_channel_state(find_rescaled_channels(gains), "rescaled")
    return Description(", ".join(phrases), facts={"rate": rate, "gains": gains.tolist()})


def check_tempo(target: InputEncoder, source: InputEncoder) -> str | None:
    """Return why the encoders cannot differ in tempo alone, or None."""
    if reason := check_signals(target, source):
        return reason
    return None if target.shape[1] == source.shape[1] else "it needs the same number of channels on both sides"


TEMPO = Space(
    "tempo",
    get_starts,
    apply_anchor,
    lambda problem: FREEDOM + problem.source.x.shape[2],
    describe_tempo,
    unfit=check_tempo,
    prepare=prepare_starts,
    enumerates=True,
    supports_numpy=True,
)
