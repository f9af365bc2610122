"""Matching the levels of discrete columns, for many pairs of columns at once."""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from jmeta.columns.dependencies import FeatureLayout
from jmeta.columns.marginals import Marginals
from jmeta.columns.names import compare_level_names
from jmeta.columns.table import MAX_DISCRETE_COUNT, Table

MAX_CANDIDATE_COUNT = 24  # Source columns for each target column.
MAX_NUMERIC_PAIR_WIDTH = 128  # In wider tables, two numeric columns are matched by a curve only.
MIN_NUMERIC_PAIR_ROWS = 30
NAME_WEIGHT = 100.0  # Of a column's name against its frequencies, in the choice of candidates.
OUTLIER_DEGREES = 4.0  # A frequency cost beyond about this many nats grows only logarithmically.
ORDER_PRIOR = 0.4  # The odds that codes follow the sorted order of the levels.
EQUAL_COUNT_BONUS = 1.5  # For two columns with as many levels. This constant and those below are in nats.
NUMERIC_RECODING_COST = 2.0
FRACTIONAL_CODE_COST = 2.0
LEVEL_NAME_SHARE = 0.25  # Of the levels' name bonus counts for the pair of columns, up to `MAX_LEVEL_NAME_BONUS`.
MAX_LEVEL_NAME_BONUS = 8.0


class LevelGroup(NamedTuple):
    """Candidate pairs of columns whose level matrices are padded to one size k.

    Attributes:
        pairs: (pairs, 2) target and source columns.
        target_features: (pairs, k) indicator features, with -1 for padding.
        source_features: The same for the source.
        priors: (pairs, k, k) log odds from the levels' names and order.
        constants: The log prior of each pair.
    """

    pairs: np.ndarray
    target_features: np.ndarray
    source_features: np.ndarray
    priors: np.ndarray
    constants: np.ndarray


class LevelAssignment(NamedTuple):
    """The best assignment for each pair of a `LevelGroup`.

    Attributes:
        scores: The log evidence of each pair.
        permutations: (pairs, k) source level of each target level.
        probabilities: (pairs, k, k) soft assignment, from the costs of exchanging two levels.
    """

    scores: np.ndarray
    permutations: np.ndarray
    probabilities: np.ndarray


def select_level_pairs(target: Table, source: Table, similarity: np.ndarray, is_allowed: np.ndarray) -> np.ndarray:
    """Return the (target, source) columns that are worth matching level by level."""
    target_counts, source_counts = target.value_counts[:, None], source.value_counts
    has_category = target.is_categorical[:, None] | source.is_categorical
    is_recoded = (np.minimum(target_counts, source_counts) > 2) & (source_counts <= MAX_DISCRETE_COUNT)
    is_recoded &= len(target.cells) >= MIN_NUMERIC_PAIR_ROWS and max(is_allowed.shape) <= MAX_NUMERIC_PAIR_WIDTH
    is_recoded &= np.outer(target.is_integer, source.is_integer)
    is_recoded &= (target_counts <= source_counts + 1) & (4 * target_counts >= 3 * source_counts)
    is_small = (target_counts <= 2 * source_counts) & (source_counts <= 2 * target_counts + MAX_DISCRETE_COUNT)
    is_candidate = is_allowed & np.outer(target.is_discrete, source.is_discrete)
    is_candidate &= is_recoded | (has_category & (is_small | (similarity > 0.5)))
    if is_candidate.sum(1).max() > MAX_CANDIDATE_COUNT:
        distances = np.abs(np.subtract.outer(_compute_entropies(target), _compute_entropies(source)))
        costs = np.where(is_candidate, distances - NAME_WEIGHT * similarity, np.inf)
        is_candidate &= costs.argsort(1).argsort(1) < MAX_CANDIDATE_COUNT
    return np.argwhere(is_candidate)


def _compute_entropies(table: Table) -> np.ndarray:
    frequencies = table.counts / np.maximum(table.is_observed.sum(0), 1)[table.owners]
    return np.add.reduceat(special.entr(frequencies), table.offsets[:-1])


def build_level_groups(
    target: Table, source: Table, pairs: np.ndarray, target_layout: FeatureLayout, source_layout: FeatureLayout
) -> list[LevelGroup]:
    """Group `pairs` by their number of levels, and compute their label-free priors."""
    target_names = {column: target.get_level_names(column) for column in set(pairs[:, 0].tolist())}
    source_names = {column: source.get_level_names(column) for column in set(pairs[:, 1].tolist())}
    sizes = np.maximum(target.value_counts[pairs[:, 0]], source.value_counts[pairs[:, 1]])
    groups = []
    for size in np.unique(sizes).tolist():
        members = pairs[sizes == size]
        columns, matches = members.T
        target_counts, source_counts = target.value_counts[columns], source.value_counts[matches]
        priors = np.zeros((len(members), size, size))
        for prior, (column, match) in zip(priors, members.tolist(), strict=True):
            bonus = compare_level_names(target_names[column], source_names[match])
            prior[: len(bonus), : bonus.shape[1]] = bonus
        are_numeric = ~target.is_categorical[columns] & ~source.is_categorical[matches]
        priors[are_numeric] /= 3  # Equal codes are already a candidate, as the unchanged curve.
        name_bonus = np.minimum(priors.max(2).sum(1), priors.max(1).sum(1))
        constants = np.minimum(LEVEL_NAME_SHARE * name_bonus * ~are_numeric, MAX_LEVEL_NAME_BONUS) - name_bonus

        log_permutations = special.gammaln(size + 1) - special.gammaln(np.abs(target_counts - source_counts) + 1)
        has_equal_counts = target_counts == source_counts
        order_bonus = np.logaddexp(0, np.log(ORDER_PRIOR) + log_permutations) * has_equal_counts * (name_bonus == 0)
        priors += order_bonus[:, None, None] / size * np.eye(size)
        constants += EQUAL_COUNT_BONUS * has_equal_counts - log_permutations * np.where(name_bonus > size, 0.5, 1)
        constants -= NUMERIC_RECODING_COST * are_numeric
        constants -= FRACTIONAL_CODE_COST * (~target.is_categorical & ~target.is_integer)[columns]

        positions = np.arange(size)
        target_features = np.where(
            positions < target_counts[:, None], target_layout.level_starts[columns, None] + positions, -1
        )
        source_features = np.where(
            positions < source_counts[:, None], source_layout.level_starts[matches, None] + positions, -1
        )
        groups.append(LevelGroup(members, target_features, source_features, priors, constants))
    return groups


def gather_levels(group: LevelGroup, scores: np.ndarray) -> np.ndarray:
    """Return (pairs, k, k) entries of the (target, source) feature matrix `scores`, with 0 for padding."""
    rows, columns = group.target_features[:, :, None], group.source_features[:, None, :]
    return np.where((rows >= 0) & (columns >= 0), scores[rows, columns], 0)


def score_frequencies(
    group: LevelGroup,
    target_frequencies: np.ndarray,
    source_frequencies: np.ndarray,
    target: Marginals,
    variance: float,
) -> LevelGroup:
    """Return `group` with the evidence of the levels' frequencies added, against a uniform Dirichlet prior."""
    p = np.append(target_frequencies, 0)[group.target_features]
    q = np.append(source_frequencies, 0)[group.source_features]
    row_counts = np.maximum(target.observed_shares[group.pairs[:, 0]] / variance, 1)
    costs = 2 * row_counts[:, None, None] * (np.sqrt(p)[:, :, None] - np.sqrt(q)[:, None, :]) ** 2
    counts = np.maximum((group.target_features >= 0).sum(1), 1)
    log_compositions = special.gammaln(row_counts + counts) - special.gammaln(row_counts + 1) - special.gammaln(counts)
    log_peak = (np.log1p(2 * np.pi * row_counts) - np.log1p(2 * np.pi * row_counts[:, None] * p).sum(1)) / 2
    return group._replace(
        priors=group.priors - OUTLIER_DEGREES * np.log1p(costs / OUTLIER_DEGREES),
        constants=group.constants + log_compositions + log_peak,
    )


def assign_levels(group: LevelGroup, evidence: np.ndarray) -> LevelAssignment:
    """Solve the linear assignment problem of every pair, given further (pairs, k, k) log `evidence`."""
    logits = group.priors + evidence
    if logits.shape[1] == 2:
        is_crossed = logits[:, 0, 1] + logits[:, 1, 0] > logits[:, 0, 0] + logits[:, 1, 1]
        permutations = np.stack([is_crossed, ~is_crossed], 1).astype(int)
    else:
        permutations = np.array([optimize.linear_sum_assignment(costs)[1] for costs in -logits])
    permuted = np.take_along_axis(logits, permutations[:, None, :], 2)
    chosen = np.diagonal(permuted, axis1=1, axis2=2)
    odds = np.exp(np.minimum(permuted + permuted.mT - chosen[:, :, None] - chosen[:, None, :], 0))
    totals = odds.sum(2)
    scores = group.constants + chosen.sum(1) + (np.log(totals) * (group.target_features >= 0)).sum(1) / 2
    probabilities = np.take_along_axis(odds / totals[:, :, None], permutations.argsort(1)[:, None, :], 2)
    return LevelAssignment(scores, permutations, probabilities)
