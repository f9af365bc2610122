"""Problems that need no files: for each space, a synthetic shift that it can undo."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import rotate
from scipy.stats import ortho_group
from sklearn.datasets import load_digits

from jmeta.source.source import Source
from jmeta.sweeps.grid import Grid

# Generated data has the size of the digits.
ROW_COUNT = 1797
SOURCE_ROW_COUNT = 1200
CLASS_COUNT = 10
COLUMN_COUNT = 64
WINDOW_SHAPE = (32, 6)

type LabeledRows = tuple[np.ndarray, np.ndarray]


class SyntheticShift(NamedTuple):
    """A data set, the function `(x, rng)` that turns its rows into the target's, and the source's `kind`."""

    load_data: Callable[[], LabeledRows]
    apply: Callable[[np.ndarray, np.random.Generator], np.ndarray]
    kind: str | None = None


def load_digit_rows(shape: tuple[int, ...] = (COLUMN_COUNT,)) -> LabeledRows:
    """Return scikit-learn's handwritten digits, each in this `shape`."""
    X, y = load_digits(return_X_y=True)
    return X.reshape(-1, *shape), y


def generate_spectra() -> LabeledRows:
    """Return noisy spectra, in which each class has its own heights for eight peaks."""
    rng = np.random.default_rng(0)
    y = np.arange(ROW_COUNT) % CLASS_COUNT
    peaks = np.exp(-(((np.arange(COLUMN_COUNT) - np.linspace(8, 56, 8)[:, None]) / 3) ** 2))
    heights = rng.normal(rng.uniform(1, 3, (CLASS_COUNT, len(peaks)))[y], 0.3)
    return np.asarray(rng.normal(heights @ peaks, 0.02)), y


def generate_texts() -> LabeledRows:
    """Return texts of random words, in which each class has its own word frequencies."""
    rng = np.random.default_rng(0)
    y = np.arange(ROW_COUNT) % CLASS_COUNT
    words = ["".join(letters) for letters in rng.choice(list("abdegilmnoprtu"), (200, 7))]
    frequencies = rng.dirichlet(np.full(len(words), 0.1), CLASS_COUNT)
    return np.array([" ".join(rng.choice(words, 8, p=frequencies[label])) for label in y], object), y


def generate_signals() -> LabeledRows:
    """Return noisy sine waves, in which each class has its own frequency, channel amplitudes and offsets."""
    rng = np.random.default_rng(0)
    y = np.arange(ROW_COUNT) % CLASS_COUNT
    length, channel_count = WINDOW_SHAPE
    amplitudes = rng.lognormal(0, 0.7, (CLASS_COUNT, 1, channel_count))
    offsets = rng.normal(0, 0.5, (CLASS_COUNT, 1, channel_count))
    cycles = np.linspace(2, 5, CLASS_COUNT)[y, None] * np.arange(length) / length + rng.random((ROW_COUNT, 1))
    return np.asarray(rng.normal(offsets[y] + amplitudes[y] * np.sin(2 * np.pi * cycles)[..., None], 0.3)), y


_load_images = partial(load_digit_rows, (8, 8))

SYNTHETIC_SHIFTS = {
    "identity": SyntheticShift(load_digit_rows, lambda x, rng: x),
    "scale": SyntheticShift(
        load_digit_rows, lambda x, rng: (x + rng.normal(0, 5, COLUMN_COUNT)) * rng.uniform(0.2, 5, COLUMN_COUNT)
    ),
    "quadratic": SyntheticShift(load_digit_rows, lambda x, rng: np.sqrt(x)),
    "reorder": SyntheticShift(load_digit_rows, lambda x, rng: rng.permutation(x, axis=1)),
    "orthogonal": SyntheticShift(load_digit_rows, lambda x, rng: x @ ortho_group.rvs(COLUMN_COUNT, random_state=rng)),
    "linear": SyntheticShift(load_digit_rows, lambda x, rng: x @ rng.normal(size=(COLUMN_COUNT, COLUMN_COUNT))),
    "geometric": SyntheticShift(_load_images, lambda x, rng: 16 - x[:, :, ::-1]),
    "warp": SyntheticShift(_load_images, lambda x, rng: rotate(x, 30, axes=(1, 2), reshape=False, order=1)),
    "spectrum": SyntheticShift(generate_spectra, lambda x, rng: 0.5 + 2 * np.roll(x, 2, axis=1)),
    "dictionary": SyntheticShift(
        generate_texts, lambda x, rng: np.array([text.replace(" ", "s ") + "s" for text in x], object)
    ),
    "ring": SyntheticShift(generate_signals, lambda x, rng: np.roll(x, 2, axis=2), "signals"),
    "axes": SyntheticShift(generate_signals, lambda x, rng: x * [1, -1, 1, -1, 1, -1], "signals"),
    "channels": SyntheticShift(generate_signals, lambda x, rng: 2 * rng.permutation(x, axis=2), "signals"),
    "tempo": SyntheticShift(generate_signals, lambda x, rng: x[:, ::2], "signals"),
}


def build_example_grid(shift_names: list[str], **axes: Any) -> Grid:
    """Return a grid with a target for each of `SYNTHETIC_SHIFTS[name]`, which must share one data set."""
    first = SYNTHETIC_SHIFTS[shift_names[0]]
    X, y = first.load_data()
    source_rows, target_rows = np.split(np.random.default_rng(0).permutation(len(y)), [SOURCE_ROW_COUNT])
    targets = {
        f"{name} shift": (SYNTHETIC_SHIFTS[name].apply(X[target_rows], np.random.default_rng(0)), y[target_rows])
        for name in shift_names
    }
    return Grid({"original": Source(X[source_rows], y[source_rows], kind=first.kind)}, targets, **axes)


def build_default_grid() -> Grid:
    """Return the grid that `jmeta sweep` runs without a file."""
    spaces = ["scale", "orthogonal"]
    return build_example_grid(spaces, spaces=spaces, shots=[1, 2, 3], seeds=4, unlabeled=True)
