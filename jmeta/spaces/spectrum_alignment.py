"""The discrete differences between two instruments: their wavelength axes, and transmittance against absorbance."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jmeta.arrays import TINY, Array, compute_moments, get_namespace, normalize
from jmeta.control import vmap
from jmeta.inputs.tables import TableEncoder

MIN_CHANNELS = 8
SHIFTS = np.linspace(-1, 1, 65, dtype=np.float32) ** 3 / 16  # As shares of the range, densest near zero.
CHANNELS_PER_SLOPE_STEP = 100
SLOPE_WEIGHT = 1 / 20
STD_WEIGHT = 1 / 4
ALTERNATIVE_HANDICAP = 2.0  # Another axis or scale must fit this many times better than the one that names suggest.
MAX_ABSORBANCE = 10.0
MIN_TRANSMITTANCE_SHARE = 1e-6  # Of the largest mean transmittance.
NANOMETERS_PER_MICROMETER = 1e3
NANOMETERS_PER_CENTIMETER = 1e7


class ToAbsorbance(NamedTuple):
    """-gain * log10(x * scale + mean), of at least `floor`. A factor of 100 for percent becomes a baseline."""

    mean: Float[Array, "target"]
    scale: Float[Array, ""]
    gain: Float[Array, ""]
    floor: Float[Array, ""]

    def __call__(self, x: Float[Array, "n target"]) -> Float[Array, "n target"]:
        xp = get_namespace(x, self)
        return -self.gain * xp.log10(xp.maximum(x * self.scale + self.mean, self.floor))


class ToTransmittance(NamedTuple):
    """gain * 10 ** -(x * scale + mean), with the exponent limited to ±`limit`."""

    mean: Float[Array, "target"]
    scale: Float[Array, ""]
    gain: Float[Array, ""]
    limit: Float[Array, ""]

    def __call__(self, x: Float[Array, "n target"]) -> Float[Array, "n target"]:
        return self.gain * 10 ** -(x * self.scale + self.mean).clip(-self.limit, self.limit)


class ChannelAlignment(NamedTuple):
    """How to read the target's spectra on the source's channels.

    Attributes:
        grid: Each source channel's position along the target's channels, from -0.5 to 0.5.
        coverage: One for the source channels inside the target's range, and zero for the others.
        conversion: From canonical target rows to the source's canonical scale, or None.
    """

    grid: Float[Array, "source"]
    coverage: Float[Array, "source"]
    conversion: ToAbsorbance | ToTransmittance | None

    def convert(self, x: Float[Array, "n target"]) -> Float[Array, "n target"]:
        """Apply `conversion`, if there is one."""
        return x if self.conversion is None else self.conversion(x)


class ProfileMatch(NamedTuple):
    """The gain and shift that best align two sides' spectra, and the share of the source's profile that they miss."""

    gain: Float[Array, ""]
    shift: Float[Array, ""]
    error: Float[Array, ""]


def build_even_grid(channel_count: int) -> np.ndarray:
    """Return the grid under which both sides cover the same range."""
    return np.linspace(-0.5, 0.5, channel_count, dtype=np.float32)


def resample(x: Float[Array, "n target"], grid: Float[Array, "source"]) -> Float[Array, "n source"]:
    """Interpolate linearly at `grid`, which runs from -0.5 at the first channel to 0.5 at the last."""
    xp = get_namespace(x, grid)
    positions = xp.clip(0.5 + grid, 0, 1) * (x.shape[1] - 1)
    lower = xp.minimum(xp.floor(xp.nan_to_num(positions)), x.shape[1] - 2)
    indices, x = lower.astype(np.int32), xp.asarray(x).T
    return (x[indices] + (positions - lower)[:, None] * (x[indices + 1] - x[indices])).T


def match_profiles(
    target: Float[Array, "2 target"], source: Float[Array, "2 source"], alignment: ChannelAlignment
) -> ProfileMatch:
    """Align the slopes of the sides' mean spectra and their standard deviations, which are the two rows of each."""
    xp, (grid, coverage, _) = get_namespace(target, source, alignment), alignment
    before, after = _compute_profile(resample(target, grid), coverage), _compute_profile(source, coverage)
    gain = xp.sqrt(((after**2).mean() + TINY) / ((before**2).mean() + TINY))
    shifts, even_grid = xp.asarray(SHIFTS), build_even_grid(len(grid))
    errors = vmap(lambda shift: ((gain * resample(before, even_grid + shift) - after) ** 2).sum(), shifts)
    shift = shifts[errors.argmin()] * (grid[-1] - grid[0]) / coverage.mean()
    return ProfileMatch(gain, shift, errors.min() / ((after**2).sum() + TINY))


def compute_summary(x: Float[Array, "n d"], weights: Float[Array, "n"], offsets: Array) -> Float[Array, "2 d"]:
    """Return the mean spectrum plus `offsets`, and the standard deviations."""
    mean, variance = compute_moments(x, weights)
    xp = get_namespace(mean, offsets)
    return xp.stack([mean + offsets, xp.sqrt(variance)])


def get_target_offsets(target: TableEncoder, alignment: ChannelAlignment) -> np.ndarray:
    """Return the part of the mean spectrum that rows lack after `alignment.convert`."""
    return target.relative_means * np.float32(alignment.conversion is None)


def select_alignment(
    target: TableEncoder, source: TableEncoder, x: np.ndarray, weights: np.ndarray, source_summary: np.ndarray
) -> ChannelAlignment:
    """Return the axis and conversion under which the weighted canonical rows `x` best match `source_summary`."""
    options = [
        ChannelAlignment(*axis, conversion)
        for axis in _list_axes(target, source)
        for conversion in _list_conversions(target, source)
    ]

    def compute_error(alignment: ChannelAlignment) -> float:
        summary = compute_summary(alignment.convert(x), weights, get_target_offsets(target, alignment))
        error = float(match_profiles(summary, source_summary, alignment).error)
        is_inverted = alignment.conversion is not None
        is_other_axis = alignment.grid is not options[0].grid
        return np.nan_to_num(error, nan=np.inf) * ALTERNATIVE_HANDICAP ** (is_inverted + is_other_axis)

    return min(options, key=compute_error)


def _list_axes(target: TableEncoder, source: TableEncoder) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each plausible grid with its coverage, the likeliest first."""
    given, expected = target.channel_positions, source.channel_positions
    if given is not None and expected is not None:
        if (axis := _locate_channels(given, expected)) is not None:
            yield axis
            return
        factors = NANOMETERS_PER_MICROMETER ** np.array([-1.0, 1.0])
        wavenumber_factors = NANOMETERS_PER_CENTIMETER / np.array([1, NANOMETERS_PER_MICROMETER])
        converted = [*np.outer(factors, given), *np.outer(wavenumber_factors, 1 / given.clip(TINY))]
        yield from filter(None, (_locate_channels(positions, expected) for positions in converted))
    grid = build_even_grid(source.shape[0])
    yield grid, np.ones_like(grid)
    yield -grid, np.ones_like(grid)


def _locate_channels(given: np.ndarray, expected: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the grid and coverage of the wavelengths `expected` among `given`, or None if they hardly overlap."""
    order = np.argsort(given)
    ascending = given[order]
    # A channel within one step of the range takes the nearest value.
    is_covered = (expected >= 2 * ascending[0] - ascending[1]) & (expected <= 2 * ascending[-1] - ascending[-2])
    if is_covered.sum() < MIN_CHANNELS:
        return None
    grid = np.interp(expected, ascending, build_even_grid(len(given))[order])
    return grid.astype(np.float32), is_covered.astype(np.float32)


def _list_conversions(target: TableEncoder, source: TableEncoder) -> Iterator[ToAbsorbance | ToTransmittance | None]:
    yield None
    if max(np.abs(target.mean).max(), target.scale, 1 / source.scale) ** 2 >= np.finfo(np.float32).max:
        return
    units = target.mean.astype(np.float32), np.float32(target.scale), np.float32(1 / source.scale)
    if np.median(target.mean) > 0:
        yield ToAbsorbance(*units, np.float32(MIN_TRANSMITTANCE_SHARE * target.mean.max()))
    if np.median(source.mean) > 0 and np.abs(target.mean).max() < MAX_ABSORBANCE:
        yield ToTransmittance(*units, np.float32(MAX_ABSORBANCE))


def _compute_profile(summary: Float[Array, "2 d"], coverage: Float[Array, "d"]) -> Float[Array, "2 d"]:
    """Return the mean spectrum's slope, which a baseline hardly changes, and the standard deviation."""
    xp, (mean, std) = get_namespace(summary, coverage), summary
    step = max(len(mean) // CHANNELS_PER_SLOPE_STEP, 1)
    padded = xp.pad(mean, step, "reflect", reflect_type="odd")
    slope = SLOPE_WEIGHT * (padded[2 * step :] - padded[: -2 * step]) * len(mean) / step
    return coverage * xp.stack([slope - normalize(coverage) @ slope, STD_WEIGHT * std])
