"""Fitting `SelectionConfig` to cached tasks, and testing it through the product's own averaging and propagation."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import minimize

from experiments.calibration.records import TaskRecord
from jmeta.arrays import LOG_ZERO, normalize, pad_array
from jmeta.config import SelectionConfig
from jmeta.features.base import apply_transforms
from jmeta.labels import ClassEncoder
from jmeta.prediction.predictor import predict_blend
from jmeta.prediction.residual import compute_covariances
from jmeta.selection.averaging import compute_ensemble_weights, compute_log_odds
from jmeta.selection.evidence import compute_evidence
from jmeta.selection.propagation import MIN_UNLABELED_ROWS, GraphInput, aggregate_nodes, propagate_labels
from jmeta.selection.terms import GAINS

PROCESS_COUNT = 16
CANDIDATE_COUNT = 16
TEST_ROWS = 64
MARGIN_WIDTH = 0.12  # Of the smoothed 0-1 loss, relative to a task's root mean square margin.
ERROR_FLOOR = 0.06  # The objective is the logarithm of the error plus this, so that easy tasks count too.
NAMING_WEIGHT = 0.04  # Of the log loss of naming the planted space.
NAMING_FLOOR = 0.01  # Added to that probability, since some planted maps cannot be identified.
UNFITTED = ("pair_misfit", "log_support")  # Log-likelihoods, whose weight is one. Few of these tasks have pairs.
WEIGHT_PENALTY = 2e-4  # On each weight, in standard deviations of its term.


class TaskArrays(NamedTuple):
    """A task as fixed-size arrays. A margin is the true class's score less the best other one, or a residual.

    Attributes:
        own_margins: Of each process alone.
        margins: Of each process, gain and candidate.
        is_expected: Marks the candidates of the planted space, and last the target-only learner.
    """

    kernel_terms: dict[str, np.ndarray]
    candidate_terms: dict[str, np.ndarray]
    process_log_prior: np.ndarray
    log_prior: np.ndarray
    own_margins: np.ndarray
    margins: np.ndarray
    is_expected: np.ndarray
    is_regression: np.ndarray


def build_task_arrays(record: TaskRecord) -> TaskArrays:
    """Predict test rows under every process, gain and candidate."""
    target, candidates = record.target, record.candidates
    evidence = compute_evidence(target, candidates)
    labels, count = evidence.labels, min(len(record.scores), CANDIDATE_COUNT)
    rows = np.resize(np.arange(len(record.test_y))[::-1], TEST_ROWS)  # The last ones are not in the pool.
    y, scores = record.test_y[rows], record.scores[:, len(target.x) + rows]
    features = apply_transforms(evidence.transforms, record.test_x[rows])
    smoothers = compute_covariances(features, list(evidence.rows)) @ evidence.precisions
    remainder = np.eye(y.shape[1], dtype=np.float32) - labels.contrast
    own = smoothers @ labels.project(target.y)
    # With more candidates than fit, those that the current weights rule out are dropped.
    log_odds = compute_ensemble_weights(target, candidates, SelectionConfig()).log_odds
    kept = np.sort(np.argsort(-log_odds[: len(scores)])[:count])
    corrections = scores[kept] @ labels.contrast - smoothers[:, None] @ evidence.scores[kept]
    blended = own[:, None, None] + GAINS[:, None, None, None] * corrections[:, None] + scores[kept] @ remainder
    own = own + normalize(labels.weights) @ target.y @ remainder
    is_regression = not isinstance(record.labels, ClassEncoder)

    def compute_margins(scores: np.ndarray) -> np.ndarray:
        if is_regression:
            return ((scores - y)[..., 0] / record.test_y.std()).clip(-30, 30)
        return (scores * y).sum(-1) - np.where((y == 0) & target.likelihood.output_mask, scores, -np.inf).max(-1)

    def fit_shape(array: np.ndarray, has_candidates: bool = True) -> np.ndarray:
        array = pad_array(array, CANDIDATE_COUNT, axis=2) if has_candidates else array
        return pad_array(np.float32(array), PROCESS_COUNT)

    shape = len(own), len(GAINS), len(candidates.log_prior)
    has_labels = labels.weights.any()
    names = [*record.spaces[kept], *[""] * (CANDIDATE_COUNT - count), "target only"]
    return TaskArrays(
        {name: fit_shape(term, False) for name, term in evidence.kernel_terms.items()},
        {name: fit_shape(np.broadcast_to(term, shape)[..., kept]) for name, term in evidence.candidate_terms.items()},
        pad_array(np.zeros(len(own), np.float32), PROCESS_COUNT, LOG_ZERO),
        np.append(
            pad_array(candidates.log_prior[kept], CANDIDATE_COUNT, LOG_ZERO), np.float32(0 if has_labels else LOG_ZERO)
        ),
        fit_shape(compute_margins(own), False),
        fit_shape(compute_margins(blended)),
        np.array(names) == record.expected_space,
        np.array(is_regression),
    )


def compute_task_loss(config: SelectionConfig, task: TaskArrays) -> jax.Array:
    """Return the logarithm of the smoothed test error of the model average, plus the loss of naming the space."""
    by_kernel, joint = compute_log_odds(task.kernel_terms, task.candidate_terms, config)
    own = by_kernel + task.process_log_prior + task.log_prior[-1]
    joint = joint + task.process_log_prior[:, None, None] + task.log_prior[:-1]
    total = jnp.logaddexp(jax.nn.logsumexp(own), jax.nn.logsumexp(joint))
    own, joint = jnp.exp(own - total), jnp.exp(joint - total)
    margins = own @ task.own_margins + joint.ravel() @ task.margins.reshape(-1, TEST_ROWS)
    size = jnp.sqrt((margins**2).mean() + 1e-9)
    error = jnp.where(task.is_regression, size / 2, jax.nn.sigmoid(-margins / (MARGIN_WIDTH * size)).mean())
    named = jnp.append(joint.sum((0, 1)), own.sum()) @ task.is_expected
    return jnp.log(error + ERROR_FLOOR) - NAMING_WEIGHT * task.is_expected.any() * jnp.log(named + NAMING_FLOOR)


@jax.jit
def _compute_loss_and_gradient(config: SelectionConfig, tasks: TaskArrays, weights: jax.Array) -> tuple:
    return jax.value_and_grad(lambda config: weights @ jax.vmap(compute_task_loss, (None, 0))(config, tasks))(config)


def fit_config(
    tasks: TaskArrays,
    weights: np.ndarray,
    start: SelectionConfig,
    fixed: Sequence[str] = UNFITTED,
    iterations: int = 60,
) -> tuple[SelectionConfig, float]:
    """Minimize the weighted mean loss of stacked `tasks` by L-BFGS, with the `fixed` weights as in `start`."""
    terms = tasks.kernel_terms | tasks.candidate_terms
    scales = np.array([np.abs(np.asarray(terms[name])[::8]).clip(max=10).mean() * 2 + 0.1 for name in start._fields])
    is_free = ~np.isin(start._fields, fixed)

    def evaluate(vector: np.ndarray) -> tuple[float, np.ndarray]:
        config = SelectionConfig(*np.float32(vector / scales))
        value, gradient = _compute_loss_and_gradient(config, tasks, np.float32(normalize(weights)))
        penalty = WEIGHT_PENALTY * vector @ vector / 2
        return float(value) + penalty, is_free * (np.array(gradient, float) / scales + WEIGHT_PENALTY * vector)

    result = minimize(evaluate, np.array(start) * scales, jac=True, method="L-BFGS-B", options={"maxiter": iterations})
    return SelectionConfig(*(result.x / scales).round(2).tolist()), float(result.fun)


def compute_test_error(record: TaskRecord, config: SelectionConfig) -> float:
    """Return the error that a fit with these weights has, in the units of `baselines.compute_error`."""
    target, row_count = record.target, len(record.target.x)
    weights = compute_ensemble_weights(target, record.candidates, config)
    scores, blend = (record.scores @ weights.mixing[: len(record.scores)]).sum(0), weights.blend
    if not isinstance(record.labels, ClassEncoder):
        outputs = predict_blend(target.likelihood, blend, record.test_x, scores[row_count:])
        return float(np.sqrt(np.mean((outputs - record.test_y) ** 2)) / record.test_y.std())
    if np.count_nonzero(target.weights[len(target.y) :]) >= MIN_UNLABELED_ROWS:
        found = weights.transform_weights, weights.total_gain, target.source_error
        blend = propagate_labels(
            record.labels.likelihood, blend, GraphInput(target.x, target.weights, target.y, scores[:row_count], *found)
        )
        blend = blend._replace(graph=aggregate_nodes(blend.graph, target.weights))  # type: ignore[arg-type]
    outputs = predict_blend(target.likelihood, blend, record.test_x, scores[row_count:])
    return record.labels.compute_error(outputs, record.test_y)
