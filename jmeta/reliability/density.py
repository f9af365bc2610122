"""Fitting a `RowDensity`, and scoring each row by a density that was fitted without it."""

import numpy as np
from jaxtyping import Float

from jmeta.arrays import TINY, compute_principal_axes, normalize_rows
from jmeta.features.aggregation import GROUP_SIZE
from jmeta.features.base import RELATIVE_RESOLUTION
from jmeta.prediction.novelty import RowDensity
from jmeta.reliability.rows import ColumnLayout, FittedRows

PRIOR_VARIATION = 0.5  # A column's standard deviation is at least its mean times this, over the squared row count.
MIN_SIDE_SHARE = 0.25  # The spread on one side of a skewed column is at least this share of that on both.
SPARSE_COLUMN_INFLATION = 2.0  # Of the spread of a column in which a single row has nearly all the variance.
CONSTANT_COLUMN_SCALE = 2.0  # Times its mean, or the largest standard deviation of any column.
MIN_SCALE = 1e-20  # Its inverse, times any canonical value, is finite in float32.
MAX_DEVIATION = 4.0
MIN_AXIS_ROWS = 48
MAX_AXIS_WIDTH = 1024
MAX_AXIS_COUNT = 32
ROWS_PER_AXIS = 4
MIN_RESIDUAL_VARIANCE = 0.05
MAGNITUDE_FLOOR = 0.5  # In columns.
FOLD_COUNT = 3
MIN_CALIBRATION_ROWS = 4
MIN_SPLIT_ROWS = 192  # With this many rows, half fit the density and the other half calibrate it.


def fit_scored_density(rows: FittedRows, layout: ColumnLayout) -> tuple[RowDensity, Float[np.ndarray, "scores n"]]:
    """Return a density, and held-out scores of the rows or of half of them. Very few rows have none."""
    row_count = len(rows.x)
    has_axes = row_count >= MIN_AXIS_ROWS and rows.x.shape[1] <= MAX_AXIS_WIDTH
    if row_count >= MIN_SPLIT_ROWS:
        return score_held_out(rows.take(slice(row_count // 2)), rows.x[row_count // 2 :], layout, has_axes)
    density = fit_density(rows, layout, has_axes)
    if row_count < MIN_CALIBRATION_ROWS:
        return density, density.score_rows(rows.x)[:, :0]
    folds = np.arange(row_count) % FOLD_COUNT
    scores = [
        score_held_out(rows.take(folds != fold), rows.x[folds == fold], layout, has_axes)[1]
        for fold in range(FOLD_COUNT)
    ]
    return density, np.concatenate(scores, axis=1)


def score_held_out(
    rows: FittedRows, held_out: np.ndarray, layout: ColumnLayout, has_axes: bool
) -> tuple[RowDensity, Float[np.ndarray, "scores n"]]:
    """Return the density of `rows`, and the scores that `held_out` would have as new rows."""
    if layout.is_text:  # A new text keeps only the words that the fitted texts have.
        held_out = normalize_rows(held_out * rows.x.any(0))
    density = fit_density(rows, layout, has_axes)
    return density, density.score_rows(held_out)


def fit_density(rows: FittedRows, layout: ColumnLayout, has_axes: bool) -> RowDensity:
    """Return the density of `rows`. It holds only averages over rows."""
    x = rows.x.astype(float)
    roots = np.sqrt(np.abs(x - layout.origin))
    if layout.numeric is None:
        # The mean of a column that few rows use, such as a rare word's, would disclose those rows.
        x = np.where(np.count_nonzero(roots, axis=0) >= min(GROUP_SIZE, len(x)), x, layout.origin)
        mean = x.mean(0)
        std, upper, lower = _fit_shared_scales(rows.x - mean, roots.mean() ** 2)
        magnitude_gain = np.full(x.shape[1], 1 / (roots.mean() or 1))
        is_numeric = np.ones(x.shape[1], bool)
    else:
        mean = x.mean(0)
        is_numeric = np.zeros(x.shape[1], bool)
        is_numeric[list(layout.numeric.values())] = True
        std, upper, lower = _fit_column_scales(x - mean, np.abs(mean - layout.origin), (~rows.missing).sum(0))
        std = np.where(is_numeric, std, layout.indicator_step / 2)
        upper, lower = np.where(is_numeric, [upper, lower], np.inf)
        magnitude_gain = is_numeric / np.maximum(roots.mean(0), np.sqrt(std) / 2)

    gain, max_deviation, axes = 1 / std, MAX_DEVIATION, np.zeros((x.shape[1], 0))
    if has_axes:
        axes, residual_std = _fit_axes(((x - mean) * gain).clip(-MAX_DEVIATION, MAX_DEVIATION).astype(np.float32))
        gain, max_deviation = gain / residual_std, MAX_DEVIATION / residual_std
    numeric_count = max(int(is_numeric.sum()), 1)
    return RowDensity(
        mean=mean.astype(np.float32),
        upper_gain=(1 / upper).astype(np.float32),
        lower_gain=(1 / lower).astype(np.float32),
        gain=gain.astype(np.float32),
        max_deviation=max_deviation,
        axes=axes.astype(np.float32),
        origin=layout.origin,
        magnitude_weights=(magnitude_gain / numeric_count).astype(np.float32),
        magnitude_floor=MAGNITUDE_FLOOR / numeric_count,
    )


def _fit_column_scales(deviations: np.ndarray, sizes: np.ndarray, counts: np.ndarray) -> list[np.ndarray]:
    """Return each column's standard deviation, and its upper and lower spread: L4 norms, which follow a heavy tail."""
    counts = counts.clip(1)
    squares = deviations * deviations
    powers = squares * squares
    variance, fourth_moment = squares.sum(0) / counts, powers.sum(0) / counts
    upper_moment = (powers * (deviations > 0)).sum(0) / counts
    std = np.sqrt(variance)
    is_constant = std <= RELATIVE_RESOLUTION * sizes + MIN_SCALE
    floor = np.where(
        is_constant, CONSTANT_COLUMN_SCALE * np.maximum(sizes, std.max()), PRIOR_VARIATION * sizes / counts**2
    )
    floor = np.where(is_constant & (floor <= MIN_SCALE), 1, floor)
    concentration = fourth_moment / np.where(is_constant, np.inf, counts * variance**2)
    sides = np.maximum([upper_moment, fourth_moment - upper_moment], MIN_SIDE_SHARE**4 * fourth_moment) ** 0.25
    return [np.hypot(std, floor), *np.hypot(sides * (1 + SPARSE_COLUMN_INFLATION * concentration), floor)]


def _fit_shared_scales(deviations: np.ndarray, size: float) -> list[np.ndarray]:
    """Return the same three scales, pooled over all values."""
    squares = deviations * deviations
    floor = PRIOR_VARIATION * (size or 1) / len(deviations) ** 2
    spread = np.hypot(np.vecdot(squares, squares).mean(keepdims=True) ** 0.25 / squares.shape[1] ** 0.25, floor)
    return [np.hypot(np.sqrt([squares.mean()]), floor), spread, spread]


def _fit_axes(standardized: np.ndarray) -> tuple[np.ndarray, float]:
    """Return `RowDensity.axes` and the noise level of probabilistic PCA (Tipping & Bishop 1999)."""
    row_count, width = standardized.shape
    count = min(MAX_AXIS_COUNT, row_count // ROWS_PER_AXIS, width)
    axes = compute_principal_axes(standardized, np.ones(row_count, np.float32), count)
    variances = np.square(standardized @ axes).mean(0)
    noise = max(float(np.square(standardized).sum() / row_count - variances.sum()) / width, MIN_RESIDUAL_VARIANCE)
    return axes * np.sqrt(variances / (variances + noise + TINY)), noise**0.5
