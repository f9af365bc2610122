"""A max-margin classifier under the meta-feature prior."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.svm import LinearSVC
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from jmeta.arrays import flatten_rows
from jmeta.features.prior import DEFAULT_NUGGET, feature_prior, read_axes
from jmeta.metafeatures.tuning import select_prior
from jmeta.metafeatures.validation import check_row_shape, read_width


class MetaFeatureClassifier(ClassifierMixin, BaseEstimator):
    """A linear support vector machine with the penalty wᵀ C⁻¹ w, where C is the meta-feature kernel.

    Args:
        meta_features: As in `MetaFeatureTransformer`.
        width: The kernel's length scale, as one number or one for each meta-feature. "auto" selects the widths and
            the nugget by leave-one-out error. On a grid, zero gives the SVM with no prior.
        C: The cost of a margin violation, for rows that are centered and scaled to a mean squared norm of one.

    Attributes:
        width_: The width of each meta-feature.
        nugget_: The fraction of each weight's prior variance that is independent, on each axis.
        coef_: The weights on the flattened input features: one row for two classes, otherwise one for each class.
        intercept_: The intercept of each row of `coef_`.

    >>> from sklearn.datasets import load_digits
    >>> digits = load_digits()
    >>> MetaFeatureClassifier().fit(digits.images[:50], digits.target[:50]).predict(digits.images[:3])
    array([0, 1, 2])
    """

    def __init__(self, meta_features: Any = None, *, width: Any = "auto", C: float = 1.0) -> None:
        self.meta_features = meta_features
        self.width = width
        self.C = C

    def fit(self, X: Any, y: Any) -> Self:
        """Fit the prior and the weights to numeric rows `X` of any shape, and their class labels `y`."""
        x, y = validate_data(self, X, y, allow_nd=True, dtype=np.float64)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y has one class, and an SVM needs two. jmeta.concepts learns from one.")
        self.shape_ = x.shape[1:]
        axes = read_axes(self.meta_features, self.shape_)
        x = flatten_rows(x)
        mean = x.mean(0)
        scale = np.std(x - mean) or 1.0
        x = (x - mean) / scale

        if isinstance(self.width, str) and self.width == "auto":
            self.width_, self.nugget_ = select_prior(x, codes, axes)
        else:
            self.width_ = read_width(self.width, axes)
            self.nugget_ = DEFAULT_NUGGET

        prior = feature_prior(axes, self.width_, self.nugget_)
        smoothed = prior.smooth(x)
        rms_norm = np.sqrt((smoothed**2).sum(1).mean()) or 1.0
        svm = LinearSVC(C=self.C, random_state=0).fit(smoothed / rms_norm, codes)
        # v · C^½ x = C^½ v · x, so prediction needs no smoothing.
        self.coef_ = prior.smooth(svm.coef_) / (rms_norm * scale)
        self.intercept_ = svm.intercept_ - self.coef_ @ mean
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Return a score for each row of `X` and each class. With two classes, return only the second one's."""
        check_is_fitted(self)
        x = validate_data(self, X, allow_nd=True, reset=False)
        check_row_shape(x, self.shape_)
        scores = flatten_rows(x) @ self.coef_.T + self.intercept_
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> np.ndarray:
        """Return the highest-scoring class for each row of `X`."""
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(1)]
