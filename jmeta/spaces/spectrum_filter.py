"""Wiener filters that keep what source spectra can look like, and drop what two instruments differ by."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jmeta.arrays import TINY, Array, get_namespace, normalize, softmax
from jmeta.control import vmap

COMPONENT_COUNT = 32
DIFFERENCE_RANK = 16
BASELINE_COUNT = 20
MODULATION_COUNT = 3
# Multiply the channels' noise variance. A few pairs show only part of how two instruments differ.
NOISE_MARGINS = np.float32([1, 25])
FILTER_LOG_PRIORS = np.float32([0, 0, 2])  # Of no filter, and of each margin. Real instruments favor the strongest.
NOISE_WINDOW = 21
MIN_NOISE_VARIANCE = 1e-8
BASELINE_SHARE = 0.2
MODULATION_SHARE = 0.1
FOLD_COUNT = 5
MAX_EVIDENCE_PAIRS = 16  # More pairs do not sharpen the filters' weights further.


class WienerFilter(NamedTuple):
    """(x - center) @ encoder @ decoder + (x - center) * passthrough + center.

    Attributes:
        passthrough: The share of each channel that bypasses the filter, or None for zero.
    """

    center: Float[Array, "source"]
    encoder: Float[Array, "source k"]
    decoder: Float[Array, "k source"]
    passthrough: Float[Array, "source"] | None = None

    def __call__(self, x: Float[Array, "n source"]) -> Float[Array, "n source"]:
        x = x - self.center
        filtered = x @ self.encoder @ self.decoder + self.center
        return filtered if self.passthrough is None else filtered + x * self.passthrough


class SignalModel(NamedTuple):
    """The mean of source spectra, a root of their covariance, and each channel's variance outside that."""

    center: Float[Array, "source"]
    components: Float[Array, "k source"]
    residual_variance: Float[Array, "source"]

    def build_filter(self, encoder: Float[Array, "source k"], passthrough: Float[Array, "source"]) -> WienerFilter:
        """Return the filter that keeps the share `passthrough` of each channel, and estimates the rest by `encoder`."""
        return WienerFilter(self.center, encoder, self.components * (1 - passthrough), passthrough)


def build_cosines(channel_count: int, count: int) -> np.ndarray:
    """Return the `count` smoothest cosines."""
    return np.cos(np.pi * np.arange(count)[:, None] * np.linspace(0, 1, channel_count)).astype(np.float32)


def fit_signal_model(x: np.ndarray) -> SignalModel:
    """Return the leading principal components of the source's spectra `x`."""
    center = x.mean(0)
    # A calibration can depend on directions so weak that a covariance matrix would round them away.
    _, singular_values, axes = np.linalg.svd((x - center) / len(x) ** 0.5, full_matrices=False)
    components = singular_values[:, None] * axes
    return SignalModel(center, components[:COMPONENT_COUNT], (components[COMPONENT_COUNT:] ** 2).sum(0))


def build_imputation_filter(signal: SignalModel, coverage: Float[Array, "source"]) -> WienerFilter:
    """Return the filter that keeps the covered channels, and estimates the others from them."""
    no_differences = np.zeros((0, len(coverage)), np.float32)
    encoder = _solve_encoder(signal, no_differences, NOISE_MARGINS[-1] * signal.residual_variance, coverage)
    return signal.build_filter(encoder, coverage)


def fit_paired_filter(
    signal: SignalModel,
    residuals: Float[Array, "l source"],
    source_rows: Float[Array, "l source"],
    weights: Float[Array, "l"],
    coverage: Float[Array, "source"],
    predict: Callable[[Array], Array],
) -> tuple[WienerFilter, Float[Array, ""]]:
    """Average no filter and one for each of `NOISE_MARGINS`, by the likelihood of held-out pairs' predictions.

    Args:
        signal: The source's spectra.
        residuals: Each pair's mapped target spectrum, minus its source spectrum.
        source_rows: The source spectra.
        weights: Zero for the rows that are not pairs.
        coverage: As in `ChannelAlignment`.
        predict: The source model's scores.

    Returns:
        The filter for mapped spectra without the mean of `residuals`, and its held-out mean squared error.
    """
    xp = get_namespace(residuals, weights)
    residuals = residuals * coverage
    folds = xp.cumsum(weights > 0) % FOLD_COUNT

    def predict_fold(fold: Array) -> Float[Array, "filters l outputs"]:
        trained = weights * (folds != fold)
        mapped = source_rows + residuals - normalize(trained) @ residuals
        encoders = _fit_encoders(signal, residuals, trained, coverage)
        filters = [signal.build_filter(encoders[0], coverage)]
        filters += [signal.build_filter(encoder, 0 * coverage) for encoder in encoders]
        return xp.stack([predict(each(mapped)) for each in filters]) * (folds == fold)[:, None]

    deviations = vmap(predict_fold, xp.arange(FOLD_COUNT)).sum(0) - predict(source_rows)
    errors = (deviations**2).mean(-1) @ normalize(weights) + TINY
    # One pair shows no noise, so it only corrects the mean.
    can_filter = (np.arange(len(errors)) == 0) | ((weights > 0).sum() > 1)
    log_likelihoods = -xp.minimum(weights.sum(), MAX_EVIDENCE_PAIRS) / 2 * xp.log(errors)
    shares = softmax(xp.where(can_filter, FILTER_LOG_PRIORS + log_likelihoods, -np.inf))
    encoder = xp.tensordot(
        normalize(shares[1:] + TINY), xp.stack(_fit_encoders(signal, residuals, weights, coverage)), 1
    )
    return signal.build_filter(encoder, shares[0] * coverage), shares @ errors


def _fit_encoders(signal: SignalModel, residuals: Array, weights: Array, coverage: Array) -> list[Array]:
    """Return an encoder for each of `NOISE_MARGINS`. The noise is the variation of `residuals`."""
    xp = get_namespace(residuals, weights)
    scales = xp.sqrt(weights / xp.maximum(weights.sum() - 1, 1))
    residuals = scales[:, None] * (residuals - normalize(weights) @ residuals)
    roughness = (xp.diff(residuals, append=residuals[:, -2:-1]) ** 2).sum(0) / 2
    window = normalize(np.hanning(min(NOISE_WINDOW, len(roughness))).astype(np.float32))
    noise_variance = xp.convolve(roughness, window, "same")
    # Other samples may also differ by a smooth baseline, or as these do but more in one part of the range.
    cosines = build_cosines(len(roughness), BASELINE_COUNT)
    decay = np.arange(1, BASELINE_COUNT + 1, dtype=np.float32)[:, None]
    baselines = BASELINE_SHARE * xp.sqrt((residuals**2).sum(0) @ normalize(coverage)) * cosines / decay
    leading = xp.linalg.eigh(residuals @ residuals.T)[1][:, -DIFFERENCE_RANK:].T @ residuals
    modulated = (MODULATION_SHARE * cosine * leading for cosine in cosines[1 : 1 + MODULATION_COUNT])
    differences = xp.concatenate([leading, *modulated, baselines])
    return [_solve_encoder(signal, differences, margin * noise_variance, coverage) for margin in NOISE_MARGINS]


def _solve_encoder(signal: SignalModel, differences: Array, noise_variance: Array, coverage: Array) -> Array:
    """Return the posterior mean of the components' scores, as a linear function of the covered channels."""
    xp = get_namespace(signal, differences, noise_variance)
    precision_roots = coverage / xp.sqrt(noise_variance + MIN_NOISE_VARIANCE)
    design = (xp.concatenate([signal.components, differences]) * precision_roots).T
    q, r = xp.linalg.qr(xp.concatenate([design, np.eye(design.shape[1], dtype=np.float32)]))
    return (xp.linalg.solve(r, q[: len(coverage)].T)[: len(signal.components)] * precision_roots).T
