"""For each space, a noisy planted task that its starts do not solve exactly."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.interpolate import make_interp_spline
from scipy.spatial.transform import Rotation

from experiments.data.types import LabeledRows
from jmeta.sweeps.example import SOURCE_ROW_COUNT, SYNTHETIC_SHIFTS, generate_signals, generate_spectra

# Noise is added to both sides before the shift, in units of the data's standard deviation, so that errors are not zero.
DEFAULT_NOISE = 0.3
NOISE_BY_GENERATOR: dict[Callable[[], LabeledRows], float] = {generate_spectra: 0.4, generate_signals: 1.5}
MIN_CLASS_RETENTION = 0.35  # Unequal class shares bias every start that matches moments.

WARP_DEGREES = 37
WARP_SHEAR_AND_ZOOM = ((1.1, 0.2), (0.0, 0.95))
SPECTRUM_SHIFT_RANGE = (1.3, 2.8)  # In channels, at the two ends of the spectrum.
SPECTRUM_GAIN_RANGE = (1.5, 2.5)
RING_TURN = 1.4  # In electrodes.
AXES_ROTATION_DEGREES = (20, -15, 105)  # A rotation vector.
TEMPO_STEP = 1.3  # Source samples for each target sample.
LOG_GAIN_STD = 0.3


class PlantedTask(NamedTuple):
    """A source and a target. `original_x` is the target's rows before the shift, and `kind` is as in `Source`."""

    source: LabeledRows
    target: LabeledRows
    original_x: np.ndarray
    kind: str | None


def generate_planted_task(space_name: str, rng: np.random.Generator) -> PlantedTask:
    """Return the task of `SYNTHETIC_SHIFTS[space_name]`, with noise, unequal class shares and an off-grid shift."""
    shift = SYNTHETIC_SHIFTS[space_name]
    x, y = shift.load_data()
    if x.dtype != object:
        x = rng.normal(x, NOISE_BY_GENERATOR.get(shift.load_data, DEFAULT_NOISE) * x.std())
    source_rows, target_rows = np.split(rng.permutation(len(y)), [SOURCE_ROW_COUNT])
    retention = rng.permutation(np.linspace(MIN_CLASS_RETENTION, 1, y.max() + 1))
    target_rows = target_rows[rng.random(len(target_rows)) < retention[y[target_rows]]]
    shifted = OFF_GRID_SHIFTS.get(space_name, shift.apply)(x[target_rows], rng)
    return PlantedTask((x[source_rows], y[source_rows]), (shifted, y[target_rows]), x[target_rows], shift.kind)


def _warp_images(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    matrix = Rotation.from_euler("z", WARP_DEGREES, degrees=True).as_matrix()[:2, :2] @ WARP_SHEAR_AND_ZOOM
    center = (np.array(images.shape[1:]) - 1) / 2
    offset = center - matrix @ center
    return np.stack([ndimage.affine_transform(image, matrix, offset, mode="grid-constant") for image in images])


def _stretch_spectra(spectra: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    channel_count = spectra.shape[1]
    positions = np.arange(channel_count) - np.linspace(*SPECTRUM_SHIFT_RANGE, channel_count)
    return np.linspace(*SPECTRUM_GAIN_RANGE, channel_count) * _interpolate(spectra, positions.clip(0))


def _rotate_ring(windows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return _apply_channel_gains(ndimage.shift(windows, (0, 0, RING_TURN), order=1, mode="grid-wrap"), rng)


def _rotate_axes(windows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return (
        Rotation.from_rotvec(AXES_ROTATION_DEGREES, degrees=True).apply(windows.reshape(-1, 3)).reshape(windows.shape)
    )


def _permute_channels(windows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return _apply_channel_gains(rng.permutation(windows, axis=2), rng)


def _resample_windows(windows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return _apply_channel_gains(_interpolate(windows, np.arange(0, windows.shape[1] - 1, TEMPO_STEP)), rng)


def _apply_channel_gains(windows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return windows * rng.lognormal(0, LOG_GAIN_STD, windows.shape[2])


def _interpolate(x: np.ndarray, positions: np.ndarray) -> np.ndarray:
    return make_interp_spline(np.arange(x.shape[1]), x, axis=1)(positions)


# These replace the shifts of `SYNTHETIC_SHIFTS` that coincide with a start, or that are undefined on noisy rows.
OFF_GRID_SHIFTS = {
    "quadratic": lambda x, rng: np.sqrt(x - x.min()),
    "warp": _warp_images,
    "spectrum": _stretch_spectra,
    "ring": _rotate_ring,
    "axes": _rotate_axes,
    "channels": _permute_channels,
    "tempo": _resample_windows,
}
