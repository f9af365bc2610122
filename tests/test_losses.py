"""The shared loss, against finite differences and a converged Sinkhorn solve."""

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from scipy.spatial.distance import cdist
from scipy.special import kl_div

import jmeta
from jmeta.control import index_tree
from jmeta.losses import build_loss_data, solve_transport

compute_loss = jax.jit(jmeta.loss, static_argnums=1)


@pytest.fixture(scope="module")
def problem(table):
    few = table.few(3)
    return jmeta.pose(table.source, table.x[few], table.y[few], unlabeled=table.x)


@pytest.mark.parametrize("name", ["orthogonal", "warp"])
def test_gradient_matches_finite_differences(name, problem, digits):
    if name == "warp":
        problem = jmeta.pose(digits.source, digits.x[:10], digits.y[:10])
    space = jmeta.SPACES[name]
    anchor, delta = index_tree(space.starts(problem, None), 0)
    flat, unravel = ravel_pytree(delta)
    point = flat + 0.3 * np.random.default_rng(0).standard_normal(len(flat), np.float32)

    @jax.jit
    @jax.value_and_grad
    def evaluate(vector):
        return jmeta.loss(jmeta.Params(anchor, unravel(vector)), space, problem, iterations=300)[0]

    gradient = evaluate(point)[1]
    differences = [(evaluate(point + step)[0] - evaluate(point - step)[0]) / 0.01 for step in 0.005 * np.eye(len(flat))]
    assert np.linalg.norm(gradient) > 0.1
    assert np.linalg.norm(gradient - np.array(differences)) < 0.05 * np.linalg.norm(gradient)


def test_carried_potentials_converge_to_the_value_of_an_independent_solve(problem):
    from ott.geometry.geometry import Geometry  # After jmeta.losses, which silences its deprecation warning.
    from ott.solvers import linear

    prototypes, data, epsilon = problem.source.prototypes, build_loss_data(problem, jmeta.LossConfig()), 0.04
    features, potential, values = prototypes.metric(problem.x), np.zeros_like(prototypes.weights), []
    solve = jax.jit(solve_transport)
    for _ in range(60):
        row_costs, marginal_cost, potential = solve(features, prototypes.points, data, potential, epsilon, 2)
        values.append(float(data.row_marginal @ row_costs + marginal_cost))

    a, b, rho = data.row_marginal, data.source_marginal, float(data.marginal_penalty)
    is_mismatch = problem.memberships @ (1 - prototypes.groups.T)
    costs = (cdist(features, prototypes.points, "sqeuclidean") + 1e3 * is_mismatch)[a > 0][:, b > 0]
    a, b = a[a > 0], b[b > 0]
    relative_costs = costs - epsilon * np.log(np.outer(a, b))  # ott-jax measures entropy from a uniform plan.
    solution = linear.solve(
        Geometry(relative_costs, epsilon=epsilon), a, b, tau_b=rho / (rho + epsilon), threshold=1e-6
    )
    plan = np.asarray(solution.matrix, float)
    expected = (plan * costs).sum() + epsilon * kl_div(plan, np.outer(a, b)).sum() + rho * kl_div(plan.sum(0), b).sum()
    assert values[-1] == pytest.approx(expected, rel=1e-3)
    assert values[0] != pytest.approx(expected, rel=1e-3)


def test_loss_ignores_padding_but_not_rows(problem):
    space = jmeta.SPACES["scale"]
    params = index_tree(space.starts(problem, None), 0)

    def compute_with_overwritten_rows(mask):
        return float(compute_loss(params, space, problem._replace(x=np.where(mask[:, None], 7, problem.x)))[0])

    expected = compute_with_overwritten_rows(np.zeros(len(problem.x), bool))
    assert compute_with_overwritten_rows(problem.weights == 0) == pytest.approx(expected, rel=1e-5)
    assert compute_with_overwritten_rows(np.arange(len(problem.x)) == 0) > expected + 0.1


def test_wrong_labels_raise_the_loss(problem):
    space = jmeta.SPACES["scale"]
    params = index_tree(space.starts(problem, None), 0)
    y = problem.y.copy()
    y[:9] = np.roll(y[:9], 3, axis=0)
    assert compute_loss(params, space, problem._replace(y=y, groups=y))[0] > compute_loss(params, space, problem)[0] + 1
