"""Six reference methods for transfer within one feature space, all on one support vector machine, and their tuning."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl
from joblib import Parallel, delayed
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import ParameterGrid, train_test_split
from sklearn.svm import SVC

from experiments.data.types import LabeledRows
from jmeta.sweeps import Grid

TUNING_SHARE = 0.25
TUNING_DRAW_COUNT = 2
BOOSTING_ROUND_COUNT = 10
BOOSTING_ERROR_RANGE = (0.01, 0.49)
QUICK_SOURCE_ROW_COUNT = 60
QUICK_SETTING_COUNT = 2
# `relative_gamma` is the RBF kernel's gamma times the mean squared distance between source rows.
SVM_SETTINGS = {"relative_gamma": [0.2, 1, 4], "C": [1, 10]}


class KernelTask(NamedTuple):
    """The kernel matrices of the source rows, followed by the labeled target rows."""

    kernel: np.ndarray
    test_kernel: np.ndarray
    y: np.ndarray
    is_target: np.ndarray

    def fit_svm(self, C: float, weights: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Fit the rows of positive weight, and return a function from kernel rows to predictions."""
        is_used = weights > 0
        svm = SVC(C=C, kernel="precomputed")
        svm.fit(self.kernel[np.ix_(is_used, is_used)], self.y[is_used], weights[is_used])
        return lambda kernel: svm.predict(kernel[:, is_used])


def predict_target_only(task: KernelTask, C: float) -> np.ndarray:
    """Fit the labeled target rows."""
    return task.fit_svm(C, task.is_target.astype(float))(task.test_kernel)


def predict_source_only(task: KernelTask, C: float) -> np.ndarray:
    """Fit the source rows."""
    return task.fit_svm(C, (~task.is_target).astype(float))(task.test_kernel)


def predict_pooled(task: KernelTask, C: float, target_weight: float = 1) -> np.ndarray:
    """Fit the rows of both sides together."""
    return task.fit_svm(C, np.where(task.is_target, target_weight, 1.0))(task.test_kernel)


def predict_multitask(task: KernelTask, C: float, coupling: float) -> np.ndarray:
    """Give each side the sum of shared weights and its own (Evgeniou & Pontil 2004)."""
    side_kernel = np.where(task.is_target[:, None] == task.is_target, 1, coupling)
    # Adding one is a constant feature, which gives each side its own intercept.
    kernel = (task.kernel + 1) * side_kernel
    test_kernel = (task.test_kernel + 1) * side_kernel[-1]
    return predict_pooled(task._replace(kernel=kernel, test_kernel=test_kernel), C)


def predict_augmented(task: KernelTask, C: float) -> np.ndarray:
    """Use the features (x, x, 0) and (x, 0, x), which double the kernel within each side (Daumé 2007)."""
    return predict_multitask(task, 2 * C, coupling=0.5)


def predict_tradaboost(task: KernelTask, C: float) -> np.ndarray:
    """Lower the weights of misclassified source rows, and raise those of target rows (Dai et al. 2007)."""
    is_target = task.is_target
    classes = np.unique(task.y)
    source_count = (~is_target).sum()
    weights = np.where(is_target, 1 / is_target.sum(), 1 / source_count)
    source_decay = 1 / (1 + np.sqrt(2 * np.log(source_count) / BOOSTING_ROUND_COUNT))
    votes = np.zeros((len(task.test_kernel), len(classes)))
    for round_index in range(BOOSTING_ROUND_COUNT):
        predict = task.fit_svm(C, weights / weights.mean())
        is_wrong = predict(task.kernel) != task.y
        error = np.clip(np.average(is_wrong[is_target], weights=weights[is_target]), *BOOSTING_ERROR_RANGE)
        odds = (1 - error) / error
        weights *= np.where(is_target, odds, source_decay) ** is_wrong
        if round_index >= BOOSTING_ROUND_COUNT // 2:
            votes += np.log(odds) * (predict(task.test_kernel)[:, None] == classes)
    return classes[votes.argmax(1)]


# Each method's function, and the settings that it has besides `SVM_SETTINGS`.
METHODS: dict[str, tuple[Callable[..., np.ndarray], dict[str, list[float]]]] = {
    "Target Only": (predict_target_only, {}),
    "Identity": (predict_source_only, {}),
    "Merge": (predict_pooled, {"target_weight": [1, 10]}),
    "Frustratingly Easy": (predict_augmented, {}),
    "Multitask": (predict_multitask, {"coupling": [0.1, 0.8]}),
    "TrAdaBoost": (predict_tradaboost, {}),
}


def split_tuning_rows(x: np.ndarray, y: np.ndarray) -> tuple[LabeledRows, LabeledRows]:
    """Return a target, and the validation rows on which only the reference methods choose their settings."""
    x, tuning_x, y, tuning_y = train_test_split(x, y, test_size=TUNING_SHARE, stratify=y, random_state=0)
    return (x, y), (tuning_x, tuning_y)


def evaluate_references(
    grid: Grid,
    source: LabeledRows,
    tuning: LabeledRows,
    quick: bool,
    preprocess: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> pl.DataFrame:
    """Return each method's test error on every split of `grid`.

    Args:
        grid: A grid with one target.
        source: The source's rows.
        tuning: The validation rows.
        quick: Use few source rows and few settings.
        preprocess: Maps the rows of either side into one feature space.
    """
    [target_name] = grid.targets

    def compute_features(x: np.ndarray) -> np.ndarray:
        return preprocess(x).reshape(len(x), -1).astype(float)

    source_x, source_y = (part[: QUICK_SOURCE_ROW_COUNT if quick else None] for part in source)
    source_features = compute_features(source_x)
    mean_squared_distance = 2 * source_features.var(0).sum()

    @cache
    def build_task(shots: int, seed: int, relative_gamma: float, is_tuning: bool) -> tuple[KernelTask, np.ndarray]:
        split = grid.split(target_name, shots, seed)
        test_x, test_y = tuning if is_tuning else (split.test_X, split.test_y)
        x = np.concatenate([source_features, compute_features(split.X)])
        y = np.concatenate([source_y, split.y])
        gamma = relative_gamma / mean_squared_distance
        kernel, test_kernel = (rbf_kernel(rows, x, gamma=gamma) for rows in (x, compute_features(test_x)))
        return KernelTask(kernel, test_kernel, y, np.arange(len(y)) >= len(source_y)), test_y

    def evaluate_method(name: str, shots: int) -> list[dict[str, object]]:
        predict, own_settings = METHODS[name]

        def compute_error(seed: int, is_tuning: bool, relative_gamma: float, **setting: float) -> float:
            task, expected = build_task(shots, seed, relative_gamma, is_tuning)
            return float(np.mean(predict(task, **setting) != expected))

        settings = list(ParameterGrid(SVM_SETTINGS | own_settings))[: QUICK_SETTING_COUNT if quick else None]
        best = min(settings, key=lambda one: sum(compute_error(seed, True, **one) for seed in range(TUNING_DRAW_COUNT)))
        cell = {"method": name, "shots": shots, "setting": str(best)}
        return [cell | {"seed": seed, "error": compute_error(seed, False, **best)} for seed in grid.axes.seeds]

    records = []
    for shots in grid.axes.shots:
        results = Parallel(n_jobs=-1, backend="threading")(delayed(evaluate_method)(name, shots) for name in METHODS)
        records += [record for result in results for record in result]
        build_task.cache_clear()
    return pl.DataFrame(records)
