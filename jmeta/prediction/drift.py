"""Drift of a table's numeric columns. A change of units shifts the mean logarithm of a column's absolute values."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

MIN_DRIFT_ROWS = 5
MAX_DRIFT_ROWS = 1024  # Evenly spaced rows of a larger input are enough for a mean.


class DriftDetector(NamedTuple):
    """The expected mean log magnitude of each numeric column.

    Attributes:
        names: The columns.
        features: Their indices in a canonical row.
        origin: The canonical value of zero in each.
        tolerance: The shift of the mean that other class shares and the error of `center` can explain.
        sampling_margin: Divided by the root of the number of new values, it is added to `tolerance`.
    """

    names: tuple[str, ...]
    features: Int[np.ndarray, "columns"]
    origin: Float[np.ndarray, "columns"]
    center: Float[np.ndarray, "columns"]
    tolerance: Float[np.ndarray, "columns"]
    sampling_margin: Float[np.ndarray, "columns"]

    def find_columns(self, x: Float[np.ndarray, "n d"]) -> list[str]:
        """Return the columns that have drifted in these canonical rows, starting with the clearest."""
        values = x[:, self.features]
        logarithms, is_valid = compute_log_magnitudes(values, self.origin, values == 0)
        counts = is_valid.sum(0)
        shifts = np.abs(logarithms.sum(0) / counts.clip(1) - self.center)
        ratios = (counts >= MIN_DRIFT_ROWS) * shifts / (self.tolerance + self.sampling_margin / counts.clip(1) ** 0.5)
        return [self.names[index] for index in np.argsort(-ratios, stable=True)[: np.count_nonzero(ratios > 1)]]


def compute_log_magnitudes(x: np.ndarray, origin: np.ndarray, is_missing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return log |x - origin|, and the mask of the values that are neither missing nor zero. The others give zero."""
    magnitudes = np.abs(x - origin)
    is_valid = (magnitudes > 0) & ~is_missing
    return np.log(np.where(is_valid, magnitudes, 1)), is_valid
