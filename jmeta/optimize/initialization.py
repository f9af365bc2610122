"""A space's starts in every fold, ranked by the loss."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jmeta.arrays import Array, get_namespace
from jmeta.config import SEARCH, LossConfig
from jmeta.control import count_leading, index_tree, map_sequentially, repeat_tree
from jmeta.losses import LossData, LossTerms, sum_terms
from jmeta.optimize.folds import Folds, map_folds
from jmeta.optimize.objective import compute_losses, get_view
from jmeta.problem import Problem
from jmeta.spaces.base import Params, Space


class Finalists(NamedTuple):
    """Each fold's best starts, the best first."""

    params: Params  # Leading axes: finalists, folds.
    indices: Int[Array, "finalists folds"]
    loss: Float[Array, ""]  # Of the best start in the last fold.
    confidence: Float[Array, ""]


def initialize_maps(
    space: Space, steps: int, problem: Problem, folds: Folds, key: Array, config: LossConfig
) -> Finalists:
    """Build every fold's starts, and keep those with the least loss on the first batch."""
    view, row_map = get_view(space, problem, coarse=True)
    starts = build_starts(space, view, folds, key)
    x = view.x[folds.batches[0]]

    def evaluate_maps(params: Params, data: LossData) -> tuple[Array, LossTerms]:
        return compute_losses(row_map.apply_each(params, x), problem, data, config, SEARCH.step_iterations)

    def score_each_fold() -> Float[Array, "starts folds"]:
        by_start = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), starts)
        return map_sequentially(lambda params: evaluate_maps(params, folds.data)[0], by_start)

    def score_last_fold() -> Float[Array, "starts folds"]:
        # The fold axis of the compiled loss carries several starts, and each fold then weights the rows' terms.
        last, fold_count = index_tree(starts, -1), len(folds.weights)
        count = count_leading(last)
        chunks = np.resize(np.arange(count), (-(-count // fold_count), fold_count))
        data = jax.device_put(repeat_tree(index_tree(folds.data, -1), fold_count))
        terms = map_sequentially(lambda params: evaluate_maps(params, data)[1], index_tree(last, chunks))
        return sum_terms(jax.tree.map(lambda leaf: leaf.reshape(-1, 1, *leaf.shape[2:])[:count], terms), folds.data)

    losses = score_last_fold() if space.enumerates else score_each_fold()
    count = np.clip(len(losses) // SEARCH.starts_per_finalist, 1, SEARCH.max_finalists)
    ranking = get_namespace(losses).argsort(losses, axis=0, stable=True)  # NaN is last.
    indices = ranking[: count if count_qualifying_steps(steps) else 1]
    params = index_tree(starts, (np.arange(len(folds.weights)), indices))
    return Finalists(params, indices, losses[indices[0, -1], -1], get_confidence(space, index_tree(params, (0, -1))))


def build_starts(space: Space, view: Problem, folds: Folds, key: Array) -> Params:
    """Return the starts, with leading axes of folds and starts.

    `key` is a JAX key, or a seed. Only a space that is traced gets a key, since creating one compiles.
    """
    if not (space.supports_numpy or jnp.issubdtype(key.dtype, jax.dtypes.prng_key) or key.ndim):
        key = jax.random.key(key)
    return map_folds(lambda fold: space.starts(fold, key), view, folds)


def count_qualifying_steps(steps: int) -> int:
    """Return the steps that every finalist takes before the best continues alone."""
    return int(steps * SEARCH.qualifying_share)


def get_confidence(space: Space, params: Params) -> Float[Array, ""]:
    """Return `space.confidence(params)`, or zero if the space has none."""
    return np.float32(0) if space.confidence is None else space.confidence(params)
