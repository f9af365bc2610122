"""Similarity between the names of columns, and between the names of levels."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from anyascii import anyascii
from rapidfuzz import distance, process

from jmeta.columns.units import split_unit

# Names that a program generates. They identify a position, not a quantity.
GENERATED_NAME = re.compile(r"([a-z]|col|column|field|var|variable|feature|feat|attr|attribute|unnamed|)( \d+)+")
STOP_WORDS = frozenset({"of", "the", "in", "is", "has", "per", "field", "col", "column", "var"})
SYNONYMS = (
    ("sex", "gender"),
    ("count", "number", "num", "n", "cnt", "qty", "quantity"),
    ("weight", "mass", "wt"),
    ("price", "cost"),
    ("income", "salary", "earnings", "wage"),
    ("type", "kind", "category"),
    ("mean", "average", "avg"),
    ("job", "occupation", "profession"),
)
TRUE_WORDS = frozenset({"true", "t", "yes", "y", "positive", "pos", "present", "ja", "oui", "si"})
FALSE_WORDS = frozenset({"false", "f", "no", "n", "negative", "neg", "absent", "nein", "non"})

# Similarities of two words, from 0 to 1.
PREFIX_SIMILARITY = 0.9
SYNONYM_SIMILARITY = 0.85
CONTRACTION_SIMILARITY = 0.75  # The letters of one word occur in order in the other, from the same first letter.
INITIAL_SIMILARITY = 0.45
SUBSTRING_SIMILARITY = 0.6
MIN_SPELLING_SIMILARITY = 0.72
MIN_ABBREVIATION_LENGTH = 3

# Log odds in favor of mapping one level to another.
EQUAL_WORD_BONUS = 20.0
EQUAL_CODE_BONUS = 3.0  # Codes, unlike words, are reused with other meanings.
SIMILAR_WORD_BONUS = 8.0
TRUTH_VALUE_BONUS = 5.0


class NameSimilarity(NamedTuple):
    """(target, source) comparisons of column names.

    Attributes:
        similarity: From 0 to 1. It is 0 for generated names.
        is_same: Whether the names are equal apart from style and units, and neither equals a third name.
        is_same_generated: Whether the names are the same generated name.
    """

    similarity: np.ndarray
    is_same: np.ndarray
    is_same_generated: np.ndarray


@lru_cache(maxsize=4096)
def split_words(name: str) -> tuple[str, ...]:
    """Return the lower-case ASCII words and numbers of `name`, which may be in camel case."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", anyascii(name))
    return tuple(re.findall(r"[a-z]+|\d+", spaced.lower()))


def compare_column_names(target_names: Sequence[str], source_names: Sequence[str]) -> NameSimilarity:
    """Compare every target name with every source name."""
    sides = (target_names, source_names)
    full_words = [[split_words(name) for name in names] for names in sides]
    is_generated = [
        np.array([bool(GENERATED_NAME.fullmatch(" ".join(words))) for words in side]) for side in full_words
    ]
    is_descriptive = np.outer(~is_generated[0], ~is_generated[1])
    is_equal = _compare_keys(*([name.strip().casefold() for name in names] for names in sides))
    is_same = _keep_unique(is_equal)
    is_same_generated = is_same & ~is_descriptive
    if not is_descriptive.any():
        return NameSimilarity(np.zeros(is_same.shape), is_same & is_descriptive, is_same_generated)

    stems = [[split_words(split_unit(name)[0]) for name in names] for names in sides]
    # Brackets that hold no unit qualify a name: "pressure (inlet)" may be "pressure", but is not "pressure (outlet)".
    target_qualified, source_qualified = ([_has_qualifier(name) for name in names] for names in sides)
    are_qualified = np.outer(target_qualified, source_qualified)
    for (target_words, source_words), is_excluded in ((full_words, np.False_), (stems, are_qualified)):
        is_equal = _compare_keys(list(map("".join, target_words)), list(map("".join, source_words))) & ~is_excluded
        is_same |= _keep_unique(is_equal & ~is_same.any(0) & ~is_same.any(1, keepdims=True))
    similarity = _compare_phrases(*stems)
    if are_qualified.any():
        similarity = np.where(are_qualified, _compare_phrases(*full_words), similarity)
    similarity = np.where(is_same, 1, similarity)
    return NameSimilarity(similarity * is_descriptive, is_same & is_descriptive, is_same_generated)


@lru_cache(maxsize=1024)
def compare_level_names(target_levels: tuple[str, ...], source_levels: tuple[str, ...]) -> np.ndarray:
    """Return (target, source) log odds that two levels mean the same."""
    target_keys, source_keys = ([level.strip().casefold() for level in side] for side in (target_levels, source_levels))
    target_truth, source_truth = _read_truth_values(target_keys), _read_truth_values(source_keys)
    is_word = [np.array([not re.search(r"\d", key) for key in keys]) for keys in (target_keys, source_keys)]
    bonus = TRUTH_VALUE_BONUS * (np.outer(target_truth, source_truth) > 0)
    if is_word[0].any() and is_word[1].any():
        similarity = _compare_phrases(list(map(split_words, target_levels)), list(map(split_words, source_levels)))
        bonus = np.maximum(bonus, SIMILAR_WORD_BONUS * similarity * np.outer(*is_word))
    is_code = np.array([len(key) == 1 or bool(re.fullmatch(r"[a-z]?[-\d.]+", key)) for key in target_keys])
    equal_bonus = np.where(is_code, EQUAL_CODE_BONUS, EQUAL_WORD_BONUS)[:, None]
    return np.where(_compare_keys(target_keys, source_keys), equal_bonus, bonus)


def _has_qualifier(name: str) -> bool:
    stem, unit = split_unit(name)
    return unit is None and stem != name


def _read_truth_values(keys: list[str]) -> np.ndarray:
    """Return 1 for true and -1 for false if `keys` hold both, and otherwise zeros."""
    if keys == ["0", "1"]:
        return np.array([-1, 1])
    values = np.array([(key in TRUE_WORDS) - (key in FALSE_WORDS) for key in keys])
    return values * (values.min() < 0 < values.max())


def _compare_keys(target_keys: list[str], source_keys: list[str]) -> np.ndarray:
    indices = {key: index for index, key in enumerate(source_keys) if key}
    return np.equal.outer([indices.get(key, -1) for key in target_keys], [indices.get(key, -2) for key in source_keys])


def _keep_unique(is_equal: np.ndarray) -> np.ndarray:
    return is_equal & (is_equal.sum(0) == 1) & (is_equal.sum(1, keepdims=True) == 1)


def _compare_words(target_words: list[str], source_words: list[str]) -> np.ndarray:
    target_lengths, source_lengths = (np.array(list(map(len, words))) for words in (target_words, source_words))
    shorter = np.minimum.outer(target_lengths, source_lengths)
    prefix = process.cdist(target_words, source_words, scorer=distance.Prefix.similarity, dtype=np.int32)
    common = process.cdist(target_words, source_words, scorer=distance.LCSseq.similarity, dtype=np.int32)
    spelling = 2 * common / np.maximum(np.add.outer(target_lengths, source_lengths), 1)
    is_long = shorter >= MIN_ABBREVIATION_LENGTH
    is_contraction = (common == shorter) & (prefix > 0)
    similarity = np.maximum.reduce(
        [
            np.where((prefix == shorter) & is_long, PREFIX_SIMILARITY, 0),
            np.where(is_contraction, np.where(is_long, CONTRACTION_SIMILARITY, INITIAL_SIMILARITY), 0),
            np.where(is_long & (spelling >= MIN_SPELLING_SIMILARITY), spelling * PREFIX_SIMILARITY, 0),
        ]
    )
    for row, column in zip(*np.nonzero((common == shorter) & is_long & ~is_contraction), strict=True):
        if target_words[row] in source_words[column] or source_words[column] in target_words[row]:
            similarity[row, column] = max(similarity[row, column], SUBSTRING_SIMILARITY)
    for group in SYNONYMS:
        are_synonyms = np.outer([word in group for word in target_words], [word in group for word in source_words])
        similarity = np.maximum(similarity, SYNONYM_SIMILARITY * are_synonyms)
    is_text = np.outer([not word.isdigit() for word in target_words], [not word.isdigit() for word in source_words])
    return np.where(_compare_keys(target_words, source_words), 1, similarity * is_text)


def _index_words(phrases: list[tuple[str, ...]]) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Return the vocabulary, each phrase's padded word indices, and their normalized inverse document frequencies."""
    vocabulary = {"": 0}
    indices = np.zeros((len(phrases), max(1, *map(len, phrases))), int)
    for row, phrase in enumerate(phrases):
        words = [word for word in phrase if word not in STOP_WORDS] or phrase
        indices[row, : len(words)] = [vocabulary.setdefault(word, len(vocabulary)) for word in words]
    weights = np.log1p(len(phrases) / np.bincount(indices.ravel())[indices]) * (indices > 0)
    return list(vocabulary), indices, weights / np.maximum(weights.sum(1, keepdims=True), 1e-12)


def _compare_phrases(target_phrases: list[tuple[str, ...]], source_phrases: list[tuple[str, ...]]) -> np.ndarray:
    """Return the mean share of each phrase that the other covers, or the similarity of an acronym or compound."""
    target_words, target_indices, target_weights = _index_words(target_phrases)
    source_words, source_indices, source_weights = _index_words(source_phrases)
    words = _compare_words(target_words, source_words)
    target_coverage = np.einsum("tw,tws->ts", target_weights, words[:, source_indices].max(2)[target_indices])
    source_coverage = np.einsum("sw,tsw->ts", source_weights, words[target_indices].max(1)[:, source_indices])

    sides = (target_phrases, source_phrases)
    joined = [["".join(phrase) for phrase in side] for side in sides]
    initials = [["".join(word[0] for word in phrase) if len(phrase) > 1 else "" for phrase in side] for side in sides]
    is_acronym = _compare_keys(joined[0], initials[1]) | _compare_keys(initials[0], joined[1])
    is_compound = np.not_equal.outer(*([len(phrase) == 1 for phrase in side] for side in sides))
    compounds = _compare_words(*joined) * is_compound * CONTRACTION_SIMILARITY
    return np.maximum.reduce([(target_coverage + source_coverage) / 2, CONTRACTION_SIMILARITY * is_acronym, compounds])
