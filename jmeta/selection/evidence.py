"""The evidence that the labeled rows give for each candidate.

Each candidate says that y is a gain times its scores, plus a Gaussian process on the target's own features. Its
evidence comes from cross-validated scores, which a flexible map cannot overfit.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jmeta.arrays import Array, compute_inverse_cholesky, get_namespace
from jmeta.control import map_sequentially
from jmeta.features.base import FeatureFamily, FeatureTransform, compute_descriptors, fit_transforms
from jmeta.likelihoods import LabelStatistics, Likelihood
from jmeta.prediction.residual import NOISE_VARIANCES, compute_covariances
from jmeta.selection.terms import GAINS, MapStatistics, compute_correlation, compute_kernel_terms, compute_map_terms


class TargetArrays(NamedTuple):
    """The target, in its own outputs.

    Attributes:
        replicates: One where two rows of the labeled block are the same sample, or None if no two are.
        source_error: The least of the sources' own errors, which hints at how noisy the labels are.
    """

    family: FeatureFamily
    likelihood: Likelihood
    x: Float[Array, "n ..."]
    weights: Float[Array, "n"]
    y: Float[Array, "l outputs"]
    replicates: Float[Array, "l l"] | None
    source_error: Float[Array, ""]


class CandidatePredictions(NamedTuple):
    """One entry for each head of each source's models through each map, and padding.

    Attributes:
        held_out: The cross-validated scores of the labeled block.
        log_prior: Spreads a map's prior over its heads, and excludes padding.
    """

    held_out: Float[Array, "candidates l outputs"]
    statistics: MapStatistics
    log_prior: Float[Array, "candidates"]


class KernelEvidence(NamedTuple):
    """The processes, one for each transform and kernel, with the evidence for them and for the candidates.

    Attributes:
        scores: The candidates' held-out scores, as far as the labeled rows can test them.
        rows: For each transform, the features of the labeled block.
        kernel_terms: Each broadcasts to `(processes,)`.
        candidate_terms: Each broadcasts to `(processes, gains, candidates)`.
    """

    labels: LabelStatistics
    scores: Float[Array, "candidates l outputs"]
    transforms: tuple[FeatureTransform, ...]
    rows: tuple[Float[Array, "l features"], ...]
    precisions: Float[Array, "processes l l"]
    kernel_terms: dict[str, Array]
    candidate_terms: dict[str, Array]


def compute_evidence(target: TargetArrays, candidates: CandidatePredictions) -> KernelEvidence:
    """Fit every process under every candidate and gain, and return the terms of their log odds."""
    family, likelihood, x, all_weights, y, replicates, _ = target
    xp, weights = get_namespace(x, all_weights), all_weights[: len(y)]
    labels = likelihood.summarize_labels(
        y, weights, np.eye(len(y), dtype=np.float32) if replicates is None else replicates
    )
    descriptors = compute_descriptors(family.descriptor, x)
    scalers, transform_log_prior = family.fit_target_scalers(descriptors, all_weights)
    transforms = fit_transforms(family.descriptor, scalers, descriptors, all_weights)
    rows = [transform.transform_descriptors(descriptors[: len(y)]) for transform in transforms]

    # Holding out a singleton removes its class, so a map that needs the class predicts nothing for it.
    singleton_weights = weights - labels.predictable_weights
    is_predicted = 1 - candidates.statistics.needs_class[:, None] * (singleton_weights > 0)
    observed, scores = labels.project(y), is_predicted[..., None] * labels.project(candidates.held_out)
    residuals = xp.concatenate([observed[None], *(observed - gain * scores for gain in GAINS)])
    is_row, row_count = weights > 0, weights.sum()
    row_weights = xp.where(is_row, weights, 1)

    def evaluate_process(covariance: Float[Array, "l l"], noise: Float[Array, ""]) -> tuple[Array, Array, Array]:
        root = compute_inverse_cholesky(covariance * (is_row & is_row[:, None]) + xp.diag(noise / row_weights))
        precision = root.T @ root
        duals = precision @ residuals
        # Relative to the noise alone, so that padding and replicates add nothing.
        log_determinant = xp.log(xp.diag(root) ** 2 * noise / row_weights).sum()
        squares = (duals * residuals).sum((1, 2)) + labels.residual_floor * row_count.clip(1)
        marginal = labels.effective_outputs * (log_determinant - row_count * xp.log(noise * squares)) / 2
        held_out = observed - compute_loo_residuals(precision, duals, replicates)
        return precision, marginal, likelihood.compute_log_evidence(held_out, labels, labels.predictable_weights)

    noises = xp.asarray(np.tile(NOISE_VARIANCES, len(transforms)))
    precisions, marginal, loo = map_sequentially(evaluate_process, compute_covariances(rows, rows), noises)

    def compute_gain(values: Float[Array, "processes options"]) -> Float[Array, "processes gains candidates"]:
        return (values[:, 1:] - values[:, :1]).reshape(len(values), len(GAINS), -1)

    class_count = labels.output_mask.sum(dtype=np.float32)
    singleton_share = xp.where(row_count > class_count, class_count / row_count.clip(1), 1)
    output_count = likelihood.output_mask.sum(dtype=np.float32)
    correlation = compute_correlation(descriptors, all_weights)
    kernel_terms = compute_kernel_terms(transform_log_prior, loo[:, 0], singleton_share, output_count, correlation)
    candidate_terms = compute_map_terms(candidates.statistics, len(loo)) | {
        "marginal_likelihood": compute_gain(marginal),
        "loo_likelihood": compute_gain(loo),
        "singleton_likelihood": likelihood.compute_log_evidence(scores, labels, singleton_weights),
        "missing_classes": 1 - class_count / output_count,
    }
    return KernelEvidence(labels, scores, transforms, tuple(rows), precisions, kernel_terms, candidate_terms)


def compute_loo_residuals(
    precision: Float[Array, "... l l"], duals: Float[Array, "... l outputs"], replicates: Float[Array, "l l"] | None
) -> Float[Array, "... l outputs"]:
    """Return each row's residual under the process that leaves out that row and its replicates."""
    xp = get_namespace(precision, duals)
    if replicates is None:
        return duals / xp.diagonal(precision, axis1=-2, axis2=-1)[..., None]
    return xp.linalg.inv(precision * replicates) @ duals
