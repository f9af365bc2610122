"""The job that searches every space of one source task."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jmeta.config import SEARCH
from jmeta.cross_validation import assign_folds, build_fold_weights
from jmeta.optimize.finalization import SearchResult, finalize_maps
from jmeta.optimize.folds import build_folds, get_complexity, truncate_pool
from jmeta.optimize.initialization import Finalists, initialize_maps
from jmeta.optimize.objective import compute_reference_loss
from jmeta.optimize.refinement import refine_maps
from jmeta.plan import FitSettings, SourceTask
from jmeta.problem import Problem
from jmeta.scheduling import Call, Job, gather_jobs
from jmeta.spaces.base import Space


class SearchResults(NamedTuple):
    """One task's results, with an entry for each of its spaces.

    Attributes:
        reference_loss: The loss of true source rows, or NaN without cross-validation.
    """

    task: SourceTask
    problem: Problem
    results: list[SearchResult]
    complexities: np.ndarray
    reference_loss: float


def search_task(
    task: SourceTask, settings: FitSettings, cross_validate: bool, refine_all: bool = False
) -> Job[SearchResults]:
    """Initialize the maps of every space, refine those that have a chance (or all), and post-process them."""
    full_problem = task.build_problem()
    fold_weights = full_problem.weights[None]
    if cross_validate and (row_count := len(task.target.samples)):
        folds = assign_folds(task.target.samples, full_problem.groups[:row_count].argmax(1))
        fold_weights = build_fold_weights(full_problem.weights, folds)
    prepared = yield from gather_jobs(
        task.prepare_space(space, full_problem, fold_weights, settings.column_map) for space in task.spaces
    )
    problem = truncate_pool(full_problem, list(task.spaces))
    seed, config = np.uint32(settings.seed), settings.loss
    (shared_folds,) = yield [
        Call(build_folds, (SEARCH.batch_size,), (problem, fold_weights[:, : len(problem.x)], config))
    ]
    all_folds = [shared_folds._replace(prepared=entry) for entry in prepared]

    def create_call(verb: str, function: Callable[..., Any], space: Space, static: tuple, *args: object) -> Call:
        return Call(function, (space, *static), (problem, *args, config), space.supports_numpy, f"{verb} {space.name}")

    step_counts = [count_steps(space, problem, settings.steps) for space in task.spaces]
    all_finalists = yield [
        create_call("initializing", initialize_maps, space, (steps,), folds, seed)
        for space, folds, steps in zip(task.spaces, all_folds, step_counts, strict=True)
    ]
    complexities = np.array([get_complexity(space, problem) for space in task.spaces])

    def finish_space(index: int, is_pruned: bool) -> Job[SearchResult]:
        space, folds, steps = task.spaces[index], all_folds[index], 0 if is_pruned else step_counts[index]
        (refinement,) = yield [
            create_call("refining", refine_maps, space, (settings.optimizer, steps), folds, all_finalists[index])
        ]
        (result,) = yield [create_call("finishing", finalize_maps, space, (not is_pruned,), folds, refinement, seed)]
        return result

    pruned = find_pruned_spaces(task.spaces, all_finalists, complexities) & (not refine_all)
    results = yield from gather_jobs(finish_space(*entry) for entry in enumerate(pruned.tolist()))
    reference_loss = np.nan
    if cross_validate:
        (reference_loss,) = yield [Call(compute_reference_loss, (), (problem, shared_folds, config))]
    return SearchResults(task, problem, results, complexities, float(reference_loss))


def count_steps(space: Space, problem: Problem, steps: int) -> int:
    """Return the gradient steps that `space` takes, given the estimator's `steps`."""
    return steps if space.step_share is None else math.ceil(space.step_share(problem) * steps)


def find_pruned_spaces(spaces: tuple[Space, ...], finalists: list[Finalists], complexities: np.ndarray) -> np.ndarray:
    """Mark the spaces whose best start is so far behind that gradient steps would only cost time."""
    losses = np.nan_to_num([float(entry.loss) for entry in finalists], nan=np.inf)
    is_decisive = np.array([entry.confidence >= SEARCH.decisive_confidence for entry in finalists])
    is_rigid = np.array([not space.reshapes for space in spaces])
    is_simpler = complexities < complexities[:, None]
    is_behind = (losses[:, None] > SEARCH.pruning_ratio * losses.clip(0)) & is_rigid & (losses > 0)
    is_dominated = is_simpler & ((losses[:, None] > SEARCH.dominated_ratio * losses) & (losses > 0) | is_decisive)
    return (is_behind | is_dominated).any(1) & ~is_decisive
