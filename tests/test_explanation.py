"""Explanations: consistency with the posterior, error intervals, notices and wording."""

import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import stats

import jmeta
from jmeta.explanation.building import build_explanation
from jmeta.explanation.intervals import compute_rate_interval, compute_rmse_interval

GAINS = np.array([2, 0.1, 30, 1, 5])


def fit_classifier(source, x, y, unlabeled=None, spaces=("identity", "scale"), **arguments):
    return jmeta.MetaphorClassifier(source, spaces=spaces, random_state=0).fit(x, y, unlabeled, **arguments)


@pytest.fixture(scope="module")
def model(hard_table):
    x, few = GAINS * hard_table.x, hard_table.few(4)
    return fit_classifier(hard_table.source, x[few], hard_table.y[few], x)


@given(st.lists(st.floats(0, 1), min_size=3, max_size=3).filter(any), st.booleans())
@example([0, 0, 1], True)
@example([0, 0, 1], False)
@example([0, 0.98, 0.02], True)
@example([0.4, 0.4, 0.2], True)
def test_every_statement_follows_the_posterior(model, masses, is_blended):
    result = model._result
    identity, scale, target_only = np.array(masses) / sum(masses)
    head_count = len(result.candidates[0].head_scores)
    probabilities = np.zeros_like(result.weights.probabilities)
    probabilities[: 2 * head_count] = np.repeat([identity, scale], head_count) / head_count
    weights, plan = result.weights._replace(probabilities=probabilities), result.plan._replace(is_blended=is_blended)
    explanation = build_explanation(result._replace(weights=weights, plan=plan))

    ranking = {entry.space: entry.probability for entry in explanation.ranking}
    assert ranking == pytest.approx({"identity": identity, "scale": scale, "target only": target_only}, abs=1e-6)
    assert list(ranking.values()) == sorted(ranking.values(), reverse=True)
    assert explanation.metaphor_share == pytest.approx(1 - target_only if is_blended else 1, abs=1e-6)
    assert explanation.helps == (ranking["identity"] + ranking["scale"] >= 0.75)
    for output in str(explanation), explanation._repr_html_():
        assert ("No metaphor helps" in output) == (not explanation.helps)
        assert ("predicts alone" in output) == (not is_blended)
        (percentage,) = re.findall(r"etaphors (?:make|have a probability of) (\d+) %", output)
        assert int(percentage) == pytest.approx(100 * (1 - target_only), abs=0.51)


def test_posterior_is_the_one_that_predicts(model, hard_table):
    explanation = model.explain()
    assert explanation.helps
    assert explanation.ranking[0].space == explanation.space == model.predictor_.metaphors[0].space_name == "scale"
    assert explanation.error.low <= 1 - model.score(GAINS * hard_table.x, hard_table.y) <= explanation.error.high
    baseline = model.without_metaphor()
    assert explanation.target_only_error == baseline.explain().error
    assert explanation.target_only_error.high >= 1 - baseline.score(GAINS * hard_table.x, hard_table.y)
    assert (baseline.explain().helps, baseline.explain().metaphor_share) == (False, 0)
    assert "uses no metaphor" in baseline.explain().headline


def test_json_has_the_documented_fields(model):
    values = json.loads(json.dumps(model.explain().to_dict()))
    names = "headline source space summary details facts matches helps metaphor_share ranking epsilon source_error"
    assert set(values) == {*names.split(), "error", "target_only_error", "is_numeric", "notices", "mode"}
    assert set(values["error"]) == {"low", "high"}
    assert set(values["ranking"][0]) == {"source", "space", "probability", "complexity", "loss", "held_out_error"}


def test_printing_a_saved_explanation_imports_no_heavy_library(model, tmp_path):
    model.save(tmp_path / "model.jmeta")
    script = (
        "import sys; from jmeta.serialization import load_predictor; print(load_predictor(sys.argv[1]).explanation);"
        "assert not {'jax', 'scipy', 'sklearn', 'jinja2'} & set(sys.modules)"
    )
    output = subprocess.check_output(
        [sys.executable, "-Xutf8", "-c", script, tmp_path / "model.jmeta"], encoding="utf-8"
    )
    assert output == f"{model.explain()}\n"


def test_single_space_is_saved_without_cross_validation(hard_table, tmp_path):
    x, few = GAINS * hard_table.x, hard_table.few(4)
    model = fit_classifier(hard_table.source, x[few], hard_table.y[few], x, spaces="scale")
    model.save(tmp_path / "model.jmeta")
    saved = jmeta.load(tmp_path / "model.jmeta").explain()
    assert (saved.ranking, saved.helps, saved.error, saved.epsilon) == ((), None, None, None)
    assert "without cross-validation" in str(saved)
    assert saved.details == model.explain().details
    assert model.explain().error is not None


def test_fit_without_labels_claims_no_error_and_detects_a_mismatch(hard_table):
    explanation = fit_classifier(hard_table.source, None, None, GAINS * hard_table.x).explain()
    assert (explanation.helps, explanation.space) == (True, "scale")
    assert (explanation.error, explanation.target_only_error, explanation.epsilon) == (None, None, None)
    assert all(entry.source is not None for entry in explanation.ranking)
    assert "cannot be estimated" in str(explanation)
    noise = np.random.default_rng(0).normal(size=hard_table.x.shape)
    explanation = fit_classifier(hard_table.source, None, None, noise).explain()
    assert explanation.helps is False
    assert explanation.headline.startswith("No metaphor")


@given(st.integers(1, 60), st.floats(0.01, 0.99))
def test_rate_interval_has_its_nominal_coverage(count, rate):
    intervals = [compute_rate_interval(errors / count, errors / count, count) for errors in range(count + 1)]
    assert stats.binom.pmf(range(count + 1), count, rate) @ [low <= rate <= high for low, high in intervals] >= 0.9


def test_rmse_interval_has_its_nominal_coverage():
    errors = np.sqrt((np.random.default_rng(0).normal(0, 2, (2000, 6)) ** 2).mean(1))
    intervals = [compute_rmse_interval(error, 6) for error in errors]
    assert np.mean([low <= 2 <= high for low, high in intervals]) == pytest.approx(0.9, abs=0.02)


def test_reported_intervals_cover_the_test_error(hard_table):
    rng, is_covered, widths = np.random.default_rng(0), [], []
    for noise in np.linspace(0, 0.8, 10):  # The true error then ranges from zero to nearly a half.
        x = GAINS * (hard_table.x + rng.normal(0, noise, hard_table.x.shape))
        rows = rng.permutation(len(x))
        model = fit_classifier(hard_table.source, x[rows[:30]], hard_table.y[rows[:30]], x)
        low, high = model.explain().error
        is_covered.append(low <= 1 - model.score(x[rows[30:]], hard_table.y[rows[30:]]) <= high)
        widths.append(high - low)
    assert sum(is_covered) >= 8
    assert np.mean(widths) < 0.4


def test_one_row_for_each_class_says_nothing_about_the_target_alone(table):
    explanation = fit_classifier(table.source, table.x[:3], table.y[:3], table.x).explain()
    assert explanation.target_only_error == (0, 1)
    assert explanation.error.high < 0.7


def test_replicates_count_once_in_the_interval(table):
    rows = np.tile(np.arange(6), 5)
    once = fit_classifier(table.source, table.x[:6], table.y[:6], table.x).explain()
    repeated = fit_classifier(table.source, table.x[rows], table.y[rows], table.x).explain()
    assert repeated.error.high == pytest.approx(once.error.high) == pytest.approx(1 - 0.05 ** (1 / 6))


def test_interval_from_pairs_includes_the_source_error(table):
    rng = np.random.default_rng(0)
    source = jmeta.Source(table.source_x, table.source_x[:, 0] + rng.normal(0, 1, 240))
    model = jmeta.MetaphorRegressor(source, spaces="scale").fit(pairs=(GAINS * table.x[:9], table.x[:9]))
    explanation, y = model.explain(), table.x[:, 0] + rng.normal(0, 1, 120)
    assert explanation.epsilon < 0.2
    assert explanation.error.low <= 1 <= explanation.error.high + 0.1
    assert explanation.error.high == pytest.approx(np.std(model.predict(GAINS * table.x) - y), rel=0.25)


def test_notices_name_dropped_columns_and_outliers_by_side(table):
    source = pd.DataFrame(table.source_x, columns=list("abcde")).assign(id=np.arange(240))
    x = pd.DataFrame(table.x, columns=list("abcde")).assign(note=0)
    x.iloc[50, :5] = -9999
    model = jmeta.MetaphorClassifier(jmeta.Source(source, table.source_y), spaces="identity", drop_columns=["note"])
    notices = "\n".join(model.fit(x[:9], table.y[:9], unlabeled=x[9:]).explain().notices)
    assert "Left out of the source: `id`" in notices
    assert "Left out of the target: `note`" in notices
    assert "Left out of the target: 1 of the unlabeled rows" in notices
    assert "sample" not in notices


def test_notice_counts_the_sampled_unlabeled_rows(table):
    model = fit_classifier(table.source, table.x[:9], table.y[:9], np.tile(table.x, (10, 1)), spaces="identity")
    assert model.explain().notices == ("A sample of 1,024 of the 1,200 unlabeled rows was used.",)


def test_identity_summary_names_shifted_means(table):
    def summarize(x):
        return fit_classifier(table.source, x[:9], table.y[:9], x, spaces="identity").explain().summary

    assert summarize(table.x) == "unchanged"
    assert summarize(np.add(table.x, [0, 3, 0, 0, 0])) == "in the same units, but with other means in `x1`"


def test_summary_names_a_color_cast(digits):
    source = jmeta.Source(digits.source_x[..., None] * np.ones(3), digits.source_y)

    def summarize(space, channel_gains):
        x, few = digits.x[..., None] * channel_gains, digits.few(1)
        return fit_classifier(source, x[few], digits.y[few], spaces=space).explain().summary

    assert summarize("identity", np.ones(3)) == "unchanged"
    assert summarize("geometric", np.ones(3)) == "in the same pose"
    assert summarize("identity", [1, 0.4, 0.4]).startswith("with a red colour cast")
    assert summarize("geometric", [1, 1, 0.3]) == "with a yellow colour cast"
