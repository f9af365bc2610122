"""Sample weights."""

from typing import Any

import numpy as np

MIN_RELATIVE_WEIGHT = 1e-6  # Smaller weights would overflow the float32 noise variances that they divide.


def read_sample_weights(sample_weight: Any, row_count: int) -> np.ndarray:
    """Return float32 weights whose positive entries have a mean of one. None gives ones."""
    if sample_weight is None:
        return np.ones(row_count, np.float32)
    weights = np.asarray(sample_weight, float)
    if weights.shape != (row_count,):
        raise ValueError(
            f"sample_weight must have one value for each of the {row_count} rows, not shape {weights.shape}."
        )
    if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any()):
        raise ValueError("sample_weight must be finite and non-negative, and at least one weight must be above zero.")
    weights = weights / weights[weights > 0].mean()
    return np.where(weights < MIN_RELATIVE_WEIGHT, 0, weights).astype(np.float32)
