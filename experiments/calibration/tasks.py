"""Transfer tasks from one data set: planted maps, population shifts, label noise and useless sources."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
from scipy import ndimage, stats

import jmeta
from experiments.calibration.datasets import Dataset
from experiments.data.exports import export_table

MAX_SOURCE_ROWS = 900
MAX_TEST_ROWS = 200
MAX_LABELED_ROWS = 500
REGRESSION_ROWS_PER_SHOT = 3
NOISY_CELL_SHARE = 0.15
LABEL_NOISE = 0.15
CLASS_SHARE_LOG_STDS = (0.0, 0.3, 0.8)  # Each cell draws one, by which the target's class shares leave the source's.
MIN_CLASS_ROWS = 12

type Shift = Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]  # From rows and class codes to rows.


class Task(NamedTuple):
    """One draw of a cell.

    Attributes:
        cell: The data set, the shift, the shots and whether there are unlabeled rows.
        expected_space: The planted space, "target only" for a useless source, or None.
    """

    cell: tuple[str, str, int, bool]
    source: jmeta.Source
    source_x: Any
    source_y: np.ndarray
    x: Any
    y: np.ndarray
    pairs: tuple[Any, Any] | None
    unlabeled: Any
    test_x: Any
    test_y: np.ndarray
    expected_space: str | None
    is_regression: bool


def change_units(x: np.ndarray, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Give each column its own gain and offset."""
    return (x + rng.normal(size=x.shape[1]) * x.std(0)) * 10 ** rng.uniform(-0.7, 0.7, x.shape[1])


def permute_columns(x: np.ndarray, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Change the units and the order."""
    return rng.permutation(change_units(x, codes, rng), axis=1)


def take_roots(x: np.ndarray, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Take square roots, with random signs in half of the tasks."""
    return np.sqrt(x - np.minimum(x.min(0), 0)) * (rng.choice([-1, 1], x.shape) if rng.random() < 0.5 else 1)


def rotate_basis(x: np.ndarray, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply a random orthogonal matrix."""
    return x @ stats.ortho_group.rvs(x.shape[1], random_state=rng)


def mix_columns(x: np.ndarray, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply a random linear map."""
    return x / (x.std(0) + 1e-9) @ rng.normal(size=(x.shape[1],) * 2)


def add_drift(x: np.ndarray, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Let each column's gain change, by an amount that also depends on the class."""
    strength, low = rng.uniform(0.1, 0.6), np.minimum(x.min(0), 0)
    log_gains = rng.normal(size=x.shape[1]) + 0.6 * rng.normal(size=(codes.max() + 1, x.shape[1]))[codes]
    return (x - low) * np.exp(strength * log_gains) + low


def replace_features(x: np.ndarray, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Measure the same samples by other, noisy and nonlinear features."""
    z = stats.zscore(x + rng.normal(0, 1e-9, x.shape)) * (rng.random(x.shape[1]) < 0.7)
    mixed = z @ rng.normal(size=(x.shape[1],) * 2) / np.sqrt(x.shape[1]) + rng.normal(0, 0.2, x.shape)
    return np.maximum(mixed + rng.normal(0, 0.5, x.shape[1]), 0)


def flip_images(x: np.ndarray, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Mirror, turn by quarters and invert."""
    return 1 - np.rot90(x[:, :, ::-1], rng.integers(4), (1, 2))


def rotate_images(x: np.ndarray, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Turn by any angle, and dim."""
    return 0.3 + 0.5 * ndimage.rotate(x, rng.uniform(20, 70), (1, 2), reshape=False, order=1)


def restyle_images(x: np.ndarray, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Imitate other writers: a smooth distortion for each class, and binary pixels."""
    grid, styled = np.indices(x.shape[1:]), np.empty_like(x)
    strength = rng.uniform(4, 12)
    for code in np.unique(codes):
        points = grid + strength * ndimage.gaussian_filter(rng.normal(size=grid.shape), (0, 3, 3))
        styled[codes == code] = [ndimage.map_coordinates(image, points, order=1) for image in x[codes == code]]
    return (styled > rng.uniform(0.3, 0.8)).astype(float)


def keep_rows(x: np.ndarray, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Change nothing."""
    return x


# Each shift's source, its function, and the space that undoes it.
TABLE_SHIFTS: dict[str, tuple[str, Shift, str | None]] = {
    "none": ("random", keep_rows, "identity"),
    "units": ("random", change_units, "scale"),
    "order": ("random", permute_columns, "reorder"),
    "roots": ("random", take_roots, None),
    "basis": ("random", rotate_basis, "orthogonal"),
    "mix": ("random", mix_columns, None),
    "drift": ("random", add_drift, None),
    "features": ("random", replace_features, None),
    "one class": ("random", change_units, None),
    "population": ("population", keep_rows, None),
    "subgroup": ("subgroup", keep_rows, None),
    "population and drift": ("population", add_drift, None),
    "population and units": ("population", change_units, None),
    "useless": ("useless", keep_rows, "target only"),
    "shuffled labels": ("shuffled", keep_rows, "target only"),
}
EXPORT_SHIFTS: dict[str, tuple[str, Shift, str | None]] = dict.fromkeys(
    ["export", "export, shifted"], ("frame", keep_rows, "reorder")
)
REGRESSION_SHIFTS = {
    "y units": ("random", keep_rows, None),
    "pairs": ("random", rotate_basis, None),
    "pairs and units": ("random", change_units, "scale"),
}
IMAGE_SHIFTS: dict[str, tuple[str, Shift, str | None]] = {
    "none": ("random", keep_rows, "identity"),
    "flip": ("random", flip_images, "geometric"),
    "turn": ("random", rotate_images, "warp"),
    "writers": ("random", restyle_images, None),
    "other writers": ("random", restyle_images, None),
    "useless": ("useless", keep_rows, "target only"),
}


def generate_tasks(name: str, dataset: Dataset, cells_per_shift: int, draw_count: int) -> Iterator[Task]:
    """Yield the tasks of one data set. They share a few sources."""
    rng = np.random.default_rng(crc32(name.encode()))
    x, y = dataset.x, dataset.y
    codes = np.zeros(len(y), int) if dataset.is_regression else np.unique(y, return_inverse=True)[1]
    flat = stats.zscore(x.reshape(len(x), -1) + rng.normal(0, 1e-9, (len(x), x[0].size)))
    population_score = stats.zscore(stats.rankdata(flat @ (rng.normal(size=flat.shape[1]) ** 3))) + rng.normal(
        0, 0.4, len(x)
    )
    subgroup_column = rng.integers(flat.shape[1])
    orders = {"population": np.argsort(population_score), "subgroup": np.argsort(flat[:, subgroup_column])}
    shuffled = rng.permutation(len(x))
    shifts = IMAGE_SHIFTS if x.ndim > 2 else TABLE_SHIFTS | ({} if dataset.frame is None else EXPORT_SHIFTS)
    if dataset.is_regression:
        shifts = {key: value for key, value in (shifts | REGRESSION_SHIFTS).items() if key != "one class"}

    # Each size of the labeled block is compiled anew, so a data set gets only one of the rarer numbers of shots.
    has_few_classes = codes.max() < 3
    common_shots = [1, 1, 3, 3, 10 if has_few_classes else 2]
    rare_shots = int(rng.choice([0, 0, 100] if has_few_classes else [0, 10, 10, 10]))

    def get_rows(kind: str, indices: np.ndarray) -> np.ndarray:
        rows = x[indices]
        if kind == "subgroup":  # What separates the sides is not measured, so that y given the columns changes too.
            rows[:, subgroup_column] = rng.choice(x[:, subgroup_column], len(rows))
        return rows

    @cache
    def get_source(kind: str) -> tuple[jmeta.Source, Any, np.ndarray, np.ndarray]:
        source_rows, target_rows = np.array_split(orders.get(kind, shuffled), 2)
        source_rows = rng.permutation(source_rows)[:MAX_SOURCE_ROWS]
        source_x = (
            dataset.frame.iloc[source_rows]
            if dataset.frame is not None and kind == "frame"
            else get_rows(kind, source_rows)
        )
        source_y = y[source_rows]
        if kind == "useless" and x.ndim > 2:
            source_y = np.roll(np.unique(y), 1)[codes[source_rows]]
        elif kind == "shuffled":
            source_y = rng.permutation(source_y)
        elif kind == "useless":
            signal = (
                stats.zscore(source_y)[:, None]
                if dataset.is_regression
                else np.eye(codes.max() + 1)[codes[source_rows]]
            )
            weights = rng.normal(0, 3 / np.sqrt(x.shape[1]), (signal.shape[1], x.shape[1]))
            source_x = signal @ weights + rng.normal(size=source_x.shape)
        target_rows = target_rows if dataset.is_regression else target_rows[np.isin(y[target_rows], source_y)]
        return jmeta.Source(source_x, source_y), source_x, source_y, target_rows

    for shift_name, (source_kind, shift, expected_space) in shifts.items():
        source, source_x, source_y, target_rows = get_source(source_kind)
        # Most corpus tables have two classes, so those with more count twice.
        for _ in range(cells_per_shift * (1 if has_few_classes else 2)):
            shots = int(rng.choice([*common_shots, rare_shots] if expected_space != "target only" else common_shots))
            shots = 5 if shift_name == "one class" or (shift_name in REGRESSION_SHIFTS and not shots) else shots
            has_pool = shots == rare_shots or rng.random() < 0.45
            is_noisy = rng.random() < NOISY_CELL_SHARE
            share_log_std = rng.choice(CLASS_SHARE_LOG_STDS)
            for _ in range(draw_count):
                rows = _resample_classes(rng.permutation(target_rows), codes, share_log_std, rng)
                if source_kind == "frame":
                    assert dataset.frame is not None
                    frame = export_table(
                        dataset.frame.iloc[rows],
                        np.random.default_rng(crc32(f"{name}{shift_name}".encode())),
                        float("shifted" in shift_name),
                    )[0]
                    rows, target_x = frame.index.to_numpy(), frame
                else:
                    target_x = shift(get_rows(source_kind, rows), codes[rows], rng)
                count = min(
                    shots * (REGRESSION_ROWS_PER_SHOT if dataset.is_regression else 1),
                    MAX_LABELED_ROWS // int(codes.max() + 1),
                )
                labeled, test = _split_rows(codes[rows], count, shift_name == "one class")
                target_y = 1.8 * y[rows] + 32 * y.std() if shift_name == "y units" else y[rows]
                labels = target_y[labeled]
                if is_noisy and len(labeled):
                    labels = np.where(rng.random(len(labels)) < LABEL_NOISE, rng.choice(target_y, len(labels)), labels)
                take = target_x.iloc.__getitem__ if source_kind == "frame" else target_x.__getitem__
                pairs = (take(labeled), x[rows][labeled]) if "pairs" in shift_name else None
                labeled = labeled[:0] if pairs else labeled
                unlabeled = (
                    take(np.setdiff1d(np.arange(len(rows)), [*labeled, *test[len(test) // 2 :]])[:400])
                    if has_pool
                    else None
                )
                yield Task(
                    (name, shift_name, shots, bool(has_pool)), source, source_x, source_y, take(labeled),
                    labels[: len(labeled)], pairs, unlabeled, take(test), target_y[test], expected_space,
                    dataset.is_regression,
                )  # fmt: skip


def _resample_classes(rows: np.ndarray, codes: np.ndarray, log_std: float, rng: np.random.Generator) -> np.ndarray:
    """Keep a log-normal share of each class's `rows`."""
    shares = rng.lognormal(0, log_std, codes.max() + 1)
    shares = np.maximum(shares / shares.max(), MIN_CLASS_ROWS / np.bincount(codes[rows], minlength=len(shares)).clip(1))
    return rows[rng.random(len(rows)) < shares[codes[rows]]]


def _split_rows(codes: np.ndarray, count: int, one_class: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the first rows of each class, up to half of it, and test rows."""
    by_class = [np.flatnonzero(codes == code) for code in np.unique(codes[:1] if one_class else codes)]
    labeled = np.concatenate([rows[: min(count, -(-len(rows) // 2))] for rows in by_class])
    return labeled, np.delete(np.arange(len(codes)), labeled)[:MAX_TEST_ROWS]
