"""The meta-feature prior as a scikit-learn transformer."""

import math
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from jmeta.arrays import flatten_rows
from jmeta.features.prior import DEFAULT_NUGGET, feature_prior, read_axes
from jmeta.metafeatures.validation import check_row_shape, read_width


class MetaFeatureTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Maps x to C^½ x, so that an L2 penalty on the next step's weights becomes the prior N(0, C).

    Args:
        meta_features: An array of shape (d,) or (d, k) that describes each feature. A tuple is a grid: each entry is
            an axis, given by its length or by such an array. None takes the shape of a row as the grid, which suits
            spectra and images.
        width: The kernel's length scale in the meta-features' units, as one number or one for each meta-feature.
        nugget: The fraction, from 0 to 1, of each weight's variance that is independent, on each axis. One disables
            the prior.

    Attributes:
        width_: The width of each meta-feature.
        prior_: The `FeaturePrior` that `transform` applies.

    >>> MetaFeatureTransformer(width=1.5).fit_transform(np.ones((5, 8, 8))).shape
    (5, 64)
    """

    def __init__(self, meta_features: Any = None, *, width: Any = 1.0, nugget: float = DEFAULT_NUGGET) -> None:
        self.meta_features = meta_features
        self.width = width
        self.nugget = nugget

    def fit(self, X: Any, y: Any = None) -> Self:
        """Build the prior for rows shaped like those of `X`. `y` is ignored."""
        self.shape_ = validate_data(self, X, allow_nd=True).shape[1:]
        axes = read_axes(self.meta_features, self.shape_)
        self.width_ = read_width(self.width, axes)
        if not (isinstance(self.nugget, int | float | np.number) and 0 <= self.nugget <= 1):
            raise ValueError(f"nugget must be a number from 0 to 1, not {self.nugget!r}.")
        self.prior_ = feature_prior(axes, self.width_, self.nugget)
        self._n_features_out = math.prod(self.shape_)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return C^½ x for each row of `X`, flattened."""
        check_is_fitted(self)
        x = validate_data(self, X, allow_nd=True, dtype=np.float64, reset=False)
        check_row_shape(x, self.shape_)
        return self.prior_.smooth(flatten_rows(x))
