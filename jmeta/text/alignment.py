"""Word alignment of parallel texts by IBM Model 1. A word list is the case of one word on each side."""

__lazy_modules__ = ["scipy.sparse"]

import logging
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from jmeta.text.lexicon import Lexicon
from jmeta.text.sparse import SparseMatrix
from jmeta.text.tokens import count_words

EM_ITERATIONS = 6
POSITION_DECAY = 2.0  # The prior of a link is exp(-POSITION_DECAY |difference of relative positions|).
COGNATE_PSEUDOCOUNT = 0.5  # Identical spelling counts as this many pairs.
NULL_ALIGNMENT_ODDS = 0.1  # The odds that a word translates no word on the other side.
SMOOTHING_PSEUDOCOUNT = 1  # Added to each word's total when counts become translation probabilities.
MIN_COUNT = 0.01  # The initial expected count of every word pair. Pairs that end at or below it are dropped.
MAX_LINKS = 1 << 24  # (target word, source word) occurrences over all pairs. This many take about 1 GiB.

logger = logging.getLogger("jmeta")


class WordAlignment(NamedTuple):
    """The result of `align_words`.

    Attributes:
        target: The words of the target texts.
        source: The words of the source texts.
        counts: The expected number of pairs in which each target word translates each source word.
    """

    target: Lexicon
    source: Lexicon
    counts: SparseMatrix


def align_words(target_texts: Iterable[str], source_texts: Iterable[str]) -> WordAlignment:
    """Run IBM Model 1 in both directions, with priors on spelling and position, and take the geometric mean.

    Args:
        target_texts: Words, phrases or sentences.
        source_texts: Their translations, in the same order.

    Raises:
        ValueError: If no pair has words on both sides and at most `MAX_LINKS` links.
    """
    target_words, target_counts = count_words(target_texts)
    source_words, source_counts = count_words(source_texts)
    selected = _select_pairs(np.diff(target_counts.indptr) * np.diff(source_counts.indptr))
    target_counts = target_counts[selected]
    source_counts = source_counts[selected]

    # A token is a stored entry of a count matrix. A link joins a target token to a source token of the same pair.
    token_numbers = csr_array(
        (np.arange(source_counts.nnz), source_counts.indices, source_counts.indptr), source_counts.shape
    )
    links = token_numbers[target_counts.tocoo().row].tocoo()
    target_tokens, source_tokens = links.row, links.data
    link_codes = target_counts.indices[target_tokens].astype(np.int64) * len(source_words) + links.col
    word_pair_codes, link_word_pairs = np.unique(link_codes, return_inverse=True)
    target_indices, source_indices = np.divmod(word_pair_codes, len(source_words))

    offsets = _compute_positions(target_counts)[target_tokens] - _compute_positions(source_counts)[source_tokens]
    position_prior = np.exp(-POSITION_DECAY * np.abs(offsets))
    target = Lexicon(target_words)
    source = Lexicon(source_words)
    similarities = source.compute_similarities(target)
    spelling_prior = (COGNATE_PSEUDOCOUNT * similarities.power(2))[target_indices, source_indices]

    def estimate_counts(link_tokens: np.ndarray, token_words: np.ndarray, given_words: np.ndarray) -> np.ndarray:
        """Run EM for the direction in which `given_words` generate the tokens of the other side."""
        null_odds = NULL_ALIGNMENT_ODDS * np.bincount(token_words)[token_words] / len(token_words)
        counts = np.full(len(word_pair_codes), MIN_COUNT)
        for _ in range(EM_ITERATIONS):
            smoothed = counts + spelling_prior
            probabilities = smoothed / (np.bincount(given_words, smoothed) + SMOOTHING_PSEUDOCOUNT)[given_words]
            odds = position_prior * probabilities[link_word_pairs]
            counts = np.bincount(link_word_pairs, odds / (np.bincount(link_tokens, odds) + null_odds)[link_tokens])
        return counts

    forward_counts = estimate_counts(target_tokens, target_counts.indices, source_indices)
    backward_counts = estimate_counts(source_tokens, source_counts.indices, target_indices)
    counts = np.sqrt(forward_counts * backward_counts)
    mask = counts > MIN_COUNT
    matrix = csr_array((counts[mask], (target_indices[mask], source_indices[mask])), similarities.shape)
    return WordAlignment(target, source, SparseMatrix.from_csr(matrix))


def _compute_positions(counts: csr_array) -> np.ndarray:
    """Return the relative position, from 0 to 1, of each token among the distinct words of its text."""
    rows = counts.tocoo().row
    return (np.arange(counts.nnz) - counts.indptr[rows] + 0.5) / np.diff(counts.indptr)[rows]


def _select_pairs(link_counts: np.ndarray) -> np.ndarray:
    """Return the indices of the pairs that fit in `MAX_LINKS`. The shortest are least ambiguous, and come first."""
    order = np.argsort(link_counts, kind="stable")[(link_counts == 0).sum() :]
    selected = order[np.cumsum(link_counts[order]) <= MAX_LINKS]
    if not len(selected):
        raise ValueError("No pair has words on both sides, and few enough of them to align.")
    if len(selected) < len(order):
        logger.warning("Only the shortest %s of the %s pairs are used.", f"{len(selected):,}", f"{len(link_counts):,}")
    return selected
