"""Dense retrieval by the cosines of a pretrained model's vectors."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jmeta.arrays import normalize_rows
from jmeta.inputs.embedding import EmbeddingModel


class PretrainedRetrievalModel(NamedTuple):
    """One frozen model that embeds both languages."""

    model: EmbeddingModel

    def create_scorer(self, documents: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Embed `documents`, and return a function from queries to their cosines with each."""
        keys = normalize_rows(self.model.embed(documents))
        return lambda queries: normalize_rows(self.model.embed(queries)) @ keys.T
