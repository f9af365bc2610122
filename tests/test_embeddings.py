"""Orthogonal and linear maps from many pairs."""

import numpy as np
import pytest
from scipy.stats import ortho_group

import jmeta
from experiments.embeddings import compare_methods, generate_upgrade

UPGRADE = generate_upgrade()
OLD, NEW = UPGRADE.old, UPGRADE.new
TEST_ROWS = slice(400, None)


@pytest.fixture(scope="module")
def source():
    return jmeta.Source(OLD[:400], UPGRADE.y[:400])


def fit_pairs(source, target_rows, source_rows, spaces):
    return jmeta.MetaphorClassifier(source, spaces=spaces, random_state=0).fit(pairs=(target_rows, source_rows))


def compute_relative_error(mapped):
    return np.linalg.norm(mapped - OLD[TEST_ROWS]) / np.linalg.norm(OLD[TEST_ROWS])


def test_default_recall_exceeds_procrustes_and_ridge():
    recalls = compare_methods(UPGRADE, 100)
    assert recalls["jmeta"] > max(recalls["Procrustes"], recalls["ridge"])


@pytest.mark.parametrize(("pair_count", "rank"), [(41, 40), (100, 64)])
def test_orthogonal_rank_grows_with_the_pairs(source, pair_count, rank):
    x = 3 * OLD @ ortho_group.rvs(64, random_state=1) + 1
    model = fit_pairs(source, x[:pair_count], OLD[:pair_count], "orthogonal")
    mapped = model.transform(x)
    assert np.linalg.matrix_rank(mapped - mapped.mean(0), rtol=1e-3) == rank
    np.testing.assert_allclose(mapped[:pair_count], OLD[:pair_count], atol=1e-3)
    assert model.explain().facts["directions"] == rank
    assert model.explain().facts["scale"] == pytest.approx(3, rel=0.01)


def test_linear_map_is_exact_between_widths_and_units(source, tmp_path):
    x = OLD @ np.random.default_rng(0).normal(size=(64, 80)) * np.geomspace(0.1, 10, 80)
    model = fit_pairs(source, x[:100], OLD[:100], "linear")
    assert compute_relative_error(model.transform(x[TEST_ROWS])) < 0.02
    model.save(tmp_path / "model.jmeta")
    np.testing.assert_array_equal(jmeta.load(tmp_path / "model.jmeta").transform(x), model.transform(x))


def test_related_models_keep_the_directions_that_no_pair_spans():
    _, old, _, y, _ = generate_upgrade(width=128)
    new = 2 * (old + np.random.default_rng(1).normal(0, 0.01, old.shape))
    model = fit_pairs(jmeta.Source(old[:400], y[:400]), new[:40], old[:40], "orthogonal")
    assert np.linalg.norm(model.transform(new[400:]) - old[400:]) < 0.2 * np.linalg.norm(old[400:])


def test_pairs_beyond_the_labeled_block_reduce_the_error(source):
    rng, rotation = np.random.default_rng(0), ortho_group.rvs(64, random_state=1)
    rows = rng.normal(0, 1 / 8, (20_000, 64))
    x = (rows + rng.normal(0, 1 / 8, rows.shape)) @ rotation
    models = (fit_pairs(source, x[:count], rows[:count], "orthogonal") for count in (512, 20_000))
    errors = [compute_relative_error(2**0.5 * model.transform(OLD[TEST_ROWS] @ rotation)) for model in models]
    assert errors[1] < 0.06 < 0.2 < errors[0]


def test_held_out_pairs_do_not_leak_into_their_fold(source):
    noise = np.random.default_rng(1).normal(size=(50, 64))  # A map of rank 50 can fit all of them exactly.
    model = fit_pairs(source, np.tile(noise, (2, 1)), np.tile(OLD[:50], (2, 1)), ["orthogonal", "linear"])
    assert model.explain().error.low > 0.3
    assert not model.explain().helps
