"""A source's models: ridge heads, trees, a user's own estimator, a concept and a matching network."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn import ensemble
from sklearn.compose import make_column_transformer
from sklearn.kernel_ridge import KernelRidge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import jmeta
from jmeta.concepts import RectangleConcept
from jmeta.labels import ClassEncoder
from jmeta.likelihoods import Regression
from jmeta.matching import MatchingClassifier
from jmeta.source import tree_fitting
from jmeta.source.models.ridge import KernelHead, LinearHead
from jmeta.source.models.trees import TreeEnsemble
from jmeta.source.ridge_fitting import _solve_kernel_ridge


def test_leave_one_out_scores_equal_a_refit_without_the_row(table):
    x, y, weights = table.x[:30], table.y[:30, None] - 1.0, np.linspace(0.5, 2, 30)
    held_out = _solve_kernel_ridge(cdist(x, x, "sqeuclidean"), y, weights, 0.1, 0.05)[1]
    expected = KernelRidge(0.05, kernel="rbf", gamma=0.1).fit(x[1:], y[1:], weights[1:]).predict(x[:1])
    np.testing.assert_allclose(held_out[:1], expected, atol=1e-3)


def test_model_type_follows_the_function(table):
    def fit_first_model(x, y):
        return jmeta.Source(x, y).of_numbers.get_model().models[0]

    x, wide = table.source_x, np.random.default_rng(0).uniform(size=(500, 8))
    assert isinstance(fit_first_model(x, x[:, 0] - x[:, 1]).heads[0], LinearHead)
    assert isinstance(fit_first_model(x, (x[:, 0] - 3) ** 2).heads[0], KernelHead)
    assert isinstance(fit_first_model(wide, (wide[:, 0] * 6).round() % 2 + 0.5), TreeEnsemble)


@pytest.mark.parametrize("task", ["2 classes", "3 classes", "1 column", "2 columns"])
@pytest.mark.parametrize("method", ["forest", "boosting"])
def test_tree_ensemble_equals_scikit_learn(hard_table, monkeypatch, method, task):
    x, test_x = (np.float32(rows * [1, 1e3, 1, 1e-3, 1]) for rows in (hard_table.source_x, hard_table.x))
    count, features, estimators = int(task[0]), np.array([0, 1, 3]), []
    if is_classification := task.endswith("classes"):
        encoder = ClassEncoder.from_classes(np.arange(count))
        y, likelihood = encoder.encode(hard_table.source_y % count), encoder.likelihood
    else:
        y, likelihood = np.float32(np.sin(hard_table.source_x[:, :count])), Regression(np.ones(count, bool))
    name = {"forest": "RandomForest", "boosting": "HistGradientBoosting"}[method]
    name += "Classifier" if is_classification else "Regressor"

    def record_estimator(*arguments, **options):
        estimators.append(getattr(ensemble, name)(*arguments, **options))
        return estimators[-1]

    monkeypatch.setattr(tree_fitting, name, record_estimator)
    monkeypatch.setattr(tree_fitting, "BOOSTING_ITERATIONS", 10)
    fit = getattr(tree_fitting, f"fit_{method}")
    actual = fit(tree_fitting.TreeData(x, y, np.ones(len(x))), likelihood, features).predict(test_x)
    scaled = test_x[:, features] / np.ptp(x[:, features], axis=0)
    expected = [one.predict_proba(scaled) if is_classification else one.predict(scaled) for one in estimators]
    np.testing.assert_allclose(actual[:, :count], np.column_stack(expected), atol=1e-5)


def test_meta_features_help_a_small_source_with_smooth_weights():
    x, positions = np.random.default_rng(0).normal(size=(60, 64)), np.random.default_rng(1).permutation(64)
    y = x @ np.sin(positions / 10)
    assert jmeta.Source(x, y, meta_features=positions).of_numbers.error < 0.5 * jmeta.Source(x, y).of_numbers.error


def test_sample_weight_discounts_mislabeled_source_rows(hard_table):
    is_mislabeled = np.arange(240) >= 72
    y = (hard_table.source_y + is_mislabeled) % 3

    def compute_accuracy(sample_weight):
        source = jmeta.Source(hard_table.source_x, y, sample_weight=sample_weight)
        model = jmeta.MetaphorClassifier(source, spaces="identity").fit(unlabeled=hard_table.x)
        return model.score(hard_table.x, hard_table.y)

    assert compute_accuracy(None) < 0.5
    assert compute_accuracy(np.where(is_mislabeled, 0.01, 1)) > 0.9


@pytest.mark.parametrize("estimator", [ensemble.RandomForestClassifier(20, random_state=0), LinearSVC()], ids=repr)
def test_predictions_come_from_the_users_model(table, estimator):
    source = jmeta.Source(table.source_x, table.source_y, model=estimator.fit(table.source_x, table.source_y))
    x, probes = 5 * table.x + 1, np.random.default_rng(0).uniform(1, 35, (200, 5))
    model = jmeta.MetaphorClassifier(source, spaces="scale").fit(x[:9], table.y[:9], unlabeled=x)
    np.testing.assert_array_equal(model.predict(probes), estimator.predict(model.transform(probes)))
    assert model.score(x, table.y) > 0.95


def test_users_one_hot_pipeline_gets_its_own_columns_and_dtypes():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"grade": rng.choice([1, 3, 7, 12], 360), "site": rng.choice(["n", "s"], 360)})
    frame = frame.assign(size=rng.normal(1e4, 3e3, 360), batch=5)
    y = (frame.grade.isin([3, 12]) & (frame.site == "n") | (frame.grade == 1)).to_numpy(int)
    encoder = make_column_transformer((OneHotEncoder(), ["grade", "site", "batch"]))  # An unknown level raises.
    pipeline = make_pipeline(encoder, DecisionTreeClassifier()).fit(frame[:240], y[:240])
    source, x = jmeta.Source(frame[:240], y[:240], model=pipeline), frame[240:].reset_index(drop=True)
    model = jmeta.MetaphorClassifier(source, spaces="identity").fit(x[:9], y[240:249], unlabeled=x)
    pd.testing.assert_frame_equal(model.transform(x), x, rtol=1e-5)
    np.testing.assert_array_equal(pipeline.predict(model.transform(x)), y[240:])
    np.testing.assert_allclose(model.predict_proba(x), pipeline.predict_proba(x), atol=1e-5)
    assert source.of_classes.error == 0


def test_error_of_the_users_model_is_measured_on_held_out_rows(table):
    y = np.random.default_rng(0).permutation(table.source_y)
    estimator = KNeighborsClassifier(1).fit(table.source_x, y)
    assert estimator.score(table.source_x, y) == 1
    assert jmeta.Source(table.source_x, y, model=estimator).of_classes.error == pytest.approx(2 / 3, abs=0.1)


def test_concept_learns_from_positive_examples_on_both_sides(tmp_path):
    rng = np.random.default_rng(0)
    source = jmeta.Source(rng.uniform(2, 4, (60, 2)), ["healthy"] * 60, model=RectangleConcept())
    model = jmeta.MetaphorClassifier(source, spaces=["identity", "scale"])
    model.fit(100 * rng.uniform(2, 4, (30, 2)), ["healthy"] * 30)
    x = 100 * np.array([[3, 3], [2.6, 3.4], [6, 3], [3, 0]])
    assert model.predict(x).tolist() == ["healthy", "healthy", "not healthy", "not healthy"]
    model.save(tmp_path / "concept.jmeta")
    np.testing.assert_array_equal(jmeta.load(tmp_path / "concept.jmeta").predict_proba(x), model.predict_proba(x))


def test_notice_counts_the_rows_that_a_concept_used():
    x = np.random.default_rng(0).uniform(2, 4, (3000, 2))
    model = jmeta.MetaphorClassifier(jmeta.Source(x, ["healthy"] * 3000, model=RectangleConcept()), spaces="identity")
    notices = model.fit(x[:30], ["healthy"] * 30).explain().notices
    count = int(model.predictor_.metaphors[0].source.models[0].classifier.rectangles.example_count.max())
    assert f"The source was learned from a sample of {count:,} of its 3,000 rows." in notices


def test_search_differentiates_a_saved_matching_network(table, tmp_path):
    network = MatchingClassifier(steps=20, progress=False, random_state=0).fit(table.source_x, table.source_y)
    network.save(tmp_path / "network.jmeta")
    source = jmeta.Source(table.source_x, table.source_y, model=jmeta.load(tmp_path / "network.jmeta"))
    x = 3 * table.x - 9
    model = jmeta.MetaphorClassifier(source, spaces="scale").fit(x[:9], table.y[:9])
    np.testing.assert_allclose(model.predict_proba(x), network.predict_proba(model.transform(x)), atol=1e-3)
    assert model.score(x, table.y) > 0.93


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ([[1.0], [2.0]], ["a", "a"], "only one class, 'a'"),
        ([[1.0], [np.inf]], [0, 1], "The source contains infinity in row 1"),
        ([[1.0], [2.0]], [0, None], "no label for row 1"),
        ([], [], "The source is empty"),
    ],
)
def test_invalid_source_is_rejected(x, y, message):
    with pytest.raises(ValueError, match=message):
        jmeta.Source(x, y)


@pytest.mark.parametrize("suits_trees", [False, True])
def test_boosting_is_tried_only_if_the_forest_is_near_the_ridge_model(monkeypatch, suits_trees):
    x, trials = np.random.default_rng(0).normal(size=(1100, 20)), []
    y = (x[:, 0] > 0) != (x[:, 1] > 1) if suits_trees else x.sum(1) > 0

    def record_trial(*arguments):
        trials.append(arguments)
        return tree_fitting.fit_forest(*arguments)

    monkeypatch.setattr("jmeta.source.tree_selection.fit_boosting", record_trial)
    monkeypatch.setattr("jmeta.source.tree_selection.MIN_RIDGE_ERROR", 0)
    jmeta.MetaphorClassifier(jmeta.Source(x, y)).build_plan(x[:4], y[:4])
    assert bool(trials) == suits_trees
