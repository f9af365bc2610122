"""What is cached of each task: the searches' results, from which any weights can be tested without a new search."""

from typing import NamedTuple

import numpy as np

import jmeta
from experiments.calibration.baselines import compute_baseline_errors
from experiments.calibration.tasks import Task
from jmeta.fit import find_candidates, get_target_arrays
from jmeta.inputs import as_rows
from jmeta.labels import ClassEncoder, LabelEncoder
from jmeta.scheduling import run_job
from jmeta.selection.candidates import stack_candidates
from jmeta.selection.evidence import CandidatePredictions, TargetArrays


class TaskRecord(NamedTuple):
    """One task after its searches.

    Attributes:
        spaces: The space of each candidate.
        scores: Each candidate's scores for the target's rows, followed by the test rows.
        test_x: Canonical rows. `test_y` holds their outputs.
    """

    cell: tuple[str, str, int, bool]
    expected_space: str | None
    labels: LabelEncoder
    target: TargetArrays
    candidates: CandidatePredictions
    spaces: np.ndarray
    scores: np.ndarray
    test_x: np.ndarray
    test_y: np.ndarray
    baseline_errors: dict[str, float]


def record_task(task: Task) -> TaskRecord:
    """Search every space with the default settings, and score the test rows through each candidate."""
    estimator = (jmeta.MetaphorRegressor if task.is_regression else jmeta.MetaphorClassifier)(
        task.source, random_state=0
    )
    x, y = (task.x, task.y) if len(task.y) else (None, None)
    plan = estimator.build_plan(x, y, task.unlabeled, task.pairs)
    _, candidates = run_job(find_candidates(plan))
    labels, test_x = plan.labels, plan.target.encoder.encode(as_rows(task.test_x))
    x = np.concatenate([plan.target.x, test_x])
    scores = [run_job(one.metaphor.schedule_heads(one.metaphor.map_rows(x))) for one in candidates]
    spaces = np.repeat([one.metaphor.space_name for one in candidates], [len(heads) for heads in scores])
    test_y = labels.encode(
        np.searchsorted(labels.classes, task.test_y) if isinstance(labels, ClassEncoder) else task.test_y
    )
    stacked = stack_candidates(candidates)
    return TaskRecord(
        task.cell, task.expected_space, labels, get_target_arrays(plan), stacked, spaces,
        np.concatenate(scores, dtype=np.float32), test_x, test_y, compute_baseline_errors(task),
    )  # fmt: skip
