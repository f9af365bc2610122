"""Handwritten digits. The readers return images in their publishers' units, and cache them."""

import gzip
from functools import cache
from pathlib import Path

import numpy as np
from scipy import ndimage
from sklearn.datasets import load_digits

from experiments.data.types import LabeledRows

SOURCE_ROW_COUNT = 900
ROTATION_DEGREES = 30
IDX_IMAGE_HEADER_BYTES = 16
IDX_LABEL_HEADER_BYTES = 8


@cache
def read_mnist(data: Path) -> LabeledRows:
    """Read MNIST's 10,000 test images, 28 × 28 (LeCun, Cortes & Burges)."""
    pixels = _read_idx(data / "digits" / "t10k-images-idx3-ubyte.gz", IDX_IMAGE_HEADER_BYTES)
    labels = _read_idx(data / "digits" / "t10k-labels-idx1-ubyte.gz", IDX_LABEL_HEADER_BYTES)
    return pixels.reshape(len(labels), 28, 28), labels.astype(int)


@cache
def read_usps(data: Path) -> LabeledRows:
    """Read the US Postal Service's 7,291 training images, 16 × 16 (LeCun et al. 1990)."""
    labels, pixels = np.hsplit(np.loadtxt(data / "digits" / "zip.train.gz"), [1])
    return pixels.reshape(len(labels), 16, 16), labels.ravel().astype(int)


@cache
def read_semeion(data: Path) -> LabeledRows:
    """Read 1,593 binary images, 16 × 16 (Semeion Research Center and Tactile Srl)."""
    pixels, one_hot = np.hsplit(np.loadtxt(data / "digits" / "semeion.data"), [-10])
    return pixels.reshape(len(one_hot), 16, 16), one_hot.argmax(1)


@cache
def read_optdigits(data: Path, suffix: str) -> LabeledRows:
    """Read the "tra" or "tes" part of UCI's optical digits, 8 × 8 (Alpaydin & Kaynak 1998)."""
    pixels, labels = np.hsplit(np.loadtxt(data / "digits" / f"optdigits.{suffix}", delimiter=","), [-1])
    return pixels.reshape(len(labels), 8, 8), labels.ravel().astype(int)


def normalize_images(rows: LabeledRows) -> LabeledRows:
    """Rescale the pixels to [0, 1]."""
    images, labels = rows
    return ((images - images.min()) / np.ptp(images)).astype(np.float32), labels


def load_bundled_digits() -> LabeledRows:
    """Return scikit-learn's 1,797 images, 8 × 8, in [0, 1] (Alpaydin & Kaynak 1998)."""
    digits = load_digits()
    return normalize_images((digits.images, digits.target))


def split_bundled_digits() -> tuple[LabeledRows, LabeledRows]:
    """Return `SOURCE_ROW_COUNT` random bundled digits for a source, and the rest for a target."""
    images, labels = load_bundled_digits()
    source_rows, target_rows = np.split(np.random.default_rng(0).permutation(len(labels)), [SOURCE_ROW_COUNT])
    return (images[source_rows], labels[source_rows]), (images[target_rows], labels[target_rows])


def distort_images(images: np.ndarray) -> np.ndarray:
    """Mirror images in [0, 1], rotate them by `ROTATION_DEGREES` counterclockwise, and invert them."""
    rotated = ndimage.rotate(images[:, :, ::-1], ROTATION_DEGREES, axes=(1, 2), reshape=False, mode="grid-constant")
    return 1 - rotated.clip(0, 1)


def downsample_images(images: np.ndarray, side: int) -> np.ndarray:
    """Average blocks of square images down to `side` × `side` pixels. `side` must divide their size."""
    factor = images.shape[1] // side
    return images.reshape(len(images), side, factor, side, factor).mean((2, 4))


def _read_idx(path: Path, header_bytes: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_bytes)
