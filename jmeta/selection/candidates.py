"""The candidates of model averaging, and the statistics of their maps."""

from typing import Any, NamedTuple

import numpy as np

from jmeta.arrays import LOG_ZERO, TINY, Array, flatten_rows, get_padded_size, pad_array
from jmeta.inputs.finite import MAX_CANONICAL_VALUE
from jmeta.inputs.pretrained import have_same_model
from jmeta.optimize.finalization import SearchResult
from jmeta.prediction.metaphor import FittedMetaphor
from jmeta.searching import SearchResults
from jmeta.selection.evidence import CandidatePredictions
from jmeta.selection.terms import MapStatistics
from jmeta.spaces.base import Space
from jmeta.spaces.identity import IDENTITY
from jmeta.spaces.registry import is_built_in

MIN_LOSS = 0.1
MIN_RESHAPING_MISFIT = 0.3  # A map that can reshape any cloud gets no credit for a closer fit.
MAX_MISFIT = 5.0
EQUAL_MISFIT = 0.03
HALF_WEIGHT_ROWS = 100  # The `dominated` term is scaled by sqrt(rows / (rows + HALF_WEIGHT_ROWS)).
MIN_CANDIDATE_COUNT = 12
MAX_EMBEDDING_SHIFT = 0.5  # A shared encoder gives no support if the means differ by this share of the variance.
MAX_LOG_SUPPORT = 8.0  # Enough labels can still show that the source's model does not suit the target.
MAX_EXTRAPOLATION = 3.0  # The source's outputs are limited to this multiple of its most extreme y.
MIN_USEFUL_SKILL = 0.2  # `useless_source` is zero once the source removes this share of a constant's error.


class Candidate(NamedTuple):
    """A fitted metaphor, or a model of the target's own rows, with its cross-validated predictions.

    Attributes:
        head_scores: Each head's held-out scores for the labeled block. The first head predicts without a blend.
        statistics: Each is one value, or one for each head.
        search: The search that found the map, or None. `result` is this space's part of it.
    """

    metaphor: FittedMetaphor
    head_scores: np.ndarray
    statistics: MapStatistics
    complexity: float | None = None
    search: SearchResults | None = None
    result: SearchResult | None = None


def build_metaphor(search: SearchResults, space: Space, result: SearchResult) -> FittedMetaphor:
    """Return the metaphor that a search found. Trees are refitted on the source features that the map matches."""
    if not result.solution.succeeded:
        raise FloatingPointError(
            f"The search in the space {space.name!r} ended in NaN or infinity. "
            "Try a smaller learning rate or a larger epsilon, and check any space of your own."
        )
    task, params = search.task, result.solution.params
    get_matched_features = getattr(params.anchor, "get_matched_features", None)
    source = task.source.get_model(None if get_matched_features is None else np.asarray(get_matched_features()))
    user_space = None if is_built_in(space) else space
    max_output = MAX_EXTRAPOLATION * task.source.max_output
    return FittedMetaphor(
        space.name, params, space.flattens, source, task.source_index, task.output_mapping, max_output, user_space
    )


def compute_map_statistics(search: SearchResults) -> list[MapStatistics]:
    """Return each space's statistics: its complexity, and how like the source's the mapped rows are."""
    source, complexities = search.task.source, search.complexities
    row_count = max(float(search.problem.weights.sum()), 1)
    row_weight = row_count / (row_count + HALF_WEIGHT_ROWS)
    reshapes = np.array([space.reshapes for space in search.task.spaces])
    losses = np.array([float(result.unpaired_loss) for result in search.results]).clip(MIN_LOSS)
    misfits = np.log(losses / max(search.reference_loss, MIN_LOSS)).clip(MIN_RESHAPING_MISFIT * reshapes, MAX_MISFIT)
    is_dominated = ((complexities < complexities[:, None]) & (misfits < misfits[:, None] + EQUAL_MISFIT)).any(1)
    pair_misfits, log_supports = _compute_pair_misfits(search), _compute_log_support(search)
    has_only_labels = not search.problem.has_pool and search.problem.paired_source_rows is None
    source_error = source.head_errors.min()
    skill = 1 - source_error / max(source.constant_error, TINY)
    return [
        MapStatistics(
            is_metaphor=1.0,
            complexity=np.log1p(complexities[index] / row_count),
            misfit=misfits[index],
            dominated=is_dominated[index] * row_weight**0.5,
            confidence=result.confidence,
            head_error=source.head_errors - source_error,
            source_error=source_error,
            useless_source=np.clip(1 - skill / MIN_USEFUL_SKILL, 0, 1),
            pair_misfit=pair_misfits[index],
            log_support=log_supports[index],
            needs_class=float(has_only_labels and search.task.spaces[index].needs_labels),
        )
        for index, result in enumerate(search.results)
    ]


def stack_candidates(candidates: list[Candidate], include_metaphors: bool = True) -> CandidatePredictions:
    """Return one padded entry for each head of each candidate."""
    head_counts = [len(candidate.head_scores) for candidate in candidates]
    size = get_padded_size(sum(head_counts), MIN_CANDIDATE_COUNT)

    def stack_values(*values: Array) -> np.ndarray:
        return pad_array(np.float32(np.concatenate(list(map(np.broadcast_to, values, head_counts)))), size)

    statistics = MapStatistics(*map(stack_values, *(candidate.statistics for candidate in candidates)))
    log_prior = pad_array(np.float32(-np.log(head_counts)).repeat(head_counts), size, LOG_ZERO)
    if not include_metaphors:
        log_prior[statistics.is_metaphor > 0] = LOG_ZERO
    scores = np.nan_to_num(np.concatenate([candidate.head_scores for candidate in candidates], dtype=np.float32))
    held_out = pad_array(scores.clip(-MAX_CANONICAL_VALUE, MAX_CANONICAL_VALUE), size)
    return CandidatePredictions(held_out, statistics, log_prior)


def split_by_candidate(candidates: list[Candidate], values: np.ndarray) -> list[np.ndarray]:
    """Split an array with one entry for each head, as `stack_candidates` orders them."""
    return np.split(values, np.cumsum([len(candidate.head_scores) for candidate in candidates]))[:-1]


def _compute_pair_distances(search: SearchResults) -> np.ndarray:
    """Return the squared distances between held-out pairs under each map, and last under the source's mean."""
    problem = search.problem
    mapped = [*(result.held_out for result in search.results), 0]
    residuals = (flatten_rows(rows - problem.paired_source_rows).astype(float) for rows in mapped)  # type: ignore[operator]
    return np.array([problem.active_pair_weights @ (rows**2).sum(1) for rows in residuals]) + TINY


def _compute_pair_misfits(search: SearchResults) -> np.ndarray:
    if search.problem.paired_source_rows is None:
        return np.zeros(len(search.results))
    distances = _compute_pair_distances(search)[:-1]
    return search.problem.active_pair_weights.sum() * np.log(distances / distances.min()).clip(max=MAX_MISFIT)


def _compute_log_support(search: SearchResults) -> np.ndarray:
    """Return the log odds for each map from held-out pairs, or for the identity from a shared pretrained encoder."""
    target: Any = search.task.target.encoder
    source: Any = search.task.source.base_model.encoder
    if have_same_model(target, source):
        shift = np.mean((target.mean - source.mean) ** 2) / source.scale**2 - 1 / search.problem.weights.sum().clip(1)
        is_identity = np.array([space is IDENTITY for space in search.task.spaces])
        return MAX_LOG_SUPPORT * np.clip(1 - shift / MAX_EMBEDDING_SHIFT, 0, 1) * is_identity
    if search.problem.paired_source_rows is None:
        return np.zeros(len(search.results))
    distances = _compute_pair_distances(search)
    log_odds = search.problem.active_pair_weights.sum() * np.log(distances[-1] / distances[:-1])
    return log_odds.clip(0, MAX_LOG_SUPPORT)
