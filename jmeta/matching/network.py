"""A matching network, and the classifier that it forms with a support set."""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jmeta.arrays import Array, get_padded_size, map_batches, normalize_rows, pad_array
from jmeta.backend import compile_function, with_jax_settings
from jmeta.control import is_traced
from jmeta.inputs.rows import take_rows
from jmeta.matching.context import FullContextEmbedding
from jmeta.matching.encoders import Encoder

INITIAL_INVERSE_TEMPERATURE = 10  # Unscaled cosines are too close together for a softmax to separate.
MAX_BATCH_SIZE = 128


class Network(eqx.Module):
    """The trained, class-independent part of a matching network.

    Attributes:
        support_encoder: The paper's g.
        query_encoder: The paper's f, or None if `support_encoder` serves both sides.
        context: Full context embeddings, or None.
        log_inverse_temperature: The logarithm of the factor on cosines in the attention's softmax.
    """

    support_encoder: Encoder
    query_encoder: Encoder | None = None
    context: FullContextEmbedding | None = None
    log_inverse_temperature: Float[Array, ""] = eqx.field(
        default_factory=lambda: jnp.float32(math.log(INITIAL_INVERSE_TEMPERATURE))
    )

    @property
    def inverse_temperature(self) -> Float[Array, ""]:
        return jnp.exp(self.log_inverse_temperature)

    def get_query_encoder(self) -> Encoder:
        """Return the encoder that embeds queries."""
        return self.query_encoder or self.support_encoder

    @with_jax_settings
    def embed_support(self, x: Float[Array, "m ..."]) -> Float[Array, "m d"]:
        """Return a unit vector for each canonical support row."""
        return normalize_rows(self.support_encoder(jnp.asarray(x, jnp.float32)))

    @with_jax_settings
    def embed_queries(self, x: Float[Array, "n ..."]) -> Float[Array, "n d"]:
        """Return a unit vector for each canonical query row, which does not depend on any support set."""
        return normalize_rows(self.get_query_encoder()(jnp.asarray(x, jnp.float32)))

    @with_jax_settings
    def create_matcher(self, embeddings: Float[Array, "m d"], labels: Int[Array, "m"], class_count: int) -> "Matcher":
        """Return the classifier for a support set.

        Args:
            embeddings: `embed_support` of its rows.
            labels: The class index of each row.
            class_count: The number of classes, each of which needs a row.
        """
        keys = self.context.embed_support(embeddings) if self.context else embeddings
        return Matcher(self, keys, labels, class_count)


class Matcher(eqx.Module):
    """A network with a support set: one pytree, differentiable from canonical rows to log probabilities.

    Attributes:
        keys: The support set's embeddings.
        labels: The class index of each key.
    """

    network: Network
    keys: Float[Array, "m d"]
    labels: Int[Array, "m"]
    class_count: int = eqx.field(static=True)

    def log_proba(self, x: Float[Array, "n ..."]) -> Float[Array, "n classes"]:
        """Return the log class probabilities of canonical rows. Outside a trace, they are computed in batches."""
        if is_traced(self, x) or not isinstance(x, np.ndarray):
            return self.classify_embeddings(self.network.embed_queries(x))
        return apply_in_batches(Matcher.log_proba, self, x)

    @with_jax_settings
    def classify_embeddings(self, embeddings: Float[Array, "n d"]) -> Float[Array, "n classes"]:
        """Return the logarithm of the share of each embedded query's attention that goes to each class."""
        context = self.network.context
        inverse_temperature = self.network.inverse_temperature
        queries = context.embed_queries(embeddings, self.keys, inverse_temperature) if context else embeddings
        scores = inverse_temperature * self.keys @ queries.T
        # A separate log-sum-exp for each class keeps the gradient of a distant class from underflowing.
        maxima = jax.ops.segment_max(jax.lax.stop_gradient(scores), self.labels, self.class_count)
        sums = jax.ops.segment_sum(jnp.exp(scores - maxima[self.labels]), self.labels, self.class_count)
        return jax.nn.log_softmax((maxima + jnp.log(sums)).T)


def apply_in_batches(
    method: Callable[[Any, Array], Array], module: Any, rows: Any, encode: Callable[[Any], np.ndarray] = np.asarray
) -> np.ndarray:
    """Return the compiled `method(module, encode(rows))`, computed on padded batches of few distinct sizes."""
    compiled = compile_function(method)
    module = jax.device_put(module)  # A loaded module holds NumPy arrays, which each call would transfer again.
    batch_size = min(get_padded_size(len(rows)), MAX_BATCH_SIZE)

    def apply_to_batch(batch: slice) -> Array:
        return compiled(module, pad_array(encode(take_rows(rows, batch)), batch_size))

    return map_batches(apply_to_batch, len(rows), batch_size)
