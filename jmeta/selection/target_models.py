"""Ordinary models of the target's own labeled rows, which join the candidates once there are enough of those."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from jmeta.arrays import pad_array
from jmeta.config import SEARCH
from jmeta.cross_validation import assign_folds
from jmeta.labels import LabelEncoder, OutputMapping
from jmeta.prediction.metaphor import FittedMetaphor
from jmeta.selection.candidates import Candidate
from jmeta.selection.terms import MapStatistics
from jmeta.source.fitting import get_sample_size, supports_trees
from jmeta.source.model import SourceModel
from jmeta.source.models.base import Model
from jmeta.source.ridge_fitting import fit_ridge_model
from jmeta.source.tree_fitting import MAX_BOOSTING_OUTPUTS, TreeData, fit_boosting, fit_forest
from jmeta.source.tree_selection import MAX_TREE_ROWS, MAX_TREE_VALUES
from jmeta.target import TargetData

TARGET_ONLY = "target only"
MIN_FOREST_ROWS = 128
MIN_BOOSTING_ROWS = 512
MIN_SINGLE_SPLIT_ROWS = 8192  # With this many rows, leaving out the whole labeled block costs little.


def fit_target_models(target: TargetData, labels: LabelEncoder) -> list[Candidate]:
    """Return cross-validated candidates that learn from all labeled rows, and not only from the labeled block."""
    if target.labeled is None or len(target.labeled.y) < MIN_FOREST_ROWS:
        return []
    fitters = list(_get_fitters(target, labels))
    if not fitters:
        return []
    encoder, block_rows = target.encoder, len(target.samples)
    limit = min(MAX_TREE_ROWS, MAX_TREE_VALUES // math.prod(encoder.shape))
    rows, y, weights = target.labeled.take(np.arange(min(len(target.labeled.y), limit)))
    x = encoder.encode(rows)
    x[encoder.find_outliers(x)] = 0
    weights[: target.labeled_count] *= target.weights[: target.labeled_count] > 0

    block_folds = assign_folds(target.samples, labels.get_groups(target.y[:block_rows]).argmax(1))
    if len(x) >= MIN_SINGLE_SPLIT_ROWS:
        block_folds *= 0
    # A row outside the block is held out with any exact copy inside it.
    fold_by_row = {row.tobytes(): fold for row, fold in zip(target.x, block_folds.tolist(), strict=False)}
    folds = np.array([fold_by_row.get(row.tobytes(), SEARCH.fold_count) for row in x])
    order = np.random.default_rng(0).permutation(np.flatnonzero(weights))
    data, folds = TreeData(x, y, weights).take(order), folds[order]
    identity = OutputMapping(np.eye(labels.output_count, dtype=np.float32), np.float32(0))

    def build_candidate(fit: Callable[[TreeData], Model], row_limit: int) -> Candidate:
        model = fit(data.take(slice(row_limit)))
        scores = np.zeros((len(model.predict_heads(x[:1])), block_rows, labels.output_count), np.float32)
        for fold in np.unique(block_folds):
            fold_model = fit(data.take(np.flatnonzero(folds != fold)[:row_limit]))
            scores[:, block_folds == fold] = fold_model.predict_heads(target.x[:block_rows][block_folds == fold])
        error = labels.compute_error(scores[0], target.y[:block_rows])
        source = SourceModel(None, encoder, labels, (model,), error, len(target.labeled.y), min(len(order), row_limit))  # type: ignore[union-attr]
        scores = pad_array(scores, len(target.y), axis=1)
        return Candidate(FittedMetaphor(TARGET_ONLY, None, False, source, None, identity), scores, MapStatistics())

    return [build_candidate(*fitter) for fitter in fitters]


def _get_fitters(target: TargetData, labels: LabelEncoder) -> Iterator[tuple[Callable[[TreeData], Model], int]]:
    """Yield the function that fits each model, and its limit on rows."""
    assert target.labeled is not None
    encoder, likelihood, row_count = target.encoder, labels.likelihood, len(target.labeled.y)
    if supports_trees(encoder):
        features = np.arange(encoder.shape[0])
        yield lambda data: fit_forest(data, likelihood, features), MAX_TREE_ROWS
        if row_count >= MIN_BOOSTING_ROWS and labels.output_count <= MAX_BOOSTING_OUTPUTS:
            yield lambda data: fit_boosting(data, likelihood, features), MAX_TREE_ROWS
    if row_count > target.labeled_count:  # The residual process already is a kernel model of the block.

        def fit_ridge(data: TreeData) -> Model:
            codes = labels.get_groups(data.y).argmax(1)
            return fit_ridge_model(encoder.feature_family, likelihood, data.x, data.y, codes, data.weights).model

        yield fit_ridge, get_sample_size(encoder.shape)
