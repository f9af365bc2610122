"""From the result of a fit to its explanation. Every statement about the evidence derives from one posterior."""

from typing import Any, NamedTuple

import numpy as np

from jmeta.arrays import LOG_ZERO
from jmeta.config import SELECTION
from jmeta.explanation.differences import qualify_summary
from jmeta.explanation.errors import HeldOutRows, get_ensemble_scores
from jmeta.explanation.notices import collect_notices, get_unit_conversion
from jmeta.explanation.plot_data import build_plot_data
from jmeta.explanation.presentation import Explanation
from jmeta.explanation.record import Interval, PredictionMode, RankingEntry
from jmeta.explanation.samples import sample_rows
from jmeta.explanation.text import MIN_CLEAR_PROBABILITY
from jmeta.fit import FitResult, get_target_arrays, rank_candidates
from jmeta.labels import ClassEncoder, LabelEncoder, OutputMapping, ValueEncoder
from jmeta.plan import FitPlan
from jmeta.prediction.metaphor import FittedMetaphor
from jmeta.selection.averaging import compute_ensemble_weights
from jmeta.selection.candidates import Candidate, split_by_candidate, stack_candidates
from jmeta.selection.target_models import TARGET_ONLY
from jmeta.source.model import SourceModel
from jmeta.spaces.base import Description
from jmeta.spaces.registry import SPACES, get_encoder_view
from jmeta.text.translation import TranslationEncoder

MIN_CLEAR_LOG_ODDS = float(np.log(MIN_CLEAR_PROBABILITY / (1 - MIN_CLEAR_PROBABILITY)))


class ErrorEstimates(NamedTuple):
    """The errors that the labeled block supports.

    Attributes:
        held_out: The held-out error by index of a metaphor, and under None that of the target-only learner.
    """

    held_out: dict[int | None, float | None]
    epsilon: float | None = None
    error: Interval | None = None
    target_only_error: Interval | None = None


def build_explanation(result: FitResult) -> Explanation:
    """Return the explanation of `result`. Without `result.weights` it has no ranking and no error estimates."""
    plan, metaphor = result.plan, result.predictor.metaphors[0]
    search, search_result = result.searches[0], result.searches[0].results[0]
    errors = ErrorEstimates({})
    ranking: tuple[RankingEntry, ...] = ()
    helps = None
    share = 1.0
    if result.weights is not None:
        top = result.candidates[rank_candidates(result)[0]]
        assert top.search is not None
        assert top.result is not None
        search, search_result = top.search, top.result
        if has_error_estimates(plan):
            errors = estimate_errors(result)
        ranking = build_ranking(result, errors)
        probability = min(sum(entry.probability for entry in ranking if entry.source is not None), 1.0)
        share = probability if plan.is_blended else 1.0
        if _has_block(plan):
            helps = probability >= MIN_CLEAR_PROBABILITY
        else:  # The term for missing classes only says that no target-only learner exists, and so is no evidence.
            helps = bool(result.weights.log_odds.max() - SELECTION.missing_classes >= MIN_CLEAR_LOG_ODDS)
    description = describe_map(metaphor, plan)
    sample = sample_rows(search.task, metaphor)
    return Explanation(
        source=get_source_name(metaphor, plan),
        space=metaphor.space_name,
        summary=qualify_summary(description, sample),
        details=tuple(description.details),
        facts=description.facts,
        matches=get_class_matches(metaphor, plan.labels),
        helps=helps,
        metaphor_share=share,
        ranking=ranking,
        epsilon=errors.epsilon,
        source_error=convert_source_error(metaphor.source, metaphor.output_mapping, plan.labels),
        error=errors.error,
        target_only_error=errors.target_only_error,
        is_numeric=isinstance(plan.labels, ValueEncoder),
        notices=tuple(collect_notices(result, has_intervals=errors.error is not None)),
        mode=get_prediction_mode(result),
        plot=build_plot_data(sample, np.asarray(search_result.solution.curve)),
    )


def has_error_estimates(plan: FitPlan) -> bool:
    """Return whether any row can be held out. A dictionary has learned from every pair, so its pairs cannot."""
    if isinstance(plan.target.encoder, TranslationEncoder) and not plan.target.labeled_count:
        return False
    return _has_block(plan)


def estimate_errors(result: FitResult) -> ErrorEstimates:
    """Return the errors of the candidates, of the model and of the target-only learner."""
    plan, candidates, ensemble = result.plan, result.candidates, result.weights
    assert ensemble is not None
    first_task = plan.tasks[0]
    pair_error = convert_source_error(first_task.source.base_model, first_task.output_mapping, plan.labels)
    rows = HeldOutRows.build(plan.target, plan.labels, ensemble, pair_error)
    without_metaphors = stack_candidates(candidates, include_metaphors=False)
    target_ensemble = compute_ensemble_weights(get_target_arrays(plan), without_metaphors, SELECTION)
    target_scores = get_ensemble_scores(plan.target, plan.labels, candidates, target_ensemble)
    top_scores = candidates[rank_candidates(result)[0]].head_scores[0]
    scores = get_ensemble_scores(plan.target, plan.labels, candidates, ensemble) if plan.is_blended else top_scores
    held_out: dict[int | None, float | None] = {
        index: rows.compute_error(candidate.head_scores[0]) for index, candidate in enumerate(candidates)
    }
    held_out[None] = rows.compute_error(target_scores, rows.is_predictable)
    has_graph = result.predictor.blend is not None and result.predictor.blend.graph is not None
    uses_metaphors = not plan.is_blended or _select_metaphor_entries(candidates, ensemble.probabilities).any()
    return ErrorEstimates(
        held_out,
        epsilon=rows.estimate_error(top_scores),
        error=rows.estimate_interval(scores, rows.is_predictable | uses_metaphors, has_graph),
        target_only_error=rows.estimate_interval(target_scores, rows.is_predictable, has_graph),
    )


def build_ranking(result: FitResult, errors: ErrorEstimates) -> tuple[RankingEntry, ...]:
    """Return an entry for each metaphor, and one for all target-only models, from the most probable down."""
    assert result.weights is not None
    probabilities = split_by_candidate(result.candidates, result.weights.probabilities)
    entries = []
    for index in rank_candidates(result):
        candidate = result.candidates[index]
        if candidate.result is not None:
            entries.append(
                RankingEntry(
                    source=get_source_name(candidate.metaphor, result.plan),
                    space=candidate.metaphor.space_name,
                    probability=min(float(probabilities[index].sum()), 1.0),
                    complexity=candidate.complexity,
                    loss=float(candidate.result.solution.loss),
                    held_out_error=errors.held_out.get(index),
                )
            )
    if _has_block(result.plan):
        remainder = max(1 - sum(entry.probability for entry in entries), 0.0)
        entries.append(RankingEntry(None, TARGET_ONLY, remainder, None, None, errors.held_out.get(None)))
    return tuple(sorted(entries, key=lambda entry: -entry.probability))


def get_prediction_mode(result: FitResult) -> PredictionMode:
    """Return how the predictor combines the candidates."""
    if not result.plan.is_blended:
        return "single"
    assert result.weights is not None
    is_excluded = _select_metaphor_entries(result.candidates, result.weights.log_odds) < LOG_ZERO / 2
    return "target only" if is_excluded.all() else "averaged"


def describe_map(metaphor: FittedMetaphor, plan: FitPlan) -> Description:
    """Return the description that the metaphor's space gives."""
    assert metaphor.params is not None
    space = metaphor.user_space or SPACES[metaphor.space_name]
    encoders = (get_encoder_view(space, encoder) for encoder in (plan.target.encoder, metaphor.source.encoder))
    description = space.describe(metaphor.params, *encoders)
    return Description(description) if isinstance(description, str) else description


def get_source_name(metaphor: FittedMetaphor, plan: FitPlan) -> str:
    """Return the user's name for the metaphor's source, or else its position among several."""
    assert metaphor.source_index is not None
    has_several_sources = any(task.source_index for task in plan.tasks)
    return metaphor.source.name or (f"source {metaphor.source_index + 1}" if has_several_sources else "the source")


def get_class_matches(metaphor: FittedMetaphor, labels: LabelEncoder) -> dict[Any, Any]:
    """Return each target label's source label, or nothing if all are equal."""
    if not (isinstance(labels, ClassEncoder) and isinstance(metaphor.source.labels, ClassEncoder)):
        return {}
    source_labels = metaphor.source.labels.classes.tolist()
    rows = zip(labels.classes.tolist(), metaphor.output_mapping.matrix, strict=False)
    matches = {label: source_labels[row.argmax()] for label, row in rows if row.any()}
    return matches if any(label != source_label for label, source_label in matches.items()) else {}


def convert_source_error(source: SourceModel, mapping: OutputMapping, labels: LabelEncoder) -> float:
    """Return the source's held-out error, in the target's units."""
    if not (isinstance(labels, ValueEncoder) and isinstance(source.labels, ValueEncoder)):
        return float(source.error)
    gains, _ = get_unit_conversion(source.labels, mapping, labels)
    variances = np.square(source.labels.scale).ravel()
    return float(source.error * np.sqrt(np.average(gains**2, weights=variances)))


def _select_metaphor_entries(candidates: list[Candidate], values: np.ndarray) -> np.ndarray:
    """Return the entries of `values`, one for each head, that belong to metaphors and not to target-only models."""
    parts = zip(candidates, split_by_candidate(candidates, values), strict=True)
    return np.concatenate([part for candidate, part in parts if candidate.search is not None])


def _has_block(plan: FitPlan) -> bool:
    return bool(plan.target.weights[: len(plan.target.y)].any())
