"""One fit, from its plan to its predictor. Estimators run this job alone, and sweeps run many in a batch.

1. Search: for each source and space, initialize maps and refine them by the loss, in every cross-validation fold.
2. Select: average the metaphors and the target-only learners by the evidence of their held-out predictions.
3. Propagate labels over the unlabeled rows.
4. Fit the detectors of novel rows and of drift, and the quantiles of the error.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jmeta.config import SELECTION
from jmeta.labels import ClassEncoder
from jmeta.plan import FitPlan
from jmeta.prediction.predictor import Predictor
from jmeta.reliability.assembly import add_detectors, add_reliability
from jmeta.scheduling import Call, Job, gather_jobs
from jmeta.searching import SearchResults, search_task
from jmeta.selection.averaging import EnsembleWeights, compute_ensemble_weights
from jmeta.selection.candidates import (
    Candidate,
    build_metaphor,
    compute_map_statistics,
    split_by_candidate,
    stack_candidates,
)
from jmeta.selection.class_mapping import search_class_mapping
from jmeta.selection.evidence import TargetArrays
from jmeta.selection.propagation import MIN_UNLABELED_ROWS, GraphInput, aggregate_nodes, propagate_labels
from jmeta.selection.target_models import fit_target_models
from jmeta.selection.terms import MapStatistics


class FitResult(NamedTuple):
    """A predictor, and the evidence behind it.

    Attributes:
        searches: One for each task of the plan.
        candidates: Empty, with `weights` None, after a fit of one space and one source, which needs no
            cross-validation. `cross_validate` then fills them in.
    """

    plan: FitPlan
    predictor: Predictor
    searches: list[SearchResults]
    candidates: list[Candidate]
    weights: EnsembleWeights | None


def fit_plan(plan: FitPlan) -> Job[FitResult]:
    """Return the job that fits `plan`."""
    if plan.needs_class_mapping:
        assert isinstance(plan.labels, ClassEncoder)
        tasks = yield from gather_jobs(search_class_mapping(task, plan.labels, plan.settings) for task in plan.tasks)
        plan = plan._replace(tasks=tasks, needs_class_mapping=False)
    if plan.is_blended or len(plan.tasks) > 1:
        searches, candidates = yield from find_candidates(plan)
        return (yield from select_candidates(plan, searches, candidates))
    search = yield from search_task(plan.tasks[0], plan.settings, cross_validate=False)
    metaphor = build_metaphor(search, plan.tasks[0].spaces[0], search.results[0])
    predictor = Predictor(plan.target.encoder, plan.labels, (metaphor,))
    predictor = add_detectors(predictor, search.task, search.results[0].held_out, search.complexities[0])
    return FitResult(plan, predictor, [search], [], None)


def cross_validate(result: FitResult) -> Job[FitResult]:
    """Return `result` with its candidates and weights, if the fit skipped them. Its predictions stay the same."""
    if result.weights is not None:
        return result
    searches, candidates = yield from find_candidates(result.plan)
    validated = yield from select_candidates(result.plan, searches, candidates)
    return validated._replace(predictor=replace(result.predictor, error_quantiles=validated.predictor.error_quantiles))


def remove_metaphors(result: FitResult) -> Job[FitResult]:
    """Return the fit of the same target rows without any source."""
    result = yield from cross_validate(result)
    plan = result.plan._replace(is_blended=True)
    return (yield from select_candidates(plan, result.searches, result.candidates, include_metaphors=False))


def find_candidates(plan: FitPlan) -> Job[tuple[list[SearchResults], list[Candidate]]]:
    """Search every task under cross-validation, and predict the held-out rows through each map."""

    def build_candidate(search: SearchResults, index: int, statistics: MapStatistics) -> Job[Candidate]:
        result = search.results[index]
        metaphor = build_metaphor(search, search.task.spaces[index], result)
        head_scores = yield from metaphor.schedule_heads(result.held_out)
        return Candidate(metaphor, head_scores, statistics, float(search.complexities[index]), search, result)

    searches = yield from gather_jobs(search_task(task, plan.settings, cross_validate=True) for task in plan.tasks)
    candidates = yield from gather_jobs(
        build_candidate(search, index, statistics)
        for search in searches
        for index, statistics in enumerate(compute_map_statistics(search))
    )
    return searches, candidates + fit_target_models(plan.target, plan.labels)


def select_candidates(
    plan: FitPlan, searches: list[SearchResults], candidates: list[Candidate], include_metaphors: bool = True
) -> Job[FitResult]:
    """Weight the candidates, and build the predictor."""
    target, arrays = plan.target, get_target_arrays(plan)
    stacked = stack_candidates(candidates, include_metaphors)
    (weights,) = yield [
        Call(compute_ensemble_weights, (), (arrays, stacked, SELECTION), description="averaging models")
    ]
    result = FitResult(plan, Predictor(target.encoder, plan.labels, ()), searches, candidates, weights)

    order = rank_candidates(result)
    if not plan.is_blended:
        predictor = replace(result.predictor, metaphors=(candidates[order[0]].metaphor,))
        return result._replace(predictor=add_reliability(predictor, candidates[order[0]], weights))
    mixing = split_by_candidate(candidates, weights.mixing)
    members = [index for index in order if index == order[0] or mixing[index].any()]
    metaphors = tuple(candidates[index].metaphor for index in members)
    predictor = Predictor(
        target.encoder, plan.labels, metaphors, tuple(mixing[index] for index in members), weights.blend
    )

    if isinstance(plan.labels, ClassEncoder) and target.pool_count >= MIN_UNLABELED_ROWS:
        scores = yield from predictor.schedule_metaphor_scores(target.x)
        found = weights.transform_weights, weights.total_gain, arrays.source_error
        rows = GraphInput(target.x, target.weights, target.y, scores, *found)
        (blend,) = yield [
            Call(propagate_labels, (), (arrays.likelihood, weights.blend, rows), description="propagating labels")
        ]
        predictor = replace(predictor, blend=blend._replace(graph=aggregate_nodes(blend.graph, target.weights)))
    return result._replace(predictor=add_reliability(predictor, candidates[order[0]], weights))


def rank_candidates(result: FitResult) -> list[int]:
    """Return the indices of the metaphors from the most probable down, and then those of the target-only models."""
    assert result.weights is not None
    candidates = result.candidates
    probabilities = [part.sum() for part in split_by_candidate(candidates, result.weights.probabilities)]
    log_odds = [np.logaddexp.reduce(part) for part in split_by_candidate(candidates, result.weights.log_odds)]
    return sorted(range(len(candidates)), key=lambda i: (candidates[i].search is None, -probabilities[i], -log_odds[i]))


def get_target_arrays(plan: FitPlan) -> TargetArrays:
    """Return the target as model averaging reads it."""
    target = plan.target
    source_error = min(task.source.head_errors.min() for task in plan.tasks)
    family, likelihood = target.encoder.feature_family, plan.labels.likelihood
    return TargetArrays(family, likelihood, target.x, target.weights, target.y, target.get_replicates(), source_error)
