"""Numeric targets, pairs and spectra."""

from typing import NamedTuple

import numpy as np
import pytest

import jmeta

GAINS = np.array([2, 9, 1, 5, 3])
COEFFICIENTS = np.array([3, -2, 1, 0, 2])
CHANNEL_SHIFT = 1.25
STANDARDS = np.arange(60, 65)
TEST_ROWS = slice(65, None)


class Spectra(NamedTuple):
    """The same samples on two instruments. The source holds the first 60."""

    source: jmeta.Source
    source_x: np.ndarray
    x: np.ndarray
    y: np.ndarray


def compute_rmse(actual, expected):
    return np.sqrt(np.mean((actual - expected) ** 2))


def create_regressor(source, spaces=("identity", "scale")):
    return jmeta.MetaphorRegressor(source, spaces=spaces, random_state=0)


@pytest.fixture(scope="module")
def spectra():
    """Mixtures of three peaks. The target's instrument is shifted, and has its own gain and baseline."""
    rng, channels = np.random.default_rng(0), np.arange(64)
    amounts = rng.uniform(0.5, 1.5, (120, 3))

    def measure_spectra(shift):
        peaks = np.exp(-0.5 * ((channels - shift - np.array([[19], [28], [44]])) / 4.4) ** 2)
        return amounts @ peaks + rng.normal(0, 0.002, (120, 64))

    source_x, x = measure_spectra(0), measure_spectra(CHANNEL_SHIFT) * (1 + channels / 200) + channels / 64
    y = amounts[:, 1] + rng.normal(0, 0.005, 120)
    return Spectra(jmeta.Source(source_x[:60], y[:60]), source_x, x, y)


@pytest.fixture(scope="module")
def source(table):
    return jmeta.Source(table.source_x, table.source_x @ COEFFICIENTS)


def fit_spectra(spectra, labeled=STANDARDS[:0], paired=STANDARDS[:0]):
    """Return the explanation, and the error on the test rows."""
    arguments = {"X": spectra.x[labeled], "y": spectra.y[labeled]} if len(labeled) else {}
    pairs = (spectra.x[paired], spectra.source_x[paired]) if len(paired) else None
    model = create_regressor(spectra.source, ["identity", "scale", "spectrum"]).fit(**arguments, pairs=pairs)
    return model.explain(), compute_rmse(model.predict(spectra.x[TEST_ROWS]), spectra.y[TEST_ROWS])


def test_five_pairs_transfer_a_calibration(spectra):
    explanation, error = fit_spectra(spectra, paired=STANDARDS)
    assert explanation.space == "spectrum"
    assert explanation.facts["shift"] == pytest.approx(CHANNEL_SHIFT, abs=0.4)
    assert error < 0.05 * spectra.y.std()
    assert explanation.error.low <= error <= explanation.error.high
    before, after = (compute_rmse(*chart.series) for chart in explanation.plot.gallery.rows[0].cells)
    assert after < 0.2 * before


@pytest.mark.parametrize(
    ("labeled", "paired"),
    [(STANDARDS, STANDARDS), (STANDARDS[:0], STANDARDS.repeat(3)), (STANDARDS.repeat(3), STANDARDS)],
    ids=["labeled and paired", "replicated pairs", "replicated labels"],
)
def test_repeated_standards_neither_worsen_the_fit_nor_shrink_its_interval(spectra, labeled, paired):
    reference, reference_error = fit_spectra(spectra, paired=STANDARDS)
    explanation, error = fit_spectra(spectra, labeled, paired)
    assert error < 1.3 * reference_error
    assert explanation.error.high > error
    assert explanation.target_only_error.high > 0.8 * reference.target_only_error.high


def test_replicated_labeled_rows_give_the_same_fit(table, source):
    x, y, rng = table.x * GAINS + 4, table.x @ COEFFICIENTS, np.random.default_rng(0)
    once = create_regressor(source).fit(x[:6], y[:6], unlabeled=x)
    replicates = np.tile(x[:6], (4, 1)) * rng.normal(1, 0.002, (24, 5))
    repeated = create_regressor(source).fit(replicates, np.tile(y[:6], 4), unlabeled=x)
    assert compute_rmse(repeated.predict(x), y) < 1.2 * compute_rmse(once.predict(x), y)
    assert repeated.explain().error == pytest.approx(once.explain().error, rel=0.25)
    assert repeated.explain().target_only_error == pytest.approx(once.explain().target_only_error, rel=0.25)


def test_only_ordered_channels_form_a_spectrum(spectra):
    permuted = np.random.default_rng(0).permuted(spectra.source_x[:60], axis=0)
    assert spectra.source.data.encoder.is_ordered
    assert not jmeta.Source(permuted, spectra.y[:60]).data.encoder.is_ordered


def test_four_labeled_rows_beat_the_target_alone(table, source):
    x, y = table.x * GAINS + 4, table.x @ COEFFICIENTS
    model = create_regressor(source).fit(x[:4], y[:4], unlabeled=x)
    assert (
        compute_rmse(model.predict(x), y) < 0.12 * y.std() < 0.5 * compute_rmse(model.without_metaphor().predict(x), y)
    )
    assert model.explain().error.high < model.explain().target_only_error.high
    assert not any("other units" in notice for notice in model.explain().notices)


def test_y_in_other_units_is_converted_and_reported(table, source):
    x, y = table.x * GAINS + 4, 18 * (table.x @ COEFFICIENTS) + 320
    model = create_regressor(source).fit(x[:9], y[:9], unlabeled=x)
    assert compute_rmse(model.predict(x), y) < 0.5 * compute_rmse(model.without_metaphor().predict(x), y)
    (notice,) = model.explain().notices
    gain, offset = map(float, notice.removesuffix(".").partition("×")[2].split("+"))
    assert (gain, offset) == pytest.approx((18, 320), rel=0.2)
    assert model.explain().source_error == pytest.approx(gain * source.of_numbers.error, rel=0.01)


def test_y_may_have_several_columns(table):
    coefficients = np.stack([COEFFICIENTS, [0, 100, 0, -300, 0]], axis=1)
    x, y = table.x * GAINS + 4, table.x @ coefficients
    model = create_regressor(jmeta.Source(table.source_x, table.source_x @ coefficients)).fit(x[:6], y[:6], unlabeled=x)
    assert model.predict(x).shape == y.shape
    assert (np.std(model.predict(x) - y, axis=0) < 0.12 * y.std(0)).all()
    assert model.explain().error.low <= compute_rmse(model.predict(x), y) <= model.explain().error.high
    with pytest.raises(ValueError, match="the source's y has 2 column"):
        model.fit(x[:6], y[:6, 0])


def test_regression_needs_no_labels_and_its_score_skips_missing_ones(table, source):
    x, y = table.x * GAINS + 4, table.x @ COEFFICIENTS
    model = create_regressor(source).fit(unlabeled=x)
    assert model.score(x, y) > 0.95
    assert model.score(x, [None, np.nan, *y[2:]]) == pytest.approx(model.score(x[2:], y[2:]))
    assert model.explain().error is None


def test_pairs_alone_fit_a_classifier(hard_table):
    x = hard_table.x @ np.random.default_rng(0).normal(size=(5, 5))
    model = jmeta.MetaphorClassifier(hard_table.source, spaces="linear").fit(pairs=(x[:9], hard_table.x[:9]))
    assert compute_rmse(model.transform(x), hard_table.x) < 0.15
    assert model.score(x, hard_table.y) > 0.95


def test_invalid_pairs_are_rejected(table):
    model = jmeta.MetaphorClassifier(table.source)
    with pytest.raises(ValueError, match="4 target rows but 3 source rows"):
        model.fit(pairs=(table.x[:4], table.x[:3]))
    with pytest.raises(ValueError, match="source side of pairs"):
        model.fit(pairs=(table.x[:3], table.x[:3, :2]))


def test_a_far_row_cannot_move_a_prediction_far_beyond_the_source():
    x = np.random.default_rng(0).uniform(-1, 1, (200, 3))
    source, y = jmeta.Source(x, x.sum(1)), x.sum(1)
    for spaces in "identity", ["identity", "scale"]:
        model = jmeta.MetaphorRegressor(source, spaces=spaces, steps=0).fit(x[:20], y[:20])
        near, far = model.predict([[1.2, 1.2, 1.2], [100, 100, 100]])
        assert near > y.max()
        assert abs(far) < 4 * np.abs(y).max()
