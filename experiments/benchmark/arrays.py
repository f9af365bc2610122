"""Tasks on numeric tables and images, in their publishers' units.

Each `load_*_task` takes the data directory and a random generator, and returns a source and a target with no row in
common. docs/datasets.md describes them.
"""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
from scipy.io import loadmat
from scipy.ndimage import rotate, zoom
from scipy.stats import ortho_group

from experiments.benchmark.splits import Split, build_array_split, sample_target_rows, split_in_half
from experiments.data.digits import read_mnist, read_optdigits, read_semeion, read_usps
from experiments.data.omniglot import read_characters
from experiments.data.types import LabeledRows
from experiments.data.wine import read_wine_table

type Sides = tuple[LabeledRows, LabeledRows]
type SideLoader = Callable[[Path, np.random.Generator], Sides]

MAX_SOURCE_ROWS = 1500
OPTDIGITS_MAX_VALUE = 16
LOG10_GAIN_RANGE = (-1, 1)

CAMERA_ROW_COUNT = 1500
CAMERA_MARGIN = 4
CAMERA_DEGREE_RANGE = (20, 340)
CAMERA_BLACK_LEVEL = 40
CAMERA_CONTRAST = 120

ROOTS_SHAPE = (3000, 2)
ROOTS_RANGE = (-4, 4)
ROOTS_POSITIVE_BAND = (4, 9)

OMNIGLOT_CLASS_COUNT = 10
OMNIGLOT_SOURCE_DRAWINGS = 7
OMNIGLOT_ZOOM = 0.7


def draw_array_split(load_sides: SideLoader, data: Path, shots: int, seed: int) -> Split:
    """Subsample the source, and draw the target's labeled rows, in random order, and its test rows."""
    rng = np.random.default_rng(seed)
    (source_x, source_y), (x, y) = load_sides(data, rng)
    source_rows = rng.permutation(len(source_y))[:MAX_SOURCE_ROWS]
    labeled_rows, test_rows = sample_target_rows(y, shots, rng)
    return build_array_split((source_x, source_y), (x, y), source_rows, rng.permutation(labeled_rows), test_rows)


def load_negative_task(data: Path, rng: np.random.Generator) -> Sides:
    """Optical digits, and other writers' with the intensities inverted."""
    images, labels = read_optdigits(data, "tes")
    return read_optdigits(data, "tra"), (OPTDIGITS_MAX_VALUE - images, labels)


def load_camera_task(data: Path, rng: np.random.Generator) -> Sides:
    """USPS digits, and others that are mirrored, padded, rotated and reduced in contrast."""
    source, target = _split_sides(read_usps(data), rng)
    images, labels = (part[:CAMERA_ROW_COUNT] for part in target)
    intensities = (np.flip(images, axis=2) + 1) / 2
    padded = np.pad(intensities, [(0, 0), (CAMERA_MARGIN, CAMERA_MARGIN), (CAMERA_MARGIN, CAMERA_MARGIN)])
    rotated = rotate(padded, rng.uniform(*CAMERA_DEGREE_RANGE), axes=(1, 2), reshape=False, order=1)
    return source, (CAMERA_BLACK_LEVEL + CAMERA_CONTRAST * rotated, labels)


def load_columns_task(data: Path, rng: np.random.Generator) -> Sides:
    """Optical digits as a table, and other writers' with the columns permuted and rescaled."""
    return _read_digit_table(data, "tra"), _scramble_columns(_read_digit_table(data, "tes"), rng)


def load_sensors_task(data: Path, rng: np.random.Generator) -> Sides:
    """Gas sensor readings, and others with the columns permuted and rescaled."""
    source, target = _split_sides(_read_gas_batches(data, 1, 2, 6), rng)
    return source, _scramble_columns(target, rng)


def load_basis_task(data: Path, rng: np.random.Generator) -> Sides:
    """Optical digits as a table, and other writers' in a random orthonormal basis."""
    x, y = _read_digit_table(data, "tes")
    basis = ortho_group.rvs(x.shape[1], random_state=rng)
    return _read_digit_table(data, "tra"), (x @ basis, y)


def load_roots_task(data: Path, rng: np.random.Generator) -> Sides:
    """The squares of generated points, and other points unsquared. A row is positive if a square is in a band."""
    points = rng.uniform(*ROOTS_RANGE, ROOTS_SHAPE)
    low, high = ROOTS_POSITIVE_BAND
    is_in_band = (low < np.square(points)) & (np.square(points) < high)
    (source_points, source_y), target = _split_sides((points, is_in_band.any(1).astype(int)), rng)
    return (np.square(source_points), source_y), target


def load_resolution_task(data: Path, rng: np.random.Generator) -> Sides:
    """Optical digits at 8 × 8, and Semeion's at 16 × 16."""
    return read_optdigits(data, "tra"), read_semeion(data)


def load_usps_mnist_task(data: Path, rng: np.random.Generator) -> Sides:
    """USPS digits, and MNIST's."""
    return read_usps(data), read_mnist(data)


def load_wine_task(data: Path, rng: np.random.Generator) -> Sides:
    """Red wines, and white ones."""
    return _read_wines(data, "red"), _read_wines(data, "white")


def load_drift_task(data: Path, rng: np.random.Generator) -> Sides:
    """Gas sensor batches 1 and 2, and batch 6."""
    return _read_gas_batches(data, 1, 2), _read_gas_batches(data, 6)


def load_office_task(data: Path, rng: np.random.Generator) -> Sides:
    """Amazon's photographs and the webcam's, both as GoogLeNet features."""
    return _read_office(data, "GoogleNet1024/amazon"), _read_office(data, "GoogleNet1024/webcam")


def load_office_surf_task(data: Path, rng: np.random.Generator) -> Sides:
    """Amazon's photographs as GoogLeNet features, and the webcam's as SURF histograms."""
    return _read_office(data, "GoogleNet1024/amazon"), _read_office(data, "webcam_SURF_L10")


def load_unrelated_task(data: Path, rng: np.random.Generator) -> Sides:
    """A Gaussian cluster for each digit, and optical digits as a table."""
    x, y = _read_digit_table(data, "tes")
    class_count = y.max() + 1
    source_y = rng.integers(class_count, size=MAX_SOURCE_ROWS)
    centers = rng.normal(size=(class_count, x.shape[1]))
    noise = rng.normal(size=(MAX_SOURCE_ROWS, x.shape[1]))
    return (centers[source_y] + noise, source_y), (x, y)


def load_gas_later_task(data: Path, rng: np.random.Generator) -> Sides:
    """Gas sensor batch 3, and batches 4 and 5."""
    return _read_gas_batches(data, 3), _read_gas_batches(data, 4, 5)


def load_caltech_task(data: Path, rng: np.random.Generator) -> Sides:
    """Amazon's photographs and Caltech's, both as SURF histograms."""
    return _read_office(data, "amazon_SURF_L10"), _read_office(data, "Caltech10_SURF_L10")


def load_omniglot_task(data: Path, rng: np.random.Generator) -> Sides:
    """Random characters, and other people's drawings of them that are rotated, shrunk and inverted."""
    characters = rng.permutation(read_characters(data, "evaluation"))[:OMNIGLOT_CLASS_COUNT]
    source, target = np.split(characters, [OMNIGLOT_SOURCE_DRAWINGS], axis=1)
    target = 255 - zoom(np.rot90(target, axes=(2, 3)), (1, 1, OMNIGLOT_ZOOM, OMNIGLOT_ZOOM), order=1)
    return _label_drawings(source), _label_drawings(target)


def _label_drawings(drawings: np.ndarray) -> LabeledRows:
    class_count, drawing_count = drawings.shape[:2]
    return np.concatenate(drawings), np.arange(class_count).repeat(drawing_count)


def _split_sides(rows: LabeledRows, rng: np.random.Generator) -> Sides:
    x, y = rows
    source, target = ((x[indices], y[indices]) for indices in split_in_half(len(y), rng))
    return source, target


def _scramble_columns(rows: LabeledRows, rng: np.random.Generator) -> LabeledRows:
    """Give each column a random gain and offset, and permute the columns."""
    x, y = rows
    column_count = x.shape[1]
    gains = 10 ** rng.uniform(*LOG10_GAIN_RANGE, column_count)
    offsets = x.std(0) * rng.normal(size=column_count)
    return np.take(gains * (x + offsets), rng.permutation(column_count), axis=1), y


def _read_digit_table(data: Path, suffix: str) -> LabeledRows:
    images, labels = read_optdigits(data, suffix)
    return images.reshape(len(labels), -1), labels


def _read_wines(data: Path, color: str) -> LabeledRows:
    table = read_wine_table(data, color)
    return table.drop(columns="quality").to_numpy(), table["quality"].to_numpy(int)


@cache
def _read_gas_batches(data: Path, *batches: int) -> LabeledRows:
    with np.load(data / "gas" / "gas_drift.npz") as file:
        mask = np.isin(file["batch"], batches)
        return file["x"][mask], file["y"][mask]


@cache
def _read_office(data: Path, name: str) -> LabeledRows:
    variables = loadmat(data / "office-caltech" / f"{name}.mat", squeeze_me=True)
    return variables["fts"], variables["labels"].astype(int)
