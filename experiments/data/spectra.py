"""Near-infrared spectra of the same samples on two instruments: measured, and generated."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

CORN_ROLES = ("cal", "test", "cal", "trans", "cal", "test", "cal", "cal")
GENERATED_ROLES = ("cal", "cal", "test", "cal", "test", "trans")
WAVELENGTH_RANGE = (1100.0, 2500.0)
PEAKS_PER_COMPONENT = 4

type Instrument = Callable[[Callable[[np.ndarray], np.ndarray], np.ndarray, np.random.Generator], np.ndarray]


class Transfer(NamedTuple):
    """The same samples on two instruments.

    Attributes:
        y: A column for each of `properties`.
        roles: For each sample, "cal" (calibration), "trans" (transfer standard) or "test".
    """

    name: str
    source: np.ndarray
    target: np.ndarray
    y: np.ndarray
    roles: np.ndarray
    wavelengths: np.ndarray
    properties: tuple[str, ...]


def read_tablets(data: Path) -> Transfer:
    """Read the 2002 IDRC shoot-out, in Jin Zhang's selection and split."""
    with np.load(data / "spectra" / "tablet.npz") as file:
        source, target = file["x"]
        return Transfer("tablets", source, target, file["y"][:, None], file["split"], file["wavelength"], ("assay",))


def read_corn(data: Path) -> Iterator[Transfer]:
    """Read Cargill's corn, from m5 to each other instrument. The samples take their roles in turn."""
    with np.load(data / "spectra" / "corn.npz") as file:
        roles, properties = np.resize(CORN_ROLES, len(file["y"])), tuple(file["property"].tolist())
        for target, instrument in zip(file["x"][1:], file["instrument"][1:], strict=True):
            yield Transfer(f"corn {instrument}", file["x"][0], target, file["y"], roles, file["wavelength"], properties)


def _draw_curve(positions: np.ndarray, rng: np.random.Generator, degree: int) -> np.ndarray:
    return np.polynomial.legendre.legval(2 * positions - 1, rng.normal(size=degree + 1) / np.sqrt(degree + 1))


# Each takes the samples' absorbance as a function of positions from 0 to 1, the channels' positions, and a generator.
INSTRUMENTS: dict[str, Instrument] = {
    "offset": lambda absorb, at, rng: absorb(at) + 0.1 * _draw_curve(at, rng, 5),
    "gain": lambda absorb, at, rng: absorb(at) * np.exp(0.15 * _draw_curve(at, rng, 2)) + 0.1 * _draw_curve(at, rng, 2),
    "shift": lambda absorb, at, rng: absorb(at + 0.004 * _draw_curve(at, rng, 1)) + 0.05 * _draw_curve(at, rng, 1),
    "blur": lambda absorb, at, rng: 0.95 * gaussian_filter1d(absorb(at), rng.uniform(0.005, 0.012) * len(at)) + 0.05,
    "fringes": lambda absorb, at, rng: absorb(at) * (1 + 0.02 * np.sin(rng.uniform(40, 90) * at)) + 0.03 * at,
    "stray light": lambda absorb, at, rng: -np.log10(0.98 * 10 ** -absorb(at) + rng.uniform(0.002, 0.01)),
    "drift": lambda absorb, at, rng: (x := absorb(at)) + 0.01 * rng.normal(size=(len(x), 2)) @ np.stack([at**0, at]),
    "warped axis": lambda absorb, at, rng: 1.1 * absorb(at + 0.003 * _draw_curve(at, rng, 3)) - 0.05,
}


def generate_transfer(instrument: str, seed: int = 0, row_count: int = 180, channel_count: int = 200) -> Transfer:
    """Generate mixtures of 3 to 11 components, and measure them again on one of `INSTRUMENTS`.

    Args:
        instrument: The way in which the second instrument differs.
        seed: Also decides the components, the scatter and the noise level.
        row_count: The number of samples.
        channel_count: The number of channels.
    """
    rng = np.random.default_rng([seed, list(INSTRUMENTS).index(instrument)])
    shape = (rng.integers(3, 12), PEAKS_PER_COMPONENT, 1)
    centers, widths, heights = (rng.uniform(*bounds, shape) for bounds in [(0, 1), (0.015, 0.08), (0.05, 0.3)])
    amounts = 1 + rng.uniform(0.05, 0.3, shape[0]) * rng.normal(size=(row_count, shape[0]))
    path_lengths, baselines = rng.choice([0, 0.02]) * rng.normal(size=(2, row_count, 1))
    noise_level = 10 ** rng.uniform(-3.7, -2.2)

    def compute_absorbance(positions: np.ndarray) -> np.ndarray:
        components = (heights * np.exp(-0.5 * ((positions - centers) / widths) ** 2)).sum(1)
        return (1 + path_lengths) * (amounts @ components) + 0.2 + baselines

    positions = np.linspace(0, 1, channel_count)
    spectra = np.stack([compute_absorbance(positions), INSTRUMENTS[instrument](compute_absorbance, positions, rng)])
    source, target = spectra + noise_level * rng.normal(size=spectra.shape)
    y = 10 * amounts[:, :2] + 0.02 * rng.normal(size=(row_count, 2))
    wavelengths = np.linspace(*WAVELENGTH_RANGE, channel_count)
    return Transfer(instrument, source, target, y, np.resize(GENERATED_ROLES, row_count), wavelengths, ("a", "b"))
