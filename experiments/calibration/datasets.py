"""The data sets on which the selection's weights are fitted: the corpus, and generated ones with many classes."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeCV

from experiments.data.exports import name_columns

MAX_ROWS = 1800
MAX_NUMERIC_COLUMNS = 64
REGRESSION_TABLES = ("magic", "wdbc", "letter", "ionosphere", "phoneme", "pima")
MIN_CONTINUOUS_VALUES = 12
MAX_R2 = 0.98


class Dataset(NamedTuple):
    """Rows as numbers or images, their y, and for a corpus table its columns as they are."""

    x: np.ndarray
    y: np.ndarray
    frame: pd.DataFrame | None = None
    is_regression: bool = False


def list_datasets(data_directory: Path | None) -> dict[str, Callable[[], Dataset]]:
    """Return a loader for each data set. Names that agree up to a slash are left out together."""
    loaders: dict[str, Callable[[], Dataset]] = {}
    for seed, (class_count, side) in enumerate([(10, 12), (6, 12), (10, 12)]):
        loaders[f"strokes{seed}/images"] = partial(generate_strokes, seed, class_count, side)
        loaders[f"strokes{seed}/pixels"] = partial(generate_pixel_table, seed, class_count)
        loaders[f"strokes{seed}/embeddings"] = partial(generate_embeddings, seed, class_count)
        loaders[f"sensors{seed}"] = partial(generate_sensors, seed)
    for seed, (class_count, width) in enumerate([(2, 30), (4, 16), (6, 48), (3, 8)]):
        loaders[f"factors{seed}"] = partial(generate_factors, seed, class_count, width)
    for path in sorted(data_directory.glob("corpus/*.csv.gz")) if data_directory else ():
        name = path.name.removesuffix(".csv.gz")
        loaders[name] = partial(read_table, path)
        if name in REGRESSION_TABLES:
            loaders[f"{name}/regression"] = partial(read_regression_table, path)
    return loaders


def read_table(path: Path) -> Dataset:
    """Read a corpus table. Half of them are standardized, as users often do."""
    frame = pd.read_csv(path).head(MAX_ROWS)
    y = frame.pop("label").astype(str).to_numpy()
    x = pd.get_dummies(frame, drop_first=True, dtype=float).to_numpy(float)[:, :MAX_NUMERIC_COLUMNS]
    x = x[:, x.std(0) > 0]
    rng = np.random.default_rng(len(frame) + x.shape[1])
    named = name_columns(frame.iloc[:, : MAX_NUMERIC_COLUMNS // 2], rng)
    return Dataset(x / x.std(0) if rng.random() < 0.5 else x, y, named)


def read_regression_table(path: Path) -> Dataset:
    """Predict the continuous column that the others explain best, short of exactly."""
    x = read_table(path).x
    scaled = x / x.std(0)

    def compute_r2(index: int) -> float:
        others = np.delete(scaled, index, 1)
        r2 = RidgeCV().fit(others, scaled[:, index]).score(others, scaled[:, index])
        return r2 if r2 < MAX_R2 and len(np.unique(x[:, index])) >= MIN_CONTINUOUS_VALUES else -1

    index = max(range(x.shape[1]), key=compute_r2)
    return Dataset(np.delete(x, index, 1), x[:, index] + 0.5, is_regression=True)


def generate_strokes(seed: int, class_count: int, side: int, row_count: int = MAX_ROWS) -> Dataset:
    """Draw symbols: each class is two variants of a curve through five points, which every row perturbs."""
    rng = np.random.default_rng(seed)
    controls = rng.uniform(0.15, 0.85, (class_count, 1, 5, 2)) + rng.normal(0, 0.09, (class_count, 2, 5, 2))
    y = rng.integers(class_count, size=row_count)
    points = controls[y, rng.integers(2, size=row_count)] + rng.normal(0, 0.045 + 0.01 * seed, (row_count, 5, 2))
    points = (points - 0.5) @ (np.eye(2) + rng.normal(0, 0.08, (row_count, 2, 2))) + 0.5
    steps = np.linspace(0, 1, 8)[:, None, None, None]
    curve = (points[:, :-1] * (1 - steps) + points[:, 1:] * steps).transpose(1, 0, 2, 3).reshape(row_count, -1, 2)
    profiles = np.exp(-(((curve[..., None] - (np.arange(side) + 0.5) / side) / 0.07) ** 2))
    return Dataset(np.tanh(np.einsum("nph,npw->nhw", profiles[:, :, 0], profiles[:, :, 1])), y)


def generate_pixel_table(seed: int, class_count: int) -> Dataset:
    """Return small images as a table."""
    x, y, *_ = generate_strokes(seed, class_count, 7)
    return Dataset(x.reshape(len(x), -1).round(2), y)


def generate_embeddings(seed: int, class_count: int) -> Dataset:
    """Return sparse non-negative features, like a network's last layer or a bag of visual words."""
    x, y, *_ = generate_pixel_table(seed, class_count)
    rng = np.random.default_rng(seed)
    activations = (x - x.mean(0)) @ rng.normal(0, 0.4, (x.shape[1], 288)) + rng.normal(
        0, 0.3 * seed, (class_count, 288)
    )[y]
    rates = np.maximum(activations - 0.3, 0) ** 2 * rng.lognormal(0, 0.5, (len(x), 1))
    return Dataset(rng.poisson(rates + 0.05).astype(float) if seed % 2 == 0 else rates, y)


def generate_sensors(seed: int, class_count: int = 6, width: int = 48) -> Dataset:
    """Return strongly correlated responses: each class's pattern times a power of a varying concentration."""
    rng = np.random.default_rng(seed)
    y = rng.integers(class_count, size=MAX_ROWS)
    loadings = rng.normal(size=(6, width))
    patterns = 0.15 * rng.normal(size=(class_count, 6)) @ loadings + rng.normal(0, 0.1, (class_count, width))
    concentration = rng.uniform(-1.5, 1.5, (MAX_ROWS, 1)) * rng.uniform(0.5, 1, width)
    noise = 0.04 * rng.normal(size=(MAX_ROWS, 6)) @ loadings + rng.normal(0, 0.04 + 0.03 * seed, (MAX_ROWS, width))
    return Dataset(np.exp(patterns[y] + concentration + noise) * 10 ** rng.uniform(-1, 1 + seed, width), y)


def generate_factors(seed: int, class_count: int, width: int) -> Dataset:
    """Return columns that a few common factors dominate. The classes differ in other, weaker directions."""
    rng = np.random.default_rng(seed + 10)
    y, factor_count = rng.integers(class_count, size=MAX_ROWS), 1 + seed % 3
    factors = rng.standard_t(6, (MAX_ROWS, factor_count)) @ rng.normal(size=(factor_count, width))
    class_means = rng.normal(0, 1.2 / np.sqrt(width), (class_count, width))
    return Dataset(class_means[y] + factors + rng.normal(0, 0.25, (MAX_ROWS, width)), y)
