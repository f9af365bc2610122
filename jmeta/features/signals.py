"""Feature transforms for windows of a multichannel signal: time, frequency and covariance features."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float

from jmeta.arrays import Array, compute_moments, get_namespace, normalize_rows, one_hot
from jmeta.features.base import AffineScaler, FeatureTransform, Scaler

if TYPE_CHECKING:
    from jmeta.features.prior import FeaturePrior

# Saved models depend on `SignalDescriptor.compute_blocks` and on these floors. A change needs a new version.
DESCRIPTOR_VERSION = "signal-statistics/1"
VARIANCE_FLOOR = 1e-5  # Relative to the channel's variance over all windows.
SHARE_FLOOR = 1e-3  # Of a band's share of the power.
KURTOSIS_FLOOR = 0.1

MAX_BAND_COUNT = 16
SAMPLES_PER_BAND = 5
BAND_OFFSET = 1.5  # Bands are evenly spaced in log(cycles per window + this).
COSINE_COUNT = 8  # Of the discrete cosine transform. The first coefficient is the mean.
MIN_GRAVITY_RATIO = 0.3  # Three axes measure gravity if their mean is this large, relative to their deviation.
BLOCK_VARIANCE_FLOOR = 1e-3  # For each feature, so that a block that hardly varies is not magnified.


class Blocks[Value](NamedTuple):
    """One value for each group of features. A sensor is three axes if the channels divide by three, or all channels.

    Attributes:
        mean: Each channel's mean.
        shape: Its slow course within the window, as cosine coefficients.
        level: The mean log amplitude.
        pattern: Each channel's log amplitude, less `level`.
        root: The square root of each channel's amplitude.
        skewness: Each channel's third standardized moment, compressed.
        kurtosis: The logarithm of its fourth.
        correlation: Between each two channels.
        lag: The antisymmetric part of the correlation with the other channel's slope, which tells which one leads.
        spectrum: The root of each band's share of each channel's power.
        sensor_spectrum: The same for each sensor's total power, which a rotation does not change.
        sensor_pattern: Each sensor's log amplitude, less `level`.
        vertical_spectrum: The spectrum of each sensor's component along gravity.
        vertical_share: The logarithm of that component's share of the sensor's amplitude.
    """

    mean: Value
    shape: Value
    level: Value
    pattern: Value
    root: Value
    skewness: Value
    kurtosis: Value
    correlation: Value
    lag: Value
    spectrum: Value
    sensor_spectrum: Value
    sensor_pattern: Value
    vertical_spectrum: Value
    vertical_share: Value


# Each block's standard deviation in a metric, fitted on EMG and on motion recordings.
ELECTRODE_WEIGHTS = Blocks(
    mean=0.4, shape=0, level=0.8, pattern=1, root=0.7, skewness=0.15, kurtosis=0.3, correlation=0.6, lag=0.4,
    spectrum=0.5, sensor_spectrum=0.4, sensor_pattern=0, vertical_spectrum=0, vertical_share=0,
)  # fmt: skip
INERTIAL_WEIGHTS = Blocks(
    mean=0.8, shape=0, level=1, pattern=0.3, root=0.55, skewness=0.1, kurtosis=0.35, correlation=0.25, lag=0.4,
    spectrum=0.7, sensor_spectrum=0.8, sensor_pattern=0.45, vertical_spectrum=0.85, vertical_share=0.4,
)  # fmt: skip
# For windows that are aligned to an event, whose classes differ in their course.
WAVEFORM_WEIGHTS = Blocks(*(weight / 4 for weight in ELECTRODE_WEIGHTS))._replace(mean=0.5, shape=1)
SCALER_LOG_PRIOR = np.float32([0, -3])  # The statistics, and the waveform.


class SignalDescriptor(NamedTuple):
    """Statistics of a canonical window, in the order of `Blocks`.

    Attributes:
        channel_gains: Give the channels unit variance over all windows, and a dead one none.
        cosines: The basis of the mean and the shape.
        bands: Triangular filters on the frequencies of `rfft`, which sum the power to the variance.
        gravity_weights: One for the sensor that measures gravity, if any. None unless the sensors have three axes.
        origin: The canonical value of a zero reading on each channel.
    """

    channel_gains: Float[Array, "c"]
    cosines: Float[Array, "t cosines"]
    bands: Float[Array, "frequencies bands"]
    gravity_weights: Float[Array, "sensors"] | None
    origin: Float[Array, "c"]

    def __call__(self, x: Float[Array, "n t c"]) -> Float[Array, "n d"]:
        return get_namespace(x, self).concatenate(self.compute_blocks(x), axis=1)

    def compute_blocks(self, x: Float[Array, "n t c"]) -> Blocks[Float[Array, "n _"]]:
        """Return the features of each block."""
        xp = get_namespace(x, self)
        row_count, length, channel_count = x.shape
        series = x.mT * self.channel_gains[:, None]
        coefficients = xp.tensordot(series, self.cosines, 1)
        means = coefficients[..., 0]
        centered = series - means[..., None]
        sensor_count = 1 if self.gravity_weights is None else len(self.gravity_weights)

        def compute_band_powers(series: Float[Array, "n k t"]) -> Float[Array, "n k bands"]:
            spectrum = xp.fft.rfft(series)
            return xp.tensordot(spectrum.real**2 + spectrum.imag**2, self.bands, 1)

        series = centered
        if self.gravity_weights is not None:
            readings = (means - self.origin * self.channel_gains).reshape(row_count, sensor_count, 3)
            gravity = self.gravity_weights @ readings
            direction = gravity * ((gravity**2).sum(1, keepdims=True) + SHARE_FLOOR) ** -0.5
            vertical = (centered.reshape(row_count, sensor_count, 3, length) * direction[:, None, :, None]).sum(2)
            series = xp.concatenate([centered, vertical], axis=1)
        powers = compute_band_powers(series)
        sensor_powers = powers[:, :channel_count].reshape(row_count, sensor_count, -1, powers.shape[2]).mean(2)
        powers = xp.concatenate([sensor_powers, powers], axis=1)
        variances = powers.sum(2) + VARIANCE_FLOOR
        spectra = xp.sqrt(powers / variances[..., None] + SHARE_FLOOR)
        log_amplitudes = xp.log(variances) / 2
        sensors, channels = slice(sensor_count), slice(sensor_count, sensor_count + channel_count)
        verticals = slice(channels.stop, None)
        level = log_amplitudes[:, channels].mean(1, keepdims=True)

        waveforms = centered * variances[:, channels, None] ** -0.5
        squares = waveforms * waveforms
        slopes = normalize_rows(waveforms[..., 1:] - waveforms[..., :-1])
        first, second = np.triu_indices(channel_count, 1)
        lags = waveforms[..., :-1] @ slopes.mT * length**-0.5
        return Blocks(
            mean=means,
            shape=coefficients[..., 1:].reshape(row_count, -1),
            level=level,
            pattern=log_amplitudes[:, channels] - level,
            root=xp.exp(log_amplitudes[:, channels] / 2),
            skewness=xp.arcsinh((squares * waveforms).mean(2)),
            kurtosis=xp.log((squares * squares).mean(2) + KURTOSIS_FLOOR),
            correlation=(waveforms @ waveforms.mT)[:, first, second] / length,
            lag=(lags - lags.mT)[:, first, second],
            spectrum=spectra[:, channels].reshape(row_count, -1),
            sensor_spectrum=spectra[:, sensors].reshape(row_count, -1),
            sensor_pattern=log_amplitudes[:, sensors] - level,
            vertical_spectrum=spectra[:, verticals].reshape(row_count, -1),
            vertical_share=log_amplitudes[:, verticals] - log_amplitudes[:, : powers.shape[1] - channels.stop],
        )


class SignalFeatures(NamedTuple):
    """A `FeatureFamily` whose transforms weight the descriptor's blocks: the statistics, and then the waveform.

    Attributes:
        memberships: Each feature's one-hot block.
        block_weights: Each block's standard deviation under each transform.
    """

    descriptor: SignalDescriptor
    memberships: Float[Array, "d blocks"]
    block_weights: Float[Array, "scalers blocks"]

    @property
    def resizer(self) -> None:
        return None

    def fit_source_scalers(
        self, descriptors: Float[Array, "n d"], weights: Float[Array, "n"], min_scale: float = 0
    ) -> Sequence[Scaler]:
        variances = (compute_moments(descriptors, weights)[1] + BLOCK_VARIANCE_FLOOR) @ self.memberships
        gains = (self.block_weights * (variances + BLOCK_VARIANCE_FLOOR) ** -0.5) @ self.memberships.T
        return tuple(AffineScaler(np.float32(0), gain) for gain in gains)

    def fit_target_scalers(
        self, descriptors: Float[Array, "n d"], weights: Float[Array, "n"]
    ) -> tuple[Sequence[Scaler], Float[Array, "scalers"]]:
        return self.fit_source_scalers(descriptors, weights), SCALER_LOG_PRIOR

    def select_metric(
        self,
        transforms: Sequence[FeatureTransform],
        best: FeatureTransform,
        descriptors: np.ndarray,
        groups: np.ndarray,
    ) -> FeatureTransform:
        return best

    def augment_rows(self, x: np.ndarray) -> None:
        return None

    def get_prior_axes(self, shape: tuple[int, ...]) -> None:
        return None

    def smooth_descriptors(self, descriptors: np.ndarray, prior: "FeaturePrior") -> np.ndarray:
        return descriptors


def build_signal_features(
    length: int, origin: Float[np.ndarray, "c"], scales: Float[np.ndarray, "c"]
) -> SignalFeatures:
    """Return the feature family for one side's canonical windows.

    Args:
        length: The number of samples in a window.
        origin: The canonical value of a zero reading on each channel.
        scales: The standard deviation of each canonical channel.
    """
    weights, gravity_weights = ELECTRODE_WEIGHTS, None
    if len(scales) % 3 == 0:
        gravity_weights = find_gravity_sensor(origin, scales)
        if gravity_weights.any():  # One gain for a sensor's three axes keeps its geometry.
            weights = INERTIAL_WEIGHTS
            scales = np.repeat(np.sqrt(np.square(scales).reshape(-1, 3).mean(1)), 3)
    gains = np.float32(scales > 0) / np.where(scales > 0, scales, 1)
    cosines = np.cos(np.pi * (np.arange(length)[:, None] + 0.5) * np.arange(COSINE_COUNT) / length) / length
    descriptor = SignalDescriptor(gains, cosines.astype(np.float32), _build_bands(length), gravity_weights, origin)

    sizes = [block.shape[1] for block in descriptor.compute_blocks(np.zeros((1, length, len(scales)), np.float32))]
    memberships = one_hot(np.repeat(np.arange(len(sizes)), sizes), len(sizes))
    return SignalFeatures(descriptor, memberships, np.array([weights, WAVEFORM_WEIGHTS], np.float32))


def find_gravity_sensor(origin: Float[np.ndarray, "c"], scales: Float[np.ndarray, "c"]) -> Float[np.ndarray, "sensors"]:
    """Return an indicator of the first group of three channels whose mean is far from zero, or zeros."""
    offsets, deviations = (np.linalg.norm(values.reshape(-1, 3), axis=1) for values in (origin, scales))
    has_offset = (offsets > MIN_GRAVITY_RATIO * deviations) & (deviations > 0)
    return np.float32(has_offset & (np.cumsum(has_offset) == 1))


def count_frequency_terms(length: int) -> Float[np.ndarray, "frequencies"]:
    """Return how often each frequency of `rfft` counts in the variance of `length` samples (Parseval's theorem)."""
    cycles = np.arange(length // 2 + 1)
    return (np.where(2 * cycles == length, 1, 2) * (cycles > 0)).astype(np.float32)


def _build_bands(length: int) -> Float[np.ndarray, "frequencies bands"]:
    band_count = int(np.clip(length // SAMPLES_PER_BAND, 2, MAX_BAND_COUNT))
    cycles = np.arange(length // 2 + 1)
    warped = np.log(cycles + BAND_OFFSET)
    positions = (warped - warped[1]) / (warped[-1] - warped[1]) * (band_count - 1)
    triangles = np.maximum(1 - np.abs(positions[:, None] - np.arange(band_count)), 0)
    return np.float32(triangles * count_frequency_terms(length)[:, None] / length**2)
