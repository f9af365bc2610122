"""Fitting a `RidgeModel`, whose transform, kernel and penalty are chosen by leave-one-out loss."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from sklearn.linear_model import RidgeCV

from jmeta.arrays import (
    TINY,
    compute_inverse_cholesky,
    compute_squared_distances,
    get_padded_size,
    map_batches,
    normalize,
    pad_array,
    safe_exp,
)
from jmeta.features.aggregation import GROUP_SIZE, average_groups, group_neighbors
from jmeta.features.base import FeatureFamily, FeatureTransform, RootScaler, compute_descriptors, fit_transforms
from jmeta.features.prior import FeaturePrior
from jmeta.likelihoods import Likelihood
from jmeta.source.models.ridge import KernelHead, LinearHead, RidgeModel, compute_rbf_kernel

CORE_ROWS = 2048  # The transforms and the linear head are fitted on these.
MAX_ROWS = 4 * CORE_ROWS  # The kernel head is fitted on these, augmented rows included.
MAX_VALUES = 2**25
AUGMENTED_COPIES = 3
COMPARISON_ROWS = 512  # Transforms and kernels are compared on these.
HELD_OUT_ROWS = 1024  # The chosen kernel is solved exactly on these, which gives leave-one-out scores.
DESCRIPTOR_BATCH_SIZE = 128
MAX_FEATURES = 160
KERNELS = ((0.15, 0.003), (0.5, 0.02), (3.0, 0.1))  # RBF gamma and noise variance.
ROOT_HANDICAP = 1.1  # Roots magnify a map's errors near zero, so they must be clearly better.
PRIOR_MIN_SCALE = 0.3  # Alike features share their units, so a faint one must not be magnified.
PRIOR_JITTER = 1e-3
AUGMENTED_NOISE = 0.04  # Augmented rows lie close together, and a smoother fit transfers better.
MAX_CENTERS = 768  # Every step of a search and every prediction costs in proportion.
MIN_RESIDUAL = 1e-4
CENTER_JITTER = 2e-4
PENALTIES = np.geomspace(10, 1e-6, 15)
LOG_ERROR_TOLERANCE = 0.04  # Mean squared errors within about 4 % count as equal.


class RidgeFit(NamedTuple):
    """A fitted model and its by-products.

    Attributes:
        held_out: Each head's leave-one-out scores for the first rows.
        transforms: Every transform that was compared.
        descriptors: Those of the first `CORE_ROWS` rows.
    """

    model: RidgeModel
    held_out: np.ndarray
    transforms: tuple[FeatureTransform, ...]
    descriptors: np.ndarray


def fit_ridge_model(
    family: FeatureFamily,
    likelihood: Likelihood,
    x: np.ndarray,
    y: np.ndarray,
    codes: np.ndarray,
    weights: np.ndarray,
    prior: FeaturePrior | None = None,
) -> RidgeFit:
    """Fit a kernel head and a linear head, the better first.

    Args:
        family: The feature transforms to choose among.
        likelihood: Gives the loss that chooses.
        x: Shuffled canonical rows.
        y: Their outputs.
        codes: Their classes or bands.
        weights: Their sample weights, with a mean near one.
        prior: Which features are alike.
    """
    core, first = slice(CORE_ROWS), slice(HELD_OUT_ROWS)
    descriptors = _describe_rows(family, x)
    scalers = family.fit_source_scalers(descriptors[core], weights[core], 0 if prior is None else PRIOR_MIN_SCALE)
    transforms = fit_transforms(family.descriptor, scalers, descriptors[core], weights[core])
    offset = normalize(weights) @ y
    centered = y - offset

    def calibrate(scores: np.ndarray) -> tuple[float, np.ndarray]:
        return likelihood.calibrate(scores + offset, y[: len(scores)], weights[: len(scores)])  # type: ignore[return-value]

    losses = {}
    for index, transform in enumerate(transforms):
        features = transform.transform_descriptors(descriptors[:COMPARISON_ROWS])
        distances = compute_squared_distances(features, features)
        handicap = ROOT_HANDICAP if isinstance(transform.scaler, RootScaler) else 1
        for kernel in KERNELS:
            losses[index, kernel] = (
                handicap * calibrate(_solve_kernel_ridge(distances, centered, weights, *kernel)[1])[0]
            )
    index, (gamma, noise) = min(losses, key=losses.__getitem__)
    transform = transforms[index].reduce_width(descriptors[core], MAX_FEATURES)
    features = transform.transform_descriptors(descriptors)

    distances = compute_squared_distances(features[first], features[first])
    duals, kernel_scores = _solve_kernel_ridge(distances, centered, weights, gamma, noise)
    rows, all_features = np.arange(len(x)), features
    copies = np.arange(min(AUGMENTED_COPIES * len(x), min(MAX_ROWS, 2 * MAX_VALUES // x[0].size) - len(x))) % len(x)
    if len(copies) and (augmented := family.augment_rows(x[copies])) is not None:
        rows = np.concatenate([rows, copies])
        all_features = np.concatenate([features, transform.transform_descriptors(_describe_rows(family, augmented))])
        noise += AUGMENTED_NOISE
    later_scores = compute_rbf_kernel(all_features[len(duals) :], features[first], gamma) @ duals
    residuals = np.concatenate([kernel_scores, later_scores]) - centered[rows]
    centers = _select_centers(all_features, codes[rows], residuals)
    kernel_head = _fit_kernel_head(all_features, centered[rows], weights[rows], centers, gamma, noise)

    roots = _compute_prior_roots(family, transform, prior)
    linear_head, linear_scores = _fit_linear_head(features[core], centered[core], weights[core], roots)
    ranked = sorted(
        [(linear_head, linear_scores), (kernel_head, kernel_scores)], key=lambda pair: calibrate(pair[1])[0]
    )
    heads, scores = zip(*ranked, strict=True)
    model = RidgeModel(transform, heads, offset, calibrate(scores[0])[1], likelihood)
    return RidgeFit(model, np.stack(scores) + offset, transforms, descriptors[core])


def _describe_rows(family: FeatureFamily, x: np.ndarray) -> np.ndarray:
    return map_batches(lambda rows: compute_descriptors(family.descriptor, x[rows]), len(x), DESCRIPTOR_BATCH_SIZE)


def _solve_kernel_ridge(
    distances: np.ndarray, y: np.ndarray, weights: np.ndarray, gamma: float, noise: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the dual weights, and the leave-one-out predictions, of the first `len(distances)` rows."""
    y, weights = y[: len(distances)], weights[: len(distances)]
    root = compute_inverse_cholesky(safe_exp(-gamma * distances.clip(0)) + np.diag(noise / weights))
    duals = root.T @ (root @ y)
    return duals, y - duals / np.einsum("ij,ij->j", root, root)[:, None]


def _select_centers(features: np.ndarray, codes: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Return means of neighboring rows, which are drawn in proportion to their squared held-out residuals.

    No center is a single row. A small source adds copies of the means with noise of the within-group covariance, so
    that the centers still span its rows.
    """
    rng = np.random.default_rng(0)
    priority = ((residuals**2).sum(1) + MIN_RESIDUAL) / rng.exponential(size=len(features))
    chosen = np.argsort(-priority)[: GROUP_SIZE * MAX_CENTERS]
    groups = group_neighbors(features[chosen], codes[chosen])
    means = average_groups(features[chosen], groups)
    count = get_padded_size(min(len(features), MAX_CENTERS))
    mixtures = rng.standard_normal((count - len(means), len(chosen)), np.float32) / len(chosen) ** 0.5
    noise = mixtures @ (features[chosen] - means[groups])
    return np.resize(means, (count, means.shape[1])) + pad_array(noise, count)[::-1]


def _fit_kernel_head(
    features: np.ndarray, y: np.ndarray, weights: np.ndarray, centers: np.ndarray, gamma: float, noise: float
) -> KernelHead:
    """Fit kernel ridge regression on all rows through a few centers (Nyström's method)."""
    identity = np.eye(len(centers), dtype=np.float32)
    root = compute_inverse_cholesky(compute_rbf_kernel(centers, centers, gamma) + CENTER_JITTER * identity)
    scales = np.sqrt(weights)[:, None]
    design = scales * compute_rbf_kernel(features, centers, gamma) @ root.T
    solution = cho_solve(cho_factor(design.T @ design + noise * identity), design.T @ (scales * y))
    return KernelHead(centers, np.float32(gamma), root.T @ solution)


def _compute_prior_roots(
    family: FeatureFamily, transform: FeatureTransform, prior: FeaturePrior | None
) -> list[np.ndarray]:
    """Return roots of the covariance of the linear weights: under the meta-feature prior, and without it."""
    basis = np.eye(len(transform.mean), dtype=np.float32) if transform.axes is None else transform.axes.T
    identity = np.eye(len(basis))
    if prior is None:
        return [identity]
    smoothed = np.asarray(family.smooth_descriptors(basis, prior), float)
    return [np.linalg.cholesky(smoothed @ smoothed.T + PRIOR_JITTER * identity), identity]


def _fit_linear_head(
    features: np.ndarray, y: np.ndarray, weights: np.ndarray, roots: list[np.ndarray]
) -> tuple[LinearHead, np.ndarray]:
    """Return the most regularized ridge regression that is nearly the best, and its leave-one-out scores."""
    errors = []
    for root in roots:
        squares = RidgeCV(PENALTIES, store_cv_results=True).fit(features @ root, y, weights).cv_results_
        errors.append(np.log(squares.reshape(*y.shape, -1).mean(0) + TINY).mean(0, where=y.any(0)[:, None] | ~y.any()))
    is_near_best = np.ravel(errors) <= np.nanmin(errors) + LOG_ERROR_TOLERANCE
    root_index, penalty_index = divmod(int(is_near_best.argmax()), len(PENALTIES))
    # With a scorer, `cv_results_` holds predictions in place of squared errors.
    model = RidgeCV(PENALTIES[[penalty_index]], scoring="neg_mean_squared_error", store_cv_results=True)
    model.fit(features @ roots[root_index], y, weights)
    head = LinearHead((roots[root_index] @ model.coef_.reshape(y.shape[1], -1).T).astype(np.float32))
    return head, model.cv_results_.reshape(y.shape)[:HELD_OUT_ROWS].astype(np.float32)
