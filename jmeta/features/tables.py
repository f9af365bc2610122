"""Feature transforms for rows that are vectors."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float

from jmeta.arrays import TINY, Array, compute_principal_axes, get_namespace, normalize
from jmeta.features.aggregation import GROUP_SIZE
from jmeta.features.base import (
    AffineScaler,
    FeatureTransform,
    RootScaler,
    Scaler,
    WhiteningScaler,
    compute_column_scales,
)

if TYPE_CHECKING:
    from jmeta.features.prior import FeaturePrior

WHITENED_AXIS_COUNT = 8
WHITENING_LOG_PRIOR = 1.0
ROOT_LOG_PRIOR = 2.0
PATTERN_LOG_PRIOR = 6.0
HALF_PRIOR_WIDTH = 16  # A row's direction says little in few columns, so the priors are halved at this width.
TAIL_DIVISOR = 20  # The range of a column runs from its 1/20 to its 19/20 quantile.
SIGN_CHANGE_MARGIN = 0.1  # A column changes sign if zero lies this share of its range inside it.
SIGN_CHANGE_PENALTY = 6.0
MIN_PATTERN_PLAUSIBILITY = -0.5
MIN_EFFECTIVE_COLUMN_SHARE = 0.25  # With variance in fewer columns than this, the units are taken to differ.


class TableFeatures(NamedTuple):
    """A `FeatureFamily` whose transforms are the given, standardized and square-rooted columns.

    A target's standardized columns are also partly whitened.

    Attributes:
        relative_means: Each column's mean in canonical units, less the median one, or None if they are all equal.
    """

    relative_means: Float[Array, "d"] | None

    @property
    def descriptor(self) -> None:
        return None

    @property
    def resizer(self) -> None:
        return None

    def fit_source_scalers(
        self, descriptors: Float[Array, "n d"], weights: Float[Array, "n"], min_scale: float = 0
    ) -> tuple[AffineScaler, AffineScaler, RootScaler]:
        xp = get_namespace(descriptors, weights)
        mean = normalize(weights) @ descriptors
        scales = xp.maximum(compute_column_scales(descriptors, weights), min_scale)
        minimum = xp.where(weights[:, None] > 0, descriptors, np.inf).min(0)
        return AffineScaler(mean, xp.ones_like(mean)), AffineScaler(mean, 1 / scales), RootScaler(minimum)

    def fit_target_scalers(
        self, descriptors: Float[Array, "n d"], weights: Float[Array, "n"]
    ) -> tuple[Sequence[Scaler], Float[Array, "scalers"]]:
        xp = get_namespace(descriptors, weights)
        pattern, plausibility = self._fit_pattern_scaler(descriptors, weights)
        width = descriptors.shape[1]
        log_prior = xp.asarray([0, WHITENING_LOG_PRIOR, ROOT_LOG_PRIOR, PATTERN_LOG_PRIOR * plausibility], np.float32)
        given, standardized, roots = self.fit_source_scalers(descriptors, weights)
        whitened = _fit_whitening_scaler(standardized, descriptors, weights)
        return (given, whitened, roots, pattern), log_prior * width / (width + HALF_PRIOR_WIDTH)

    def select_metric(
        self,
        transforms: Sequence[FeatureTransform],
        best: FeatureTransform,
        descriptors: np.ndarray,
        groups: np.ndarray,
    ) -> FeatureTransform:
        """Choose the given or the standardized columns. Roots would reward a map for undoing them."""

        def compute_between_group_variance(transform: FeatureTransform) -> float:
            return normalize(groups.sum(0)) @ ((normalize(groups.T) @ transform(descriptors)) ** 2).sum(1)

        variance = descriptors.var(0)
        effective_column_count = variance.sum() ** 2 / ((variance**2).sum() + TINY)
        if effective_column_count < MIN_EFFECTIVE_COLUMN_SHARE * np.count_nonzero(variance):
            return transforms[1]
        return max(transforms[1], transforms[0], key=compute_between_group_variance)

    def augment_rows(self, x: np.ndarray) -> None:
        return None

    def get_prior_axes(self, shape: tuple[int, ...]) -> None:
        return None

    def smooth_descriptors(self, descriptors: np.ndarray, prior: "FeaturePrior") -> np.ndarray:
        return prior.smooth(descriptors)

    def _fit_pattern_scaler(
        self, x: Float[Array, "n d"], weights: Float[Array, "n"]
    ) -> tuple[RootScaler, Float[Array, ""]]:
        """Return a scaler that ignores a row's overall intensity, and how far the columns look like intensities."""
        xp = get_namespace(x, weights)
        means = 0 if self.relative_means is None else self.relative_means
        ordered = xp.sort(xp.where(weights[:, None] > 0, x, np.inf), axis=0)
        last = (weights > 0).sum() - 1
        low, high = ordered[last // TAIL_DIVISOR], ordered[last - last // TAIL_DIVISOR]
        mean = normalize(weights) @ x
        # Intensities are dense near zero, so the columns' dense ends locate it even after an offset.
        zero = xp.median(xp.where(mean - low <= high - mean, low, high) + means) - means
        changes_sign = xp.minimum(zero - low, high - zero) > SIGN_CHANGE_MARGIN * (high - low)
        penalty = SIGN_CHANGE_PENALTY * normalize(xp.sqrt(high - low)) @ changes_sign
        pivot = normalize(weights) @ RootScaler(zero)(x)
        return RootScaler(zero, pivot), xp.maximum(1 - penalty, MIN_PATTERN_PLAUSIBILITY)


def _fit_whitening_scaler(scaler: AffineScaler, x: Float[Array, "n d"], weights: Float[Array, "n"]) -> WhiteningScaler:
    """Whiten the leading components of `scaler(x)`, with a ridge of the mean variance of all components."""
    xp, standardized = get_namespace(x, weights), scaler(x)
    row_count = weights.clip(max=1).sum()  # Replicates count once.
    weights = normalize(weights)
    axes = compute_principal_axes(standardized, weights, WHITENED_AXIS_COUNT)
    ridge = weights @ (standardized**2).sum(1) / xp.clip(row_count, 1, x.shape[1]) + TINY
    removed_shares = 1 - xp.sqrt(ridge / (weights @ (standardized @ axes) ** 2 + ridge))
    # As many axes as rows would disclose the rows in a model file.
    is_used = GROUP_SIZE * np.arange(1, WHITENED_AXIS_COUNT + 1) <= row_count
    return WhiteningScaler(scaler.origin, scaler.gain, axes * xp.sqrt(removed_shares) * is_used)
