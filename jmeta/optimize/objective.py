"""The compiled loss of mapped rows, and the function that gives those rows."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from jmeta.arrays import Array, get_namespace
from jmeta.backend import compile_function
from jmeta.config import SEARCH, LossConfig
from jmeta.control import fetch_tree, vmap
from jmeta.inputs.finite import MAX_CANONICAL_VALUE
from jmeta.losses import LossData, LossTerms, build_loss_data, compute_data_loss, get_loss_source
from jmeta.optimize.folds import Folds
from jmeta.problem import Problem
from jmeta.source.prototypes import get_reference_indices
from jmeta.spaces.base import Params, Space

evaluate_folds = compile_function(
    jax.vmap(jax.value_and_grad(compute_data_loss, has_aux=True), (0, None, 0, 0, None, None))
)


class RowMap(NamedTuple):
    """A hashable function from a space's parameters and target rows to the rows that the loss reads."""

    apply: Callable[[Params, Array], Array]
    shape: tuple[int, ...]
    resizer: Callable[[Array], Array] | None

    def __call__(self, params: Params, x: Array) -> Array:
        mapped = self.apply(params, x).reshape(len(x), *self.shape).clip(-MAX_CANONICAL_VALUE, MAX_CANONICAL_VALUE)
        return mapped if self.resizer is None else self.resizer(mapped)

    def apply_each(self, params: Params, x: Float[Array, "n ..."]) -> Float[Array, "maps n ..."]:
        """Return `x` under each of the maps on the leading axis of `params`."""
        return vmap(lambda one: self(one, x), params)


def get_view(space: Space, problem: Problem, coarse: bool) -> tuple[Problem, RowMap]:
    """Return `problem` as `space` sees it, with smaller rows if `coarse` and the space allows that, and its row map."""
    view = problem.coarsen() if coarse and space.resizes else problem
    row_map = RowMap(space.apply, (problem if space.flattens else view).source.x.shape[1:], problem.source.resizer)
    return view.flatten() if space.flattens else view, row_map


def compute_losses(
    mapped: Float[Array, "folds b ..."], problem: Problem, data: LossData, config: LossConfig, iterations: int
) -> tuple[Float[Array, "folds"], LossTerms]:
    """Evaluate the loss from zero potentials, by the program that also gives the gradient.

    The results stay on the device, so that the host can work until it fetches them.
    """
    potential = np.zeros(data.source_marginal.shape, np.float32)
    epsilon = get_namespace(config.epsilon).asarray(config.epsilon, np.float32)
    return evaluate_folds(mapped, get_loss_source(problem), data, potential, epsilon, np.int32(iterations))[0]


def compute_reference_loss(problem: Problem, folds: Folds, config: LossConfig) -> Float[Array, ""]:
    """Return the transport loss of a batch of true source rows, averaged over one draw for each fold."""
    source = problem.source
    fold_count, row_count = folds.batch_weights.shape
    xp = get_namespace(source.x, problem.weights)
    reference = xp.asarray(get_reference_indices(*source.groups.shape))
    valid_count = xp.maximum((source.groups[reference].sum(1) > 0).sum(), 1)  # Padding comes last.
    offsets = np.arange(fold_count)[:, None] * valid_count // fold_count

    def build_draw(rows: Int[Array, "b"]) -> tuple[Array, LossData]:
        x = source.x[rows]
        groups = source.groups[rows[: len(problem.y)]] * problem.groups.sum(1, keepdims=True)
        draw = problem._replace(x=x, weights=folds.batch_weights[-1], groups=groups)
        data = build_loss_data(draw, config._replace(error_weight=0))
        return x if source.resizer is None else source.resizer(x), data._replace(pair_weight=0 * data.pair_weight)

    mapped, data = vmap(build_draw, reference[(np.arange(row_count) + offsets) % valid_count])
    return fetch_tree(compute_losses(mapped, problem, data, config, SEARCH.final_iterations)[0]).mean()
