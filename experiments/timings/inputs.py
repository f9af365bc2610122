"""The cases' generated data."""

__lazy_modules__ = ["jmeta.sweeps.example"]  # A worker does not use it, and an older version may lack its names.

import pickle
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from jmeta.sweeps.example import SYNTHETIC_SHIFTS

SHIFTS_FILE_NAME = "shifts.pickle"
SOURCE_ROW_COUNT = 1200
UNLABELED_ROW_COUNT = 500
SHOTS = 3
COPY_NOISE_STD = 0.01
CLUSTER_RADIUS = 8

LATENT_FACTOR_COUNT = 5
CATEGORY_PERIOD = 5  # Every fifth column of a mixed table is categorical.
CATEGORY_LEVELS = np.array(["low", "medium", "high"])
CATEGORY_THRESHOLDS = (-1.5, 0.5)


class Rows(NamedTuple):
    """A source, labeled target rows and unlabeled target rows. `source_options` are more arguments of `Source`."""

    source_x: Any
    source_y: np.ndarray
    x: Any
    y: np.ndarray
    unlabeled: Any
    source_options: dict[str, Any]


def write_shifts(directory: Path) -> None:
    """Store the rows of every synthetic shift, so that the workers of any version read the same."""
    shifts = {}
    for name, shift in SYNTHETIC_SHIFTS.items():
        rng = np.random.default_rng(0)
        x, y = shift.load_data()
        source_rows, target_rows = np.split(rng.permutation(len(y)), [SOURCE_ROW_COUNT])
        shifts[name] = x[source_rows], y[source_rows], shift.apply(x[target_rows], rng), y[target_rows], shift.kind
    (directory / SHIFTS_FILE_NAME).write_bytes(pickle.dumps(shifts))


def read_shift(name: str, scale: int, shots: int = SHOTS) -> Rows:
    """Return a shift from the working directory, with `scale` times the usual rows, as noisy copies."""
    source_x, source_y, x, y, kind = pickle.loads(Path(SHIFTS_FILE_NAME).read_bytes())[name]
    rng = np.random.default_rng(0)

    def repeat_rows(rows: np.ndarray) -> np.ndarray:
        copies = np.concatenate([rows] * scale)
        return copies if copies.dtype == object else rng.normal(copies, COPY_NOISE_STD)

    labeled = select_labeled_rows(y, shots * scale)
    unlabeled = repeat_rows(x[:UNLABELED_ROW_COUNT])
    options = {"kind": kind} if kind else {}
    return Rows(repeat_rows(source_x), np.tile(source_y, scale), x[labeled], y[labeled], unlabeled, options)


def select_labeled_rows(y: np.ndarray, shots: int) -> np.ndarray:
    """Return the indices of each class's first `shots` rows."""
    return np.concatenate([np.flatnonzero(y == label)[:shots] for label in np.unique(y)])


def generate_clusters(column_count: int, class_count: int, shots: int, scale: int = 1) -> Rows:
    """Return Gaussian clusters, whose target is in other units."""
    rng = np.random.default_rng(0)
    source_count = SOURCE_ROW_COUNT * scale
    y = np.arange(source_count + UNLABELED_ROW_COUNT * scale) % class_count
    centers = CLUSTER_RADIUS / column_count**0.5 * rng.standard_normal((class_count, column_count), np.float32)
    x = centers[y] + rng.standard_normal((len(y), column_count), np.float32)
    target_x, target_y = 3 * x[source_count:] + 1, y[source_count:]
    labeled = select_labeled_rows(target_y, shots)
    return Rows(x[:source_count], y[:source_count], target_x[labeled], target_y[labeled], target_x, {})


def generate_export(column_count: int, scale: int) -> Rows:
    """Return a mixed table of correlated columns, whose target has other column names, order, units and codes."""
    rng = np.random.default_rng(0)
    source_count = SOURCE_ROW_COUNT * scale
    factors = rng.normal(size=(source_count + UNLABELED_ROW_COUNT * scale, LATENT_FACTOR_COUNT))
    y = np.where(factors[:, 0] + factors[:, 1] > 0, "yes", "no")
    original = {}
    exported = {}
    for index, new_index in enumerate(rng.permutation(column_count)):
        values = rng.normal(factors @ rng.normal(size=LATENT_FACTOR_COUNT))
        if index % CATEGORY_PERIOD:
            values = np.exp(rng.uniform(0.05, 0.5) * values).round(2)
            new_values: np.ndarray = rng.lognormal() * values
        else:
            codes = np.digitize(values, CATEGORY_THRESHOLDS)
            values = CATEGORY_LEVELS[codes]
            new_values = rng.permutation(len(CATEGORY_LEVELS))[codes]
        original[f"column_{index}"] = values[:source_count]
        exported[f"field_{new_index}"] = new_values[source_count:]
    target = pl.DataFrame(exported).select(sorted(exported))
    labeled = select_labeled_rows(y[source_count:], SHOTS * scale)
    return Rows(pl.DataFrame(original), y[:source_count], target[labeled], y[source_count:][labeled], target, {})
