"""Pretrained encoders, represented by callables and by a stand-in for sentence-transformers."""

import pickle
import sys
import types
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.base import clone

import jmeta
from experiments.data.words import generate_topics
from experiments.encoders import hash_ngrams
from jmeta.inputs import hub
from jmeta.retrieval import Retriever

CORPUS = generate_topics(200, seed=0)
TEXTS, TOPICS = CORPUS.texts["English"], CORPUS.topics
REVISION = "0123abcd" * 5


def embed_colors(images):
    """The mean of each channel in the upper and the lower half, for any size."""
    arrays = [np.asarray(image, float) for image in images]
    return [np.concatenate([half.mean((0, 1)) for half in np.array_split(array, 2)]) for array in arrays]


def generate_images(count, seed):
    rng, y = np.random.default_rng(seed), np.arange(count) % 3
    images = [rng.integers(0, 100, (*rng.integers(4, 300, 2), 3), np.uint8) for _ in y]
    return [image + np.uint8(100 * np.eye(3)[label]) for image, label in zip(images, y, strict=True)], y


@pytest.fixture(scope="module")
def source():
    return jmeta.Source(TEXTS[:120], TOPICS[:120], encoder=hash_ngrams)


@pytest.fixture(scope="module")
def model(source):
    return jmeta.MetaphorClassifier(source, random_state=0).fit(TEXTS[120:126], TOPICS[120:126])


@pytest.fixture
def library(monkeypatch):
    """Replaces the libraries, and records the options of every load. `cached` lists the models on disk."""
    state = types.SimpleNamespace(loads=[], cached=set())

    class SentenceTransformer:
        modalities = ("text",)

        def __init__(self, name, **options):
            state.loads.append({"name": name, **options})
            if options["local_files_only"] and name not in state.cached and not Path(name).is_dir():
                raise OSError("not cached")
            state.cached.add(name)

        def encode(self, texts, **options):
            return hash_ngrams(texts)

    monkeypatch.setitem(
        sys.modules, "sentence_transformers", types.SimpleNamespace(SentenceTransformer=SentenceTransformer)
    )
    monkeypatch.setattr(hub, "_fetch_revision", lambda name: REVISION)
    yield state
    hub._load_model.cache_clear()


def test_target_uses_the_source_encoder_and_the_identity(model):
    assert model.score(TEXTS[126:], TOPICS[126:]) > 0.7
    np.testing.assert_allclose(model.transform(TEXTS[126:]), hash_ngrams(TEXTS[126:]), atol=1e-5)
    assert model.explain().summary == "unchanged"
    assert pickle.loads(pickle.dumps(model)).predict(TEXTS).tolist() == model.predict(TEXTS).tolist()


def test_no_labels_are_needed(source):
    assert jmeta.MetaphorClassifier(source).fit(unlabeled=TEXTS[120:126]).score(TEXTS[126:], TOPICS[126:]) > 0.7


def test_another_target_encoder_is_aligned_by_pairs(source):
    model = jmeta.MetaphorClassifier(source, encoder=lambda texts: 5 * hash_ngrams(texts)[:, ::-1], random_state=0)
    model = clone(model).fit(pairs=(TEXTS[:100], TEXTS[:100]))
    np.testing.assert_allclose(model.transform(TEXTS[126:]), hash_ngrams(TEXTS[126:]), atol=0.01)


def test_each_row_is_encoded_once_in_batches():
    batches = []

    def record_batch(texts):
        batches.append(texts)
        return hash_ngrams(texts)

    source = jmeta.Source(TEXTS[:120], TOPICS[:120], encoder=record_batch)
    model = jmeta.MetaphorClassifier(source).fit(TEXTS[120:126], TOPICS[120:126])
    model.predict([*TEXTS, *TEXTS])
    model.explain()
    seen = [text for batch in batches for text in batch if text in TEXTS]
    assert sorted(seen) == sorted(set(TEXTS))
    assert max(map(len, batches)) == 32


def test_cache_is_not_reused_after_the_callable_changes():
    gains = [1]

    def embed_texts(texts):
        return gains[0] * hash_ngrams(texts)

    before = jmeta.Source(TEXTS[:120], TOPICS[:120], encoder=embed_texts).data.encoder
    gains[0] = 2
    after = jmeta.Source(TEXTS[:120], TOPICS[:120], encoder=embed_texts).data.encoder
    assert after.scale == pytest.approx(2 * before.scale)


@pytest.mark.parametrize("convert", [np.asarray, Image.fromarray])
def test_images_may_differ_in_size(convert, tmp_path):
    (images, y), (new_images, new_y) = generate_images(30, 0), generate_images(12, 1)
    images, new_images = (list(map(convert, part)) for part in (images, new_images))
    model = jmeta.MetaphorClassifier(jmeta.Source(images, y, encoder=embed_colors)).fit(new_images[:3], new_y[:3])
    model.save(tmp_path / "model.jmeta")
    assert jmeta.load(tmp_path / "model.jmeta", encoder=embed_colors).predict(new_images).tolist() == new_y.tolist()
    with pytest.raises(ValueError, match="but got text rows"):
        model.predict(["a text"])


def test_file_needs_the_same_callable(model, tmp_path):
    model.save(path := tmp_path / "model.jmeta")
    np.testing.assert_array_equal(
        jmeta.load(path, encoder=hash_ngrams).predict_proba(TEXTS), model.predict_proba(TEXTS)
    )
    with pytest.raises(ValueError, match="needs the encoder 'hash_ngrams'"):
        jmeta.load(path)
    with pytest.raises(ValueError, match="other vectors for the probe"):
        jmeta.load(path, encoder=lambda texts: hash_ngrams(texts)[:, ::-1])


def test_file_alone_starts_no_download(library, tmp_path):
    Retriever(encoder="owner/model").fit().save(path := tmp_path / "model.jmeta")
    library.cached.clear()
    library.loads.clear()
    with pytest.raises(ValueError, match="not in the local cache"):
        jmeta.load(path)
    hub._load_model.cache_clear()
    jmeta.load(path, encoder="owner/model")
    assert jmeta.load(path).rank([TEXTS[3]], TEXTS, top=1).indices.tolist() == [[3]]
    assert [load["local_files_only"] for load in library.loads] == [True, False, True]
    assert {(load["revision"], load["trust_remote_code"]) for load in library.loads} == {(REVISION, False)}


def test_file_alone_opens_no_directory(library, tmp_path, monkeypatch):
    (directory := tmp_path / "weights").mkdir()
    monkeypatch.chdir(tmp_path)
    Retriever(encoder=directory).fit().save("model.jmeta")
    with pytest.raises(ValueError, match="needs the encoder 'weights'"):
        jmeta.load("model.jmeta")
    assert jmeta.load("model.jmeta", encoder="weights").similarity(TEXTS[:1], TEXTS[:1]) == pytest.approx(1)
    assert all(load["local_files_only"] for load in library.loads)


@pytest.mark.parametrize(
    ("encoder", "error", "message"),
    [
        (3, TypeError, "a hub name, a directory or a callable"),
        ("no such directory", ValueError, "is neither"),
        (lambda texts: np.ones(len(texts)), ValueError, "one vector for each row"),
        (lambda texts: np.full((len(texts), 2), np.nan), ValueError, "NaN"),
    ],
)
def test_bad_encoder_is_named(encoder, error, message):
    with pytest.raises(error, match=message):
        jmeta.Source(TEXTS, TOPICS, encoder=encoder)


def test_pixel_ranges_give_the_same_rgb_image():
    pixels = np.uint8([[0, 51], [204, 255]])
    for image in (pixels, pixels / 255, pixels[..., None].astype(int), Image.fromarray(pixels).convert("P")):
        np.testing.assert_array_equal(hub.convert_to_rgb(image), np.stack([pixels] * 3, axis=2))
    with pytest.raises(ValueError, match="floats from 0 to 1"):
        hub.convert_to_rgb(pixels.astype(float))
