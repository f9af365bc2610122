"""Novel rows, drift, intervals and suggested labels."""

import logging
from dataclasses import replace
from pathlib import Path
from statistics import NormalDist

import chex
import numpy as np
import pandas as pd
import pytest

import jmeta
from experiments.data.signals import generate_armband
from experiments.data.words import generate_topics
from jmeta.prediction.suggestion import find_medoids

FIXTURES = Path(__file__).parent / "fixtures"
NOISE_STD = 0.5
CORRUPTIONS = {
    "times ten": lambda x: 10 * x,
    "zeros": lambda x: 0 * x,
    "sentinel": lambda x: np.where(np.arange(x.shape[-1]) == 2, -999, x),
    "huge cell": lambda x: np.where(np.arange(x.shape[-1]) == 2, 1e20, x),
}


def create_classifier(source, spaces="identity"):
    return jmeta.MetaphorClassifier(source, spaces=spaces, steps=0, random_state=0)


def generate_patients(row_count, seed, sick_share=0.5):
    rng = np.random.default_rng(seed)
    y = rng.random(row_count) < sick_share
    columns = {
        "weight": rng.normal(70 + 10 * y, 9),
        "cholesterol": rng.lognormal(5.3 + 0.2 * y, 0.2),
        "marker": rng.lognormal(3.0 * y, 0.3),
        "ward": rng.choice(["north", "south", "east"], row_count),
    }
    return pd.DataFrame(columns), y


def generate_numbers(row_count, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(5, 1, (row_count, 5))
    return x, x @ [2, -1, 1, 0, 0.5] + rng.normal(0, NOISE_STD, row_count)


def compute_coverage(bounds, y):
    return np.mean((bounds[..., 0] <= y) & (y <= bounds[..., 1]), axis=0)


@pytest.fixture(scope="module")
def patient_source():
    return jmeta.Source(*generate_patients(240, 0))


@pytest.fixture(scope="module")
def number_source():
    return jmeta.Source(*generate_numbers(240, 0))


@pytest.fixture(scope="module", params=["identity", ("identity", "scale")], ids=["one space", "averaged"])
def classifier(request, table):
    return create_classifier(table.source, request.param).fit(table.x[:30], table.y[:30])


@pytest.mark.parametrize("row_count", [2, 3, 6, 30, 60])
@pytest.mark.parametrize("space", ["identity", "scale"])
def test_false_alarm_rate_is_low_for_any_row_count(table, row_count, space):
    model = create_classifier(table.source, space).fit(table.x[:row_count], table.y[:row_count])
    assert model.is_novel(table.x[60:]).mean() <= 0.05
    assert model.is_novel(CORRUPTIONS["sentinel"](table.x[60:])).all()


def test_class_without_labeled_rows_is_not_novel():
    rng = np.random.default_rng(0)
    y = np.arange(360) % 3
    x = rng.normal(20, 1, (360, 5)) + 40 * np.eye(5)[y]
    model = create_classifier(jmeta.Source(x[:240], y[:240])).fit(x[240:300:3], y[240:300:3])
    assert model.is_novel(x[300:]).mean() <= 0.05
    assert model.score(x[300:], y[300:]) == 1


def test_trusted_source_detects_a_broken_correlation_from_few_rows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(360, 1)) + rng.normal(10, 0.1, (360, 5))
    y = x[:, 0] > 10
    model = create_classifier(jmeta.Source(x[:240], y[:240])).fit(x[240:260], y[240:260])
    assert model.is_novel(x[260:]).mean() <= 0.05
    assert model.is_novel(rng.permuted(x[260:], axis=0)).mean() > 0.7


def test_novel_images_are_flagged(digits):
    model = create_classifier(digits.source).fit(digits.x[:30], digits.y[:30])
    assert model.is_novel(digits.x[30:]).mean() <= 0.05
    for corrupt in (*CORRUPTIONS.values(), lambda x: 16 - x):
        assert model.is_novel(corrupt(digits.x[30:])).mean() > 0.95


def test_novel_signals_are_flagged():
    x, y = generate_armband(240, 0)
    model = create_classifier(jmeta.Source(x[:120], y[:120], kind="signals"), "tempo").fit(x[120:140], y[120:140])
    assert model.is_novel(x[140:]).mean() <= 0.05
    for corrupt in CORRUPTIONS.values():
        assert model.is_novel(corrupt(x[140:])).mean() > 0.95


def test_text_without_known_words_is_novel():
    corpus = generate_topics(240, 0)
    texts, y = corpus.texts["English"], corpus.topics
    model = create_classifier(jmeta.Source(texts[:120], y[:120]), "dictionary").fit(texts[120:150], y[120:150])
    assert model.is_novel(texts[150:]).mean() <= 0.05
    assert model.is_novel(["", "零 一 二"]).all()


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_far_rows_get_the_class_shares(classifier, table, corruption):
    rows = CORRUPTIONS[corruption](table.x[30:])
    assert classifier.is_novel(rows).all()
    chex.assert_trees_all_close(classifier.predict_proba(rows), np.full((len(rows), 3), 1 / 3), atol=0.1)


def test_fallback_follows_unequal_class_shares(table):
    x, y = table.source_x, table.source_y == 0
    model = create_classifier(jmeta.Source(x, y)).fit(table.x[:30], table.y[:30] == 0)
    chex.assert_trees_all_close(model.predict_proba(1e20 * x[:1])[0], np.array([2 / 3, 1 / 3]), atol=1e-3)


def test_ordinary_predictions_are_unchanged_and_ignore_other_rows(classifier, table):
    predictor, rows = classifier.predictor_, table.x[30:]
    expected = replace(predictor, novelty=None).predict_outputs(rows)
    chex.assert_trees_all_equal(predictor.predict_outputs(rows), expected)
    mixed = predictor.predict_outputs(np.concatenate([rows, 1e20 * rows]))
    chex.assert_trees_all_close(mixed[: len(rows)], expected, atol=1e-5)


@pytest.mark.parametrize(("column", "factor"), [("cholesterol", 1 / 38.67), ("weight", 2.2), ("marker", 1000)])
def test_predict_warns_once_and_names_the_drifted_column(patient_source, caplog, column, factor):
    model = create_classifier(patient_source).fit(*generate_patients(30, 1))
    rows = generate_patients(2000, 2)[0]
    rows[column] *= factor
    assert model.predictor_.find_drifted_columns(rows) == [column]
    with caplog.at_level(logging.WARNING, "jmeta"):
        model.predict(rows)
    assert [column in record.getMessage() for record in caplog.records] == [True]


@pytest.mark.parametrize("row_count", [2, 5, 30, 120])
@pytest.mark.parametrize("is_labeled", [True, False])
def test_other_class_shares_and_missing_cells_are_not_drift(patient_source, caplog, row_count, is_labeled):
    x, y = generate_patients(row_count, 1)
    model = create_classifier(patient_source).fit(x, y if is_labeled else [None] * row_count)
    with caplog.at_level(logging.WARNING, "jmeta"):
        for sick_share, new_count in [(0.5, 1), (0.5, 8), (0, 300), (1, 300)]:
            rows = generate_patients(new_count, 2, sick_share)[0]
            model.predict(rows.assign(weight=rows["weight"].where(rows.index % 4 == 0)))
    assert not caplog.records


# A selection widens the interval for its optimism, of which there is none if one candidate is exact.
@pytest.mark.parametrize(("spaces", "max_coverage"), [("scale", 0.96), (("identity", "scale"), 0.98)])
def test_intervals_have_their_coverage_from_ten_labels(number_source, spaces, max_coverage):
    x, y = generate_numbers(1000, 1)
    model = jmeta.MetaphorRegressor(number_source, spaces=spaces, steps=0, random_state=0)
    coverages = [
        compute_coverage(model.fit(*generate_numbers(10, seed)).predict_interval(x), y) for seed in range(2, 22)
    ]
    assert 0.86 <= np.mean(coverages) <= max_coverage


@pytest.mark.parametrize("coverage", [0.5, 0.9, 0.97])
def test_interval_width_matches_the_noise(number_source, coverage):
    model = jmeta.MetaphorRegressor(number_source, spaces="identity").fit(*generate_numbers(120, 1))
    x = generate_numbers(50, 2)[0]
    predictions, bounds = model.predict(x), model.predict_interval(x, coverage)
    expected = NormalDist(0, NOISE_STD).inv_cdf((1 + coverage) / 2)
    chex.assert_trees_all_close(bounds - predictions[:, None], np.tile([-expected, expected], (50, 1)), rtol=0.25)


def test_each_column_of_y_has_its_own_interval():
    x, y = generate_numbers(1240, 0)
    y = np.stack([y, 100 * x[:, 3] + np.random.default_rng(1).normal(0, 90, len(x))], axis=1)
    model = jmeta.MetaphorRegressor(jmeta.Source(x[:240], y[:240]), spaces="identity", steps=0)
    for arguments in ({"X": x[240:340], "y": y[240:340]}, {"pairs": (x[240:270], x[240:270])}):
        bounds = model.fit(**arguments).predict_interval(x[340:])
        chex.assert_shape(bounds, (900, 2, 2))
        chex.assert_trees_all_close(compute_coverage(bounds, y[340:]), np.full(2, 0.9), atol=0.06)


def test_intervals_without_labels_include_the_source_error(number_source):
    x, y = generate_numbers(300, 1)
    model = jmeta.MetaphorRegressor(number_source, spaces="scale", steps=0).fit(unlabeled=3 * x[:120])
    assert compute_coverage(model.predict_interval(3 * x[120:]), y[120:]) >= 0.87


def test_replicates_do_not_narrow_intervals(number_source):
    x, y = generate_numbers(10, 1)
    model = jmeta.MetaphorRegressor(number_source, spaces="identity")
    expected = model.fit(x, y).predict_interval(x)
    chex.assert_trees_all_close(model.fit(np.tile(x, (3, 1)), np.tile(y, 3)).predict_interval(x), expected, atol=0.01)


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_far_rows_get_finite_intervals_that_include_the_usual_values(number_source, corruption):
    x, y = generate_numbers(130, 1)
    model = jmeta.MetaphorRegressor(number_source, spaces=("identity", "scale"), steps=0).fit(x[:30], y[:30])
    bounds = model.predict_interval(CORRUPTIONS[corruption](x[30:]))
    assert np.isfinite(bounds).all()
    assert compute_coverage(bounds, y[30:]) >= 0.87


def test_one_space_is_cross_validated_only_for_intervals(number_source, tmp_path):
    x, y = generate_numbers(20, 1)
    model = jmeta.MetaphorRegressor(number_source, spaces="identity").fit(x, y)
    model.save(tmp_path / "model.jmeta")
    with pytest.raises(ValueError, match=r"call explain\(\) before save\(\)"):
        jmeta.load(tmp_path / "model.jmeta").predict_interval(x)
    model.explain()
    model.save(tmp_path / "model.jmeta")
    chex.assert_trees_all_equal(jmeta.load(tmp_path / "model.jmeta").predict_interval(x), model.predict_interval(x))


@pytest.mark.parametrize("coverage", [0, 1, 90, np.nan, "0.9"])
def test_invalid_coverage_is_refused(number_source, coverage):
    x, y = generate_numbers(10, 1)
    with pytest.raises(ValueError, match="coverage must be"):
        jmeta.MetaphorRegressor(number_source, spaces="identity").fit(x, y).predict_interval(x, coverage)


@pytest.mark.parametrize("spaces", ["identity", ("identity", "scale")])
def test_suggestions_without_labels_include_a_rare_class_and_no_far_row(table, spaces):
    rows = np.concatenate([np.flatnonzero(table.y < 2), np.flatnonzero(table.y == 2)[:10]])
    x, y = table.x[rows], table.y[rows]
    model = create_classifier(table.source, spaces).fit(unlabeled=x)
    picks = model.suggest_labels(np.concatenate([x, 1e6 * x[:5]]), 3)
    assert sorted(y[picks]) == [0, 1, 2]


def test_suggestions_prefer_classes_without_labels(table):
    labeled = np.flatnonzero(table.y == 0)[:5]
    pool = np.delete(np.arange(len(table.y)), labeled)
    model = create_classifier(table.source, ("identity", "scale"))
    model.fit(table.x[labeled], table.y[labeled], unlabeled=table.x[pool])
    assert sorted(table.y[pool][model.suggest_labels(table.x[pool], 2)]) == [1, 2]


@pytest.mark.parametrize(("row_count", "count"), [(1, 1), (7, 7), (3000, 5), (1100, 1100)])
def test_suggestions_are_distinct_even_among_equal_rows(table, row_count, count):
    model = create_classifier(table.source).fit(table.x[:30], table.y[:30])
    picks = model.suggest_labels(table.x[np.arange(row_count) % 4], count)
    assert len(picks) == len(set(picks) & set(range(row_count))) == count


@pytest.mark.parametrize("count", [0, 121, 2.5, True])
def test_invalid_count_is_refused(classifier, table, count):
    with pytest.raises(ValueError, match="count must be an integer from 1 to the 120 rows"):
        classifier.suggest_labels(table.x, count)


def test_medoids_are_the_centers_of_the_clusters_without_a_fixed_row():
    points = np.array([0, 1, 2, 10, 11, 12, 30, 31, 32.0])
    picks = find_medoids((points[:, None] - points) ** 2, np.ones(9), np.array([3]), 2)
    assert sorted(picks) == [1, 7]


def test_loaded_model_gives_the_same_results(classifier, table, tmp_path):
    classifier.save(tmp_path / "model.jmeta")
    rows = np.concatenate([table.x[30:40], table.x[40:] * [1, 1, 100, 1, 1]])
    loaded = jmeta.load(tmp_path / "model.jmeta")
    for compute in (type(loaded).is_novel, type(loaded).predict_proba, lambda model, x: model.suggest_labels(x, 4)):
        chex.assert_trees_all_equal(compute(loaded, rows), compute(classifier, rows))
    assert loaded.predictor_.find_drifted_columns(rows) == ["x2"]


def test_version_1_model_suggests_rows_and_explains_what_it_lacks():
    model = jmeta.load(FIXTURES / "v1-regressor.jmeta")
    rows = model.format_.restore(np.random.default_rng(0).normal(size=(20, *model.format_.shape)))
    assert len(set(model.suggest_labels(rows, 3))) == 3
    for method in (model.is_novel, model.predict_interval):
        with pytest.raises(ValueError, match="version 1 model file"):
            method(rows)


def test_values_above_a_floor_that_few_rows_show_are_not_drift():
    rng, y = np.random.default_rng(0), np.arange(400) % 2
    x = np.c_[rng.normal(10 + y), np.where(rng.random(400) < 0.3, rng.uniform(50, 100, 400), 1e-9)]
    rows = np.flatnonzero(x[:, 1] < 1)[:10]
    predictor = jmeta.MetaphorClassifier(jmeta.Source(x, y), spaces="identity").fit(x[rows], y[rows]).predictor_
    assert predictor.find_drifted_columns(x) == []
    assert predictor.find_drifted_columns(x * [1000, 1]) == ["x0"]
