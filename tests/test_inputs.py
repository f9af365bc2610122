import dataclasses
import datetime
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import DataConversionWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

from jmeta.inputs import as_rows, learn_format
from jmeta.inputs.cells import parse_cell
from jmeta.inputs.finite import require_finite
from jmeta.inputs.labels import UNLABELED, encode_labels, encode_values
from jmeta.inputs.rows import take_rows
from jmeta.inputs.tables import TableEncoder

X = np.random.default_rng(0).normal(size=(30, 4)) * [1, 2, 3, 4]
PEOPLE = {
    "PatientId": [7 * row + 100 for row in range(12)],
    "line": list(range(1, 13)),
    "who": [f"person {letter}" for letter in "abcdefghijkl"],
    "seen": [datetime.datetime(2024, 1, 1 + row % 3) for row in range(12)],
    "born": ["03/02/1990", "4 Jan 1985", "2001-05-06"] * 4,
    "height": [1.5, None, 2.5] * 4,
    "color": ["red", " Red", "blue", None] * 3,
    "smokes": [True, False] * 6,
    "dose": ["1.5", " 2.5 ", "n/a"] * 4,
}
AGES = [27, 20, 31, 24, 29, 22, 26, 30, 21, 25, 28, 23]
for_each_library = pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame], ids=["pandas", "polars"])


def fit_encoder(*parts, **options):
    return TableEncoder.fit(*map(as_rows, parts), **options)


def encode_rows(rows):
    return fit_encoder(rows).encode(as_rows(rows))


def round_trip(rows, **options):
    encoder = fit_encoder(rows, **options)
    return encoder.restore(encoder.encode(as_rows(rows)))


def read_column(cells):
    rows = as_rows(pl.DataFrame({"a": cells}))
    encoder = TableEncoder.fit(rows)
    return encoder, encoder.read_features(rows)


def make_spectra(names, row_count=30):
    rng = np.random.default_rng(0)
    axis = np.linspace(0, 1, len(names))
    peaks = np.exp(-(((axis - np.array([[0.2], [0.5], [0.8]])) / 0.15) ** 2))
    return dict(zip(names, (rng.uniform(1, 2, (row_count, 3)) @ peaks).T, strict=True))


def test_canonical_rows_are_centered_and_share_one_scale():
    assert encode_rows(X).dtype == np.float32
    assert_allclose(encode_rows(X), (X - X.mean(0)) / np.sqrt(X.var(0).mean()), atol=1e-6)
    assert_allclose(fit_encoder(X[:5], X[5:]).decode(encode_rows(X)), X, atol=1e-5)
    assert fit_encoder(X).names == ("x0", "x1", "x2", "x3")


@pytest.mark.parametrize(
    "rows",
    [
        *[X * 1e6, X * 1e-6, X * 1e200, X * 1e-200, X + 1e9],
        *[X.tolist(), X.astype(object), X.astype(str), pd.DataFrame(X), pl.DataFrame(X), pl.LazyFrame(X)],
    ],
)
def test_encoding_is_invariant_to_units_and_containers(rows):
    assert_allclose(encode_rows(rows), encode_rows(X), atol=1e-5)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float16])
def test_narrow_dtypes_do_not_overflow(dtype):
    rows = (np.abs(X) * 20 * (X > 0)).astype(dtype)
    assert_allclose(encode_rows(rows), encode_rows(rows.astype(float)))


def test_as_rows_does_not_copy_arrays_or_limit_channels():
    assert as_rows(X) is X
    assert as_rows(np.zeros((2, 300, 8))).shape == (2, 300, 8)


@for_each_library
def test_take_rows_is_positional(frame):
    table = frame({"a": [5.0, 6.0, 8.0]})
    rows = as_rows(table.set_axis([2, 0, 1]) if frame is pd.DataFrame else table)
    for index in [slice(1, 3), np.array([1, 2]), np.array([False, True, True])]:
        assert take_rows(rows, index)["a"].to_list() == [6, 8]


@pytest.mark.parametrize("container", [list, np.array, pd.Series, pl.Series])
def test_strings_are_texts(container):
    rows = as_rows(container(["a b", "c"]))
    assert (rows.dtype, rows.tolist()) == (object, ["a b", "c"])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "empty"),
        (None, "must be a table"),
        (pd.DataFrame({"a": []}), "empty"),
        (np.empty((12, 0)), r"0 feature\(s\) \(shape=\(12, 0\)\) while a minimum of 1 is required."),
        ([1.0, 2.0], "Reshape your data"),
        (["a", None], "row 1 is None"),
        ([[1, 2], [3, 4], [5]], r"ragged.*row 2 has \(1,\)"),
        ([np.zeros((4, 4)), np.zeros((4, 5))], r"row 1 has \(4, 5\)"),
        (X * 1j, "Complex data not supported"),
        (pd.DataFrame({"a": [1j, 2j]}), "Complex data not supported"),
        (np.zeros((2,) * 5), "5 dimensions"),
        (scipy.sparse.csr_array(X), "sparse"),
        (np.zeros((1, 16_385)), "limit is 16,384"),
        (pd.DataFrame({"a": [1, 2, "oops"]}), "'a' should hold numbers.*'oops'"),
        (pd.DataFrame({"a": ["5 kg", "7 kg", "500 g"]}), "numbers in kg.*'500 g'"),
        (pd.DataFrame({"a": ["500", "700", "5k"]}), "'5k'"),
        (pd.DataFrame({"id": [4, 9, 2]}), "no column to learn from.*id: an ID.*keep_columns"),
        (pd.DataFrame({"a": ["1", "NA", "inf"]}), "infinity in row 2, column 'a'"),
        (pd.DataFrame({1: [1, 2], "1": [3, 4]}), "same as text"),
        (pd.DataFrame({"a": [[1], [2, 3]]}), "'a' holds lists"),
        (pl.DataFrame({"a": [[1], [2, 3]], "b": [1.5, 2]}), "'a' holds lists"),
    ],
)
def test_invalid_rows_raise_with_the_cause(rows, message):
    with pytest.raises(ValueError, match=message):
        fit_encoder(rows)


def test_unhashable_cell_raises_as_in_scikit_learn():
    with pytest.raises(TypeError, match=r"argument must be .* string.* number"):
        fit_encoder([[{"a": 1}, 2.0], [1.0, 3.0]])


def test_infinity_is_reported_by_row_and_column():
    rows = np.zeros((100_000, 4))
    rows[5, 0] = np.nan
    rows[99_000, 2] = -np.inf
    for table, name in [(rows, "2"), (rows.astype(object), "2"), (pl.DataFrame(rows, list("abcd")), "'c'")]:
        with pytest.raises(ValueError, match=f"pool contains infinity in row 99000, column {name}"):
            require_finite(as_rows(table), "pool")
    with pytest.raises(ValueError, match="infinity"):
        fit_encoder(X).encode(rows)


def test_huge_cells_are_clipped_and_flagged():
    encoder = fit_encoder(X * 1e-3)
    canonical = encoder.encode(np.array([[1e20, -1e308, 0, np.nan]]))
    assert_array_equal(canonical[0, :2], [1e6, -1e6])
    assert encoder.find_outliers(canonical).tolist() == [[True, True, False, False]]


def test_missing_cells_take_the_mean_and_arrays_keep_every_column():
    encoder = fit_encoder([[1, None, 7], [None, None, 7], [5, None, 7]] * 5)
    rows = np.array([[np.nan, 1e9, 7]])
    assert_allclose(encoder.decode(encoder.encode(rows)), [[3, 0, 7]])
    assert encoder.find_missing(rows).tolist() == [[True, True, False]]
    assert not encoder.ignored
    assert fit_encoder(np.full((30, 2), 0.1)).scale == 1


@for_each_library
def test_mixed_table(frame):
    encoder = fit_encoder(frame(PEOPLE))
    reasons = {"PatientId": "an ID", "line": "a row number", "who": "an ID", "seen": "dates", "born": "dates"}
    assert encoder.ignored == reasons
    assert encoder.names == ("height", "color=blue", "color=red", "smokes", "dose")
    assert encoder.feature_slices["color"] == slice(1, 3)
    new = {"DOSE ": [4, 4, 4], "extra": list("xyz"), "Smokes": ["TRUE", "false", None]}
    new |= {" color": ["RED ", "green", None], "height": [None, None, None]}
    expected = [[2, 0, 1, 1, 4], [2, 0, 0, 0, 4], [2, 1 / 3, 2 / 3, 0.5, 4]]
    assert_allclose(encoder.decode(encoder.encode(as_rows(frame(new)))), expected, atol=1e-6)
    del new["height"]
    with pytest.raises(ValueError, match="missing the column 'height'"):
        encoder.encode(as_rows(frame(new)))
    with pytest.raises(ValueError, match="X has 4 features, but jmeta is expecting 9 features as input"):
        encoder.encode(X)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("age", AGES),
        ("age", sorted(AGES)),
        *[(name, [age**2 for age in AGES]) for name in ["NO", "key", "order"]],
        ("sales to date", [999 * age for age in AGES]),
        ("smoker", [0] * 11),
        ("rooms", [1, 2, 3]),
    ],
)
def test_real_features_are_kept(name, cells):
    assert fit_encoder(pl.DataFrame({name: cells})).names == (name,)


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("No", [1, 2, 3], "a row number"),
        ("k", np.random.default_rng(0).permutation(200), "a row number"),
        ("tag", ["S-01", "S-02", "S-07"], "an ID"),
        ("visit date", [20240101, 20240315], "dates"),
        ("site", [0.1] * 200, "constant"),
        ("note", [None, None], "empty"),
    ],
)
def test_uninformative_columns_are_ignored(name, cells, reason):
    assert fit_encoder(pl.DataFrame({name: cells, "x": np.arange(len(cells)) + 0.5})).ignored == {name: reason}


def test_roles_use_all_rows_and_statistics_use_the_sample():
    table = pl.DataFrame({"k": np.arange(9000), "x": np.arange(9000) % 7 + 0.5})
    encoder = fit_encoder(table, sample=np.array([0, 8, 700]))
    assert encoder.ignored == {"k": "a row number"}
    assert_allclose(encoder.mean, [2.5 / 3])


def test_source_decides_for_columns_of_the_same_name():
    index = np.arange(200)
    source = pl.DataFrame({"k": index, "smoker": index % 2, "stage": ["1", "2", "3a", "3b"] * 50})
    target = pl.DataFrame({"K": index[::-1] * 3, "smoker": 0 * index, "stage": index % 2 + 1})
    assert fit_encoder(target).names == ("K", "stage")
    assert fit_encoder(target, references=[fit_encoder(source)]).names == ("smoker", "stage=1", "stage=2")


def test_keep_and_drop_columns():
    encoder = fit_encoder(pl.DataFrame(PEOPLE), keep_columns=["patientid"], drop_columns=["color", "dose"])
    assert encoder.names == ("PatientId", "height", "smokes")
    assert_allclose(fit_encoder(X, drop_columns=[1]).read_features(X), X[:, [0, 2, 3]])
    for options, message in [
        ({"drop_columns": ["colr"]}, "drop_columns names 'colr'"),
        ({"keep_columns": ["seen"]}, "holds dates"),
        ({"keep_columns": ["dose"], "drop_columns": ["dose"]}, "both name 'dose'"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit_encoder(pl.DataFrame(PEOPLE), **options)


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        (["AA", "Aa", "aa"] * 4, {"AA", "Aa", "aa"}),
        (["M"] * 30 + ["m", "F"], {"M", "F"}),
        (["1", "2", "3", "3a", "3b"] * 2, {"1", "2", "3", "3a", "3b"}),
        (["none", "1", "2"] * 2, {"none", "1", "2"}),
        (["<=50K", ">50K"], {"<=50K", ">50K"}),
        (["EU", "NA", "Na", "n/a"], {"EU", "NA", "Na"}),
        (pl.Series(["NA", "EU", "null"], dtype=pl.Enum(["EU", "NA", "null"])), {"NA", "EU", "null"}),
        (pl.Series(["10115", "80331", "10115"], dtype=pl.Categorical), {"10115", "80331"}),
    ],
)
def test_distinct_categories_stay_distinct(cells, levels):
    encoder, features = read_column(cells)
    assert set(encoder.categories["a"]) == levels
    for cell, row in zip(cells, features, strict=True):
        if cell in levels:
            assert row.tolist() == [level == cell for level in encoder.categories["a"]]


@pytest.mark.parametrize(
    ("cells", "expected", "notice"),
    [
        (["ND", "ND", "ND", "0.3", "5"], [0, 0, 0, 0.3, 5], "detection limit"),
        (["90 mg/dL", "95 mg/dL", "90 mg/dL"], [90, 95, 90], "'mg/dL'"),
        (["<0.05", "0.3", ">100", "#DIV/0!"], [0.05, 0.3, 100, np.nan], "at their bound (2)"),
        (["1,5", "1,234", "-"], [1.5, 1.234, np.nan], None),
        (["$1,200.50", "(3.5)", "25%"], [1200.5, -3.5, 0.25], None),
    ],
)
def test_numbers_in_text(cells, expected, notice):
    encoder, features = read_column(cells)
    assert_array_equal(features[:, 0], expected)
    assert notice in encoder.notices[0] if notice else not encoder.notices


def test_number_format_from_training_applies_at_prediction():
    new = as_rows(pl.DataFrame({"a": ["1,234"]}))
    assert read_column(["1,5", "2,25"])[0].read_features(new).item() == 1.234
    assert read_column(["1,200.5", "7"])[0].read_features(new).item() == 1234
    with pytest.raises(ValueError, match=r"numbers in mg/dL.*'5 mmol/L'"):
        read_column(["90 mg/dL", "95 mg/dL"])[0].encode(as_rows(pl.DataFrame({"a": ["5 mmol/L"]})))


@given(st.floats(allow_nan=False, allow_infinity=False), st.integers(-(10**12), 10**12))
def test_cell_parser_inverts_number_formatting(number, cents):
    assert parse_cell(repr(number)).get_value() == number
    grouped = f"{cents / 100:,.2f}"
    assert parse_cell(grouped).get_value(",") == cents / 100
    assert parse_cell(grouped.translate(str.maketrans(",.", ".,"))).get_value(".") == cents / 100


@for_each_library
def test_all_parts_contribute_levels_and_means(frame):
    encoder = fit_encoder(frame({"id": [1, 2], "a": [0, 1], "c": ["x", "x"]}), frame({"C": ["y"], "a": [5]}))
    assert encoder.names == ("a", "c=x", "c=y")
    assert_allclose(encoder.mean, [2, 2 / 3, 1 / 3])


def test_integer_column_label_keeps_the_frame_named():
    table = pd.DataFrame({"a": [1.5, 2.5], 2020: [7.5, 9.5]})
    assert_array_equal(fit_encoder(table).read_features(as_rows(table[[2020, "a"]])), table)
    pd.testing.assert_frame_equal(round_trip(table), table)


def test_wide_integer_and_decimal_columns_are_numbers():
    table = pl.DataFrame({"a": pl.Series([2**100, 0], dtype=pl.Int128), "b": pl.Series([1, 4], dtype=pl.Decimal(5, 2))})
    assert_allclose(fit_encoder(table).mean, [2.0**99, 2.5])


def test_restore_gives_pandas_dtypes():
    table = pd.DataFrame(
        {
            "count": pd.array([1, 7, 3], "Int64"),
            "small": np.array([3, 0, 255], np.uint8),
            "single": np.array([0.5, 1.5, 4], np.float32),
            "flag": [True, False, True],
            "zip": pd.Categorical([10115, 80331, 10115]),
            "grade": pd.Categorical(["low", "high", "low"], ["low", "mid", "high"], ordered=True),
            "job": [" clerk", " chef", " clerk"],
            "wait": pd.to_timedelta([1, 2, 3], "s"),
        }
    )
    pd.testing.assert_frame_equal(round_trip(table), table, atol=1e-4)


def test_restore_gives_polars_dtypes():
    dtypes = {"a": pl.Int16, "b": pl.Boolean, "c": pl.Enum(["z", "y", "x"]), "d": pl.Categorical, "e": pl.String}
    table = pl.DataFrame([[3, 70], [True, False], ["x", "z"], ["p", "q"], ["u", "v"]], dtypes, orient="col")
    restored = round_trip(table)
    assert (restored.schema, restored.rows()) == (table.schema, table.rows())


def test_restore_gives_arrays_as_given():
    codes = np.random.default_rng(0).integers(0, 9, (30, 3))
    for rows in [codes, codes.astype(float), codes > 3]:
        assert_array_equal(round_trip(rows), rows, strict=True)
    mixed = [[1.5, "red"], [3.5, "blue"]]
    assert round_trip(mixed).tolist() == [pytest.approx(row) for row in mixed]


def test_one_hot_pipeline_accepts_restored_rows():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"k": np.arange(200), "code": rng.integers(0, 7, 200), "site": 3, "x": rng.normal(size=200)})
    table["answer"] = rng.choice(["?", "Yes", "yes"], 200)
    y = table["code"] % 3 + (table["answer"] == "yes")
    one_hot = make_column_transformer((OneHotEncoder(), ["code", "site", "answer"]), remainder="passthrough")
    pipeline = make_pipeline(one_hot, DecisionTreeClassifier(random_state=0)).fit(table, y)
    assert_array_equal(pipeline.predict(round_trip(table, keep_all=True)), y)


@for_each_library
@pytest.mark.parametrize("keep_all", [False, True])
def test_ignored_cells_are_neither_stored_nor_restored(frame, keep_all):
    table = frame(PEOPLE)
    if frame is pd.DataFrame:
        table["born"] = table["born"].astype("category")
    stored = repr(dataclasses.asdict(fit_encoder(table, keep_all=keep_all)))
    assert not any(text in stored for text in ["person", "1990", "2024-"])
    restored = round_trip(table, keep_all=keep_all)
    assert (type(restored), list(restored.columns)) == (frame, list(PEOPLE))
    for name in ["who", "seen", "born"] if keep_all else ["PatientId", "line", "who", "seen", "born"]:
        assert pd.isna(list(restored[name])).all()


@pytest.mark.parametrize(("mean", "deviation"), [(0, 1), (5, 1), (250, 60)])
def test_sentinels_and_scaled_rows_are_outliers(mean, deviation):
    clean = np.random.default_rng(0).normal(mean, deviation, (200, 6))
    rows = clean.copy()
    rows[[3, 50], [1, 4]] = -999
    rows[7] = 100 * (mean + deviation * np.array([1, -1, 0.5, 2, -0.7, 0.4]))
    encoder = fit_encoder(pl.DataFrame(rows, list("abcdef")))
    assert_array_equal(encoder.find_outliers(encoder.encode(rows)), rows != clean)
    assert_allclose(encoder.mean, np.nanmean(np.where(rows == clean, rows, np.nan), axis=0))
    assert encoder.scale == pytest.approx(deviation, rel=0.05)
    assert "8 cell(s), in the column(s) 'a', 'b'" in encoder.notices[0]


def test_heavy_tails_sparse_columns_and_clusters_are_not_outliers():
    rng = np.random.default_rng(0)
    sparse = rng.exponential(size=(500, 5)) * (rng.random((500, 5)) < 0.02)
    cluster = rng.normal(size=(500, 1)) + 1000 * (np.arange(500) < 25)[:, None]
    rows = np.hstack([rng.lognormal(0, 1.5, (500, 10)), rng.standard_t(2, (500, 10)), sparse, cluster])
    encoder = fit_encoder(rows)
    assert not encoder.find_outliers(encoder.encode(rows)).any()


@pytest.mark.parametrize("pattern", ["{}", "{} nm", "X{}.5"])
def test_columns_outside_a_spectrum_are_ignored(pattern):
    wavelengths = np.arange(1300, 1100, -2)
    spectra = make_spectra([pattern.format(wavelength) for wavelength in wavelengths])
    table = pl.DataFrame({"oil": X[:, 0], **spectra, "starch": X[:, 1]})
    encoder = fit_encoder(table)
    assert encoder.ignored == dict.fromkeys(["oil", "starch"], "not a channel of the spectrum")
    assert_array_equal(encoder.channel_positions // 1, wavelengths)
    assert encoder.encode(as_rows(pl.DataFrame(spectra))).shape == (30, 100)
    assert list(fit_encoder(table, keep_columns=["oil"]).ignored) == ["starch"]


def test_numbered_columns_are_a_spectrum_only_if_smooth():
    names = [f"x{index}" for index in range(100)]
    noise = np.random.default_rng(0).normal(size=(30, 100))
    for values in [noise, noise.cumsum(axis=1), noise + 10 * X[:, :1], noise + 100 * np.arange(100)]:
        assert not fit_encoder(pl.DataFrame(values, names).with_columns(age=X[:, 1])).ignored
    assert not fit_encoder(load_breast_cancer(as_frame=True).frame.set_axis([*names[:30], "age"], axis=1)).ignored
    encoder = fit_encoder(pl.DataFrame({"age": X[:, 1], **make_spectra(names)}))
    assert (list(encoder.ignored), encoder.channel_positions) == (["age"], None)


def test_images():
    images = np.random.default_rng(0).integers(0, 256, (6, 5, 4), np.uint8)
    encoder = learn_format(as_rows(list(images[:2])), images[2:, ..., None])
    assert_allclose(encoder.encode(images), ((images - images.mean()) / images.std())[..., None], atol=1e-6)
    assert_allclose(encoder.restore(encoder.encode(images)), images, atol=1e-4)
    with pytest.raises(ValueError, match=r"\(6, 4, 5\).*\(n, 5, 4\)"):
        encoder.encode(images.transpose(0, 2, 1))
    with pytest.raises(ValueError, match=r"NaN in row 0, index \(0, 0\)"):
        encoder.encode(images * np.nan)
    for shape, message in [((1, 257, 8), "limit is 256 x 256"), ((1, 3, 8, 8), "Channels come last")]:
        with pytest.raises(ValueError, match=message):
            learn_format(np.zeros(shape))


@pytest.mark.parametrize(
    ("y", "classes", "kind", "codes"),
    [
        (np.array([1, -1, 1]), [-1, 1], "i", [1, 0, 1]),
        ([3, None, -1], [-1, 3], "i", [1, UNLABELED, 0]),
        (np.array([2.0, np.nan, 1.0]), [1, 2], "f", [1, UNLABELED, 0]),
        (["b", np.nan, "a"], ["a", "b"], "U", [1, UNLABELED, 0]),
        ([True, pd.NA, False], [False, True], "b", [1, UNLABELED, 0]),
        ([(1, 2), (0, 5), (1, 2)], [(0, 5), (1, 2)], "O", [1, 0, 1]),
        (["1", 1, None], ["1", 1], "O", [0, 1, UNLABELED]),
        (pd.Series([5, None, 2], dtype="Int64"), [2, 5], "i", [1, UNLABELED, 0]),
        (pd.Series(["b", None, "a"], dtype="category"), ["a", "b"], "U", [1, UNLABELED, 0]),
        (pl.Series([5, None, 2]), [2, 5], "i", [1, UNLABELED, 0]),
        (pl.Series([5, 5, 2], dtype=pl.Int128), [2, 5], "i", [1, 1, 0]),
        (pl.Series(["b", "a", "b"]), ["a", "b"], "U", [1, 0, 1]),
    ],
)
def test_encode_labels(y, classes, kind, codes):
    actual_classes, actual_codes = encode_labels(y, 3)
    assert (actual_classes.tolist(), actual_classes.dtype.kind, actual_codes.tolist()) == (classes, kind, codes)


@pytest.mark.parametrize("y", [[[4], [2]], np.array([[4], [2]]), pd.DataFrame({"y": [4, 2]})])
def test_column_vector_warns(y):
    with pytest.warns(DataConversionWarning, match="A column-vector y was passed when a 1d array was expected"):
        assert encode_labels(y, 2)[0].tolist() == [2, 4]


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (None, "requires y to be passed, but the target y is None"),
        ([1], "2 rows, but 1 labels"),
        ([1, np.inf], "infinity"),
        (np.zeros((2, 2, 2)), "1d array"),
    ],
)
@pytest.mark.parametrize("encode", [encode_labels, encode_values])
def test_invalid_labels_raise(encode, y, message):
    with pytest.raises(ValueError, match=message):
        encode(y, 2)


def test_fractions_and_several_columns_are_only_for_regression():
    with pytest.raises(ValueError, match="Unknown label type: continuous"):
        encode_labels([0.5, 1, None], 3)
    with pytest.raises(ValueError, match="1d array"):
        encode_labels(np.eye(2), 2)
    assert_array_equal(encode_values([0.5, 1, None, pd.NA], 4), [0.5, 1, np.nan, np.nan])
    assert_array_equal(encode_values([[0.5, None], None, [1, 2]], 3), [[0.5, np.nan], [np.nan, np.nan], [1, 2]])
    with pytest.raises(ValueError, match="'high'"):
        encode_values([0.5, "high"], 2)


def test_arrays_import_no_heavy_library():
    code = (
        "import sys, numpy as np; from jmeta.inputs import as_rows, learn_format;"
        "encoder = learn_format(as_rows(np.eye(3))); encoder.restore(encoder.encode(np.eye(3)));"
        "assert not {'jax', 'sklearn', 'pandas', 'polars'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
