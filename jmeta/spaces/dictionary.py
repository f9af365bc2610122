"""Maps from target words to source words, such as queso ↔ cheese.

The start is the word-by-word translation that the target's encoder derives from pairs and spelling. The search then
reweights each source word, which chooses among a word's senses, and links target words to each output's keyword.
"""

__lazy_modules__ = ["scipy.sparse"]

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array

from jmeta.arrays import Array, get_namespace, normalize_rows, one_hot
from jmeta.control import repeat_tree
from jmeta.inputs.base import InputEncoder
from jmeta.inputs.texts import BagOfWordsEncoder
from jmeta.spaces.base import Description, Params, Space, SpaceContext, apply_anchor
from jmeta.text.lexicon import Lexicon
from jmeta.text.translation import MAX_TARGET_VOCABULARY_SIZE, TranslationEncoder

if TYPE_CHECKING:
    from jmeta.problem import Problem

NAME = "dictionary"
LOG_WEIGHT_SCALE = np.float32(0.2)
KEYWORD_SCALE = np.float32(0.06)

# A description ranks word pairs by the source word's influence, times idf · exp(-idf / PREFERRED_IDF).
PREFERRED_IDF = 6
OBSERVED_WORD_FACTOR = 1.5  # For target words that occur in the fitted texts.
IDENTICAL_WORD_FACTOR = 0.5  # For words that translate to themselves.
MIN_RELATIVE_IMPORTANCE = 0.1
MAX_DESCRIBED_PAIRS = 50
SUMMARY_PAIR_COUNT = 3


class DictionaryDelta(NamedTuple):
    """The tuned part of a dictionary map.

    Attributes:
        log_weights: The change in the logarithm of each source word's weight.
        keyword_weights: How much each of the target's own words adds to each output's keyword.
    """

    log_weights: Float[Array, "source"]
    keyword_weights: Float[Array, "target_words outputs"]


class DictionaryMap(NamedTuple):
    """The anchor of a dictionary map.

    Attributes:
        column_indices: The column of the target's encoding that holds each source word, or -1 for padding.
        influence: The norm of each source word's weights in the source model.
        keyword_indices: Each output's source word of largest positive weight, or an out-of-range index if none.
        log_weight_scale: The prior standard deviation of the logarithm of a source word's weight.
        keyword_scale: The prior standard deviation of a keyword weight.
    """

    column_indices: Int[Array, "source"]
    influence: Float[Array, "source"]
    keyword_indices: Int[Array, "outputs"]
    log_weight_scale: Float[Array, ""]
    keyword_scale: Float[Array, ""]

    def apply(self, delta: DictionaryDelta, x: Float[Array, "n target"]) -> Float[Array, "n source"]:
        xp = get_namespace(self, delta, x)
        x = xp.asarray(x)
        word_weights = xp.where(self.column_indices >= 0, xp.exp(self.log_weight_scale * delta.log_weights), 0)
        translated = normalize_rows(x[:, self.column_indices] * word_weights)
        keyword_amounts = x[:, : len(delta.keyword_weights)] @ (self.keyword_scale * delta.keyword_weights)
        return translated + keyword_amounts @ one_hot(self.keyword_indices, len(self.column_indices))


def find_column_indices(context: SpaceContext) -> Int[np.ndarray, "folds source"]:
    """Implement `Space.prepare`. The indices use no label, so all folds share them."""
    return np.tile(context.target.find_source_columns(context.source), (len(context.fold_weights), 1))


def build_starts(problem: "Problem", key: Any) -> Params:
    """Return the one start: the encoder's translation, unchanged."""
    weights = problem.source.model.weights  # type: ignore[attr-defined]  # A text source has a WordModel.
    word_count, output_count = weights.shape
    xp = get_namespace(weights)
    keyword_indices = xp.where(weights.max(0) > 0, weights.argmax(0), word_count).astype(np.int32)
    influence = xp.linalg.norm(weights, axis=1)
    anchor = DictionaryMap(problem.get_prepared(NAME), influence, keyword_indices, LOG_WEIGHT_SCALE, KEYWORD_SCALE)
    delta = DictionaryDelta(
        np.zeros(word_count, np.float32), np.zeros((MAX_TARGET_VOCABULARY_SIZE, output_count), np.float32)
    )
    return repeat_tree(Params(anchor, delta), 1)


def count_parameters(problem: "Problem") -> float:
    """The prior keeps each word so close to its start that, in effect, only one bias for each output is free."""
    return problem.y.shape[1]


def describe_map(params: Params, target: TranslationEncoder, source: BagOfWordsEncoder) -> Description:
    """List the word pairs that have the largest effect on the source model."""
    paired_words = target.headwords.words[: target.paired_word_count]
    words = np.array(list(dict.fromkeys([*target.lexicon.words, *paired_words])), object)
    weights = _compute_word_weights(params, words, target, source)
    influence = np.asarray(params.anchor.influence)[: len(source.lexicon)]
    effects = csr_array(weights * (influence * source.idf * np.exp(-source.idf / PREFERRED_IDF)))
    source_indices = effects.argmax(1)
    translations = source.lexicon.words[source_indices]
    importance = effects.max(1).toarray()
    importance[: len(target.lexicon)] *= OBSERVED_WORD_FACTOR
    importance[words == translations] *= IDENTICAL_WORD_FACTOR
    pair_count = min(MAX_DESCRIBED_PAIRS, (importance > MIN_RELATIVE_IMPORTANCE * importance.max()).sum())
    facts = [
        {"target": words[index], "source": translations[index], "weight": float(weights[index, source_indices[index]])}
        for index in np.argsort(-importance, kind="stable")[:pair_count]
    ]
    details = tuple(f"{pair['target']} ↔ {pair['source']}" for pair in facts)
    summary = f"word for word, as in {', '.join(details[:SUMMARY_PAIR_COUNT])}" if details else "word for word"
    return Description(summary, details, facts)


def find_incompatibility(target: InputEncoder, source: InputEncoder) -> str | None:
    """Implement `Space.unfit`."""
    if isinstance(target, TranslationEncoder) and isinstance(source, BagOfWordsEncoder):
        return None
    return "it needs texts on both sides"


def _compute_word_weights(
    params: Params, words: np.ndarray, target: TranslationEncoder, source: BagOfWordsEncoder
) -> csr_array:
    """Return the map's weight from each of `words`, which start with the target's own, to each source word."""
    anchor = DictionaryMap(*map(np.asarray, params.anchor))
    delta = DictionaryDelta(*map(np.asarray, params.delta))
    word_count = len(source.lexicon)
    translations = target.translate_words(Lexicon(words))[:, anchor.column_indices[:word_count] - target.width]
    weights = translations * np.exp(anchor.log_weight_scale * delta.log_weights[:word_count])
    keyword_weights = anchor.keyword_scale * delta.keyword_weights[: len(target.lexicon)]
    rows, outputs = np.nonzero((keyword_weights > 0) & (anchor.keyword_indices < word_count))
    return weights + csr_array((keyword_weights[rows, outputs], (rows, anchor.keyword_indices[outputs])), weights.shape)


DICTIONARY = Space(
    NAME,
    build_starts,
    apply_anchor,
    count_parameters,
    describe_map,
    find_incompatibility,
    prepare=find_column_indices,
    supports_numpy=True,
)
