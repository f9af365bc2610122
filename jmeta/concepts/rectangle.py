"""The posterior average over axis-parallel rectangles that contain the examples, under the size principle."""

import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jmeta.arrays import Array, get_namespace, logsumexp, map_batches

# The trapezoid rule in log t. Its lower limit is this margin below the integrand's mode.
QUADRATURE_NODE_COUNT = 64
QUADRATURE_LOWER_MARGIN = 8
QUADRATURE_UPPER_LIMIT = 4
MAX_BATCH_VALUES = 1 << 16  # Bounds the quadrature's temporary arrays in NumPy, which does not fuse them.


class Rectangle(NamedTuple):
    """The sufficient statistics of a concept's examples.

    Attributes:
        low: The minimum of each column.
        high: The maximum of each column.
        example_count: The number of examples.
        min_span: The range assumed for a column in which all examples are equal.
    """

    low: Float[Array, "d"]
    high: Float[Array, "d"]
    example_count: Float[Array, ""]
    min_span: Float[Array, ""] = 1e-6

    def log_probability(self, x: Float[Array, "n d"], expected_size: Any = None) -> Float[Array, "n"]:
        """Return the log probability that each row is in the concept. It is zero inside the bounding box.

        Args:
            x: The rows. With JAX arrays, the result is differentiable in them.
            expected_size: One number, or one for each column, which makes the prior on a side's length s
                exp(-s / expected_size). With None it is the uninformative 1 / s.
        """
        xp = get_namespace(x, self, expected_size)
        batch_size = math.ceil(MAX_BATCH_VALUES / (QUADRATURE_NODE_COUNT * len(self.low)))
        if xp is np and expected_size is not None and len(x) > batch_size:
            return map_batches(lambda rows: self.log_probability(x[rows], expected_size), len(x), batch_size)
        low, high = self.low[None], self.high[None]
        span = xp.maximum(high - low, self.min_span)
        distance = xp.where(x < low, low - x, 0) + xp.where(x > high, x - high, 0)
        if expected_size is None:
            return (1 - self.example_count) * xp.log1p(distance / span).sum(-1)
        size = xp.reshape(xp.asarray(expected_size, dtype=span.dtype), (1, -1))
        span = span / size
        distance = distance / size
        log_ratio = _integrate_excess(span + distance, self.example_count) - _integrate_excess(span, self.example_count)
        log_probability = log_ratio - distance - self.example_count * xp.log1p(distance / span)
        return xp.where(distance > 0, xp.minimum(log_probability, 0), 0).sum(-1)


def fit_rectangle(x: Float[Array, "n d"], weights: Float[Array, "n"] | None = None) -> Rectangle:
    """Return the bounding box and the count of positive examples.

    Args:
        x: The examples, as a NumPy or JAX array.
        weights: Zero for padding rows. Every other row counts once.
    """
    xp = get_namespace(x, weights)
    mask = xp.ones((len(x), 1), dtype=bool) if weights is None else weights[:, None] > 0
    low = xp.where(mask, x, xp.inf).min(0)
    high = xp.where(mask, x, -xp.inf).max(0)
    return Rectangle(low, high, mask.sum(dtype=low.dtype))


def _integrate_excess(span: Float[Array, "n d"], example_count: Float[Array, ""]) -> Float[Array, "n d"]:
    """Return log ∫ t (1 + t / span)^-n e^-t dt, with lengths in expected sizes.

    An interval that is longer than `span` by t covers it at a range t of offsets. So the posterior mass of all
    intervals that cover it is span^-n e^-span times this integral, which has no closed form.
    """
    xp = get_namespace(span, example_count)
    lower_limit = -xp.log1p(example_count / span) - QUADRATURE_LOWER_MARGIN
    step = (QUADRATURE_UPPER_LIMIT - lower_limit) / (QUADRATURE_NODE_COUNT - 1)
    log_t = lower_limit[None] + step[None] * xp.arange(QUADRATURE_NODE_COUNT, dtype=span.dtype)[:, None, None]
    t = xp.exp(log_t)
    return logsumexp(2 * log_t - t - example_count * xp.log1p(t / span[None]), axis=0) + xp.log(step)
