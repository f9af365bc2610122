"""The search for a one-to-one matching of columns: graduated soft assignment, then iterated linear assignment."""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from jmeta.columns import dependencies, levels
from jmeta.columns.curves import has_plausible_range, score_curves
from jmeta.columns.dependencies import DependencyScores, FeatureLayout, Features
from jmeta.columns.marginals import Marginals
from jmeta.columns.names import compare_column_names
from jmeta.columns.table import Table
from jmeta.control import balance_marginals

# Log odds.
IMPOSSIBLE_SCORE = -1e4
PINNED_SCORE = 1e3
MATCH_BONUS = 1.0  # For a match against leaving both columns unmatched.
FEW_ROWS_MATCH_BONUS = 8.0  # In addition, where too few rows remain to reject a match.
SOFT_MATCH_BONUS = 8.0
NAME_BONUS = 14.0  # Times the squared similarity of the names.
NAMED_FLIP_COST = 3.0  # Times the similarity of the names, for a falling curve.
SAME_POSITION_BONUS = 2.0  # For equal generated names, which arrays have.
MIN_ALIGNMENT_EVIDENCE = 3.0  # From which equal positions count as equal names.
CONSTANT_MISMATCH_COST = 10.0

ALIGNED_PLAUSIBLE_SHARE = 0.85  # Of the columns have a plausible range if two arrays have the same layout.
MAX_ALIGNMENT_SHIFTS = 4
FEW_ROWS = 30.0
MIN_RANK_ROWS = 50  # With fewer rows, standardized values carry more information than normal scores.
MODEL_VARIANCE = 0.005  # Added to 1 / rows, as the sides never have exactly the same distribution.
MIN_SHIFT = 0.004  # A smaller discrepancy between the correlations is ignored.
TIE_VARIANCE = 0.02  # Of the log ratio of two tie rates, beyond sampling.
NEAR_CONSTANT_TIE_RATE = 0.9  # Such a column may be constant in a sample.
SAME_CODES_SHARE = 0.9  # A column is not recoded if the source column of its name has this share of its values.
COARSER_PRIOR = 0.1  # The probability that one side was rounded.
SOFT_ROUND_COUNT = 12
HARD_ROUND_COUNT = 4
MIN_RESTART_COLUMNS = 3  # The search restarts if marginals, names and labels leave this many matches open.
RESTART_NOISE = 4.0  # The scale of the Gumbel noise on a restart's first scores.
OPTIMUM_TEMPERATURE = 4.0  # For each column in which two local optima differ.
SINKHORN_ITERATIONS = 30
MAX_MEAN_LOGIT = 30.0  # Sinkhorn's iteration converges slowly on larger logits.
CONVERGED_CHANGE = 0.05  # The soft assignment has converged if no entry changes by more.
MAX_LAG = 0.2  # The damped assignment and the regression's masses may differ from the soft assignment by this much.
REGRESSION_INTERVAL = 3  # Soft rounds between updates of the source's regression.
WIDE_COLUMN_COUNT = 128  # Wider tables stop early if the soft assignment stays diffuse.
MIN_PEAK_SHARE = 0.2
TEMPERATURE = 2.0  # The scores count each row several times, so probabilities use tempered scores.
MIN_MATCH_MASS = 1e-6  # Smaller entries of a soft assignment become zero.


class Matching(NamedTuple):
    """A match, or none, for each target column.

    Attributes:
        matches: The source column, or -1.
        signs: 1 for a rising curve and -1 for a falling one.
        level_maps: For each column that is matched level by level, the source level of each level, or -1.
        probabilities: The probability that the match, with its sign or levels, is right.
        runners_up: The next best source column, or -1.
        shift: The variance of the correlations' differences beyond sampling.
        stability: The posterior share of the search's local optima that agree with each match.
    """

    matches: np.ndarray
    signs: np.ndarray
    level_maps: dict[int, np.ndarray]
    probabilities: np.ndarray
    runners_up: np.ndarray
    shift: float = 0.0
    stability: np.ndarray | None = None


class Candidates:
    """What is known of two tables before any row is weighted: names, pins, and the pairs that may match by level.

    Args:
        target: The target's rows.
        source: The source's rows.
        pins: The source column, or -1 for none, of some target columns.
    """

    def __init__(self, target: Table, source: Table, pins: dict[int, int]) -> None:
        self.names = compare_column_names(*([column.name for column in side.columns] for side in (target, source)))
        similarity, is_same, is_same_position = self.names
        if is_same_position.any():
            similarity = np.maximum(similarity, _find_aligned_positions(target, source, is_same_position))
            self.names = self.names._replace(similarity=similarity)
        self.is_pinned = np.zeros(similarity.shape, bool)
        is_allowed = np.ones(similarity.shape, bool)
        for column, match in pins.items():
            is_allowed[column] = False
            if match >= 0:
                is_allowed[:, match] = False
                self.is_pinned[column, match] = True
        is_comparable = np.outer(target.is_discrete, source.is_discrete)
        is_comparable |= np.outer(~target.is_categorical, ~source.is_categorical)
        self.is_pinned |= is_same & is_allowed & is_comparable
        is_allowed &= ~self.is_pinned.any(0) & ~self.is_pinned.any(1, keepdims=True)
        is_allowed |= self.is_pinned
        self.priors = NAME_BONUS * similarity**2 + SAME_POSITION_BONUS * is_same_position
        self.priors = np.where(is_allowed, self.priors, IMPOSSIBLE_SCORE)

        may_recode = is_allowed.copy()
        for column, match in np.argwhere(is_same & np.outer(~target.is_categorical, ~source.is_categorical)).tolist():
            values = target.values[target.get_span(column)]
            shared_share = np.isin(values, source.values[source.get_span(match)]).mean()
            may_recode[column, match] &= shared_share < SAME_CODES_SHARE
        pairs = levels.select_level_pairs(target, source, np.maximum(similarity, self.is_pinned), may_recode)
        self.target_layout = FeatureLayout(target, np.isin(np.arange(len(target.columns)), pairs[:, 0]))
        self.source_layout = FeatureLayout(source, np.isin(np.arange(len(source.columns)), pairs[:, 1]))
        self.level_groups = levels.build_level_groups(target, source, pairs, self.target_layout, self.source_layout)


def _find_aligned_positions(target: Table, source: Table, is_same_position: np.ndarray) -> np.ndarray:
    """Mark the equal positions whose ranges agree, if they agree far more often than those of shifted positions."""
    columns, matches = np.nonzero(is_same_position & np.outer(~target.is_categorical, ~source.is_categorical))
    is_aligned = np.zeros(is_same_position.shape, bool)
    if len(columns) < 2:
        return is_aligned
    target_marginals, source_marginals = (Marginals(side, np.ones(len(side.cells))) for side in (target, source))
    is_plausible = np.array(
        [
            [
                has_plausible_range(target_marginals, source_marginals, column, match)
                for column, match in zip(columns.tolist(), np.roll(matches, shift).tolist(), strict=True)
            ]
            for shift in range(min(len(columns), MAX_ALIGNMENT_SHIFTS + 1))
        ]
    )
    chance = (is_plausible[1:].sum() + 1) / (is_plausible[1:].size + 2)
    ratios = np.where(is_plausible[0], ALIGNED_PLAUSIBLE_SHARE / chance, (1 - ALIGNED_PLAUSIBLE_SHARE) / (1 - chance))
    if chance < ALIGNED_PLAUSIBLE_SHARE and np.log(ratios).sum() >= MIN_ALIGNMENT_EVIDENCE:
        is_aligned[columns, matches] = is_plausible[0]
    return is_aligned


class _Scores(NamedTuple):
    """The evidence for every pair of columns in one round.

    Attributes:
        total: (target, source) log odds against leaving both columns unmatched.
        evidence: The same without pins.
        rising: The log odds of a rising against a falling curve.
        uses_levels: Whether the pair is better matched by level than by a curve.
        level_assignments: One for each level group.
    """

    total: np.ndarray
    evidence: np.ndarray
    rising: np.ndarray
    uses_levels: np.ndarray
    level_assignments: list[levels.LevelAssignment]


class _Optimum(NamedTuple):
    """A matching, the scores given that matching, and its approximate log posterior."""

    matching: Matching
    scores: _Scores
    objective: float


class Matcher:
    """The label-free evidence for one weighting of both sides' rows, and the search that adds labels to it.

    Args:
        candidates: The evidence that needs no weights.
        target: The target's marginals.
        source: The source's marginals.
        shift: Variance to add to that of sampling, for populations that differ.
    """

    def __init__(self, candidates: Candidates, target: Marginals, source: Marginals, shift: float = 0.0) -> None:
        self.candidates = candidates
        self.shift = shift
        self.variance = 1 / target.row_count + 1 / source.row_count + MODEL_VARIANCE + shift
        use_ranks = target.row_count >= MIN_RANK_ROWS
        self.target = Features(target, candidates.target_layout, use_ranks, self.variance)
        self.source = Features(source, candidates.source_layout, use_ranks, self.variance)
        self.curve_scores = score_curves(target, source, self.variance) + _score_ties(target, source, self.variance)
        self.curve_scores = np.maximum(self.curve_scores, IMPOSSIBLE_SCORE).astype(np.float32)
        self.curve_scores[1] -= NAMED_FLIP_COST * candidates.names.similarity
        self.level_groups = [
            levels.score_frequencies(group, self.target.frequencies, self.source.frequencies, target, self.variance)
            for group in candidates.level_groups
        ]
        self.match_bonus = MATCH_BONUS + FEW_ROWS_MATCH_BONUS / (1 + (target.row_count / FEW_ROWS) ** 2)
        self._numeric_pairs = np.ix_(self.target.layout.numeric_columns, self.source.layout.numeric_columns)
        self._value_pairs = np.s_[: self.target.layout.value_count, : self.source.layout.value_count]
        self._feature_shape = (len(self.target.frequencies), len(self.source.frequencies))

    def find_matchings(
        self, supervision: DependencyScores | None, start: Matching | None = None, restart_count: int = 0
    ) -> list[Matching]:
        """Return the best matching and its closest alternative.

        Args:
            supervision: Evidence from labels and pairs.
            start: A matching to improve, in place of the soft assignment.
            restart_count: The number of further searches from perturbed scores. They run only if the dependencies
                decide some match, as local optima are then possible.
        """
        zeros = np.zeros(self._feature_shape, np.float32)
        independent = self._combine(supervision, DependencyScores(zeros, zeros), 0)
        if start is None:
            scores, is_diffuse = self._anneal(supervision, independent, 0)
            start = self._round(scores, SOFT_MATCH_BONUS)
            if is_diffuse:
                return [self._add_probabilities(start, scores, self.match_bonus)] * 2
        optima = [self._improve(start, supervision, independent)]
        if restart_count and self._count_open_matches(start, independent) >= MIN_RESTART_COLUMNS:
            rng = np.random.default_rng(0)
            for _ in range(restart_count):
                noise = RESTART_NOISE * rng.gumbel(size=independent.total.shape).astype(np.float32)
                restart = self._round(self._anneal(supervision, independent, noise)[0], SOFT_MATCH_BONUS)
                optima.append(self._improve(restart, supervision, independent))
        optima.sort(key=lambda optimum: -optimum.objective)
        matching, scores, _ = optima[0]
        stability = _compute_stability(optima)
        if start.stability is not None:
            stability = np.where(start.matches == matching.matches, start.stability, stability)
        matching = self._add_probabilities(matching, scores, self.match_bonus)
        discrepancy = dependencies.measure_discrepancy(self.target, self.source, self._expand_matching(matching))
        matching = matching._replace(
            probabilities=np.minimum(matching.probabilities, stability),
            stability=stability,
            shift=discrepancy if discrepancy > MIN_SHIFT + 1 / self.target.marginals.row_count else 0.0,
        )
        return [matching, self._find_alternative(matching, scores)]

    def _count_open_matches(self, matching: Matching, scores: _Scores) -> int:
        """Count the matches that `scores` find less probable than not."""
        supported = self._add_probabilities(self._complete(matching.matches, scores), scores, SOFT_MATCH_BONUS)
        return int(((supported.probabilities < 0.5) & (matching.matches >= 0)).sum())

    def _improve(self, matching: Matching, supervision: DependencyScores | None, independent: _Scores) -> _Optimum:
        """Alternate scoring and linear assignment until the matching repeats, and return the best one visited."""
        visited: list[_Optimum] = []
        while len(visited) < HARD_ROUND_COUNT and not any(is_same_matching(matching, each[0]) for each in visited):
            scores = self._score_matching(matching, supervision)
            pairs = np.flatnonzero(matching.matches >= 0), matching.matches[matching.matches >= 0]
            # Each dependency is counted by both of its columns.
            objective = float((scores.evidence[pairs] + independent.evidence[pairs] + 2 * self.match_bonus).sum()) / 2
            visited.append(_Optimum(self._complete(matching.matches, scores), scores, objective))
            matching = self._round(scores, self.match_bonus)
        is_converged = is_same_matching(matching, visited[-1].matching) and len(visited) < HARD_ROUND_COUNT
        return visited[-1] if is_converged else max(visited, key=lambda optimum: optimum.objective)

    def _combine(self, supervision: DependencyScores | None, dependency: DependencyScores, weight: float) -> _Scores:
        """Add feature-level evidence to the evidence of the marginals and names."""
        even, odd = weight * dependency.even, weight * dependency.odd
        level_evidence = (even + odd) * (1 - self.source.frequencies) if self.level_groups else even
        if supervision is not None:
            even, odd, level_evidence = (
                even + supervision.even,
                odd + supervision.odd,
                level_evidence + supervision.even,
            )
        rising, falling = self.curve_scores.copy()
        rising[self._numeric_pairs] += (even + odd)[self._value_pairs]
        falling[self._numeric_pairs] += (even - odd)[self._value_pairs]
        total = np.maximum(rising, falling)
        uses_levels = np.zeros(total.shape, bool)
        assignments = []
        for group in self.level_groups:
            assignments.append(levels.assign_levels(group, levels.gather_levels(group, level_evidence)))
            pairs = tuple(group.pairs.T)
            uses_levels[pairs] = assignments[-1].scores > total[pairs]
            total[pairs] = np.maximum(total[pairs], assignments[-1].scores)
        evidence = total + self.candidates.priors
        total = np.where(self.candidates.is_pinned, PINNED_SCORE, evidence)
        return _Scores(total.astype(np.float32), evidence, rising - falling, uses_levels, assignments)

    def _anneal(
        self, supervision: DependencyScores | None, scores: _Scores, noise: np.ndarray | float
    ) -> tuple[_Scores, bool]:
        """Raise the weight of the dependencies in steps. Also return whether the assignment stayed diffuse."""
        assignment = np.zeros(self._feature_shape, np.float32)
        masses = previous = np.zeros(0)
        for index, weight in enumerate(np.linspace(0, 1 / self.variance, SOFT_ROUND_COUNT + 1)[1:].tolist()):
            soft = _balance(scores.total + SOFT_MATCH_BONUS + noise * max(1 - 2 * index / SOFT_ROUND_COUNT, 0))
            change = self._expand_soft_assignment(soft, scores) - assignment
            if index > 1 and np.abs(soft - previous).max() < CONVERGED_CHANGE and np.abs(change).max() < MAX_LAG:
                break
            previous = soft
            is_late = index == SOFT_ROUND_COUNT // 3 and max(soft.shape) > WIDE_COLUMN_COUNT
            if is_late and (soft.max(1) > 0.5).sum() < MIN_PEAK_SHARE * min(soft.shape):
                return scores, True
            assignment = assignment + (change / 2 if index else change)
            if index % REGRESSION_INTERVAL == 0 and (index == 0 or np.abs(soft.sum(0) - masses).max() > MAX_LAG):
                masses = soft.sum(0)
                regression = dependencies.regress_features(self.source, masses)
            dependency = dependencies.score_dependencies(self.target, self.source, assignment, regression, None)
            scores = self._combine(supervision, dependency, weight)
        return scores, False

    def _expand_soft_assignment(self, soft: np.ndarray, scores: _Scores) -> np.ndarray:
        """Return the expected signed map between features."""
        assignment = np.zeros((self._feature_shape[0] + 1, self._feature_shape[1] + 1), np.float32)
        assignment[self._value_pairs] = (soft * ~scores.uses_levels * np.tanh(scores.rising / 2))[self._numeric_pairs]
        for group, result in zip(self.level_groups, scores.level_assignments, strict=True):
            pairs = tuple(group.pairs.T)
            values = (soft[pairs] * scores.uses_levels[pairs])[:, None, None] * result.probabilities
            assignment[group.target_features[:, :, None], group.source_features[:, None, :]] = values
        return assignment[:-1, :-1]  # Padding indexes the last row and column.

    def _expand_matching(self, matching: Matching) -> np.ndarray:
        """Return the signed map between features."""
        target, source = self.target.layout, self.source.layout
        assignment = np.zeros(self._feature_shape, np.float32)
        rows, columns = target.value_features, source.value_features[matching.matches]
        is_curve = (matching.matches >= 0) & (rows >= 0) & (columns >= 0)
        is_curve[list(matching.level_maps)] = False
        assignment[rows[is_curve], columns[is_curve]] = matching.signs[is_curve]
        for column, level_map in matching.level_maps.items():
            mapped = np.flatnonzero(level_map >= 0)
            start = source.level_starts[matching.matches[column]]
            assignment[target.level_starts[column] + mapped, start + level_map[mapped]] = 1
        return assignment

    def _score_matching(self, matching: Matching, supervision: DependencyScores | None) -> _Scores:
        """Score every pair of columns, given the rest of `matching`."""
        assignment = self._expand_matching(matching)
        masses = [
            np.bincount(side.layout.owners, assignment.any(axis), len(side.marginals.mean)).clip(0, 1)
            for side, axis in ((self.target, 1), (self.source, 0))
        ]
        regression = dependencies.regress_features(self.source, masses[1])
        even, odd = dependencies.score_dependencies(self.target, self.source, assignment, regression, masses[1])
        even = even - dependencies.compute_null_scores(self.target, masses[0])[:, None]
        return self._combine(supervision, DependencyScores(even, odd), 1 / self.variance)

    def _round(self, scores: _Scores, bonus: float) -> Matching:
        gains = np.maximum(scores.total + bonus, 0)
        rows, columns = optimize.linear_sum_assignment(gains, maximize=True)
        matches = np.full(len(gains), -1)
        matches[rows] = np.where(gains[rows, columns] > 0, columns, -1)
        return self._complete(matches, scores)

    def _complete(self, matches: np.ndarray, scores: _Scores) -> Matching:
        """Return `matches` with their signs and level maps, and the probability of those alone."""
        rising = scores.rising[np.arange(len(matches)), matches]
        probabilities = special.expit(np.abs(rising))
        level_maps = {}
        for group, result in zip(self.level_groups, scores.level_assignments, strict=True):
            is_chosen = (matches[group.pairs[:, 0]] == group.pairs[:, 1]) & scores.uses_levels[tuple(group.pairs.T)]
            for index in np.flatnonzero(is_chosen):
                column = int(group.pairs[index, 0])
                features = group.target_features[index][group.target_features[index] >= 0]
                permutation = result.permutations[index, : len(features)]
                level_maps[column] = np.where(group.source_features[index, permutation] >= 0, permutation, -1)
                odds = result.probabilities[index, : len(features)] ** (1 / TEMPERATURE)
                certainty = odds[np.arange(len(features)), permutation] / odds.sum(1)
                probabilities[column] = self.target.frequencies[features] @ certainty
        return Matching(matches, np.where(rising < 0, -1, 1), level_maps, probabilities, np.full(len(matches), -1))

    def _compute_margins(self, matches: np.ndarray, scores: _Scores, bonus: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the score lost if a target column takes each source column, and if it takes none."""
        gains = np.pad(scores.total + bonus, (0, 1))  # Index -1 stands for no column.
        columns = np.arange(len(matches))
        holders = np.full(scores.total.shape[1], -1)
        holders[matches[matches >= 0]] = columns[matches >= 0]
        held = gains[holders, np.arange(len(holders))]
        current = gains[columns, matches]
        # The displaced column takes the vacated source column or a free one, or an unmatched column fills the vacancy.
        free_gains = gains[:, np.append(holders < 0, True)].max(1)
        substitutes = gains[np.append(matches < 0, True)].max(0)[matches]
        exchanged = np.maximum(
            gains[np.ix_(holders, matches)].T, free_gains[holders] * (holders >= 0) + substitutes[:, None]
        )
        margins = current[:, None] + held - gains[:-1, :-1] - exchanged
        margins[columns[matches >= 0], matches[matches >= 0]] = np.inf
        return margins, np.where(matches >= 0, current - substitutes, np.inf)

    def _add_probabilities(self, matching: Matching, scores: _Scores, bonus: float) -> Matching:
        margins, removal_margins = self._compute_margins(matching.matches, scores, bonus)
        all_margins = np.column_stack([margins, removal_margins + MATCH_BONUS - bonus, np.zeros(len(margins))])
        probabilities = special.softmax(-all_margins.astype(np.float64) / TEMPERATURE, axis=1)[:, -1]
        probabilities *= np.where(matching.matches < 0, 1, matching.probabilities)
        runners_up = np.where(margins.min(1) < PINNED_SCORE / 2, margins.argmin(1), -1)
        return matching._replace(probabilities=probabilities, runners_up=runners_up)

    def _find_alternative(self, matching: Matching, scores: _Scores) -> Matching:
        """Return `matching` with its closest exchange of two columns applied, if that is nearly as probable."""
        margins = self._compute_margins(matching.matches, scores, self.match_bonus)[0]
        column, match = np.unravel_index(margins.argmin(), margins.shape)
        if margins[column, match] > TEMPERATURE:
            return matching
        total = scores.total.copy()
        total[column, match] = PINNED_SCORE
        alternative = self._round(scores._replace(total=total), self.match_bonus)
        is_changed = alternative.matches != matching.matches
        return alternative._replace(
            probabilities=np.where(is_changed, np.minimum(1 - matching.probabilities, 0.5), matching.probabilities),
            runners_up=np.where(is_changed, matching.matches, matching.runners_up),
            shift=matching.shift,
        )


def _compute_stability(optima: list[_Optimum]) -> np.ndarray:
    """Return the weighted share of `optima` that agree with the first, which is the best, on each column."""
    best = optima[0].matching
    differing_weights = np.zeros(len(best.matches))
    for matching, _, objective in optima[1:]:
        differs = (matching.matches != best.matches) | (matching.signs != best.signs)
        for column in best.level_maps.keys() & matching.level_maps.keys():
            level_maps = matching.level_maps[column], best.level_maps[column]
            differs[column] = (
                matching.matches[column] != best.matches[column] or np.mean(np.not_equal(*level_maps)) > 0.5
            )
        temperature = OPTIMUM_TEMPERATURE * max(differs.sum(), 1)
        differing_weights += differs * np.exp((objective - optima[0].objective) / temperature)
    return 1 / (1 + differing_weights)


def is_same_matching(first: Matching, second: Matching) -> bool:
    """Return whether two matchings have the same columns, signs and levels."""
    return (
        np.array_equal((first.matches + 1) * first.signs, (second.matches + 1) * second.signs)
        and first.level_maps.keys() == second.level_maps.keys()
        and all(np.array_equal(level_map, second.level_maps[column]) for column, level_map in first.level_maps.items())
    )


def _score_ties(target: Marginals, source: Marginals, variance: float) -> np.ndarray:
    """Return log Bayes factors from the rate of tied values, which a monotone map keeps unless it rounds."""
    pair_counts = (target.row_counts * (target.row_counts - 1) / 2)[:, None]
    observed, expected = pair_counts * target.tie_rates[:, None] + 1, pair_counts * source.tie_rates + 1
    variances = 1 / observed + 1 / expected + TIE_VARIANCE + 2 * variance
    width = np.log(pair_counts + 1) / 2 + np.sqrt(2 * np.pi * variances)
    log_ratios = np.log(observed / expected)
    density = np.exp(-(log_ratios**2) / (2 * variances)) / np.sqrt(2 * np.pi * variances)
    rounded = COARSER_PRIOR / (1 + (log_ratios / 2) ** 2)
    is_constant = (target.spread == 0)[:, None] & (target.row_counts >= FEW_ROWS)[:, None]
    is_impossible = (
        (source.spread == 0) & (target.spread > 0)[:, None] & (target.tie_rates < NEAR_CONSTANT_TIE_RATE)[:, None]
    )
    is_impossible |= is_constant & (source.tie_rates < NEAR_CONSTANT_TIE_RATE)
    return np.log((1 - COARSER_PRIOR) * density * width + rounded) - CONSTANT_MISMATCH_COST * is_impossible


def _balance(logits: np.ndarray) -> np.ndarray:
    """Return a soft partial matching, in which every row and column has unit odds of staying unmatched."""
    peaks = logits.max(1, initial=0)
    typical_peak = np.mean(peaks[peaks < PINNED_SCORE / 2], dtype=np.float64) if peaks.min() < PINNED_SCORE / 2 else 0
    softening = max(1.0, float(typical_peak) / MAX_MEAN_LOGIT)
    odds = np.exp(np.maximum((logits - peaks[:, None]) / softening, -2 * MAX_MEAN_LOGIT), dtype=np.float64)
    slack = np.exp(-np.minimum(peaks / softening, MAX_MEAN_LOGIT), dtype=np.float64)
    scalings = balance_marginals(odds, slack, lambda _, sums: 1 / (sums + 1), SINKHORN_ITERATIONS)
    soft = odds * scalings / (odds @ scalings + slack)[:, None]
    return np.where(soft > MIN_MATCH_MASS, soft, 0).astype(np.float32)
