"""Random forests and gradient boosting from scikit-learn, converted to `TreeEnsemble`."""

__lazy_modules__ = ["sklearn.ensemble"]

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)

from jmeta.arrays import LOG_ZERO, flatten_rows, one_hot
from jmeta.features.aggregation import GROUP_SIZE
from jmeta.likelihoods import Classification, Likelihood
from jmeta.source.models.trees import TreeEnsemble

MAX_TREE_FEATURES = 256
MAX_BOOSTING_OUTPUTS = 32  # Boosting fits one tree for each output in every iteration.
FOREST_SIZE = 64
TRIAL_FOREST_SIZE = 32
SPLIT_FEATURE_SHARE = 1 / 3
MAX_SPLIT_FEATURES = 8  # Or the root of the width, if that is more.
MAX_FOREST_SAMPLES = 32_768  # For each tree.
MAX_FOREST_VALUES = 2**17  # Leaves times outputs, for each tree.
BOOSTING_ITERATIONS = 100
MAX_BOOSTING_ITERATIONS = 400
EARLY_STOPPING_ROWS = 10_000
BOOSTING_L2 = 1.0


class TreeData(NamedTuple):
    """Canonical rows, their outputs and their sample weights."""

    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "TreeData":
        """Return some of the rows."""
        return TreeData(*(array[rows] for array in self))


type TreeFitter = Callable[[TreeData, Likelihood, np.ndarray], TreeEnsemble]


class _Tree(NamedTuple):
    is_leaf: np.ndarray
    features: np.ndarray
    thresholds: np.ndarray
    children: np.ndarray
    values: np.ndarray
    depth: int


def fit_forest(data: TreeData, likelihood: Likelihood, features: np.ndarray) -> TreeEnsemble:
    """Fit a random forest on the `features` columns."""
    x, scales = _standardize_columns(data.x, features)
    forest, read_values = _fit_random_forest(data._replace(x=x), likelihood, FOREST_SIZE)
    trees = []
    for estimator in forest.estimators_:
        tree = estimator.tree_
        children = np.stack([tree.children_left, tree.children_right], 1)
        values = read_values(tree.value) / FOREST_SIZE
        trees.append(_Tree(tree.children_left < 0, tree.feature, tree.threshold, children, values, tree.max_depth))
    return _join_trees(trees, features, scales, np.zeros(data.y.shape[1]), has_logits=False)


def cross_validate_forest(data: TreeData, likelihood: Likelihood) -> np.ndarray:
    """Return the out-of-bag scores of a forest of `TRIAL_FOREST_SIZE` trees."""
    x = _standardize_columns(data.x, np.arange(data.x.shape[1]))[0]
    forest, read_values = _fit_random_forest(data._replace(x=x), likelihood, TRIAL_FOREST_SIZE)
    totals, counts = np.zeros_like(data.y), np.zeros((len(x), 1), np.float32)
    for estimator, sample in zip(forest.estimators_, forest.estimators_samples_, strict=True):
        is_held_out = np.ones_like(counts)
        is_held_out[sample] = 0
        totals += is_held_out * read_values(estimator.tree_.predict(x))
        counts += is_held_out
    return np.where(counts > 0, totals / counts.clip(1), data.y.mean(0))


def fit_boosting(data: TreeData, likelihood: Likelihood, features: np.ndarray) -> TreeEnsemble:
    """Fit histogram gradient boosting on the `features` columns."""
    x, scales = _standardize_columns(data.x, features)
    stops_early = len(x) > EARLY_STOPPING_ROWS
    options = {
        "max_iter": MAX_BOOSTING_ITERATIONS if stops_early else BOOSTING_ITERATIONS,
        "l2_regularization": BOOSTING_L2,
        "early_stopping": stops_early,
        "random_state": 0,
    }
    weights = None if (data.weights == 1).all() else data.weights
    output_count = data.y.shape[1]
    has_logits = isinstance(likelihood, Classification)
    if has_logits:
        codes = data.y.argmax(1)
        is_rare = np.bincount(codes)[codes] < 2  # Early stopping makes a stratified split.
        rows = np.concatenate([np.arange(len(x)), np.flatnonzero(is_rare)]) if is_rare.any() else slice(None)
        model = HistGradientBoostingClassifier(**options)
        model.fit(x[rows], codes[rows], None if weights is None else weights[rows])
        # Two classes have one logit, which is the second's.
        fitted = [(model, model.classes_[-model.n_trees_per_iteration_ :])]
        offset = np.where(one_hot(model.classes_, output_count).any(0), 0, LOG_ZERO)
    else:
        models = (HistGradientBoostingRegressor(**options).fit(x, column, weights) for column in data.y.T)
        fitted = [(model, np.array([output])) for output, model in enumerate(models)]
        offset = np.zeros(output_count)
    trees = []
    for model, outputs in fitted:  # scikit-learn has no public access to the trees. A test compares the predictions.
        offset[outputs] += model._baseline_prediction.ravel()
        for predictors in model._predictors:
            for predictor, direction in zip(predictors, one_hot(outputs, output_count), strict=True):
                nodes = predictor.nodes
                children, values = np.stack([nodes["left"], nodes["right"]], 1), nodes["value"][:, None] * direction
                is_leaf, depth = nodes["is_leaf"] > 0, int(nodes["depth"].max())
                trees.append(_Tree(is_leaf, nodes["feature_idx"], nodes["num_threshold"], children, values, depth))
    return _join_trees(trees, features, scales, offset, has_logits)


def _fit_random_forest(
    data: TreeData, likelihood: Likelihood, tree_count: int
) -> tuple[Any, Callable[[np.ndarray], np.ndarray]]:
    """Return scikit-learn's forest, and the function from its trees' node values to outputs."""
    width, output_count = data.x.shape[1], data.y.shape[1]
    sample_count = min(len(data.x), MAX_FOREST_SAMPLES)
    options = {
        "max_features": max(math.isqrt(width), min(math.ceil(SPLIT_FEATURE_SHARE * width), MAX_SPLIT_FEATURES)),
        "min_samples_leaf": max(GROUP_SIZE, sample_count * output_count // MAX_FOREST_VALUES),  # No leaf is one row.
        "max_samples": sample_count,
        "random_state": 0,
    }
    weights = None if (data.weights == 1).all() else data.weights
    if isinstance(likelihood, Classification):
        forest = RandomForestClassifier(tree_count, **options).fit(data.x, data.y.argmax(1), weights)
        outputs = one_hot(forest.classes_, output_count)
    else:
        y = data.y[:, 0] if output_count == 1 else data.y
        forest = RandomForestRegressor(tree_count, **options).fit(data.x, y, weights)
        outputs = np.eye(output_count)
    return forest, lambda values: flatten_rows(values) @ outputs


def _standardize_columns(x: np.ndarray, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns over their ranges, and those. scikit-learn takes values within 1e-7 to be equal."""
    x = x[:, features]
    scales = np.ptp(x, axis=0)
    scales[scales == 0] = 1
    return np.divide(x, scales, order="C"), scales


def _join_trees(
    trees: list[_Tree], features: np.ndarray, scales: np.ndarray, offset: np.ndarray, has_logits: bool
) -> TreeEnsemble:
    sizes = np.array([len(tree.is_leaf) for tree in trees])
    roots = sizes.cumsum() - sizes
    *arrays, depths = zip(*trees, strict=True)
    is_leaf, columns, thresholds, children, values = map(np.concatenate, arrays)
    columns = np.where(is_leaf, 0, columns)
    children = np.where(is_leaf[:, None], np.arange(len(is_leaf))[:, None], children + roots.repeat(sizes)[:, None])
    return TreeEnsemble(
        roots=roots.astype(np.int32),
        features=features[columns].astype(np.int32),
        thresholds=(np.where(is_leaf, 0, thresholds) * scales[columns]).astype(np.float32),
        children=children.astype(np.int32),
        values=(values * is_leaf[:, None]).astype(np.float32),
        offset=offset.astype(np.float32),
        depth=max(depths),
        has_logits=has_logits,
    )
