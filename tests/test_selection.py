"""Default settings: the right space is selected, a useless source does no harm, and awkward input changes nothing."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax

import jmeta
from experiments.data import fonts
from jmeta.config import SELECTION
from jmeta.cross_validation import assign_folds, find_replicates
from jmeta.features.tables import TableFeatures
from jmeta.fit import get_target_arrays
from jmeta.labels import ClassEncoder
from jmeta.prediction.predictor import predict_blend
from jmeta.prediction.residual import compute_covariances
from jmeta.selection.averaging import compute_ensemble_weights
from jmeta.selection.candidates import Candidate, stack_candidates
from jmeta.selection.evidence import compute_loo_residuals
from jmeta.selection.propagation import GraphInput, propagate_labels
from jmeta.selection.terms import MapStatistics

GAINS = np.array([2, 0.1, 30, 1, 5])
ROTATION = stats.ortho_group.rvs(5, random_state=3)
MIN_ACCURACY = 0.9
MIN_ADVANTAGE = 0.2  # In accuracy, over the target-only learner.


def fit_classifier(split, x, source=None, rows=None, y=None, unlabeled=None, **settings):
    rows, y = split.few(3) if rows is None else rows, split.y if y is None else y
    model = jmeta.MetaphorClassifier(source or split.source, random_state=0, **settings)
    return model.fit(x[rows], y[rows], unlabeled=x if unlabeled is None else unlabeled)


def assert_metaphor_helps(model, x, y):
    accuracy = model.score(x, y)
    assert accuracy > MIN_ACCURACY
    assert accuracy > model.without_metaphor().score(x, y) + MIN_ADVANTAGE


def permute_columns(x):
    return (x * GAINS + 3)[:, [3, 0, 4, 1, 2]]


def create_noise_source(split, **options):
    return jmeta.Source(np.random.default_rng(0).normal(size=split.source_x.shape), split.source_y, **options)


@pytest.fixture(scope="module")
def model(hard_table):
    return fit_classifier(hard_table, permute_columns(hard_table.x))


@pytest.mark.parametrize(
    ("spaces", "shift"),
    [
        (["identity", "reorder"], lambda x: x),
        (["scale", "reorder"], lambda x: x * GAINS + 3),
        (["reorder"], permute_columns),
        (["quadratic"], lambda x: np.sqrt(x) * np.random.default_rng(0).choice([-1, 1], x.shape)),
    ],
    ids=["identity", "scale", "reorder", "quadratic"],
)
def test_planted_space_is_selected_and_beats_the_target_alone(hard_table, spaces, shift):
    x = shift(hard_table.x)
    model = fit_classifier(hard_table, x)
    explanation = model.explain()
    assert explanation.space in spaces
    assert explanation.helps
    assert explanation.error.low <= 1 - model.score(x, hard_table.y) <= explanation.error.high
    assert_metaphor_helps(model, x, hard_table.y)


def test_rotation_is_selected_and_recovered(hard_table):
    x = hard_table.x @ ROTATION
    model = fit_classifier(hard_table, x)
    assert (model.explain().space, model.explain().helps) == ("orthogonal", True)
    assert np.std(model.transform(x) - hard_table.x) < 0.1 * hard_table.x.std(0).mean()
    assert_metaphor_helps(model, x, hard_table.y)


def test_noise_source_matches_target_only_error(table):
    model = fit_classifier(table, table.x, create_noise_source(table))
    assert not model.explain().helps
    assert model.score(table.x, table.y) >= model.without_metaphor().score(table.x, table.y) - 0.02


def test_noise_source_cannot_solve_the_hard_table(hard_table):
    model = fit_classifier(hard_table, hard_table.x, create_noise_source(hard_table))
    assert model.score(hard_table.x, hard_table.y) < MIN_ACCURACY - MIN_ADVANTAGE


def test_prediction_does_not_depend_on_other_rows(hard_table, model):
    x = permute_columns(hard_table.source_x)
    together = model.predict_proba(np.tile(x, (3, 1)))
    np.testing.assert_allclose(model.predict_proba(x[7:8]), together[[7]], atol=1e-4)
    np.testing.assert_allclose(together[-len(x) :], together[: len(x)], atol=1e-4)
    assert_metaphor_helps(model, x, hard_table.source_y)


def test_fit_is_deterministic(hard_table, model):
    x = permute_columns(hard_table.x)
    np.testing.assert_array_equal(fit_classifier(hard_table, x).predict_proba(x), model.predict_proba(x))


@pytest.mark.parametrize(("gain", "offset"), [(1e-6, 0), (1, 1e9), (1e30, 0)])
def test_predictions_are_invariant_to_magnitude(hard_table, model, gain, offset):
    x = permute_columns(hard_table.x)
    source = jmeta.Source(hard_table.source_x * gain + offset, hard_table.source_y)
    actual = fit_classifier(hard_table, x * gain + offset, source).predict_proba(x * gain + offset)
    assert np.abs(actual - model.predict_proba(x)).mean() < 0.02


@pytest.mark.parametrize("rows", [[0], [0, 3, 6], [0, 1], [0, 0, 0, 1, 1, 2]], ids=str)
def test_classes_with_one_labeled_row_or_none_are_predicted(hard_table, rows):
    x = GAINS * hard_table.x + 1
    assert_metaphor_helps(fit_classifier(hard_table, x, rows=rows), x, hard_table.y)


def test_one_labeled_class_in_other_units_needs_no_unlabeled_rows(table):
    x, rows = GAINS * table.x + 1, np.flatnonzero(table.y == 0)[:30]
    assert_metaphor_helps(fit_classifier(table, x, rows=rows, unlabeled=x[:0]), x, table.y)


def test_class_shares_may_differ(table):
    x, is_in_pool = GAINS * table.x + 3, (table.y == 0) | (np.arange(len(table.y)) < 12)
    model = fit_classifier(table, x, unlabeled=x[is_in_pool], spaces="scale")
    by_moments = (x - x[is_in_pool].mean(0)) / x[is_in_pool].std(0) * table.source_x.std(0) + table.source_x.mean(0)
    assert np.std(model.transform(x) - table.x) < 0.5 * np.std(by_moments - table.x)
    assert model.score(x, table.y) > MIN_ACCURACY


def test_gross_outliers_do_not_worsen_the_fit(hard_table):
    x, rows = GAINS * hard_table.x + 1, hard_table.few(4)
    corrupted = x.copy()
    corrupted[[40, 41], [1, 3]] = -999
    corrupted[rows[0]] *= 100
    model = fit_classifier(hard_table, corrupted, rows=rows)
    assert model.score(x, hard_table.y) >= fit_classifier(hard_table, x, rows=rows).score(x, hard_table.y) - 0.02
    assert_metaphor_helps(model, x, hard_table.y)
    assert any("outlier" in notice for notice in model.explain().notices)


@pytest.mark.parametrize("names", [["b", "a", "c"], [-1, 0, 1], [(0, 1), "x", 2]], ids=str)
def test_labels_may_be_any_hashable(table, names):
    names = np.fromiter(names, object)
    source = jmeta.Source(table.source_x, list(names[table.source_y]))
    predictions = fit_classifier(table, table.x, source, y=names[table.y], spaces="identity").predict(table.x)
    assert np.mean([a == b for a, b in zip(predictions, names[table.y], strict=True)]) > 0.95


@pytest.mark.parametrize(
    "convert", [lambda x: x.round().astype(np.uint8), lambda x: x > np.median(x, axis=0)], ids=["int", "bool"]
)
def test_integers_and_booleans_equal_their_float_values(table, convert):
    x, spaces = convert(table.x), ["identity", "scale"]
    actual, expected = (fit_classifier(table, rows, spaces=spaces).predict_proba(rows) for rows in (x, x * 1.0))
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_constant_and_missing_cells_are_tolerated(hard_table):
    x = hard_table.x.copy()
    x[:, 1], x[::20, 2] = 4, np.nan
    model = fit_classifier(hard_table, x)
    assert model.score(x, hard_table.y) > model.without_metaphor().score(x, hard_table.y) + 0.1
    assert np.isfinite(fit_classifier(hard_table, np.ones_like(x)).predict_proba(x)).all()


def test_column_whose_square_underflows_is_harmless(hard_table):
    gains = [1, 1, 1e-32, 1, 1]  # Sentence embeddings have such columns.
    x, source = hard_table.x * gains, jmeta.Source(hard_table.source_x * gains, hard_table.source_y)
    assert_metaphor_helps(fit_classifier(hard_table, x, source), x, hard_table.y)


def test_source_class_may_have_one_row(hard_table):
    source = jmeta.Source(hard_table.source_x, [3, *hard_table.source_y[1:]])
    assert_metaphor_helps(fit_classifier(hard_table, hard_table.x, source), hard_table.x, hard_table.y)


def test_related_source_is_selected_among_several(hard_table):
    sources = [create_noise_source(hard_table, name="noise"), hard_table.source, create_noise_source(hard_table)]
    x = GAINS * hard_table.x
    model = fit_classifier(hard_table, x, sources, spaces=["identity", "scale"])
    assert model.explain().source == "source 2"
    assert {entry.source for entry in model.explain().ranking} == {"noise", "source 2", "source 3", None}
    assert_metaphor_helps(model, x, hard_table.y)


def test_class_mapping_is_found_or_given(table):
    y = np.array(["z", "x", "y"])[table.y]
    found = fit_classifier(table, table.x, y=y, labels="match", spaces="identity")
    given = fit_classifier(table, table.x, y=y, labels={"z": 0, "x": 1, "y": 2}, spaces="identity")
    assert found.explain().matches == given.explain().matches == {"x": 1, "y": 2, "z": 0}
    assert found.classes_.tolist() == given.classes_.tolist() == ["x", "y", "z"]
    assert given.score(table.x, y) > 0.95


def test_class_mapping_is_found_among_too_many_to_enumerate(digits):
    x, y = 16 - digits.x[:, ::-1], np.array(list("qwertyuiop"))[digits.y]
    assert fit_classifier(digits, x, y=y, unlabeled=x[:120], spaces="geometric", labels="match").score(x, y) > 0.95


def test_cyrillic_ya_is_a_mirrored_r():
    latin = "BHRZ" * 40
    model = jmeta.MetaphorClassifier(
        jmeta.Source(fonts.render_letters(latin, 16), list(latin)), spaces="geometric", labels="match"
    )
    assert "Я is like R, mirrored (" in model.fit(fonts.render_letters("ЯЯЯ", 16, 1), list("ЯЯЯ")).explain().headline


def build_plan(split, x, y, unlabeled=None):
    return jmeta.MetaphorClassifier(split.source, spaces="identity").build_plan(x, y, unlabeled)


def average_candidates(target, *scores, **terms):
    statistics = (MapStatistics(1.0, **{name: terms[name][i] for name in terms}) for i in range(len(scores)))
    candidates = [Candidate(None, one[None], next(statistics)) for one in scores]
    return compute_ensemble_weights(target, stack_candidates(candidates), SELECTION)


def test_model_averaging_follows_held_out_scores_and_map_terms(hard_table):
    target = get_target_arrays(build_plan(hard_table, hard_table.x[:24], hard_table.y[:24]))
    right, wrong = target.y, np.roll(target.y, 1, axis=0)
    weights = average_candidates(target, wrong, right)
    assert weights.probabilities[0] == 0
    assert weights.probabilities[1] > 0.9
    assert not weights.mixing[0].any()
    np.testing.assert_array_equal(weights.held_out[:24].argmax(1), hard_table.y[:24])

    equal = average_candidates(target, right, right).probabilities
    assert equal[0] == pytest.approx(equal[1])
    for term in "misfit", "complexity":
        probabilities = average_candidates(target, right, right, **{term: [0, 3]}).probabilities
        assert probabilities[0] > probabilities[1]


def test_model_averaging_drops_a_candidate_that_contradicts_the_labels(table):
    target = get_target_arrays(build_plan(table, table.x[:24], table.y[:24]))
    shuffled = np.vstack([np.random.default_rng(0).permutation(target.y[:24]), target.y[24:]])
    weights = average_candidates(target, shuffled)
    assert weights.probabilities.sum() < 0.1
    assert np.mean(weights.held_out[:24].argmax(1) == table.y[:24]) > 0.9


def test_held_out_residuals_equal_refits_without_the_replicates():
    rng, samples = np.random.default_rng(0), np.array([0, 1, 2, 0, 4, 1, 0])
    features, y = rng.normal(size=(7, 3)), rng.normal(size=(7, 2))
    covariance = features @ features.T + np.eye(7)
    precision = np.linalg.inv(covariance)
    actual = compute_loo_residuals(precision, precision @ y, np.float32(samples[:, None] == samples))
    for row, sample in enumerate(samples):
        kept = samples != sample
        expected = y[row] - covariance[row, kept] @ np.linalg.solve(covariance[np.ix_(kept, kept)], y[kept])
        np.testing.assert_allclose(actual[row], expected)


def test_replicates_share_a_fold(hard_table):
    x, codes = np.tile(hard_table.x[:12], (3, 1)), np.tile(hard_table.y[:12], 3)
    samples = find_replicates(x + np.random.default_rng(0).normal(0, 0.01, x.shape), np.eye(3)[codes], codes < 0, 0.05)
    np.testing.assert_array_equal(samples, np.tile(np.arange(12), 3))
    folds = assign_folds(samples, codes).reshape(3, 12)
    assert (folds == folds[0]).all()
    assert np.bincount(folds[0]).tolist() == [3, 3, 3, 3]


@pytest.mark.parametrize("true_inverse_temperature", [3, 8])
def test_temperature_scaling_recovers_the_temperature_of_the_labels(true_inverse_temperature):
    rng, encoder = np.random.default_rng(0), ClassEncoder.from_classes(np.arange(4))
    scores = np.float32(rng.normal(0, 0.25, (1000, encoder.output_count)))
    y = encoder.encode(rng.multinomial(1, softmax(true_inverse_temperature * np.float64(scores[:, :4]), 1)).argmax(1))
    weights = np.ones(len(y), np.float32)
    labels = encoder.likelihood.summarize_labels(y, weights, np.eye(len(y), dtype=np.float32))
    actual = encoder.likelihood.fit_inverse_temperature(scores, scores, labels, weights, 1.0)
    assert actual == pytest.approx(true_inverse_temperature, rel=0.25)
    assert encoder.likelihood.calibrate(scores, y, weights)[1] == pytest.approx(true_inverse_temperature, rel=0.25)


def test_confidence_falls_with_accuracy(hard_table, model):
    x = hard_table.x + np.random.default_rng(0).normal(0, 0.6, hard_table.x.shape)
    noisy_model = fit_classifier(hard_table, x, rows=np.arange(30), spaces=["identity", "scale"])
    probabilities, y = noisy_model.predict_proba(x[30:]), hard_table.y[30:]
    accuracy = np.mean(probabilities.argmax(1) == y)
    assert accuracy < 0.85
    clean_confidence = model.predict_proba(permute_columns(hard_table.x)).max(1).mean()
    assert probabilities.max(1).mean() < clean_confidence - 0.1
    assert probabilities.max(1).mean() == pytest.approx(accuracy, abs=0.25)


def test_label_propagation_follows_the_clusters(table):
    rng, y = np.random.default_rng(0), table.y
    positions = np.linspace(0, 4, 40).repeat(3)
    positions = np.where(y == 1, 4 - positions, positions)  # Three parallel lines, labeled at alternating ends.
    x = np.stack([*[positions] * 4, y], 1) + rng.normal(0, 0.01, (120, 5))
    plan = build_plan(table, x[:3], y[:3], x)
    target = get_target_arrays(plan)
    weights = average_candidates(target, np.zeros_like(target.y))
    scores, zero = np.zeros((len(target.x), target.y.shape[1]), np.float32), np.float32(0)
    rows = GraphInput(target.x, target.weights, target.y, scores, weights.transform_weights, zero, zero)
    canonical = plan.target.encoder.encode(x)

    def compute_accuracy(blend):
        return np.mean(predict_blend(target.likelihood, blend, canonical, scores[: len(x)]).argmax(1) == y)

    propagated = propagate_labels(target.likelihood, weights.blend, rows)
    assert compute_accuracy(propagated) > compute_accuracy(weights.blend) + 0.07


def score_without_graph(model, x, y):
    predictor = replace(model.predictor_, blend=model.predictor_.blend._replace(graph=None))
    return np.mean(predictor.predict(x) == y)


def test_unlabeled_rows_improve_the_target_only_learner(digits):
    x, y = digits.x[:128], digits.y[:128]
    model = fit_classifier(digits, digits.x, rows=digits.few(1), unlabeled=x, spaces="geometric").without_metaphor()
    assert model.score(x, y) > score_without_graph(model, x, y) + 0.03


def test_source_with_shuffled_labels_does_not_stop_label_propagation(digits):
    x, y = digits.x.reshape(-1, 64), digits.y
    source = jmeta.Source(digits.source_x.reshape(-1, 64), np.random.default_rng(0).permutation(digits.source_y))
    model = fit_classifier(digits, x, source, digits.few(1), spaces=["identity", "scale"])
    assert model.score(x, y) > score_without_graph(model, x, y) + 0.05


def test_unlabeled_rows_help_where_neighbors_are_of_other_classes(table):
    rng, y = np.random.default_rng(0), np.arange(400) % 3
    factors = rng.normal(size=(400, 6)) @ rng.normal(size=(6, 16))  # They decide which rows are neighbors.
    x = rng.normal(0, 0.5, (3, 16))[y] + factors + rng.normal(0, 0.3, (400, 16))
    model = fit_classifier(table, x, rows=np.arange(18), y=y).without_metaphor()
    assert model.predictor_.blend.graph.neighbor_share < 0.2
    assert model.score(x, y) > score_without_graph(model, x, y) + 0.03


def test_missed_singletons_count_only_against_a_map_that_could_predict_them(hard_table):
    target = get_target_arrays(build_plan(hard_table, hard_table.x[:3], hard_table.y[:3]))
    wrong = np.vstack([np.roll(target.y[:3], 1, axis=0), target.y[3:]])
    log_odds = average_candidates(target, wrong, wrong, 0 * wrong, needs_class=[0, 1, 1]).log_odds
    assert log_odds[1] == pytest.approx(log_odds[2])
    assert log_odds[0] < log_odds[1] - 3


def test_residual_process_equals_its_formula_with_unused_kernels(model):
    residual, rng = model.predictor_.blend.residual, np.random.default_rng(0)
    is_used = rng.random((*residual.duals.shape[:2], 1, 1)) < 0.3
    residual = residual._replace(duals=np.float32(is_used * rng.normal(size=residual.duals.shape)))
    features = [rows[:7] + np.float32(0.1) for rows in residual.rows]
    duals = residual.duals.reshape(-1, *residual.duals.shape[2:])
    expected = (compute_covariances(features, residual.rows) @ duals).sum(0) + residual.offset
    np.testing.assert_allclose(residual.predict(features), expected, atol=1e-3)


def test_whitening_shrinks_a_dominant_factor_as_ridge_whitening_does():
    rng = np.random.default_rng(0)
    x = np.float32(3 * rng.normal(size=(400, 1)) + rng.normal(size=(400, 6)))
    weights, family = np.ones(400, np.float32), TableFeatures(None)
    before = np.linalg.eigvalsh(np.cov(family.fit_source_scalers(x, weights)[1](x).T, bias=True))
    after = np.linalg.eigvalsh(np.cov(family.fit_target_scalers(x, weights)[0][1](x).T, bias=True))
    np.testing.assert_allclose(after, before * before.mean() / (before + before.mean()), rtol=1e-3)


def test_wide_tables_are_matched_if_no_other_space_suits_them(hard_table, monkeypatch):
    monkeypatch.setattr("jmeta.spaces.reorder.MAX_AUTOMATIC_COLUMN_COUNT", 4)
    x = np.column_stack([permute_columns(hard_table.x), np.random.default_rng(0).normal(size=len(hard_table.x))])
    model = jmeta.MetaphorClassifier(hard_table.source).fit(unlabeled=x)
    assert model.explain().space == "reorder"
    assert model.score(x, hard_table.y) > MIN_ACCURACY
    assert not any("reorder" in notice for notice in model.explain().notices)
