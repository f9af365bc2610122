"""Bayesian model comparison. Logarithms are natural, and priors need not be normalized.

The functions are pure. They run on NumPy arrays without JAX, and on JAX arrays under `jit`, `grad` and `vmap`.
"""

import math
from typing import Any

import numpy as np
from jaxtyping import Float

from jmeta.arrays import Array, get_namespace, logsumexp, softmax

type ArrayLike = Array | float


def posterior(log_evidence: ArrayLike, log_prior: ArrayLike = 0.0) -> Float[Array, "... models"]:
    """Return the posterior probability of each model.

    Args:
        log_evidence: The log marginal likelihood of each model, along the last axis.
        log_prior: The log prior of each model. The default is uniform.
    """
    _, (log_evidence, log_prior) = _broadcast_arguments(log_evidence, log_prior)
    return softmax(log_evidence + log_prior, axis=-1)


def log_marginal_likelihood(log_likelihood: ArrayLike, log_prior: ArrayLike = 0.0) -> Float[Array, "..."]:
    """Return log Σ p(data | h) p(h).

    Args:
        log_likelihood: log p(data | h) for each hypothesis h, along the last axis.
        log_prior: log p(h). The default is uniform.
    """
    _, (log_likelihood, log_prior) = _broadcast_arguments(log_likelihood, log_prior)
    return logsumexp(log_likelihood + log_prior, axis=-1) - logsumexp(log_prior, axis=-1)


def bayes_factor(log_evidence: ArrayLike, rival_log_evidence: ArrayLike) -> Float[Array, "..."]:
    """Return the ratio of two marginal likelihoods.

    Args:
        log_evidence: The logarithm of the numerator.
        rival_log_evidence: The logarithm of the denominator.
    """
    xp, (log_evidence, rival_log_evidence) = _broadcast_arguments(log_evidence, rival_log_evidence)
    return xp.exp(log_evidence - rival_log_evidence)


def occam_penalty(parameters: ArrayLike, rows: ArrayLike) -> Float[Array, "..."]:
    """Return ½ k log n, the log evidence in nats that fitting the parameters costs.

    Args:
        parameters: The parameter count k.
        rows: The sample count n.
    """
    xp, (parameters, rows) = _broadcast_arguments(parameters, rows)
    return parameters * xp.log(rows) / 2


def bic(log_likelihood: ArrayLike, parameters: ArrayLike, rows: ArrayLike) -> Float[Array, "..."]:
    """Return the Bayesian information criterion k log n - 2 log L. -BIC / 2 approximates the log evidence.

    Args:
        log_likelihood: The maximized log-likelihood log L.
        parameters: The parameter count k.
        rows: The sample count n.
    """
    _, (log_likelihood, parameters, rows) = _broadcast_arguments(log_likelihood, parameters, rows)
    return 2 * (occam_penalty(parameters, rows) - log_likelihood)


def description_length(log_likelihood: ArrayLike, parameters: ArrayLike, rows: ArrayLike) -> Float[Array, "..."]:
    """Return the bits of a two-part code: the parameters to a precision of 1 / √n, and then the data given them.

    Args:
        log_likelihood: The maximized log-likelihood.
        parameters: The parameter count.
        rows: The sample count n.
    """
    return bic(log_likelihood, parameters, rows) / (2 * math.log(2))


def gaussian_log_evidence(covariance: Float[Array, "n n"], residuals: Float[Array, "n k"]) -> Float[Array, ""]:
    """Return the log density of independent columns under N(0, covariance).

    Args:
        covariance: The covariance between rows. The result is NaN unless it is positive definite.
        residuals: One column for each independent draw.
    """
    xp = get_namespace(covariance, residuals)
    try:
        cholesky_factor = xp.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:  # JAX returns NaN where NumPy raises.
        return xp.asarray(math.nan)
    whitened = xp.linalg.solve(cholesky_factor, residuals)
    log_normalizer = xp.log(xp.diagonal(cholesky_factor)).mean() + math.log(2 * math.pi) / 2  # For each entry.
    return -(whitened**2 / 2 + log_normalizer).sum()


def _broadcast_arguments(*values: Any) -> tuple[Any, list[Any]]:
    """Return the namespace of `values`, and `values` as arrays of one shape and one floating dtype."""
    xp = get_namespace(values)
    arrays = [value if isinstance(value, int | float) else xp.asarray(value) for value in values]
    dtype = xp.result_type(*arrays, 0.0)
    return xp, xp.broadcast_arrays(*(xp.asarray(array, dtype=dtype) for array in arrays))
