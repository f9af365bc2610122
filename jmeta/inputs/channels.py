"""Spectral channels: long runs of columns that are named by wavelength or index."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

MIN_CHANNEL_COUNT = 20
MIN_WAVELENGTH = 100  # In nm or 1/cm. Smaller numbers in names are more often indices, days or ages.
YEAR_RANGE = (1700, 2200)
ROUGHNESS_LAG = 8
MAX_PROBE_ROW_COUNT = 256
MIN_CORRELATION_ROW_COUNT = 8
MIN_NEIGHBOR_CORRELATION = 0.9
# Squared differences at lag 1, relative to those at ROUGHNESS_LAG: 1 for independent columns, 1/8 for a random walk,
# and 1/64 for a differentiable curve. Names that look like wavelengths allow for more noise.
MAX_ROUGHNESS = 0.06
MAX_NOISY_ROUGHNESS = 0.5

_CHANNEL_NAME = re.compile(r"(\D*)(\d+(?:[.,]\d+)?)(\D*(?:-1)?[)\]]?)")


def find_channel_runs(names: Sequence[str]) -> list[tuple[list[int], np.ndarray]]:
    """Find the long runs of names that differ only in a number which rises or falls throughout.

    Returns:
        For each run, its indices into `names` and the number in each name.
    """
    groups: defaultdict[tuple[str, str], dict[int, float]] = defaultdict(dict)
    for index, name in enumerate(names):
        if match := _CHANNEL_NAME.fullmatch(name.strip()):
            groups[match[1], match[3]][index] = float(match[2].replace(",", "."))
    runs = [(list(group), np.array(list(group.values()))) for group in groups.values()]
    return [
        (indices, positions)
        for indices, positions in runs
        if len(indices) >= MIN_CHANNEL_COUNT and abs(np.sign(np.diff(positions)).sum()) == len(indices) - 1
    ]


def parse_channel_positions(names: Sequence[str]) -> np.ndarray | None:
    """Return the wavelength in each of `names`, or None unless they form one run that is more than an index."""
    match find_channel_runs(names):
        case [(indices, positions)] if len(indices) == len(names):
            is_index = positions.min() in (0, 1) and (np.abs(np.diff(positions)) == 1).all()
            return None if is_index else positions
    return None


def is_spectrum(x: np.ndarray, positions: np.ndarray) -> bool:
    """Return whether the rows of `x` are smooth curves over the channels at `positions`."""
    is_in_year_range = YEAR_RANGE[0] <= positions.min() and positions.max() <= YEAR_RANGE[1]
    if is_in_year_range and (np.abs(np.diff(positions)) == 1).all():
        return False
    x = x[:: len(x) // MAX_PROBE_ROW_COUNT + 1]
    x = x[np.isfinite(x).all(axis=1)]
    if not x.any():
        return False
    x = x / np.abs(x).max()
    near, far = (np.square(x[:, lag:] - x[:, :-lag]).sum(axis=0) for lag in (1, ROUGHNESS_LAG))
    limit = MAX_NOISY_ROUGHNESS if positions.min() >= MIN_WAVELENGTH else MAX_ROUGHNESS
    # The median tolerates noisy channels at the ends. The mean detects unrelated columns of very different sizes.
    if np.median(near) >= limit * np.median(far) or near.mean() >= MAX_NOISY_ROUGHNESS * far.mean():
        return False
    return len(x) < MIN_CORRELATION_ROW_COUNT or _compute_neighbor_correlation(x) > MIN_NEIGHBOR_CORRELATION


def _compute_neighbor_correlation(x: np.ndarray) -> float:
    """Return the median correlation between adjacent columns."""
    centered = x - x.mean(axis=0)
    unit = centered / np.linalg.norm(centered, axis=0).clip(np.finfo(float).tiny)
    return float(np.median((unit[:, 1:] * unit[:, :-1]).sum(axis=0)))
