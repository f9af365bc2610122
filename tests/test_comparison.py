"""Model comparison against closed forms and SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jmeta import comparison


def test_five_heads_give_bayes_factor_32():
    two_headed = 0.0
    fair = 5 * np.log(0.5)
    assert comparison.bayes_factor(two_headed, fair) == pytest.approx(32, rel=1e-5)
    weights = comparison.posterior(np.array([two_headed, fair]), np.log([1, 999]))
    np.testing.assert_allclose(weights, np.array([32, 999]) / 1031, rtol=1e-5)


def test_marginal_likelihood_equals_beta_integral():
    bias = (np.arange(1000) + 0.5) / 1000
    five_heads = 5 * np.log(bias)
    assert np.exp(comparison.log_marginal_likelihood(five_heads)) == pytest.approx(1 / 6, rel=1e-4)
    assert np.exp(comparison.log_marginal_likelihood(five_heads, np.log(bias))) == pytest.approx(2 / 7, rel=1e-4)


def test_criteria_equal_their_definitions():
    assert comparison.bic(-10.0, 3, 50) == pytest.approx(20 + 3 * np.log(50), rel=1e-6)
    assert comparison.description_length(np.log(2**-7), 2, 16) == pytest.approx(7 + 4, rel=1e-6)


def test_gaussian_evidence_equals_scipy_under_jit_and_vmap():
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(2, 6, 12))
    residuals = rng.normal(size=(6, 3))
    covariances = factors @ factors.mT
    actual = jax.jit(jax.vmap(comparison.gaussian_log_evidence, (0, None)))(covariances, residuals)
    expected = [stats.multivariate_normal(cov=c).logpdf(residuals.T).sum() for c in covariances]
    np.testing.assert_allclose(actual, expected, rtol=1e-5)
    assert comparison.gaussian_log_evidence(covariances[0], residuals) == pytest.approx(expected[0])


@pytest.mark.parametrize("order", [1, 2, 4])
def test_polynomial_order_is_recovered(order):
    row_count = 60
    draw_count = 40
    noise = 0.1
    basis = np.polynomial.legendre.legvander(np.linspace(-1, 1, row_count), 7)
    y = basis[:, : order + 1].sum(1, keepdims=True) + noise * np.random.default_rng(0).normal(
        size=(row_count, draw_count)
    )
    designs = [basis[:, :terms] for terms in range(1, 9)]

    log_likelihoods = np.array([stats.norm.logpdf(y, a @ np.linalg.lstsq(a, y)[0], noise).sum(0) for a in designs]).T
    assert (log_likelihoods.argmax(1) == 7).all()  # Without a penalty, the highest order log_likelihoods best.
    assert np.mean(np.argmin(comparison.bic(log_likelihoods, np.arange(1, 9), row_count), 1) == order) > 0.85

    evidence = [comparison.gaussian_log_evidence(a @ a.T + noise**2 * np.eye(row_count), y) for a in designs]
    assert comparison.posterior(evidence)[order] > 0.99


@pytest.mark.parametrize("xp", [np, jnp])
def test_indefinite_covariance_gives_nan(xp):
    assert np.isnan(comparison.gaussian_log_evidence(-xp.eye(2), xp.ones((2, 1))))


def test_functions_broadcast_in_float64_with_rank_promotion_disabled():
    table = np.log([[0.1, 0.3], [0.2, 0.2]])
    vector = np.log([3.0, 1.0])

    @jax.jit
    def evaluate_functions(table, vector):
        return (
            comparison.posterior(table, vector),
            comparison.log_marginal_likelihood(table, vector),
            comparison.bayes_factor(table, vector),
            comparison.bic(table, np.array([1, 2]), 10),
        )

    with jax.enable_x64(), jax.numpy_rank_promotion("raise"):
        results = evaluate_functions(table, vector)
    expected = (
        [[0.5, 0.5], [0.75, 0.25]],
        np.log([0.15, 0.2]),
        [[0.1 / 3, 0.3], [0.2 / 3, 0.2]],
        np.log([10, 100]) - 2 * table,
    )
    for result, values in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, values, rtol=1e-12)
