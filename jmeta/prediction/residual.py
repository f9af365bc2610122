"""A Gaussian process on the target's own features, which predicts what the metaphors leave."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jmeta.arrays import Array, compute_squared_distances, get_namespace, may_be_nonzero, safe_exp
from jmeta.features.base import FeatureTransform

# RBF gamma and noise variance of the four kernels: near-linear, local, nearest-centroid-like and noise-dominated.
GAMMAS = np.float32([0.01, 1.0, 0.3, 0.3])
NOISE_VARIANCES = np.float32([0.03, 0.02, 1.5, 30.0])
AMPLITUDES = -1 / np.expm1(-2 * GAMMAS)  # Two typical rows then differ by the same amount under every kernel.
BIAS_VARIANCE = np.float32(0.3)


class ResidualGP(NamedTuple):
    """A weighted sum of one process for each transform and kernel. Without a metaphor it is the target-only learner.

    Attributes:
        rows: For each transform, the features of the labeled rows.
        duals: Their dual weights, multiplied by the process's posterior probability.
        offset: Added to the scores.
    """

    transforms: tuple[FeatureTransform, ...]
    rows: tuple[Float[Array, "l features"], ...]
    duals: Float[Array, "transforms kernels l outputs"]
    offset: Float[Array, "outputs"]
    gammas: Float[Array, "kernels"] = GAMMAS
    amplitudes: Float[Array, "kernels"] = AMPLITUDES
    bias_variance: Float[Array, ""] = BIAS_VARIANCE

    def predict(self, features: list[Float[Array, "n features"]]) -> Float[Array, "n outputs"]:
        """Return the residual scores of rows, given the result of `apply_transforms`."""
        constant = self.offset + self.bias_variance * self.duals.sum((0, 1, 2))
        scores = get_namespace(constant).broadcast_to(constant, (len(features[0]), len(constant)))
        for new_rows, rows, duals in zip(features, self.rows, self.duals, strict=True):
            if used_kernels := [kernel for kernel in range(len(duals)) if may_be_nonzero(duals[kernel])]:
                distances = compute_squared_distances(new_rows, rows).clip(0)
                for kernel in used_kernels:
                    covariances = safe_exp(-self.gammas[kernel] * distances)
                    scores = scores + covariances @ (self.amplitudes[kernel] * duals[kernel])
        return scores


def compute_covariances(a: list[Array], b: list[Array]) -> Float[Array, "processes n m"]:
    """Return the prior covariance under each transform and kernel, given each transform's features of both sets."""
    distances = get_namespace(a, b).stack([compute_squared_distances(*pair).clip(0) for pair in zip(a, b, strict=True)])
    covariances = AMPLITUDES[:, None, None] * safe_exp(-GAMMAS[:, None, None] * distances[:, None]) + BIAS_VARIANCE
    return covariances.reshape(-1, *distances.shape[1:])
