"""Dictionary look-up for target texts. Pairs are consumed by word alignment here, so their number is not limited."""

__lazy_modules__ = ["scipy.sparse"]

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array, vstack

from jmeta.inputs.base import InputEncoder
from jmeta.inputs.texts import BagOfWordsEncoder, as_texts, get_padded_width, read_text_pairs
from jmeta.text.alignment import WordAlignment, align_words
from jmeta.text.lexicon import Lexicon
from jmeta.text.sparse import SparseMatrix, normalize_counts
from jmeta.text.tokens import count_words

MAX_TARGET_VOCABULARY_SIZE = 1024
TRANSLATION_PSEUDOCOUNT = 0.3  # In pairs. A translation with less evidence than this gets a small weight.
PSEUDO_LABELED_PAIR_COUNT = 32  # Pairs that replace labeled rows when there are none.


@dataclass(frozen=True, eq=False, kw_only=True)
class TranslationEncoder(BagOfWordsEncoder):
    """Encodes a target text as its own bag of words, followed by the bag of its word-by-word translation.

    The row width does not depend on the size of the dictionary. The inherited attributes describe the first bag.

    Attributes:
        source_encoder: The encoder of the second bag, over the words of all sources.
        headwords: The target words of the pairs, followed by the source words, which translate to themselves.
        translations: The weight of each word of `source_encoder` (columns) for each headword (rows).
        paired_word_count: How many of the headwords come from the pairs.
    """

    source_encoder: BagOfWordsEncoder
    headwords: Lexicon
    translations: SparseMatrix
    paired_word_count: int

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.width + self.source_encoder.width,)

    def translate_words(self, words: Lexicon) -> csr_array:
        """Return the weight of each word of `source_encoder` (columns) for each of `words` (rows)."""
        return self.headwords.match_approximate(words) @ self.translations.to_csr()

    def encode(self, rows: Any) -> np.ndarray:
        """Return both bags, each of unit norm. Longer words weigh more, because they are rarer or are compounds."""
        words, counts = count_words(as_texts(rows))
        queries = Lexicon(words)
        frequencies = counts.sqrt() * np.array([len(word) for word in words])
        target_bags = self.apply_idf(frequencies @ self.lexicon.match_approximate(queries))
        source_bags = self.source_encoder.apply_idf(frequencies @ self.translate_words(queries))
        return np.hstack([target_bags, source_bags])

    def find_source_columns(self, source: BagOfWordsEncoder) -> np.ndarray:
        """Return, for each column of one `source`, the column here that has its word, or -1 for padding."""
        indices = np.full(source.shape, -1, np.int32)
        indices[: len(source.lexicon)] = self.width + self.source_encoder.lexicon.find_indices(source.lexicon)
        return indices


def fit_translation_encoder(
    *parts: Any, source_encoders: Sequence[BagOfWordsEncoder], alignment: WordAlignment | None
) -> TranslationEncoder:
    """Build the dictionary and learn the target's vocabulary.

    Args:
        *parts: Sequences of target texts.
        source_encoders: The encoder of each source.
        alignment: The word alignment of the pairs. With None, words are matched by spelling alone.
    """
    source_encoder = _merge_encoders(source_encoders)
    headwords = source_encoder.lexicon
    translations = headwords.match_exact(headwords)
    if alignment is not None:
        probabilities = normalize_counts(alignment.counts.to_csr(), TRANSLATION_PSEUDOCOUNT)
        paired_translations = probabilities @ source_encoder.lexicon.match_approximate(alignment.source)
        is_unpaired = alignment.target.find_indices(headwords) < 0
        headwords = Lexicon(np.concatenate([alignment.target.words, headwords.words[is_unpaired]]))
        translations = vstack([paired_translations, translations[is_unpaired]], format="csr")
    target_encoder = BagOfWordsEncoder.fit(*parts, max_vocabulary_size=MAX_TARGET_VOCABULARY_SIZE)
    return TranslationEncoder(
        target_encoder.lexicon,
        target_encoder.idf,
        target_encoder.width,
        source_encoder=source_encoder,
        headwords=headwords,
        translations=SparseMatrix.from_csr(translations),
        paired_word_count=0 if alignment is None else len(alignment.target),
    )


def prepare_translation(
    rows: Any, pairs: Any, source_encoders: Sequence[InputEncoder], has_labels: bool
) -> tuple[Callable[..., TranslationEncoder] | None, Any]:
    """Align the pairs of a text target, and return the function that fits its encoder.

    Args:
        rows: Target rows from `as_rows`, or None if the user gave only pairs.
        pairs: The user's `pairs` argument, or None.
        source_encoders: The encoder of each source, of any kind.
        has_labels: Whether any target row is labeled.

    Returns:
        `fit_encoder(*parts)`, or None if the target is not text, and the pairs that remain for the loss.

    Raises:
        ValueError: If only one of the two sides is text.
    """
    text_encoders = [encoder for encoder in source_encoders if isinstance(encoder, BagOfWordsEncoder)]
    is_text = bool(text_encoders) if rows is None else len(rows.shape) == 1
    if is_text and not text_encoders:
        raise ValueError("X is a list of texts, so it needs a source of texts.")
    if not is_text:
        if len(text_encoders) == len(source_encoders):
            raise ValueError("The source is texts, so X must be too: a list with one string for each row.")
        return None, pairs
    fit_encoder = partial(fit_translation_encoder, source_encoders=text_encoders)
    if pairs is None:
        return partial(fit_encoder, alignment=None), None
    target_texts, source_texts = read_text_pairs(pairs)
    fit_encoder = partial(fit_encoder, alignment=align_words(target_texts, source_texts))
    if has_labels:
        return fit_encoder, None
    # The source model labels the longest pairs, which then rank the sources and give the explanation its estimates.
    longest = np.argsort([-len(text) for text in source_texts], kind="stable")[:PSEUDO_LABELED_PAIR_COUNT]
    return fit_encoder, (target_texts[longest], source_texts[longest])


def _merge_encoders(encoders: Sequence[BagOfWordsEncoder]) -> BagOfWordsEncoder:
    """Return an encoder over the union of the vocabularies. A shared word takes its last encoder's IDF."""
    idf = {word: value for encoder in encoders for word, value in zip(encoder.lexicon.words, encoder.idf, strict=True)}
    lexicon = Lexicon(np.array(list(idf), object))
    return BagOfWordsEncoder(lexicon, np.array(list(idf.values())), get_padded_width(len(lexicon)))
