"""The search: under JAX's transformations and settings, with a user's space or optimizer, and traced against NumPy."""

import logging
import pickle

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jmeta
from jmeta.backend import compile_function
from jmeta.control import fetch_tree
from jmeta.fit import fit_plan
from jmeta.optimize.folds import build_folds, truncate_pool
from jmeta.scheduling import run_call, run_job

KEY = jax.random.key(0)
SHIFT = jmeta.Space(
    "shift",
    starts=lambda problem, key: jmeta.Params(None, jnp.zeros((1, problem.x.shape[1]))),
    apply=lambda params, x: x + params.delta,
    complexity=lambda problem: problem.x.shape[1],
    describe=lambda params, target, source: f"shifted in {len(params.delta)} columns of a {target.kind}",
)


@pytest.fixture(scope="module")
def problem(table):
    few = table.few(3)
    return jmeta.pose(table.source, table.x[few] + 2, table.y[few], unlabeled=table.x + 2)


def test_search_runs_inside_jit_and_vmap(problem):
    offsets = jnp.array([-0.4, 0.0, 0.4])
    solve = jax.vmap(lambda offset: jmeta.search(SHIFT, problem._replace(x=problem.x + offset), KEY, steps=60))
    solutions = jax.jit(solve)(offsets)
    assert solutions.succeeded.all()
    chex.assert_shape(solutions.curve, (3, 60))
    chex.assert_trees_all_close(solutions.params.delta, -offsets[:, None] * jnp.ones(5), atol=0.15)


def test_search_is_differentiable(problem):
    def find_shift(offset):
        shifted = problem._replace(x=problem.x + offset)
        return jmeta.search(SHIFT, shifted, KEY, optimizer=optax.sgd(0.1), steps=12).params.delta.mean()

    assert jax.jit(jax.grad(find_shift))(0.3) == pytest.approx(-1, abs=0.3)  # The map cancels the offset.


def test_user_space_is_fitted_by_a_line_search_and_explained(table):
    x = table.x + 50
    rows = np.flatnonzero(table.y < 2)[:20]  # Centering these rows leaves an offset, which only the search removes.
    model = jmeta.MetaphorClassifier(table.source, spaces=SHIFT, optimizer=optax.lbfgs(), steps=6)
    model.fit(x[rows], table.y[rows])
    assert np.abs(model.predictor_.metaphors[0].params.delta).max() > 0.1
    assert model.score(x, table.y) > 0.95
    assert model._get_saved_explanation().summary == "shifted in 5 columns of a table"


def test_search_that_ends_in_nan_raises(table):
    model = jmeta.MetaphorClassifier(table.source, spaces="scale", optimizer=optax.scale(np.nan), steps=1)
    with pytest.raises(FloatingPointError, match=r"'scale' ended in NaN"):
        model.fit(table.x[:3], table.y[:3])
    assert not hasattr(model, "predictor_")


def test_equal_optimizers_share_compiled_code_and_pickle(table, caplog):
    def count_compilations(learning_rate):
        caplog.clear()
        model = jmeta.MetaphorClassifier(table.source, spaces="scale", optimizer=optax.adam(learning_rate))
        with caplog.at_level(logging.WARNING), jax.log_compiles():
            model.fit(2 * table.x[:9], table.y[:9])
        return model, sum("Compiling" in message for message in caplog.messages)

    assert count_compilations(0.123)[1] > 0
    model, count = count_compilations(0.123)
    assert count == 0
    expected, restored = model.predict_proba(2 * table.x), pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(restored.predict_proba(2 * table.x), expected)
    refitted = restored.fit(2 * table.x[:9], table.y[:9])
    np.testing.assert_allclose(refitted.predict_proba(2 * table.x), expected, atol=1e-5)


def test_traced_calls_agree_with_numpy(hard_table):
    x, few, names = 3 * hard_table.x + 1, hard_table.few(3), set()

    def run_both_ways(calls):
        results = list(map(run_call, calls))
        for call, expected in zip(calls, results, strict=True):
            if call.is_host_only:
                continue
            names.add(call.function.__name__)
            actual = fetch_tree(compile_function(call.function, len(call.static))(*call.static, *call.args))
            for pair in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
                np.testing.assert_allclose(*pair, rtol=5e-3, atol=5e-3, err_msg=call.function.__name__)
        return results

    model = jmeta.MetaphorClassifier(hard_table.source, spaces=["identity", "scale"], random_state=0)
    run_job(fit_plan(model.build_plan(x[few], hard_table.y[few], x)), run_both_ways)
    assert names >= {"initialize_maps", "refine_maps", "finalize_maps", "compute_ensemble_weights", "propagate_labels"}


def generate_texts(count, vocabulary):
    rng, y = np.random.default_rng(0), np.arange(count) % 2
    return [" ".join(vocabulary[4 * label + index] for index in rng.integers(0, 6, 8)) for label in y], y


@pytest.mark.parametrize("kind", ["table", "images", "texts", "wide"])
def test_global_jax_settings_do_not_change_a_fit(kind, table, digits):
    spaces = {"table": "auto", "images": "warp", "texts": "auto", "wide": "scale"}[kind]
    _, source_x, source_y, x, y = digits if kind == "images" else table
    if kind == "texts":
        source_x, source_y = generate_texts(60, ["ant", "bee", "cat", "dog", "eel", "fox", "gnu", "hen", "imp", "jay"])
        x, y = generate_texts(20, ["kin", "lot", "map", "net", "oak", "pin", "qua", "rod", "sun", "top"])
    if kind == "wide":
        embedding = np.random.default_rng(0).normal(size=(5, 300))
        source_x, x = source_x @ embedding, x @ embedding

    def fit_and_predict():
        model = jmeta.MetaphorClassifier(jmeta.Source(source_x, source_y), spaces=spaces, random_state=0)
        return model.fit(x[:10], y[:10], unlabeled=x[:120]).predict_proba(x)

    expected = fit_and_predict()
    with jax.enable_x64(True), jax.numpy_rank_promotion("raise"):
        np.testing.assert_allclose(fit_and_predict(), expected, atol=1e-4)
    assert np.mean(expected.argmax(1) == y) > 0.8


@pytest.mark.parametrize("unlabeled_count", [0, 5, 96, 130, 480])
def test_batches_cover_the_unlabeled_rows_and_keep_their_total_weight(table, unlabeled_count):
    few, unlabeled = table.few(2), np.random.default_rng(0).normal(4, 1, (unlabeled_count, 5))
    problem = jmeta.pose(table.source, table.x[few], table.y[few], unlabeled=unlabeled)
    folds = build_folds(96, problem, problem.weights[None], jmeta.LossConfig())
    (weights,) = folds.batch_weights
    assert weights.sum() == pytest.approx(len(few) + unlabeled_count)
    assert set(folds.batches[:, weights > 0].ravel()) == set(np.flatnonzero(problem.weights))
    assert all(len(set(batch)) == len(batch) for batch in folds.batches[:, weights > 0])


def test_steps_use_the_rows_of_every_batch(table, monkeypatch):
    monkeypatch.setattr("jmeta.target._sample_rows", lambda rows, *_, **__: rows)
    x = np.tile(table.x, (4, 1))
    ordered = x[np.argsort(np.tile(table.y, 4), stable=True)]  # The first batch then has only one class.
    model = jmeta.MetaphorClassifier(table.source, spaces=SHIFT._replace(step_share=lambda problem: 2), steps=30)
    model.fit(unlabeled=ordered)
    assert len(model._get_result().searches[0].results[0].solution.curve) == 60
    assert np.abs(model.transform(x) - x).mean() < 0.3


def test_wide_rows_limit_the_unlabeled_rows_of_a_search(table):
    problem = jmeta.pose(table.source, table.x[:3], table.y[:3], unlabeled=np.tile(table.x, (9, 1)))
    wide = problem._replace(source=problem.source._replace(x=np.zeros((1, 4096))))
    flexible = SHIFT._replace(complexity=lambda problem: 4096)
    searches = [(problem, flexible), (wide, flexible), (wide, SHIFT)]
    assert [len(truncate_pool(each, [space]).x) - len(each.y) for each, space in searches] == [512, 128, 96]
