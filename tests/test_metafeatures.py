"""The meta-feature prior against dense kernels, and its two estimators."""

import subprocess
import sys

import jax
import numpy as np
import pytest
from scipy.linalg import sqrtm
from scipy.spatial.distance import cdist
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import check_estimator

from jmeta.metafeatures import MetaFeatureClassifier, MetaFeatureTransformer, feature_prior
from jmeta.metafeatures.tuning import RELATIVE_PENALTIES, compute_leave_one_out_error


def compute_kernel(u, width):
    return np.exp(-cdist(u / width, u / width, "sqeuclidean") / 2)


def compute_reflected_kernel(size, width):
    """Sum the kernel over all reflections of each feature, and normalize to a mean variance of one."""
    i = np.arange(size)
    gaps = [i[:, None] - image + 2 * size * k for image in (i, -1 - i) for k in (-1, 0, 1)]
    total = np.exp(-(np.square(gaps) / width**2) / 2).sum(0)
    return total / total.diagonal().mean()


def test_transformer_multiplies_by_kernel_root():
    rng = np.random.default_rng(0)
    u = 1e6 + rng.uniform(size=(9, 2))
    x = rng.normal(size=(5, 9))
    actual = MetaFeatureTransformer(u, width=[0.3, 2], nugget=0.1).fit_transform(x)
    np.testing.assert_allclose(actual, x @ sqrtm(0.9 * compute_kernel(u, [0.3, 2]) + 0.1 * np.eye(9)), atol=1e-7)


@pytest.mark.parametrize("transform", [lambda function: function, jax.jit], ids=["numpy", "jit"])
def test_grid_covariance_is_kronecker_product(transform):
    u = np.array([[0.0], [1.0], [5.0]])
    with jax.numpy_rank_promotion("raise"):
        covariance = transform(lambda width: feature_prior((7, u, 70), width, nugget=0).covariance())([1.5, 2.0, 4.0])
    assert covariance.dtype == np.float32
    expected = np.kron(np.kron(compute_reflected_kernel(7, 1.5), compute_kernel(u, 2)), compute_reflected_kernel(70, 4))
    np.testing.assert_allclose(covariance, expected, atol=1e-4)


def test_long_axis_needs_no_dense_kernel():
    impulse = np.zeros((1, 200_001), np.float32)
    impulse[0, 100_000] = 1
    smoothed = feature_prior((200_001,), 3.0).smooth(impulse)[0]
    assert smoothed[3:] @ smoothed[:-3] == pytest.approx(np.exp(-0.5), abs=1e-3)


@pytest.mark.parametrize("use_x64", [False, True])
def test_width_gradient_is_correct_at_repeated_eigenvalues(use_x64):
    u = np.indices((4, 4)).reshape(2, -1).T.astype(float)
    x, y = np.random.default_rng(0).normal(size=(2, 16))
    compute_gradient = jax.jit(jax.grad(lambda width: feature_prior([u], width, 0.01).smooth(x) @ y))
    below, above = (x @ sqrtm(0.99 * compute_kernel(u, width) + 0.01 * np.eye(16)) @ y for width in (1.499, 1.501))
    with jax.enable_x64(use_x64), jax.numpy_rank_promotion("raise"):
        assert compute_gradient(1.5) == pytest.approx((above - below) / 0.002, rel=1e-5 if use_x64 else 1e-2)
        assert compute_gradient(0.0) == 0


def test_numpy_prior_does_not_import_jax():
    code = (
        "import sys, numpy as np; from jmeta.metafeatures import feature_prior;"
        "feature_prior((3, np.eye(2), 70), 1.0).smooth(np.ones((1, 420))); assert 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_leave_one_out_error_equals_explicit_refits():
    x, targets = np.random.default_rng(0).normal(size=(2, 12, 20))
    penalties = RELATIVE_PENALTIES * x.var(0).sum()
    predictions = [cross_val_predict(Ridge(penalty), x, targets, cv=LeaveOneOut()) for penalty in penalties]
    expected = ((np.array(predictions) - targets) ** 2).mean((1, 2)).min()
    assert compute_leave_one_out_error(x, targets) == pytest.approx(expected)


def test_selected_widths_match_weight_smoothness():
    x = np.random.default_rng(0).normal(size=(1000, 6, 10))
    y = (x * np.array([1, -1, -1, 1, -1, 1])[:, None]).sum((1, 2)) > 0  # The weights are constant along each row.
    model, baseline = (MetaFeatureClassifier(width=width).fit(x[:60], y[:60]) for width in ("auto", 0))
    assert model.width_[0] < 1 < 4 < model.width_[1]
    assert model.score(x[60:], y[60:]) > baseline.score(x[60:], y[60:]) + 0.1


def test_zero_width_equals_linear_svc():
    rng = np.random.default_rng(0)
    x = 50 + rng.normal(size=(30, 6, 10))
    y = rng.choice(["a", "b", "c"], 30)
    scaled = (x - x.mean(0)).reshape(30, -1) / np.sqrt(x.var(0).sum())
    expected = LinearSVC(random_state=0).fit(scaled, y).decision_function(scaled)
    np.testing.assert_allclose(MetaFeatureClassifier(width=0).fit(x, y).decision_function(x), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"meta_features": np.arange(5)}, r"shape \(5,\), but a row of X has shape \(2, 3\)"),
        ({"meta_features": (3, 2)}, "describes features of shape"),
        ({"meta_features": [np.nan] * 6}, "finite numbers"),
        ({"meta_features": np.arange(5000)}, "the limit is 4096"),
        ({"width": -1}, "width must"),
        ({"width": [1, 2, 3]}, "each of the 2 meta-features"),
    ],
)
@pytest.mark.parametrize("estimator", [MetaFeatureTransformer, MetaFeatureClassifier])
def test_invalid_settings_raise_value_error(estimator, settings, message):
    with pytest.raises(ValueError, match=message):
        estimator(**settings).fit(np.ones((2, 2, 3)), [0, 1])


@pytest.mark.parametrize("nugget", [-0.1, 2, np.nan])
def test_nugget_outside_unit_interval_is_rejected(nugget):
    with pytest.raises(ValueError, match="nugget must"):
        MetaFeatureTransformer(nugget=nugget).fit(np.ones((2, 3)))


def test_different_image_size_is_rejected():
    with pytest.raises(ValueError, match=r"fitted rows had shape \(2, 3\)"):
        MetaFeatureTransformer().fit(np.ones((2, 2, 3))).transform(np.ones((2, 2, 6)))


@pytest.mark.parametrize("estimator", [MetaFeatureTransformer(), MetaFeatureClassifier()], ids=repr)
def test_sklearn_estimator_checks_pass(estimator):
    check_estimator(estimator, on_skip=None)
