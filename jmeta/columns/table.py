"""Whole columns in the user's units, recovered from canonical rows."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

FLOAT32_TOLERANCE = 4e-7  # Relative rounding error of a value that was encoded as float32.
MAX_CODE_COUNT = 64  # Integer columns with more distinct values are never read as codes.
MAX_DISCRETE_COUNT = 12  # The same limit for columns with fractional values.
MIN_ROWS_PER_CODE = 2
MIN_LATTICE_VALUES = 5  # Fewer distinct values define a lattice only if they repeat.
LATTICE_TOLERANCE = 0.02  # In steps.
MIN_LATTICE_SHARE = 0.9
FLOAT64_TOLERANCE = 1e-12
TINY_FLOAT64 = 1e-300  # It prevents a division by zero in the user's units, which may be of any size.
HUGE_FLOAT64 = 1e300


class Column(NamedTuple):
    """One column of a table.

    Attributes:
        name: The user's name for the column.
        features: The canonical features that encode it.
        levels: The categories, or None for a numeric column.
    """

    name: str
    features: slice
    levels: tuple[str, ...] | None = None


class Lattice(NamedTuple):
    """The evenly spaced values `origin + step * k`. A step of 0 means that the column has no lattice."""

    step: float = 0.0
    origin: float = 0.0


class Table:
    """The rows of one side, indexed by distinct value.

    The distinct values of all columns are concatenated in `values`, so that a statistic of every column is one array
    operation. The values of a categorical column are its level indices.

    Attributes:
        columns: The columns.
        x: Canonical rows, with 0 for missing cells.
        feature_columns: The column of each feature.
        mean: The encoder's mean of each feature.
        scale: The encoder's scale.
        cells: (rows, columns) values in the user's units, with NaN for missing cells.
        values: The sorted distinct values of each column, concatenated.
        offsets: Column `c` owns `values[offsets[c]:offsets[c + 1]]`.
        owners: The column of each entry of `values`.
        codes: (rows, columns) indices into `values`, with `len(values)` for missing cells.
    """

    def __init__(
        self, columns: list[Column], x: np.ndarray, missing: np.ndarray, mean: np.ndarray, scale: float
    ) -> None:
        self.columns = columns
        self.x = np.where(missing, 0, x).astype(np.float64)
        self.mean = np.asarray(mean, np.float64)
        self.scale = float(scale)
        self.first_features = np.array([column.features.start for column in columns])
        self.is_categorical = np.array([column.levels is not None for column in columns])
        widths = [column.features.stop - column.features.start for column in columns]
        self.feature_columns = np.repeat(np.arange(len(columns)), widths)
        self.cells = self._decode_cells(missing)
        self.is_integer = ~self.is_categorical & ~(np.abs(self.cells - self.cells.round()) > 0).any(0)

        distinct_values = []
        codes = np.zeros(self.cells.shape[::-1], np.intp)
        for index, (column, cells) in enumerate(zip(columns, np.ascontiguousarray(self.cells.T), strict=True)):
            values = np.arange(len(column.levels)) if column.levels else np.unique(cells[~np.isnan(cells)])
            distinct_values.append(values if len(values) else np.zeros(1))
            codes[index] = np.searchsorted(values, cells)
        self.value_counts = np.array([len(values) for values in distinct_values])
        self.values = np.concatenate(distinct_values, dtype=np.float64)
        self.offsets = np.append(0, self.value_counts.cumsum())
        self.owners = np.repeat(np.arange(len(columns)), self.value_counts)
        self.is_observed = ~np.isnan(self.cells)
        self.codes = np.where(self.is_observed, codes.T + self.offsets[:-1], len(self.values))
        self._lattices: dict[int, Lattice] = {}

    def _decode_cells(self, missing: np.ndarray) -> np.ndarray:
        deviations = self.x[:, self.first_features] * self.scale
        cells = deviations + self.mean[self.first_features]
        tolerance = FLOAT32_TOLERANCE * np.abs(deviations) + FLOAT64_TOLERANCE * np.abs(cells)
        is_whole = np.abs(cells - cells.round()) <= tolerance
        cells = np.where(is_whole, cells.round(), cells)
        for index in np.flatnonzero(self.is_categorical):
            features = self.columns[index].features
            indicators = self.x[:, features] * self.scale + self.mean[features]
            cells[:, index] = np.where(indicators.max(1) > 0.5, indicators.argmax(1), np.nan)
        return np.where(missing[:, self.first_features], np.nan, cells)

    @cached_property
    def counts(self) -> np.ndarray:
        """The number of rows that hold each entry of `values`."""
        return np.bincount(self.codes.ravel(), minlength=len(self.values) + 1)[:-1]

    @cached_property
    def is_discrete(self) -> np.ndarray:
        """Whether each column can be matched level by level."""
        limit = np.where(self.is_integer, MAX_CODE_COUNT, MAX_DISCRETE_COUNT)
        has_ties = self.value_counts * np.where(self.is_integer, 1, MIN_ROWS_PER_CODE) <= self.is_observed.sum(0)
        return self.is_categorical | ((self.value_counts <= limit) & has_ties)

    @cached_property
    def zero_is_missing(self) -> np.ndarray:
        """Whether a canonical 0, which is the mean, can only be a missing cell in each column."""
        means = self.mean[self.first_features]
        is_round = np.array([float(f"{mean:.5g}") == mean for mean in means.tolist()])
        is_value = ((self.x[:, self.first_features] == 0) & self.is_observed).any(0)
        return np.where(self.is_categorical, self.value_counts > 1, ~(is_round | is_value))

    @cached_property
    def feature_correlations(self) -> tuple[np.ndarray, np.ndarray]:
        """The uncentered correlations and root mean squares of the canonical features."""
        spreads = np.sqrt(np.mean(self.x**2, axis=0))
        standardized = (self.x / np.where(spreads > 0, spreads, 1)).astype(np.float32)
        return standardized.T @ standardized / len(self.x), spreads

    def find_codes(self, cells: np.ndarray) -> np.ndarray:
        """Return the `codes` of other rows, with the nearest value in place of an unseen one."""
        codes = np.zeros(cells.shape, np.intp)
        for column, column_cells in enumerate(cells.T):
            values = self.values[self.get_span(column)]
            codes[:, column] = self.offsets[column] + np.searchsorted((values[1:] + values[:-1]) / 2, column_cells)
        return np.where(np.isnan(cells), len(self.values), codes)

    def get_span(self, column: int) -> slice:
        """Return the entries of `values` that belong to `column`."""
        return slice(self.offsets[column], self.offsets[column + 1])

    def get_level_names(self, column: int) -> tuple[str, ...]:
        """Return the categories of `column`, or its distinct values as text."""
        return self.columns[column].levels or tuple(f"{value:.6g}" for value in self.values[self.get_span(column)])

    def find_lattice(self, column: int) -> Lattice:
        """Return the coarsest lattice that holds nearly all values of a numeric `column`."""
        if column not in self._lattices:
            span = self.get_span(column)
            self._lattices[column] = _find_lattice(self.values[span], self.counts[span])
        return self._lattices[column]


def _find_lattice(values: np.ndarray, counts: np.ndarray) -> Lattice:
    if len(values) < 2 or (len(values) < MIN_LATTICE_VALUES and counts.sum() < MIN_LATTICE_VALUES * len(values)):
        return Lattice()
    gaps = np.sort(np.diff(values))
    origin = values[counts.argmax()]
    for step in dict.fromkeys(gaps[[len(gaps) // 2, len(gaps) // 8, 0]].tolist()):
        step = gaps[np.abs(gaps / step - 1) < LATTICE_TOLERANCE].mean()
        positions = (values - origin) / step
        indices = positions.round()
        is_member = np.abs(positions - indices) < LATTICE_TOLERANCE
        # A dominant value lies on any lattice through it, so the distinct values must agree too.
        if (
            counts @ is_member >= MIN_LATTICE_SHARE * counts.sum()
            and is_member.mean() > 0.5
            and indices[is_member].any()
        ):
            indices, positions = indices[is_member], positions[is_member]
            return Lattice(float(step * (positions @ indices) / (indices @ indices)), float(origin))
    return Lattice()
