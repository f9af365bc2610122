"""The scikit-learn estimator for cross-language retrieval."""

__lazy_modules__ = ["jmeta.inputs.embedding", "jmeta.retrieval.dual_encoder", "jmeta.retrieval.pretrained"]

from collections.abc import Callable
from numbers import Integral
from typing import Any, Literal, NamedTuple, Protocol, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted

from jmeta.arrays import map_batches
from jmeta.atomic import PathLike
from jmeta.inputs.embedding import EmbeddingModel
from jmeta.inputs.texts import as_texts, read_text_pairs
from jmeta.retrieval.dual_encoder import fit_dual_encoder
from jmeta.retrieval.pretrained import PretrainedRetrievalModel
from jmeta.retrieval.query_likelihood import QueryLikelihoodModel
from jmeta.serialization import save_record
from jmeta.text.alignment import align_words

MAX_BATCH_QUERIES = 1024
MAX_BATCH_SCORES = 1 << 22
MAX_SEED = 2**31


class RetrievalModel(Protocol):
    """A fitted scoring method."""

    def create_scorer(self, documents: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function from queries to a matrix of scores, with a column for each of `documents`."""


class Ranking(NamedTuple):
    """The result of `Retriever.rank`, with a row for each query and its best document first.

    Attributes:
        indices: Indices into the documents.
        scores: The scores of those documents.
    """

    indices: np.ndarray
    scores: np.ndarray


class Retriever(BaseEstimator):
    """Ranks documents in one language for queries in another.

    Args:
        method: "dictionary" aligns the words of the pairs. "matching" trains a matching network on them.
        encoder: A pretrained encoder of both languages, as in `Source`. It replaces `method`, and needs no pairs.
        steps: The number of episodes that train the network.
        random_state: As in scikit-learn. Only the network uses it.

    Attributes:
        model_: The fitted scoring method.

    >>> retriever = Retriever().fit(["el queso", "el perro", "un gato"], ["the cheese", "the dog", "a cat"])
    >>> retriever.rank(["un perro"], ["old cheese", "a dog"]).indices.tolist()
    [[1, 0]]
    """

    def __init__(
        self,
        method: Literal["dictionary", "matching"] = "dictionary",
        *,
        encoder: Any = None,
        steps: int = 100,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.method = method
        self.encoder = encoder
        self.steps = steps
        self.random_state = random_state

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Learn from words or sentences `X` in the queries' language, and their translations `y` in the documents'."""
        if self.encoder is not None:
            self.model_: RetrievalModel = PretrainedRetrievalModel(EmbeddingModel.create(self.encoder, row=""))
            return self
        queries, documents = read_text_pairs((X, y), ("X", "y"))
        if self.method == "dictionary":
            self.model_ = QueryLikelihoodModel(align_words(queries, documents))
        elif self.method == "matching":
            steps = check_scalar(self.steps, "steps", Integral, min_val=0)
            seed = check_random_state(self.random_state).randint(MAX_SEED)
            self.model_ = fit_dual_encoder(queries, documents, steps, seed)
        else:
            raise ValueError(f'method must be "dictionary" or "matching", not {self.method!r}.')
        return self

    def rank(self, queries: Any, documents: Any, top: int = 10) -> Ranking:
        """Find the best documents for each query. A tie goes to the earlier document.

        Args:
            queries: Texts in the language of `fit`'s X.
            documents: Texts in the language of `fit`'s y.
            top: How many documents to return for each query, or all if there are fewer.
        """
        check_scalar(top, "top", Integral, min_val=1)

        def select_top(scores: np.ndarray) -> np.ndarray:
            indices = np.argsort(-scores, axis=1, kind="stable")[:, :top]
            return np.rec.fromarrays([indices, np.take_along_axis(scores, indices, 1)], names=Ranking._fields)

        selected = self._map_scores(select_top, queries, documents)
        return Ranking(selected["indices"].copy(), selected["scores"].copy())

    def similarity(self, queries: Any, documents: Any) -> np.ndarray:
        """Return every score, with a row for each of `queries` and a column for each of `documents`."""
        return self._map_scores(np.asarray, queries, documents)

    def score(self, X: Any, y: Any) -> float:
        """Return precision at 1: the fraction of the texts in `X` whose own translation ranks first among `y`."""
        queries, documents = read_text_pairs((X, y), ("X", "y"))
        return float(np.mean(documents[self.rank(queries, documents, 1).indices[:, 0]] == documents))

    def save(self, path: PathLike) -> None:
        """Write a model file to `path`, which `jmeta.load` reads."""
        check_is_fitted(self)
        seed = self.random_state if isinstance(self.random_state, Integral) else None
        save_record(path, SavedRetriever(self.get_params() | {"random_state": seed, "encoder": None}, self.model_))

    def _map_scores(self, function: Callable[[np.ndarray], np.ndarray], queries: Any, documents: Any) -> np.ndarray:
        """Concatenate `function` of the score matrix of each batch of queries."""
        check_is_fitted(self)
        queries = as_texts(queries, "queries")
        documents = as_texts(documents, "documents")
        score_queries = self.model_.create_scorer(documents)
        batch_size = int(np.clip(MAX_BATCH_SCORES // len(documents), 1, MAX_BATCH_QUERIES))
        return map_batches(lambda batch: function(score_queries(queries[batch])), len(queries), batch_size)


class SavedRetriever(NamedTuple):
    """The contents of a `Retriever`'s model file."""

    settings: dict[str, Any]
    model: RetrievalModel

    def attach_encoder(self, encoder: Any) -> "SavedRetriever":
        """Return the contents with the pretrained encoder that the user gave to `load`, if they need one."""
        if not isinstance(self.model, PretrainedRetrievalModel):
            return self
        model = self.model.model.attach_function(encoder)
        return SavedRetriever(self.settings | {"encoder": model.function}, PretrainedRetrievalModel(model))

    def restore(self) -> Retriever:
        """Return the fitted estimator."""
        retriever = Retriever(**self.settings)
        retriever.model_ = self.model
        return retriever
