"""Full context embeddings (Vinyals et al. 2016, section 2.1.2), which condition on the whole support set."""

from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Float

from jmeta.arrays import Array, normalize_rows
from jmeta.backend import with_jax_settings
from jmeta.matching.layers import build_lstm_cell, sample_weights

ATTENTION_STEP_COUNT = 3
LSTM_GATE_COUNT = 4


class FullContextEmbedding(eqx.Module):
    """A bidirectional LSTM over the support set, and an LSTM with attention for each query.

    Both are residual branches with gains that start at zero, so an untrained context changes no prediction.

    Attributes:
        attention_step_count: How many times a query attends to the support set.
    """

    forward_cell: eqx.nn.LSTMCell
    backward_cell: eqx.nn.LSTMCell
    query_cell: eqx.nn.LSTMCell
    support_gain: Float[Array, "d"]
    query_gain: Float[Array, "d"]
    attention_step_count: int = eqx.field(static=True, default=ATTENTION_STEP_COUNT)

    @classmethod
    @with_jax_settings
    def create(cls, key: Array, embedding_size: int) -> Self:
        """Initialize a context for embeddings of length `embedding_size`."""
        input_sizes = (embedding_size, embedding_size, 2 * embedding_size)  # The query cell also takes its readout.
        shapes = tuple((LSTM_GATE_COUNT * embedding_size, input_size + embedding_size) for input_size in input_sizes)
        forward_cell, backward_cell, query_cell = (
            build_lstm_cell(weight[:, :-embedding_size], weight[:, -embedding_size:], jnp.zeros(len(weight)))
            for weight in sample_weights(key, shapes)
        )
        return cls(forward_cell, backward_cell, query_cell, jnp.zeros(embedding_size), jnp.zeros(embedding_size))

    def embed_support(self, embeddings: Float[Array, "m d"]) -> Float[Array, "m d"]:
        """Return g(x, S): each support embedding, adjusted by those before and after it."""

        def run_lstm(cell: eqx.nn.LSTMCell, reverse: bool) -> Float[Array, "m d"]:
            def apply_cell(state: tuple[Array, Array], row: Array) -> tuple[tuple[Array, Array], Array]:
                state = cell(row, state)
                return state, state[0]

            zeros = jnp.zeros_like(embeddings[0])
            return jax.lax.scan(apply_cell, (zeros, zeros), embeddings, reverse=reverse)[1]

        hidden = run_lstm(self.forward_cell, reverse=False) + run_lstm(self.backward_cell, reverse=True)
        return normalize_rows(embeddings + self.support_gain * hidden)

    def embed_queries(
        self, embeddings: Float[Array, "n d"], keys: Float[Array, "m d"], inverse_temperature: Float[Array, ""]
    ) -> Float[Array, "n d"]:
        """Return f(x, S): each query embedding, adjusted by attending to `keys`. Queries are independent."""
        queries = embeddings
        cell_state = jnp.zeros_like(embeddings)
        for _ in range(self.attention_step_count):
            readout = jax.nn.softmax(inverse_temperature * queries @ keys.T) @ keys
            hidden, cell_state = jax.vmap(self.query_cell)(jnp.hstack([embeddings, readout]), (queries, cell_state))
            queries = normalize_rows(embeddings + self.query_gain * hidden)
        return queries
