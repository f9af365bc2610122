"""The saved form of a column matching, and its application to canonical rows."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jmeta.arrays import Array, get_namespace

LINEAR, LOGARITHM, ROOT = range(3)  # The values of `CurveParams.input_kinds` and `CurveParams.output_kinds`.
MAX_EXPONENT = 60.0  # Keeps exp() finite in float32.
MAX_OUTPUT = 1e6  # In canonical units.
SETTLED_PROBABILITY = 0.9  # A less probable match is marked as uncertain.


class CurveParams(NamedTuple):
    """One monotone curve for each source feature.

    With x the target feature and u = max(input_gain * x + input_offset, input_floor), a curve is
    `output_gain * g⁻¹(gain * f(u) + offset) + output_offset`. The kinds select f and g from identity, log and sqrt.

    Attributes:
        features: The target feature, which is arbitrary where `is_used` is False.
        is_used: Whether a curve gives the source feature.
        zero_is_missing: Whether a canonical 0 is a missing cell. It is False if the column's mean is one of its values.
        is_conversion: Whether the curve is a known conversion between units.
        pivots: The canonical value around which `delta` changes the gain.
        steps: The sizes of the changes to the gain and the offset. They are 0 for an exact curve.
    """

    features: Int[Array, "source"]
    is_used: Bool[Array, "source"]
    zero_is_missing: Bool[Array, "source"]
    is_conversion: Bool[Array, "source"]
    input_kinds: Int[Array, "source"]
    output_kinds: Int[Array, "source"]
    input_gains: Float[Array, "source"]
    input_offsets: Float[Array, "source"]
    input_floors: Float[Array, "source"]
    gains: Float[Array, "source"]
    offsets: Float[Array, "source"]
    output_gains: Float[Array, "source"]
    output_offsets: Float[Array, "source"]
    pivots: Float[Array, "source"]
    steps: Float[Array, "2 source"]

    def get_correction(self, delta: Float[Array, "2 source"]) -> tuple[Array, Array]:
        """Return the gain and the offset that `delta` applies to the curves' results."""
        change = self.steps * delta
        return 1 + change[0], change[1] - change[0] * self.pivots

    def apply(self, delta: Float[Array, "2 source"], x: Float[Array, "n target"]) -> tuple[Array, Array]:
        """Return the mapped values, which are 0 where they are not observed, and where they are observed."""
        xp = get_namespace(x, delta, self.gains)
        x = xp.take(x, self.features, axis=1)
        u = xp.maximum(x * self.input_gains + self.input_offsets, self.input_floors)
        u = xp.where(self.input_kinds == LOGARITHM, xp.log(xp.where(self.input_kinds == LOGARITHM, u, 1)), u)
        u = xp.where(self.input_kinds == ROOT, xp.sqrt(xp.where(self.input_kinds == ROOT, u, 1)), u)
        v = u * self.gains + self.offsets
        v = xp.where(self.output_kinds == ROOT, xp.maximum(v, 0) * v, v)
        v = xp.where(self.output_kinds == LOGARITHM, xp.exp(xp.clip(v, -MAX_EXPONENT, MAX_EXPONENT)), v)
        values = xp.clip(v * self.output_gains + self.output_offsets, -MAX_OUTPUT, MAX_OUTPUT)
        is_observed = self.is_used & ((x != 0) | ~self.zero_is_missing)
        gain, offset = self.get_correction(delta)
        return xp.where(is_observed, values * gain + offset, 0), is_observed


class LevelRules(NamedTuple):
    """Rules of the form "if a target feature lies in an interval, a source column has this value".

    Attributes:
        features: The target feature that each rule tests.
        bounds: The canonical interval [lower, upper). It is empty for padding.
        zero_is_missing: Whether a canonical 0 is a missing cell, to which no rule applies.
        values: The canonical features of the source column, and 0 for all other features.
        outputs: 1 for the features of the source column.
    """

    features: Int[Array, "rules"]
    bounds: Float[Array, "2 rules"]
    zero_is_missing: Bool[Array, "rules"]
    values: Float[Array, "rules source"]
    outputs: Float[Array, "rules source"]

    def apply(self, x: Float[Array, "n target"]) -> tuple[Array, Array]:
        """Return the mapped values, which are 0 where no rule applies, and where one applies."""
        x = get_namespace(x, self.values).take(x, self.features, axis=1)
        applies = (x >= self.bounds[0]) & (x < self.bounds[1]) & ((x != 0) | ~self.zero_is_missing)
        applies = applies.astype(np.float32)
        return applies @ self.values, applies @ self.outputs > 0


class ColumnMap(NamedTuple):
    """The anchor of the `reorder` space. Columns are identified by their first feature.

    Attributes:
        curves: The maps of numeric columns.
        rules: The maps of columns that are matched level by level.
        imputation: Regression coefficients that estimate each source feature from the other matched columns.
        matches: For each target feature, the source column of its column, or -1.
        runners_up: The next best source column, or -1.
        probabilities: The probability of each entry of `matches`.
        is_matched: Whether each source feature belongs to a matched column.
        confidence: How surely the columns are matched, from 0 to 1.
    """

    curves: CurveParams
    rules: LevelRules
    imputation: Float[Array, "source source"]
    matches: Int[Array, "target"]
    runners_up: Int[Array, "target"]
    probabilities: Float[Array, "target"]
    is_matched: Bool[Array, "source"]
    confidence: Float[Array, ""]

    def apply(self, delta: Float[Array, "2 source"], x: Float[Array, "n target"]) -> Float[Array, "n source"]:
        """Map canonical target rows, and impute missing cells, unseen levels and unmatched source columns."""
        curve_values, has_curve_value = self.curves.apply(delta, x)
        rule_values, has_rule_value = self.rules.apply(x)
        values = curve_values + rule_values
        return get_namespace(values).where(has_curve_value | has_rule_value, values, values @ self.imputation)

    def get_matched_features(self) -> Bool[Array, "source"]:
        """Return whether each source feature comes from a target column, and is not only imputed."""
        return self.is_matched

    def get_confidence(self) -> Float[Array, ""]:
        """Return how surely the columns are matched: near 1 for an export, and near 0 for an unrelated table."""
        return self.confidence
