"""Post-processing of the refined maps, and their final loss."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from jmeta.arrays import Array, get_namespace
from jmeta.config import SEARCH, LossConfig
from jmeta.control import fetch_tree, index_tree, repeat_tree
from jmeta.losses import LossTerms, compute_prior_loss, sum_terms
from jmeta.optimize.folds import Folds, map_folds
from jmeta.optimize.initialization import build_starts, get_confidence
from jmeta.optimize.objective import compute_losses, get_view
from jmeta.optimize.refinement import Refinement
from jmeta.problem import Problem
from jmeta.spaces.base import Params, Space


class Solution(NamedTuple):
    """The result of a search.

    Attributes:
        params: The map.
        loss: Its loss, without the prior.
        curve: The loss at each step.
    """

    params: Params
    loss: Float[Array, ""]
    curve: Float[Array, "steps"]

    @property
    def succeeded(self) -> Bool[Array, ""]:
        """Whether the loss is finite."""
        return get_namespace(self.loss).isfinite(self.loss)


class SearchResult(NamedTuple):
    """A solution, and the evidence that model selection needs.

    Attributes:
        unpaired_loss: The loss without the pairs' term, which true source rows lack.
        held_out: Each row of the labeled block, mapped by the fold that held it out.
    """

    solution: Solution
    unpaired_loss: Float[Array, ""]
    held_out: Float[Array, "l ..."]
    confidence: Float[Array, ""]


class _Evaluation(NamedTuple):
    """Every fold's map, and the loss of the last one on several batches."""

    params: Params
    losses: Float[Array, "batches"]
    terms: LossTerms


def finalize_maps(
    space: Space,
    should_polish: bool,
    problem: Problem,
    folds: Folds,
    refinement: Refinement,
    key: Array,
    config: LossConfig,
) -> SearchResult:
    """Post-process every fold's map, and apply it to the rows that the fold held out."""
    view, row_map = get_view(space, problem, coarse=False)
    params = refinement.params
    xp = get_namespace(problem.x, folds.weights)
    fold_count, block_size = len(folds.weights), len(problem.y)
    if space.resizes and _shrinks_rows(problem):
        starts = build_starts(space, view, folds, key)
        params = params._replace(anchor=index_tree(starts.anchor, (np.arange(fold_count), refinement.start_indices)))
    params = _cast_to_float32(params)

    # Only the last fold's loss is needed, so the fold axis of the compiled loss carries several batches.
    batches = folds.batches[:fold_count]
    data = repeat_tree(index_tree(folds.data, -1), fold_count)

    def evaluate_maps(params: Params) -> _Evaluation:
        mapped = row_map(index_tree(params, -1), view.x[batches.ravel()])
        mapped = mapped.reshape(*batches.shape, *mapped.shape[1:])[np.arange(fold_count) % len(batches)]
        return _Evaluation(params, *compute_losses(mapped, problem, data, config, SEARCH.final_iterations))

    def compute_total_loss(evaluation: _Evaluation) -> Float[Array, ""]:
        delta = index_tree(evaluation.params.delta, -1)
        return evaluation.losses.mean() + compute_prior_loss(delta, folds.weights[-1].sum())

    def post_process(function: Callable[[Params, Problem], Params], params: Params) -> Params:
        return _cast_to_float32(map_folds(lambda fold, fold_params: function(fold_params, fold), view, folds, params))

    evaluation = None
    if should_polish and space.polish:
        unpolished, polished = fetch_tree([evaluate_maps(params), evaluate_maps(post_process(space.polish, params))])
        is_better = compute_total_loss(polished) <= compute_total_loss(unpolished)
        evaluation = jax.tree.map(lambda new, old: xp.where(is_better, new, old), polished, unpolished)
        params = evaluation.params
    if space.settle:
        params = post_process(space.settle, params)
        evaluation = None
    _, losses, terms = evaluation or fetch_tree(evaluate_maps(params))
    unpaired_loss = sum_terms(terms._replace(pair_distances=None), data).mean()

    final = index_tree(params, -1)
    by_fold = row_map._replace(resizer=None).apply_each(params, view.x[:block_size])
    held_out = by_fold[(folds.weights[:, :block_size] > 0).argmin(0), np.arange(block_size)]
    solution = Solution(final, losses.mean(), refinement.curve)
    return SearchResult(solution, unpaired_loss, xp.nan_to_num(held_out), get_confidence(space, final))


def _shrinks_rows(problem: Problem) -> bool:
    resize = problem.source.resizer
    return resize is not None and any(resize(x[:1]).shape != x[:1].shape for x in (problem.x, problem.source.x))


def _cast_to_float32(params: Params) -> Params:
    return jax.tree.map(lambda leaf: leaf.astype(np.float32) if leaf.dtype == np.float64 else leaf, params)
