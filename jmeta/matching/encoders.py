"""Embedding networks for images, tables and texts.

Each maps a batch of canonical rows to vectors, with no batch statistics, and has the data augmentation that suits its
kind of row.
"""

import math
from functools import partial
from itertools import pairwise
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Float

from jmeta.arrays import Array, flatten_rows
from jmeta.backend import with_jax_settings
from jmeta.matching.layers import build_linear, sample_weights

MAX_GRID_SIZE = 16  # The first convolution's stride reduces any image to at most this many cells a side.
BLOCK_CHANNELS = (32, 64, 64, 96, 128)
BLOCK_POOLING = (False, True, False, True, False)
NORM_EPSILON = 1e-5
MAX_DISTORTION = 0.2  # Of each entry of an augmented image's linear map.
MAX_SHIFT = 0.08  # As a fraction of the image's side.
HIDDEN_SIZES = (256, 256)
NOISE_SCALE = 0.3  # In standard deviations of each column.
DROPOUT_RATE = 0.5


class ConvBlock(eqx.Module):
    """A convolution, optional 2 × 2 max pooling, layer normalization, a bias and a ReLU.

    `eqx.nn.Conv2d` takes channels first, which trains more slowly on a CPU.
    """

    kernel: Float[Array, "k k inputs channels"]
    bias: Float[Array, "channels"]
    stride: int = eqx.field(static=True)
    use_pooling: bool = eqx.field(static=True)
    norm_epsilon: float = eqx.field(static=True, default=NORM_EPSILON)

    def __call__(self, x: Float[Array, "n h w inputs"]) -> Float[Array, "n h2 w2 channels"]:
        strides = (self.stride, self.stride)
        x = jax.lax.conv_general_dilated(x, self.kernel, strides, "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
        if self.use_pooling:
            x = _apply_max_pooling(x)
        return jax.nn.relu(jax.nn.standardize(x, axis=(1, 2, 3), epsilon=self.norm_epsilon) + self.bias)


class ConvEncoder(eqx.Module):
    """Convolutional blocks and a linear projection, for images of any size and channel count."""

    blocks: tuple[ConvBlock, ...]
    projection: eqx.nn.Linear

    @classmethod
    @with_jax_settings
    def create(cls, key: Array, x: Float[Array, "n h w c"], embedding_size: int) -> Self:
        """Initialize an encoder for images shaped like those of `x`."""
        _, height, width, input_channels = x.shape
        strides = [math.ceil(max(height, width) / MAX_GRID_SIZE)] + [1] * (len(BLOCK_CHANNELS) - 1)
        kernel_shapes = [
            (2 * stride + 1, 2 * stride + 1, *channels)
            for stride, channels in zip(strides, pairwise([input_channels, *BLOCK_CHANNELS]), strict=True)
        ]
        downsampling = strides[0] * 2 ** sum(BLOCK_POOLING)
        feature_count = math.ceil(height / downsampling) * math.ceil(width / downsampling) * BLOCK_CHANNELS[-1]
        matrix_shapes = [(shape[-1], math.prod(shape[:-1])) for shape in kernel_shapes]
        *matrices, projection = sample_weights(key, (*matrix_shapes, (embedding_size, feature_count)))
        blocks = tuple(
            ConvBlock(matrix.T.reshape(shape), jnp.zeros(len(matrix)), stride, use_pooling)
            for matrix, shape, stride, use_pooling in zip(matrices, kernel_shapes, strides, BLOCK_POOLING, strict=True)
        )
        return cls(blocks, build_linear(projection, jnp.zeros(embedding_size)))

    @with_jax_settings
    def __call__(self, x: Float[Array, "n h w c"]) -> Float[Array, "n embedding"]:
        for block in self.blocks:
            x = block(x)
        return jax.vmap(self.projection)(flatten_rows(x))

    @with_jax_settings
    def augment_rows(self, key: Array, x: Float[Array, "n h w c"]) -> Float[Array, "n h w c"]:
        """Apply a small random affine map to each image."""
        row_count, height, width, _ = x.shape
        sides = jnp.array([height, width])
        center = (sides - 1) / 2
        grid = jnp.moveaxis(jnp.indices((height, width)), 0, -1) - center

        def warp_image(image: Float[Array, "h w c"], noise: Float[Array, "3 2"]) -> Float[Array, "h w c"]:
            points = grid @ (jnp.eye(2) + MAX_DISTORTION * noise[:2]) + center + MAX_SHIFT * sides * noise[2]
            interpolate = partial(map_coordinates, coordinates=jnp.unstack(points, axis=-1), order=1, mode="nearest")
            return jax.vmap(interpolate, 2, 2)(image)

        return jax.vmap(warp_image)(x, jax.random.uniform(key, (row_count, 3, 2), minval=-1))


class MLPEncoder(eqx.Module):
    """A multilayer perceptron on standardized columns.

    Attributes:
        column_scales: Each column's standard deviation in the training rows. It is not trained.
    """

    column_scales: Float[Array, "columns"]
    layers: tuple[eqx.nn.Linear, ...]

    @classmethod
    @with_jax_settings
    def create(cls, key: Array, x: Float[Array, "n columns"], embedding_size: int) -> Self:
        """Initialize an encoder, with the column scales of `x`."""
        scales = np.std(np.asarray(x), axis=0, dtype=np.float64)
        shapes = tuple((outputs, inputs) for inputs, outputs in pairwise([x.shape[1], *HIDDEN_SIZES, embedding_size]))
        layers = tuple(build_linear(weight, jnp.zeros(len(weight))) for weight in sample_weights(key, shapes))
        return cls(jnp.asarray(np.where(scales > 0, scales, 1)), layers)

    @with_jax_settings
    def __call__(self, x: Float[Array, "n columns"]) -> Float[Array, "n embedding"]:
        x = jnp.arcsinh(x / jax.lax.stop_gradient(self.column_scales))  # Nearly linear, except for outliers.
        for layer in self.layers[:-1]:
            x = jax.nn.gelu(jax.vmap(layer)(x))
        return jax.vmap(self.layers[-1])(x)

    @with_jax_settings
    def augment_rows(self, key: Array, x: Float[Array, "n columns"]) -> Float[Array, "n columns"]:
        """Add Gaussian noise."""
        return x + NOISE_SCALE * jax.lax.stop_gradient(self.column_scales) * jax.random.normal(key, x.shape)


class EmbeddingBagEncoder(eqx.Module):
    """A weighted sum of one embedding for each bucket of n-grams."""

    embeddings: Float[Array, "buckets embedding"]

    @classmethod
    @with_jax_settings
    def create(cls, key: Array, x: Float[Array, "n buckets"], embedding_size: int) -> Self:
        """Initialize an encoder as a random projection of the buckets of `x`."""
        return cls(jax.random.normal(key, (x.shape[1], embedding_size)) / math.sqrt(embedding_size))

    @with_jax_settings
    def __call__(self, x: Float[Array, "n buckets"]) -> Float[Array, "n embedding"]:
        return jnp.matmul(x, self.embeddings)

    @with_jax_settings
    def augment_rows(self, key: Array, x: Float[Array, "n buckets"]) -> Float[Array, "n buckets"]:
        """Apply dropout to the buckets."""
        return x * jax.random.bernoulli(key, 1 - DROPOUT_RATE, x.shape) / (1 - DROPOUT_RATE)


type Encoder = ConvEncoder | MLPEncoder | EmbeddingBagEncoder
ENCODER_TYPES: dict[str, type[Encoder]] = {"image": ConvEncoder, "table": MLPEncoder, "text": EmbeddingBagEncoder}


def _apply_max_pooling(x: Float[Array, "n h w c"]) -> Float[Array, "n h/2 w/2 c"]:
    """The gradient of a reshape is far cheaper on a CPU than that of `reduce_window`, which `eqx.nn.MaxPool2d` uses."""
    row_count, height, width, channels = x.shape
    x = jnp.pad(x, ((0, 0), (0, height % 2), (0, width % 2), (0, 0)), constant_values=-jnp.inf)
    return x.reshape(row_count, (height + 1) // 2, 2, (width + 1) // 2, 2, channels).max((2, 4))
