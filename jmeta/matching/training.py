"""Episodic training of a matching network."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Float
from tqdm import tqdm

from jmeta.arrays import Array
from jmeta.backend import with_jax_settings
from jmeta.matching.episodes import Episodes
from jmeta.matching.network import Network

DEFAULT_LEARNING_RATE = 0.025
WARMUP_FRACTION = 0.05  # The learning rate rises linearly over this fraction of the steps, then falls to zero.
MOMENTUM = 0.9
WEIGHT_DECAY = 0.05
ADAM_RELATIVE_RATE = 0.4  # For the parameters that Muon does not update.
MAX_MUON_INPUT_SIZE = 4096  # Orthogonalizing larger matrices, such as embedding tables, would dominate a step.
LOSS_WINDOW = 50  # The progress bar shows the mean loss of this many steps.


@with_jax_settings
def episode_loss(network: Network, episodes: Episodes, key: Array) -> Float[Array, ""]:
    """Return the mean negative log-likelihood of the queries' classes in one augmented episode.

    Args:
        network: The network to evaluate.
        episodes: The sampler of episodes.
        key: The PRNG key for the episode and its augmentation.
    """
    episode_key, support_key, query_key = jax.random.split(key, 3)
    support, queries, labels = episodes.sample_episode(episode_key)
    support = network.embed_support(network.support_encoder.augment_rows(support_key, support))
    queries = network.embed_queries(network.get_query_encoder().augment_rows(query_key, queries))

    def compute_loss(keys: Float[Array, "m d"], embeddings: Float[Array, "m d"]) -> Float[Array, ""]:
        log_proba = network.create_matcher(keys, labels, episodes.ways).classify_embeddings(embeddings)
        return -jnp.take_along_axis(log_proba, labels[:, None], 1).mean()

    # Embedding dominates the cost, so the loss is also taken with the two sides swapped.
    return (compute_loss(support, queries) + compute_loss(queries, support)) / 2


@with_jax_settings
def train_network(
    network: Network,
    episodes: Episodes,
    key: Array,
    steps: int,
    *,
    learning_rate: float = DEFAULT_LEARNING_RATE,
    context_only: bool = False,
    progress: bool = False,
) -> tuple[Network, Float[np.ndarray, "steps"]]:
    """Minimize `episode_loss` with the Muon optimizer.

    Args:
        network: The initial network.
        episodes: The sampler of episodes.
        key: The PRNG key for all episodes.
        steps: The number of episodes, each of which gives one update.
        learning_rate: The peak of the schedule.
        context_only: Whether to freeze the encoders and the temperature.
        progress: Whether to show a progress bar on standard error.

    Returns:
        The trained network, and the loss of each episode.

    Raises:
        ValueError: If the loss is not finite.
    """
    filter_spec = Network(False, False, True, False) if context_only else True  # type: ignore[arg-type]
    trainable, frozen = eqx.partition(network, filter_spec)
    state = _OPTIMIZER.init(trainable)
    rates = np.interp((np.arange(steps) + 0.5) / steps, (0, WARMUP_FRACTION, 1), (0, learning_rate, 0))
    losses = np.zeros(steps)
    # The loop is in Python, because XLA's CPU convolutions are slower inside `scan`.
    with tqdm(rates, "context" if context_only else "encoders", unit="episode", disable=not progress) as bar:
        for step, rate in enumerate(bar):
            trainable, state, losses[step] = _apply_update(trainable, frozen, state, episodes, key, step, rate)
            if not np.isfinite(losses[step]):
                raise ValueError(f"Training diverged at step {step}: lower learning_rate from {learning_rate}.")
            bar.set_postfix(loss=f"{losses[: step + 1][-LOSS_WINDOW:].mean():.3f}", refresh=False)
    return eqx.combine(trainable, frozen), losses


def _get_muon_dimensions(network: Network) -> Any:
    """Return the input and output axes of each weight that Muon orthogonalizes, and None where Adam applies."""

    def is_equinox_layer(node: Any) -> bool:
        return isinstance(node, eqx.nn.Linear | eqx.nn.LSTMCell)

    def get_dimensions(weight: Array, output_axis: int) -> Any:
        if weight.ndim < 2 or weight.size // weight.shape[output_axis] > MAX_MUON_INPUT_SIZE:
            return None
        input_axes = tuple(axis for axis in range(weight.ndim) if axis != output_axis)
        return optax.contrib.MuonDimensionNumbers(input_axes, output_axis)

    def get_node_dimensions(node: Any) -> Any:
        """Equinox's weights have the output axis first. Kernels and embedding tables have it last."""
        output_axis = 0 if is_equinox_layer(node) else node.ndim - 1
        return jax.tree.map(lambda weight: get_dimensions(weight, output_axis), node)

    return jax.tree.map(get_node_dimensions, network, is_leaf=is_equinox_layer)


# The learning rate is applied in `_apply_update`, so that one compilation serves every schedule.
_OPTIMIZER = optax.contrib.muon(
    1.0,
    beta=MOMENTUM,
    weight_decay=WEIGHT_DECAY,
    adam_learning_rate=ADAM_RELATIVE_RATE,
    muon_weight_dimension_numbers=_get_muon_dimensions,
)


@jax.jit
def _apply_update(
    trainable: Network, frozen: Network, state: Any, episodes: Episodes, key: Array, step: int, rate: float
) -> tuple[Network, Any, Float[Array, ""]]:
    def compute_loss(parameters: Network) -> Float[Array, ""]:
        return episode_loss(eqx.combine(parameters, frozen), episodes, jax.random.fold_in(key, step))

    loss, gradient = jax.value_and_grad(compute_loss)(trainable)
    updates, state = _OPTIMIZER.update(gradient, state, trainable)
    return optax.apply_updates(trainable, optax.tree.scale(rate, updates)), state, loss
