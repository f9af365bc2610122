"""One draw of a task.

The peers' stored errors hold only for these exact rows. In this package, a change to the order or the size of any
random draw therefore invalidates peers.csv.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from experiments.data.types import LabeledRows

MAX_SHOTS = 10
MAX_TEST_ROWS = 500
UNLABELED_SHARE = 0.75


class Split(NamedTuple):
    """A source, labeled target rows and test rows. Only the labeled rows depend on the number of shots.

    Attributes:
        kind: The `kind` argument of `jmeta.Source`.
        original_test_x: For an exported table, the test rows before the export, in the columns that it retains.
        has_population_shift: Whether the sides of an exported table come from different populations.
    """

    source_x: Any
    source_y: np.ndarray
    labeled_x: Any
    labeled_y: np.ndarray
    test_x: Any
    test_y: np.ndarray
    kind: str | None = None
    original_test_x: pd.DataFrame | None = None
    has_population_shift: bool = False

    def get_fit_arguments(self, use_unlabeled: bool) -> dict[str, Any]:
        """Return the arguments of `fit`. The unlabeled rows are the first test rows, so the others are unseen."""
        arguments = {"X": self.labeled_x, "y": self.labeled_y} if len(self.labeled_y) else {}
        if use_unlabeled:
            arguments["unlabeled"] = self.test_x[: int(UNLABELED_SHARE * len(self.test_y))]
        return arguments


def build_array_split(
    source: LabeledRows, target: LabeledRows, source_rows: np.ndarray, labeled_rows: np.ndarray, test_rows: np.ndarray
) -> Split:
    """Return the split that has the rows at these indices, in float32."""
    parts = (source, source_rows), (target, labeled_rows), (target, test_rows)
    return Split(*(array for (x, y), rows in parts for array in (x[rows].astype(np.float32), y[rows])))


def sample_target_rows(y: np.ndarray, shots: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of `shots` rows of each class, sorted by class, and those of the test rows.

    Each class's first `MAX_SHOTS` shuffled rows are never test rows, so all numbers of shots share one test set.
    """
    shuffled = rng.permutation(len(y))
    shuffled_y = pd.Series(y[shuffled])
    rank_in_class = shuffled_y.groupby(shuffled_y).cumcount().to_numpy()
    labeled = shuffled[rank_in_class < shots]
    return labeled[np.argsort(y[labeled], stable=True)], shuffled[rank_in_class >= MAX_SHOTS][:MAX_TEST_ROWS]


def split_in_half(row_count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Return two disjoint random halves of the row indices."""
    return np.array_split(rng.permutation(row_count), 2)
