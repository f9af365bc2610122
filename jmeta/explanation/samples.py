"""A bounded sample of both sides' rows, from which figures and remarks are computed."""

from typing import NamedTuple

import numpy as np

from jmeta.explanation.record import UNLABELED_GROUP
from jmeta.plan import SourceTask
from jmeta.prediction.metaphor import FittedMetaphor

MAX_ROWS = 900
MAX_LABELED_ROWS = 300
MAX_VALUES = 2**22


class RowSample(NamedTuple):
    """Canonical rows of both sides, and the target's under `metaphor`.

    Attributes:
        groups: Each target row's index among the source's groups, or `UNLABELED_GROUP`. A paired row has no label.
        source_groups: The same for the source's rows.
    """

    task: SourceTask
    metaphor: FittedMetaphor
    x: np.ndarray
    mapped: np.ndarray
    groups: np.ndarray
    source_x: np.ndarray
    source_groups: np.ndarray


def sample_rows(task: SourceTask, metaphor: FittedMetaphor) -> RowSample:
    """Return the sample for `metaphor`, which a search of `task` found."""
    target, source = task.target, task.source
    row_limit = min(MAX_ROWS, MAX_VALUES // max(target.x[0].size, source.x[0].size))
    memberships = source.base_model.labels.get_groups(task.output_mapping.invert(target.y[: target.labeled_count]))
    groups = np.full(len(target.x), UNLABELED_GROUP)
    groups[: target.labeled_count] = np.where(memberships.any(1), memberships.argmax(1), UNLABELED_GROUP)
    indices = np.flatnonzero(target.weights)
    is_labeled = indices < target.labeled_count
    labeled = np.random.default_rng(0).permutation(indices[is_labeled])[: min(MAX_LABELED_ROWS, row_limit)]
    indices = np.concatenate([np.sort(labeled), indices[~is_labeled][:row_limit]])
    x = target.x[indices]
    source_groups = source.groups[:row_limit].argmax(1)
    return RowSample(task, metaphor, x, metaphor.map_rows(x), groups[indices], source.x[:row_limit], source_groups)
