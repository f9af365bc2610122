"""Fitting `ErrorQuantiles` from cross-validated residuals and the source's own error."""

import numpy as np
from jaxtyping import Float
from scipy.special import ndtri, stdtrit

from jmeta.arrays import normalize
from jmeta.plan import SourceTask
from jmeta.prediction.intervals import ErrorQuantiles

COVERAGES = np.array([0, 0.2, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.999, 0.9999])
SELECTION_OPTIMISM = 4.0  # The same residuals chose the model, so they are widened by this over the sample count.
HALF_EMPIRICAL_SAMPLES = 30  # With this many samples, their quantile and Student's t have equal weight.
MIN_SAMPLES = 3  # Fewer samples are supplemented by the error that is assumed without labels.
UNCHECKED_MAP_ERROR = 0.7  # The assumed error of a map that no label checks, in standard deviations of y.
MIN_ERROR = 1e-4

NORMAL_QUANTILES = ndtri((1 + COVERAGES[:, None]) / 2)


def fit_error_quantiles(
    task: SourceTask, held_out: Float[np.ndarray, "l outputs"], is_selected: bool
) -> ErrorQuantiles:
    """Return the quantiles of the error on new rows.

    Args:
        task: That of the top-ranked metaphor.
        held_out: The model's cross-validated predictions for the labeled block.
        is_selected: Whether those predictions also chose among candidates.
    """
    target = task.target
    source_std = np.abs(task.output_mapping.matrix).sum(1)
    source_errors = source_std * _get_source_errors(task)
    unchecked_errors = np.hypot(source_errors, UNCHECKED_MAP_ERROR * source_std)
    prior_half_widths = NORMAL_QUANTILES * np.maximum(source_std, 1)
    if not target.weights[: len(target.y)].any():
        return ErrorQuantiles(COVERAGES, NORMAL_QUANTILES * unchecked_errors, prior_half_widths)

    weights, sample_count = target.get_evaluation_weights()
    errors = np.abs(held_out - target.y).astype(float)[weights > 0]
    pair_share = weights[target.labeled_count :].sum() / weights.sum()
    weights = normalize(weights[weights > 0])
    degrees = max(sample_count, MIN_SAMPLES)
    variance = (sample_count * weights @ errors**2 + (degrees - sample_count) * unchecked_errors**2) / degrees
    parametric = stdtrit(degrees, (1 + COVERAGES[:, None]) / 2) * np.sqrt(variance)
    # The conformal level, which exists only if enough samples lie beyond the quantile.
    levels = COVERAGES * (sample_count + 1) / sample_count
    empirical = np.stack([_compute_quantiles(column, weights, levels) for column in errors.T], axis=1)
    empirical = np.where(levels[:, None] <= 1, empirical, np.maximum(empirical, parametric))
    share = sample_count / (sample_count + HALF_EMPIRICAL_SAMPLES)
    half_widths = share * empirical + (1 - share) * parametric
    if is_selected:
        half_widths *= 1 + SELECTION_OPTIMISM / degrees
    # A paired row's y is the source model's prediction, so its residual omits that model's error.
    omitted_errors = np.sqrt(pair_share * source_errors**2 + MIN_ERROR**2)
    half_widths = np.hypot(half_widths, NORMAL_QUANTILES * omitted_errors)
    return ErrorQuantiles(COVERAGES, np.maximum.accumulate(half_widths), prior_half_widths)


def _compute_quantiles(errors: np.ndarray, weights: np.ndarray, levels: np.ndarray) -> np.ndarray:
    order = np.argsort(errors)
    return np.interp(levels, np.append(0, weights[order].cumsum()), np.append(0, errors[order]))


def _get_source_errors(task: SourceTask) -> Float[np.ndarray, "outputs"]:
    """Return the source's error in each standardized output. The differentiable model knows their proportions."""
    source = task.source
    scale = source.base_model.labels.scale.ravel()  # type: ignore[union-attr]
    proportions = 1 / np.broadcast_to(source.statistics.model.inverse_temperature, scale.shape)  # type: ignore[attr-defined]
    return proportions * source.error / np.sqrt(np.mean((proportions * scale) ** 2))
