"""One batch of fits, from its cells to its rows of the results."""

import logging
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jmeta.arrays import get_padded_size, pad_array
from jmeta.batching import run_jobs
from jmeta.fit import fit_plan
from jmeta.inputs.rows import as_rows
from jmeta.prediction.predictor import BATCH_ROWS, BATCH_VALUES, Predictor
from jmeta.scheduling import Job
from jmeta.sweeps.grid import Cell, Grid
from jmeta.sweeps.splits import Split

MIN_TEST_BATCH_ROWS = 128  # Test sets are padded, so that those of similar size share compiled code.

logger = logging.getLogger("jmeta")

type Row = dict[str, Any]
type Measure = Callable[[Any, Split], Mapping[str, Any]]  # From a fitted model and its split to more columns.


class Batch(NamedTuple):
    """Fits that run together. `nominal_size` is the size of the full batches of their shape."""

    cells: tuple[Cell, ...]
    nominal_size: int


def fit_batch(grid: Grid, measure: Measure | None, batch: Batch) -> list[Row]:
    """Return a row for each cell. If a batched call fails, each fit runs alone, so that only those at fault fail."""
    try:
        return run_jobs((_fit_cell(grid, measure, cell) for cell in batch.cells), batch.nominal_size)
    except Exception as error:
        if batch.nominal_size == 1:
            return [describe_failure(error)]
        rows = [fit_batch(grid, measure, Batch((cell,), 1))[0] for cell in batch.cells]
        if not any(row["failure"] for row in rows):
            logger.warning("A batch failed, so its fits ran one by one. %s", describe_failure(error)["failure"])
        return rows


def describe_failure(error: BaseException) -> Row:
    """Return the row of a fit that raised `error`."""
    return {"error": None, "failure": " ".join(f"{type(error).__name__}: {error}".split())}


def explained(model: Any, split: Split) -> Row:
    """A `measure` that gives the top-ranked metaphor, its ε, and the test error of the target-only model.

    Args:
        model: A fitted estimator.
        split: Its rows. With no labeled row there is no target-only model, and its error is None.
    """
    explanation = model.explain()
    target_only_error = None
    if len(split.y):
        predictions = model.without_metaphor().predict(split.test_X)
        target_only_error = compute_error(predictions, split.test_y, not hasattr(model, "classes_"))
    return {
        "best_source": explanation.source,
        "best_space": explanation.space,
        "metaphor": explanation.summary,
        "metaphor_epsilon": explanation.epsilon,
        "source_error": explanation.source_error,
        "target_only_error": target_only_error,
    }


def compute_error(predictions: np.ndarray, y: np.ndarray, is_regression: bool) -> float:
    """Return the root mean square error, or the error rate."""
    return float(np.sqrt(np.mean((predictions - y) ** 2)) if is_regression else np.mean(predictions != y))


def _fit_cell(grid: Grid, measure: Measure | None, cell: Cell) -> Job[Row]:
    try:
        model, arguments, split = grid.prepare_fit(cell)
        model.set_result((yield from fit_plan(model.build_plan(**arguments))))
        predictions = yield from _schedule_predictions(model.predictor_, split.test_X)
        row = {"error": compute_error(predictions, split.test_y, grid.axes.regression), "failure": None}
        for name, value in (measure(model, split) if measure else {}).items():
            if name in row | cell.get_columns():
                raise ValueError(f"measure gives the column {name!r}, which the table already has.")
            row[name] = _require_scalar(name, value)
    except Exception as error:
        return describe_failure(error)
    return row


def _schedule_predictions(predictor: Predictor, X: Any) -> Job[np.ndarray]:
    x = predictor.encoder.encode(as_rows(X, raw=predictor.encoder.takes_raw_rows))
    row_size = max(math.prod(metaphor.source.encoder.shape) for metaphor in predictor.metaphors)
    max_rows = np.clip(BATCH_VALUES // max(row_size, x[0].size), 1, BATCH_ROWS)
    size = min(get_padded_size(len(x), MIN_TEST_BATCH_ROWS), max_rows)
    outputs = []
    for start in range(0, len(x), size):
        outputs.append((yield from predictor.schedule_outputs(pad_array(x[start : start + size], size))))
    return predictor.labels.decode(np.concatenate(outputs)[: len(x)])


def _require_scalar(name: str, value: Any) -> Any:
    if isinstance(scalar := np.asarray(value).tolist(), str | int | float | None):
        return scalar
    raise ValueError(f"measure must give a number or a text for {name!r}, not {value!r:.60}.")
