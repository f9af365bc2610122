"""The result of label propagation, from which a new row is scored by its nearest nodes and by a linear head."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jmeta.arrays import Array, compute_squared_distances, get_namespace, normalize, safe_exp
from jmeta.control import fori_loop

FAR_DISTANCE = 1e9  # A squared distance beyond every real one.
DISTANCE_FLOOR = 1e-4
NEIGHBOR_DECAY = 4.0


class LabelGraph(NamedTuple):
    """Nodes with propagated class probabilities.

    Attributes:
        feature_weights: Multiply each transform's features, and last the metaphors' scores.
        nodes: Their coordinates in those weighted features.
        own_share: Multiplies the scores that a row has without the graph.
        neighbor_share: Multiplies the weighted mean of its nearest nodes' scores.
        head_weights: From its coordinates to the linear head's part of the scores.
        class_bias: The head's intercept, plus what balances the class shares.
    """

    feature_weights: Float[Array, "transforms+1"]
    nodes: Float[Array, "m d"]
    node_scores: Float[Array, "m classes"]
    own_share: Float[Array, ""]
    neighbor_share: Float[Array, ""]
    head_weights: Float[Array, "d classes"]
    class_bias: Float[Array, "classes"]
    neighbor_count: int
    decay: float = NEIGHBOR_DECAY

    def smooth_scores(self, features: list[Array], metaphor_scores: Array, scores: Array) -> Float[Array, "n classes"]:
        """Return `scores`, mixed with those of each row's nearest nodes and of the head."""
        coordinates = compute_coordinates(self.feature_weights, features, metaphor_scores)
        distances = compute_squared_distances(coordinates, self.nodes)
        neighbor_scores = compute_neighbor_weights(distances, self.neighbor_count, self.decay) @ self.node_scores
        head_scores = coordinates @ self.head_weights + self.class_bias
        return self.own_share * scores + self.neighbor_share * neighbor_scores + head_scores


def compute_coordinates(feature_weights: Array, features: list[Array], metaphor_scores: Array) -> Float[Array, "n d"]:
    """Return the rows' positions in the graph."""
    blocks = [weight * block for weight, block in zip(feature_weights, [*features, metaphor_scores], strict=True)]
    return get_namespace(blocks).concatenate(blocks, axis=1)


def compute_neighbor_weights(distances: Float[Array, "n m"], count: int, decay: float) -> Float[Array, "n m"]:
    """Return normalized weights on each row's `count` nearest distinct distances, which reach zero at the next one."""
    xp = get_namespace(distances)

    def find_next(radius: Float[Array, "n 1"]) -> Float[Array, "n 1"]:
        return (distances + np.float32(FAR_DISTANCE) * (distances <= radius)).min(1, keepdims=True)

    # A few passes are many times faster than `top_k`, which sorts every row on a CPU.
    radius = fori_loop(count + 1, find_next, xp.full((len(distances), 1), -FAR_DISTANCE, np.float32))
    relative = distances / (radius.clip(0, FAR_DISTANCE / 2) + DISTANCE_FLOOR)
    return normalize((safe_exp(-decay * relative) - xp.exp(-xp.asarray(decay, np.float32))).clip(0))
