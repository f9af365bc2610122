"""Kernel and linear ridge regression on one feature transform, as plain data."""

from typing import NamedTuple

from jaxtyping import Float

from jmeta.arrays import MIN_EXPONENT, Array, get_namespace
from jmeta.features.base import FeatureTransform
from jmeta.likelihoods import Likelihood


class LinearHead(NamedTuple):
    """Linear scores."""

    weights: Float[Array, "features outputs"]

    def __call__(self, features: Float[Array, "n features"]) -> Float[Array, "n outputs"]:
        return features @ self.weights


class KernelHead(NamedTuple):
    """A weighted sum of radial basis functions."""

    centers: Float[Array, "m features"]
    gamma: Float[Array, ""]
    weights: Float[Array, "m outputs"]

    def __call__(self, features: Float[Array, "n features"]) -> Float[Array, "n outputs"]:
        return compute_rbf_kernel(features, self.centers, self.gamma) @ self.weights


class RidgeModel(NamedTuple):
    """A `DifferentiableModel` whose first head predicts. Model averaging may also use the others."""

    transform: FeatureTransform
    heads: tuple[KernelHead | LinearHead, ...]
    offset: Float[Array, "outputs"]
    inverse_temperature: Float[Array, "..."]
    likelihood: Likelihood

    @property
    def is_shared(self) -> bool:
        """A batch of fits holds one copy."""
        return True

    def compute_scores(self, x: Float[Array, "n ..."]) -> Float[Array, "n outputs"]:
        """Return the first head's estimates of y."""
        return self.heads[0](self.transform(x)) + self.offset

    def predict_heads(self, x: Float[Array, "n ..."]) -> Float[Array, "heads n outputs"]:
        features = self.transform(x)
        scores = get_namespace(features, self.offset).stack([head(features) for head in self.heads])
        return self.likelihood.clip_scores(scores + self.offset)

    def predict(self, x: Float[Array, "n ..."]) -> Float[Array, "n outputs"]:
        return self.likelihood.predict(self.compute_scores(x), self.inverse_temperature)

    def compute_losses(self, x: Float[Array, "n ..."], y: Float[Array, "n outputs"]) -> Float[Array, "n"]:
        return self.likelihood.compute_losses(self.compute_scores(x), y, self.inverse_temperature)


def compute_rbf_kernel(x: Float[Array, "n d"], y: Float[Array, "m d"], gamma: Array) -> Float[Array, "n m"]:
    """Return exp(-gamma |x - y|²)."""
    xp = get_namespace(x, y, gamma)
    # With the norms as extra columns, one product gives the exponents, and NumPy makes fewer passes over them.
    left = xp.column_stack([x, (x * x).sum(1), xp.ones_like(x[:, 0])])
    right = gamma * xp.column_stack([2 * y, -xp.ones_like(y[:, 0]), -(y * y).sum(1)])
    return xp.exp((left @ right.T).clip(MIN_EXPONENT, 0))
