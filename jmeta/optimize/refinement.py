"""Stochastic gradient steps from the best starts. Each step sees the labeled rows and one batch of unlabeled rows."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Float, Int

from jmeta.arrays import Array, get_namespace
from jmeta.backend import compile_function, with_jax_settings
from jmeta.config import SEARCH, LossConfig
from jmeta.control import fetch_tree, index_tree, map_sequentially, scan
from jmeta.losses import LossData, LossSource, compute_data_loss, compute_prior_loss, get_loss_source
from jmeta.optimize.folds import Folds
from jmeta.optimize.initialization import Finalists, count_qualifying_steps
from jmeta.optimize.objective import RowMap, evaluate_folds, get_view
from jmeta.optimizers import get_default_optimizer
from jmeta.problem import Problem
from jmeta.spaces.base import Params, Space


class Refinement(NamedTuple):
    """Each fold's map after the gradient steps."""

    params: Params
    start_indices: Int[Array, "folds"]
    curve: Float[Array, "steps"]


class Step(NamedTuple):
    """What changes from one gradient step to the next."""

    epsilon: Float[Array, ""]
    batches: Int[Array, "2 b"]  # This step's rows, and the next one's.


class OptimizerState(NamedTuple):
    """One start in every fold, between two steps."""

    delta: Any
    moments: optax.OptState
    mapped: Float[Array, "folds b ..."]
    potential: Float[Array, "folds m"]
    loss: Float[Array, "folds"]


@with_jax_settings
def refine_maps(
    space: Space, optimizer: Any, steps: int, problem: Problem, folds: Folds, finalists: Finalists, config: LossConfig
) -> Refinement:
    """Optimize each finalist for the first steps, and the best of each fold for the rest."""
    if not (steps and jax.tree.leaves(finalists.params.delta)):
        return Refinement(index_tree(finalists.params, 0), finalists.indices[0], np.zeros(0, np.float32))
    optimizer = optimizer or get_default_optimizer(steps)
    view, row_map = get_view(space, problem, coarse=True)
    x, source, data, row_counts, iterations = jax.device_put(
        (view.x, get_loss_source(problem), folds.data, folds.weights.sum(1), np.int32(SEARCH.step_iterations))
    )
    annealing = np.linspace(1, 1 - 1 / SEARCH.annealing_share, steps, dtype=np.float32).clip(0)
    batch_indices = (np.arange(steps)[:, None] + np.arange(2)) % len(folds.batches)
    schedule = Step(config.epsilon * SEARCH.initial_epsilon_factor**annealing, folds.batches[batch_indices])

    def initialize_state(params: Params) -> OptimizerState:
        moments = compile_function(_initialize_moments, 1)(optimizer, params.delta)
        mapped = row_map.apply_each(params, view.x[folds.batches[0]])
        zeros = np.zeros(data.source_marginal.shape, np.float32)
        return OptimizerState(params.delta, moments, mapped, zeros, zeros[:, 0])

    def run_steps(anchor: Any, state: OptimizerState, schedule: Step) -> tuple[OptimizerState, Array]:
        anchor = jax.device_put(anchor)

        def take_step(state: OptimizerState, step: Step) -> tuple[OptimizerState, Array]:
            (value, terms), cotangent = evaluate_folds(
                state.mapped, source, data, state.potential, step.epsilon, iterations
            )
            state = state._replace(potential=terms.potential, loss=value)
            state = compile_function(_update, 2)(
                row_map, optimizer, x, source, step, anchor, state, cotangent, data, row_counts
            )
            return state, state.loss

        return fetch_tree(scan(take_step, state, schedule))

    fold_indices = np.arange(len(folds.weights))
    if len(finalists.indices) == 1:
        best: tuple = 0, fold_indices
        params = index_tree(finalists.params, 0)
        state, curve = run_steps(params.anchor, initialize_state(params), schedule)
        curve = curve[:, -1]
    else:
        first = count_qualifying_steps(steps)
        qualifying, remaining = index_tree(schedule, slice(first)), index_tree(schedule, slice(first, None))
        states, curves = map_sequentially(
            lambda params: run_steps(params.anchor, initialize_state(params), qualifying), finalists.params
        )
        xp = get_namespace(curves)
        best = xp.argsort(states.loss, axis=0)[0], fold_indices
        params = index_tree(finalists.params, best)
        state, curve = run_steps(params.anchor, index_tree(states, best), remaining)
        curve = xp.concatenate([curves[best[0][-1], :, -1], curve[:, -1]])
    return Refinement(Params(params.anchor, state.delta), finalists.indices[best], curve)


def _initialize_moments(optimizer: optax.GradientTransformation, delta: Any) -> optax.OptState:
    return jax.vmap(optimizer.init)(delta)


def _update(row_map: RowMap, optimizer: Any, x: Array, source: LossSource, step: Step, *by_fold: Any) -> OptimizerState:
    """Pull the gradient back from the mapped rows to `delta`, take one step, and map the next batch."""
    rows, next_rows = x[step.batches]

    def update_fold(anchor: Any, state: OptimizerState, cotangent: Array, data: LossData, row_count: Array) -> Any:
        def map_rows(delta: Any) -> tuple[Array, Array]:
            return row_map(Params(anchor, delta), rows), compute_prior_loss(delta, row_count)

        def compute_loss(delta: Any) -> Array:  # Only line searches, such as L-BFGS's, call it.
            mapped, prior = map_rows(delta)
            loss, _ = compute_data_loss(mapped, source, data, state.potential, step.epsilon, SEARCH.step_iterations)
            return loss + prior

        (_, prior), pull_back = jax.vjp(map_rows, state.delta)
        value = state.loss + prior
        (gradient,) = pull_back((cotangent, jnp.ones_like(prior)))
        update = optax.with_extra_args_support(optimizer).update
        change, moments = update(
            gradient, state.moments, state.delta, value=value, grad=gradient, value_fn=compute_loss
        )
        delta = optax.apply_updates(state.delta, change)
        return OptimizerState(delta, moments, row_map(Params(anchor, delta), next_rows), state.potential, value)

    return jax.vmap(update_fold)(*by_fold)
