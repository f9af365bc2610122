"""The target's rows: sampled, encoded, and padded to one of a few sizes."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jmeta.arrays import flatten_rows, pad_array
from jmeta.cross_validation import find_replicates
from jmeta.inputs.base import InputEncoder
from jmeta.inputs.rows import MAX_FEATURES, take_rows
from jmeta.labels import LabelEncoder
from jmeta.source.sampling import sample_by_class

# Few sizes, so that a new data set finds its code already compiled.
BLOCK_SIZES = (32, 128, 512, 1024)
POOL_SIZES = (0, 128, 512, 1024)
MAX_BLOCK_PAIRS = 512
MAX_POOL_VALUES = 2**23
MAX_OUTLIER_SHARE = 0.5  # A row with more outlying values than this is left out.


class LabeledRows(NamedTuple):
    """Results of `as_rows` with their outputs and sample weights."""

    rows: Any
    y: np.ndarray
    weights: np.ndarray

    def take(self, indices: np.ndarray) -> "LabeledRows":
        """Return the rows at `indices`."""
        return LabeledRows(take_rows(self.rows, indices), self.y[indices], self.weights[indices])


class TargetData(NamedTuple):
    """The labeled block (labeled rows, paired rows and padding), followed by the pool (unlabeled rows and padding).

    Attributes:
        weights: Zero for padding. The replicates of a row share a total weight of one.
        missing: Marks the values of `x` that are imputed.
        y: The block's outputs. Those of a paired row are the first source's prediction.
        samples: For each row of the block but its padding, the index of the first row that measures the same sample.
        labeled_count: The labeled rows in the block.
        labeled: All labeled rows, or None.
        unlabeled_count: The unlabeled rows that the user gave.
    """

    encoder: InputEncoder
    x: np.ndarray
    weights: np.ndarray
    missing: np.ndarray
    y: np.ndarray
    samples: np.ndarray
    labeled_count: int
    labeled: LabeledRows | None
    unlabeled_count: int

    @property
    def pair_count(self) -> int:
        """The paired rows in the block."""
        return len(self.samples) - self.labeled_count

    @property
    def pool_count(self) -> int:
        """The unlabeled rows in `x`."""
        return int(np.count_nonzero(self.weights[len(self.y) :]))

    def get_replicates(self) -> np.ndarray | None:
        """Return a matrix with a one where two rows of the block are the same sample, or None if no two are."""
        samples = np.concatenate([self.samples, np.arange(len(self.samples), len(self.y))])
        return None if (samples == np.arange(len(samples))).all() else np.float32(samples[:, None] == samples)

    def get_evaluation_weights(self) -> tuple[np.ndarray, float]:
        """Return weights for the block's held-out errors, and Kish's effective number of distinct samples.

        Each sample counts once, and a paired row does not count if its sample also has a true label.
        """
        samples = self.samples
        is_paired = np.arange(len(samples)) >= self.labeled_count
        sample_weights = np.bincount(samples, self.weights[: len(samples)])
        is_counted = ~(is_paired & np.isin(samples, samples[~is_paired]))
        weights = is_counted * sample_weights[samples] / np.bincount(samples, is_counted)[samples]
        return pad_array(weights, len(self.y)), float(sample_weights.sum() ** 2 / np.square(sample_weights).sum())


def build_target(
    labeled: LabeledRows | None,
    paired: LabeledRows | None,
    pools: list[Any],
    labels: LabelEncoder,
    fit_encoder: Callable[..., InputEncoder],
    rng: np.random.Generator,
) -> TargetData:
    """Fit the target's encoder, and arrange its rows.

    Args:
        labeled: The labeled rows. They are reordered so that those in the block come first.
        paired: The target's side of the pairs, of which the block takes the first `MAX_BLOCK_PAIRS`.
        pools: Results of `as_rows` without labels.
        labels: The encoder of `labeled.y`.
        fit_encoder: Fits an encoder on results of `as_rows`.
        rng: Samples the pools.
    """
    block = []
    pair_count = 0 if paired is None else min(len(paired.y), MAX_BLOCK_PAIRS)
    if labeled is not None:
        chosen = np.sort(sample_by_class(labels.get_groups(labeled.y).argmax(1), BLOCK_SIZES[-1] - pair_count))
        block.append(labeled.take(chosen))
        labeled = labeled.take(np.concatenate([chosen, np.setdiff1d(np.arange(len(labeled.y)), chosen)]))
    if paired is not None:
        block.append(paired.take(np.arange(pair_count)))
    parts = [*(part.rows for part in (labeled, paired) if part is not None), *pools]
    encoder = fit_encoder(*(_sample_rows(rows, MAX_POOL_VALUES // _get_row_size(rows), rng) for rows in parts))

    unlabeled_count = sum(map(len, pools))
    limit = max(
        size for size in POOL_SIZES if size * _get_row_size(parts[0]) <= MAX_POOL_VALUES or size <= POOL_SIZES[1]
    )
    pools = [_sample_rows(rows, len(rows) * limit // max(unlabeled_count, limit), rng, shuffle=True) for rows in pools]
    block_x, block_missing, block_weights = _encode_parts(encoder, [part.rows for part in block])
    pool_x, pool_missing, pool_weights = _encode_parts(encoder, [rows for rows in pools if len(rows)])

    y = np.concatenate([np.zeros((0, labels.output_count), np.float32), *(part.y for part in block)])
    labeled_count = len(y) - pair_count
    samples = find_replicates(block_x, y, np.arange(len(y)) >= labeled_count, labels.replicate_tolerance)
    block_weights *= np.concatenate([[], *(part.weights for part in block)]) / np.bincount(samples)[samples]
    block_size = min(size for size in BLOCK_SIZES if size >= len(y))
    pool_size = min(size for size in POOL_SIZES if size >= len(pool_x))
    x, missing, weights = (
        np.concatenate([pad_array(first, block_size), pad_array(second, pool_size)])
        for first, second in [(block_x, pool_x), (block_missing, pool_missing), (block_weights, pool_weights)]
    )
    y = pad_array(y, block_size)
    return TargetData(encoder, x, weights, missing, y, samples, labeled_count, labeled, unlabeled_count)


def _get_row_size(rows: Any) -> int:
    return math.prod(rows.shape[1:]) if len(rows.shape) > 1 else MAX_FEATURES  # Texts become wide rows.


def _sample_rows(rows: Any, count: int, rng: np.random.Generator, shuffle: bool = False) -> Any:
    return rows if len(rows) <= count and not shuffle else take_rows(rows, rng.permutation(len(rows))[:count])


def _encode_parts(encoder: InputEncoder, parts: list[Any]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return canonical rows with their outliers imputed, the mask of imputed values, and each row's weight."""
    x = np.concatenate([np.zeros((0, *encoder.shape), np.float32), *map(encoder.encode, parts)])
    missing = np.concatenate([np.zeros((0, *encoder.shape), bool), *map(encoder.find_missing, parts)])
    if not len(x):
        return x, missing, np.zeros(0, np.float32)
    outliers = encoder.find_outliers(x)
    x[outliers] = 0
    return x, missing | outliers, np.float32(flatten_rows(outliers).mean(1) <= MAX_OUTLIER_SHARE)
