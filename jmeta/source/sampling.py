"""Which rows to fit on, and in what order."""

import numpy as np

from jmeta.arrays import flatten_rows

MAX_CLASSES = 256
STRATIFIED_SHARE = 0.25  # Of a sample, taken from the classes in turn so that rare ones are represented.
MIN_DISTINCT_ROWS = 200


def interleave_classes(codes: np.ndarray) -> np.ndarray:
    """Return an order of the rows in which every class appears before any appears again."""
    order = np.argsort(codes, stable=True)
    occurrence = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return order[np.argsort(occurrence, stable=True)]


def sample_by_class(codes: np.ndarray, size: int) -> np.ndarray:
    """Return up to `size` row indices: one of each class, and then shuffled ones."""
    order = np.random.default_rng(0).permutation(len(codes))
    interleaved = interleave_classes(codes[order])
    priority = np.full(len(order), 2)
    priority[interleaved[: max(int(STRATIFIED_SHARE * size), MAX_CLASSES)]] = 1
    priority[interleaved[: min(len(np.unique(codes)), MAX_CLASSES)]] = 0
    chosen = np.random.default_rng(1).permutation(np.argsort(priority, stable=True)[:size])
    return order[chosen[np.argsort(priority[chosen] > 0, stable=True)]]


def find_distinct_rows(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the index of the first of each set of equal rows, since a copy leaks into leave-one-out scores.

    Coarse data with few distinct rows keeps all of them: their counts are its information.
    """
    rows = np.ascontiguousarray(np.hstack([flatten_rows(x), y]))
    first = np.sort(np.unique(rows.view(f"V{rows[0].nbytes}"), return_index=True)[1])
    return first if len(first) >= min(len(x) / 2, MIN_DISTINCT_ROWS) else np.arange(len(x))
