"""Channels in another order, each with a gain and a sign. Some may be missing, dead or surplus."""

__lazy_modules__ = ["scipy.optimize"]

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Complex, Float, Int
from scipy.optimize import linear_sum_assignment

from jmeta.arrays import TINY, Array, compute_moments, compute_squared_distances, normalize, one_hot
from jmeta.features.signals import VARIANCE_FLOOR
from jmeta.inputs.signals import SignalEncoder
from jmeta.spaces.base import Description, Params, Space, SpaceContext, apply_anchor
from jmeta.spaces.signals import (
    Resampler,
    WindowStatistics,
    check_signals,
    compute_mismatch_costs,
    compute_window_statistics,
    describe_channel_state,
    describe_time,
    find_rescaled_channels,
    get_rate,
    propose_resamplers,
    resample_windows,
    stack_starts,
)

if TYPE_CHECKING:
    from jmeta.problem import Problem

START_COUNT = 2
RANKED_COUNT = 12  # The best solutions of the quadratic assignment, which are ranked window by window.
SEED_COUNT = 12  # Initial points of the quadratic assignment.
FRANK_WOLFE_ITERATIONS = 8
QUANTILE_LEVELS = np.linspace(0.1, 0.9, 5)
FREQUENCY_WEIGHT = 2.0  # Of a window's mean log frequency, relative to its mean and its log amplitude.
DEPENDENCY_WEIGHT = 2.0  # Of a channel's mean squared difference in dependencies, relative to its own features.
CLASS_WEIGHT = 2.0  # Of the class means, relative to the quantiles.
READING_WEIGHT = 0.3  # Of the distance from a zero reading, which a sensor's offset would falsify.
MIN_SIGN_Z_SCORE = 3.0  # Weaker evidence for a sign is ignored.
POSITIVE_SIGN_PRIOR = 0.005  # Decides the sign of a symmetric signal.
FREEDOM_PER_CHANNEL = 4  # A match, a sign, a gain and an offset.


class ChannelMap(NamedTuple):
    """Copies one target channel to each source channel. Moments give the gains, so the search takes no steps.

    Attributes:
        order: The target channel of each source channel, or -1.
        gains: Signed, from the target's canonical units to the source's.
        offset: Added last. For a source channel without a match, it is fixed noise with that channel's typical
            spectrum, because silence would be an outlier to the source's model.
    """

    order: Int[Array, "C"]
    gains: Float[Array, "C"]
    offset: Float[Array, "time C"]
    resampler: Resampler | None = None

    def apply(self, delta: None, x: Float[Array, "n t c"]) -> Float[Array, "n time C"]:
        matrix = one_hot(self.order, x.shape[2]).T * self.gains
        return resample_windows(self.resampler, x) @ matrix + self.offset


class ChannelProfile(NamedTuple):
    """What identifies one side's live channels in one fold, whatever their gains.

    Attributes:
        even: The features of each window that a change of sign keeps: log amplitude and mean log frequency.
        odd: Those that it negates: the mean, the skewness, and the mean's distance from a zero reading.
        correlations: Complex correlations between the channels' samples in each window.
    """

    weights: Float[np.ndarray, "n"]
    groups: Float[np.ndarray, "n groups"]
    mean: Float[np.ndarray, "c"]
    scale: Float[np.ndarray, "c"]
    even: Float[np.ndarray, "2 n c"]
    odd: Float[np.ndarray, "3 n c"]
    correlations: Complex[np.ndarray, "n c c"]

    def summarize_channels(self, class_weights: Float[np.ndarray, "groups"]) -> tuple[np.ndarray, np.ndarray]:
        """Return each channel's quantiles and class means, split into those that a change of sign keeps and negates."""
        class_averages = normalize(self.groups.T * self.weights) * np.sqrt(CLASS_WEIGHT * class_weights)[:, None]
        even_quantiles, odd_quantiles = (
            np.quantile(values, QUANTILE_LEVELS, axis=1, weights=self.weights, method="inverted_cdf")
            / np.sqrt(len(QUANTILE_LEVELS))
            for values in (self.even, self.odd)
        )
        even = even_quantiles, (odd_quantiles - odd_quantiles[::-1]) / 2, class_averages @ self.even
        odd = (odd_quantiles + odd_quantiles[::-1]) / 2, class_averages @ self.odd
        return tuple(np.vstack([np.vstack(part) for part in parts]).T for parts in (even, odd))  # type: ignore[return-value, arg-type]

    def compute_dependencies(self) -> Float[np.ndarray, "2 c c"]:
        """Return the correlations of the log amplitudes across windows, and the size of those within windows."""
        mean, variance = compute_moments(self.even[0], self.weights)
        standardized = (self.even[0] - mean) / np.sqrt(variance + TINY)
        within = np.tensordot(self.weights, np.abs(self.correlations), 1)
        return np.stack([(standardized.T * self.weights) @ standardized, within])


def compute_profiles(side: WindowStatistics, encoder: SignalEncoder) -> list[ChannelProfile]:
    """Return the profile of the live channels in each fold."""
    live = np.flatnonzero(encoder.is_live)
    means, variances = side.means[:, live], side.variances[:, live]
    floored = variances + VARIANCE_FLOOR * encoder.channel_scales[live] ** 2
    waveforms = (side.x[..., live] - means[:, None]) / np.sqrt(floored)[:, None]
    skewness = np.arcsinh((waveforms * waveforms * waveforms).mean(1))
    correlations = side.covariances[:, live[:, None], live] / np.sqrt(floored[:, None] * floored[..., None])
    log_frequencies = side.compute_log_frequencies()[:, live]

    def compute_profile(weights: np.ndarray) -> ChannelProfile:
        mean, between = compute_moments(means, weights)
        scale = np.sqrt(between + weights @ floored)
        frequencies = FREQUENCY_WEIGHT * (log_frequencies - weights @ log_frequencies.mean(1))
        readings = READING_WEIGHT * np.tanh((means - encoder.origin[live]) / scale)
        even = np.stack([np.log(floored / scale**2) / 2, frequencies])
        odd = np.stack([(means - mean) / scale, skewness, readings])
        return ChannelProfile(weights, side.groups, mean, scale, even, odd, correlations)

    return list(map(compute_profile, side.weights))


def propose_matchings(target: ChannelProfile, source: ChannelProfile) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the best distinct solutions of the quadratic assignment, as indices of target and source channels."""
    class_weights = normalize(target.weights @ target.groups)
    target_even, target_odd = target.summarize_channels(class_weights)
    source_even, source_odd = source.summarize_channels(class_weights)
    odd_costs = [compute_squared_distances(sign * target_odd, source_odd) for sign in (1, -1)]
    linear_costs = compute_squared_distances(target_even, source_even) + np.minimum(*odd_costs)
    dependencies = list(zip(target.compute_dependencies(), source.compute_dependencies(), strict=True))
    weight = DEPENDENCY_WEIGHT / max(min(linear_costs.shape), 1)

    def compute_quadratic_costs(plan: np.ndarray) -> np.ndarray | float:
        return weight * sum(
            (first**2 @ plan.sum(1))[:, None] + second**2 @ plan.sum(0) - 2 * first @ plan @ second
            for first, second in dependencies
        )

    def solve_assignment(costs: np.ndarray) -> np.ndarray:
        plan = np.zeros_like(costs)
        plan[linear_sum_assignment(costs)] = 1
        return plan

    rng = np.random.default_rng(0)
    seeds = [np.eye(*linear_costs.shape), solve_assignment(linear_costs)]
    seeds += [solve_assignment(linear_costs * rng.exponential(size=linear_costs.shape)) for _ in range(SEED_COUNT)]
    solutions = {}
    for plan in seeds:
        vertex = plan
        for iteration in range(FRANK_WOLFE_ITERATIONS):
            quadratic_costs = compute_quadratic_costs(vertex)
            solutions[vertex.tobytes()] = ((linear_costs + quadratic_costs) * vertex).sum(), np.nonzero(vertex)
            vertex = solve_assignment(linear_costs + 2 * compute_quadratic_costs(plan))
            plan = plan + (vertex - plan) * 2 / (iteration + 3)
    return [matching for _, matching in sorted(solutions.values(), key=lambda solution: solution[0])]


def find_neighbors(
    target: ChannelProfile, source: ChannelProfile, rows: np.ndarray, columns: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return a matching's cost, and each window's nearest source window of its class, by features that ignore signs."""
    target_features, source_features = (
        np.hstack([*side.even[..., channels], *np.abs(side.odd[..., channels])])
        for side, channels in ((target, rows), (source, columns))
    )
    distances = compute_squared_distances(target_features, source_features) + compute_mismatch_costs(
        target.groups, source.groups
    )
    return float(target.weights @ np.sqrt(distances.min(1).clip(0))), distances.argmin(1)


def select_signs(target: ChannelProfile, source: ChannelProfile, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the signs under which odd features and correlations agree best with those of the nearest windows."""
    neighbors = find_neighbors(target, source, rows, columns)[1]

    def average_significant(products: np.ndarray) -> np.ndarray:
        mean = np.tensordot(target.weights, products, 1)
        return mean * (mean**2 > MIN_SIGN_Z_SCORE**2 * np.tensordot(target.weights**2, (products - mean) ** 2, 1))

    odd_products = (target.odd[..., rows] * source.odd[..., columns][:, neighbors]).sum(0)
    source_correlations = source.correlations[neighbors[:, None, None], columns[:, None], columns]
    correlation_products = np.real(target.correlations[:, rows[:, None], rows] * source_correlations.conj())
    # With one more sign, which is fixed to +1, the agreement is a quadratic form.
    agreement = np.zeros((len(rows) + 1,) * 2)
    agreement[1:, 1:] = average_significant(correlation_products)
    agreement[0, 1:] = agreement[1:, 0] = average_significant(odd_products) + POSITIVE_SIGN_PRIOR
    np.fill_diagonal(agreement, 0)
    signs = np.where(np.linalg.eigh(agreement)[1][:, -1] < 0, -1, 1)
    for index in np.tile(np.arange(len(signs)), 2):
        signs[index] = -1 if agreement[index] @ signs < 0 else 1
    return signs[1:] * signs[0]


def synthesize_noise(source: WindowStatistics) -> Float[np.ndarray, "time C"]:
    """Return a window with each channel's geometric mean spectrum and random phases."""
    amplitudes = np.sqrt(normalize(normalize(source.spectra, axis=1).mean(0), axis=0))
    phases = np.exp(2j * np.pi * np.random.default_rng(0).random(amplitudes.shape))
    noise = np.fft.irfft(amplitudes * phases, source.x.shape[1], axis=0)
    return noise / (noise.std(0) + TINY) * np.exp(np.log(source.variances + TINY).mean(0) / 2)


def prepare_starts(context: SpaceContext) -> Params:
    """Match the live channels in each fold, and set gains and offsets from their moments."""
    target, source = compute_window_statistics(context)
    target_live, source_live = np.flatnonzero(context.target.is_live), np.flatnonzero(context.source.is_live)
    noise, count = synthesize_noise(source), context.source.shape[1]

    def build_start(first: ChannelProfile, second: ChannelProfile, rows: np.ndarray, columns: np.ndarray) -> Params:
        order, gains, offset = np.full(count, -1, np.int32), np.zeros(count, np.float32), noise.astype(np.float32)
        matched = source_live[columns]
        order[matched] = target_live[rows]
        gains[matched] = select_signs(first, second, rows, columns) * second.scale[columns] / first.scale[rows]
        offset[:, matched] = second.mean[columns] - gains[matched] * first.mean[rows]
        return Params(ChannelMap(order, gains, offset))

    def find_starts(first: ChannelProfile, second: ChannelProfile) -> list[Params]:
        matchings = propose_matchings(first, second)[:RANKED_COUNT]
        matchings.sort(key=lambda matching: find_neighbors(first, second, *matching)[0])
        return [build_start(first, second, *matchings[index % len(matchings)]) for index in range(START_COUNT)]

    profiles = compute_profiles(target, context.target), compute_profiles(source, context.source)
    return stack_starts(list(map(find_starts, *profiles)), propose_resamplers(target, source))


def get_starts(problem: "Problem", key: Any) -> Params:
    """Return the result of `prepare_starts` for this fold."""
    return problem.get_prepared("channels")


def describe_channels(params: Params, target: SignalEncoder, source: SignalEncoder) -> Description:
    """Report the order, and the gains from the target's units to the source's."""
    anchor: ChannelMap = params.anchor
    order = np.asarray(anchor.order)
    gains = np.asarray(anchor.gains, float) * source.scale / target.scale
    is_matched = order >= 0
    dead = np.flatnonzero(~target.is_live)
    missing = np.flatnonzero(~is_matched & source.is_live)
    unused = np.setdiff1d(np.flatnonzero(target.is_live), order)
    phrases = ["the channels are reordered"] if (np.diff(order[is_matched]) < 0).any() else []
    phrases += describe_channel_state(order[gains < 0], "inverted")
    phrases += describe_channel_state(order[find_rescaled_channels(gains)], "rescaled")
    phrases += describe_channel_state(dead, "dead")
    phrases += describe_channel_state(unused, "unused")
    phrases += describe_channel_state(missing, "missing", "source channel")
    details = tuple(
        f"source channel {index} is " + (f"{gain:.3g} × channel {match}" if match >= 0 else "missing")
        for index, (match, gain) in enumerate(zip(order, gains, strict=True))
    )
    facts = {
        "order": [int(match) if match >= 0 else None for match in order],
        "gains": gains.tolist(),
        "dead": dead.tolist(),
        "missing": missing.tolist(),
        "rate": get_rate(anchor),
    }
    phrases = (phrases or ["the channels are unchanged"]) + describe_time(get_rate(anchor), target, source)
    return Description("; ".join(phrases), details, facts)


CHANNELS = Space(
    "channels",
    get_starts,
    apply_anchor,
    lambda problem: FREEDOM_PER_CHANNEL * problem.source.x.shape[2],
    describe_channels,
    unfit=check_signals,
    prepare=prepare_starts,
    supports_numpy=True,
)
