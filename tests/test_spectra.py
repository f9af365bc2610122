"""Calibration transfer between instruments."""

import numpy as np
import polars as pl
import pytest

import jmeta
from experiments.data.spectra import generate_transfer
from experiments.spectra import compare_methods, fit_pls

DATA = generate_transfer("gain", seed=102, channel_count=64)
IS_KNOWN, IS_TEST = DATA.roles == "cal", DATA.roles == "test"
STANDARDS = np.flatnonzero(DATA.roles == "trans")[:5]
Y = DATA.y[:, 0]


def build_frame(x, positions=DATA.wavelengths):
    return pl.DataFrame(x, schema=[f"{position:.2f}" for position in positions], orient="row")


def compute_rmse(predictions, y=Y):
    return np.sqrt(np.mean((predictions - y[IS_TEST]) ** 2, axis=0))


def fit_standards(source, target, source_rows=None, spaces="spectrum"):
    source_rows = build_frame(DATA.source) if source_rows is None else source_rows
    pairs = target[STANDARDS], source_rows[STANDARDS]
    return jmeta.MetaphorRegressor(source, spaces=spaces, random_state=0).fit(pairs=pairs)


def predict_test_rows(model, target):
    return model.predict(target[np.flatnonzero(IS_TEST)])


@pytest.fixture(scope="module")
def source():
    return jmeta.Source(build_frame(DATA.source[IS_KNOWN]), Y[IS_KNOWN])


@pytest.fixture(scope="module")
def reference_error(source):
    target = build_frame(DATA.target)
    return compute_rmse(predict_test_rows(fit_standards(source, target), target))


@pytest.mark.parametrize("instrument", ["offset", "blur"])
def test_default_is_level_with_pls_and_the_mean_difference(instrument):
    for errors in compare_methods(generate_transfer(instrument, seed=101, channel_count=64), draws=1):
        assert errors["same instrument, jmeta"] < 1.1 * errors["same instrument, PLS"]
        assert errors["jmeta"] < 1.1 * errors["mean difference"]


@pytest.mark.parametrize(
    ("target", "phrase"),
    [
        (build_frame(DATA.target[:, ::-1], DATA.wavelengths[::-1]), "in reverse order"),
        (build_frame(DATA.target, 1e7 / DATA.wavelengths), "gain"),
        (build_frame(DATA.target[:, ::-1], range(64)), "in reverse order"),
        (build_frame(10**-DATA.target), "transmittance instead of absorbance"),
        (build_frame(100 * 10**-DATA.target), "transmittance instead of absorbance"),
    ],
    ids=["descending", "wavenumbers", "descending without wavelengths", "transmittance", "percent"],
)
def test_axis_and_scale_conventions_do_not_change_the_error(source, reference_error, target, phrase, tmp_path):
    model = fit_standards(source, target)
    assert compute_rmse(predict_test_rows(model, target)) == pytest.approx(reference_error, rel=0.1)
    model.save(tmp_path / "model.jmeta")
    loaded = jmeta.load(tmp_path / "model.jmeta")
    np.testing.assert_array_equal(loaded.predict(target), model.predict(target))
    assert phrase in loaded.explain().summary


def test_absorbance_maps_to_a_source_in_percent_transmittance():
    source_rows = 100 * 10**-DATA.source
    model = fit_standards(jmeta.Source(source_rows[IS_KNOWN], Y[IS_KNOWN]), DATA.source, source_rows)
    np.testing.assert_allclose(model.transform(DATA.source[IS_TEST]), source_rows[IS_TEST], rtol=0.02)


@pytest.mark.parametrize(
    "channels", [np.r_[0:32, 32:64:2, 63], np.arange(15, 64)], ids=["uneven grid", "partial range"]
)
def test_wavelengths_locate_a_subset_of_channels(source, channels):
    target = build_frame(DATA.target[:, channels], DATA.wavelengths[channels])
    model = fit_standards(source, target)
    expected = fit_pls(DATA.target[IS_KNOWN][:, channels], Y[IS_KNOWN]).predict(DATA.target[IS_TEST][:, channels])
    assert compute_rmse(predict_test_rows(model, target)) < 2 * compute_rmse(expected)
    mapped = model.transform(target)
    assert np.sqrt(np.mean((mapped - DATA.source) ** 2)) < 0.25 * DATA.source.std(0).mean()


def test_conventions_are_recognized_without_pairs(source):
    target = build_frame(10 ** -DATA.source[IS_TEST, :8:-1], DATA.wavelengths[:8:-1])
    model = jmeta.MetaphorRegressor(source, spaces="spectrum", steps=0).fit(unlabeled=target)
    assert np.corrcoef(model.predict(target), Y[IS_TEST])[0, 1] > 0.9


def test_each_property_is_as_accurate_as_alone(reference_error):
    y = DATA.y * [1, 1000]
    target = build_frame(DATA.target)
    model = fit_standards(jmeta.Source(build_frame(DATA.source[IS_KNOWN]), y[IS_KNOWN]), target)
    assert compute_rmse(predict_test_rows(model, target), y)[0] < 1.1 * reference_error


def test_one_pair_corrects_an_offset(source):
    target = build_frame(DATA.source + np.linspace(0, 0.3, 64) ** 2)
    pairs = target[STANDARDS[:1]], build_frame(DATA.source[STANDARDS[:1]])
    model = jmeta.MetaphorRegressor(source, spaces="spectrum").fit(pairs=pairs)
    np.testing.assert_allclose(model.transform(target), DATA.source, atol=0.02)
