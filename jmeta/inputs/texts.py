"""Input encoders for texts: TF-IDF over words, or over hashed character n-grams."""

__lazy_modules__ = ["scipy.sparse", "sklearn.feature_extraction.text", "sklearn.preprocessing"]

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize

from jmeta.arrays import normalize_rows
from jmeta.features.tables import TableFeatures
from jmeta.inputs.base import InputEncoder
from jmeta.inputs.rows import as_rows
from jmeta.text.lexicon import Lexicon
from jmeta.text.tokens import count_words, hash_text_ngrams

MAX_VOCABULARY_SIZE = 8192
WIDTH_MULTIPLE = 1024  # Rows are padded to few distinct widths, so that compiled code is shared.
DEFAULT_BUCKET_COUNT = 1 << 14
MAX_ENCODED_VALUES = 1 << 29  # Encoded rows are dense, and this many values fill 2 GiB.


def as_texts(X: Any, name: str = "X") -> np.ndarray:
    """Return `as_rows(X, name)`, or raise ValueError if `X` is not a sequence of strings."""
    if isinstance(X, str) or len((rows := as_rows(X, name)).shape) != 1:
        raise ValueError(f"Expected texts: {name} must be a list with one string for each row.")
    return rows


def read_text_pairs(
    pairs: Any, names: tuple[str, str] = ("The target side of pairs", "The source side of pairs")
) -> tuple[np.ndarray, np.ndarray]:
    """Validate `(target_texts, source_texts)`, and return both sides as arrays. Error messages use `names`."""
    if not (isinstance(pairs, tuple | list) and len(pairs) == 2):
        raise TypeError("pairs must be (target_texts, source_texts): two lists, of words or of sentences.")
    target_texts, source_texts = map(as_texts, pairs, names)
    if len(target_texts) != len(source_texts):
        raise ValueError(
            f"{names[0]} has {len(target_texts):,} texts, but there are {len(source_texts):,} translations."
        )
    return target_texts, source_texts


def get_padded_width(word_count: int) -> int:
    """Round `word_count` up to a multiple of `WIDTH_MULTIPLE`."""
    return math.ceil(word_count / WIDTH_MULTIPLE) * WIDTH_MULTIPLE


@dataclass(frozen=True, eq=False)
class BagOfWordsEncoder(InputEncoder):
    """Encodes texts as unit TF-IDF rows, with the square root of each word's count as its term frequency.

    Attributes:
        lexicon: The word of each column.
        idf: The inverse document frequency of each word.
        width: The column count, which includes zero padding after the last word.
        min_relative_frequency: `restore` omits words at or below this fraction of a row's largest term frequency.
    """

    kind: ClassVar[str] = "text"
    lexicon: Lexicon
    idf: np.ndarray
    width: int
    min_relative_frequency: float = 0.2

    @classmethod
    def fit(cls, *parts: Any, max_vocabulary_size: int = MAX_VOCABULARY_SIZE) -> Self:
        """Learn the vocabulary and its inverse document frequencies.

        Args:
            *parts: Sequences of texts, such as the labeled and the unlabeled ones.
            max_vocabulary_size: How many of the most frequent words are kept.

        Raises:
            ValueError: If the texts contain no word.
        """
        words, counts = count_words(chain.from_iterable(map(as_texts, parts)))
        if not len(words):
            raise ValueError("The texts hold no words.")
        words = words[:max_vocabulary_size]
        idf = _fit_idf(counts)[: len(words)]
        # Ties are sorted alphabetically. In order of occurrence, a saved vocabulary's rare words would spell out texts.
        order = np.lexsort((words, idf))
        return cls(Lexicon(words[order]), idf[order], get_padded_width(len(words)))

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.width,)

    @property
    def feature_family(self) -> TableFeatures:
        return TableFeatures(None)

    def encode(self, rows: Any) -> np.ndarray:
        """Return TF-IDF rows. An unknown word counts towards the known words with the most similar spelling."""
        words, counts = count_words(as_texts(rows))
        queries = Lexicon(words)
        frequencies = counts.sqrt()
        is_unknown = self.lexicon.find_indices(queries) < 0
        approximate = frequencies[:, is_unknown] @ self.lexicon.match_approximate(Lexicon(words[is_unknown]))
        return self.apply_idf(frequencies @ self.lexicon.match_exact(queries) + approximate)

    def apply_idf(self, frequencies: csr_array) -> np.ndarray:
        """Turn term frequencies into padded unit rows. A text with no known word becomes a row of zeros."""
        x = np.zeros((frequencies.shape[0], self.width), np.float32)
        x[:, : len(self.lexicon)] = (frequencies * self.idf).toarray()
        return normalize_rows(x)

    def decode(self, canonical: np.ndarray) -> np.ndarray:
        """Return the term frequencies of encoded rows, each up to a positive factor."""
        return np.asarray(canonical)[:, : len(self.lexicon)] / self.idf

    def restore(self, canonical: np.ndarray) -> np.ndarray:
        """Return a string for each encoded row, with its words by decreasing term frequency."""
        return np.array([self._join_words(frequencies) for frequencies in self.decode(canonical)], object)

    def _join_words(self, frequencies: np.ndarray) -> str:
        indices = np.flatnonzero(frequencies > self.min_relative_frequency * frequencies.max(initial=0))
        return " ".join(self.lexicon.words[indices[np.argsort(-frequencies[indices], kind="stable")]])


@dataclass(frozen=True, eq=False)
class HashedNgramEncoder(InputEncoder):
    """Encodes texts as unit TF-IDF rows of hashed character n-grams, with log(1 + count) as the term frequency.

    Attributes:
        idf: The inverse document frequency of each hash bucket.
    """

    kind: ClassVar[str] = "text"
    idf: np.ndarray

    @classmethod
    def fit(cls, *parts: Iterable[str], bucket_count: int = DEFAULT_BUCKET_COUNT) -> Self:
        """Learn the inverse document frequencies of `bucket_count` buckets from the texts in all `parts`."""
        return cls(_fit_idf(hash_text_ngrams(chain.from_iterable(parts), bucket_count)))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.idf.shape

    @property
    def feature_family(self) -> TableFeatures:
        return TableFeatures(None)

    def encode(self, rows: Any) -> np.ndarray:
        """Return TF-IDF rows. A text with no words becomes a row of zeros."""
        max_row_count = MAX_ENCODED_VALUES // len(self.idf)
        if len(rows) > max_row_count:
            raise ValueError(f"At most {max_row_count:,} texts can be encoded at once, but there are {len(rows):,}.")
        weighted = hash_text_ngrams(as_texts(rows), len(self.idf)).log1p() * self.idf
        return normalize(weighted).toarray()

    def decode(self, canonical: np.ndarray) -> np.ndarray:
        """Return the term frequencies of the buckets, each row up to a positive factor."""
        return np.asarray(canonical) / self.idf


def _fit_idf(counts: csr_array) -> np.ndarray:
    return TfidfTransformer().fit(counts).idf_.astype(np.float32)
