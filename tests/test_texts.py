"""Tokenization, alignment and dictionary metaphors, on synthetic languages whose true dictionary is known."""

import subprocess
import sys

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import normalize
from sklearn.utils import murmurhash3_32

import jmeta
from experiments.data.words import generate_topics
from jmeta.inputs.texts import BagOfWordsEncoder, HashedNgramEncoder
from jmeta.serialization import load_record, save_record
from jmeta.text import alignment
from jmeta.text.lexicon import Lexicon
from jmeta.text.tokens import TOKENIZER_VERSION, count_words, hash_text_ngrams, hash_word_ngrams, tokenize_text
from jmeta.text.translation import fit_translation_encoder

TRAIN = generate_topics(120, 0)
FEW_SHOT = generate_topics(6, 1)
TEST = generate_topics(90, 2)
SOURCE_TEXTS = TRAIN.texts["English"]
TARGET_TEXTS = TRAIN.texts["Synthetic"]
DICTIONARY = dict(zip(" ".join(TARGET_TEXTS).split(), " ".join(SOURCE_TEXTS).split(), strict=True))
WORD_LIST = (list(DICTIONARY), list(DICTIONARY.values()))
LABELED = (FEW_SHOT.texts["Synthetic"], FEW_SHOT.topics)
HELD_OUT = (TEST.texts["Synthetic"], TEST.topics)


@pytest.fixture(scope="module")
def source():
    return jmeta.Source(SOURCE_TEXTS, TRAIN.topics)


@pytest.fixture(scope="module")
def model(source):
    """The word list is padded far beyond the limit on a table's pairs."""
    padding = [f"w{number}" for number in range(3000)]
    return jmeta.MetaphorClassifier(source, random_state=0).fit(*LABELED, pairs=[side + padding for side in WORD_LIST])


def create_untuned_classifier(source):
    return jmeta.MetaphorClassifier(source, spaces="dictionary", steps=0)


def convert_to_cyrillic(texts):
    """Transliterate, and add a suffix to all words but the last."""
    return [text.translate(str.maketrans("abdeilmnorstu", "абдеилмнорсту")).replace(" ", "ов ") for text in texts]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Straße, STRASSE!", ["strasse", "strasse"]),
        ("cafe\u0301 ＣＡＦÉ", ["café", "café"]),
        ("l'été 3.5kg_x", ["l", "été", "3", "5kg", "x"]),
        ("हिन्दी भाषा", ["हिन्दी", "भाषा"]),
        ("東京タワーtower", ["東", "京", "タ", "ワ", "ー", "tower"]),
        ("ที่นี่", ["ที่", "นี่"]),
        ("co\u00adop\u200bshop 🧀", ["coop", "shop", "🧀"]),
        (" ... ", []),
    ],
)
def test_tokenizer_matches_golden_tokens(text, expected):
    """If this or the next two tests must change, so must the version: saved models depend on these outputs."""
    assert TOKENIZER_VERSION == "unicode-words-1"
    assert tokenize_text(text) == expected


def test_text_ngrams_match_golden_buckets():
    expected = np.bincount([abs(murmurhash3_32(ngram)) % 64 for ngram in (" да", "да ", " да ")], minlength=64)
    np.testing.assert_array_equal(hash_text_ngrams(["Да!"], 64).toarray()[0], expected)


@pytest.mark.parametrize(
    ("word", "ngrams"),
    [("да", [" da", "da ", " da "]), ("ть", [" t "]), ("βε", [" ve", "ve ", " ve "]), ("東", [" 東 "])],
)
def test_word_ngrams_match_golden_buckets(word, ngrams):
    assert set(hash_word_ngrams([word]).indices) == {abs(murmurhash3_32(ngram)) % 2**20 for ngram in ngrams}


@pytest.mark.parametrize("encoder_type", [BagOfWordsEncoder, HashedNgramEncoder])
def test_file_of_another_tokenizer_version_is_rejected(encoder_type, tmp_path, monkeypatch):
    save_record(tmp_path / "encoder.jmeta", encoder_type.fit(["one two"]))
    monkeypatch.setattr("jmeta.text.tokens.TOKENIZER_VERSION", "other")
    with pytest.raises(ValueError, match=TOKENIZER_VERSION):
        load_record(tmp_path / "encoder.jmeta")


def test_tokenizer_imports_neither_jax_nor_sklearn():
    code = "import sys, jmeta.text.tokens as t; t.tokenize_text('a'); assert not {'jax', 'sklearn'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_bag_of_words_equals_tf_idf_formula():
    texts = ["red red red red apple", "green apple", "red wine"]
    encoder = BagOfWordsEncoder.fit(texts)
    counts = CountVectorizer(vocabulary=encoder.lexicon.words).transform(texts).toarray()
    expected = normalize(np.sqrt(counts) * (1 + np.log(4 / (1 + (counts > 0).sum(0)))))
    np.testing.assert_allclose(encoder.encode(texts)[:, :4], expected, rtol=1e-5)


def test_vocabulary_order_does_not_reveal_word_order():
    texts = ["zoe owes mark nine euros", "nothing was paid"]
    reversed_texts = [" ".join(reversed(text.split())) for text in reversed(texts)]
    vocabularies = [BagOfWordsEncoder.fit(part).lexicon.words.tolist() for part in (texts, reversed_texts)]
    assert vocabularies[0] == vocabularies[1]


def test_ngram_encoder_rejects_too_many_texts():
    with pytest.raises(ValueError, match="At most 32,768 texts"):
        HashedNgramEncoder.fit(["a"]).encode(["a"] * 40_000)


@given(st.lists(st.text(max_size=12), max_size=6))
def test_known_word_has_total_match_weight_one(texts):
    lexicon = Lexicon(count_words(texts)[0])
    np.testing.assert_allclose(lexicon.match_approximate(lexicon).sum(1), 1, atol=1e-5)


def test_alignment_needs_neither_spaces_nor_word_order():
    ideographs = {word: chr(0x4E00 + index) for index, word in enumerate(DICTIONARY.values())}
    reversed_texts = ["".join(ideographs[word] for word in reversed(text.split())) for text in SOURCE_TEXTS]
    target, source, counts = alignment.align_words(reversed_texts, SOURCE_TEXTS)
    translations = dict(zip(target.words, source.words[counts.to_csr().argmax(1)], strict=True))
    assert np.mean([translations[ideograph] == word for word, ideograph in ideographs.items()]) >= 0.9


def test_alignment_keeps_shortest_pairs_over_link_limit(monkeypatch, caplog):
    monkeypatch.setattr(alignment, "MAX_LINKS", 5)
    target, _, counts = alignment.align_words(["a b c", "d", "e f"], ["g h i", "j", "k l"])
    assert set(target.words[counts.to_csr().sum(1) > 0]) == {"d", "e", "f"}
    assert "shortest 2 of the 3" in caplog.text


def test_translation_uses_each_source_vocabulary():
    numbers = BagOfWordsEncoder.fit(["one two", "four five"])
    english = BagOfWordsEncoder.fit(SOURCE_TEXTS)
    encoder = fit_translation_encoder(
        LABELED[0], source_encoders=[numbers, english], alignment=alignment.align_words(*WORD_LIST)
    )
    x = encoder.encode([WORD_LIST[0][0], "four"])
    assert english.restore(x[:1, encoder.find_source_columns(english)])[0].split()[0] == WORD_LIST[1][0]
    assert numbers.restore(x[1:, encoder.find_source_columns(numbers)]).tolist() == ["four"]


def test_word_list_beats_target_only_model(model):
    corpus = generate_topics(600, 2)
    accuracy = model.score(corpus.texts["Synthetic"], corpus.topics)
    assert accuracy >= 0.9
    assert accuracy >= model.without_metaphor().score(corpus.texts["Synthetic"], corpus.topics) + 0.1


def test_transform_returns_source_words(model):
    for translation, expected in zip(model.transform(HELD_OUT[0][:10]), TEST.texts["English"][:10], strict=True):
        assert set(expected.split()) <= set(translation.split())
        assert len(translation.split()) <= 9


@pytest.mark.parametrize("suffix", ["", "ς"])
def test_words_absent_from_labeled_texts_are_translated(model, suffix):
    words = [word for word in DICTIONARY if word not in " ".join(LABELED[0])][:12]
    translations = model.transform([word + suffix for word in words])
    assert [translation.split()[0] for translation in translations] == [DICTIONARY[word] for word in words]


def test_explanation_lists_true_pairs(model):
    explanation = model.explain()
    assert explanation.space == "dictionary"
    assert explanation.helps
    assert len(explanation.facts) >= 20
    assert all(DICTIONARY[pair["target"]] == pair["source"] for pair in explanation.facts[:20])
    assert f"{explanation.facts[0]['target']} ↔ {explanation.facts[0]['source']}" in str(explanation)


def test_loaded_model_predicts_the_same(model, tmp_path):
    model.save(tmp_path / "model.jmeta")
    loaded = jmeta.load(tmp_path / "model.jmeta")
    texts = [*HELD_OUT[0], "", "東京 🧀"]
    np.testing.assert_allclose(loaded.predict_proba(texts), model.predict_proba(texts), atol=1e-6)
    assert loaded.transform(texts).tolist() == model.transform(texts).tolist()


def test_fit_ignores_global_jax_settings(model):
    with jax.enable_x64(), jax.numpy_rank_promotion("raise"):
        source = jmeta.Source(SOURCE_TEXTS, TRAIN.topics)
        predictions = (
            jmeta.MetaphorClassifier(source, random_state=0).fit(*LABELED, pairs=WORD_LIST).predict(HELD_OUT[0])
        )
    assert np.mean(predictions == model.predict(HELD_OUT[0])) > 0.97


def test_sentence_pairs_need_no_labels(source):
    pairs = generate_topics(1500, 3).texts
    model = jmeta.MetaphorClassifier(source, random_state=0).fit(pairs=(pairs["Synthetic"], pairs["English"]))
    assert model.score(*HELD_OUT) >= 0.9
    assert model.explain().error is None  # The dictionary is fitted to every pair, so none can be held out.


def test_spelling_matches_across_scripts(source):
    model = create_untuned_classifier(source).fit(convert_to_cyrillic(FEW_SHOT.texts["English"]), FEW_SHOT.topics)
    assert model.score(convert_to_cyrillic(TEST.texts["English"]), TEST.topics) >= 0.85


def test_spelling_needs_neither_labels_nor_pairs(source):
    texts = convert_to_cyrillic(TEST.texts["English"])
    model = jmeta.MetaphorClassifier(source, random_state=0).fit(unlabeled=texts[:30])
    assert model.score(texts[30:], TEST.topics[30:]) >= 0.85


def test_search_learns_words_without_dictionary_entries(source):
    labeled = (TARGET_TEXTS[:30], TRAIN.topics[:30])
    model = create_untuned_classifier(source)
    assert model.fit(*labeled).score(*HELD_OUT) < 0.55
    assert model.set_params(steps=24).fit(*labeled, unlabeled=TARGET_TEXTS[30:]).score(*HELD_OUT) > 0.75


def test_tiny_source_links_words_to_the_correct_class():
    texts = ["cheese and bread", "wine with cheese", "the dog barks", "a cat and a dog"]
    model = jmeta.MetaphorClassifier(jmeta.Source(texts, [0, 0, 1, 1]), random_state=0).fit(["queso", "perro"], [0, 1])
    assert set(model.explain().details) == {"queso ↔ cheese", "perro ↔ dog"}


def test_user_pipeline_receives_translations():
    pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(SOURCE_TEXTS, TRAIN.topics)
    source = jmeta.Source(SOURCE_TEXTS, TRAIN.topics, model=pipeline)
    model = create_untuned_classifier(source).fit(*LABELED, pairs=WORD_LIST)
    expected = pipeline.predict_proba(model.transform(HELD_OUT[0]))
    np.testing.assert_allclose(model.predict_proba(HELD_OUT[0]), expected, atol=1e-6)
    assert model.score(*HELD_OUT) >= 0.9


def test_random_labels_give_chance_level_source_error():
    """N-grams are scaled by the labels, so the error would be too low if that scaling saw the held-out fold."""
    labels = np.random.default_rng(0).permutation(TRAIN.topics)
    texts = [f"{text} {chr(0x4E00 + index)}" for index, text in enumerate(SOURCE_TEXTS)]
    assert jmeta.Source(texts, labels).of_classes.error > 0.55


def test_regressor_learns_word_values():
    word_values = dict(zip(DICTIONARY.values(), np.random.default_rng(0).normal(size=len(DICTIONARY)), strict=True))

    def compute_values(texts):
        return np.array([sum(word_values[word] for word in text.split()) for text in texts])

    source = jmeta.Source(SOURCE_TEXTS, compute_values(SOURCE_TEXTS))
    model = jmeta.MetaphorRegressor(source, spaces="dictionary").fit(pairs=WORD_LIST)
    assert model.score(HELD_OUT[0], compute_values(TEST.texts["English"])) > 0.5


@pytest.mark.parametrize(
    ("X", "pairs", "settings", "message"),
    [
        (np.eye(6), None, {}, "The source is texts"),
        (LABELED[0], (["a", "b"], ["c"]), {}, "2 texts, but there are 1"),
        (LABELED[0], (np.eye(2), ["c", "d"]), {}, "Expected texts"),
        (LABELED[0], (["?"], ["c"]), {}, "No pair has words"),
        (["?"] * 6, None, {}, "hold no words"),
        (LABELED[0], None, {"spaces": "linear"}, "'linear' does not suit"),
    ],
)
def test_invalid_input_raises_value_error(source, X, pairs, settings, message):
    with pytest.raises(ValueError, match=message):
        jmeta.MetaphorClassifier(source, **settings).fit(X, FEW_SHOT.topics, pairs=pairs)
