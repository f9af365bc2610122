"""Cross-validation folds, in which a row's copies, replicates and paired twin are held out together."""

import numpy as np

from jmeta.arrays import TINY, compute_squared_distances, flatten_rows
from jmeta.config import SEARCH
from jmeta.features.base import compute_column_scales

COPY_TOLERANCE = 0.01  # Rows within this share of the median distance are one sample, whatever their labels.


def find_replicates(x: np.ndarray, y: np.ndarray, is_pair: np.ndarray, tolerance: float) -> np.ndarray:
    """Return, for each row, the index of the first row that measures the same sample.

    Args:
        x: Labeled and paired canonical rows.
        y: Their outputs.
        is_pair: Marks the paired rows, whose y is only a prediction and so need not equal that of their twin.
        tolerance: Rows with the same y are one sample within this share of the median distance.
    """
    if len(x) < 2:
        return np.arange(len(x))
    x = flatten_rows(x).astype(float)
    squares = compute_squared_distances(*[x / compute_column_scales(x, np.ones(len(x)))] * 2)
    is_copy = squares <= TINY * (squares.max() + 1)
    ratios = squares / np.median(squares[~is_copy]) if not is_copy.all() else 0 * squares
    codes = np.unique(y, axis=0, return_inverse=True)[1].ravel()
    may_be_same = (codes[:, None] == codes) | (is_pair[:, None] != is_pair)
    if is_pair.any():  # Replicated pairs have slightly different predictions.
        may_be_same |= is_pair[:, None] & is_pair
    is_same = ratios <= np.where(may_be_same, tolerance, COPY_TOLERANCE) ** 2
    samples = np.full(len(x), -1)
    for row in range(len(x)):  # Leader clustering, which cannot chain distinct rows together.
        if samples[row] < 0:
            samples[is_same[row] & (samples < 0)] = row
    return samples


def assign_folds(samples: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return each row's fold, stratified by `codes`. Rows with the same entry in `samples` share a fold."""
    _, first_rows, inverse = np.unique(samples, return_index=True, return_inverse=True)
    return (np.argsort(np.argsort(codes[first_rows], stable=True)) % SEARCH.fold_count)[inverse]


def build_fold_weights(weights: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Return `weights` without each fold's rows in turn, and then with all. The first rows have the given `folds`."""
    fold_weights = np.tile(weights, (SEARCH.fold_count + 1, 1))
    fold_weights[folds, np.arange(len(folds))] = 0
    return fold_weights
