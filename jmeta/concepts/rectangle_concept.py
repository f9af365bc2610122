"""The scikit-learn estimator for rectangle concepts."""

import math
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from jmeta.arrays import TINY
from jmeta.concepts.rectangle import Rectangle
from jmeta.concepts.rectangle_classifier import fit_rectangle_classifier
from jmeta.inputs.base import InputEncoder
from jmeta.source.models.adapted import Learner

RULES = ("bayes", "weak", "min")
MAX_RELATIVE_DISTANCE = 1e30  # In ranges of the examples. Larger distances are clipped, so that nothing overflows.


class RectangleConcept(BaseEstimator):
    """Learns an axis-parallel rectangle, in any dimension, from positive examples.

    Args:
        rule: "bayes" averages rectangles under the size principle, "weak" averages them without it, and "min" keeps
            only the bounding box.
        expected_size: The scale of an exponential prior on a side's length, as one number or one for each column.
            None means the uninformative prior.

    Attributes:
        low_: The minimum of each column over the examples.
        high_: The maximum of each column over the examples.
        n_examples_: The number of examples.

    >>> RectangleConcept().fit([[1.0], [2.0], [3.0]]).predict_proba([[2.5], [5.0]])
    array([1.  , 0.25])
    """

    supports_single_class = True

    def __init__(self, rule: Literal["bayes", "weak", "min"] = "bayes", *, expected_size: Any = None) -> None:
        self.rule = rule
        self.expected_size = expected_size

    def fit(self, X: Any, y: None = None) -> Self:
        """Fit to the rows of `X`, all of which are examples of the concept. `y` may have at most one class."""
        x = validate_data(self, X, dtype=np.float64)
        if self.rule not in RULES:
            raise ValueError(f"rule must be one of {RULES}, not {self.rule!r}.")
        if y is not None and len(np.unique(y)) > 1:
            raise ValueError("y has several classes, but a concept takes positive examples only. Pass just those rows.")
        self._sizes = self._read_sizes(x.shape[1])
        if self._sizes is None and (self.rule == "weak" or (self.rule == "bayes" and len(x) == 1)):
            raise ValueError("Give expected_size: without it, weak Bayes and a single example accept every point.")
        self.low_ = x.min(0)
        self.high_ = x.max(0)
        self.n_examples_ = len(x)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return, for each row of `X`, the probability that it is in the concept."""
        check_is_fitted(self, "low_")
        x = validate_data(self, X, dtype=np.float64, reset=False)
        if self.rule == "min":
            return ((self.low_ <= x) & (x <= self.high_)).all(1).astype(float)
        # Each column is measured in its examples' range, so that `Rectangle.min_span` suits any unit.
        span = self.high_ - self.low_
        unit = np.where(span > 0, span, TINY if self._sizes is None else self._sizes)
        rows = np.clip((x - self.low_) / unit, -MAX_RELATIVE_DISTANCE, MAX_RELATIVE_DISTANCE)
        example_count = 0 if self.rule == "weak" else self.n_examples_  # Zero makes the likelihood 1 / size⁰.
        rectangle = Rectangle(np.zeros_like(span), span / unit, np.float64(example_count))
        sizes = None if self._sizes is None else self._sizes / unit
        return np.exp(rectangle.log_probability(rows, sizes))

    def predict(self, X: Any) -> np.ndarray:
        """Return, for each row of `X`, whether its membership probability exceeds one half."""
        return self.predict_proba(X) > 0.5

    def provide_classifier(self, encoder: InputEncoder) -> tuple[InputEncoder, Learner]:
        """Implement `DifferentiableProvider`, with one concept for each class of the source."""
        if self.rule != "bayes":
            raise ValueError(f'A metaphor needs the gradients of rule="bayes", which {self.rule!r} lacks.')
        scale = getattr(encoder, "scale", None)  # Users' units for each encoded unit.
        if scale is None:
            raise ValueError("A rectangle needs a table or images.")
        sizes = self._read_sizes(math.prod(encoder.shape))
        encoded_sizes = None if sizes is None else np.asarray(sizes / scale, np.float32)
        return encoder, partial(fit_rectangle_classifier, expected_size=encoded_sizes)

    def _read_sizes(self, column_count: int) -> np.ndarray | None:
        if self.expected_size is None:
            return None
        sizes = np.asarray(self.expected_size)
        is_numeric = sizes.dtype.kind in "iuf" and sizes.shape in ((), (column_count,))
        if not (is_numeric and np.all((sizes > 0) & np.isfinite(sizes))):
            raise ValueError(
                f"expected_size must be a positive number, or {column_count} of them, not {self.expected_size!r}."
            )
        return sizes
