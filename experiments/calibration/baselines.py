"""The methods that a user writes in a few lines."""

from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

from experiments.calibration.tasks import Task

POOLED_TARGET_WEIGHT = 10
MIN_BOOSTING_ROWS = 100


def compute_error(predictions: np.ndarray, task: Task) -> float:
    """Return the error rate, or the root mean square error in standard deviations of y."""
    if task.is_regression:
        return float(np.sqrt(np.mean((predictions - task.test_y) ** 2)) / task.test_y.std())
    return float(np.mean(predictions != task.test_y))


def compute_baseline_errors(task: Task) -> dict[str, float]:
    """Return the test error of each simple method that applies to `task`."""
    (source,) = _to_matrices(task.source_x)
    x, test = _to_matrices(task.x, task.test_x)
    y_mean, y_std = (task.source_y.mean(), task.source_y.std()) if task.is_regression else (0, 1)
    source_y, y = ((part - y_mean) / y_std if task.is_regression else part for part in (task.source_y, task.y))
    scaler, own = (
        StandardScaler().fit(source),
        StandardScaler().fit(np.vstack([x, test]) if task.unlabeled is not None or not len(x) else x),
    )
    source = scaler.transform(source)
    model = _get_source_models(task.source)
    if not model:
        model.append(_create_svm(task).fit(source, source_y))
    predictions = {}
    if source.shape[1] == test.shape[1] and isinstance(task.test_x, np.ndarray):
        predictions["source's model"] = model[0].predict(scaler.transform(test))
        reference = source if task.is_regression or not len(y) else source[np.isin(source_y, y)]
        matched = StandardScaler().fit(x if len(x) > 1 else test).transform(test) * reference.std(0) + reference.mean(0)
        predictions["matched moments"] = model[0].predict(matched)
        if len(y):
            weights = np.r_[np.ones(len(source)), np.full(len(y), POOLED_TARGET_WEIGHT)]
            pooled = _create_svm(task).fit(np.vstack([source, scaler.transform(x)]), np.r_[source_y, y], weights)
            predictions["pooled"] = pooled.predict(scaler.transform(test))
    if len(np.unique(y)) > 1:
        predictions["target only"] = _create_svm(task).fit(own.transform(x), y).predict(own.transform(test))
        if not task.is_regression:
            means = np.stack([source[source_y == label].mean(0) for label in y])
            mapped = Ridge().fit(own.transform(x), means).predict(own.transform(test)).reshape(len(test), -1)
            predictions["ridge to class means"] = model[0].predict(mapped)
    if len(y) >= MIN_BOOSTING_ROWS and x.shape[1] <= 64:
        boosting = (HistGradientBoostingRegressor if task.is_regression else HistGradientBoostingClassifier)(
            max_iter=50
        )
        predictions["boosted trees"] = boosting.fit(x, y).predict(test)
    if task.is_regression:
        predictions = {name: values * y_std + y_mean for name, values in predictions.items()}
    return {name: compute_error(values, task) for name, values in predictions.items()}


@lru_cache(4)
def _get_source_models(source: Any) -> list:
    """Return a list that caches the fitted model of `source`."""
    return []


def _create_svm(task: Task) -> Any:
    return SVR(C=3) if task.is_regression else SVC(C=3)


def _to_matrices(*parts: Any) -> list[np.ndarray]:
    if isinstance(parts[0], np.ndarray):
        return [part.reshape(len(part), np.prod(part.shape[1:])) for part in parts]
    table = pd.concat(parts)
    table = pd.get_dummies(
        table.loc[:, [pd.api.types.is_numeric_dtype(table[name]) or table[name].nunique() < 30 for name in table]],
        dtype=float,
    )
    values = table.astype(float)
    return np.split(values.fillna(values.median()).fillna(0).to_numpy(), np.cumsum([len(part) for part in parts])[:-1])
