"""Matching networks: attention, episodes, training, and use as a source model."""

import pickle
from dataclasses import replace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.exceptions import NotFittedError

import jmeta
from jmeta.inputs.texts import HashedNgramEncoder
from jmeta.matching import (
    ClassEpisodes,
    ConvEncoder,
    EmbeddingBagEncoder,
    FullContextEmbedding,
    MatchingClassifier,
    Network,
    PairEpisodes,
    episode_loss,
    train_network,
)
from jmeta.matching.estimator import fit_source_matcher
from jmeta.matching.network import INITIAL_INVERSE_TEMPERATURE

KEY = jax.random.key(0)


def generate_blobs(seed, class_count, rows_per_class):
    """Return four informative columns of small variance, and eight noise columns of large variance."""
    rng = np.random.default_rng(seed)
    y = np.tile(np.arange(class_count), rows_per_class)
    signal = rng.normal(size=(class_count, 4))[y] + rng.normal(0, 0.1, (len(y), 4))
    return np.hstack([signal, rng.normal(0, 100, (len(y), 8))]), y


def create_classifier(**settings):
    return MatchingClassifier(progress=False, random_state=0, embedding_size=16, **settings)


@pytest.fixture(scope="module")
def model():
    with jax.enable_x64(), jax.numpy_rank_promotion("raise"):  # The seed test repeats this fit under the defaults.
        return create_classifier(steps=80, ways=20, shots=1, context_steps=10).fit(*generate_blobs(0, 128, 6))


def test_adapt_classifies_new_classes_from_one_row_each(model):
    X, y = generate_blobs(1, 6, 20)
    names = np.array(list("abcdef"))[y]
    adapted = model.adapt(X[:6], names[:6])
    assert adapted.classes_.tolist() == list("abcdef")
    assert adapted.score(X[6:], names[6:]) > 0.9
    assert len(model.classes_) == 128
    chex.assert_trees_all_equal(adapted.matcher_.network, model.matcher_.network)


def test_attention_equals_softmax_of_scaled_cosines(model):
    network = replace(model.matcher_.network, context=None)
    embeddings = model.transform(generate_blobs(1, 6, 2)[0])
    labels = np.array([2, 0, 1, 0, 2, 2])
    expected = (
        softmax(float(network.inverse_temperature) * embeddings[6:] @ embeddings[:6].T, axis=1) @ np.eye(3)[labels]
    )

    @jax.jit
    def compute_probabilities(network):
        return jnp.exp(network.create_matcher(embeddings[:6], labels, 3).classify_embeddings(embeddings[6:]))

    np.testing.assert_allclose(np.linalg.norm(embeddings, axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(compute_probabilities(network), expected, atol=1e-5)
    np.testing.assert_allclose(
        compute_probabilities(replace(network, context=FullContextEmbedding.create(KEY, 16))), expected, atol=1e-5
    )
    assert np.abs(compute_probabilities(model.matcher_.network) - expected).max() > 1e-4


def test_seed_is_reproducible_and_context_training_freezes_encoder(model, capsys):
    without_context = clone(model).set_params(context_steps=0, progress=True).fit(*generate_blobs(0, 128, 6))
    chex.assert_trees_all_equal(without_context.matcher_.network, replace(model.matcher_.network, context=None))
    assert without_context.matcher_.network.inverse_temperature != pytest.approx(INITIAL_INVERSE_TEMPERATURE)
    printed = capsys.readouterr()
    assert "80/80" in printed.err
    assert not printed.out


def test_divergence_raises_value_error(model):
    with pytest.raises(ValueError, match="lower learning_rate"):
        clone(model).set_params(learning_rate=1e20).fit(*generate_blobs(0, 128, 6))


def test_prediction_is_independent_of_batch_and_pickling(model):
    X = generate_blobs(2, 15, 10)[0]
    expected = model.predict_proba(X)
    np.testing.assert_allclose(expected.sum(1), 1, atol=1e-5)
    np.testing.assert_allclose(model.predict_proba(X[-1:]), expected[-1:], atol=1e-5)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), expected)


def test_matcher_gradient_equals_finite_difference(model):
    X = generate_blobs(2, 4, 1)[0]
    x = model.format_.encode(X)

    @jax.jit
    @jax.value_and_grad
    def sum_first_class(x, matcher):
        return matcher.log_proba(x)[:, 0].sum()

    value, gradient = sum_first_class(x, model.matcher_)
    step = 1e-2 * np.asarray(model.matcher_.network.support_encoder.column_scales)
    finite_difference = (
        sum_first_class(x + step, model.matcher_)[0] - sum_first_class(x - step, model.matcher_)[0]
    ) / 2
    assert value == pytest.approx(model.predict_log_proba(X)[:, 0].sum(), rel=1e-4)
    np.testing.assert_allclose((gradient * step).sum(), finite_difference, rtol=0.05)


def test_image_training_lowers_loss():
    X, y = load_digits(return_X_y=True)
    images = X.reshape(-1, 8, 8)
    model = create_classifier(steps=30, shots=1).fit(images[:128], y[:128])
    assert model.loss_curve_[-5:].mean() < 0.6 * model.loss_curve_[:5].mean()
    assert model.score(images[128:256], y[128:256]) > 0.8


@pytest.mark.parametrize("shape", [(1, 1, 1), (17, 5, 3), (105, 200, 4)])
def test_conv_encoder_accepts_any_image_size(shape):
    x = np.zeros((2, *shape), np.float32)

    def embed_images():
        encoder = ConvEncoder.create(KEY, x, 7)
        return encoder(encoder.augment_rows(KEY, jnp.asarray(x)))

    assert jax.eval_shape(embed_images).shape == (2, 7)


def test_episodes_have_disjoint_sides_and_one_rotation_per_class():
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(3), [2, 3, 7]))
    x = np.zeros((12, 2, 2, 1), np.float32)
    x[:, 0, 0, 0] = 1 + np.arange(12)  # The value identifies the row, and its corner the rotation.
    episodes = ClassEpisodes.create(x, labels, ways=5, shots=2, quarter_turns=True)
    seen = set()
    sample_episode = jax.jit(lambda index: episodes.sample_episode(jax.random.fold_in(KEY, index)))
    for *sides, codes in (jax.device_get(sample_episode(index)) for index in range(30)):
        flat = np.reshape(sides, (2, 10, 4))
        rows = flat.max(2).astype(int) - 1
        classes = 4 * labels[rows] + flat.argmax(2)
        assert np.bincount(codes).tolist() == [2] * 5
        assert (classes[0] == classes[1]).all()
        assert ((classes[0] == classes[0, :, None]) == (codes == codes[:, None])).all()
        assert not set(zip(rows[0], codes, strict=True)) & set(zip(rows[1], codes, strict=True))
        seen |= set(classes[0])
    assert len(seen) == 12


def test_separate_encoders_learn_translation_from_pairs():
    english = ["red", "dog", "house", "runs", "water", "small", "tree", "eats", "night", "road"]
    russian = ["красный", "собака", "дом", "бежит", "вода", "малый", "дерево", "ест", "ночь", "путь"]
    triples = [(a, b, c) for a in range(10) for b in range(a) for c in range(b)]
    triples = np.random.default_rng(0).permutation(triples)
    sides = []
    for vocabulary in english, russian:
        texts = [" ".join(vocabulary[index] for index in triple) for triple in triples]
        sides.append(HashedNgramEncoder.fit(texts, bucket_count=512).encode(texts))
    network = Network(
        *(EmbeddingBagEncoder.create(key, x, 16) for key, x in zip(jax.random.split(KEY), sides, strict=True))
    )
    network, _ = train_network(
        network, PairEpisodes.create(sides[0][:100], sides[1][:100], 32), KEY, 300, learning_rate=0.1
    )
    scores = jax.jit(lambda n: n.embed_queries(sides[1][100:]) @ n.embed_support(sides[0][100:]).T)(network)
    assert (np.argmax(scores, 1) == np.arange(20)).mean() >= 0.9


def test_texts_are_matched_in_any_script():
    model = create_classifier(steps=0).set_params(embedding_size=64)
    model.fit(["今天下雨了", "футбольный матч", "cheese and bread"], ["weather", "sport", "food"])
    assert model.predict(["Футбольная", "明天下雨", "CHEESE"]).tolist() == ["sport", "weather", "food"]
    np.testing.assert_allclose(model.predict_proba([""]), 1 / 3, atol=1e-6)
    with pytest.raises(ValueError, match="Expected texts"):
        model.predict(np.ones((2, 3)))


def test_frame_columns_are_matched_by_name():
    X, y = generate_blobs(0, 4, 1)
    frame = pd.DataFrame(X, columns=list("abcdefghijkl"))
    model = create_classifier(steps=0, shared=False).fit(frame, y)
    assert model.feature_names_in_.tolist() == list(frame)
    assert model.predict(frame.iloc[:, ::-1]).tolist() == y.tolist()


@pytest.mark.parametrize(
    ("settings", "y", "message"),
    [
        ({}, [0, 0, 0, 0], "1 class"),
        ({}, [0, 1, None, 1], "no label .* row 2"),
        ({"ways": 1}, [0, 1, 0, 1], "ways"),
        ({"shots": 0}, [0, 1, 0, 1], "shots"),
        ({"quarter_turns": True}, [0, 1, 0, 1], "square images"),
    ],
)
def test_invalid_input_raises_value_error(settings, y, message):
    model = create_classifier(**settings)
    with pytest.raises(ValueError, match=message):
        model.fit(np.eye(4), y)
    with pytest.raises(NotFittedError):
        model.adapt(np.eye(4), y)


def test_pure_functions_are_differentiable_under_global_jax_settings(model):
    X, y = generate_blobs(2, 4, 2)
    x = model.format_.encode(X)
    compute_saliency = jax.jit(jax.grad(lambda x: model.matcher_.log_proba(x)[:, 0].sum()))
    expected = compute_saliency(x)
    with jax.enable_x64(), jax.numpy_rank_promotion("raise"):
        for dtype in np.float32, np.float64:
            np.testing.assert_allclose(compute_saliency(x.astype(dtype)), expected, rtol=1e-3, atol=1e-4)
        episodes = ClassEpisodes.create(x, y, ways=4, shots=1)
        gradient = jax.eval_shape(jax.grad(episode_loss), model.matcher_.network, episodes, KEY)
    chex.assert_trees_all_equal_shapes_and_dtypes(gradient, model.matcher_.network)


def test_loaded_classifier_predicts_the_same(model, tmp_path):
    X = generate_blobs(2, 15, 10)[0]
    model.save(tmp_path / "network.jmeta")
    loaded = jmeta.load(tmp_path / "network.jmeta")
    assert loaded.get_params() == model.get_params()
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


def test_source_matcher_stores_no_embedding_of_a_single_row(model):
    X, y = generate_blobs(1, 6, 20)
    matcher = fit_source_matcher(replace(model.matcher_.network, context=None), model.format_.encode(X[:62]), y[:62])
    assert len(matcher.keys) <= 62 // 3
    assert cdist(matcher.keys, model.transform(X)).min() > 1e-3
    assert np.mean(matcher.log_proba(model.format_.encode(X[62:])).argmax(1) == y[62:]) > 0.9


def test_metaphor_is_searched_through_network(model, tmp_path):
    X, y = generate_blobs(1, 3, 120)
    target = 7 - 3 * X[240:]
    source = jmeta.Source(X[:240], y[:240], model=model)
    metaphor = jmeta.MetaphorClassifier(source, spaces="scale", random_state=0)
    metaphor.fit(target[:9], y[:9], unlabeled=target[9:])
    assert metaphor.score(target, y[240:]) > 0.9
    assert np.mean(model.adapt(X[:240], y[:240]).predict(target) == y[240:]) < 0.7
    metaphor.save(tmp_path / "model.jmeta")
    loaded = jmeta.load(tmp_path / "model.jmeta")
    np.testing.assert_allclose(loaded.predict_proba(target), metaphor.predict_proba(target), atol=1e-6)
