"""The rows of a search: its cross-validation folds, and the batches on which the loss is evaluated."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jmeta.arrays import Array, get_namespace
from jmeta.config import SEARCH, LossConfig
from jmeta.control import vmap
from jmeta.losses import LossData, build_loss_data
from jmeta.problem import Problem
from jmeta.spaces.base import Space


class Folds(NamedTuple):
    """The fields of a `Problem` that differ between folds, and each fold's loss data. The last fold has every row.

    Attributes:
        batches: The row indices of each batch: the labeled block, and a slice of the unlabeled rows.
        batch_weights: The weights of any batch, whose unlabeled rows stand for all of them.
        data: For those weights.
    """

    weights: Float[Array, "folds n"]
    prepared: dict[str, Any] | None
    batches: Int[Array, "batches b"]
    batch_weights: Float[Array, "folds b"]
    data: LossData


def truncate_pool(problem: Problem, spaces: list[Space]) -> Problem:
    """Keep the unlabeled rows that a search uses. A map with few degrees of freedom needs only one batch.

    Very wide rows get fewer too, since their cost is that of moving them through memory.
    """
    complexity = max(get_complexity(space, problem) for space in spaces)
    row_size = problem.source.x[0].size
    if complexity <= SEARCH.rigid_share * row_size:
        return problem.truncate_pool(SEARCH.batch_size)
    return problem.truncate_pool(np.clip(SEARCH.pool_values // row_size, SEARCH.batch_size, SEARCH.pool_size))


def get_complexity(space: Space, problem: Problem) -> float:
    """Return the degrees of freedom of `space` on `problem`."""
    return float(space.complexity(problem.flatten() if space.flattens else problem))


def build_folds(batch_size: int, problem: Problem, fold_weights: Float[Array, "folds n"], config: LossConfig) -> Folds:
    """Return the folds with these weights, with `batch_size` unlabeled rows in a batch, and with nothing prepared."""
    xp, block_size = get_namespace(problem.weights, fold_weights), len(problem.y)
    is_padding = problem.weights[block_size:] == 0
    batch_count = max(len(is_padding) // batch_size, 1)
    unlabeled_count = xp.maximum((~is_padding).sum(), 1)
    positions = np.arange(min(batch_count * batch_size, len(is_padding))).reshape(batch_count, -1)
    pool_rows = block_size + xp.argsort(is_padding, stable=True)[positions % unlabeled_count]
    batches = xp.column_stack([np.tile(np.arange(block_size), (batch_count, 1)), pool_rows])

    pool_gains = (positions[0] < unlabeled_count) * xp.maximum(unlabeled_count / batch_size, 1)
    gains = xp.append(np.ones(block_size), pool_gains).astype(np.float32)
    batch_weights = gains * xp.asarray(fold_weights)[:, batches[0]]
    batch = problem.truncate_pool(batch_size)
    data = vmap(lambda weights: build_loss_data(batch._replace(weights=weights), config), batch_weights)
    return Folds(fold_weights, None, batches, batch_weights, data)


def map_folds(function: Callable[..., Any], view: Problem, folds: Folds, *stacked: Any) -> Any:
    """Call `function(fold_problem, *slices)` for each fold."""

    def call(weights: Array, prepared: Any, *slices: Any) -> Any:
        return function(view._replace(weights=weights, prepared=prepared), *slices)

    return vmap(call, folds.weights, folds.prepared, *stacked)
