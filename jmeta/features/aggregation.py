"""Microaggregation: means of small disjoint groups of rows, which a model file stores in place of single rows."""

import numpy as np

from jmeta.arrays import compute_squared_distances, flatten_rows

GROUP_SIZE = 3
MIN_COMMON_COPIES = 10  # A row with so many copies is a common value of coarse data, and identifies no sample.
COPY_TOLERANCE = 1e-6  # Of the squared distance between copies, relative to their squared norm: float32 rounding.


def group_neighbors(x: np.ndarray, codes: np.ndarray | None = None, size: int = GROUP_SIZE) -> np.ndarray:
    """Partition rows into groups of near neighbors, each with at least `size` rows unless `x` has fewer.

    The copies of a row count as one, since their mean would be the row itself.

    Args:
        x: At most a few thousand rows.
        codes: Each row's class. A group mixes classes only where a class has fewer than `size` rows.
        size: The minimum number of rows in a group.

    Returns:
        Each row's group index, from zero and without gaps.
    """
    x = flatten_rows(x)
    distances = compute_squared_distances(x, x)
    codes = np.zeros(len(x), int) if codes is None else codes
    is_copy = (distances <= COPY_TOLERANCE * (x**2).sum(1)) | np.eye(len(x), dtype=bool)
    originals = np.where(is_copy.sum(1) < MIN_COMMON_COPIES, is_copy.argmax(1), np.arange(len(x)))
    distinct, inverse = np.unique(originals, return_inverse=True)
    return _partition_rows(distances[np.ix_(distinct, distinct)], codes[distinct], size)[inverse]


def _partition_rows(distances: np.ndarray, codes: np.ndarray, size: int) -> np.ndarray:
    distances[codes[:, None] != codes] += 2 * distances.max() + 1
    groups = np.full(len(codes), -1)
    free_counts = np.bincount(codes)
    group_count = 0
    # Isolated rows choose first, while their neighbors are still free.
    isolation = np.partition(distances, min(size, len(codes)) - 1)[:, min(size, len(codes)) - 1]
    excluded = np.zeros(len(codes), distances.dtype)
    for row in np.argsort(-isolation, stable=True).tolist():
        if groups[row] < 0 and free_counts[codes[row]] >= size:
            members = np.argpartition(distances[row] + excluded, size - 1)[:size]
            groups[members] = group_count
            excluded[members] = np.inf
            free_counts[codes[row]] -= size
            group_count += 1
    if not group_count:
        return np.zeros(len(codes), int)
    remaining, grouped = np.flatnonzero(groups < 0), np.flatnonzero(groups >= 0)
    groups[remaining] = groups[grouped[distances[np.ix_(remaining, grouped)].argmin(1)]]
    return groups


def average_groups(x: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return the mean of the rows of `x` in each group of `group_neighbors`."""
    counts = np.bincount(groups)
    sums = np.add.reduceat(x[np.argsort(groups, stable=True)], counts.cumsum() - counts)
    return (sums.T / counts.astype(x.dtype)).T


def average_neighbors(
    x: np.ndarray, codes: np.ndarray | None = None, size: int = GROUP_SIZE
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of each group of `group_neighbors`, and the class of the rows that founded it."""
    groups = group_neighbors(x, codes, size)
    codes = np.zeros(len(x), int) if codes is None else codes
    shares = average_groups(np.eye(codes.max() + 1, dtype=np.float32)[codes], groups)
    return average_groups(x, groups), shares.argmax(1)
