"""Exact and approximate word look-up, which finds inflections, parts of compounds, and cognates in any script."""

__lazy_modules__ = ["scipy.sparse"]

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import coo_array, csr_array, vstack

from jmeta.text.sparse import normalize_counts
from jmeta.text.tokens import hash_word_ngrams

MAX_BATCH_COMPARISONS = 1 << 25  # Word pairs whose similarity is held in memory at once.


@dataclass(frozen=True, eq=False)
class Lexicon:
    """Distinct words, indexed by their exact form and by their character n-grams.

    Every look-up takes its queries as another lexicon, which caches their n-grams, and returns a row for each.

    Attributes:
        words: An object array of strings.
        neighbor_count: How many similarly spelled words a query matches at most.
        min_similarity: The n-gram cosine at or below which two words count as unrelated.
        similarity_exponent: A query is distributed over its neighbors in proportion to this power of their cosines.
    """

    words: np.ndarray
    neighbor_count: int = 4
    min_similarity: float = 0.15
    similarity_exponent: int = 3

    def __len__(self) -> int:
        return len(self.words)

    @cached_property
    def _word_indices(self) -> dict[str, int]:
        return {word: index for index, word in enumerate(self.words)}

    @cached_property
    def _ngrams(self) -> csr_array:
        return hash_word_ngrams(self.words)

    @cached_property
    def _ngram_index(self) -> csr_array:
        return self._ngrams.T.tocsr()

    def find_indices(self, queries: "Lexicon") -> np.ndarray:
        """Return the index of each query in `words`, or -1."""
        return np.array([self._word_indices.get(word, -1) for word in queries.words], np.int32)

    def match_exact(self, queries: "Lexicon") -> csr_array:
        """Return `find_indices` as one-hot rows, which are zero for unknown words."""
        indices = self.find_indices(queries)
        known = np.flatnonzero(indices >= 0)
        return csr_array((np.ones(len(known), np.float32), (known, indices[known])), (len(queries), len(self)))

    def compute_similarities(self, queries: "Lexicon") -> csr_array:
        """Return the n-gram cosines between each query and its `neighbor_count` nearest words."""
        ngrams = queries._ngrams
        batch_size = max(MAX_BATCH_COMPARISONS // (len(self) + 1), 1)
        batches = (ngrams[start : start + batch_size] for start in range(0, max(len(queries), 1), batch_size))
        return vstack([self._keep_nearest(batch @ self._ngram_index) for batch in batches], format="csr")

    def match_approximate(self, queries: "Lexicon") -> csr_array:
        """Distribute each query over its nearest words, with weights that sum to the largest cosine."""
        similarities = self.compute_similarities(queries).tocoo()
        max_similarities = np.zeros(len(queries), np.float32)
        np.maximum.at(max_similarities, similarities.row, similarities.data)
        return csr_array(normalize_counts(similarities.power(self.similarity_exponent)) * max_similarities[:, None])

    def _keep_nearest(self, similarities: csr_array) -> csr_array:
        """Keep the largest entries of each row. A tie goes to the earlier, more frequent word."""
        entries = similarities.tocoo()
        is_related = entries.data > self.min_similarity
        rows, columns, values = (array[is_related] for array in (*entries.coords, entries.data))
        order = np.lexsort((columns, -values, rows))
        ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)
        nearest = order[ranks < self.neighbor_count]
        return coo_array((values[nearest], (rows[nearest], columns[nearest])), similarities.shape).tocsr()
