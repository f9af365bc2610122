"""Bayesian model averaging over candidates, gains and kernels, followed by temperature scaling."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jmeta.arrays import LOG_ZERO, Array, get_namespace, log_softmax, logsumexp, normalize, softmax
from jmeta.config import SelectionConfig
from jmeta.prediction.predictor import Blend
from jmeta.prediction.residual import ResidualGP
from jmeta.selection.evidence import (
    CandidatePredictions,
    TargetArrays,
    compute_evidence,
    compute_loo_residuals,
)
from jmeta.selection.terms import GAINS, sum_terms

MIN_PROBABILITY = 0.02  # A less probable candidate is dropped, so that predictions need not compute it.
MIN_PROCESS_PROBABILITY = 1e-4  # The same for a process.
NOISY_SOURCE_SHRINKAGE = 55.0  # Of the inverse temperature, for each unit of squared source error.


class EnsembleWeights(NamedTuple):
    """The model average.

    Attributes:
        blend: The residual process and the temperature, with no graph.
        mixing: From each candidate's estimates to its part of the scores.
        log_odds: Each candidate's, against the residual process alone.
        probabilities: Each candidate's weight in the prediction. The remainder is that of the process alone.
        total_gain: The sum of the candidates' expected gains.
        transform_weights: The posterior probability of each feature transform.
        held_out: The average's scores for each labeled row, given the other samples.
        predictable_weights: As in `LabelStatistics`.
    """

    blend: Blend
    mixing: Float[Array, "candidates outputs outputs"]
    log_odds: Float[Array, "candidates"]
    probabilities: Float[Array, "candidates"]
    total_gain: Float[Array, ""]
    transform_weights: Float[Array, "transforms"]
    held_out: Float[Array, "l outputs"]
    predictable_weights: Float[Array, "l"]


def compute_log_odds(
    kernel_terms: dict[str, Array], candidate_terms: dict[str, Array], config: SelectionConfig
) -> tuple[Float[Array, "processes"], Float[Array, "processes gains candidates"]]:
    """Return the log probability of each process alone, and on the same scale that of each candidate with it."""
    by_kernel = log_softmax(sum_terms(kernel_terms, config))
    by_candidate = sum_terms(candidate_terms, config)
    return by_kernel, by_kernel[:, None, None] + by_candidate


def compute_ensemble_weights(
    target: TargetArrays, candidates: CandidatePredictions, config: SelectionConfig
) -> EnsembleWeights:
    """Average the candidates and the target-only process by their posterior probabilities."""
    evidence = compute_evidence(target, candidates)
    labels, xp = evidence.labels, get_namespace(target.x, target.weights)
    by_kernel, joint = compute_log_odds(evidence.kernel_terms, evidence.candidate_terms, config)
    log_evidence = logsumexp(joint, (0, 1))
    log_odds = log_evidence + candidates.log_prior
    # With no labeled row, the process alone predicts nothing.
    probabilities = softmax(
        xp.append(log_odds, xp.where(labels.weights.any(), np.float32(0), np.float32(LOG_ZERO / 2)))
    )
    probabilities = normalize(probabilities * (probabilities >= xp.minimum(MIN_PROBABILITY, probabilities.max())))
    probabilities, target_only = probabilities[:-1], probabilities[-1]
    shares = xp.exp(joint - log_evidence) * probabilities
    process_weights = target_only * xp.exp(by_kernel) + shares.sum((1, 2))
    is_kept = process_weights >= MIN_PROCESS_PROBABILITY
    rescaling = is_kept / (is_kept * process_weights).sum()
    process_weights = rescaling * process_weights
    gains = rescaling[:, None] * (GAINS @ shares)

    observed, scores = labels.project(target.y), evidence.scores
    duals = evidence.precisions @ (process_weights[:, None, None] * observed - xp.tensordot(gains, scores, 1))
    gains = gains.sum(0)
    # Labeled rows show nothing outside the contrast, such as a class with no row, so candidates decide that alone.
    remainder = np.eye(target.y.shape[1], dtype=np.float32) - labels.contrast
    mixing = gains[:, None, None] * labels.contrast + probabilities[:, None, None] * remainder
    offset = target_only * normalize(labels.weights) @ target.y @ remainder

    loo_scores = observed - compute_loo_residuals(evidence.precisions, duals, target.replicates).sum(0)
    shrinkage = 1 / (1 + NOISY_SOURCE_SHRINKAGE * target.source_error**2 * gains.sum())
    held_out = xp.where(labels.predictable_weights[:, None] > 0, loo_scores, xp.tensordot(gains, scores, 1))
    # A singleton's held-out score says something only as far as the candidates predict it.
    singleton_evidence = evidence.candidate_terms["singleton_likelihood"]
    singleton_weight = probabilities @ softmax(xp.stack([singleton_evidence, 0 * singleton_evidence]), 0)[0]
    weights = labels.predictable_weights + singleton_weight * (labels.weights - labels.predictable_weights)
    inverse_temperature = target.likelihood.fit_inverse_temperature(held_out, loo_scores, labels, weights, shrinkage)

    transform_count = len(evidence.transforms)
    residual = ResidualGP(
        evidence.transforms, evidence.rows, duals.reshape(transform_count, -1, *target.y.shape), offset
    )
    return EnsembleWeights(
        blend=Blend(residual, None, inverse_temperature),
        mixing=mixing,
        log_odds=log_odds,
        probabilities=probabilities,
        total_gain=gains.sum(),
        transform_weights=process_weights.reshape(transform_count, -1).sum(1),
        held_out=held_out,
        predictable_weights=labels.predictable_weights,
    )
