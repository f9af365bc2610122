"""Dense retrieval by a matching network, with each pair as a class and an encoder for each language."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jmeta.backend import with_jax_settings
from jmeta.inputs.texts import HashedNgramEncoder
from jmeta.matching import EmbeddingBagEncoder, Network, PairEpisodes, train_network
from jmeta.matching.network import apply_in_batches

BUCKET_COUNT = 8192
EMBEDDING_SIZE = 512
PAIRS_PER_EPISODE = 128


class DualEncoderModel(NamedTuple):
    """A network whose support encoder embeds documents, and whose query encoder embeds queries."""

    encoder: HashedNgramEncoder
    network: Network

    def create_scorer(self, documents: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Embed `documents`, and return a function from queries to their cosines with each."""
        keys = apply_in_batches(Network.embed_support, self.network, documents, self.encoder.encode)

        def score_queries(queries: np.ndarray) -> np.ndarray:
            return apply_in_batches(Network.embed_queries, self.network, queries, self.encoder.encode) @ keys.T

        return score_queries


@with_jax_settings
def fit_dual_encoder(queries: np.ndarray, documents: np.ndarray, steps: int, seed: int) -> DualEncoderModel:
    """Train for `steps` episodes on `queries` and their translations `documents`, from the PRNG seed `seed`."""
    input_encoder = HashedNgramEncoder.fit(queries, documents, bucket_count=BUCKET_COUNT)
    encoder_key, training_key = jax.random.split(jax.random.key(seed))
    episodes = PairEpisodes.create(input_encoder.encode(documents), input_encoder.encode(queries), PAIRS_PER_EPISODE)
    # Both encoders start with equal weights, so that names and cognates match before any training.
    encoder = EmbeddingBagEncoder.create(encoder_key, episodes.support, EMBEDDING_SIZE)
    network, _ = train_network(Network(encoder, encoder), episodes, training_key, steps)
    return DualEncoderModel(input_encoder, network)
