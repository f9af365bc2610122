"""Weighted marginal statistics of every column of a table."""

from functools import cached_property

import numpy as np
from scipy import special

from jmeta.arrays import TINY
from jmeta.columns.table import Table

QUANTILE_COUNT = 24
TAIL_ANGLE = 0.08  # Quantile bins are even in arcsin(sqrt(p)), and exclude this much of it in each tail.
MIN_CURVE_VALUE_COUNT = 10  # With fewer distinct values, a curve cannot be told from a recoding.
MIN_RELATIVE_SLOPE = 0.25  # Floor of the quantile function's slope, in standard deviations for each radian.
FLAT_TOLERANCE = 1e-6  # In standard deviations. Quantiles that differ by less hold only rounding error.
SLOPE_WINDOW = 2  # Bins on each side of the finite difference.
MIN_SQUARED_SLOPE = 1e-200
TRANSFORMS = {"identity": np.positive, "log": np.log, "log1p": np.log1p, "sqrt": np.sqrt}
INVERSES = {"identity": np.positive, "log": np.exp, "log1p": np.expm1, "sqrt": np.square}

_ANGLES = np.linspace(TAIL_ANGLE, np.pi / 2 - TAIL_ANGLE, QUANTILE_COUNT + 1)
_BIN_EDGES = np.sin(_ANGLES) ** 2


class Marginals:
    """The distribution of each column under one weighting of the rows.

    Attributes:
        table: The rows.
        weights: The weight of each row.
        row_count: The effective number of rows.
        row_counts: The effective number of observed cells in each column.
        frequencies: The share of each entry of `table.values` within its column.
        mean: The mean of each column.
        spread: The standard deviation of each column, and 0 for a constant one.
    """

    def __init__(self, table: Table, weights: np.ndarray) -> None:
        self.table = table
        self.weights = weights / weights.sum()
        self.row_count = float(1 / (self.weights @ self.weights))
        self.observed_shares = self.weights @ table.is_observed
        self.row_counts = np.maximum(self.row_count * self.observed_shares, 1)
        cell_weights = np.repeat(self.weights, len(table.columns))
        masses = np.bincount(table.codes.ravel(), cell_weights, len(table.values) + 1)[:-1]
        masses[table.offsets[:-1][self.observed_shares == 0]] = 1
        self.frequencies = masses / self.sum_columns(masses)[table.owners]
        self.mean, self.spread = self._compute_moments(table.values)
        self._quantiles: dict[str, np.ndarray] = {}

    def sum_columns(self, entries: np.ndarray) -> np.ndarray:
        """Sum an array that is aligned with `table.values` within each column."""
        return np.add.reduceat(entries, self.table.offsets[:-1])

    def _compute_moments(self, entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean = self.sum_columns(self.frequencies * entries)
        spread = np.sqrt(self.sum_columns(self.frequencies * (entries - mean[self.table.owners]) ** 2))
        return mean, np.where(self.sum_columns((self.frequencies > 0).astype(int)) > 1, spread, 0)

    def _standardize(self, entries: np.ndarray) -> np.ndarray:
        mean, spread = self._compute_moments(entries)
        return (entries - mean[self.table.owners]) / np.where(spread > 0, spread, np.inf)[self.table.owners]

    @cached_property
    def _cumulative_frequencies(self) -> np.ndarray:
        """The distribution function of each column, plus the column's index."""
        return np.append(0, self.frequencies.cumsum())

    def compute_scores(self, use_ranks: bool) -> np.ndarray:
        """Return the standardized value, or the normal score, of each entry of `table.values`."""
        if not use_ranks:
            return self._standardize(self.table.values)
        midpoints = self._cumulative_frequencies[1:] - self.frequencies / 2 - self.table.owners
        return self._standardize(special.ndtri(midpoints.clip(_BIN_EDGES[0], _BIN_EDGES[-1])))

    def supports_transform(self, name: str) -> np.ndarray:
        """Return whether each column lies in the domain of `TRANSFORMS[name]`."""
        table = self.table
        if name == "identity":
            return ~table.is_categorical
        minimum = table.values[table.offsets[:-1]]
        is_in_domain = minimum > 0 if name == "log" else minimum >= 0
        return ~table.is_categorical & is_in_domain & (table.value_counts >= MIN_CURVE_VALUE_COUNT)

    def compute_quantiles(self, name: str) -> np.ndarray:
        """Return (columns, `QUANTILE_COUNT`) means of the transformed values within quantile bins.

        Bin means change continuously with the frequencies of tied values, which point quantiles do not.
        """
        if name not in self._quantiles:
            table = self.table
            entries = TRANSFORMS[name](np.where(self.supports_transform(name)[table.owners], table.values, 1.0))
            mean, spread = self._compute_moments(entries)
            integral = np.append(0, (self._standardize(entries) * self.frequencies).cumsum())
            edges = np.arange(len(mean))[:, None] + _BIN_EDGES
            bin_means = np.diff(np.interp(edges, self._cumulative_frequencies, integral)) / np.diff(_BIN_EDGES)
            is_flat = np.ptp(bin_means, axis=1, keepdims=True) < FLAT_TOLERANCE
            bin_means = np.where(is_flat, bin_means[:, :1], bin_means)
            self._quantiles[name] = mean[:, None] + spread[:, None] * bin_means
        return self._quantiles[name]

    def compute_quantile_weights(self, name: str) -> np.ndarray:
        """Return weights that turn squared quantile residuals into a mean squared error in arcsin(sqrt(p)).

        On that scale every sample quantile has the variance 1 / (4 * row_count), whatever the distribution.
        """
        quantiles = self.compute_quantiles(name)
        bins = np.arange(QUANTILE_COUNT)
        lower = np.maximum(bins - SLOPE_WINDOW, 0)
        upper = np.minimum(bins + SLOPE_WINDOW, QUANTILE_COUNT - 1)
        slopes = (quantiles[:, upper] - quantiles[:, lower]) / (_ANGLES[upper] - _ANGLES[lower])
        spread = np.maximum(quantiles.std(1), self.spread if name == "identity" else 0)
        spread = np.where(self.spread > 0, spread, 1)
        return 1 / (QUANTILE_COUNT * (slopes**2 + (MIN_RELATIVE_SLOPE * spread[:, None]) ** 2 + MIN_SQUARED_SLOPE))

    @cached_property
    def tie_rates(self) -> np.ndarray:
        """An unbiased estimate of the probability that two rows hold the same value, for each column."""
        self_pairs = (self.weights**2 @ self.table.is_observed) / np.maximum(self.observed_shares, TINY) ** 2
        return np.maximum(self.sum_columns(self.frequencies**2) - self_pairs, 0) / np.maximum(1 - self_pairs, TINY)
