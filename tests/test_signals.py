"""Signals: the encoder, the descriptor against independent answers, and planted maps in each space."""

import jax
import numpy as np
import pytest
from scipy import signal, stats
from scipy.spatial.transform import Rotation

import jmeta
from experiments.data.signals import MIRRORED_Y, generate_armband, generate_motion
from jmeta.features.signals import DESCRIPTOR_VERSION, SHARE_FLOOR
from jmeta.inputs.signals import SignalEncoder
from jmeta.spaces.axes import compute_cayley_rotation
from jmeta.spaces.ring import compute_ring_weights
from jmeta.spaces.signals import build_resampler

ROW_COUNT = 100  # Both sources have 40 samples of 6 channels, so all fits share the compiled loss.


@pytest.fixture(scope="module")
def armband():
    return jmeta.Source(*generate_armband(250, 1, channel_count=6), kind="signals")


@pytest.fixture(scope="module")
def motion():
    return jmeta.Source(*generate_motion(250, 1), kind="signals")


def fit_unlabeled(source, x, spaces="auto", **options):
    return jmeta.MetaphorClassifier(source, spaces=spaces, random_state=0, **options).fit(unlabeled=x)


def compute_blocks(x):
    encoder = SignalEncoder.fit(x)
    return encoder.feature_family.descriptor.compute_blocks(encoder.encode(x))


def compute_relative_error(actual, expected):
    return np.sqrt(((actual - expected) ** 2).mean((0, 1)) / expected.var((0, 1))).max()


def test_encoder_round_trips_large_offsets_and_mixed_units():
    x = generate_motion(20, 0).x * [1, 1, 1, 1e-4, 1e-4, 1e-4] + 1e6
    encoder = SignalEncoder.fit(x[:5], x[5:])
    canonical = encoder.encode(x)
    assert canonical.dtype == np.float32
    np.testing.assert_allclose(canonical.std((0, 1)), encoder.channel_scales, rtol=1e-3)
    assert compute_relative_error(encoder.decode(canonical), x) < 1e-4


def test_encoder_reads_a_matrix_as_one_channel():
    x = generate_motion(20, 0).x[..., 0]
    encoder = SignalEncoder.fit(x)
    assert encoder.encode(x).shape == (20, 40, 1)
    assert encoder.decode(encoder.encode(x)).shape == x.shape


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.zeros((5, 8, 200)), "Channels come last"),
        (np.zeros((5, 3, 40)), "Time comes second"),
        (np.zeros((2, 3000, 2)), "limit is 2048"),
        (np.zeros((5, 8, 8, 3)), r"must have shape \(n, time, channels\)"),
        (np.full((5, 8, 3), np.nan), "NaN in row 0"),
    ],
)
def test_encoder_rejects_bad_windows(x, message):
    with pytest.raises(ValueError, match=message):
        SignalEncoder.fit(x)


def test_encoder_rejects_another_window_shape():
    x = generate_motion(5, 0).x
    with pytest.raises(ValueError, match=r"\(n, 40, 6\). Reshape your data with window\[None\]"):
        SignalEncoder.fit(x).encode(x[0])


def test_descriptor_matches_scipy_statistics():
    x = generate_armband(10, 0).x ** 2
    blocks, standardized = compute_blocks(x), stats.zscore(x, (0, 1))
    upper = np.triu_indices(8, 1)
    np.testing.assert_allclose(blocks.mean, standardized.mean(1), atol=1e-5)
    np.testing.assert_allclose(blocks.level + blocks.pattern, np.log(standardized.var(1) + 1e-5) / 2, atol=1e-4)
    x = generate_armband(10, 0).x
    blocks = compute_blocks(x)
    np.testing.assert_allclose(np.sinh(blocks.skewness), stats.skew(x, 1), atol=0.01)
    np.testing.assert_allclose(np.exp(blocks.kurtosis) - 0.1, stats.kurtosis(x, 1, fisher=False), rtol=0.01)
    np.testing.assert_allclose(blocks.correlation, [np.corrcoef(window.T)[upper] for window in x], atol=0.01)


def test_spectrum_orders_tones_and_lag_tells_the_leading_channel():
    phases = 2 * np.pi * np.array([1, 4, 9, 19])[:, None] * np.arange(40) / 40
    x = np.stack([np.cos(phases), np.sin(phases)], axis=2)
    blocks = compute_blocks(x)
    shares = blocks.spectrum.reshape(4, 2, -1) ** 2 - SHARE_FLOOR
    np.testing.assert_allclose(shares.sum(2), 1, atol=1e-3)
    assert (np.diff(shares[:, 0].argmax(1)) > 0).all()
    assert (blocks.lag > 0).all()
    assert (compute_blocks(x[:, ::-1]).lag < 0).all()


def test_sensor_features_are_rotation_invariant():
    x = generate_motion(10, 0).x
    rotated = (x.reshape(10, -1, 3) @ Rotation.from_rotvec([1, 2, 0.5]).as_matrix()).reshape(x.shape)
    before, after = compute_blocks(x), compute_blocks(rotated)
    for name in ("sensor_spectrum", "vertical_spectrum", "vertical_share"):
        np.testing.assert_allclose(getattr(after, name), getattr(before, name), atol=1e-3)
    assert np.abs(after.spectrum - before.spectrum).max() > 0.1


def test_descriptor_golden_values():
    """Saved models depend on these values. A change needs a new `DESCRIPTOR_VERSION`."""
    x = np.sin(np.arange(2 * 20 * 6).reshape(2, 20, 6) ** 1.3) + np.arange(6)
    checksums = [block[0] @ np.cos(np.arange(block.shape[1])) for block in compute_blocks(x)]
    assert DESCRIPTOR_VERSION == "signal-statistics/1"
    expected = [0.22675, -0.07076, 0.00621, 0.02167, -0.22426, -0.55712, -0.04806]
    expected += [-1.06249, -0.30425, -0.447, 0.69552, -0.00797, 0.94277, -0.04201]
    np.testing.assert_allclose(checksums, expected, atol=1e-4)


def test_descriptor_has_finite_gradients_on_silent_windows():
    encoder = SignalEncoder.fit(generate_motion(5, 0).x)
    descriptor = encoder.feature_family.descriptor
    silent = np.broadcast_to(encoder.origin, (2, 40, 6))
    value, gradient = jax.jit(jax.value_and_grad(lambda x: descriptor(x).sum()))(silent)
    assert value == pytest.approx(descriptor(silent).sum(), rel=1e-3)
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize("channel_count", [7, 8])
def test_ring_weights_match_fourier_resampling(channel_count):
    values = np.random.default_rng(0).standard_normal(channel_count)
    weights = compute_ring_weights(np.arange(4 * channel_count) / 4, channel_count)
    np.testing.assert_allclose(values @ weights, signal.resample(values, 4 * channel_count), atol=1e-5)


@pytest.mark.parametrize("turn", [0.3, 0.5])
def test_waveform_weights_keep_channels_uncorrelated(turn):
    weights = compute_ring_weights(np.arange(8) + turn, 8, is_orthogonal=True)
    np.testing.assert_allclose(weights.T @ weights, np.eye(8), atol=1e-5)


def test_cayley_rotation_matches_scipy():
    gibbs = np.float32([0.3, -0.2, 0.5])
    expected = Rotation.from_quat([*gibbs, 1]).as_matrix()
    actual = compute_cayley_rotation(gibbs)
    assert np.allclose(actual, expected, atol=1e-6) or np.allclose(actual, expected.T, atol=1e-6)


@pytest.mark.parametrize("length", [25, 60, 100])
def test_resampler_keeps_a_tone(length):
    def sample_tone(count):
        return np.sin(2 * np.pi * 5 * (np.arange(count) + 0.5) / count)[None, :, None]

    resampled = build_resampler(40, length / 40)(sample_tone(length))
    np.testing.assert_allclose(resampled[:, 8:-8], sample_tone(40)[:, 8:-8], atol=0.02)


def test_resampler_removes_frequencies_above_nyquist():
    tone = np.sin(2 * np.pi * 35 * np.arange(100) / 100)[None, :, None]
    assert build_resampler(40, 2.5)(tone)[:, 6:-6].std() < 0.02


@pytest.mark.parametrize(("turn", "flip"), [(0, False), (1.3, False), (-2.5, False), (2, True)])
def test_ring_finds_turn_without_labels(armband, turn, flip):
    x, y = generate_armband(ROW_COUNT, 2, turn=turn, flip=flip, channel_count=6)
    model = fit_unlabeled(armband, x, "ring")
    facts = model.explain().facts
    assert facts["turn"] == pytest.approx(turn, abs=0.15)
    assert facts["flipped"] == flip
    assert model.score(x, y) > 0.9


def test_fractional_turn_keeps_amplitudes(armband):
    x = generate_armband(ROW_COUNT, 2, turn=0.5, channel_count=6).x
    expected = generate_armband(ROW_COUNT, 2, channel_count=6).x
    mapped = fit_unlabeled(armband, x, "ring").transform(x)
    assert np.abs(np.log(mapped.std(1) / expected.std(1)).mean(0)).max() < 0.15


def test_ring_maps_other_shape_with_dead_electrode(armband):
    x, y = generate_armband(ROW_COUNT, 2, turn=3, channel_count=12, length=60)
    x[..., 4] = 7
    model = fit_unlabeled(armband, x, "ring", steps=0)
    assert model.transform(x).shape == (ROW_COUNT, 40, 6)
    assert model.explain().facts["degrees"] == pytest.approx(90, abs=10)
    assert "channel 4 is dead" in model.explain().summary
    assert model.score(x, y) > 0.9


@pytest.mark.parametrize(("signs", "pseudovector_groups"), [(MIRRORED_Y, [1]), ([1, -1, 1, 1, -1, 1], [])])
def test_axes_finds_mirror_and_gyroscope(motion, signs, pseudovector_groups):
    x = generate_motion(ROW_COUNT, 2).x
    explanation = fit_unlabeled(motion, x * signs, "axes").explain()
    assert explanation.summary == "the y axis is mirrored"
    assert explanation.facts["pseudovector_groups"] == pseudovector_groups


def test_axes_undoes_rotation_and_units(motion):
    x = generate_motion(ROW_COUNT, 2).x
    rotation = Rotation.from_rotvec([1.2, -0.7, 2]).as_matrix()
    shifted = (x.reshape(ROW_COUNT, -1, 3) @ rotation).reshape(x.shape) * np.repeat([1 / 9.81, 57.3], 3)
    model = fit_unlabeled(motion, shifted, "axes")
    np.testing.assert_allclose(model.explain().facts["matrix"], rotation.T, atol=0.12)
    assert compute_relative_error(model.transform(shifted), x) < 0.25


def test_axes_maps_another_sampling_rate(motion):
    x, y = generate_motion(ROW_COUNT, 2, length=80, rate=40)
    model = fit_unlabeled(motion, x * MIRRORED_Y, "axes", steps=0)
    assert model.explain().summary.startswith("the y axis is mirrored")
    assert model.explain().summary.endswith("the windows are resampled from 40 to 80 samples")
    assert model.score(x * MIRRORED_Y, y) > 0.9


def test_channels_undoes_order_gains_and_signs(motion):
    x = generate_motion(ROW_COUNT, 2).x
    order = [4, 0, 5, 2, 1, 3]
    shifted = x[..., order] * [3, -1, 0.1, 1, -20, 1]
    model = fit_unlabeled(motion, shifted, "channels")
    assert model.explain().facts["order"] == np.argsort(order).tolist()
    assert "channels 1, 4 are inverted" in model.explain().summary
    assert compute_relative_error(model.transform(shifted), x) < 0.25


def test_channels_reports_dead_channel(motion):
    x, y = generate_motion(ROW_COUNT, 2)
    shifted = x[..., ::-1] * [1, 0, 1, 1, 1, 1]
    model = fit_unlabeled(motion, shifted, "channels")
    assert model.explain().facts["order"] == [5, 4, 3, 2, None, 0]
    assert "channel 1 is dead; source channel 4 is missing" in model.explain().summary
    assert model.score(shifted, y) > 0.9


@pytest.mark.parametrize("rate", [0.75, 1.4])
def test_tempo_finds_stretch(motion, rate):
    x, y = generate_motion(ROW_COUNT, 2, rate=20 * rate)
    model = fit_unlabeled(motion, x, "tempo")
    assert model.explain().facts["rate"] == pytest.approx(rate, rel=0.07)
    assert model.score(x, y) > 0.9


def test_default_fit_selects_ring_and_survives_saving(armband, tmp_path):
    x, y = generate_armband(ROW_COUNT, 2, turn=1, channel_count=6)
    model = jmeta.MetaphorClassifier(armband, steps=0, random_state=0)
    model.fit(x[:5], y[:5], unlabeled=x[5:])
    assert model.explain().summary == "the ring is turned by 1.0 electrodes towards higher channels"
    model.save(tmp_path / "model.jmeta")
    np.testing.assert_array_equal(jmeta.load(tmp_path / "model.jmeta").predict_proba(x), model.predict_proba(x))


def test_constant_target_is_rejected(motion):
    with pytest.raises(ValueError, match="constant"):
        fit_unlabeled(motion, np.ones((10, 40, 6)))


def test_unsuitable_space_names_the_cause(motion):
    with pytest.raises(ValueError, match="groups of three"):
        fit_unlabeled(motion, generate_motion(10, 2).x[..., :5], "axes")
