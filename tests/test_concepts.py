"""Concept learners against numerical integration and explicit sums, and as source models."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import quad

import jmeta
from jmeta.concepts import Hypothesis, NumberGame, RectangleConcept, fit_rectangle, number_hypotheses
from jmeta.concepts.rectangle_classifier import fit_rectangle_classifier
from jmeta.source.models.adapted import fit_adapted_model

NUMBERS = np.arange(1, 101)


def integrate_posterior(examples, point, n, prior):
    """Return the posterior mass of the intervals that contain `point`, integrating over left end and size."""

    def integrate_mass(low, high):
        def integrate_sizes(left):
            return quad(lambda size: prior(size) / size**n, high - left, np.inf)[0]

        return quad(integrate_sizes, -np.inf, low)[0]

    return integrate_mass(min(*examples, point), max(*examples, point)) / integrate_mass(min(examples), max(examples))


@pytest.mark.parametrize(
    ("rule", "size", "n"),
    [("bayes", None, 3), ("bayes", None, 6), ("bayes", 5, 2), ("bayes", 0.7, 9), ("weak", 5, 4)],
)
def test_rectangles_equal_numerical_integration(rule, size, n):
    examples = np.c_[np.linspace(1, 3, n), np.linspace(-1, -0.25, n)]
    points = [[2, -0.5], [3.5, -0.5], [0.2, 0.1]]
    prior = (lambda s: 1 / s) if size is None else (lambda s: np.exp(-s / size))
    power = n if rule == "bayes" else 0
    expected = [np.prod([integrate_posterior(examples[:, k], p[k], power, prior) for k in range(2)]) for p in points]
    actual = RectangleConcept(rule, expected_size=size).fit(examples).predict_proba(points)
    np.testing.assert_allclose(actual, expected, rtol=2e-4)


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (1e9, 1), (0, 1e-9)])
def test_uninformative_prior_equals_closed_form_in_any_units(offset, unit):
    examples = np.random.default_rng(0).uniform(size=(4, 5))
    distance = np.linspace(0, 0.2, 5)
    model = RectangleConcept().fit(offset + unit * examples)
    expected = np.prod(1 + distance / np.ptp(examples, axis=0)) ** -3
    assert model.predict_proba([offset + unit * (examples.max(0) + distance)]) == pytest.approx([expected], rel=1e-4)


def test_large_expected_size_equals_flat_prior():
    actual = RectangleConcept(expected_size=1e9).fit([[0], [0.5], [1]]).predict_proba([[2], [4], [1e300]])
    np.testing.assert_allclose(actual, [1 / 2, 1 / 4, 0], rtol=1e-3)  # (1 + d / r)^-(n - 2)


def test_min_rule_is_the_bounding_box():
    model = RectangleConcept("min").fit([[0, 0], [2, 1]])
    assert model.predict([[2, 0], [1, 0.5], [2.001, 0], [1, -0.001]]).tolist() == [True, True, False, False]


def test_zero_range_generalizes_only_with_expected_size():
    actual = RectangleConcept(expected_size=2).fit([[1.0]]).predict_proba([[1.0], [3.0]])
    np.testing.assert_allclose(actual, [1, integrate_posterior([1.0], 3.0, 1, lambda s: np.exp(-s / 2))], rtol=1e-3)
    actual = RectangleConcept().fit([[0, 7], [1, 7]]).predict_proba([[2, 7], [1, 7.01]])
    np.testing.assert_allclose(actual, [0.5, 0], atol=1e-6)


@pytest.mark.parametrize("size", [None, 3.0])
@pytest.mark.parametrize("use_x64", [False, True])
def test_padded_rectangle_gradient_equals_finite_difference(size, use_x64):
    @jax.jit
    @jax.grad
    def compute_gradient(point):
        rectangle = fit_rectangle(jnp.array([[1.0, 1], [2, 3], [9, 9]]), jnp.array([0.5, 0.5, 0]))
        return rectangle.log_probability(point[None], size)[0]

    with jax.enable_x64(use_x64), jax.numpy_rank_promotion("raise"):
        actual = compute_gradient(jnp.array([4.0, 2.0]))
    exact = RectangleConcept(expected_size=size).fit([[1, 1], [2, 3]]).predict_proba([[3.95, 2], [4.05, 2]])
    np.testing.assert_allclose(actual, [np.diff(np.log(exact))[0] / 0.1, 0], atol=1e-3)


def test_number_game_equals_explicit_sum():
    rules = [Hypothesis("small", range(1, 5), 3), Hypothesis("even", range(2, 101, 2), 1), Hypothesis("odd", {1, 3}, 4)]
    game = NumberGame(rules).fit([2, 4, 4])
    small = 3 / 8 / 4**3
    even = 1 / 8 / 50**3
    total = small + even
    assert game.posterior_ == pytest.approx({"small": small / total, "even": even / total}, rel=1e-4)
    assert game.log_evidence_ == pytest.approx(np.log(total), rel=1e-5)
    np.testing.assert_allclose(game.predict_proba([2, 3, 6, 7]), [1, small / total, even / total, 0], rtol=1e-4)


def test_outlier_likelihood_uses_outlier_rate():
    game = NumberGame({"low": range(1, 11), "all": NUMBERS}, outlier_rate=0.2).fit([1, 2, 50])
    odds = (0.8 / 10 + 0.002) ** 2 * 0.002 / 0.01**3
    np.testing.assert_allclose(game.predict_proba([50, 51]), [1, 1 / (1 + odds)], rtol=1e-4)


@pytest.mark.parametrize("preset", ["people", "textbook"])
def test_more_examples_concentrate_posterior_on_rule(preset):
    game = NumberGame(preset).fit([16, 8, 2, 64])
    assert next(iter(game.posterior_)) == "powers of 2"
    assert 0 < game.posterior_["powers of 2, plus 37"] < game.posterior_["powers of 2, except 32"] < 0.05
    assert NUMBERS[game.predict(NUMBERS)].tolist() == [2, 4, 8, 16, 32, 64]
    near, far = game.fit([16]).predict_proba([17, 87])
    assert 0.5 > near > far > 0
    assert game.fit([60, 52, 57, 55]).predict([54, 58, 20, 90]).tolist() == [True, True, False, False]


@pytest.mark.parametrize("container", [set, iter, np.array])
def test_examples_may_be_any_iterable(container):
    assert NumberGame({"low": range(1, 5), "ends": [1, 100]}).fit(container([1, 2])).posterior_ == {"low": 1}


@pytest.mark.parametrize("hypotheses", [[[2, 4], [1, 3]], {"even": lambda n: n % 2 == 0}])
def test_unsupported_hypotheses_raise_type_error(hypotheses):
    with pytest.raises(TypeError, match="a dict from names to numbers"):
        NumberGame(hypotheses).fit([2])


def test_built_in_hypotheses_can_be_extended():
    built_in = number_hypotheses()
    assert sum(h.prior for h in built_in) == pytest.approx(1, abs=1e-5)
    assert {h.name: len(h.members) for h in built_in}["primes"] == 25
    game = NumberGame([*built_in, Hypothesis("Fibonacci", {1, 2, 3, 5, 8, 13, 21, 34, 55, 89}, 0.01)])
    assert game.fit([8, 13, 55, 89]).predict([34, 35]).tolist() == [True, False]


@pytest.mark.parametrize(
    ("model", "examples", "message"),
    [
        (NumberGame(), [], "at least one example"),
        (NumberGame(), [0], "0 is not"),
        (NumberGame(), [2.5], "2.5 is not"),
        (NumberGame(), [[1, 2]], "flat list"),
        (NumberGame("unknown"), [1], "unknown"),
        (NumberGame(outlier_rate=1), [1], "outlier_rate"),
        (NumberGame({"big": [200]}), [1], "members of 'big'"),
        (NumberGame({"empty": []}), [1], "'empty' needs"),
        (NumberGame({"one": [1]}), [2], "No hypothesis holds"),
        (RectangleConcept(), [[1.0]], "Give expected_size"),
        (RectangleConcept("weak"), [[1.0], [2.0]], "Give expected_size"),
        (RectangleConcept("max"), [[1.0], [2.0]], "rule must"),
        (RectangleConcept(expected_size=[1, 2]), [[1.0]], "expected_size must"),
        (RectangleConcept(), [[1.0], [np.nan]], "NaN"),
    ],
)
def test_invalid_input_raises_value_error(model, examples, message):
    with pytest.raises(ValueError, match=message):
        model.fit(examples)


def test_batched_quadrature_equals_closed_form():
    distances = np.linspace(0, 10, 5000)
    actual = RectangleConcept("weak", expected_size=2).fit([[0.0], [1.0]]).predict_proba(1 + distances[:, None])
    np.testing.assert_allclose(actual, np.exp(-distances / 2), rtol=1e-6)


def test_nested_concepts_follow_size_principle_in_numpy_and_jax():
    x = np.float32([[-1], [1], [-4], [4]])
    classifier = fit_rectangle_classifier(x, np.array([0, 0, 1, 1]), None)
    points = np.float32([[0], [3]])  # The second is one range outside the small concept, which halves its odds.
    for log_proba in classifier.log_proba(points), jax.jit(type(classifier).log_proba)(classifier, points):
        np.testing.assert_allclose(np.exp(log_proba), [[4 / 5, 1 / 5], [2 / 3, 1 / 3]], atol=2e-3)


def test_held_out_error_keeps_duplicate_rows_together():
    """With random labels in 40 dimensions, only a training copy of a row could put it in the correct rectangle."""
    x = np.tile(np.random.default_rng(0).normal(size=(96, 40)).astype(np.float32), (2, 1))
    codes = np.arange(192) % 8
    model, error = fit_adapted_model(lambda x, codes: fit_rectangle_classifier(x, codes, None), x, codes, 12)
    probabilities = model.predict(x)
    assert np.mean(probabilities.argmax(1) != codes) < 0.2
    assert error > 0.6
    assert not probabilities[:, 8:].any()


def test_single_class_source_fits_and_predicts_without_jax(tmp_path):
    rng = np.random.default_rng(0)
    with jax.enable_x64(), jax.numpy_rank_promotion("raise"):
        source = jmeta.Source(rng.uniform(2, 4, (60, 2)), ["healthy"] * 60, model=RectangleConcept())
        model = jmeta.MetaphorClassifier(source, spaces="scale").fit(100 * rng.uniform(2, 4, (30, 2)), ["healthy"] * 30)
        assert model.predict([[300, 300], [600, 300]]).tolist() == ["healthy", "not healthy"]
    model.save(tmp_path / "model.jmeta")
    code = (
        "import sys, jmeta; labels = jmeta.load(sys.argv[1]).predict([[300, 300], [600, 300]]);"
        "assert labels.tolist() == ['healthy', 'not healthy']; assert 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "model.jmeta"], check=True)


def test_text_source_is_rejected():
    with pytest.raises(ValueError, match="needs a table or images"):
        jmeta.Source(["one two", "three four"], [0, 1], model=RectangleConcept())
