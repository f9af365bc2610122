"""What the signal spaces share: the time axis, statistics of windows, and the layout of starts."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Complex, Float

from jmeta.arrays import TINY, Array, get_namespace, normalize
from jmeta.control import stack_trees
from jmeta.features.signals import count_frequency_terms
from jmeta.inputs.base import InputEncoder
from jmeta.inputs.signals import SignalEncoder
from jmeta.spaces.base import Params, SpaceContext

LOBE_COUNT = 6  # Of the Lanczos kernel, whose passband then reaches about 0.8 of the Nyquist frequency.
POOL_ROWS = 128  # The unlabeled rows from which starts are estimated.
SOURCE_ROWS = 384
MISMATCH_COST = 1e6
SAME_UNITS_RATIO = 1.5  # Amplitudes within this factor are taken to be in the same units.
RATE_TOLERANCE = 0.15  # Of the logarithm of a rate that is estimated from mean frequencies.
MIN_REPORTED_CHANGE = 0.03  # The smallest log ratio of rates that a description mentions.


class Resampler(NamedTuple):
    """Band-limited interpolation to the source's window length, about the window's center.

    A window that is too long is cropped, and one that is too short is extended by reflection.

    Attributes:
        offsets: Each source sample's distance from the center of its window.
        rate: Target samples for each source sample.
    """

    offsets: Float[Array, "time"]
    rate: Float[Array, ""]
    lobe_count: Float[Array, ""] = np.float32(LOBE_COUNT)

    def __call__(self, x: Float[Array, "n t c"]) -> Float[Array, "n time c"]:
        xp = get_namespace(x, self)
        last = x.shape[1] - 1
        positions = last - xp.abs((last / 2 + self.rate * self.offsets) % (2 * last) - last)
        distances = (positions[:, None] - np.arange(last + 1, dtype=np.float32)) / xp.maximum(self.rate, 1)
        taps = xp.where(
            xp.abs(distances) < self.lobe_count, xp.sinc(distances) * xp.sinc(distances / self.lobe_count), 0
        )
        return xp.tensordot(normalize(taps), x, (1, 1)).transpose(1, 0, 2)


class WindowStatistics(NamedTuple):
    """Moments of a sample of canonical windows, from which those under any linear channel map follow.

    Attributes:
        covariances: Summed cross-spectra. The real part is the covariance, and the imaginary part tells which channel
            leads.
        spectra: The power at each frequency of `numpy.fft.rfft`, without the window's mean.
        weights: One row for each cross-validation fold. The source's have the class shares of the target's.
        groups: One-hot classes, and zeros for unlabeled rows.
    """

    x: Float[np.ndarray, "n t c"]
    means: Float[np.ndarray, "n c"]
    covariances: Complex[np.ndarray, "n c c"]
    spectra: Float[np.ndarray, "n frequencies c"]
    weights: Float[np.ndarray, "folds n"]
    groups: Float[np.ndarray, "n groups"]

    @property
    def variances(self) -> Float[np.ndarray, "n c"]:
        return np.diagonal(self.covariances, axis1=1, axis2=2).real

    def compute_log_frequencies(self) -> Float[np.ndarray, "n c"]:
        """Return the power-weighted mean of the log frequency, in cycles per sample."""
        shares = normalize(self.spectra[:, 1:] + TINY, axis=1)
        return np.log(np.fft.rfftfreq(self.x.shape[1])[1:]) @ shares


def compute_window_statistics(context: SpaceContext) -> tuple[WindowStatistics, WindowStatistics]:
    """Return the statistics of the target and of the source. Each fold's weights sum to one."""
    problem = context.problem
    source = problem.source
    source_rows = np.flatnonzero(source.groups.any(1))[:SOURCE_ROWS]
    source_groups = source.groups[source_rows]
    source_weights = np.stack([problem.match_class_shares(weights, source_groups) for weights in context.fold_weights])
    rows = np.flatnonzero(problem.weights[: len(problem.y) + POOL_ROWS])
    groups = (problem.memberships[rows] > 0) * source_groups.any(0)

    def compute_statistics(x: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> WindowStatistics:
        length = x.shape[1]
        spectra = np.fft.rfft(x, axis=1) / length
        means = spectra[:, 0].real.copy()
        spectra *= np.sqrt(count_frequency_terms(length))[:, None]
        covariances = spectra.mT @ spectra.conj()
        weights = normalize(weights + TINY).astype(np.float32)
        return WindowStatistics(x, means, covariances, np.abs(spectra) ** 2, weights, groups.astype(np.float32))

    return (
        compute_statistics(problem.x[rows], context.fold_weights[:, rows], groups),
        compute_statistics(source.x[source_rows], source_weights, source_groups),
    )


def compute_mismatch_costs(target_groups: np.ndarray, source_groups: np.ndarray) -> Float[np.ndarray, "n m"]:
    """Return the cost that keeps each labeled window from the source windows of another class."""
    return MISMATCH_COST * target_groups @ (1 - source_groups.T)


def select_gain(estimate: Array, context: SpaceContext) -> np.ndarray:
    """Return the canonical gain that keeps the user's units where `estimate` is near it, and `estimate` elsewhere."""
    unchanged = context.target.scale / context.source.scale
    is_near = (estimate < unchanged * SAME_UNITS_RATIO) & (unchanged < estimate * SAME_UNITS_RATIO)
    return np.where(is_near | ~(estimate > 0), unchanged, estimate).astype(np.float32)


def build_resampler(length: int, rate: float) -> Resampler:
    """Return the resampler to windows of `length` samples."""
    return Resampler(np.arange(length, dtype=np.float32) - (length - 1) / 2, np.float32(rate))


def estimate_rate(target: WindowStatistics, source: WindowStatistics) -> float:
    """Return the number of target samples for each source sample that makes the mean log frequencies equal."""
    return float(np.exp(source.compute_log_frequencies().mean() - target.compute_log_frequencies().mean()))


def propose_resamplers(target: WindowStatistics, source: WindowStatistics) -> list[Resampler | None]:
    """Return no resampler for equal window lengths, and otherwise those for equal duration, rate and mean frequency."""
    target_length, length = target.x.shape[1], source.x.shape[1]
    if target_length == length:
        return [None]
    rates = [target_length / length, 1.0]
    estimate = estimate_rate(target, source)
    nearest = min(rates, key=lambda rate: abs(np.log(rate / estimate)))
    # The estimate is rough, so a nearby exact rate replaces it. The count stays fixed, for batches of fits.
    rates.append(nearest if abs(np.log(nearest / estimate)) < RATE_TOLERANCE else estimate)
    return [build_resampler(length, rate) for rate in rates]


def resample_windows(resampler: Resampler | None, x: Float[Array, "n t c"]) -> Float[Array, "n time c"]:
    """Return `resampler(x)`, or `x` if `resampler` is None."""
    return x if resampler is None else resampler(x)


def stack_starts(folds: Sequence[Sequence[Params]], resamplers: Sequence[Resampler | None]) -> Params:
    """Combine each fold's starts with each resampler, and stack them along the axes `(folds, starts)`."""

    def stack_fold(starts: Sequence[Params]) -> Params:
        return stack_trees([
            start._replace(anchor=start.anchor._replace(resampler=resampler))
            for start in starts
            for resampler in resamplers
        ])  # fmt: skip

    return stack_trees([stack_fold(starts) for starts in folds])


def describe_time(rate: float, target: SignalEncoder, source: SignalEncoder) -> list[str]:
    """Return the phrases for a time axis that has `rate` target samples for each source sample."""
    target_length, length = target.shape[0], source.shape[0]
    duration = target_length / (rate * length)
    is_same_duration = abs(np.log(duration)) < MIN_REPORTED_CHANGE
    if target_length != length and is_same_duration:
        return [f"the windows are resampled from {length} to {target_length} samples"]
    phrases = [f"time is stretched by a factor of {rate:.2f}"] if abs(np.log(rate)) >= MIN_REPORTED_CHANGE else []
    return phrases if target_length == length else [*phrases, f"the windows cover {duration:.2f} times as much signal"]


def describe_channel_state(indices: np.ndarray, state: str, noun: str = "channel") -> list[str]:
    """Return a phrase such as "channels 1, 4 are dead", or none if `indices` is empty."""
    names = ", ".join(map(str, sorted(indices)))
    if len(indices) > 1:
        return [f"{noun}s {names} are {state}"]
    return [f"{noun} {names} is {state}"] if len(indices) else []


def find_rescaled_channels(unit_gains: np.ndarray) -> np.ndarray:
    """Return the indices of the nonzero gains, in the user's units, that suggest other units."""
    sizes = np.abs(unit_gains)
    return np.flatnonzero((sizes > SAME_UNITS_RATIO) | (sizes > 0) & (sizes < 1 / SAME_UNITS_RATIO))


def get_rate(anchor: Any) -> float:
    """Return the rate of `anchor.resampler`, which is one if there is none."""
    return 1.0 if anchor.resampler is None else float(anchor.resampler.rate)


def check_signals(target: InputEncoder, source: InputEncoder) -> str | None:
    """The `unfit` of a space that maps any signals."""
    if not (isinstance(target, SignalEncoder) and isinstance(source, SignalEncoder)):
        return "it needs signals on both sides"
    return None if target.is_live.any() and source.is_live.any() else "every channel of one side is constant"
