"""Fitting a source for one task: its models, and the statistics that a search needs."""

__lazy_modules__ = ["jmeta.source.models.adapted", "jmeta.source.models.words", "jmeta.source.pls_fitting"]

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from jmeta.arrays import compute_principal_axes, flatten_rows, get_padded_size, normalize, pad_array
from jmeta.features.prior import FeaturePrior
from jmeta.inputs.base import InputEncoder
from jmeta.inputs.rows import take_rows
from jmeta.inputs.texts import BagOfWordsEncoder
from jmeta.labels import LabelEncoder
from jmeta.likelihoods import Regression
from jmeta.source.model import SourceModel
from jmeta.source.models.adapted import fit_adapted_model
from jmeta.source.models.user import UserModel
from jmeta.source.models.words import fit_word_statistics
from jmeta.source.pls_fitting import prefer_pls_model
from jmeta.source.prototypes import fit_prototypes
from jmeta.source.ridge_fitting import CORE_ROWS, MAX_ROWS, MAX_VALUES, RidgeFit, fit_ridge_model
from jmeta.source.sampling import find_distinct_rows
from jmeta.source.statistics import AXIS_COUNT, MAX_SAMPLE_ROWS, MAX_SAMPLE_VALUES, SourceStatistics
from jmeta.source.tree_fitting import MAX_TREE_FEATURES, TreeData
from jmeta.source.tree_selection import TreeTrainer, select_trees

METRIC_WIDTH = 64
MIN_SAMPLE_ROWS = 64


class SourceData(NamedTuple):
    """A source as the user gave it.

    Attributes:
        rows: A result of `as_rows`.
        order: The shuffled indices of the rows to use. The first `sample_size` are the sample.
        weights: Each row's sample weight.
        estimator: The user's own model, or None.
        learner: Fits a differentiable classifier that the user chose, or None.
    """

    name: str | None
    encoder: InputEncoder
    rows: Any
    order: np.ndarray
    sample_size: int
    weights: np.ndarray
    feature_prior: FeaturePrior | None
    estimator: Any
    learner: Callable[[np.ndarray, np.ndarray], Any] | None


@dataclass(frozen=True, eq=False)
class FittedSource:
    """A source that is ready for one task.

    Attributes:
        base_model: The saved part, without trees.
        head_errors: The held-out error of each head of `get_model()`, on the scale of an error rate.
        constant_error: That of the best constant prediction.
        max_output: The largest magnitude of an encoded y.
        x: The first rows of the sample. `groups` and `missing` belong to them.
        trees: Fits the first of the models, if trees are the best.
    """

    base_model: SourceModel
    statistics: SourceStatistics
    head_errors: np.ndarray
    constant_error: float
    max_output: float
    x: np.ndarray
    groups: np.ndarray
    missing: np.ndarray
    trees: TreeTrainer | None = None

    @property
    def error(self) -> float:
        """The held-out error: a rate, or a root mean square in the user's units."""
        return self.base_model.error

    def get_model(self, feature_mask: np.ndarray | None = None) -> SourceModel:
        """Return the saved part. Trees are fitted on the features in `feature_mask`, or on all."""
        if self.trees is None:
            return self.base_model
        return replace(self.base_model, models=(self.trees.get_ensemble(feature_mask), *self.base_model.models))


def get_sample_size(row_shape: tuple[int, ...]) -> int:
    """Return the number of rows of this shape that the ridge model is fitted on. A text has no shape."""
    return min(MAX_ROWS, MAX_VALUES // math.prod(row_shape)) if row_shape else CORE_ROWS


def fit_source(data: SourceData, labels: LabelEncoder, encode_y: Callable[[np.ndarray], np.ndarray]) -> FittedSource:
    """Fit the models of `data`. `encode_y` returns the outputs of the rows at some indices."""
    encoder, likelihood = data.encoder, labels.likelihood

    def load_rows(indices: np.ndarray) -> TreeData:
        x = encoder.encode(take_rows(data.rows, indices))
        x[encoder.find_outliers(x)] = 0
        return TreeData(x, encode_y(indices), data.weights[indices])

    full_sample = load_rows(data.order[: data.sample_size])
    distinct = find_distinct_rows(full_sample.x, full_sample.y)
    sample = full_sample.take(distinct)
    x, y, weights = sample
    groups = labels.get_groups(y)
    user_model = None if data.estimator is None else UserModel(data.estimator, encoder, labels)
    targets = y if user_model is None else user_model.predict(x)  # The search needs a differentiable imitation.

    if isinstance(encoder, BagOfWordsEncoder):
        statistics, scores = fit_word_statistics(encoder, x, targets, groups, likelihood)
        models, head_scores = (statistics.model,), [scores]
    else:
        fit = fit_ridge_model(
            encoder.feature_family, likelihood, x, targets, groups.argmax(1), weights, data.feature_prior
        )
        if getattr(encoder, "is_ordered", False) and isinstance(likelihood, Regression):
            fit = prefer_pls_model(fit, likelihood, x, targets, weights)
        statistics = _summarize_source(data, fit, x[:CORE_ROWS], groups[:CORE_ROWS], weights[:CORE_ROWS])
        models, head_scores = (fit.model,), list(fit.held_out)

    def compute_error(scores: np.ndarray) -> float:
        return labels.compute_error(scores, y[: len(scores)], weights[: len(scores)])

    errors, used_row_count, trees = list(map(compute_error, head_scores)), len(full_sample.x), None
    if user_model is not None:
        # Its error on these rows may be a training error. Without a clone, the imitation's held-out error stands in.
        held_out = user_model.cross_validate(x[:CORE_ROWS], y[:CORE_ROWS])
        errors = [max(compute_error(targets), errors[0] if held_out is None else compute_error(held_out))]
        models = (user_model,)  # type: ignore[assignment]
    elif data.learner is not None:
        core = full_sample.take(slice(CORE_ROWS))
        adapted, error = fit_adapted_model(data.learner, core.x, core.y.argmax(1), labels.output_count)
        statistics = statistics._replace(model=adapted, resizer=None)
        models, errors, used_row_count = (adapted,), [error], len(core.x)
    elif supports_trees(encoder):

        def extend_sample(count: int) -> TreeData:
            others = data.order[data.sample_size : count]
            return (
                TreeData(*map(np.concatenate, zip(sample, load_rows(others), strict=True))) if len(others) else sample
            )

        if chosen := select_trees(sample, extend_sample, len(data.order), likelihood, head_scores[0]):
            trees, scores = chosen
            errors.insert(0, min(compute_error(scores), *errors))
            used_row_count += len(trees.data.x) - len(sample.x)

    model = SourceModel(data.name, encoder, labels, models, errors[0], len(data.rows), used_row_count)
    missing = encoder.find_missing(take_rows(data.rows, data.order[distinct[:CORE_ROWS]]))
    head_errors = np.float32(list(map(labels.get_noise_level, errors)))
    constant_error = labels.get_noise_level(compute_error(np.broadcast_to(normalize(weights) @ y, y.shape)))
    core_rows = x[:CORE_ROWS].copy(), groups[:CORE_ROWS], missing
    return FittedSource(model, statistics, head_errors, constant_error, float(np.abs(y).max()), *core_rows, trees)


def supports_trees(encoder: InputEncoder) -> bool:
    """Return whether the rows are vectors of few enough features for a tree ensemble, and are not embeddings."""
    return len(encoder.shape) == 1 and encoder.shape[0] <= MAX_TREE_FEATURES and not encoder.takes_raw_rows


def _summarize_source(
    data: SourceData, fit: RidgeFit, x: np.ndarray, groups: np.ndarray, weights: np.ndarray
) -> SourceStatistics:
    family = data.encoder.feature_family
    metric = family.select_metric(fit.transforms, fit.model.transform, fit.descriptors, groups)
    metric = metric.reduce_width(fit.descriptors, METRIC_WIDTH)
    prototypes = fit_prototypes(metric, metric.transform_descriptors(fit.descriptors), groups, weights)
    size = min(get_padded_size(len(x), MIN_SAMPLE_ROWS), MAX_SAMPLE_ROWS, MAX_SAMPLE_VALUES // x[0].size)
    return SourceStatistics(
        model=fit.model._replace(heads=fit.model.heads[:1]),
        prototypes=prototypes,
        x=pad_array(x[:size], size),
        groups=pad_array(groups[:size], size),
        axes=compute_principal_axes(flatten_rows(x[:size]), weights[:size], AXIS_COUNT),
        feature_prior=data.feature_prior,
        resizer=family.resizer,
    )
