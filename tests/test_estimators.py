"""The scikit-learn API, sample weights, large targets and invalid input."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import jmeta

NAMES = list("abcde")


@pytest.fixture
def model(table):
    return jmeta.MetaphorClassifier(table.source, spaces="scale", random_state=0)


@pytest.mark.parametrize("kind", ["classifier", "regressor"])
def test_scikit_learn_estimator_checks(table, kind):
    expected_failures = {
        "check_supervised_y_no_nan": "A label of NaN marks an unlabeled row.",
        "check_methods_subset_invariance": "Its tolerance of 1e-7 is below float32 rounding, which varies by batch.",
        "check_sample_weight_equivalence_on_dense_data": "Copies of a row count as one sample, unlike a weight.",
    }
    if kind == "classifier":  # The checks choose their own labels, so the classes must be matched.
        estimator = jmeta.MetaphorClassifier(table.source, spaces="linear", labels="match", steps=0)
    else:
        source = jmeta.Source(table.source_x, table.source_x[:, 0])
        estimator = jmeta.MetaphorRegressor(source, spaces="linear", steps=0)
        expected_failures["check_regressors_train"] = "It requires a good fit to data that is unrelated to the source."
        expected_failures["check_regressor_multioutput"] = "Its y has more columns than the source's."
    results = check_estimator(estimator, expected_failed_checks=expected_failures, on_fail=None, on_skip=None)
    assert len(results) > 40
    assert {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"} == {}


def test_clone_shares_the_source_and_a_pickle_predicts_equally(table, model):
    assert clone(model).source is table.source
    model.fit(table.x[:9], table.y[:9], unlabeled=table.x)
    restored = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(restored.predict_proba(table.x), model.predict_proba(table.x))
    assert restored.explain() == model.explain()


def test_unlabeled_rows_pass_through_pipeline_preprocessing(table, model):
    x = 100 * table.x
    scaled = StandardScaler().fit(x[:9]).transform(x)
    expected = clone(model).fit(scaled[:9], table.y[:9], unlabeled=scaled[9:]).predict_proba(scaled)
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), clone(model), transform_input=["unlabeled"])
        actual = pipeline.fit(x[:9], table.y[:9], unlabeled=x[9:]).predict_proba(x)
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    for marker in None, np.nan:
        actual = clone(model).fit(scaled, [*table.y[:9], *[marker] * (len(x) - 9)]).predict_proba(scaled)
        np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_grid_search_selects_the_planted_space(table, model):
    search = GridSearchCV(model, {"spaces": ["identity", "scale"]}, cv=2)
    assert search.fit(9 - table.x[:12], table.y[:12], unlabeled=9 - table.x).best_params_ == {"spaces": "scale"}


@pytest.mark.parametrize("frame_type", [pd.DataFrame, pl.DataFrame])
def test_frames_are_read_by_column_name(table, model, frame_type):
    def build_frame(names):
        return frame_type({name: table.x[:, NAMES.index(name)] for name in names})

    model.fit(build_frame(NAMES)[:9], table.y[:9], unlabeled=build_frame(NAMES))
    assert model.feature_names_in_.tolist() == NAMES
    np.testing.assert_array_equal(model.predict_proba(build_frame("edcba")), model.predict_proba(build_frame(NAMES)))
    with pytest.raises(ValueError, match="missing the column 'c'"):
        model.predict(build_frame("abde"))


@pytest.mark.parametrize(("library", "frame_type"), [("pandas", pd.DataFrame), ("polars", pl.DataFrame)])
def test_set_output_gives_the_columns_and_dtypes_of_the_source(table, library, frame_type):
    def build_frame(x):
        columns = {"size": x[:, 0], "count": x[:, 1].round().astype(int), "kind": np.where(x[:, 2] > 2.5, "hi", "lo")}
        return pd.DataFrame(columns)

    source, x = jmeta.Source(build_frame(table.source_x), table.source_y), build_frame(table.x)
    model = jmeta.MetaphorClassifier(source, spaces="identity").fit(x[:9], table.y[:9], unlabeled=x)
    assert isinstance(model.transform(x), np.ndarray)
    output = model.set_output(transform=library).transform(x[["kind", "size", "count"]])
    assert isinstance(output, frame_type)
    assert list(output.columns) == model.get_feature_names_out().tolist() == ["size", "count", "kind"]
    pd.testing.assert_frame_equal(pd.DataFrame({name: output[name].to_list() for name in x}), x, rtol=1e-4)


def test_score_skips_rows_without_a_label(table, model):
    model.fit(table.x[:9], table.y[:9], unlabeled=table.x)
    first, second = model.predict(table.x[:2])
    assert model.score(table.x[:4], [first, (second + 1) % 3, None, np.nan]) == 0.5
    with pytest.raises(ValueError, match="at least one row with a label"):
        model.score(table.x[:2], [None, None])


def test_sample_weight_discounts_mislabeled_rows(table):
    model = jmeta.MetaphorClassifier(table.source, spaces=["identity", "scale"], random_state=0)
    is_mislabeled = np.arange(30) >= 9
    x, y = table.x[:30], (table.y[:30] + is_mislabeled) % 3
    assert clone(model).fit(x, y).score(table.x, table.y) < 0.5
    assert clone(model).fit(x, y, sample_weight=np.where(is_mislabeled, 0.01, 1)).score(table.x, table.y) > 0.95
    actual = clone(model).fit(x, y, sample_weight=~is_mislabeled).predict_proba(table.x)
    np.testing.assert_allclose(actual, model.fit(x[:9], y[:9]).predict_proba(table.x), atol=1e-5)
    with pytest.raises(ValueError, match="sample_weight"):
        model.fit(x, y, sample_weight=-np.ones(30))


def test_labeled_rows_beyond_the_block_train_target_only_models(table, monkeypatch):
    monkeypatch.setattr("jmeta.target.BLOCK_SIZES", (32,))  # A block of 1,024 rows would only be slower.
    x = np.random.default_rng(0).uniform(size=(1000, 5))
    y = (6 * x[:, 0]).astype(int) % 3
    model = jmeta.MetaphorClassifier(table.source, spaces=["identity", "scale"], random_state=0).fit(x[:500], y[:500])
    explanation = model.explain()
    assert model.score(x[500:], y[500:]) > 0.9
    assert (explanation.helps, explanation.ranking[0].space) == (False, "target only")
    assert explanation.target_only_error.high < 0.4
    assert "a sample of 32 of the 500 labeled rows" in explanation.notices[0]
    assert "learned from 500" in explanation.notices[0]


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ([[1, 2, np.inf, 4, 5]], [0], "infinity in row 0, column 2"),
        (np.zeros((0, 5)), [], "empty"),
        (np.zeros((3, 5)), [0, 1], "3 rows, but 2 labels"),
        (np.zeros((2, 5)), [0, "seven"], "label 'seven', which no source has"),
        (np.zeros((2, 5)), [0, -1], "label -1.*use None"),
        (np.zeros((2, 5)), [0.5, 1], "MetaphorRegressor"),
    ],
)
def test_invalid_target_is_rejected(model, x, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(x, y)
    with pytest.raises(NotFittedError):
        model.predict(np.zeros((1, 5)))


@pytest.mark.parametrize(
    "setting",
    [{"steps": -1}, {"epsilon": 0}, {"error_weight": np.nan}, {"labels": "same"}, {"optimizer": "adam"}, {"source": 3}],
    ids=str,
)
def test_invalid_setting_is_named(table, model, setting):
    with pytest.raises((ValueError, TypeError), match=next(iter(setting))):
        model.set_params(**setting).fit(table.x[:3], table.y[:3])


def test_wide_table_reports_that_columns_were_not_matched(table, monkeypatch):
    monkeypatch.setattr("jmeta.spaces.reorder.MAX_AUTOMATIC_COLUMN_COUNT", 4)
    model = jmeta.MetaphorClassifier(table.source, steps=0).fit(table.x[:9], table.y[:9])
    assert "reorder" not in [entry.space for entry in model.explain().ranking]
    assert "`reorder` is named" in model.explain().notices[-1]
    assert model.set_params(spaces="reorder").fit(table.x[:9], table.y[:9]).explain().space == "reorder"
