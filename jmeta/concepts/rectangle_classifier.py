"""One rectangle concept for each class, as a differentiable classifier that serves as a source model."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jmeta.arrays import Array, flatten_rows, get_namespace, log_softmax
from jmeta.concepts.rectangle import Rectangle, fit_rectangle
from jmeta.control import vmap


class RectangleClassifier(NamedTuple):
    """Classifies encoded rows by their membership probability in each class's rectangle.

    Attributes:
        rectangles: One for each class that has examples, stacked along a leading axis.
        expected_size: As in `Rectangle.log_probability`, in encoded units.
        side_offset: Added to each side in a rectangle's volume, which a constant column would otherwise make zero.
        outside_probability: With a single concept, the probability of its complement inside the bounding box. At
            zero, the complement's log probability would have no gradient there.
    """

    rectangles: Rectangle
    expected_size: Float[Array, "..."] | None
    side_offset: float = 1e-2
    outside_probability: float = 1e-4

    def log_proba(self, x: Float[Array, "n ..."]) -> Float[Array, "n classes"]:
        """Return log class probabilities. A single concept gives two classes: its complement, then itself."""
        xp = get_namespace(x, self)

        def compute_log_membership(*fields: Array) -> Float[Array, "n"]:
            return Rectangle(*fields).log_probability(flatten_rows(x), self.expected_size)

        if xp is np:  # `vmap` imports JAX, which prediction must not need.
            log_membership = np.stack(list(map(compute_log_membership, *self.rectangles)), axis=1)
        else:
            log_membership = vmap(compute_log_membership, *map(xp.asarray, self.rectangles)).T
        if log_membership.shape[1] == 1:
            log_membership = log_membership - self.outside_probability
            return xp.concat([xp.log(-xp.expm1(log_membership)), log_membership], axis=1)
        # By the size principle, a row in two concepts more probably comes from the one of smaller volume.
        log_volumes = xp.log(self.rectangles.high - self.rectangles.low + self.side_offset).sum(1)
        return log_softmax(log_membership - log_volumes[None])


def fit_rectangle_classifier(x: np.ndarray, codes: np.ndarray, expected_size: np.ndarray | None) -> RectangleClassifier:
    """Fit a rectangle to the rows of `x` that have each distinct value in `codes`."""
    rectangles = [fit_rectangle(flatten_rows(x), codes == code) for code in np.unique(codes)]
    stacked = Rectangle(*(np.array(values, np.float32) for values in zip(*rectangles, strict=True)))
    return RectangleClassifier(stacked, expected_size)
