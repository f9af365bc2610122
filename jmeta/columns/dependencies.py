"""Evidence from the dependencies between columns, under a Gaussian copula model of the source."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from jmeta.columns.marginals import Marginals
from jmeta.columns.table import Table

RIDGE = 0.1
RIDGE_PER_PREDICTOR = 0.5  # Added to `RIDGE`, times predictors over rows.
MIN_RESIDUAL_VARIANCE = 0.05
MIN_MASS = 1e-3  # Of a predictor that nothing is matched to.
RARE_LEVEL_ROWS = 2.0  # Pseudo-count that keeps the standardized indicator of a rare level small.
NULL_SHARE = 0.7  # A match must explain this share of the information that the target's own regression finds.
MAX_RARE_LEVEL_VARIANCE = 0.02
MIN_OBSERVED_SHARE = 1e-6


class FeatureLayout:
    """The features that describe a table: one value for each numeric column, then level indicators.

    Attributes:
        numeric_columns: The column of each value feature.
        level_entries: The entry of `table.values` for each indicator.
        owners: The column of each feature.
        value_features: Each column's value feature, or -1.
        level_starts: Each column's first indicator, or -1.
        predictors: The features that enter regressions: values, and the indicators of categorical columns.
    """

    def __init__(self, table: Table, has_indicators: np.ndarray) -> None:
        has_indicators = has_indicators | table.is_categorical
        self.numeric_columns = np.flatnonzero(~table.is_categorical)
        self.level_entries = np.flatnonzero(has_indicators[table.owners])
        self.owners = np.append(self.numeric_columns, table.owners[self.level_entries])
        self.value_count = len(self.numeric_columns)
        self.value_features = np.where(table.is_categorical, -1, (~table.is_categorical).cumsum() - 1)
        starts = self.value_count + np.searchsorted(self.level_entries, table.offsets[:-1])
        self.level_starts = np.where(has_indicators, starts, -1)
        is_value = np.arange(len(self.owners)) < self.value_count
        self.predictors = np.flatnonzero(is_value | table.is_categorical[self.owners])
        self.is_same_column = np.equal.outer(self.owners, self.owners)


class Features:
    """The standardized features of one side under one weighting of its rows.

    Attributes:
        frequencies: The frequency of each feature's level, and 0 for a value feature.
        rows: (rows, features) values, with 0 for missing cells.
        correlations: The features' correlation matrix, with a unit diagonal.
    """

    def __init__(self, marginals: Marginals, layout: FeatureLayout, use_ranks: bool, variance: float) -> None:
        self.marginals = marginals
        self.layout = layout
        self.scores = marginals.compute_scores(use_ranks)
        frequencies = marginals.frequencies[layout.level_entries]
        self.frequencies = np.append(np.zeros(layout.value_count), frequencies)
        self.level_spreads = np.sqrt(
            frequencies * (1 - frequencies) + RARE_LEVEL_ROWS * min(variance, MAX_RARE_LEVEL_VARIANCE)
        )
        self.rows = self.standardize(marginals.table.codes)
        weighted = self.rows * np.sqrt(marginals.weights).astype(np.float32)[:, None]
        weighted /= np.sqrt(np.maximum(marginals.observed_shares, MIN_OBSERVED_SHARE)).astype(np.float32)[layout.owners]
        self.correlations = weighted.T @ weighted
        np.fill_diagonal(self.correlations, 1)

    def standardize(self, codes: np.ndarray) -> np.ndarray:
        """Return the features of rows that are given as indices into the table's values."""
        layout = self.layout
        values = np.append(self.scores, 0).astype(np.float32)[codes[:, layout.numeric_columns]]
        level_codes = codes[:, layout.owners[layout.value_count :]]
        indicators = (level_codes == layout.level_entries) - self.frequencies[layout.value_count :]
        indicators *= (level_codes < len(self.scores)) / self.level_spreads
        return np.hstack([values, indicators], dtype=np.float32)

    @cached_property
    def numeric_levels(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The indicators of numeric columns, their columns' value features, and their coefficients in those."""
        layout = self.layout
        value_features = layout.value_features[layout.owners[layout.value_count :]]
        is_numeric = value_features >= 0
        coefficients = self.scores[layout.level_entries] * self.level_spreads
        return layout.value_count + np.flatnonzero(is_numeric), value_features[is_numeric], coefficients[is_numeric]

    def select_predictors(self, assignment: np.ndarray) -> np.ndarray:
        """Convert a linear map onto all features into a map onto the predictors."""
        indicators, value_features, coefficients = self.numeric_levels
        result = assignment[:, self.layout.predictors]
        np.add.at(result.T, value_features, (assignment[:, indicators] * coefficients).T)
        return result


class Regression(NamedTuple):
    """Ridge regressions of every feature on the predictors of the other columns.

    Attributes:
        coefficients: (predictors, features), for predictors that are multiplied by their masses.
        residual_variances: One for each feature.
        degrees_of_freedom: The effective number of predictors.
    """

    coefficients: np.ndarray
    residual_variances: np.ndarray
    degrees_of_freedom: float


def regress_features(features: Features, masses: np.ndarray) -> Regression:
    """Regress each feature on the other columns, each of which is observed with the probability in `masses`."""
    layout = features.layout
    predictors = layout.predictors
    masses = np.clip(masses[layout.owners[predictors]], MIN_MASS, 1).astype(np.float32)
    noise = RIDGE + RIDGE_PER_PREDICTOR * masses.sum() / features.marginals.row_count + (1 - masses) / masses
    covariances = features.correlations[predictors]
    precision = np.linalg.inv(covariances[:, predictors] + np.diag(noise.astype(np.float32)))
    coefficients = precision @ covariances

    # Leaving a column out is a low-rank correction by that column's block of the precision matrix.
    is_own = layout.is_same_column[predictors]
    own = coefficients * is_own
    own[: layout.value_count] /= np.diag(precision)[: layout.value_count, None]
    levels = slice(layout.value_count, None)
    own[levels] = np.linalg.solve(precision[levels, levels] * is_own[levels, predictors[levels]], own[levels])
    coefficients = np.where(is_own, 0, coefficients - precision @ own)
    residual_variances = np.maximum(1 - (coefficients * covariances).sum(0), MIN_RESIDUAL_VARIANCE)
    degrees_of_freedom = float(len(predictors) - np.diag(precision) @ noise)
    return Regression(coefficients / masses[:, None], residual_variances, degrees_of_freedom)


class DependencyScores(NamedTuple):
    """The log likelihood ratio for each row if a target feature is a source feature.

    The ratio is `even + odd` for a rising map and `even - odd` for a falling one. Both are (target, source) arrays.
    """

    even: np.ndarray
    odd: np.ndarray


def score_dependencies(
    target: Features, source: Features, assignment: np.ndarray, regression: Regression, masses: np.ndarray | None
) -> DependencyScores:
    """Predict each source feature from the other matched columns, and compare it with each target feature.

    Args:
        target: The target's features.
        source: The source's features.
        assignment: The current signed (target, source) map between features.
        regression: The source's regressions.
        masses: Whether each source column is matched, for a hard assignment. The scores are then likelihood ratios
            against an independent column. None gives the cheaper mean-field scores of a soft assignment.
    """
    weights = source.select_predictors(assignment) @ regression.coefficients
    between = np.where(target.layout.is_same_column, 0, target.correlations)
    agreement = between @ weights
    variances = regression.residual_variances
    if masses is None:
        energy = (agreement * weights).sum(0)
        return DependencyScores(np.broadcast_to(-energy / (2 * variances), agreement.shape), agreement / variances)

    # A target column that moves no longer predicts from its present position. If the source column is matched, its
    # match takes that position. Otherwise the position is marginalized.
    leak = (target.correlations - between) @ weights
    energy = ((agreement + leak) * weights).sum(0)
    is_free = (1 - masses[source.layout.owners]).astype(np.float32)
    explained = np.clip((assignment * agreement).sum(1, keepdims=True), 0, 1)
    marginalized = is_free * leak**2 * (1 - explained)
    variances = np.minimum(variances + marginalized, 1)
    exchange = leak * (between @ assignment)
    even = (exchange - (1 + np.maximum(energy - marginalized, 0)) / 2) / variances + (1 - np.log(variances)) / 2
    return DependencyScores(even, (agreement + is_free * leak * explained) / variances)


def compute_null_scores(target: Features, masses: np.ndarray) -> np.ndarray:
    """Return the score of each target feature as an extra column that depends on the matched ones in its own way."""
    regression = regress_features(target, masses)
    row_count = target.marginals.row_count
    if 2 * regression.degrees_of_freedom >= row_count:
        return np.zeros(len(target.frequencies), np.float32)
    variances = regression.residual_variances * row_count / (row_count - regression.degrees_of_freedom)
    return -NULL_SHARE * np.log(np.minimum(variances, 1)) / 2


def measure_discrepancy(target: Features, source: Features, assignment: np.ndarray) -> float:
    """Return the mean squared difference between the correlations of matched features, less its sampling variance."""
    rows, columns = np.nonzero(assignment)
    is_between = ~target.layout.is_same_column[np.ix_(rows, rows)]
    if not is_between.any():
        return 0.0
    signs = assignment[rows, columns]
    mapped = target.correlations[np.ix_(rows, rows)] * np.outer(signs, signs)
    differences = (mapped - source.correlations[np.ix_(columns, columns)])[is_between]
    return float(np.mean(differences**2)) - 1 / target.marginals.row_count - 1 / source.marginals.row_count
