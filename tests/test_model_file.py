"""Model files: version 1 fixtures, round trips, a user's own parts, and what a file must not reveal."""

import dataclasses
import json
import runpy
import subprocess
import sys
import zipfile
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits
from sklearn.tree import DecisionTreeClassifier

import jmeta
from jmeta.features.base import FeatureTransform
from jmeta.inputs import as_rows
from jmeta.prediction.graph import LabelGraph
from jmeta.serialization import NotAPredictorError, load_predictor, load_record
from jmeta.serialization.records import get_schema
from jmeta.serialization.tags import SCHEMAS

FIXTURES = Path(__file__).parent / "fixtures"
FIXTURE_NAMES = sorted(path.stem for path in FIXTURES.glob("*.jmeta"))
USER_PARTS = runpy.run_path(str(FIXTURES / "user_parts.py"))
TOLERANCE = {"rtol": 1e-3, "atol": 2e-4}
EXPLANATION_FIELDS = (
    *("source", "space", "summary", "details", "facts", "helps", "metaphor_share", "ranking", "epsilon"),
    *("source_error", "error", "target_only_error", "is_numeric", "notices"),
)
IGNORED_FIXTURE_COLUMNS = ("sample_id", "date", "gain")


def load_fixture(name, path=None):
    """Return the model of a fixture, or of its copy at `path`, with its input rows and expected outputs."""
    expected = json.loads((FIXTURES / f"{name}.json").read_text("utf-8"))
    model = jmeta.load(path or FIXTURES / f"{name}.jmeta", **USER_PARTS["LOAD_ARGUMENTS"].get(name, {}))
    return model, pl.DataFrame(expected["x"]) if isinstance(expected["x"], dict) else expected["x"], expected


def compute_outputs(model, x):
    if isinstance(model, jmeta.Retriever):
        return model.similarity(x, ["a sleeping cat", "two dogs"])
    return getattr(model, "predict_proba", model.predict)(x)


def assert_same_values(actual, expected):
    """Compare with values from JSON, whose floats were rounded to 7 digits."""
    if isinstance(expected, dict):
        assert list(actual) == list(expected)
        assert_same_values(list(actual.values()), list(expected.values()))
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_same_values(*pair)
    else:
        assert actual == (pytest.approx(expected, rel=1e-3, abs=2e-3) if isinstance(expected, float) else expected)


def iterate_values(value):
    """Yield every value in a tree of collections and records."""
    yield value
    if dataclasses.is_dataclass(value):
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iterate_values(item)


def read_all_bytes(path):
    with zipfile.ZipFile(path) as archive:
        return b"".join(map(archive.read, archive.namelist()))


@pytest.fixture(scope="module")
def table_file(table, tmp_path_factory):
    path, x = tmp_path_factory.mktemp("models") / "table.jmeta", table.x[:, ::-1] * 3
    model = jmeta.MetaphorClassifier(table.source, random_state=0).fit(x[:9], table.y[:9], unlabeled=x[9:])
    model.save(path)
    return model, path, x


@pytest.fixture(scope="module")
def image_file(digits, tmp_path_factory):
    path, x = tmp_path_factory.mktemp("models") / "images.jmeta", 16 - digits.x
    labeled = np.isin(np.arange(len(x)), digits.few(1))
    x, y = np.concatenate([x[labeled], x[~labeled]]), digits.y[labeled]
    model = jmeta.MetaphorClassifier(digits.source, spaces=["geometric", "identity"], random_state=0)
    model.fit(x[: len(y)], y, unlabeled=x[len(y) :])
    model.save(path)
    return model, path, x


@pytest.mark.parametrize("name", FIXTURE_NAMES)
def test_version_1_fixture_gives_released_outputs(name):
    model, x, expected = load_fixture(name)
    if "similarity" in expected:
        np.testing.assert_allclose(model.similarity(x, expected["documents"]), expected["similarity"], **TOLERANCE)
        return
    np.testing.assert_allclose(compute_outputs(model, x), expected["predictions"], **TOLERANCE)
    if "labels" in expected:
        assert model.classes_.tolist() == expected["classes"]
        assert model.predict(x).tolist() == expected["labels"]
    if "adapted" in expected:
        adapted = model.adapt(x[:3], ["p", "q", "p"])
        np.testing.assert_allclose(adapted.predict_proba(x), expected["adapted"], **TOLERANCE)
    if "feature_names_out" in expected:
        assert model.get_feature_names_out().tolist() == expected["feature_names_out"]
    if "transform" in expected:
        actual, released = np.array(np.asarray(model.transform(x)), object), np.array(expected["transform"], object)
        if isinstance(x, pl.DataFrame):  # Version 1 returned a stored cell in each ignored column.
            is_ignored = np.isin(expected["feature_names_out"], IGNORED_FIXTURE_COLUMNS)
            assert pd.isna(actual[:, is_ignored]).all()
            actual, released = actual[:, ~is_ignored], released[:, ~is_ignored]
        if isinstance(released.flat[0], float) and not isinstance(x, pl.DataFrame):
            np.testing.assert_allclose(actual.astype(float), released.astype(float), rtol=1e-3, atol=2e-3)
        else:
            assert_same_values(actual.tolist(), released.tolist())
    for field in expected.keys() & EXPLANATION_FIELDS:
        assert_same_values(getattr(model.explain(), field), expected[field])
    if "matches" in expected:
        assert model.explain().matches == dict(expected["matches"])
        assert expected["summary"] in str(model.explain())


@pytest.mark.parametrize("name", FIXTURE_NAMES)
def test_migrated_fixture_round_trips(name, tmp_path):
    model, x, _ = load_fixture(name)
    model.save(tmp_path / "copy.jmeta")
    copy, _, _ = load_fixture(name, tmp_path / "copy.jmeta")
    np.testing.assert_allclose(compute_outputs(copy, x), compute_outputs(model, x), rtol=1e-4, atol=1e-5)
    assert copy.get_params() == model.get_params()
    assert b"jmeta." not in read_all_bytes(tmp_path / "copy.jmeta")  # No module name is stored.


@pytest.mark.parametrize("name", ["v1-categories", "v1-user-frame-classifier"])
def test_migration_drops_cells_of_ignored_columns(name, tmp_path):
    load_fixture(name)[0].save(tmp_path / "copy.jmeta")
    assert b"SECRET" in read_all_bytes(FIXTURES / f"{name}.jmeta")
    contents = read_all_bytes(tmp_path / "copy.jmeta")
    for text in ("SECRET", "1965-01-10"):
        assert text.encode() not in contents
        assert text.encode("utf-32-le") not in contents


def test_version_1_report_renders(tmp_path):
    explanation = load_fixture("v1-geometric")[0].explain()
    explanation.save_report(tmp_path / "report.html")
    assert explanation.summary in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("file_fixture", ["table_file", "image_file"])
def test_loaded_model_gives_identical_results(file_fixture, request):
    model, path, x = request.getfixturevalue(file_fixture)
    loaded = jmeta.load(path)
    np.testing.assert_allclose(loaded.predict_proba(x), model.predict_proba(x), atol=1e-6)
    np.testing.assert_allclose(loaded.transform(x), model.transform(x), atol=1e-5)
    assert str(loaded.explain()) == str(model.explain())
    assert loaded.get_params() == model.get_params() | {"source": None}


def test_loading_and_predicting_import_no_jax(table_file, image_file, tmp_path):
    cases = [(str(path), x[:4].tolist()) for _, path, x in (table_file, image_file)]
    for name in ("orthogonal", "reorder", "quadratic", "spectrum", "warp", "meta-features", "concept-source"):
        cases.append((str(FIXTURES / f"v1-{name}.jmeta"), load_fixture(f"v1-{name}")[1]))
    text_case = str(FIXTURES / "v1-text-blend.jmeta"), ["pan con queso"]
    program = """
import json, sys
import jmeta
from jmeta.serialization import load_predictor

cases, text_case = json.load(sys.stdin)
for path, x in cases:
    load_predictor(path).predictor.predict(x)
assert not (heavy := {"jax", "sklearn", "pandas"} & sys.modules.keys()), heavy
for path, x in [*cases, text_case]:
    model = jmeta.load(path)
    model.predict(x), model.transform(x), str(model.explain())
assert "jax" not in sys.modules
print(json.dumps(jmeta.load(cases[0][0]).predict_proba(cases[0][1]).tolist()))
"""
    command = [sys.executable, "-c", program]
    result = subprocess.run(command, input=json.dumps([cases, text_case]), capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    np.testing.assert_allclose(json.loads(result.stdout), table_file[0].predict_proba(cases[0][1]), atol=1e-6)


def test_load_predictor_rejects_other_models():
    with pytest.raises(NotAPredictorError, match="holds no MetaphorClassifier"):
        load_predictor(FIXTURES / "v1-retriever-dictionary.jmeta")


def test_save_does_not_cross_validate(table, tmp_path, monkeypatch):
    model = jmeta.MetaphorClassifier(table.source, spaces="scale").fit(table.x[:9] * 3, table.y[:9])
    monkeypatch.setattr("jmeta.estimators.cross_validate", lambda *_: pytest.fail("save started a cross-validation"))
    model.save(tmp_path / "model.jmeta")
    explanation = jmeta.load(tmp_path / "model.jmeta").explain()
    assert (explanation.space, len(explanation.details)) == ("scale", 5)


@pytest.mark.parametrize("schema", SCHEMAS, ids=lambda schema: schema.tag)
def test_schema_stores_every_field_of_its_class(schema):
    record_type = resolve_name(schema.class_path)
    assert get_schema(record_type) is schema
    assert [other.tag for other in SCHEMAS].count(schema.tag) == 1
    if schema.constructor_path is None:
        names = getattr(record_type, "_fields", None)
        names = [field.name for field in dataclasses.fields(record_type)] if names is None else names
        stored = {name for name in names if not (schema.version_path and name.endswith("_version"))}
        assert {*schema.attributes.values(), *schema.omitted} == stored


def test_every_record_of_a_fitted_model_has_a_tag(table_file, image_file):
    roots = [(model.predictor_, model.explain()) for model, _, _ in (table_file, image_file)]
    types = {type(value) for value in iterate_values(roots)}
    records = {kind for kind in types if dataclasses.is_dataclass(kind) or hasattr(kind, "_fields")}
    assert len(records) > 15
    assert [kind for kind in records if get_schema(kind) is None] == []


def test_user_model_and_space_are_required_and_verified(table, tmp_path):
    class Gain(NamedTuple):
        value: jnp.ndarray

    def create_space(sign):
        def apply_gain(params, x):
            return sign * params.anchor.value * x

        return jmeta.Space(
            "mine", lambda *_: jmeta.Params(Gain(jnp.ones(1))), apply_gain, lambda _: 0, lambda *_: "mine"
        )

    tree, other = (DecisionTreeClassifier().fit(table.source_x, y) for y in (table.source_y, 2 - table.source_y))
    source, path = jmeta.Source(table.source_x, table.source_y, model=tree, name="lab"), tmp_path / "model.jmeta"
    model = jmeta.MetaphorClassifier(source, spaces=create_space(1)).fit(table.x[:9], table.y[:9])
    model.save(path)
    for arguments, message in [
        ({"model": tree}, "needs your space 'mine'"),
        ({"spaces": create_space(1)}, "needs your model of the source 'lab'"),
        ({"model": other, "spaces": create_space(1)}, "model= is not your model"),
        ({"model": tree, "spaces": create_space(-1)}, "spaces= is not your space"),
    ]:
        with pytest.raises(ValueError, match=message):
            jmeta.load(path, **arguments)
    loaded = jmeta.load(path, model=[other, tree], spaces=create_space(1))
    np.testing.assert_array_equal(loaded.predict_proba(table.x), model.predict_proba(table.x))
    assert count_stored_rows(path, table.source_x, side="source") == 0


def test_model_that_rejects_distant_rows_can_be_saved(tmp_path):
    class BoundedClassifier(USER_PARTS["CentroidClassifier"]):
        def predict_proba(self, X):
            if np.min(X) < 0:
                raise ValueError("Negative values in data")
            return super().predict_proba(X)

    model, x, _ = load_fixture("v1-user-classifier")
    (metaphor,) = model.predictor_.metaphors
    user_model = dataclasses.replace(metaphor.source.models[0], estimator=BoundedClassifier())
    metaphor = dataclasses.replace(metaphor, source=dataclasses.replace(metaphor.source, models=(user_model,)))
    model.predictor_ = dataclasses.replace(model.predictor_, metaphors=(metaphor,))
    model.save(tmp_path / "model.jmeta")
    loaded = jmeta.load(tmp_path / "model.jmeta", model=BoundedClassifier())
    np.testing.assert_array_equal(loaded.predict_proba(x[:1]), model.predict_proba(x[:1]))


def count_stored_rows(path, rows, side):
    """Count the `rows` that a file holds in the user's units, in canonical units, or as any stored features."""
    saved = load_record(path)
    predictor, values = saved.predictor, list(iterate_values(saved))
    top = predictor.metaphors[0]
    if side == "source":
        canonical = top.source.encoder.encode(as_rows(rows))
        views = [top.source.encoder.decode(canonical), canonical]
        transforms = [value for value in iterate_values(predictor.metaphors) if isinstance(value, FeatureTransform)]
    else:
        canonical = predictor.encoder.encode(rows)
        views = [rows, canonical, top.map_rows(canonical), predictor.transform(rows)]
        transforms = predictor.blend.residual.transforms
    features = [transform(canonical) for transform in transforms]
    arrays = [value for value in values if isinstance(value, np.ndarray) and value.ndim > 1 and value.size]
    for graph in (value for value in values if isinstance(value, LabelGraph) and side == "target"):
        weighted = [weight * block for weight, block in zip(graph.feature_weights, features, strict=False)]
        views.append(np.hstack(weighted))
        arrays.append(graph.nodes[:, : views[-1].shape[1]])

    is_stored = np.zeros(len(rows), bool)
    for view in (np.reshape(view, (len(rows), -1)) for view in [*views, *features]):
        threshold = 1e-3 * np.linalg.norm(view.std(0))
        for array in arrays:
            if array.dtype.kind in "fiu" and array[0].size == view.shape[1]:
                is_stored |= cdist(view, array.reshape(len(array), -1)).min(1) < threshold
    return is_stored.sum()


def test_leak_detector_finds_the_rows_in_a_version_1_file():
    data, order = load_digits(), np.random.default_rng(0).permutation(1797)
    images = data.images[order[data.target[order] < 3][:200]]
    path = FIXTURES / "v1-image-blend-graph.jmeta"
    assert count_stored_rows(path, images[:120], side="source") > 60
    assert count_stored_rows(path, 16 - images[120:], side="target") == 80


@pytest.mark.parametrize(("file_fixture", "data_fixture"), [("table_file", "table"), ("image_file", "digits")])
def test_default_file_holds_no_source_row_or_unlabeled_row(file_fixture, data_fixture, request):
    _, path, x = request.getfixturevalue(file_fixture)
    assert count_stored_rows(path, request.getfixturevalue(data_fixture).source_x, side="source") == 0
    assert count_stored_rows(path, x[10:], side="target") == 0


@pytest.mark.parametrize("class_sizes", [(25, 25, 25), (40, 34, 1), (2, 2, 2)])
def test_small_source_and_its_ignored_columns_are_not_stored(table, class_sizes, tmp_path):
    def build_frame(x):
        count = len(x)
        identity = {
            "patient_id": [f"SECRET-{index}" for index in range(count)],
            "birth_date": pd.date_range("1961-03-04", periods=count),
            "note": ["SECRET note"] * count,
        }
        return pd.DataFrame(identity | dict(zip("abcde", x.T, strict=True)))

    indices = np.concatenate([np.flatnonzero(table.source_y == k)[:size] for k, size in enumerate(class_sizes)])
    source_frame, target_frame = build_frame(table.source_x[indices]), build_frame(table.x)
    source = jmeta.Source(source_frame, table.source_y[indices], drop_columns=["patient_id", "note"])
    model = jmeta.MetaphorClassifier(source, spaces=["identity", "scale"], random_state=0)
    model.fit(target_frame[:9], table.y[:9], unlabeled=target_frame[9:]).save(path := tmp_path / "model.jmeta")

    contents = read_all_bytes(path)
    for text in ("SECRET", "1961-"):
        assert text.encode() not in contents
        assert text.encode("utf-32-le") not in contents
        assert text not in str(jmeta.load(path).transform(target_frame).tolist())
    assert count_stored_rows(path, source_frame, side="source") == 0


def test_duplicated_rows_are_not_stored(table, tmp_path):
    source_x, unlabeled = np.tile(table.source_x[:60], (4, 1)), np.tile(table.x[9:46], (3, 1))
    source = jmeta.Source(source_x, np.tile(table.source_y[:60], 4))
    model = jmeta.MetaphorClassifier(source, spaces=["identity", "scale"], random_state=0)
    model.fit(table.x[:9], table.y[:9], unlabeled=unlabeled).save(path := tmp_path / "model.jmeta")
    assert count_stored_rows(path, source_x, side="source") == 0
    assert count_stored_rows(path, unlabeled, side="target") == 0
