"""Gross outliers: cells that a wide gap separates from the rest of their column.

A rule based on quantiles or the MAD flags the tail of every skewed column. A heavy tail has no gap that is many times
the range of all other values, whereas a sentinel such as -999 or a row in the wrong unit has.
"""

import numpy as np

MIN_ROW_COUNT = 20  # Fewer rows say too little about a column's range.
MAX_OUTLIER_SHARE = 0.02  # More rows than this, on one side of a column, are a real cluster.
MAX_SENTINEL_SHARE = 0.2
MIN_GAP = 10.0  # In multiples of the range of the other values.
MIN_SUSPECT_GAP = 1.0  # The same for a sentinel, and for the other cells of a row that has an outlier.
MIN_SHIFTED_COLUMNS = 3  # A row beyond MIN_SUSPECT_GAP in this many columns, and in half of all, is an outlier too.
SENTINELS = (-99999.0, -9999.0, -999.99, -999.9, -999.0, -99.0, 999.0, 9999.0, 99999.0)
COLUMN_BLOCK_SIZE = 64


def compute_outlier_bounds(x: np.ndarray) -> np.ndarray:
    """Compute the limits outside which a cell is a gross outlier.

    Args:
        x: Numeric columns of shape (n, d), with NaN for missing cells.

    Returns:
        The lower and upper limits, of shape (2, d). They are infinite for a column that is too short or mostly one
        value, unless it holds a sentinel.
    """
    blocks = [_find_core(x[:, start : start + COLUMN_BLOCK_SIZE]) for start in range(0, x.shape[1], COLUMN_BLOCK_SIZE)]
    low, high, has_spread = (np.concatenate(arrays) for arrays in zip(*blocks, strict=True))
    with np.errstate(over="ignore", invalid="ignore"):
        span = np.where(high > low, high - low, np.inf)
        is_suspect = (x < low - MIN_SUSPECT_GAP * span) | (x > high + MIN_SUSPECT_GAP * span)
        rows = np.flatnonzero(is_suspect.any(axis=1))
        bounds = np.empty((2, x.shape[1]))
        suspects = np.where(is_suspect[rows], x[rows], np.nan)
        is_gross = _find_gaps(suspects, low, high) & has_spread
        shifted_counts = (is_suspect[rows] & has_spread).sum(axis=1)
        is_bad_row = is_gross.any(axis=1) | (shifted_counts >= max(MIN_SHIFTED_COLUMNS, has_spread.sum() / 2))
        is_outlier = (is_suspect[rows] & has_spread & is_bad_row[:, None]) | np.isin(suspects, SENTINELS)

        # The limits are set from the remaining cells, so that all of those are inside.
        inliers = np.where(is_outlier, np.nan, suspects)
        low = np.fmin(low, np.fmin.reduce(inliers, initial=np.inf))
        high = np.fmax(high, np.fmax.reduce(inliers, initial=-np.inf))
        margin = np.where(has_spread & (high > low), MIN_GAP * (high - low), np.inf)
        nearest_below = np.where(is_outlier & (suspects < low), suspects, -np.inf).max(axis=0, initial=-np.inf)
        nearest_above = np.where(is_outlier & (suspects > high), suspects, np.inf).min(axis=0, initial=np.inf)
        bounds[0] = np.fmax(low - margin, low / 2 + nearest_below / 2)
        bounds[1] = np.fmin(high + margin, high / 2 + nearest_above / 2)
    return np.where(np.isnan(bounds), [[-np.inf], [np.inf]], bounds)


def _find_core(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each column's range without sentinels and extreme cells, and whether its quartiles differ."""
    values = np.array(x.T, np.float64, order="C")
    is_sentinel = np.isin(values, SENTINELS)
    is_sentinel &= (is_sentinel.mean(axis=1) <= MAX_SENTINEL_SHARE)[:, None]
    values[is_sentinel] = np.nan
    values.sort(axis=1)
    counts = (~np.isnan(values)).sum(axis=1)
    trimmed = np.ceil(MAX_OUTLIER_SHARE * counts).astype(int)
    ranks = np.stack([trimmed, counts // 4, 3 * counts // 4, counts - 1 - trimmed], axis=1).clip(0, len(x) - 1)
    low, lower_quartile, upper_quartile, high = np.take_along_axis(values, ranks, axis=1).T
    is_long = counts + is_sentinel.sum(axis=1) >= MIN_ROW_COUNT
    return np.where(is_long, low, np.nan), np.where(is_long, high, np.nan), is_long & (lower_quartile < upper_quartile)


def _find_gaps(suspects: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Mark the `suspects` (NaN elsewhere) that lie beyond a gap of MIN_GAP times the range of all nearer cells."""
    span = high - low
    is_gross = np.zeros(suspects.shape, bool)
    for distance in (suspects - high, low - suspects):
        ordered = np.sort(np.where(distance > 0, distance, np.inf), axis=0)
        nearer = np.concatenate([np.zeros_like(ordered[:1]), ordered[:-1]])
        starts = np.where(ordered - nearer > MIN_GAP * (span + nearer), ordered, np.inf)
        is_gross |= distance >= starts.min(axis=0, initial=np.inf)
    return is_gross
