"""The whole search in one space as one pure function."""

from functools import partial
from typing import Any

import jax
import optax

from jmeta.arrays import Array
from jmeta.backend import with_jax_settings
from jmeta.config import SEARCH, LossConfig
from jmeta.control import repeat_tree
from jmeta.optimize.finalization import Solution, finalize_maps
from jmeta.optimize.folds import build_folds, truncate_pool
from jmeta.optimize.initialization import initialize_maps
from jmeta.optimize.refinement import refine_maps
from jmeta.problem import Problem
from jmeta.spaces.base import Space


@with_jax_settings
def search(
    space: Space,
    problem: Problem,
    key: Array,
    config: LossConfig = LossConfig(),
    optimizer: optax.GradientTransformation | None = None,
    steps: int = SEARCH.steps,
) -> Solution:
    """Find the map with the least loss. Under `jit`, `space`, `optimizer` and `steps` are static.

    Unlike an estimator's search, it uses the same rows in every step.

    Args:
        space: The family of maps.
        problem: A result of `pose`.
        key: A JAX random key for `space.starts`.
        config: The weights of the loss.
        optimizer: Any optax transformation. The default is Adam with a cosine schedule.
        steps: The number of optimizer steps. With 0, the best start is post-processed and returned.
    """
    return _search(space, optimizer, steps, problem, key, config)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _search(space: Space, optimizer: Any, steps: int, problem: Problem, key: Array, config: LossConfig) -> Solution:
    problem = truncate_pool(problem, [space])
    folds = build_folds(SEARCH.pool_size, problem, problem.weights[None], config)
    folds = folds._replace(prepared=repeat_tree(problem.prepared, 1))
    finalists = initialize_maps(space, steps, problem, folds, key, config)
    refinement = refine_maps(space, optimizer, steps, problem, folds, finalists, config)
    return finalize_maps(space, True, problem, folds, refinement, key, config).solution
