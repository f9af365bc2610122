"""Training and test splits of a target's rows."""

from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from jmeta.inputs.finite import require_finite
from jmeta.inputs.labels import UNLABELED, encode_labels, encode_values
from jmeta.inputs.rows import as_rows, take_rows


class Split(NamedTuple):
    """The rows of one target, number of shots and seed.

    Attributes:
        X: The labeled rows, whose labels are `y`.
        test_X: The test rows, whose labels are `test_y`.
        unlabeled: What a fit with unlabeled rows sees: the test rows, and then any rows that have no label.
        rows: The indices of `X` in the target.
        test_rows: The indices of `test_X` in the target.
    """

    X: Any
    y: np.ndarray
    test_X: Any
    test_y: np.ndarray
    unlabeled: Any
    rows: np.ndarray
    test_rows: np.ndarray


class TargetSampler:
    """Draws splits from all of one target's rows, stratified by class. `raw` is as in `as_rows`."""

    def __init__(self, X: Any, y: Any, regression: bool, raw: bool) -> None:
        self.rows = as_rows(X, raw=raw)
        require_finite(self.rows)
        if regression:
            self.y = encode_values(y, len(self.rows))
            self.codes = np.where(np.isnan(self.y).reshape(len(self.y), -1).any(1), UNLABELED, 0)
        else:
            classes, self.codes = encode_labels(y, len(self.rows))
            self.y = classes[self.codes] if len(classes) else self.codes
        self.labeled_indices = np.flatnonzero(self.codes != UNLABELED)
        self.unlabeled_indices = np.flatnonzero(self.codes == UNLABELED)
        self.class_sizes = np.bincount(self.codes[self.labeled_indices])
        class_starts = np.repeat(self.class_sizes.cumsum() - self.class_sizes, self.class_sizes)
        self._ranks_in_class = np.arange(len(self.labeled_indices)) - class_starts  # For rows sorted by class.

    def count_training_rows(self, shots: int) -> int:
        """Return the number of labeled rows in a split."""
        return int(self.class_sizes.clip(max=shots).sum())

    def draw_split(self, shots: int, seed: int, test_size: int) -> Split:
        """Shuffle the rows, label each class's first, and test on the last. More shots therefore only add rows."""
        order = np.random.default_rng(seed).permutation(self.labeled_indices)
        positions = np.sort(np.argsort(self.codes[order], stable=True)[self._ranks_in_class < shots])
        train = order[positions]
        test = np.delete(order, positions)[-test_size:]
        unlabeled = test_X = self._take_rows(test)
        if len(self.unlabeled_indices):
            unlabeled = self._take_rows(np.concatenate([test, self.unlabeled_indices]))
        return Split(self._take_rows(train), self.y[train], test_X, self.y[test], unlabeled, train, test)

    def _take_rows(self, indices: np.ndarray) -> Any:
        return nw.to_native(take_rows(self.rows, indices), pass_through=True)
