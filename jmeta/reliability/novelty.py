"""Fitting a `NoveltyModel`: limits for held-out scores, and what the source adds when the target has few rows."""

import numpy as np
from jaxtyping import Float
from scipy.special import stdtrit

from jmeta.arrays import normalize
from jmeta.labels import ClassEncoder, LabelEncoder
from jmeta.plan import SourceTask
from jmeta.prediction.novelty import NoveltyDetector, NoveltyModel, RowDensity
from jmeta.reliability.density import MIN_AXIS_ROWS, fit_scored_density, score_held_out
from jmeta.reliability.rows import ColumnLayout, FittedRows, call_once
from jmeta.source.fitting import FittedSource

# Arrays have one entry for each of `jmeta.prediction.novelty.SCORE_NAMES`.
FALSE_ALARM_RATES = np.array([0.004, 0.002, 0.002, 0.005])
UNCALIBRATED_LIMITS = np.log([30.0, 6.0, 8.0, np.inf])  # For too few rows to hold any out.
MIN_MEAN_SCORES = np.array([0.0, 0.0, -0.2, 0.0])
PRIOR_SCORE_STDS = np.array([0.6, 0.25, 0.25, 0.25])
PRIOR_ROW_COUNT = 3  # The prior standard deviations count as this many rows.
EXTRA_DEGREES = 3  # Added to the degrees of freedom of Student's t, since the prior is informative.
FAR_MARGINS = np.log([2.5, 1.3, 1.3])  # The distance makes no row far.
UNSIMULATED_MARGINS = np.log(
    [2.5, 1.3, 1.3, 2.0]
)  # For unseen classes, if the source has too few rows to measure them.
TEXT_MARGINS = np.array([np.inf, np.inf, 0, np.inf])  # The other scores of a unit row only measure its length.
RELIABILITY_DECAY = 6.0

MAX_FEW_ROWS = 64  # With more target rows, the source's detector adds nothing.
MIN_VALUES_PER_PARAMETER = 8  # A more flexible map takes new rows further from the source than it takes fitted ones.
MIN_REPRESENTATIVE_POOL = 32  # This many unlabeled rows are taken to include the classes that have no label.
MIN_SOURCE_ROWS = 32
SIMULATED_ROW_COUNTS = (1, 2, 3, 4, 6, 9, 14, 20, 30, MIN_AXIS_ROWS)  # Few, so that fits share their simulations.
SIMULATION_COUNT = 8
SIMULATED_ROWS = 96
MAX_SIMULATED_VALUES = 2**21
MIN_SIMULATED_ROWS = 8
PRIOR_LABEL_COUNT = 20  # The source's class shares count as this many labeled rows.


def fit_novelty_model(
    task: SourceTask,
    labels: LabelEncoder,
    rows: FittedRows,
    layout: ColumnLayout,
    mapped: np.ndarray | None,
    complexity: float,
) -> NoveltyModel:
    """Fit the detectors.

    Args:
        task: That of the top-ranked metaphor.
        labels: The target's.
        rows: The target's.
        layout: That of `rows`.
        mapped: The labeled block under that metaphor, or None if the prediction does not rest on it.
        complexity: The metaphor's degrees of freedom.
    """
    target = task.target
    density, scores = fit_scored_density(rows, layout)
    limits = compute_limits(scores)
    is_seen = has_rows = task.source.groups.any(0)
    if len(target.samples) and target.pool_count < MIN_REPRESENTATIVE_POOL:
        y = task.output_mapping.invert(target.y[: len(target.samples)])
        is_seen = has_rows & task.source.base_model.labels.get_groups(y).any(0)
    if len(rows.x) <= MAX_FEW_ROWS or (is_seen != has_rows).any():
        row_count = max(count for count in SIMULATED_ROW_COUNTS if count <= len(rows.x))
        seen_groups = tuple(np.flatnonzero(is_seen).tolist())
        simulated_limits, margins = call_once(_simulate_fit, task.source, row_count, seen_groups)
        limits = np.maximum(limits + margins, simulated_limits)

    if layout.is_text:
        return NoveltyModel(build_detector(density, limits + TEXT_MARGINS), None, _compute_prior(task, labels))
    source_detector = None
    is_rigid = rows.x.size >= MIN_VALUES_PER_PARAMETER * complexity
    if mapped is not None and is_rigid and len(rows.x) <= MAX_FEW_ROWS:
        source_detector = _fit_source_detector(task.source, mapped[target.weights[: len(mapped)] > 0])
    return NoveltyModel(build_detector(density, limits), source_detector, _compute_prior(task, labels))


def build_detector(density: RowDensity, limits: np.ndarray) -> NoveltyDetector:
    """Return the detector with these limits for novel rows."""
    return NoveltyDetector(density, limits, limits[:-1] + FAR_MARGINS, RELIABILITY_DECAY)


def compute_limits(scores: Float[np.ndarray, "scores n"]) -> Float[np.ndarray, "scores"]:
    """Return limits that new scores rarely exceed: the higher of a Student's t limit and an empirical quantile."""
    if not scores.size:
        return UNCALIBRATED_LIMITS
    count = scores.shape[1]
    degrees = count - 1 + PRIOR_ROW_COUNT
    variance = (count * scores.var(1) + PRIOR_ROW_COUNT * PRIOR_SCORE_STDS**2) / degrees
    quantiles = stdtrit(degrees + EXTRA_DEGREES, 1 - FALSE_ALARM_RATES)
    limits = np.maximum(scores.mean(1), MIN_MEAN_SCORES) + quantiles * np.sqrt(variance * (1 + 1 / count))
    ranks = np.ceil((count + 1) * (1 - FALSE_ALARM_RATES)).astype(int).clip(1, count) - 1
    return np.maximum(limits, np.sort(scores)[np.arange(len(scores)), ranks])


def _simulate_fit(source: FittedSource, row_count: int, seen_groups: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Fit densities on `row_count` source rows of `seen_groups`, and score the source's other rows.

    This shows what the target's own rows cannot: the tails that few rows miss, and the classes that they lack. It needs
    no map, which is least reliable for exactly those rows.

    Returns:
        The limits that hold over all groups, and the margins by which they exceed those of `seen_groups` alone.
    """
    rows, layout = FittedRows.from_source(source), ColumnLayout.build(source.base_model.encoder)
    is_seen = rows.groups[:, seen_groups].any(1)
    if is_seen.sum() < MIN_SIMULATED_ROWS:
        return UNCALIBRATED_LIMITS, UNSIMULATED_MARGINS
    rng = np.random.default_rng(0)
    scores, masks = [], []
    for _ in range(np.clip(MAX_SIMULATED_VALUES // rows.x[:SIMULATED_ROWS].size, 1, SIMULATION_COUNT)):
        fitted = rng.choice(np.flatnonzero(is_seen), min(row_count, is_seen.sum() // 2), replace=False)
        scored = rng.permutation(np.delete(np.arange(len(is_seen)), fitted))[:SIMULATED_ROWS]
        scores.append(score_held_out(rows.take(fitted), rows.x[scored], layout, row_count >= MIN_AXIS_ROWS)[1])
        masks.append(is_seen[scored])
    all_scores, mask = np.concatenate(scores, axis=1), np.concatenate(masks)
    if not mask.any():
        return compute_limits(all_scores), UNSIMULATED_MARGINS
    limits = compute_limits(all_scores[:, mask])
    if mask.all():
        return limits, np.zeros_like(limits)
    unseen_limits = np.maximum(compute_limits(all_scores[:, ~mask]), limits)
    return unseen_limits, unseen_limits - limits


def _fit_source_density(source: FittedSource) -> tuple[RowDensity, np.ndarray, np.ndarray] | None:
    """Return the density with its mean scores and limits, or None if the source has too few distinct rows."""
    rows = FittedRows.from_source(source)
    if len(rows.x) < MIN_SOURCE_ROWS:
        return None
    density, scores = fit_scored_density(rows, ColumnLayout.build(source.base_model.encoder))
    return density, scores.mean(1), compute_limits(scores)


def _fit_source_detector(source: FittedSource, mapped: np.ndarray) -> NoveltyDetector | None:
    """Return the source's detector, with limits that allow for how the mapped rows differ from the source's."""
    if not len(mapped) or (fitted := call_once(_fit_source_density, source)) is None:
        return None
    density, mean_scores, limits = fitted
    scores = density.score_rows(mapped)
    shifts = (scores.mean(1) - mean_scores).clip(0)
    return build_detector(density, np.maximum(limits + shifts, compute_limits(scores)))


def _compute_prior(task: SourceTask, labels: LabelEncoder) -> np.ndarray:
    """Return the mean of y: that of the labeled rows, shrunk towards the source's."""
    target = task.target
    weights = target.weights[: len(target.y)]
    if not isinstance(labels, ClassEncoder):  # Zero is the source's mean, or the labels' own if their units differ.
        return normalize(weights) @ target.y
    if (has_rows := task.source.groups.any(0)).sum() == 1:  # A row far from a single concept is outside it.
        return labels.map_predictions(np.float32(~has_rows), task.output_mapping)
    shares = labels.map_predictions(task.source.groups.mean(0), task.output_mapping)
    return normalize(normalize(weights) @ target.y * len(target.samples) + PRIOR_LABEL_COUNT * shares)
