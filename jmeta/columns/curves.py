"""Monotone maps between numeric columns: their evidence for every pair of columns, and their fit for one pair."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jmeta.columns import units
from jmeta.columns.marginals import INVERSES, TRANSFORMS, Marginals
from jmeta.columns.table import LATTICE_TOLERANCE, TINY_FLOAT64, Lattice, Table

MIN_QUANTILE_ROWS = 30  # With fewer rows, maps are affine and fitted on moments.
UNRELATED_MISFIT = 6e-3  # The typical misfit of two unrelated columns after an affine map.
NORMAL_VARIANCE = 0.18  # The weighted variance of a normal column's quantiles. That of a sparse column is smaller.
SHAPE_WEIGHT = 4.0  # Nats for each factor of e in the misfit.
CONSTRAINT_WEIGHT = 2.0  # Nats for each unit of relative misfit that fixing a gain or offset adds.
PRIOR_WIDTH = 2.0  # Of a free gain or offset, in standard errors of one row.
FLIP_COST = 4.5  # This cost and those below are negative log priors.
CURVE_COST = 4.0
EXACT_CURVE_COST = 1.0  # In addition, for a curve with no free parameter.
SUGGESTED_CONVERSION_COST = 0.0
UNSUGGESTED_CONVERSION_COST = 2.0
LATTICE_BONUS = 6.0  # For the gain that maps a non-decimal lattice onto the other column's lattice.
RESOLUTION_COST = 4.0  # For leaving a column unchanged although the spacing of its values differs.
POWER_OF_TEN_COST = 1.5
SIMILAR_NAME_BONUS = 2.0  # For leaving a column unchanged.
MAX_UNSUGGESTED_GAIN_ERROR = 0.01  # A conversion that no name suggests needs a gain that is this precise.
EXACT_GAIN_TOLERANCE = 2e-3  # Relative. A lattice's gain that is this close to a known conversion is that conversion.
OFFSET_TOLERANCE = 0.02  # In lattice steps.
MAX_RECODED_VALUE_COUNT = 5  # Up to this many distinct values, a column of the same name must have the same values.
PLAUSIBLE_SHIFT = 2.5  # The largest difference of means between two populations, in source standard deviations.
PLAUSIBLE_OVERSHOOT = 0.1  # Of the mean beyond the source's range, in the same units.
PLAUSIBLE_SPREAD_RATIO = 3.5
MAX_GAIN_DISAGREEMENT = 4.0  # The factor between a gain from quantiles and the ratio of standard deviations.
MIN_PAIR_COUNT = 3
PAIR_PARAMETER_COST = 2.5
PAIR_TOLERANCE = 1e-3  # Smaller residuals of pairs, in standard deviations, are rounding error.
SHIFT_QUANTILE = 0.4  # Of the columns' misfits, from which a population shift is estimated.
SHIFT_SCALE = 4.0  # Times that quantile.
DECIMAL_TOLERANCE = 1e-4
STEP_TOLERANCE = 1e-3  # Relative to the source's step.
PHASE_TOLERANCE = 0.05  # In steps.

# (target transform, source transform, gains that need no offset). A map solves source(s) = gain * target(t) + offset.
_LOG_BASES = (1.0, math.log(10), math.log(2))
FAMILIES = (
    ("identity", "identity", ()),
    ("identity", "log", _LOG_BASES),
    ("identity", "log1p", _LOG_BASES),
    ("identity", "sqrt", (1.0,)),
    ("log", "identity", tuple(1 / base for base in _LOG_BASES)),
    ("log1p", "identity", tuple(1 / base for base in _LOG_BASES)),
    ("sqrt", "identity", (1.0,)),
    ("log", "log", ()),
)


class Curve(NamedTuple):
    """The map `source_transform(s) = gain * target_transform(t) + offset`, in the user's units.

    Attributes:
        free_count: 2 if gain and offset are estimates, 1 if only the gain is, and 0 if refinement must keep both.
        is_conversion: Whether the map is a known conversion between units.
    """

    gain: float = 1.0
    offset: float = 0.0
    target_transform: str = "identity"
    source_transform: str = "identity"
    free_count: int = 0
    is_conversion: bool = False


class _Moments(NamedTuple):
    """Weighted moments of the target's quantiles x and the source's quantiles y. Second moments are centered."""

    total: np.ndarray
    mean_x: np.ndarray
    mean_y: np.ndarray
    xx: np.ndarray
    xy: np.ndarray
    yy: np.ndarray

    def fit_gain(self) -> np.ndarray:
        """Return the ratio of spreads which, unlike the least-squares gain, does not shrink for a poor fit."""
        return _compute_root_ratio(self.yy, self.xx)

    def fit_proportional_gain(self) -> np.ndarray:
        return _compute_root_ratio(self.yy + self.total * self.mean_y**2, self.xx + self.total * self.mean_x**2)

    def compute_misfit(self, gain: np.ndarray | float, offset: float | None = None) -> np.ndarray:
        """Return the weighted squared residual. An offset of None is the best one."""
        misfit = self.yy + gain * (gain * self.xx - 2 * self.xy)
        return misfit if offset is None else misfit + self.total * (self.mean_y - gain * self.mean_x - offset) ** 2


def _compute_root_ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Return sqrt(numerator / denominator), and 0 for the denominator of a constant column."""
    return (numerator * (denominator > 0) / (denominator + (denominator <= 0))) ** 0.5


def _compute_moments(
    target: Marginals, source: Marginals, transforms: tuple[str, str], sign: int, pairs: np.ndarray | None = None
) -> _Moments:
    """Return moments for all (target, source) columns, or for the rows of `pairs`. A sign of -1 negates x."""
    x = sign * target.compute_quantiles(transforms[0])[:, ::sign]
    y, weights = source.compute_quantiles(transforms[1]), source.compute_quantile_weights(transforms[1])
    if pairs is not None:
        x, y, weights = x[pairs[:, 0]], y[pairs[:, 1]], weights[pairs[:, 1]]
    contract = np.vecdot if pairs is not None else lambda left, right: left @ right.T
    total = weights.sum(1)
    mean_y = y[:, 0] + np.vecdot(y - y[:, :1], weights) / total
    center = x[:, x.shape[1] // 2, None]  # A constant column then has exactly no variance.
    x, y = x - center, y - mean_y[:, None]
    mean_x = contract(x, weights) / total
    xx = np.maximum(contract(x * x, weights) - total * mean_x**2, 0)
    mean_x = mean_x + (center if pairs is None else center[:, 0])
    return _Moments(total, mean_x, mean_y, xx, contract(x, weights * y), np.vecdot(y * y, weights))


def _list_families(target: Marginals, sign: int) -> Iterator[tuple[tuple[str, str], tuple[float, ...], float]]:
    """Yield the transforms, exact gains and cost of each family that is considered for `sign`."""
    for index, (target_transform, source_transform, gains) in enumerate(FAMILIES):
        if index == 0 or (target.row_count >= MIN_QUANTILE_ROWS and (sign > 0 or target_transform == source_transform)):
            yield (target_transform, source_transform), gains, (CURVE_COST if index else 0) + FLIP_COST * (sign < 0)


def score_curves(target: Marginals, source: Marginals, variance: float) -> np.ndarray:
    """Return (2, target, source) log Bayes factors for a rising and for a falling map, from the marginals alone.

    Args:
        target: The target's marginals.
        source: The source's marginals.
        variance: The reciprocal of the effective number of rows.
    """
    noise = variance / 4 / np.maximum(target.observed_shares, 1 / target.row_count)[:, None]
    occam_factor = np.log(PRIOR_WIDTH / np.sqrt(4 * noise))
    scores = np.full((2, len(target.mean), len(source.mean)), -np.inf)
    for score, sign in zip(scores, (1, -1), strict=True):
        for transforms, exact_gains, cost in _list_families(target, sign):
            is_valid = np.outer(target.supports_transform(transforms[0]), source.supports_transform(transforms[1]))
            if not is_valid.any():
                continue
            moments = _compute_moments(target, source, transforms, sign)
            misfit = np.maximum(moments.compute_misfit(moments.fit_gain()), 0)
            constraints: list[Any] = [(gain, 2 * occam_factor - EXACT_CURVE_COST) for gain in exact_gains[:2]]
            if cost == 0:
                constraints = [(1.0, 2 * occam_factor), (moments.fit_proportional_gain(), occam_factor)]
            bonus = np.zeros_like(misfit)
            for gain, reward in constraints:
                excess = np.maximum(moments.compute_misfit(gain, 0.0) - misfit, 0) / (misfit + noise)
                bonus = np.maximum(bonus, reward - CONSTRAINT_WEIGHT * excess)
            shape = SHAPE_WEIGHT * np.log((UNRELATED_MISFIT + noise) / (misfit + noise))
            np.maximum(score, shape + bonus - cost, out=score, where=is_valid)
    return scores


def estimate_population_shift(target: Marginals, source: Marginals, pairs: np.ndarray, variance: float) -> float:
    """Return the variance that the marginals of the columns in `pairs` show beyond sampling, if they look unchanged."""
    pairs = pairs[[has_plausible_range(target, source, *pair) for pair in pairs] or slice(0)]
    pairs = pairs[[not _has_other_resolution(target.table, source.table, *pair) for pair in pairs] or slice(0)]
    if len(pairs) < 2:
        return 0.0
    misfits = _compute_moments(target, source, ("identity", "identity"), 1, pairs).compute_misfit(1.0, 0.0)
    return max(SHIFT_SCALE * float(np.quantile(misfits, SHIFT_QUANTILE)) - 2 * variance, 0.0)


def has_plausible_range(target: Marginals, source: Marginals, column: int, match: int, curve: Curve = Curve()) -> bool:  # noqa: B008
    """Return whether the two columns could be one quantity in two populations, after the affine `curve`."""
    spread, expected_spread = abs(curve.gain) * target.spread[column], source.spread[match]
    mean = curve.gain * target.mean[column] + curve.offset
    values = source.table.values[source.table.get_span(match)]
    shift = abs(mean - source.mean[match])
    sampling_error = 1 + 2 / target.row_counts[column]
    limit = PLAUSIBLE_SPREAD_RATIO * sampling_error
    is_narrow = spread * limit < expected_spread and (spread > 0 or target.row_count >= MIN_QUANTILE_ROWS)
    is_far = shift > PLAUSIBLE_SHIFT * expected_spread * sampling_error
    is_far |= max(values[0] - mean, mean - values[-1]) > PLAUSIBLE_OVERSHOOT * expected_spread
    return not (is_narrow or is_far or spread > limit * expected_spread)


def _is_decimal(step: float) -> bool:
    """Return whether `step` can result from rounding alone: it is 1, 2 or 5 times a power of ten."""
    mantissa = step / 10 ** math.floor(math.log10(step) + DECIMAL_TOLERANCE)
    return any(abs(mantissa / digit - 1) < DECIMAL_TOLERANCE for digit in (1, 2, 5))


def _has_other_resolution(target: Table, source: Table, column: int, match: int) -> bool:
    """Return whether the spacing of the values shows that the target column was converted."""
    target_lattice, source_lattice = target.find_lattice(column), source.find_lattice(match)
    if target.is_integer[column] and source.is_integer[match] and target.value_counts[column] > 2:
        return False
    if not (target_lattice.step and source_lattice.step):
        if not source_lattice.step:
            return bool(source.is_integer[match] and not target.is_integer[column])
        positions = (target.values[target.get_span(column)] - source_lattice.origin) / source_lattice.step
        return bool(np.mean(np.abs(positions - positions.round()) < LATTICE_TOLERANCE) < 0.5)
    if abs(target_lattice.step / source_lattice.step - 1) < STEP_TOLERANCE:
        phase = (target_lattice.origin - source_lattice.origin) / source_lattice.step
        return abs(phase - round(phase)) > PHASE_TOLERANCE
    return not (_is_decimal(target_lattice.step) and _is_decimal(source_lattice.step))


class CurveFitter:
    """Selects the most probable curve for matched numeric columns.

    Args:
        target: The target's marginals.
        source: The source's marginals.
        variance: The reciprocal of the effective number of rows, including any population shift.
    """

    def __init__(self, target: Marginals, source: Marginals, variance: float) -> None:
        self.target = target
        self.source = source
        self.variance = variance

    def fit_curves(self, pairs: np.ndarray, sign: int, is_same: np.ndarray, similarity: np.ndarray) -> list[Curve]:
        """Return a curve for each (target, source) row of `pairs`, given the comparison of all names."""
        families = []
        for transforms, exact_gains, cost in _list_families(self.target, sign):
            is_valid = self.target.supports_transform(transforms[0])[pairs[:, 0]]
            is_valid &= self.source.supports_transform(transforms[1])[pairs[:, 1]]
            moments = np.transpose(_compute_moments(self.target, self.source, transforms, sign, pairs))
            families.append((transforms, exact_gains, cost, is_valid, moments))
        curves = []
        for index, (column, match) in enumerate(pairs.tolist()):
            curve = self._find_stated_curve(column, match, is_same[column, match])
            if curve is None:
                candidates = []
                for transforms, exact_gains, cost, is_valid, moments in families:
                    if is_valid[index]:
                        fit = _Moments(*moments[index].tolist())
                        options = self._list_curves(fit, transforms, exact_gains, sign, column, match)
                        candidates += self._score_candidates(fit, options, sign, cost, similarity[column, match])
                curve = self._resolve_conversion(max(candidates, key=lambda pair: pair[0])[1], column, match)
            curves.append(curve)
        return curves

    def _get_names(self, column: int, match: int) -> tuple[str, str]:
        return self.target.table.columns[column].name, self.source.table.columns[match].name

    def _find_stated_curve(self, column: int, match: int, is_same: bool) -> Curve | None:
        """Return the curve that the names settle, if the values do not contradict it."""
        names = self._get_names(column, match)
        if conversion := units.find_stated_conversion(*names):
            curve = Curve(conversion.gain, conversion.offset, is_conversion=True)
            return curve if has_plausible_range(self.target, self.source, column, match, curve) else None
        if not is_same or not has_plausible_range(self.target, self.source, column, match):
            return None
        tables = self.target.table, self.source.table
        if tables[0].value_counts[column] == tables[1].value_counts[match] <= MAX_RECODED_VALUE_COUNT:
            values = tables[0].values[tables[0].get_span(column)], tables[1].values[tables[1].get_span(match)]
            if tables[1].is_discrete[match] and not np.allclose(*values):
                return None  # The same number of codes with other values, such as 1 and 2 for 0 and 1.
        return None if _has_other_resolution(*tables, column, match) else Curve()

    def _list_curves(
        self,
        moments: _Moments,
        transforms: tuple[str, str],
        exact_gains: tuple[float, ...],
        sign: int,
        column: int,
        match: int,
    ) -> Iterator[tuple[Curve, int, float]]:
        """Yield candidates, each with its number of fixed parameters and its log prior. The first is unconstrained."""
        gain = float(moments.fit_gain())
        yield Curve(sign * gain, moments.mean_y - gain * moments.mean_x, *transforms), 0, 0.0
        if transforms == ("identity", "identity"):
            yield from self._list_lines(moments, sign, column, match)
        elif transforms == ("log", "log") and sign < 0:
            yield Curve(-1.0, moments.mean_y - moments.mean_x, *transforms), 1, FLIP_COST
        for gain in exact_gains:
            yield Curve(gain, 0.0, *transforms), 2, -EXACT_CURVE_COST

    def _list_lines(self, moments: _Moments, sign: int, column: int, match: int) -> Iterator[tuple[Curve, int, float]]:
        target, source = self.target, self.source
        gain = float(moments.fit_gain())
        offset = moments.mean_y - gain * moments.mean_x
        spread_ratio = source.spread[match] / target.spread[column] if target.spread[column] else 0.0
        # The quantiles exclude the tails, and with them most of the variation of a nearly constant column.
        is_consistent = spread_ratio / MAX_GAIN_DISAGREEMENT < gain < spread_ratio * MAX_GAIN_DISAGREEMENT
        if target.row_counts[column] < MIN_QUANTILE_ROWS or not is_consistent:
            gain = spread_ratio
            offset = source.mean[match] - sign * gain * target.mean[column]
        yield Curve(sign * gain, offset, free_count=2), -1, 0.0

        lattices = target.table.find_lattice(column), source.table.find_lattice(match)
        is_converted = _has_other_resolution(target.table, source.table, column, match)
        if lattices[0].step and lattices[1].step:
            is_decimal = _is_decimal(lattices[0].step) and _is_decimal(lattices[1].step)
            is_binary = target.table.value_counts[column] == source.table.value_counts[match] == 2
            bonus = LATTICE_BONUS if is_binary or not is_decimal else -EXACT_CURVE_COST
            yield from ((curve, count, bonus) for curve, count in _list_lattice_lines(moments, sign, *lattices))
        if sign < 0:
            return
        yield Curve(), 2, -RESOLUTION_COST * is_converted
        if moments.mean_x * moments.mean_y > 0 and (is_consistent or target.row_count < MIN_QUANTILE_ROWS):
            yield Curve(float(moments.fit_proportional_gain()), free_count=1), 1, 0.0
        if gain > 0 and target.row_count >= MIN_QUANTILE_ROWS and (exponent := round(math.log10(gain))):
            yield Curve(10.0**exponent), 2, -POWER_OF_TEN_COST - RESOLUTION_COST * is_converted
        relative_spread = target.spread[column] / (abs(target.mean[column]) + target.spread[column] + TINY_FLOAT64)
        is_precise = relative_spread * math.sqrt(self.variance) < MAX_UNSUGGESTED_GAIN_ERROR
        is_precise &= target.row_count >= MIN_QUANTILE_ROWS
        for conversion, _, is_suggested in units.list_known_conversions(*self._get_names(column, match)):
            is_close = 1 / PLAUSIBLE_SPREAD_RATIO < gain / conversion.gain < PLAUSIBLE_SPREAD_RATIO
            if (is_suggested or is_precise) and is_close:
                curve = Curve(conversion.gain, conversion.offset, is_conversion=True)
                yield curve, 2, -(SUGGESTED_CONVERSION_COST if is_suggested else UNSUGGESTED_CONVERSION_COST)

    def _score_candidates(
        self, moments: _Moments, options: Iterator[tuple[Curve, int, float]], sign: int, cost: float, similarity: float
    ) -> list[tuple[float, Curve]]:
        """Return the log posterior of each option. A fixed count of -1 marks a substitute for the first option."""
        noise = self.variance / 4
        occam_factor = math.log(PRIOR_WIDTH / math.sqrt(self.variance))
        free_gain = float(moments.fit_gain())
        misfit = max(float(moments.compute_misfit(free_gain)), 0)
        gain_information = math.log(min(moments.yy / NORMAL_VARIANCE, 1) + self.variance) / 2
        shape = -SHAPE_WEIGHT * math.log(misfit + noise) - cost
        candidates: list[tuple[float, Curve]] = []
        for curve, fixed_count, log_prior in options:
            if fixed_count < 0 or not candidates:
                candidates = [(shape, curve)]
                continue
            excess = max(float(moments.compute_misfit(sign * curve.gain, curve.offset)) - misfit, 0)
            # The misfit of a gain that is far too small is bounded, but its error is not.
            if curve.gain and free_gain and self.target.row_count >= MIN_QUANTILE_ROWS:
                excess = max(excess, moments.yy * math.log(abs(curve.gain / free_gain)) ** 2)
            excess /= misfit + noise
            log_prior += (fixed_count == 2) * gain_information
            log_prior += SIMILAR_NAME_BONUS * similarity * (curve == Curve())
            candidates.append((shape + fixed_count * occam_factor + log_prior - CONSTRAINT_WEIGHT * excess, curve))
        return candidates

    def _resolve_conversion(self, curve: Curve, column: int, match: int) -> Curve:
        """Replace a line that is fixed, and close to a known conversion, by the exact conversion."""
        if curve.free_count or curve.target_transform != "identity" or curve.source_transform != "identity":
            return curve
        known = units.find_known_conversion(*self._get_names(column, match), curve.gain, curve.offset)
        exact = known and units.compute_conversion(known[0].from_unit, known[0].to_unit, known[1])
        if exact and (curve.is_conversion or math.isclose(exact.gain, curve.gain, rel_tol=EXACT_GAIN_TOLERANCE)):
            return Curve(exact.gain, exact.offset, is_conversion=True)
        return curve._replace(is_conversion=False)


def _list_lattice_lines(moments: _Moments, sign: int, target: Lattice, source: Lattice) -> Iterator[tuple[Curve, int]]:
    """Yield lines that map one lattice onto the other, each with its number of fixed parameters."""
    gain = float(f"{source.step / target.step:.6g}")
    aligned_offset = source.origin - sign * gain * target.origin
    shift = (moments.mean_y - gain * moments.mean_x - aligned_offset) / source.step
    offset = aligned_offset + round(shift) * source.step
    yield Curve(sign * gain, offset if abs(offset) > OFFSET_TOLERANCE * source.step else 0.0), 1
    phase = aligned_offset / source.step
    if abs(phase - round(phase)) < OFFSET_TOLERANCE:
        yield Curve(sign * gain), 2


def fit_paired_curve(
    x: np.ndarray, y: np.ndarray, prior: Curve, target: Marginals, source: Marginals, pair: tuple[int, int]
) -> Curve:
    """Return the least-squares curve from the paired values `x` to `y`, or `prior` if it explains them as well."""
    is_observed = ~np.isnan(x + y)
    x, y = x[is_observed], y[is_observed]
    if len(np.unique(x)) < MIN_PAIR_COUNT or np.ptp(y) == 0:
        return prior
    floor = (PAIR_TOLERANCE * source.spread[pair[1]]) ** 2

    def score_curve(curve: Curve, cost: float) -> tuple[float, Curve]:
        with np.errstate(all="ignore"):
            mapped = INVERSES[curve.source_transform](curve.gain * TRANSFORMS[curve.target_transform](x) + curve.offset)
            error = np.nan_to_num(np.mean((mapped - y) ** 2), nan=np.inf)
        return (len(x) - 1) / 2 * math.log(error + floor + TINY_FLOAT64) + cost, curve

    parameter_cost = 2 * PAIR_PARAMETER_COST
    candidates = [score_curve(prior, parameter_cost * (prior.free_count > 0)), score_curve(Curve(), 0.0)]
    for index, (target_transform, source_transform, _) in enumerate(FAMILIES):
        if (
            target.supports_transform(target_transform)[pair[0]]
            and source.supports_transform(source_transform)[pair[1]]
        ):
            with np.errstate(all="ignore"):
                u, v = TRANSFORMS[target_transform](x), TRANSFORMS[source_transform](y)
            if np.isfinite(u + v).all():
                gain = float(np.cov(u, v)[0, 1] / u.var(ddof=1))
                curve = Curve(gain, float(v.mean() - gain * u.mean()), target_transform, source_transform)
                candidates.append(score_curve(curve, parameter_cost + (CURVE_COST if index else 0)))
    return min(candidates, key=lambda candidate: candidate[0])[1]
