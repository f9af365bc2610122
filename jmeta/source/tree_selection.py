"""Whether trees beat a source's ridge model, and refitting them on the columns that a map matches."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from jmeta.likelihoods import Likelihood
from jmeta.source.models.trees import TreeEnsemble
from jmeta.source.tree_fitting import (
    MAX_BOOSTING_OUTPUTS,
    TreeData,
    TreeFitter,
    cross_validate_forest,
    fit_boosting,
    fit_forest,
)

MAX_TREE_ROWS = 2**20
MAX_TREE_VALUES = 2**28
MIN_TREE_ROWS = 64
MIN_RIDGE_ERROR = 0.025  # Trees are not tried below it,
UNUSED_ROW_RATIO = 2  # unless they would have this many times the ridge model's rows.
FOREST_TRIAL_ROWS = 2048
BOOSTING_TRIAL_ROWS = 32_768
MIN_BOOSTING_ROWS = 1024
VALIDATION_SHARE = 0.25
TRIAL_FOREST_MARGIN = 1.05  # Out-of-bag scores come from a dozen trees, and understate the final forest.
BOOSTING_TRIAL_MARGIN = 1.25  # Boosting is tried if the forest's loss is within this ratio of the ridge model's.
LARGE_SOURCE_TRIAL_MARGIN = 1.5  # The same, for a source with many more rows than the ridge model can use.
MAX_CACHED_ENSEMBLES = 8


@dataclass(frozen=True, eq=False)
class TreeTrainer:
    """The chosen kind of ensemble with all the rows that it learns from. It fits on demand, and caches the results."""

    fit: TreeFitter
    data: TreeData
    likelihood: Likelihood
    _cache: dict[bytes, TreeEnsemble] = field(default_factory=dict)

    def get_ensemble(self, feature_mask: np.ndarray | None = None) -> TreeEnsemble:
        """Return the ensemble that reads only the features in `feature_mask`, or all of them."""
        is_partial = feature_mask is not None and feature_mask.any()
        features = np.flatnonzero(feature_mask if is_partial else np.ones(self.data.x.shape[1]))  # type: ignore[arg-type]
        if (ensemble := self._cache.get(features.tobytes())) is None:
            if len(self._cache) >= MAX_CACHED_ENSEMBLES:
                self._cache.clear()
            ensemble = self._cache[features.tobytes()] = self.fit(self.data, self.likelihood, features)
        return ensemble


def select_trees(
    sample: TreeData,
    load_rows: Callable[[int], TreeData],
    row_count: int,
    likelihood: Likelihood,
    ridge_scores: np.ndarray,
) -> tuple[TreeTrainer, np.ndarray] | None:
    """Compare a forest and boosting with the ridge model, by held-out loss on the same rows.

    Args:
        sample: The shuffled, distinct rows that the ridge model was fitted on.
        load_rows: Returns `sample`, followed by other rows of the source up to the given total.
        row_count: The number of rows that `load_rows` can give.
        likelihood: Gives the loss.
        ridge_scores: The ridge model's held-out scores for the first rows.

    Returns:
        The better ensemble's trainer and held-out scores, or None if the ridge model is the best.
    """
    ridge_error = likelihood.compute_errors(ridge_scores, sample.y[: len(ridge_scores)]).mean()
    if len(sample.x) < MIN_TREE_ROWS or (
        ridge_error < MIN_RIDGE_ERROR and row_count <= len(sample.x) * UNUSED_ROW_RATIO
    ):
        return None

    def compute_loss_ratio(scores: np.ndarray) -> float:
        count = min(len(scores), len(ridge_scores))
        _, y, weights = sample.take(slice(count))
        ridge_loss = likelihood.calibrate(ridge_scores[:count], y, weights)[0]
        return likelihood.calibrate(scores[:count], y, weights)[0] / ridge_loss

    fit: TreeFitter = fit_forest
    scores = cross_validate_forest(sample.take(slice(FOREST_TRIAL_ROWS)), likelihood)[: len(ridge_scores)]
    ratio = compute_loss_ratio(scores) / TRIAL_FOREST_MARGIN
    is_promising = ratio < (LARGE_SOURCE_TRIAL_MARGIN if row_count > BOOSTING_TRIAL_ROWS else BOOSTING_TRIAL_MARGIN)
    if is_promising and row_count >= MIN_BOOSTING_ROWS and sample.y.shape[1] <= MAX_BOOSTING_OUTPUTS:
        data = load_rows(BOOSTING_TRIAL_ROWS)
        count = min(int(VALIDATION_SHARE * len(data.x)), len(ridge_scores))
        boosting = fit_boosting(data.take(slice(count, None)), likelihood, np.arange(data.x.shape[1]))
        boosting_scores = boosting.predict(data.x[:count])
        if compute_loss_ratio(boosting_scores) < compute_loss_ratio(scores[:count]):
            fit, scores = fit_boosting, boosting_scores
            ratio = min(ratio, compute_loss_ratio(scores))
    if ratio >= 1:
        return None
    return TreeTrainer(fit, load_rows(min(MAX_TREE_ROWS, MAX_TREE_VALUES // sample.x.shape[1])), likelihood), scores
