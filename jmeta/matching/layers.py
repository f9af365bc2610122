"""Equinox layers built from given parameters. Initialization and model files both use these constructors."""

import math
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jmeta.arrays import Array


@partial(jax.jit, static_argnames="shapes")
def sample_weights(key: Array, shapes: tuple[tuple[int, int], ...]) -> list[Float[Array, "outputs inputs"]]:
    """Draw a LeCun normal matrix of each shape. One draw serves all, because each compiles for most of a second."""
    sizes = [math.prod(shape) for shape in shapes]
    parts = jnp.split(jax.random.normal(key, (sum(sizes),)), np.cumsum(sizes)[:-1])
    return [part.reshape(shape) / math.sqrt(shape[1]) for part, shape in zip(parts, shapes, strict=True)]


def build_linear(weight: Float[Array, "outputs inputs"], bias: Float[Array, "outputs"]) -> eqx.nn.Linear:
    """Return the linear layer with these parameters."""
    output_size, input_size = weight.shape
    return _build_layer(eqx.nn.Linear, {"weight": weight, "bias": bias}, input_size, output_size)


def build_lstm_cell(
    weight_ih: Float[Array, "gates inputs"], weight_hh: Float[Array, "gates hidden"], bias: Float[Array, "gates"]
) -> eqx.nn.LSTMCell:
    """Return the LSTM cell with these parameters, whose rows are the input, forget, cell and output gates."""
    parameters = {"weight_ih": weight_ih, "weight_hh": weight_hh, "bias": bias}
    return _build_layer(eqx.nn.LSTMCell, parameters, weight_ih.shape[1], weight_hh.shape[1])


def _build_layer(layer_type: Any, parameters: dict[str, Array], *sizes: int) -> Any:
    """The constructor is only traced, so its own random initialization is neither compiled nor run."""
    template = eqx.filter_eval_shape(lambda: layer_type(*sizes, key=jax.random.key(0)))
    return eqx.tree_at(lambda layer: [getattr(layer, name) for name in parameters], template, list(parameters.values()))
