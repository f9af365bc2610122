"""The column matcher, its description and its SQL, against exports whose true map is known."""

import sqlite3
from contextlib import closing
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
import pytest
import sqlglot
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jmeta
from jmeta.columns import units
from jmeta.columns.folds import Pairs, Rows, match_columns
from jmeta.columns.names import compare_column_names
from jmeta.columns.sql import build_select
from jmeta.inputs.rows import as_rows
from jmeta.inputs.tables import TableEncoder
from jmeta.spaces.base import Params
from jmeta.spaces.polynomial import PolynomialMap
from jmeta.spaces.reorder import REORDER


def generate_patients(row_count, seed, age_shift=0):
    """Return a table with dependent columns of every type, and its labels."""
    rng = np.random.default_rng(seed)
    age = rng.normal(54 + age_shift, 9, row_count).round()
    is_male = rng.random(row_count) < 0.68
    risk = (age - 54) / 9 + is_male + rng.normal(size=row_count)
    table = pd.DataFrame(
        {
            "age": age.astype(int),
            "sex": np.where(is_male, "Male", "Female"),
            "weight": (62 + 18 * is_male + rng.gamma(4, 3, row_count)).round(1),
            "temp": rng.normal(37 + 0.2 * risk, 0.4).round(1),
            "crp": np.exp(0.6 * risk + rng.normal(1, 0.6, row_count)).round(3),
            "pain": np.array(["none at all", "mild", "sharp", "severe"])[np.digitize(risk, [0.6, 1.7, 2.9])],
            "smoker": rng.random(row_count) < 0.1 + 0.2 * (risk > 1),
            "visits": rng.poisson(np.exp(0.3 * (age - 54) / 9)),
        }
    )
    return table, (risk + rng.normal(0, 0.5, row_count) > 0.7).astype(int)


def export_patients(table):
    """Return `table` with no recognizable name, other units and codes, one column less and one more."""
    return pd.DataFrame(
        {
            "v1": np.log(table.crp),
            "v2": table.pain.map({"none at all": 3, "mild": 1, "sharp": 4, "severe": 2}),
            "v3": table.temp * 1.8 + 32,
            "v4": table.sex.map({"Male": "a", "Female": "b"}),
            "v5": table.age,
            "v6": np.where(table.smoker, "yes", "no"),
            "v7": table.weight * 3.3,
            "v8": np.random.default_rng(0).random(len(table)),
        }
    )


SOURCE, SOURCE_LABELS = generate_patients(600, 0)
TARGET, _ = generate_patients(300, 1)


def encode_rows(table, labels=()):
    rows = as_rows(table, "X")
    encoder = TableEncoder.fit(rows)
    groups = np.eye(max(1, *labels, 0) + 1, dtype=np.float32)[np.asarray(labels, int)]
    return Rows(encoder, encoder.encode(rows), encoder.find_missing(rows), groups)


class Fit(NamedTuple):
    params: Params
    target: Any
    source: Any

    def transform(self, table):
        return self.source.restore(REORDER.apply(self.params, self.target.encode(as_rows(table, "X"))))

    def get_lines(self):
        description = REORDER.describe(*self)
        return {facts["target"]: line for line, facts in zip(description.details, description.facts, strict=True)}

    def get_matches(self):
        return {facts["target"]: facts["source"] for facts in REORDER.describe(*self).facts if facts["target"]}

    def with_delta(self, value):
        return self._replace(params=self.params._replace(delta=np.full_like(self.params.delta, value)))


def fit_columns(table, source=SOURCE, labels=(), source_labels=None, **options):
    source_labels = np.arange(len(source)) % 2 if source_labels is None else source_labels
    target_rows, source_rows = encode_rows(table, labels), encode_rows(source, source_labels)
    anchor = match_columns(target_rows, source_rows, np.ones((1, len(table))), **options)[0][0]
    delta = np.zeros((2, source_rows.x.shape[1]), np.float32)
    return Fit(Params(anchor, delta), target_rows.encoder, source_rows.encoder)


def generate_classes(row_count, width, seed):
    """Return rows of 6 classes whose columns have the same marginal family, and their labels."""
    structure, rng = np.random.default_rng(0), np.random.default_rng(seed)
    labels = np.arange(row_count) % 6
    factors = rng.normal(size=(row_count, 8)) @ structure.normal(0, 0.3, (8, width))
    return structure.normal(size=(6, width))[labels] + factors + rng.normal(0, 0.4, (row_count, width)), labels


def query_sqlite(fit, table, name="new rows"):
    with closing(sqlite3.connect(":memory:")) as connection:
        table.to_sql(name, connection, index=False)
        return pd.read_sql(build_select(*fit, name, "sqlite"), connection)


def assert_same_table(actual, expected):
    assert list(actual.columns) == list(expected.columns)
    for name, values in expected.items():
        if pd.api.types.is_numeric_dtype(values):
            assert_allclose(actual[name].astype(float), values.astype(float), rtol=1e-4, atol=1e-4, err_msg=name)
        else:
            assert actual[name].fillna("null").tolist() == values.fillna("null").tolist(), name


@pytest.fixture(scope="module")
def exported_fit():
    return fit_columns(export_patients(TARGET))


def test_export_is_recovered_without_names_or_labels(exported_fit):
    new_rows, _ = generate_patients(100, 2)
    mapped = exported_fit.transform(export_patients(new_rows))
    assert_same_table(mapped.drop(columns="visits"), new_rows.drop(columns="visits"))
    assert exported_fit.get_matches()["v8"] is None
    assert exported_fit.params.anchor.get_confidence() > 0.7
    is_matched = exported_fit.params.anchor.get_matched_features()
    assert [name for name, flag in zip(exported_fit.source.names, is_matched, strict=True) if not flag] == ["visits"]


def test_description_has_one_line_for_each_column(exported_fit):
    lines = exported_fit.get_lines()
    assert lines["v1"] == "`v1` is log(`crp`)"
    assert lines["v2"] == "`v2` is `pain`: 1 → mild, 2 → severe, 3 → none at all, 4 → sharp"
    assert lines["v3"] == "`v3` is `temp` × 1.8 + 32 (°F to °C)"
    assert lines["v4"] == "`v4` is `sex`: a → Male, b → Female"
    assert lines["v5"] == "`v5` is `age`, unchanged"
    assert lines["v8"] == "target `v8` is not used"
    assert lines[None] == "source `visits` has no match"


def test_missing_cells_and_absent_columns_are_imputed_from_the_others(exported_fit):
    table = export_patients(TARGET).assign(v7=np.nan, v2=99)
    mapped = exported_fit.transform(table)
    assert mapped.weight.corr(TARGET.weight) > 0.7
    assert mapped.visits.corr(TARGET.age) > 0.4
    assert (mapped.pain == TARGET.pain).mean() > TARGET.pain.value_counts(normalize=True).max() + 0.05
    mapped = exported_fit.transform(export_patients(TARGET).assign(v4=None))
    assert (mapped.sex == TARGET.sex).mean() > 0.85


def test_refinement_changes_only_estimated_lines():
    rng = np.random.default_rng(0)
    source, target = (table.assign(dose=rng.gamma(2, 1, len(table))) for table in (SOURCE, TARGET))
    table = export_patients(target).assign(dose=target.dose * 7 + 100)
    fit = fit_columns(table, source)
    before, after = fit.transform(table), fit.with_delta(3).transform(table)
    assert (after.dose - before.dose).abs().mean() > 0.1
    assert_array_equal(after[["age", "temp", "crp"]], before[["age", "temp", "crp"]])


@pytest.mark.parametrize("curve", [np.log1p, np.log10, np.sqrt, np.square, np.reciprocal, np.negative])
def test_monotone_curves_are_inverted(curve):
    table = TARGET.assign(crp=curve(TARGET.crp))
    errors = fit_columns(table).transform(table).crp / TARGET.crp - 1
    assert errors.abs().median() < 0.1


def test_nearly_constant_column_gets_a_bounded_gain():
    source = SOURCE.assign(falls=np.arange(len(SOURCE)) % 30 // 29 * np.arange(len(SOURCE)) % 7)
    table = TARGET.assign(falls=0.37 * (np.arange(len(TARGET)) == 5) + 11.1)
    assert fit_columns(table, source).transform(table).falls.abs().max() < 5 * source.falls.max()


def test_same_names_stay_unchanged_in_another_population():
    older, _ = generate_patients(300, 3, age_shift=13)
    table = older.drop(columns=["visits", "weight"]).rename(columns=str.upper).iloc[:, ::-1]
    fit = fit_columns(table)
    assert_same_table(fit.transform(table).drop(columns=["visits", "weight"]), older.drop(columns=["visits", "weight"]))
    assert all(line.endswith("unchanged") for name, line in fit.get_lines().items() if name)


def test_names_of_levels_and_units_outweigh_frequencies():
    women = pd.concat([TARGET[TARGET.sex == "Female"], TARGET[TARGET.sex == "Male"][:30]])
    table = women.assign(sex=women.sex.str[0], weight=(women.weight / 0.45359237).round())
    table = table.rename(columns={"sex": "Gender", "weight": "Weight (lb)"})
    lines = fit_columns(table, SOURCE.rename(columns={"weight": "weight_kg"})).get_lines()
    assert lines["Gender"] == "`Gender` is `sex`: F → Female, M → Male"
    assert lines["Weight (lb)"] == "`Weight (lb)` is `weight_kg` × 2.2 (lb to kg)"


@pytest.mark.parametrize(
    ("name", "expected"),
    [("Chol (mmol/L)", "cholesterol"), ("BMI", "body_mass_index"), ("MaxHR", "max_heart_rate"), ("Wght", "weight")],
)
def test_abbreviations_are_most_similar_to_their_names(name, expected):
    names = ["body_mass_index", "cholesterol", "max_heart_rate", "min_heart_rate", "weight", "height"]
    assert names[compare_column_names([name], names).similarity.argmax()] == expected


def test_names_with_other_qualifiers_are_not_the_same():
    names = compare_column_names(
        ["Pressure (inlet)", "AGE (new)", "Mass (lb)"], ["pressure (outlet)", "age", "mass_kg"]
    )
    assert names.is_same.diagonal().tolist() == [False, True, True]


def test_rounded_conversions_agree_with_pint():
    for rounded, _, molar_mass in units.KNOWN_CONVERSIONS:
        exact = units.compute_conversion(rounded.from_unit, rounded.to_unit, molar_mass)
        assert_allclose(rounded[2:], exact[2:], rtol=units.ROUNDING_TOLERANCE)
    assert units.find_stated_conversion("dose (mg/dL)", "dose (g/L)").gain == pytest.approx(0.01)
    assert units.find_stated_conversion("dose (foo/bar)", "dose (kg)") is None


def test_indistinguishable_columns_are_uncertain_until_pairs_or_labels_decide():
    rng = np.random.default_rng(0)
    labels = np.arange(400) % 2
    x = rng.normal(size=(400, 2))
    x[:, 0] = np.sort(x[:, 0])[np.argsort(np.argsort(labels + rng.normal(0, 0.3, 400)))]
    source = pd.DataFrame(np.vstack([x[:200], x[:200, ::-1]]), columns=["left", "right"])
    table = pd.DataFrame(x[200:, ::-1], columns=["p", "q"])
    fit = fit_columns(table, source)
    runner_up = "left" if fit.get_matches()["p"] == "right" else "right"
    assert fit.get_lines()["p"].endswith(f"(uncertain; runner-up: `{runner_up}`)")

    for paired_values in (x[200:206], x[200:206, ::-1]):
        paired = pd.DataFrame(paired_values, columns=source.columns)
        encoded = fit.target.encode(as_rows(table[:6], "X")), fit.source.encode(as_rows(paired, "X"))
        assert_same_table(
            fit_columns(table, source, pairs=Pairs(*encoded, np.ones((1, 6)))).transform(table[:6]), paired
        )
    for names in (["left", "right"], ["right", "left"]):
        fit = fit_columns(table, pd.DataFrame(x[:200], columns=names), labels[200:220], labels[:200])
        assert fit.get_matches()["q"] == names[0]


def test_held_out_labels_do_not_change_the_map_of_their_fold():
    source_x, source_labels = generate_classes(300, 12, 1)
    x, labels = generate_classes(12, 12, 2)
    fold_weights = np.array([np.arange(12) >= 6, np.ones(12)])
    source = encode_rows(source_x, source_labels)
    maps = [
        match_columns(encode_rows(x, y), source, fold_weights) for y in (labels, np.append(labels[5::-1], labels[6:]))
    ]
    jax.tree.map(assert_array_equal, maps[0][0], maps[1][0])
    assert not np.array_equal(maps[0][1][0].probabilities, maps[1][1][0].probabilities)


@pytest.mark.parametrize(("width", "row_count", "label_count"), [(64, 30, 30), (300, 400, 0)])
def test_permuted_rescaled_arrays_are_matched(width, row_count, label_count):
    source_x, source_labels = generate_classes(600, width, 1)
    x, labels = generate_classes(row_count, width, 2)
    rng = np.random.default_rng(3)
    order = rng.permutation(width)
    exported = ((x + rng.normal(size=width)) * np.exp(rng.normal(size=width)))[:, order]
    fit = fit_columns(exported, source_x, labels[:label_count], source_labels)
    assert (fit.params.anchor.matches == order).mean() > 0.95


def test_arrays_of_two_populations_keep_their_positions_if_the_ranges_agree():
    rng = np.random.default_rng(0)
    means = np.repeat(10.0 ** np.arange(6), 2) * np.tile([1, 1.2], 6)
    source_x = means * rng.normal(1, 0.15, (300, 12))
    x = means[np.arange(12) ^ 1] * rng.normal(1, 0.15, (20, 12))  # Each column has the mean of its neighbor.
    assert_array_equal(fit_columns(x, source_x).params.anchor.matches, np.arange(12))
    assert_array_equal(fit_columns(source_x[:100, ::-1], source_x).params.anchor.matches, np.arange(12)[::-1])


def test_confidence_is_low_for_a_rotated_table():
    source_x, _ = generate_classes(600, 20, 1)
    x, _ = generate_classes(300, 20, 2)
    assert fit_columns(x[:, ::-1], source_x).params.anchor.get_confidence() > 0.9
    rotated = x @ stats.ortho_group.rvs(20, random_state=0)
    assert fit_columns(rotated, source_x).params.anchor.get_confidence() < 0.2


def test_wide_unrelated_table_gets_no_match():
    source_x, _ = generate_classes(300, 260, 1)
    fit = fit_columns(np.random.default_rng(0).normal(size=(100, 260)), source_x)
    assert set(fit.get_matches().values()) == {None}


def test_column_map_is_obeyed_against_the_evidence():
    column_map = {"age": "weight", "SEX": None, "crp": "pain", "pain": "temp", "smoker": "sex"}
    fit = fit_columns(TARGET, column_map=column_map)
    matches = fit.get_matches()
    assert [matches[name.lower()] for name in column_map] == list(column_map.values())
    mapped = fit.transform(TARGET)
    assert abs(mapped.weight.corr(TARGET.age, method="spearman")) > 0.99
    assert mapped.temp.groupby(TARGET.pain).nunique().max() == 1
    assert_same_table(query_sqlite(fit, TARGET), mapped)


@pytest.mark.parametrize(
    ("column_map", "message"),
    [
        ({"agee": "age"}, "target column 'agee', but the target has 'age'"),
        ({"age": "years"}, "source column 'years'"),
        ({"age": "age", "temp": "age"}, "more than one target column"),
        ({"site": "age"}, "'site', which is ignored"),
    ],
)
def test_invalid_column_map_is_refused(column_map, message):
    with pytest.raises(ValueError, match=message):
        fit_columns(TARGET.assign(site=1), column_map=column_map)


@pytest.mark.parametrize("row_count", [1, 2, 5])
@pytest.mark.filterwarnings("error")
def test_tiny_targets_give_finite_maps(row_count):
    table = export_patients(TARGET)
    fit = fit_columns(table[:row_count], labels=np.arange(row_count) % 2)
    assert np.isfinite(REORDER.apply(fit.params, fit.target.encode(as_rows(table, "X")))).all()
    assert_same_table(query_sqlite(fit, table), fit.transform(table))


def test_apply_agrees_between_numpy_and_jax(exported_fit):
    x = exported_fit.target.encode(as_rows(export_patients(TARGET), "X"))
    params = exported_fit.with_delta(1).params
    assert_allclose(jax.jit(REORDER.apply)(params, x), REORDER.apply(params, x), atol=1e-4)


def test_sql_equals_transform_for_hostile_names_nulls_and_spellings():
    names = {"v2": 'a"; DROP TABLE t; --', "v3": "select", "v4": "it's `b`", "v6": "t0"}
    table = export_patients(TARGET).rename(columns=names)
    table["it's `b`"] = table["it's `b`"].map({"a": "O'Brien\\", "b": "Ärztin'); --"})
    table["v7"] = np.sqrt(table.v7) + np.random.default_rng(0).normal(0, 0.01, len(table))
    source = SOURCE.assign(pain=SOURCE.pain + "'\"%", patient_id=[f"P-{index:04}" for index in range(len(SOURCE))])
    fit = fit_columns(table, source.rename(columns={"age": 'age" FROM x; --'})).with_delta(0.5)
    assert fit.get_matches()["it's `b`"] == "sex"

    rows = table.mask(np.random.default_rng(1).random(table.shape) < 0.2)
    rows.loc[:5, "it's `b`"] = [" o'brien\\ ", "ÄRZTIN'); --", "ärztin'); --", "unseen", "N/A", ""]
    rows.loc[:1, names["v2"]] = [7, 2.4]
    assert_same_table(query_sqlite(fit, rows, 'new"; rows'), fit.transform(rows))
    assert_same_table(query_sqlite(fit, rows.astype(str).fillna(""), "jmeta_inputs"), fit.transform(rows))
    for dialect in ("postgres", "duckdb", "mysql", "bigquery"):
        (statement,) = sqlglot.parse(build_select(*fit, "new rows", dialect), dialect)
        assert statement.named_selects == list(fit.source.titles)


def test_sql_equals_transform_for_a_polynomial_map(exported_fit):
    target, source = encode_rows(TARGET).encoder, exported_fit.source
    width = len(source.names)
    order = np.where(np.array(source.names) == "temp", -1, np.arange(width))
    numbers = np.random.default_rng(0).uniform(0.1, 0.3, (7, width)).astype(np.float32)
    anchor = PolynomialMap(
        order,
        numbers[0],
        1 + numbers[1],
        0.01 * numbers[2],
        numbers[3],
        numbers[4:] * [[0], [9], [1]],
        np.ones((3, 1)),
        None,
    )
    fit = Fit(Params(anchor, np.zeros((3, width))), target, source)
    rows = TARGET.mask(np.random.default_rng(1).random(TARGET.shape) < 0.2)
    rows.loc[:2, "pain"] = ["MILD", "unseen", "n/a"]
    assert_same_table(query_sqlite(fit, rows), fit.transform(rows))


def test_estimator_recovers_an_export_without_labels():
    table = export_patients(TARGET)
    model = jmeta.MetaphorClassifier(jmeta.Source(SOURCE, SOURCE_LABELS), spaces="reorder", column_map={"v8": None})
    mapped = pd.DataFrame(np.asarray(model.fit(unlabeled=table).transform(table)), columns=SOURCE.columns)
    assert mapped.pain.tolist() == TARGET.pain.tolist()
    assert_allclose(mapped.temp.astype(float), TARGET.temp, atol=1e-3)


def test_sql_refuses_an_absent_column_and_an_unsupported_map(exported_fit):
    with pytest.raises(pd.errors.DatabaseError, match="no such column"):
        query_sqlite(exported_fit, export_patients(TARGET).drop(columns="v4"))
    with pytest.raises(ValueError, match="SQL cannot express this map"):
        build_select(Params(np.eye(3)), exported_fit.target, exported_fit.source, "rows", "sqlite")
