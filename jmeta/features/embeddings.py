"""Feature transforms for the vectors of a pretrained model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float

from jmeta.arrays import Array, get_namespace, normalize
from jmeta.features.base import AffineScaler, FeatureTransform, Scaler

if TYPE_CHECKING:
    from jmeta.features.prior import FeaturePrior


class EmbeddingFeatures(NamedTuple):
    """A `FeatureFamily` that only centers: the model was trained for its own distances, and its axes are arbitrary."""

    @property
    def descriptor(self) -> None:
        return None

    @property
    def resizer(self) -> None:
        return None

    def fit_source_scalers(
        self, descriptors: Float[Array, "n d"], weights: Float[Array, "n"], min_scale: float = 0
    ) -> Sequence[Scaler]:
        mean = normalize(weights) @ descriptors
        return (AffineScaler(mean, get_namespace(mean).ones_like(mean)),)

    def fit_target_scalers(
        self, descriptors: Float[Array, "n d"], weights: Float[Array, "n"]
    ) -> tuple[Sequence[Scaler], Float[Array, "scalers"]]:
        return self.fit_source_scalers(descriptors, weights), np.zeros(1, np.float32)

    def select_metric(
        self,
        transforms: Sequence[FeatureTransform],
        best: FeatureTransform,
        descriptors: np.ndarray,
        groups: np.ndarray,
    ) -> FeatureTransform:
        return transforms[0]

    def augment_rows(self, x: np.ndarray) -> None:
        return None

    def get_prior_axes(self, shape: tuple[int, ...]) -> None:
        return None

    def smooth_descriptors(self, descriptors: np.ndarray, prior: "FeaturePrior") -> np.ndarray:
        return prior.smooth(descriptors)
