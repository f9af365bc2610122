"""Argument checks that the classifier and the transformer share."""

from typing import Any

import numpy as np

from jmeta.features.prior import Axis, get_meta_feature_values


def read_width(width: Any, axes: tuple[Axis, ...]) -> np.ndarray:
    """Return one float64 width for each meta-feature of `axes`, or raise ValueError if `width` is invalid."""
    widths = np.asarray(width)
    count = len(get_meta_feature_values(axes))
    is_numeric = widths.dtype.kind in "iuf" and widths.shape in ((), (count,))
    if not (is_numeric and np.all((widths >= 0) & np.isfinite(widths))):
        raise ValueError(f"width must be a number ≥ 0, or one for each of the {count} meta-features, not {width!r}.")
    return np.full(count, widths, np.float64)


def check_row_shape(x: np.ndarray, fitted_shape: tuple[int, ...]) -> None:
    """Raise ValueError unless the rows of `x` have `fitted_shape`. scikit-learn compares the second axis only."""
    if x.shape[1:] != fitted_shape:
        raise ValueError(f"A row of X has shape {x.shape[1:]}, but the fitted rows had shape {fitted_shape}.")
