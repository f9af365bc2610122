"""The search for which source class each target class is like."""

__lazy_modules__ = ["scipy.optimize"]

import math
from collections.abc import Iterator
from itertools import permutations

import numpy as np
from scipy.optimize import linear_sum_assignment, quadratic_assignment

from jmeta.arrays import flatten_rows, normalize
from jmeta.config import SELECTION
from jmeta.labels import ClassEncoder
from jmeta.plan import FitSettings, SourceTask
from jmeta.prediction.residual import NOISE_VARIANCES
from jmeta.scheduling import Job, gather_jobs
from jmeta.searching import search_task
from jmeta.selection.candidates import build_metaphor, compute_map_statistics
from jmeta.selection.terms import compute_map_terms, sum_terms

MAX_EXHAUSTIVE_MAPPINGS = 32
MIN_PROBABILITY = 1e-6
MIN_STD = 1e-6
LAYOUT_RESTARTS = 64
LAYOUT_PROPOSALS = 3

type Proposal = tuple[int, ...]  # A source class for each target class.


def search_class_mapping(task: SourceTask, labels: ClassEncoder, settings: FitSettings) -> Job[SourceTask]:
    """Return `task` with the class mapping under which the likeliest space has the least loss."""
    source_labels = task.source.base_model.labels
    assert isinstance(source_labels, ClassEncoder)
    source_count, target_count = len(source_labels.classes), len(labels.classes)
    if 0 < math.perm(source_count, target_count) <= MAX_EXHAUSTIVE_MAPPINGS:
        proposals: set[Proposal] = set(permutations(range(source_count), target_count))
    else:
        proposals = yield from _propose_without_labels(task, settings, target_count, source_count)
        proposals |= set(_propose_by_layout(task, target_count, source_count))
    tasks = [
        task._replace(output_mapping=labels.map_classes(source_labels.classes[list(proposal)].tolist(), source_labels))
        for proposal in sorted(proposals)
    ]
    searches = yield from gather_jobs(search_task(option, settings, False, refine_all=True) for option in tasks)
    losses = np.array([[result.solution.loss for result in search.results] for search in searches])
    # A space that fits under any mapping says nothing about them, so each space is scored under its best mapping.
    best = [searches[option].results[space] for space, option in enumerate(np.nanargmin(losses, 0))]
    statistics = compute_map_statistics(searches[0]._replace(results=best, reference_loss=float(np.nanmin(losses))))
    all_terms = (compute_map_terms(entry, len(NOISE_VARIANCES)) for entry in statistics)
    log_odds = [sum_terms(terms, SELECTION).max() for terms in all_terms]
    return tasks[np.nanargmin(losses[:, np.argmax(log_odds)])]


def _propose_without_labels(
    task: SourceTask, settings: FitSettings, target_count: int, source_count: int
) -> Job[set[Proposal]]:
    """Fit each space with the labels hidden, and assign each class to where its rows are mapped."""
    search = yield from search_task(task._replace(hides_labels=True), settings, False, refine_all=True)
    proposals = set()
    for space, result in zip(task.spaces, search.results, strict=True):
        model = build_metaphor(search, space, result).source.models[0]
        totals = task.target.y.T @ np.nan_to_num(model.predict(result.held_out))
        log_probabilities = np.log(totals[:target_count, :source_count].clip(0) + MIN_PROBABILITY)
        proposal = log_probabilities.argmax(1)  # It stays for target classes that outnumber the source's.
        rows, columns = linear_sum_assignment(log_probabilities, maximize=True)
        proposal[rows] = columns
        proposals.add(tuple(proposal.tolist()))
    return proposals


def _propose_by_layout(task: SourceTask, target_count: int, source_count: int) -> Iterator[Proposal]:
    """Match the Gram matrices of the class means, which a rotation or a reordering leaves unchanged."""
    target, source = task.target, task.source
    size = max(target_count, source_count)
    options = {"maximize": True, "P0": "randomized", "rng": np.random.default_rng(0)}

    def compute_gram_matrix(x: np.ndarray, groups: np.ndarray, standardize: bool) -> np.ndarray:
        x = flatten_rows(x)
        means = normalize(groups.T) @ x
        means = (means - means.mean(0)) / (x[groups.any(1)].std(0) + MIN_STD if standardize else 1)
        return np.pad(means @ means.T, (0, size - len(means)))

    for standardize in (False, True):
        target_gram = compute_gram_matrix(target.x[: len(target.y)], target.y[:, :target_count], standardize)
        source_gram = compute_gram_matrix(source.x, source.groups[:, :source_count], standardize)
        results = [quadratic_assignment(target_gram, source_gram, options=options) for _ in range(LAYOUT_RESTARTS)]
        results.sort(key=lambda result: -result.fun)
        proposals = dict.fromkeys(tuple((result.col_ind[:target_count] % source_count).tolist()) for result in results)
        yield from list(proposals)[:LAYOUT_PROPOSALS]
