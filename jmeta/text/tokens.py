"""Word tokens and hashed character n-grams of texts in any script."""

__lazy_modules__ = ["anyascii", "regex", "scipy.sparse", "sklearn.feature_extraction.text"]

import unicodedata
from collections import Counter
from collections.abc import Iterable
from itertools import chain

import numpy as np
import regex
from anyascii import anyascii
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import HashingVectorizer

# Model files store this string in place of the procedures in this module. Any change to their output needs a new one.
TOKENIZER_VERSION = "unicode-words-1"
NGRAM_RANGE = (3, 5)
SPELLING_BUCKET_COUNT = 1 << 20

# Chinese, Japanese, and the scripts of South-East Asia (such as Thai, Lao, Khmer and Burmese).
_UNSPACED_SCRIPTS = r"[\p{Ideographic}\p{Hiragana}\p{Katakana}ー々\p{Line_Break=Complex_Context}]"
_WORD_PATTERN = (
    rf"(?V1)[{_UNSPACED_SCRIPTS}\p{{Extended_Pictographic}}]\p{{M}}*|[[\p{{L}}\p{{N}}\p{{M}}]--{_UNSPACED_SCRIPTS}]+"
)
# Soft hyphens, joiners and similar code points do not split a word. The zero-width space does.
_IGNORABLE_PATTERN = r"(?V1)[\p{Default_Ignorable_Code_Point}--\u200b]"


def tokenize_text(text: str) -> list[str]:
    """Split `text` into NFKC-normalized, case-folded words that keep their combining marks.

    An emoji is a word, and so is each character of a script that is written without spaces.

    >>> tokenize_text("Die STRASSE, die Straße! 東京")
    ['die', 'strasse', 'die', 'strasse', '東', '京']
    """
    folded = unicodedata.normalize("NFKC", regex.sub(_IGNORABLE_PATTERN, "", text)).casefold()
    return regex.findall(_WORD_PATTERN, unicodedata.normalize("NFKC", folded))  # Case folding can decompose.


def count_words(texts: Iterable[str]) -> tuple[np.ndarray, csr_array]:
    """Build the document-term matrix of `texts`.

    Returns:
        The distinct words by decreasing document frequency, and their counts with a row for each text. Unlike in
        scikit-learn's `CountVectorizer`, a row's entries are stored in order of first occurrence in its text, which
        word alignment uses as their positions.
    """
    counters = [Counter(tokenize_text(text)) for text in texts]
    words = [word for word, _ in Counter(chain.from_iterable(counters)).most_common()]
    word_indices = {word: index for index, word in enumerate(words)}
    indices = np.array([word_indices[word] for word in chain.from_iterable(counters)], np.int32)
    counts = np.fromiter(chain.from_iterable(counter.values() for counter in counters), np.float32)
    indptr = np.cumsum([0, *map(len, counters)])
    return np.array(words, object), csr_array((counts, indices, indptr), (len(counters), len(words)))


def hash_text_ngrams(texts: Iterable[str], bucket_count: int) -> csr_array:
    """Count each text's character n-grams in `bucket_count` MurmurHash3 buckets.

    The n-grams are taken from the tokens joined by spaces, so they also span neighboring words.
    """
    vectorizer = HashingVectorizer(
        preprocessor=lambda text: f" {' '.join(tokenize_text(text))} ",
        analyzer="char",
        ngram_range=NGRAM_RANGE,
        n_features=bucket_count,
        alternate_sign=False,
        norm=None,
        dtype=np.float32,
    )
    return csr_array(vectorizer.transform(texts))


def hash_word_ngrams(words: Iterable[str]) -> csr_array:
    """Return a unit row for each word that marks the character n-grams of its Latin transliteration."""
    vectorizer = HashingVectorizer(
        preprocessor=_transliterate_word,
        analyzer="char_wb",
        ngram_range=NGRAM_RANGE,
        n_features=SPELLING_BUCKET_COUNT,
        binary=True,
        alternate_sign=False,
        dtype=np.float32,
    )
    return csr_array(vectorizer.transform([*words, ""]))[:-1]  # HashingVectorizer rejects an empty list.


def _transliterate_word(word: str) -> str:
    """A single character is not transliterated, because hundreds of Chinese characters share a reading."""
    if len(word) == 1:
        return word
    return anyascii(word).lower().replace("'", "") or word
