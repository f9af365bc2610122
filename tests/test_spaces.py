"""Each space recovers a planted map, and describes it."""

import numpy as np
import pytest
from scipy import ndimage

import jmeta
from jmeta.explanation.building import build_explanation

GAINS = np.array([1.8, 100, -1, 0.01, 5])


def fit_space(split, space, x, shots=3, source=None):
    few = split.few(shots)
    model = jmeta.MetaphorClassifier(source or split.source, spaces=space, random_state=0)
    return model.fit(x[few], split.y[few], unlabeled=x[:120])


def describe_map(model):
    """Return the explanation, without the cross-validation that `explain` would add."""
    return build_explanation(model._result)


def compute_map_error(model, x, expected):
    """Return the distance of the mapped rows from `expected`, relative to the spread of `expected`."""
    return np.linalg.norm(model.transform(x) - expected) / np.linalg.norm(expected - expected.mean(0))


def test_identity_returns_its_input(table):
    np.testing.assert_allclose(fit_space(table, "identity", table.x).transform(table.x), table.x, atol=1e-5)


@pytest.mark.parametrize("signs", [[-1, 1, 1, 1, 1], [-1, -1, 1, 1, 1]])
def test_orthogonal_recovers_a_reflection_and_a_half_turn(hard_table, signs):
    x = 3 * hard_table.x * signs + 10
    model = fit_space(hard_table, "orthogonal", x)
    assert compute_map_error(model, x, hard_table.x) < 0.45
    assert describe_map(model).facts["scale"] == pytest.approx(3, rel=0.1)


def test_orthogonal_describes_the_rotation_of_a_plane(table):
    cos, sin = np.cos(np.radians(70)), np.sin(np.radians(70))
    source = jmeta.Source(table.source_x[:, :2], table.source_y)
    for mirror in 1, -1:
        x = table.x[:, :2] * [1, mirror] @ np.array([[cos, sin], [-sin, cos]])
        facts = describe_map(fit_space(table, "orthogonal", x, source=source)).facts
        assert (facts["angle"], facts["reflected"]) == (pytest.approx(70, abs=7), mirror < 0)


def test_orthogonal_and_linear_map_between_unequal_widths(table):
    x = table.x @ np.linalg.qr(np.random.default_rng(0).normal(size=(8, 5)))[0].T
    for space in "orthogonal", "linear":
        model = fit_space(table, space, x)
        assert compute_map_error(model, x, table.x) < 0.5
    facts = describe_map(model).facts
    np.testing.assert_allclose(x @ facts["matrix"] + facts["offset"], model.transform(x), atol=1e-3)


def test_scale_recovers_the_units_of_each_column(table):
    x = table.x * GAINS + 32
    model = fit_space(table, "scale", x)
    assert compute_map_error(model, x, table.x) < 0.1
    np.testing.assert_allclose([column["gain"] for column in describe_map(model).facts], GAINS, rtol=0.12)


def test_scale_needs_no_labels(hard_table):
    x = hard_table.x * np.abs(GAINS) + 32
    model = jmeta.MetaphorClassifier(hard_table.source, spaces="scale").fit(unlabeled=x)
    assert compute_map_error(model, x, hard_table.x) < 0.1
    assert model.score(x, hard_table.y) > 0.95


def test_quadratic_recovers_squares(table):
    x = np.sqrt(table.x) * np.random.default_rng(0).choice([-1, 1], table.x.shape)
    model = fit_space(table, "quadratic", x)
    assert compute_map_error(model, x, table.x) < 0.15
    np.testing.assert_allclose([column["terms"][2] for column in describe_map(model).facts], 1, atol=0.15)


def test_geometric_is_exact(digits):
    x = 16 - np.rot90(digits.x[:, :, ::-1], axes=(1, 2))
    model = fit_space(digits, "geometric", x, shots=1)
    np.testing.assert_allclose(model.transform(x), digits.x, atol=1e-3)
    assert describe_map(model).summary == "mirrored, turned by 90° anticlockwise, negative"


def test_warp_recovers_a_rotation_across_resolutions_and_channels(digits):
    enlarged = np.pad(ndimage.zoom(digits.x, (1, 1.5, 1.5), order=1), ((0, 0), (2, 2), (2, 2)))
    x = ndimage.rotate(enlarged, -35, axes=(1, 2), reshape=False, order=1)[..., None] * [3, 5, 4]
    model = fit_space(digits, "warp", x, shots=1)
    assert model.score(x, digits.y) > 0.9
    assert model.transform(x).shape == digits.x.shape
    explanation = describe_map(model)
    facts = explanation.facts
    assert (facts["angle"], facts["mirrored"], facts["negative"]) == (pytest.approx(-35, abs=6), False, False)
    assert " clockwise" in explanation.summary


def test_warp_needs_no_labels(digits):
    x = 16 - np.rot90(digits.x, axes=(1, 2))
    model = jmeta.MetaphorClassifier(digits.source, spaces="warp").fit(unlabeled=x[:120])
    assert model.score(x, digits.y) > 0.9
    assert describe_map(model).facts["angle"] == pytest.approx(90, abs=6)


def test_warp_maps_images_over_32_pixels_at_full_size(digits):
    source_x, x = (ndimage.zoom(images, (1, 5, 5), order=1) for images in (digits.source_x[:200], digits.x[:120]))
    flipped, few = x[:, ::-1], digits.few(1)
    model = jmeta.MetaphorClassifier(jmeta.Source(source_x, digits.source_y[:200]), spaces="warp", random_state=0)
    model.fit(flipped[few], digits.y[few])
    assert model.transform(flipped).shape == (120, 40, 40)
    assert compute_map_error(model, flipped, x) < 0.4
    assert model.score(flipped, digits.y[:120]) > 0.85


def test_neighboring_pixels_get_similar_gains(digits):
    x, few = digits.x * np.linspace(1, 3, 8)[:, None], digits.few(1)

    def compute_error(shape):
        source = jmeta.Source(digits.source_x.reshape(shape), digits.source_y)
        model = jmeta.MetaphorClassifier(source, spaces="scale").fit(x[few].reshape(shape), digits.y[few])
        return np.abs(model.transform(x.reshape(shape)) - digits.x.reshape(shape)).mean()

    assert compute_error((-1, 8, 8)) < 0.7 * compute_error((-1, 64))


def test_unsuitable_space_is_rejected_with_its_reason(table):
    with pytest.raises(ValueError, match=r"'warp' does not suit this data: it needs images"):
        fit_space(table, "warp", table.x)
    with pytest.raises(ValueError, match=r"'scale'.*same columns"):
        fit_space(table, ["scale", "linear"], table.x[:, :4])
    with pytest.raises(ValueError, match=r"spaces must be .*'rotate'"):
        fit_space(table, "rotate", table.x)
    with pytest.raises(ValueError, match=r"'linear'.*without labeled rows"):
        jmeta.MetaphorClassifier(table.source, spaces="linear").fit(unlabeled=table.x)
