"""Partial least squares for spectra, with a cross-validated number of components for each property."""

import warnings

import numpy as np
from sklearn.cross_decomposition import PLSRegression

from jmeta.arrays import normalize
from jmeta.features.base import AffineScaler, FeatureTransform
from jmeta.likelihoods import Regression
from jmeta.source.models.ridge import LinearHead, RidgeModel
from jmeta.source.ridge_fitting import CORE_ROWS, RidgeFit

MAX_COMPONENTS = 20
MAX_FEATURES = 128  # Principal components, on which all folds are fitted.
FOLD_COUNT = 10
MIN_ROWS = 2 * FOLD_COUNT
RANK_TOLERANCE = 1e-6
ERROR_TOLERANCE = 1.02  # The fewest components within this ratio of the least error transfer best.
RIDGE_HANDICAP = 1.05  # PLS extrapolates, so the general ridge model must be clearly better on the source.


def prefer_pls_model(
    fit: RidgeFit, likelihood: Regression, x: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> RidgeFit:
    """Return `fit` with a PLS model of the shuffled canonical spectra `x`, unless its own model is clearly better."""
    x, y, weights = x[:CORE_ROWS], y[:CORE_ROWS], weights[:CORE_ROWS]
    if len(x) < MIN_ROWS:
        return fit
    mean, offset = normalize(weights) @ x, normalize(weights) @ y
    u, singular_values, axes = np.linalg.svd(x - mean, full_matrices=False)
    rank = min(np.count_nonzero(singular_values > RANK_TOLERANCE * singular_values[0]), MAX_FEATURES)
    scores = (u * singular_values)[:, :rank].astype(float)
    columns = [_fit_property(scores, values, weights) for values in (y - offset).T]
    coefficients, held_out = (np.stack(parts, axis=1).astype(np.float32) for parts in zip(*columns, strict=True))

    count = fit.held_out.shape[1]
    held_out = held_out[:count] + offset
    loss, inverse_temperature = likelihood.calibrate(held_out, y[:count], weights[:count])
    if RIDGE_HANDICAP * likelihood.calibrate(fit.held_out[0], y[:count], weights[:count])[0] < loss:
        return fit
    transform = FeatureTransform(None, AffineScaler(mean, np.ones_like(mean)), np.zeros_like(mean), np.float32(1))
    model = RidgeModel(transform, (LinearHead(axes[:rank].T @ coefficients),), offset, inverse_temperature, likelihood)
    return fit._replace(model=model, held_out=held_out[None])


def _fit_property(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients for centered `x` and `y`, and each row's held-out prediction."""
    folds = np.arange(len(x)) % FOLD_COUNT
    count = min(MAX_COMPONENTS, x.shape[1], int(np.count_nonzero(folds)) - 1)
    held_out = np.zeros((len(x), count))
    for is_held_out in folds == np.arange(FOLD_COUNT)[:, None]:
        path, intercepts = _compute_path(x[~is_held_out], y[~is_held_out], weights[~is_held_out], count)
        held_out[is_held_out] = x[is_held_out] @ path + intercepts
    errors = np.sqrt(weights @ (held_out - y[:, None]) ** 2)
    index = np.argmax(errors <= ERROR_TOLERANCE * errors.min())
    return _compute_path(x, y, weights, count)[0][:, index], held_out[:, index]


def _compute_path(x: np.ndarray, y: np.ndarray, weights: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients (columns) and the intercept of the models with 1 to `count` components."""
    mean, offset, roots = normalize(weights) @ x, normalize(weights) @ y, np.sqrt(weights)
    # PLSRegression takes no weights. A mirrored copy of the scaled rows keeps it from centering them again.
    rows, values = roots[:, None] * (x - mean), roots * (y - offset)
    with warnings.catch_warnings(action="ignore"):  # It warns when fewer components explain all of y.
        model = PLSRegression(count, scale=False).fit(np.concatenate([rows, -rows]), np.concatenate([values, -values]))
    path = np.cumsum(model.x_rotations_ * model.y_loadings_, axis=1)
    return path, offset - mean @ path
