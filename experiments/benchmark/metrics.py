"""Every measurement of one default fit. Errors are in percent."""

import time
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

import jmeta
from experiments.benchmark.splits import Split
from jmeta.explanation.record import Interval

CALIBRATION_BIN_COUNT = 10
MIN_PROBABILITY = 1e-12

# A column is recovered if its mapped values meet the threshold of its type.
MIN_LEVEL_AGREEMENT = 0.85
MAX_RELATIVE_DEVIATION = 0.35  # The mean absolute error, over the column's mean absolute deviation.
MIN_RANK_CORRELATION = 0.9  # Between two populations, where units are not identifiable.


def measure_fit(source: jmeta.Source, split: Split, use_unlabeled: bool) -> dict[str, Any]:
    """Fit once, and return the metrics of the model. Those of `without_metaphor()` start with `target_only_`."""
    start_time = time.perf_counter()
    model = jmeta.MetaphorClassifier(source, random_state=0).fit(**split.get_fit_arguments(use_unlabeled))
    probabilities = model.predict_proba(split.test_x)
    seconds = time.perf_counter() - start_time
    explanation = model.explain()
    metrics: dict[str, Any] = {"space": explanation.space, "helps": explanation.helps, "seconds": seconds}
    metrics |= score_probabilities(probabilities, split.test_y[:, None] == model.classes_, explanation.error)
    if len(split.labeled_y):
        target_only = model.without_metaphor()
        is_true_class = split.test_y[:, None] == target_only.classes_
        probabilities = target_only.predict_proba(split.test_x)
        scores = score_probabilities(probabilities, is_true_class, explanation.target_only_error)
        metrics |= {f"target_only_{name}": value for name, value in scores.items()}
    if split.original_test_x is not None:
        mapped = pd.DataFrame(model.transform(split.test_x), split.original_test_x.index, model.get_feature_names_out())
        originals = split.original_test_x.items()
        recovered = [is_recovered(mapped[name], column, split.has_population_shift) for name, column in originals]
        metrics["recovered_share"] = float(np.mean(recovered))
    return metrics


def score_probabilities(
    probabilities: np.ndarray, is_true_class: np.ndarray, error_interval: Interval | None
) -> dict[str, Any]:
    """Return the error, the log loss, the expected calibration error, and whether the interval contains the error."""
    is_correct = is_true_class[np.arange(len(probabilities)), probabilities.argmax(1)]
    confidences = probabilities.max(1)
    bins = (confidences * CALIBRATION_BIN_COUNT).astype(int).clip(max=CALIBRATION_BIN_COUNT - 1)
    error_rate = float(1 - is_correct.mean())
    return {
        "error": 100 * error_rate,
        "log_loss": float(-np.log((probabilities * is_true_class).sum(1).clip(MIN_PROBABILITY)).mean()),
        "calibration_error": 100 * float(np.abs(np.bincount(bins, is_correct - confidences)).sum() / len(bins)),
        "is_covered": None if error_interval is None else error_interval.low <= error_rate <= error_interval.high,
    }


def is_recovered(mapped: pd.Series, original: pd.Series, has_population_shift: bool) -> bool:
    """Return whether `mapped` restores a column's values before the export, in the rows where it had one."""
    mapped, original = mapped[original.notna()], original.dropna()
    if not is_numeric_dtype(original):
        return bool(mapped.astype(str).str.lower().eq(original.str.lower()).mean() >= MIN_LEVEL_AGREEMENT)
    mapped = mapped.astype(float)
    if has_population_shift:
        return bool(mapped.corr(original, method="spearman") >= MIN_RANK_CORRELATION)
    mean_deviation = original.sub(original.mean()).abs().mean()
    return bool(mapped.sub(original).abs().mean() <= MAX_RELATIVE_DEVIATION * mean_deviation)
