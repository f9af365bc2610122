"""Fitting a `DriftDetector`, whose tolerance covers any change of the class shares."""

import numpy as np
from scipy.special import ndtri, stdtrit

from jmeta.prediction.drift import DriftDetector, compute_log_magnitudes
from jmeta.reliability.rows import ColumnLayout, FittedRows, call_once
from jmeta.source.fitting import FittedSource

FALSE_ALARM_RATE = 0.002  # Of one call, over all columns.
MIN_VALUE_COUNT = 2
MAX_TIED_VALUE_COUNT = 100  # With this many values, those that were not seen are too rare to move a mean.
MIN_UNTIED_VALUE_COUNT = 5
PRIOR_LOG_STD = 0.4
DISCRETE_PRIOR_LOG_STD = 1.2  # A few rows of counts or ratings easily miss most of the range.
MAX_DISCRETE_SHARE = 0.6  # A column is discrete if no more of its values than this are distinct.
PRIOR_VALUE_COUNT = 1  # The prior standard deviation counts as this many values.
EXTRA_DEGREES = 3  # Added to the degrees of freedom of Student's t, since the prior is informative.
MIN_LOG_SHIFT = 0.1  # No smaller change is reported, however many rows show it.
SOURCE_ROWS = 256
MIN_UNSEEN_CLASS_SHIFT = 1.0  # In standard deviations.
MIN_GROUP_VALUES = 3
MIN_MIXED_ROWS = 10  # Fewer unlabeled rows may well be of one class.


def fit_drift_detector(rows: FittedRows, layout: ColumnLayout, source: FittedSource) -> DriftDetector | None:
    """Return the detector for the target's `rows`, or None if they have no numeric column with enough values."""
    if not layout.numeric:
        return None
    features = np.array(list(layout.numeric.values()))
    logarithms, is_valid = compute_log_magnitudes(
        rows.x[:, features], layout.origin[features], rows.missing[:, features]
    )
    is_kept = (is_valid.sum(0) >= MIN_VALUE_COUNT) & ~_find_tied_columns(logarithms, is_valid)
    if not is_kept.any():
        return None
    features, logarithms, is_valid = features[is_kept], logarithms[:, is_kept], is_valid[:, is_kept]
    counts = is_valid.sum(0)
    center = logarithms.sum(0) / counts
    deviations = (logarithms - center) * is_valid
    degrees = counts - 1 + PRIOR_VALUE_COUNT
    distinct_counts = 1 + np.count_nonzero(np.diff(np.sort(deviations, axis=0), axis=0), axis=0)
    prior_std = np.where(distinct_counts <= MAX_DISCRETE_SHARE * counts, DISCRETE_PRIOR_LOG_STD, PRIOR_LOG_STD)
    std = np.sqrt((np.square(deviations).sum(0) + PRIOR_VALUE_COUNT * prior_std**2) / degrees)

    # Whatever its class shares are, the mean of new rows lies between the classes' means.
    group_counts = rows.groups.T @ is_valid
    class_shifts = np.abs(rows.groups.T @ deviations / group_counts.clip(1)).max(0)
    group_count = np.count_nonzero(source.groups.any(0))
    if np.count_nonzero(rows.groups.any(0)) < group_count:
        may_lack_classes = len(rows.x) < MIN_MIXED_ROWS or bool(rows.groups.any(1).all())
        class_shifts = np.maximum(class_shifts, std * call_once(_measure_class_shift, source, may_lack_classes))
    probability = 1 - FALSE_ALARM_RATE / (2 * len(features))
    center_error = stdtrit(degrees + EXTRA_DEGREES, probability) * std / np.sqrt(counts)
    return DriftDetector(
        names=tuple(name for name, is_used in zip(layout.numeric, is_kept, strict=True) if is_used),
        features=features,
        origin=layout.origin[features],
        center=center,
        tolerance=class_shifts + center_error + MIN_LOG_SHIFT,
        sampling_margin=ndtri(probability) * std,
    )


def _find_tied_columns(values: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
    """Mark the columns in which few rows mostly show one value, such as a floor. The others may lie at any distance."""
    counts = is_valid.sum(0)
    ordered = np.sort(np.where(is_valid, values, np.inf), axis=0)
    medians = np.take_along_axis(ordered, counts[None] // 2, axis=0)
    other_counts = (is_valid & (values != medians)).sum(0)
    return (counts < MAX_TIED_VALUE_COUNT) & (other_counts < np.minimum(counts / 2, MIN_UNTIED_VALUE_COUNT))


def _measure_class_shift(source: FittedSource, within_class: bool) -> float:
    """Return the largest distance of a source class's mean in any column, in standard deviations.

    It is measured from the overall mean, or with `within_class` from another class's and in that class's spread.
    """
    x, groups = source.x[:SOURCE_ROWS].reshape(len(source.x[:SOURCE_ROWS]), -1), source.groups[:SOURCE_ROWS]
    groups = groups[:, groups.sum(0) >= min(MIN_GROUP_VALUES, groups.sum(0).max())]
    means = groups.T @ x / groups.sum(0)[:, None]
    if within_class:
        shifts, std = np.ptp(means, axis=0), (x - groups @ means).std(0)
    else:
        shifts, std = np.abs(means - x.mean(0)).max(0), x.std(0)
    return max(float((shifts[std > 0] / std[std > 0]).max(initial=0)), MIN_UNSEEN_CLASS_SHIFT)
