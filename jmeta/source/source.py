"""The user's labeled source data."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from jmeta.inputs import as_rows, learn_format
from jmeta.inputs.finite import require_finite
from jmeta.inputs.labels import UNLABELED, encode_labels, encode_values
from jmeta.inputs.rows import take_rows
from jmeta.inputs.tables import TableEncoder
from jmeta.inputs.weights import read_sample_weights
from jmeta.labels import ClassEncoder, ValueEncoder
from jmeta.source.feature_prior import ORDER_SAMPLE_ROWS, build_feature_prior, has_ordered_columns
from jmeta.source.fitting import FittedSource, SourceData, fit_source, get_sample_size
from jmeta.source.models.adapted import DifferentiableProvider
from jmeta.source.ridge_fitting import MAX_ROWS
from jmeta.source.sampling import MAX_CLASSES, sample_by_class


class Source:
    """Many labeled rows, fitted once and shared by any number of models.

    Args:
        X: A table, images, texts or signals.
        y: A label, a number or a row of numbers for each row.
        name: The name in explanations.
        model: A fitted classifier or regressor, which predicts in place of jmeta's own. A `MatchingClassifier` or a
            `RectangleConcept` is differentiated directly, with these rows as its examples.
        meta_features: A description of each column, such as its wavelength, so that alike columns are treated alike.
        kind: "signals" for `(n, time, channels)` windows. Other kinds are recognized by their shape.
        encoder: A pretrained model that embeds the rows: a hub name, a directory, or a callable from a batch of rows
            to an `(n, width)` array. A `model` then takes those vectors.
        keep_columns: Columns to use even if they look like IDs, dates or constants.
        drop_columns: Columns to leave out.
        sample_weight: A non-negative weight for each row.

    >>> from sklearn.datasets import load_iris
    >>> Source(*load_iris(return_X_y=True), name="iris")
    Source('iris', 150 rows)
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        *,
        name: str | None = None,
        model: Any = None,
        meta_features: Any = None,
        kind: str | None = None,
        encoder: Any = None,
        keep_columns: Sequence[Any] = (),
        drop_columns: Sequence[Any] = (),
        sample_weight: Any = None,
    ) -> None:
        if model is not None and not hasattr(model, "predict"):
            raise TypeError(f"model must be a fitted classifier or regressor, but {model!r:.60} has no predict method.")
        self.name = name
        rows = as_rows(X, "The source", raw=encoder is not None)
        require_finite(rows, "The source")
        weights = read_sample_weights(sample_weight, len(rows))
        self._labels, self._codes = _read_labels(y, len(rows))
        if len(self._labels) < 2 and not getattr(model, "supports_single_class", False):
            raise ValueError(
                f"The source has only one class, {self._labels.tolist()[0]!r}, and needs two. To learn from positive "
                "examples alone, pass model=jmeta.concepts.RectangleConcept()."
            )
        is_number = self._labels.dtype.kind in "iuf"
        is_continuous = is_number and (
            self._labels.ndim > 1 or len(self._labels) > MAX_CLASSES or (self._labels % 1).any()
        )

        used = np.flatnonzero(weights)
        strata = np.zeros(len(used), int) if is_continuous else self._codes[used]
        sample = used[sample_by_class(strata, get_sample_size(rows.shape[1:]) if encoder is None else MAX_ROWS)]
        order = np.concatenate([sample, np.random.default_rng(0).permutation(np.setdiff1d(used, sample, True))])

        options = {"keep_columns": keep_columns, "drop_columns": drop_columns, "keep_all": model is not None}
        encoder = learn_format(rows, kind=kind, encoder=encoder, sample=sample, **options)
        learner = None
        if isinstance(model, DifferentiableProvider) and (provided := model.provide_classifier(encoder)):
            encoder, learner = provided
            model = None
        if isinstance(encoder, TableEncoder):
            is_ordered = has_ordered_columns(encoder.encode(take_rows(rows, sample[:ORDER_SAMPLE_ROWS])))
            encoder = replace(encoder, is_ordered=is_ordered)
        prior = build_feature_prior(encoder, meta_features)
        self.data = SourceData(name, encoder, rows, order, len(sample), weights, prior, model, learner)
        # The likely task is fitted now, so that copies in other processes need not repeat the work.
        self.is_numeric = bool(is_continuous) or (is_number and model is not None and not hasattr(model, "classes_"))
        _ = self.of_numbers if self.is_numeric else self.of_classes

    @cached_property
    def of_classes(self) -> FittedSource:
        """The source, fitted for classification."""
        if self._labels.ndim > 1:
            raise ValueError("The source's y has several columns, which only MetaphorRegressor predicts.")
        classes, codes = encode_labels(self._labels, len(self._labels))[0], self._codes
        if len(classes) > MAX_CLASSES:
            raise ValueError(f"The source has {len(classes):,} classes, and the limit is {MAX_CLASSES}.")
        if len(classes) == 1:
            classes, codes = _add_complement(classes), codes + 1
        labels = ClassEncoder.from_classes(classes)
        return fit_source(self.data, labels, lambda indices: labels.encode(codes[indices]))

    @cached_property
    def of_numbers(self) -> FittedSource:
        """The source, fitted for regression."""
        if self.data.learner is not None:
            raise ValueError("The source's model is a classifier, so it cannot predict a numeric y.")
        values = encode_values(self._labels, len(self._labels))[self._codes]
        labels = ValueEncoder.fit(values[self.data.order])
        return fit_source(self.data, labels, lambda indices: labels.encode(values[indices]))

    def get_inputs(self) -> tuple[Any, ...]:
        """Return what the user gave, for a fingerprint. Fitted numbers would differ between devices."""
        data = self.data
        columns = getattr(data.encoder, "names", None)
        if model := getattr(data.encoder, "model", None):  # The probe tells apart callables of one name.
            columns = model.name, model.revision or model.probe_outputs
        return (
            data.name,
            data.encoder.kind,
            data.rows,
            self._labels,
            self._codes,
            data.weights,
            columns,
            data.feature_prior,
        )

    def __deepcopy__(self, memo: dict) -> Self:
        return self  # It is immutable, and `sklearn.clone` should not copy the data.

    def __repr__(self) -> str:
        name = f"{self.name!r}, " if self.name else ""
        return f"Source({name}{len(self.data.rows):,} rows)"


def _read_labels(y: Any, row_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct labels, or rows of numbers, and each row's index into them."""
    shape: tuple[int, ...] = np.asarray(y, object).shape if isinstance(y, list | tuple) else getattr(y, "shape", ())
    if len(shape) == 2 and shape[1] > 1:
        values = encode_values(y, row_count)
        labels, codes = values, np.where(np.isnan(values).any(1), UNLABELED, np.arange(row_count))
    else:
        labels, codes = encode_labels(y, row_count, continuous=True)
    if (is_missing := codes == UNLABELED).any():
        raise ValueError(f"The source has no label for row {is_missing.argmax()}. Every source row needs one.")
    return labels, codes


def _add_complement(classes: np.ndarray) -> np.ndarray:
    """Return a name for everything outside the only class, followed by that class."""
    (label,) = classes.tolist()
    if label in (0, 1):
        return np.array([not label, label], classes.dtype)
    return np.array([f"not {label}", label]) if isinstance(label, str) else np.fromiter([f"not {label}", label], object)
