"""Prediction intervals for numbers, from a table of error quantiles."""

from numbers import Real
from typing import NamedTuple

import numpy as np
from jaxtyping import Float


class ErrorQuantiles(NamedTuple):
    """Quantiles of the absolute error of the standardized outputs.

    Attributes:
        coverages: Increasing probabilities, starting at zero.
        half_widths: The quantile of each output's error on ordinary rows, at each of `coverages`.
        prior_half_widths: The same for predicting the mean, which is all that a far row supports.
    """

    coverages: Float[np.ndarray, "levels"]
    half_widths: Float[np.ndarray, "levels outputs"]
    prior_half_widths: Float[np.ndarray, "levels outputs"]

    def compute_bounds(
        self, outputs: np.ndarray, prior: np.ndarray, reliability: np.ndarray, coverage: float
    ) -> Float[np.ndarray, "n outputs 2"]:
        """Return an interval around each output. As `reliability` falls, it grows to include that around `prior`."""
        half_width = self._interpolate(self.half_widths, coverage)
        far_half_width = np.abs(outputs - prior) + half_width + self._interpolate(self.prior_half_widths, coverage)
        half_widths = reliability * half_width + (1 - reliability) * far_half_width
        return np.stack([outputs - half_widths, outputs + half_widths], axis=-1)

    def _interpolate(self, table: np.ndarray, coverage: float) -> Float[np.ndarray, "outputs"]:
        """Interpolate linearly in log(1 - coverage), and extend the last segment."""
        positions, position = -np.log1p(-self.coverages), -np.log1p(-coverage)
        index = min(int(np.searchsorted(positions, position)), len(positions) - 1)
        share = (position - positions[index - 1]) / (positions[index] - positions[index - 1])
        return table[index - 1] + share * (table[index] - table[index - 1])


def validate_coverage(coverage: float) -> None:
    """Raise ValueError unless `coverage` is a probability other than zero and one."""
    if not (isinstance(coverage, Real) and 0 < coverage < 1):
        raise ValueError(f"coverage must be a number strictly between 0 and 1, such as 0.9, not {coverage!r}.")
