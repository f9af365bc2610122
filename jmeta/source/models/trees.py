"""A tree ensemble as flat arrays, which predicts without scikit-learn."""

from typing import NamedTuple

import numpy as np

from jmeta.arrays import LOG_ZERO, map_batches, softmax

BATCH_VALUES = 2**17  # Rows times trees, so that the working arrays stay in the cache.
COMPACTION_INTERVAL = 4


class TreeEnsemble(NamedTuple):
    """A `Model` that sums one leaf of each tree. The nodes of all trees share each array.

    Attributes:
        roots: The first node of each tree.
        features: Each node's feature index.
        thresholds: A row goes right if its feature is above this.
        children: `(nodes, 2)` indices. Both children of a leaf are the leaf itself.
        values: `(nodes, outputs)` scores, which are zero for inner nodes.
        offset: Added to the sum.
        depth: The number of splits on the longest path.
        has_logits: Whether the sums are logits, and not estimates of y.
    """

    roots: np.ndarray
    features: np.ndarray
    thresholds: np.ndarray
    children: np.ndarray
    values: np.ndarray
    offset: np.ndarray
    depth: int
    has_logits: bool

    @property
    def is_host_only(self) -> bool:
        """JAX does not trace the traversal of the trees."""
        return True

    def predict(self, x: np.ndarray) -> np.ndarray:
        batch_size = max(BATCH_VALUES // len(self.roots), 1)
        scores = map_batches(lambda rows: self._sum_leaves(x[rows]), len(x), batch_size) + self.offset
        return softmax(scores.clip(LOG_ZERO)) if self.has_logits else scores

    def predict_heads(self, x: np.ndarray) -> np.ndarray:
        return self.predict(x)[None]

    def _sum_leaves(self, x: np.ndarray) -> np.ndarray:
        cells, children = x.ravel(), self.children.ravel()
        leaves = np.repeat(self.roots, len(x))
        active = np.arange(len(leaves))
        nodes = leaves.copy()
        row_offsets = np.tile(np.arange(len(x)) * x.shape[1], len(self.roots))
        for level in range(1, self.depth + 1):
            parents = nodes
            goes_right = cells.take(row_offsets + self.features.take(parents)) > self.thresholds.take(parents)
            nodes = children.take(2 * parents + goes_right)
            if level % COMPACTION_INTERVAL == 0:  # Most paths end long before the longest.
                leaves[active] = nodes
                moved = np.flatnonzero(nodes != parents)
                active, nodes, row_offsets = active[moved], nodes[moved], row_offsets[moved]
        leaves[active] = nodes
        return self.values.take(leaves, axis=0).reshape(len(self.roots), len(x), -1).sum(0)
