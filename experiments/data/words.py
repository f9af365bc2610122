"""Parallel texts: SIB-200 (Adelani et al. 2023), Multi30k (Elliott et al. 2016), and Glavaš et al.'s word list."""

import gzip
from pathlib import Path
from typing import NamedTuple

import numpy as np

SIB_LANGUAGES = {"English": "eng_Latn", "German": "deu_Latn", "Spanish": "spa_Latn", "Russian": "rus_Cyrl"}
SYNTHETIC_ALPHABETS = {"English": "abdeilmnorstu", "Synthetic": "βγδεζηθκλμξπω"}
WORD_LENGTH = 6
SENTENCE_LENGTH = 6
TOPIC_WORD_ODDS = 8  # How much more often a synthetic sentence draws a word of its own topic.


class Corpus(NamedTuple):
    """Parallel sentences: `texts[language][i]` has the same meaning in every language, and the topic `topics[i]`."""

    texts: dict[str, np.ndarray]
    topics: np.ndarray


def read_topics(data: Path, split: str) -> Corpus:
    """Read SIB-200's "train", "dev" or "test" sentences."""
    directory = data / "words" / "sib200"
    tables = {name: _read_tsv(directory / code / f"{split}.tsv")[1:] for name, code in SIB_LANGUAGES.items()}
    return Corpus({name: table[:, 2] for name, table in tables.items()}, tables["English"][:, 1].astype(str))


def read_word_list(data: Path) -> tuple[np.ndarray, np.ndarray]:
    """Read the German machine translations of 5,000 frequent English words, and those words."""
    english, german = _read_tsv(data / "words" / "xling" / "yacle.train.freq.5k.en-de.tsv").T
    return german, english


def read_captions(data: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    """Read Multi30k's "train", "val" or "test_2016_flickr" captions, in German and in English."""
    paths = (data / "words" / "multi30k" / f"{split}.{language}.gz" for language in ("de", "en"))
    german, english = (np.array(_split_lines(gzip.decompress(path.read_bytes())), object) for path in paths)
    return german, english


def generate_topics(count: int, seed: int, topic_count: int = 3, vocabulary_size: int = 90) -> Corpus:
    """Generate `count` sentences in two random languages. The vocabularies do not depend on `seed`."""
    vocabulary_rng = np.random.default_rng(0)
    topics = np.arange(count) % topic_count
    odds = np.where(np.arange(vocabulary_size) % topic_count == topics[:, None], TOPIC_WORD_ODDS, 1)
    sentences = np.argsort(np.random.default_rng(seed).exponential(size=odds.shape) / odds)[:, :SENTENCE_LENGTH]
    texts = {}
    for name, alphabet in SYNTHETIC_ALPHABETS.items():
        letters = vocabulary_rng.choice(list(alphabet), (vocabulary_size, WORD_LENGTH))
        words = np.array(["".join(word) for word in letters])
        texts[name] = np.array([" ".join(sentence) for sentence in words[sentences]], object)
    return Corpus(texts, topics)


def _read_tsv(path: Path) -> np.ndarray:
    return np.array([line.split("\t") for line in _split_lines(path.read_bytes())], object)


def _split_lines(content: bytes) -> list[str]:
    return [line.decode() for line in content.splitlines()]
