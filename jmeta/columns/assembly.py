"""Turning a matching of columns into a `ColumnMap`."""

import math
from typing import NamedTuple

import numpy as np

from jmeta.arrays import pad_array
from jmeta.columns.curves import Curve, CurveFitter, estimate_population_shift, fit_paired_curve
from jmeta.columns.mapping import LINEAR, LOGARITHM, ROOT, ColumnMap, CurveParams, LevelRules
from jmeta.columns.matcher import Matcher, Matching
from jmeta.columns.names import compare_level_names
from jmeta.columns.table import Table

MAX_STEP = 0.1  # The largest prior standard deviation of a correction, in standard deviations of the column.
LOG_FLOOR_SHARE = 0.1  # A logarithm's argument is at least about this share of the smallest one seen.
MIN_LINEAR_SHARE = 0.9  # Numeric levels are mapped by a line if it agrees with their assignment for this share of rows.
CODE_TOLERANCE = 0.25  # The half-width of a code's interval, in units of the smallest gap between codes.
MIN_MERGE_BONUS = 3.0  # A surplus target level joins a source level if their names give this many nats.
IMPUTATION_RIDGE = 0.05
MAX_IMPUTATION_INPUTS = 16
SHIFT_SCALE = 0.02  # The discrepancy of correlations at which the confidence of unnamed matches is halved.
EXACT_LEVEL_TOLERANCE = 0.1  # Of the smallest gap between the source's values.
INDICATOR_INTERVAL = (0.5, 1.5)
UNBOUNDED = float(np.finfo(np.float32).max)

# (kind, shift): a transform is the kind's function of `value + shift`.
_TRANSFORM_KINDS = {"identity": (LINEAR, 0), "log": (LOGARITHM, 0), "log1p": (LOGARITHM, 1), "sqrt": (ROOT, 0)}


class PairedRows(NamedTuple):
    """The same samples on both sides, and the weight of each."""

    target: Table
    source: Table
    weights: np.ndarray


class MapBuilder:
    """Builds the maps of one `Matcher`, and reuses the curves and imputations that its matchings share."""

    def __init__(self, matcher: Matcher) -> None:
        self.matcher = matcher
        self.target = matcher.target.marginals
        self.source = matcher.source.marginals
        self._fitter: CurveFitter | None = None
        self._curves: dict[tuple[int, int, int], Curve] = {}
        self._imputations: dict[bytes, np.ndarray] = {}

    def build_map(self, matching: Matching, pairs: PairedRows | None = None) -> ColumnMap:
        """Fit the curves and rules of `matching`."""
        target, source = self.target.table, self.source.table
        curves: dict[int, Curve] = {}
        rules: list[tuple[int, float, float, int, int]] = []
        numeric_columns = []
        probabilities = matching.probabilities.copy()
        for column in np.flatnonzero(matching.matches >= 0).tolist():
            match = int(matching.matches[column])
            if column in matching.level_maps:
                level_map = self._merge_surplus_levels(column, match, matching.level_maps[column])
                if line := self._fit_level_line(column, match, level_map):
                    curves[column] = line
                else:
                    rules += self._list_level_rules(column, match, level_map)
            elif target.is_categorical[column] or source.is_categorical[match]:
                rules += self._list_quantile_rules(column, match)
                probabilities[column] = 0.5
            else:
                numeric_columns.append(column)
        curves |= self._fit_curves(numeric_columns, matching, pairs)
        for column in numeric_columns:
            if curves[column].gain * matching.signs[column] <= 0:  # The names overruled the data, or it is constant.
                probabilities[column] = min(probabilities[column], 0.5)

        is_matched = np.isin(np.arange(len(source.columns)), matching.matches)[source.feature_columns]
        source_features = np.append(source.first_features, -1).astype(np.int32)
        similarity = self.matcher.candidates.names.similarity[np.arange(len(probabilities)), matching.matches]
        is_pinned = self.matcher.candidates.is_pinned.any(1)
        agreement = np.maximum(np.maximum(similarity, is_pinned), 1 / (1 + (matching.shift / SHIFT_SCALE) ** 2))
        column_count = min(len(target.columns), len(source.columns))
        return ColumnMap(
            self._build_curve_params(curves, matching.matches),
            self._build_rules(rules),
            self._fit_imputation(is_matched),
            source_features[matching.matches][target.feature_columns],
            source_features[matching.runners_up][target.feature_columns],
            probabilities[target.feature_columns].astype(np.float32),
            is_matched,
            np.asarray((probabilities * agreement) @ (matching.matches >= 0) / column_count, np.float32),
        )

    def _fit_curves(self, columns: list[int], matching: Matching, pairs: PairedRows | None) -> dict[int, Curve]:
        keys = [(column, int(matching.matches[column]), int(matching.signs[column])) for column in columns]
        names = self.matcher.candidates.names
        if self._fitter is None:
            named = np.array([key[:2] for key in keys if names.similarity[key[:2]] > 0.5], int).reshape(-1, 2)
            shift = estimate_population_shift(self.target, self.source, named, self.matcher.variance)
            self._fitter = CurveFitter(self.target, self.source, self.matcher.variance + shift)
        for sign in (1, -1):
            if new_keys := [key for key in keys if key[2] == sign and key not in self._curves]:
                fitted = self._fitter.fit_curves(np.array(new_keys)[:, :2], sign, names.is_same, names.similarity)
                self._curves.update(zip(new_keys, fitted, strict=True))
        curves = {key[0]: self._curves[key] for key in keys}
        if pairs is not None:
            rows = pairs.weights > 0
            for column, match, _ in keys:
                x, y = pairs.target.cells[rows, column], pairs.source.cells[rows, match]
                curves[column] = fit_paired_curve(x, y, curves[column], self.target, self.source, (column, match))
        return curves

    def _merge_surplus_levels(self, column: int, match: int, level_map: np.ndarray) -> np.ndarray:
        """Give a target level that has no source level the one with a similar name, such as "M" beside "Male"."""
        if (level_map >= 0).all():
            return level_map
        bonus = compare_level_names(self.target.table.get_level_names(column), self.source.table.get_level_names(match))
        return np.where((level_map < 0) & (bonus.max(1) >= MIN_MERGE_BONUS), bonus.argmax(1), level_map)

    def _fit_level_line(self, column: int, match: int, level_map: np.ndarray) -> Curve | None:
        """Return the line through the two most frequent levels of numeric columns, if it maps most other levels too."""
        target, source = self.target.table, self.source.table
        if target.is_categorical[column] or source.is_categorical[match]:
            return None
        x, y = target.values[target.get_span(column)], source.values[source.get_span(match)][level_map]
        frequencies = self.target.frequencies[target.get_span(column)] * (level_map >= 0)
        first, second = np.argsort(-frequencies)[:2]
        gain = (y[second] - y[first]) / (x[second] - x[first])
        offset = y[first] - gain * x[first]
        tolerance = EXACT_LEVEL_TOLERANCE * np.diff(source.values[source.get_span(match)]).min()
        is_exact = np.abs(gain * x + offset - y) < tolerance
        return Curve(float(gain), float(offset)) if frequencies @ is_exact >= MIN_LINEAR_SHARE else None

    def _get_level_interval(self, column: int, level: int) -> tuple[int, float, float]:
        """Return the target feature and the interval in the user's units that identify a level."""
        table = self.target.table
        if table.is_categorical[column]:
            return table.first_features[column] + level, *INDICATOR_INTERVAL
        values = table.values[table.get_span(column)]
        width = CODE_TOLERANCE * np.diff(values).min(initial=1.0)
        return table.first_features[column], values[level] - width, values[level] + width

    def _list_level_rules(
        self, column: int, match: int, level_map: np.ndarray
    ) -> list[tuple[int, float, float, int, int]]:
        return [
            (*self._get_level_interval(column, level), match, source_level)
            for level, source_level in enumerate(level_map.tolist())
            if source_level >= 0
        ]

    def _list_quantile_rules(self, column: int, match: int) -> list[tuple[int, float, float, int, int]]:
        """Match sorted categories with the quantile ranges of a continuous column. Only a pin asks for it."""
        table = self.target.table
        frequencies = self.target.frequencies[table.get_span(column)]
        source_shares = self.source.frequencies[self.source.table.get_span(match)].cumsum()
        level_map = np.searchsorted(source_shares[:-1], frequencies.cumsum() - frequencies / 2)
        if table.is_categorical[column]:
            return self._list_level_rules(column, match, level_map)
        values = table.values[table.get_span(column)]
        levels, starts = np.unique(level_map, return_index=True)
        edges = [-np.inf, *((values[starts[1:] - 1] + values[starts[1:]]) / 2), np.inf]
        return [
            (table.first_features[column], edges[index], edges[index + 1], match, level)
            for index, level in enumerate(levels)
        ]

    def _build_rules(self, rules: list[tuple[int, float, float, int, int]]) -> LevelRules:
        target, source = self.target.table, self.source.table
        features = np.array([rule[0] for rule in rules], np.int32)
        bounds = (np.array([rule[1:3] for rule in rules]).reshape(-1, 2).T - target.mean[features]) / target.scale
        values, outputs = np.zeros((2, len(rules), len(source.mean)), np.float32)
        for index, (*_, match, level) in enumerate(rules):
            span = source.columns[match].features
            cell = source.values[source.get_span(match)][level]
            encoded = np.arange(span.stop - span.start) == level if source.is_categorical[match] else cell
            values[index, span] = (encoded - source.mean[span]) / source.scale
            outputs[index, span] = 1
        zero_is_missing = target.zero_is_missing[target.feature_columns[features]]
        return LevelRules(
            features, bounds.clip(-UNBOUNDED, UNBOUNDED).astype(np.float32), zero_is_missing, values, outputs
        )

    def _build_curve_params(self, curves: dict[int, Curve], matches: np.ndarray) -> CurveParams:
        target, source = self.target.table, self.source.table
        width = len(source.mean)
        features, input_kinds, output_kinds = np.zeros((3, width), np.int32)
        is_used, zero_is_missing, is_conversion = np.zeros((3, width), bool)
        inputs = np.repeat([[1.0], [0.0], [-UNBOUNDED]], width, axis=1)  # Gain, offset and floor.
        lines = np.zeros((2, width))
        outputs = np.repeat([[1.0], [0.0]], width, axis=1)
        pivots, steps = np.zeros(width), np.zeros((2, width))
        step = min(MAX_STEP, math.sqrt(self.matcher.variance) / 2)
        for column, curve in curves.items():
            match = matches[column]
            feature, output = target.first_features[column], source.first_features[match]
            features[output] = feature
            is_used[output] = True
            zero_is_missing[output] = target.zero_is_missing[column]
            is_conversion[output] = curve.is_conversion
            input_kinds[output], input_shift = _TRANSFORM_KINDS[curve.target_transform]
            output_kinds[output], output_shift = _TRANSFORM_KINDS[curve.source_transform]

            # Linear sides are folded into the line in float64, so that large means lose no precision.
            gain, offset = curve.gain, curve.offset
            if input_kinds[output] == LINEAR:
                gain, offset = gain * target.scale, offset + gain * target.mean[feature]
            else:
                smallest = target.values[target.offsets[column]] + input_shift
                floor = (
                    10 ** math.floor(math.log10(LOG_FLOOR_SHARE * smallest)) if input_kinds[output] == LOGARITHM else 0
                )
                inputs[:, output] = target.scale, target.mean[feature] + input_shift, floor
            if output_kinds[output] == LINEAR:
                gain, offset = gain / source.scale, (offset - source.mean[output]) / source.scale
            else:
                outputs[:, output] = 1 / source.scale, -(source.mean[output] + output_shift) / source.scale
            lines[:, output] = gain, offset

            spread = self.source.spread[match]
            if curve.free_count == 2:
                steps[:, output] = step, step * spread / source.scale
            elif curve.free_count == 1 and spread > 0:
                pivots[output] = -source.mean[output] / source.scale
                steps[0, output] = step * spread / math.hypot(spread, source.mean[output])
        numbers = (array.astype(np.float32) for array in (*inputs, *lines, *outputs, pivots, steps))
        return CurveParams(features, is_used, zero_is_missing, is_conversion, input_kinds, output_kinds, *numbers)

    def _fit_imputation(self, is_matched: np.ndarray) -> np.ndarray:
        if (key := is_matched.tobytes()) not in self._imputations:
            self._imputations[key] = fit_imputation(self.source.table, is_matched)
        return self._imputations[key]


def fit_imputation(source: Table, is_matched: np.ndarray) -> np.ndarray:
    """Return a sparse (inputs, outputs) matrix of ridge regressions of each feature on the other matched columns."""
    correlations, spreads = source.feature_correlations
    width = len(spreads)
    is_input = is_matched & (spreads > 0) & np.not_equal.outer(source.feature_columns, source.feature_columns)
    inputs = np.argsort(-np.abs(correlations) * is_input - is_input, axis=1)[:, :MAX_IMPUTATION_INPUTS]
    mask = np.take_along_axis(is_input, inputs, 1)
    gram = correlations[inputs[:, :, None], inputs[:, None, :]] * mask[:, :, None] * mask[:, None, :]
    ridge = (IMPUTATION_RIDGE + inputs.shape[1] / len(source.x)) * np.eye(inputs.shape[1])
    targets = np.take_along_axis(correlations, inputs, 1) * mask
    coefficients = np.zeros((width, width))
    np.put_along_axis(coefficients, inputs, np.linalg.solve(gram + ridge, targets[:, :, None])[:, :, 0], 1)
    return (coefficients.T * spreads / np.where(spreads > 0, spreads, 1)[:, None]).astype(np.float32)


def pad_rules(column_map: ColumnMap, rule_count: int) -> ColumnMap:
    """Extend the rules with empty ones, so that maps can be stacked."""
    padded = (
        pad_array(array, rule_count, axis=1 if name == "bounds" else 0)
        for name, array in column_map.rules._asdict().items()
    )
    return column_map._replace(rules=LevelRules(*padded))
