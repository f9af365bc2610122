"""A fit is level with the method that a user writes in a few lines, in the case that suits that method."""

import numpy as np
from scipy import stats
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jmeta

LEVEL_MARGIN = 0.02  # In accuracy.


def create_logistic_regression():
    return make_pipeline(StandardScaler(), LogisticRegression())


def test_another_population_is_level_with_pooling():
    rng = np.random.default_rng(0)
    source_x, x = rng.normal(size=(400, 5)), rng.normal([0.8, -0.8, 0.5, 0, 0], 0.8, (600, 5))
    source_y, y = (np.int32(rows @ [1, 1, 0, 0.5, 0] + rng.normal(0, 0.5, len(rows)) > 0) for rows in (source_x, x))
    source, differences = jmeta.Source(source_x, source_y), []
    for rows in np.arange(60).reshape(5, 12):
        model = jmeta.MetaphorClassifier(source, random_state=0).fit(x[rows], y[rows])
        pooled = create_logistic_regression().fit(np.vstack([source_x, x[rows]]), np.r_[source_y, y[rows]])
        differences.append(model.score(x[60:], y[60:]) - pooled.score(x[60:], y[60:]))
    assert np.mean(differences) > -LEVEL_MARGIN


def test_linear_space_is_level_with_ridge_regression_onto_class_means_on_correlated_columns():
    rng, y = np.random.default_rng(0), np.arange(900) % 3
    common_factors = rng.normal(size=(900, 2)) @ rng.normal(size=(2, 12))
    rows = rng.normal(0, 0.35, (3, 12))[y] + common_factors + rng.normal(0, 0.3, (900, 12))
    source_x, source_y, x, y = rows[:300], y[:300], rows[300:] @ stats.ortho_group.rvs(12, random_state=0), y[300:]
    source, source_model = jmeta.Source(source_x, source_y), create_logistic_regression().fit(source_x, source_y)
    class_means, differences = np.stack([source_x[source_y == label].mean(0) for label in range(3)]), []
    for labeled in np.arange(60).reshape(5, 12):
        model = jmeta.MetaphorClassifier(source, spaces="linear", random_state=0).fit(x[labeled], y[labeled])
        ridge = make_pipeline(StandardScaler(), Ridge()).fit(x[labeled], class_means[y[labeled]])
        differences.append(model.score(x[60:], y[60:]) - source_model.score(ridge.predict(x[60:]), y[60:]))
    assert np.mean(differences) > -2 * LEVEL_MARGIN  # The two penalties differ, and five draws are noisy.


def test_many_labels_are_level_with_boosted_trees():
    rng = np.random.default_rng(0)
    source_x, x = rng.normal(size=(300, 5)), rng.normal(size=(3000, 5))
    y = np.where(x[:, 0] > 0, x[:, 1] > 0.5, np.abs(x[:, 2]) > 1)
    source = jmeta.Source(source_x, source_x[:, 3] > 0)
    model = jmeta.MetaphorClassifier(source, spaces=["identity", "scale"], random_state=0).fit(x[:1500], y[:1500])
    boosting = HistGradientBoostingClassifier(random_state=0).fit(x[:1500], y[:1500])
    assert model.score(x[1500:], y[1500:]) > boosting.score(x[1500:], y[1500:]) - LEVEL_MARGIN / 2
