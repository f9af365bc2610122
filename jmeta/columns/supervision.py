"""Evidence from labeled rows and from pairs, for every target feature against every source feature."""

import numpy as np

from jmeta.arrays import normalize
from jmeta.columns.dependencies import DependencyScores, Features
from jmeta.columns.table import Table

CLASS_MISFIT = 0.25  # Variance added to each class, for rough units and for populations that differ.
LEVEL_PSEUDO_COUNT = 3.0  # Rows that shrink a class's level frequencies to the overall ones.
PAIR_MISFIT = 0.15  # The variance of a standardized value around its paired value.
PAIR_LEVEL_AGREEMENT = 0.9
MAX_LABELED_ROWS = 100.0  # The populations may differ, so rows beyond this many add little evidence.


def _read_indicators(features: Features, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return 0/1 level indicators, and whether each one's cell is observed."""
    layout = features.layout
    level_codes = codes[:, layout.owners[layout.value_count :]]
    return level_codes == layout.level_entries, level_codes < len(features.scores)


def _score_rows(
    target: Features,
    source: Features,
    codes: np.ndarray,
    memberships: np.ndarray,
    means: np.ndarray,
    variances: np.ndarray,
    level_ratios: np.ndarray,
) -> DependencyScores:
    """Sum log likelihood ratios over target rows, given the source's distribution within each row's group."""
    target_count, source_count = target.layout.value_count, source.layout.value_count
    memberships = memberships / (1 + memberships.sum() / MAX_LABELED_ROWS)
    values = target.standardize(codes)[:, :target_count]
    is_observed = codes[:, target.layout.numeric_columns] < len(target.scores)
    even, odd = np.zeros((2, len(target.frequencies), len(source.frequencies)), np.float32)
    constants = -(means**2) / variances - np.log(variances)
    sums = np.hstack([(values**2).T @ memberships, is_observed.T @ memberships])
    even[:target_count, :source_count] = sums @ np.vstack([1 - 1 / variances, constants]) / 2
    odd[:target_count, :source_count] = values.T @ memberships @ (means / variances)
    even[target_count:, source_count:] = _read_indicators(target, codes)[0].T @ memberships @ np.log(level_ratios)
    return DependencyScores(even, odd)


def score_labels(
    target: Features, source: Features, memberships: np.ndarray, source_groups: np.ndarray
) -> DependencyScores:
    """Return naive Bayes log likelihood ratios of the labeled rows, whose weighted groups are `memberships`."""
    rows = np.flatnonzero(memberships.any(1))
    value_count = source.layout.value_count
    class_weights = normalize(source_groups.T).astype(np.float32)
    values = source.rows[:, :value_count]
    means = class_weights @ values
    variances = np.maximum(class_weights @ values**2 - means**2, 0) + CLASS_MISFIT
    indicators, is_observed = _read_indicators(source, source.marginals.table.codes)
    frequencies = source.frequencies[value_count:] + 1 / len(values)
    counts = source_groups.T @ indicators + LEVEL_PSEUDO_COUNT * frequencies
    level_ratios = counts / (source_groups.T @ is_observed + LEVEL_PSEUDO_COUNT) / frequencies
    codes = target.marginals.table.codes[rows]
    return _score_rows(target, source, codes, memberships[rows], means, variances, level_ratios)


def score_pairs(
    target: Features, source: Features, target_rows: Table, source_rows: Table, weights: np.ndarray
) -> DependencyScores:
    """Return log likelihood ratios of rows that both sides measured."""
    source_codes = source.marginals.table.find_codes(source_rows.cells)
    means = source.standardize(source_codes)[:, : source.layout.value_count]
    is_missing = np.isnan(source_rows.cells[:, source.layout.numeric_columns])
    indicators, is_observed = _read_indicators(source, source_codes)
    frequencies = source.frequencies[source.layout.value_count :] + 1 / len(source.rows)
    level_ratios = 1 + is_observed * PAIR_LEVEL_AGREEMENT * (indicators / frequencies - 1)
    codes = target.marginals.table.find_codes(target_rows.cells)
    return _score_rows(
        target, source, codes, np.diag(weights), means, np.where(is_missing, 1, PAIR_MISFIT), level_ratios
    )
