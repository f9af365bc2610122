"""Feature transforms: an optional descriptor, a scaler, standardization and an optional projection."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
from jaxtyping import Float

from jmeta.arrays import TINY, Array, compute_moments, compute_principal_axes, get_namespace, normalize_rows

if TYPE_CHECKING:
    from jmeta.features.prior import FeaturePrior

ROOT_SMOOTHING = 1e-4  # sqrt has no gradient at zero.
PEAK_SHARE = 0.2  # A column that rarely varies is scaled by this share of its largest deviation.
RELATIVE_RESOLUTION = 1e-6  # Smaller deviations, relative to the mean, are float32 rounding.
ABSOLUTE_RESOLUTION = 1e-17  # The square of a smaller deviation underflows float32.

type Descriptor = Callable[[Float[Array, "n ..."]], Float[Array, "n d"]]  # A pytree, such as a NamedTuple.


class AffineScaler(NamedTuple):
    """(x - origin) * gain."""

    origin: Float[Array, "#d"]
    gain: Float[Array, "#d"]

    def __call__(self, x: Float[Array, "n d"]) -> Float[Array, "n d"]:
        return (x - self.origin) * self.gain


class WhiteningScaler(NamedTuple):
    """Standardization that also shrinks the leading principal components, which a nuisance factor often dominates.

    Attributes:
        axes: Orthogonal columns. The squared length of each is the share of its component that is removed.
    """

    origin: Float[Array, "d"]
    gain: Float[Array, "d"]
    axes: Float[Array, "d components"]

    def __call__(self, x: Float[Array, "n d"]) -> Float[Array, "n d"]:
        standardized = (x - self.origin) * self.gain
        return standardized - standardized @ self.axes @ self.axes.T


class RootScaler(NamedTuple):
    """Signed square roots with unit row norm (a Hellinger embedding), for counts and intensities.

    Attributes:
        pivot: If given, the result is the unit direction from this point.
    """

    origin: Float[Array, "d"]
    pivot: Float[Array, "d"] | None = None
    smoothing: float = ROOT_SMOOTHING

    def __call__(self, x: Float[Array, "n d"]) -> Float[Array, "n d"]:
        xp = get_namespace(x, self)
        x = x - self.origin
        roots = normalize_rows(x / xp.sqrt(xp.sqrt(x * x + self.smoothing)))
        return roots if self.pivot is None else normalize_rows(roots - self.pivot)


type Scaler = AffineScaler | WhiteningScaler | RootScaler


class FeatureTransform(NamedTuple):
    """Maps canonical rows to centered features with a total variance of one."""

    descriptor: Descriptor | None
    scaler: Scaler
    mean: Float[Array, "#d"]
    gain: Float[Array, ""]
    axes: Float[Array, "d components"] | None = None

    def __call__(self, x: Float[Array, "n ..."]) -> Float[Array, "n features"]:
        return self.transform_descriptors(compute_descriptors(self.descriptor, x))

    def transform_descriptors(self, descriptors: Float[Array, "n d"]) -> Float[Array, "n features"]:
        """Apply the steps after the descriptor."""
        features = (self.scaler(descriptors) - self.mean) * self.gain
        return features if self.axes is None else features @ self.axes

    def reduce_width(self, descriptors: Float[Array, "n d"], width: int) -> "FeatureTransform":
        """Keep the `width` leading principal components, where that at least halves the number of features."""
        if len(self.mean) <= 2 * width:
            return self
        features = self._replace(axes=None).transform_descriptors(descriptors)
        return self._replace(axes=compute_principal_axes(features, np.ones(len(features), np.float32), width))


class FeatureFamily(Protocol):
    """The feature transforms for one kind of data. It is a pytree, and only `fit_target_scalers` is traced."""

    @property
    def descriptor(self) -> Descriptor | None:
        """The differentiable function from canonical rows to vectors, or None if they are vectors already."""

    @property
    def resizer(self) -> Callable[[Array], Array] | None:
        """A pytree that shrinks rows without changing their descriptors much, or None."""

    def fit_source_scalers(
        self, descriptors: Float[Array, "n d"], weights: Float[Array, "n"], min_scale: float
    ) -> Sequence[Scaler]:
        """Return the scalers among which the source model chooses. None divides a feature by less than `min_scale`."""

    def fit_target_scalers(
        self, descriptors: Float[Array, "n d"], weights: Float[Array, "n"]
    ) -> tuple[Sequence[Scaler], Float[Array, "scalers"]]:
        """Return the scalers over which the residual Gaussian process averages, and their log prior odds."""

    def select_metric(
        self,
        transforms: Sequence[FeatureTransform],
        best: FeatureTransform,
        descriptors: np.ndarray,
        groups: np.ndarray,
    ) -> FeatureTransform:
        """Return the transform in which the transport measures distances. `best` is the source model's."""

    def augment_rows(self, x: np.ndarray) -> np.ndarray | None:
        """Return a randomly perturbed copy of each row with the same label, or None if there is no such thing."""

    def get_prior_axes(self, shape: tuple[int, ...]) -> tuple[int, ...] | None:
        """Return the grid on which neighboring values of a row of this `shape` are alike, or None."""

    def smooth_descriptors(self, descriptors: np.ndarray, prior: "FeaturePrior") -> np.ndarray:
        """Apply the root of the meta-feature prior's covariance. `prior` is on the canonical rows."""


def compute_descriptors(descriptor: Descriptor | None, x: Float[Array, "n ..."]) -> Float[Array, "n d"]:
    """Return `descriptor(x)`, or `x` if `descriptor` is None."""
    return x if descriptor is None else descriptor(x)


def fit_transforms(
    descriptor: Descriptor | None,
    scalers: Sequence[Scaler],
    descriptors: Float[Array, "n d"],
    weights: Float[Array, "n"],
) -> tuple[FeatureTransform, ...]:
    """Return a transform for each scaler, standardized on the weighted rows."""
    xp = get_namespace(descriptors, weights)

    def fit_transform(scaler: Scaler) -> FeatureTransform:
        mean, variance = compute_moments(scaler(descriptors), weights)
        return FeatureTransform(descriptor, scaler, mean, xp.where(variance.sum() > TINY, variance.sum(), 1) ** -0.5)

    return tuple(map(fit_transform, scalers))


def apply_transforms(transforms: Sequence[FeatureTransform], x: Float[Array, "n ..."]) -> list[Float[Array, "n d"]]:
    """Apply transforms that share a descriptor, which is computed once."""
    descriptors = compute_descriptors(transforms[0].descriptor, x)
    return [transform.transform_descriptors(descriptors) for transform in transforms]


def compute_column_scales(x: Float[Array, "n d"], weights: Float[Array, "n"]) -> Float[Array, "d"]:
    """Return a positive scale for each column: its standard deviation, raised if it has rare large values."""
    xp = get_namespace(x, weights)
    mean, variance = compute_moments(x, weights)
    peak = (xp.abs(x - mean) * (weights[:, None] > 0)).max(0)
    varies = peak > RELATIVE_RESOLUTION * xp.abs(mean) + ABSOLUTE_RESOLUTION
    return xp.where(varies, xp.sqrt(variance + (PEAK_SHARE * peak) ** 2), 1)
