"""The terms of the log odds of model averaging, by their names in `SelectionConfig`."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jmeta.arrays import TINY, Array, compute_moments, get_namespace, normalize
from jmeta.config import SelectionConfig
from jmeta.prediction.residual import NOISE_VARIANCES

GAINS = np.float32([0.5, 1.0])
IS_FULL_GAIN = np.float32(GAINS[:, None] == 1)
MAX_EXCUSED_MISFIT = 2.0
MAX_RESIDUAL_MISFIT = 1.0
MIN_RANK_SHARE = 0.01


class MapStatistics(NamedTuple):
    """What is known of a metaphor before any labeled row is held out. All are zero for a target-only model.

    Attributes:
        is_metaphor: One.
        complexity: log(1 + degrees of freedom / rows).
        misfit: The log ratio of the map's loss to that of true source rows.
        source_error: The source's own, on the scale of an error rate.
        needs_class: One if the map cannot predict a class that has no labeled row in its fold.

    The other attributes are the terms of the same name in `SelectionConfig`, or their factors.
    """

    is_metaphor: Array = 0.0
    complexity: Array = 0.0
    misfit: Array = 0.0
    dominated: Array = 0.0
    confidence: Array = 0.0
    head_error: Array = 0.0
    source_error: Array = 0.0
    useless_source: Array = 0.0
    pair_misfit: Array = 0.0
    log_support: Array = 0.0
    needs_class: Array = 0.0


def compute_kernel_terms(
    transform_log_prior: Float[Array, "transforms"],
    loo: Float[Array, "processes"],
    singleton_share: Float[Array, ""],
    class_count: Float[Array, ""],
    correlation: Float[Array, ""],
) -> dict[str, Float[Array, "processes"]]:
    """Return the terms that choose among the processes. With one sample a class, only the priors can."""
    xp = get_namespace(loo)
    is_linear, is_noise = _mark_kernels(len(loo))
    return {
        "transform_log_prior": singleton_share * xp.repeat(xp.asarray(transform_log_prior), len(NOISE_VARIANCES)),
        "kernel_loo_likelihood": loo - loo.max(),
        "noise_kernel_class_count": is_noise * xp.log(class_count),
        "linear_kernel_correlation": is_linear * correlation,
    }


def compute_map_terms(statistics: MapStatistics, process_count: int) -> dict[str, Array]:
    """Return the terms that need no held-out labels. Each broadcasts to `(processes, gains, candidates)`."""
    xp = get_namespace(statistics)
    is_linear, is_noise = (mask[:, None, None] for mask in _mark_kernels(process_count))
    is_metaphor, misfit = statistics.is_metaphor, statistics.misfit
    return {
        "full_gain": IS_FULL_GAIN,
        "no_parameters": is_metaphor * (statistics.complexity == 0),
        "complexity": statistics.complexity,
        "dominated": statistics.dominated,
        "misfit": misfit,
        "root_misfit": xp.sqrt(misfit),
        "misfit_source_error": xp.minimum(misfit, MAX_EXCUSED_MISFIT) * statistics.source_error,
        "head_error": statistics.head_error,
        "useless_source": statistics.useless_source,
        "linear_residual": is_linear * is_metaphor,
        "noise_residual": is_noise * is_metaphor,
        "noise_residual_full_gain": is_noise * is_metaphor * IS_FULL_GAIN,
        "noise_residual_misfit": is_noise * xp.minimum(misfit, MAX_RESIDUAL_MISFIT),
        "noise_residual_confidence": is_noise * statistics.confidence,
        "pair_misfit": statistics.pair_misfit,
        # An exact map has a gain of one, and leaves only noise. Each of the two gets the support.
        "log_support": IS_FULL_GAIN * (1 + is_noise) * statistics.log_support,
    }


def sum_terms(terms: dict[str, Array], config: SelectionConfig) -> Array:
    """Return the weighted sum of `terms`."""
    return sum(getattr(config, name) * term for name, term in terms.items())


def compute_correlation(x: Float[Array, "n d"], weights: Float[Array, "n"]) -> Float[Array, ""]:
    """Return -log(effective rank / possible rank) of the standardized rows. It is high for correlated columns."""
    xp = get_namespace(x, weights)
    mean, variance = compute_moments(x, weights)
    z = xp.sqrt(normalize(weights))[:, None] * (x - mean) / xp.sqrt(xp.where(variance > 0, variance, 1))
    gram = z @ z.T if len(z) < z.shape[1] else z.T @ z
    effective_rank = xp.trace(gram) ** 2 / ((gram**2).sum() + TINY)
    possible_rank = xp.clip((weights > 0).sum(dtype=np.float32) - 1, 1, z.shape[1])
    return -xp.log(effective_rank / possible_rank + MIN_RANK_SHARE)


def _mark_kernels(process_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return indicators of the near-linear and of the noise-dominated processes."""
    kernels = np.arange(process_count) % len(NOISE_VARIANCES)
    return np.float32(kernels == 0), np.float32(kernels == NOISE_VARIANCES.argmax())
