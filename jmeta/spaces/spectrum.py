"""Ordered channels as another instrument reads them: shifted, stretched, blurred, with a smooth gain and baseline."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jmeta.arrays import TINY, Array, get_namespace, normalize
from jmeta.control import index_tree, repeat_tree, stack_trees
from jmeta.inputs.tables import TableEncoder
from jmeta.problem import Problem
from jmeta.spaces.base import Description, Params, Space, SpaceContext, apply_anchor
from jmeta.spaces.spectrum_alignment import (
    MIN_CHANNELS,
    ChannelAlignment,
    ToAbsorbance,
    ToTransmittance,
    build_even_grid,
    compute_summary,
    get_target_offsets,
    match_profiles,
    resample,
    select_alignment,
)
from jmeta.spaces.spectrum_filter import (
    SignalModel,
    WienerFilter,
    build_cosines,
    build_imputation_filter,
    fit_paired_filter,
    fit_signal_model,
)
from jmeta.spaces.wording import format_number

COSINE_COUNT = 4  # In the gain, and in the baseline.
CHANNELS_PER_SHARPENING_STEP = 200
UNIT_BASE = 10.0  # Units such as percent differ by a power of this.


class SpectrumDelta(NamedTuple):
    """Corrections, or their step sizes."""

    shift: Float[Array, ""]
    stretch: Float[Array, ""]
    sharpening: Float[Array, ""]
    gain: Float[Array, "cosines"]
    baseline: Float[Array, "cosines"]


STEP_SIZES = SpectrumDelta(*np.float32([0.001, 0.004, 0.3, 0.05, 0.02]))
ZERO_DELTA = SpectrumDelta(*(np.zeros(shape, np.float32) for shape in [(), (), (), COSINE_COUNT, COSINE_COUNT]))


class SpectrumMap(NamedTuple):
    """Resamples the centered target spectrum, and applies a gain and a baseline.

    Attributes:
        target_mean: After the conversion of `alignment`.
        shift: As a share of the target's range.
        neighbors: The two target channels that sharpening subtracts from each.
        alignment: None if both sides cover the same range, in the same direction and on the same scale.
    """

    target_mean: Float[Array, "target"]
    source_mean: Float[Array, "source"]
    gain: Float[Array, ""]
    shift: Float[Array, ""]
    neighbors: Array
    step_sizes: SpectrumDelta
    filter: WienerFilter | None = None
    alignment: ChannelAlignment | None = None

    def get_alignment(self) -> ChannelAlignment:
        """Return `alignment`, or the one that None stands for."""
        grid = build_even_grid(len(self.source_mean))
        return self.alignment or ChannelAlignment(grid, np.ones_like(grid), None)

    def get_geometry(self, delta: SpectrumDelta) -> tuple[Float[Array, ""], Float[Array, ""]]:
        """Return the corrected shift and stretch."""
        return self.shift + self.step_sizes.shift * delta.shift, 1 + self.step_sizes.stretch * delta.stretch

    def get_gains(self, delta: SpectrumDelta) -> Float[Array, "source"]:
        """Return each source channel's gain."""
        cosines = build_cosines(len(self.source_mean), len(delta.gain))
        return self.gain * get_namespace(delta).exp(self.step_sizes.gain * delta.gain @ cosines)

    def apply(self, delta: SpectrumDelta, x: Float[Array, "n target"]) -> Float[Array, "n source"]:
        """Map canonical target spectra."""
        alignment = self.get_alignment()
        x = alignment.convert(x) - self.target_mean
        curvature = 2 * x - x[:, self.neighbors[0]] - x[:, self.neighbors[1]]
        x = x + self.step_sizes.sharpening * delta.sharpening * curvature
        baseline = self.step_sizes.baseline * delta.baseline @ build_cosines(len(alignment.grid), len(delta.baseline))
        shift, stretch = self.get_geometry(delta)
        mapped = resample(x, shift + stretch * alignment.grid) * self.get_gains(delta) + self.source_mean + baseline
        return mapped if self.filter is None else self.filter(mapped)


class SpectrumContext(NamedTuple):
    """What all folds share.

    Attributes:
        target_offsets: With `source_offsets`, the part of the mean spectra that canonical rows have lost.
        unit_gain: The gain under which both sides have the same units.
        signal: None if no filter needs it.
        imputation: Estimates the source channels outside the target's range, or None if there are none.
    """

    alignment: ChannelAlignment
    target_offsets: Float[Array, "target"]
    source_offsets: Float[Array, "source"]
    unit_gain: Float[Array, ""]
    signal: SignalModel | None
    imputation: WienerFilter | None


def prepare_context(context: SpaceContext) -> SpectrumContext:
    """Choose the alignment, and return it for each fold."""
    target, source, problem = context.target, context.source, context.problem
    (x, weights), source_rows = _get_matching_rows(problem)
    alignment = select_alignment(target, source, x, weights, compute_summary(*source_rows, source.relative_means))
    is_partial = not alignment.coverage.all()
    signal = None
    if is_partial or problem.pair_weights is not None:
        signal = fit_signal_model(problem.source.x[problem.source.groups.any(1)])
    imputation = build_imputation_filter(signal, alignment.coverage) if signal and is_partial else None
    unit_gain = np.clip(target.scale / source.scale, TINY, 1 / TINY) if alignment.conversion is None else 1
    offsets = get_target_offsets(target, alignment), source.relative_means
    prepared = SpectrumContext(alignment, *offsets, np.float32(unit_gain), signal, imputation)
    return repeat_tree(prepared, len(context.fold_weights))


def build_starts(problem: Problem, key: Any) -> Params:
    """Return the gain and the shift that best align the sides' mean slopes and standard deviations."""
    context: SpectrumContext = problem.get_prepared("spectrum")
    (x, weights), (source_x, source_weights) = _get_matching_rows(problem)
    x = context.alignment.convert(x)
    target = compute_summary(x, weights, context.target_offsets)
    source = compute_summary(source_x, source_weights, context.source_offsets)
    gain, shift, _ = match_profiles(target, source, context.alignment)
    width = x.shape[1]
    distance = max(width // CHANNELS_PER_SHARPENING_STEP, 1)
    neighbors = np.int32((np.arange(width) + np.array([[-distance], [distance]])).clip(0, width - 1))
    means = normalize(weights) @ x, normalize(source_weights) @ source_x
    anchor = SpectrumMap(*means, gain, shift, neighbors, STEP_SIZES, context.imputation, context.alignment)
    return stack_trees([Params(anchor, ZERO_DELTA)])


def add_paired_filter(params: Params, problem: Problem) -> Params:
    """With pairs, filter the map, and filter the plain correction of their mean difference. Return the better."""
    if problem.paired_source_rows is None:
        return params
    context: SpectrumContext = problem.get_prepared("spectrum")
    xp, weights = get_namespace(problem.x, problem.weights), problem.active_pair_weights
    assert context.signal is not None
    refined: SpectrumMap = params.anchor._replace(filter=None)
    exponent = xp.round(xp.log(refined.gain / context.unit_gain) / np.float32(np.log(UNIT_BASE)))
    plain = refined._replace(gain=context.unit_gain * UNIT_BASE**exponent, shift=0 * refined.shift)

    options, errors = [], []
    for anchor, delta in [(refined, params.delta), (plain, ZERO_DELTA)]:
        residuals = anchor.apply(delta, problem.x[: len(problem.y)]) - problem.paired_source_rows
        bias = normalize(weights) @ residuals
        wiener_filter, error = fit_paired_filter(
            context.signal,
            residuals,
            problem.paired_source_rows,
            weights,
            context.alignment.coverage,
            lambda x: problem.source.model.predict_heads(x)[0],
        )
        options.append(Params(anchor._replace(source_mean=anchor.source_mean - bias, filter=wiener_filter), delta))
        errors.append(error * (weights @ (residuals - bias) ** 2 @ context.alignment.coverage))
    return index_tree(stack_trees(options), xp.argmin(xp.stack(errors)))


def describe_map(params: Params, target: TableEncoder, source: TableEncoder) -> Description:
    """Return the alignment, the shift, the stretch and the range of the gain."""
    grid, coverage, conversion = params.anchor.get_alignment()
    shift, stretch = map(float, params.anchor.get_geometry(params.delta))
    shift *= len(target.names) - 1
    units = target.scale / source.scale if conversion is None else 1
    gains = units / params.anchor.get_gains(params.delta).astype(float)
    low, high = (format_number(limit(gains[coverage > 0])) for limit in (np.min, np.max))
    sharpening = float(params.delta.sharpening)
    changes = {
        "transmittance instead of absorbance": isinstance(conversion, ToAbsorbance),
        "absorbance instead of transmittance": isinstance(conversion, ToTransmittance),
        "in reverse order": grid[0] > grid[-1],
        f"covering {coverage.sum():.0f} of the source's {len(coverage)} channels": not coverage.all(),
        f"shifted by {format_number(round(shift, 1))} channels": round(shift, 1) != 0,
        f"stretched by {format_number(round(100 * (stretch - 1), 1))} %": round(100 * (stretch - 1), 1) != 0,
        "blurred" if sharpening > 0 else "sharper": round(sharpening) != 0,
        f"with a gain of {low if low == high else f'{low} to {high}'} and another baseline": True,
    }
    facts = {"shift": shift, "stretch": stretch, "gain": gains.tolist(), "coverage": float(coverage.mean())}
    return Description(", ".join(text for text, applies in changes.items() if applies), facts=facts)


def check_channels(target: Any, source: Any) -> str | None:
    """Return why the space does not suit these encoders, or None."""
    if all(isinstance(side, TableEncoder) and side.shape[0] >= MIN_CHANNELS for side in (target, source)):
        return None
    return f"it needs two tables of at least {MIN_CHANNELS} ordered channels"


def _get_matching_rows(problem: Problem) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """Return each side's rows and weights: the pairs, or else all rows with the same class shares."""
    if problem.paired_source_rows is None:
        source = problem.source
        return (problem.x, problem.weights), (source.x, problem.match_class_shares(problem.weights, source.groups))
    weights = problem.active_pair_weights
    return (problem.x[: len(problem.y)], weights), (problem.paired_source_rows, weights)


SPECTRUM = Space(
    "spectrum",
    build_starts,
    apply_anchor,
    complexity=lambda problem: 3 + 2 * COSINE_COUNT,
    describe=describe_map,
    unfit=check_channels,
    promising=lambda target, source: source.is_ordered,
    settle=add_paired_filter,
    prepare=prepare_context,
    supports_numpy=True,
)
