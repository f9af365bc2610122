"""Small data sets that every test file shares, and with them their compiled code, which is most of the suite's time."""

from typing import NamedTuple

import hypothesis
import jax
import numpy as np
import pytest
from sklearn.datasets import load_digits

import jmeta

jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--optimized", action="store_true", help="compile at the optimization level that users get")


def pytest_configure(config):
    jax.config.update("jax_disable_most_optimizations", not config.getoption("optimized"))  # Halves compilation.
    if hasattr(config, "cache") and not jax.config.jax_compilation_cache_dir:  # Workers then share what they compile.
        jax.config.update("jax_compilation_cache_dir", str(config.cache.mkdir("compiled")))


class Split(NamedTuple):
    """A source, and other rows of the same kind for a test to transform."""

    source: jmeta.Source
    source_x: np.ndarray
    source_y: np.ndarray
    x: np.ndarray
    y: np.ndarray

    def few(self, shots):
        """Return the indices of the first `shots` rows of each class."""
        return np.concatenate([np.flatnonzero(self.y == label)[:shots] for label in np.unique(self.y)])


def split_rows(x, y, source_size):
    source_x, source_y = x[:source_size], y[:source_size]
    return Split(jmeta.Source(source_x, source_y), source_x, source_y, x[source_size:], y[source_size:])


@pytest.fixture(scope="session")
def digits():
    """8 × 8 images in 10 classes: 500 for the source, and 300 more."""
    data, order = load_digits(), np.random.default_rng(0).permutation(1797)[:800]
    return split_rows(data.images[order], data.target[order], 500)


@pytest.fixture(scope="session")
def table():
    """5 skewed columns in 3 well-separated classes: 240 rows for the source, and 120 more."""
    rng = np.random.default_rng(0)
    y = np.arange(360) % 3
    centers = np.array([[0, 0, 3, 1, 4], [4, 1, 0, 4, 3], [1, 5, 1, 0, 0]])
    return split_rows(centers[y] + rng.gamma([2, 3, 4, 6, 9], [0.6, 0.4, 0.3, 0.3, 0.2], (360, 5)), y, 240)


@pytest.fixture(scope="session")
def hard_table():
    """The shapes of `table`, with 8 clusters in each class. A few labels miss most clusters, so only a source helps."""
    rng = np.random.default_rng(0)
    clusters = np.arange(360) % 24
    centers = rng.gamma([1, 2, 4, 8, 30], 1, (24, 5))
    centers = (centers - centers.min(0)) / centers.std(0) + 1
    return split_rows(centers[clusters] + rng.normal(0, 0.15, (360, 5)), clusters % 3, 240)
