"""Pool-based active learning: weighted k-medoids on the rows' features and predictions.

A label says most about the rows near it, so the picks cover the pool. Rows are near if their features, their predicted
classes and the predictions of each rival metaphor agree, and a row counts for more if its prediction is uncertain.
"""

import math
from itertools import product
from numbers import Integral
from typing import Any

import numpy as np
from jaxtyping import Float

from jmeta.arrays import TINY, compute_squared_distances, flatten_rows, normalize
from jmeta.features.base import apply_transforms, compute_descriptors, fit_transforms
from jmeta.inputs.rows import take_rows
from jmeta.labels import ClassEncoder
from jmeta.prediction.predictor import Predictor
from jmeta.scheduling import run_job

MAX_POOL_ROWS = 1024  # A larger pool is sampled, since the distances between all its rows are needed.
MAX_POOL_VALUES = 2**25
ROWS_PER_PICK = 4  # More picks than this allows are made from several disjoint samples.
NEIGHBOR_COUNT = 7
SMOOTHING_STEPS = 2  # Averaging over neighbors contracts each cluster, as label propagation will.
PREDICTION_WEIGHT = 0.5  # The variance of the predictions in the distance. That of the features is one.
RIVAL_WEIGHT = 0.25  # The same for all the metaphors' own predictions.
UNCERTAINTY_WEIGHT = 0.5  # The share of the rows' total weight that follows their uncertainty.
NOVEL_ROW_WEIGHT = 0.1
SWAP_ROUNDS = 2
MAX_SWAPPED_PICKS = 64  # Swaps gain little among more picks than this.
PADDING_TOLERANCE = 1e-4


def suggest_labels(predictor: Predictor, X: Any, count: int) -> np.ndarray:
    """Choose the rows to label next.

    Args:
        predictor: A fitted model's, with or without labels.
        X: Unlabeled target rows.
        count: The number of rows to choose.

    Returns:
        `count` distinct indices into `X`, starting with the most useful. The same arguments give the same result.

    Raises:
        ValueError: If `count` is not an integer between 1 and the number of rows.
    """
    rows = predictor.read_rows(X)
    if isinstance(count, bool) or not isinstance(count, Integral) or not 1 <= count <= len(rows):
        raise ValueError(f"count must be an integer from 1 to the {len(rows):,} rows of X, not {count!r}.")
    pool_size = max(min(MAX_POOL_ROWS, MAX_POOL_VALUES // math.prod(predictor.encoder.shape)), ROWS_PER_PICK)
    pool_count = math.ceil(min(ROWS_PER_PICK * count, len(rows)) / pool_size)
    order = np.random.default_rng(0).permutation(len(rows))[: pool_count * pool_size]
    picks = np.empty(count, int)
    for index in range(pool_count):
        pool = np.sort(order[index::pool_count])
        x = predictor.encoder.encode(take_rows(rows, pool))
        picks[index::pool_count] = pool[_choose_rows(predictor, x, len(picks[index::pool_count]))]
    return picks


def _choose_rows(predictor: Predictor, x: np.ndarray, count: int) -> np.ndarray:
    outputs = run_job(predictor.schedule_outputs(x))
    rivals = np.stack(
        [run_job(one.schedule_prediction(one.map_rows(x), predictor.labels)) for one in predictor.metaphors], axis=1
    )
    weights, is_ordinary = np.ones(len(x), np.float32), np.ones(len(x), bool)
    if predictor.novelty is not None:
        mapped = predictor.metaphors[0].map_rows(x)
        is_ordinary = predictor.novelty.compute_reliability(x, mapped)[:, 0] == 1
        weights[predictor.novelty.is_novel(x, mapped)] = NOVEL_ROW_WEIGHT
        is_ordinary |= is_ordinary.sum() < count
    # Far rows would dominate every distance, and their labels would say nothing about the other rows.
    x, outputs, rivals, weights = (array[is_ordinary] for array in (x, outputs, rivals, weights))

    features, labeled_features = _compute_features(predictor, x)
    labeled = compute_squared_distances(labeled_features, features).argmin(1)
    blocks = [
        _standardize(_smooth_features(features)),
        PREDICTION_WEIGHT**0.5 * _standardize(outputs),
        RIVAL_WEIGHT**0.5 * _standardize(flatten_rows(rivals)),
    ]
    coordinates = np.concatenate(blocks, axis=1)
    uncertainty = rivals.var(1).sum(1)
    if isinstance(predictor.labels, ClassEncoder):
        uncertainty += 1 - outputs.max(1)
    weights *= (1 - UNCERTAINTY_WEIGHT) / len(x) + UNCERTAINTY_WEIGHT * normalize(uncertainty)
    distances = compute_squared_distances(coordinates, coordinates).clip(0)
    return np.flatnonzero(is_ordinary)[find_medoids(distances, weights, labeled, count)]


def find_medoids(distances: Float[np.ndarray, "n n"], weights: np.ndarray, fixed: np.ndarray, count: int) -> np.ndarray:
    """Return `count` rows that, with the `fixed` ones, minimize the weighted distance of each row to its nearest.

    A greedy pass adds one row at a time. Each swap round then replaces every pick by the best row given the others.
    """
    baseline = distances[fixed].min(0, initial=distances.max())

    def find_best_row(nearest: np.ndarray, others: list[int]) -> int:
        costs = np.minimum(distances, nearest) @ weights
        costs[others] = np.inf
        return int(costs.argmin())

    picks: list[int] = []
    nearest = baseline
    for _ in range(count):
        picks.append(find_best_row(nearest, picks))
        nearest = np.minimum(nearest, distances[picks[-1]])
    for _, index in product(range(SWAP_ROUNDS if count <= MAX_SWAPPED_PICKS else 0), range(count)):
        others = picks[:index] + picks[index + 1 :]
        picks[index] = find_best_row(np.vstack([baseline, distances[others]]).min(0), others)
    return np.array(picks)


def _compute_features(predictor: Predictor, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the features of `x`, weighted by their prior, and those of the labeled rows that the model holds."""
    family, weights = predictor.encoder.feature_family, np.ones(len(x), np.float32)
    descriptors = compute_descriptors(family.descriptor, x)
    scalers, log_prior = family.fit_target_scalers(descriptors, weights)
    gains = np.exp((log_prior - np.max(log_prior)) / 2)

    def concatenate_blocks(blocks: Any) -> np.ndarray:
        return np.concatenate([gain * block for gain, block in zip(gains, blocks, strict=True)], axis=1)

    if predictor.blend is None or len(predictor.blend.residual.transforms) != len(gains):
        transforms = fit_transforms(family.descriptor, scalers, descriptors, weights)
        features = concatenate_blocks(transform.transform_descriptors(descriptors) for transform in transforms)
        return features, features[:0]
    residual = predictor.blend.residual
    labeled = concatenate_blocks(residual.rows)
    padding = concatenate_blocks(apply_transforms(residual.transforms, np.zeros_like(x[:1])))
    is_padding = np.isclose(labeled, padding, atol=PADDING_TOLERANCE).all(1)
    return concatenate_blocks(apply_transforms(residual.transforms, x)), labeled[~is_padding]


def _smooth_features(features: np.ndarray) -> np.ndarray:
    distances = compute_squared_distances(features, features)
    rank = min(NEIGHBOR_COUNT, len(features) // ROWS_PER_PICK)
    is_neighbor = distances <= np.partition(distances, rank)[:, rank, None]
    transitions = normalize((is_neighbor | is_neighbor.T).astype(np.float32))
    for _ in range(SMOOTHING_STEPS):
        features = transitions @ features
    return features


def _standardize(block: np.ndarray) -> np.ndarray:
    return (block - block.mean(0)) / np.sqrt(block.var(0).sum() + TINY)
