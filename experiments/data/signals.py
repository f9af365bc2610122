"""Windows of EMG and of motion sensors: recorded, and generated with a known shift."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

CLASS_COUNT = 5
GRAVITY = 9.81
MIRRORED_Y = np.array([1, -1, 1, -1, 1, -1])  # A gyroscope's axes also take the determinant's sign.


class Windows(NamedTuple):
    """`(n, time, channels)` windows and their classes."""

    x: np.ndarray
    y: np.ndarray


class Shift(NamedTuple):
    """A labeled source, a pool from which the target's labeled windows are drawn, and test windows."""

    name: str
    source: Windows
    calibration: Windows
    test: Windows


def generate_armband(
    row_count: int, seed: int, *, turn: float = 0, flip: bool = False, channel_count: int = 8, length: int = 40
) -> Windows:
    """Return EMG-like noise from a ring of electrodes. Each gesture activates two muscles at its own angles.

    The pattern that an unturned ring has on channel `i` appears on channel `i + turn`, or `turn - i` with `flip`.
    """
    muscles = np.random.default_rng(0).uniform(0, 2 * np.pi, (CLASS_COUNT, 2, 1))
    rng = np.random.default_rng(seed)
    y = np.arange(row_count) % CLASS_COUNT
    angles = (-1 if flip else 1) * (np.arange(channel_count) - turn) * 2 * np.pi / channel_count
    efforts = rng.lognormal(np.log([30, 15]), 0.3, (row_count, 2))[..., None]
    amplitudes = 3 + (efforts * np.exp(2 * np.cos(angles - muscles[y]) - 2)).sum(1)
    return Windows(amplitudes[:, None] * rng.standard_normal((row_count, length, channel_count)), y)


def generate_motion(row_count: int, seed: int, *, length: int = 40, rate: float = 20) -> Windows:
    """Return an accelerometer's and a gyroscope's axes at `rate` Hz. Each activity has its posture, swing and pace."""
    postures, swings, spins = np.random.default_rng(1).standard_normal((3, CLASS_COUNT, 3))
    rng = np.random.default_rng(seed)
    y = np.arange(row_count) % CLASS_COUNT
    posture, swing, spin = (values[y] + rng.normal(0, 0.3, (row_count, 3)) for values in (postures, swings, spins))
    frequencies = np.geomspace(1, 2.5, CLASS_COUNT)[y] * rng.lognormal(0, 0.05, row_count)
    phases = 2 * np.pi * (frequencies[:, None] * np.arange(length) / rate + rng.random((row_count, 1)))[..., None]
    posture += [1, 0.5, 0]
    gravity = GRAVITY * posture / np.linalg.norm(posture, axis=1, keepdims=True)
    acceleration = gravity[:, None] + 2 * swing[:, None] * (np.sin(phases) + 0.3 * np.cos(2 * phases))
    x = np.concatenate([acceleration, spin[:, None] * np.cos(phases)], axis=2)
    return Windows(x + rng.normal(0, 1, x.shape) * np.repeat([0.3, 0.1], 3), y)


def generate_shifts() -> Iterator[Shift]:
    """Yield a turned armband and a mirrored motion sensor."""
    armbands = (generate_armband(200, seed, turn=1.3, channel_count=6) for seed in (2, 3))
    yield Shift("generated armband", generate_armband(300, 1, channel_count=6), *armbands)
    motions = (Windows(x * MIRRORED_Y, y) for x, y in (generate_motion(200, seed) for seed in (2, 3)))
    yield Shift("generated motion", generate_motion(300, 1), *motions)


def load_armbands(data_directory: Path) -> Iterator[Shift]:
    """Yield each person of Campbell et al. (2024), before and after the armband is turned by 45 degrees."""
    with np.load(data_directory / "signals" / "armband.npz") as file:
        x, y, subjects, sessions = (file[name] for name in ("x", "y", "subject", "session"))
    for subject in np.unique(subjects):
        masks = ((subjects == subject) & mask for mask in (sessions == 0, sessions == 1, sessions > 1))
        yield Shift("armband", *(Windows(x[mask], y[mask]) for mask in masks))


def load_arms(data_directory: Path) -> Iterator[Shift]:
    """Yield four people's arm and four other people's opposite arm, from Altun et al. (2010), in both directions."""
    with np.load(data_directory / "signals" / "arms.npz") as file:
        arms, y, subjects = (file[name] for name in ("x", "y", "subject"))
    is_calibration = np.random.default_rng(0).random(len(y)) < 0.5
    for is_source in (subjects < 4, subjects >= 4):
        for source_x, x in (arms, arms[::-1]):
            masks = ~is_source & is_calibration, ~is_source & ~is_calibration
            yield Shift(
                "arms", Windows(source_x[is_source], y[is_source]), *(Windows(x[mask], y[mask]) for mask in masks)
            )
