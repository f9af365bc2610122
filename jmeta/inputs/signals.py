"""The encoder for windows of a multichannel signal."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from jmeta.features.signals import SignalFeatures, build_signal_features
from jmeta.inputs.base import InputEncoder
from jmeta.inputs.finite import require_finite, standardize
from jmeta.inputs.rows import is_numeric_array, iterate_chunks

MIN_LENGTH = 8
MAX_LENGTH = 2048
MAX_CHANNELS = 64


@dataclass(frozen=True, eq=False)
class SignalEncoder(InputEncoder):
    """Centers each channel, and divides all channels by one scale.

    Attributes:
        window_shape: The shape of one of the user's windows: `(time, channels)`, or `(time,)` for one channel.
        mean: The mean of each channel, in the user's units.
        scale: The root mean square of the centered values, in the user's units.
        channel_scales: The standard deviation of each canonical channel. It is zero for a dead (constant) channel.
    """

    kind: ClassVar[str] = "signals"
    window_shape: tuple[int, ...]
    mean: np.ndarray
    scale: float
    channel_scales: np.ndarray

    @classmethod
    def fit(cls, *parts: Any) -> Self:
        """Return the encoder for `parts`, which are results of `as_rows`."""
        window_shape = tuple(parts[0].shape[1:])
        _check_limits(window_shape)
        arrays = [_read_windows(part, window_shape) for part in parts]
        chunks = [array[rows] for array in arrays for rows in iterate_chunks(array)]
        sample_count = sum(map(len, arrays)) * window_shape[0]
        origin = arrays[0][0, 0].astype(np.float64)  # Measured from a real sample, a dead channel has no variance.
        mean = origin + sum((chunk - origin).sum((0, 1)) for chunk in chunks) / sample_count
        variance = sum(np.square(chunk - mean).sum((0, 1)) for chunk in chunks) / sample_count
        scale = float(np.sqrt(variance.mean())) or 1.0
        return cls(window_shape, mean, scale, (np.sqrt(variance) / scale).astype(np.float32))

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.window_shape, 1)[:2]

    @property
    def is_live(self) -> np.ndarray:
        """A mask of the channels that vary."""
        return self.channel_scales > 0

    @property
    def origin(self) -> np.ndarray:
        """The canonical value of a zero reading on each channel."""
        return (-self.mean / self.scale).astype(np.float32)

    @property
    def feature_family(self) -> SignalFeatures:  # type: ignore[override]
        return build_signal_features(self.shape[0], self.origin, self.channel_scales)

    @property
    def notices(self) -> tuple[str, ...]:
        dead = np.flatnonzero(~self.is_live)
        return tuple(f"Channel {index} (counting from 0) is constant, so it is treated as dead." for index in dead)

    def encode(self, rows: Any) -> np.ndarray:
        return standardize(_read_windows(rows, self.window_shape), self.mean, self.scale)

    def decode(self, canonical: np.ndarray) -> np.ndarray:
        windows = np.asarray(canonical, np.float64).reshape(-1, *self.shape)
        return (windows * self.scale + self.mean).reshape(-1, *self.window_shape)


def _check_limits(window_shape: tuple[int, ...]) -> None:
    if len(window_shape) not in (1, 2):
        shape = ", ".join(map(str, ("n", *window_shape)))
        raise ValueError(f'With kind="signals", X must have shape (n, time, channels), but it has shape ({shape}).')
    length, channel_count = (*window_shape, 1)[:2]
    if channel_count > MAX_CHANNELS:
        raise ValueError(
            f"The windows have {channel_count} channels, and the limit is {MAX_CHANNELS}. "
            "Channels come last: (n, time, channels)."
        )
    if length < MIN_LENGTH:
        raise ValueError(
            f"The windows have {length} samples, and the minimum is {MIN_LENGTH}. "
            "Time comes second: (n, time, channels)."
        )
    if length > MAX_LENGTH:
        raise ValueError(f"The windows have {length} samples, and the limit is {MAX_LENGTH}. Split or downsample them.")


def _read_windows(rows: Any, window_shape: tuple[int, ...]) -> np.ndarray:
    """Validate `rows` and return them with a channel axis."""
    windows, shape = np.asarray(rows), (*window_shape, 1)[:2]
    if windows.ndim > 3 or (*windows.shape[1:], 1)[:2] != shape:
        hint = " Reshape your data with window[None] if it is one window." if windows.shape == window_shape else ""
        expected = ", ".join(map(str, window_shape))
        raise ValueError(f"X has shape {windows.shape}, but jmeta is expecting windows of shape (n, {expected}).{hint}")
    if not is_numeric_array(windows):
        raise ValueError(f"Signals must be numbers, but X has dtype {windows.dtype}.")
    windows = windows.reshape(-1, *shape)
    require_finite(windows)
    return windows
