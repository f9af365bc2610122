"""Completing a fitted `Predictor` with its detectors and error quantiles."""

from dataclasses import replace

import numpy as np

from jmeta.labels import ValueEncoder
from jmeta.plan import SourceTask
from jmeta.prediction.predictor import Predictor
from jmeta.reliability.drift import fit_drift_detector
from jmeta.reliability.intervals import fit_error_quantiles
from jmeta.reliability.novelty import fit_novelty_model
from jmeta.reliability.rows import ColumnLayout, FittedRows
from jmeta.selection.averaging import EnsembleWeights
from jmeta.selection.candidates import Candidate

MIN_TRUSTED_GAIN = 0.4  # The top-ranked metaphor's share of the scores, from which its source also scores novelty.


def add_detectors(predictor: Predictor, task: SourceTask, mapped: np.ndarray | None, complexity: float) -> Predictor:
    """Return `predictor` with its detectors. The other arguments are those of `fit_novelty_model`."""
    rows, layout = FittedRows.from_target(task.target, predictor.labels), ColumnLayout.build(task.target.encoder)
    return replace(
        predictor,
        novelty=fit_novelty_model(task, predictor.labels, rows, layout, mapped, complexity),
        drift=fit_drift_detector(rows, layout, task.source),
    )


def add_reliability(predictor: Predictor, top: Candidate, weights: EnsembleWeights) -> Predictor:
    """Return a cross-validated `predictor` with its detectors and, for numbers, its error quantiles.

    Args:
        predictor: The model average, or the top-ranked metaphor alone.
        top: The candidate of that metaphor.
        weights: The model average, with its held-out scores.
    """
    assert top.search is not None
    assert top.result is not None
    assert top.complexity is not None
    task, is_blended = top.search.task, predictor.blend is not None
    is_trusted = not is_blended or predictor.mixing[0].sum(0).diagonal().max() >= MIN_TRUSTED_GAIN
    predictor = add_detectors(predictor, task, top.result.held_out if is_trusted else None, top.complexity)
    if not isinstance(predictor.labels, ValueEncoder):
        return predictor
    held_out = weights.held_out if is_blended else top.head_scores[0]
    return replace(predictor, error_quantiles=fit_error_quantiles(task, held_out, is_selected=is_blended))
