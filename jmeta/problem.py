"""One target against one source, as a pytree of padded arrays."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jmeta.arrays import Array, flatten_rows, get_namespace, normalize
from jmeta.source.statistics import SourceStatistics

CLASS_MISMATCH_COST = 1e3


class Problem(NamedTuple):
    """The input of `loss` and `search`. Its first `l` rows are the labeled block, and unlabeled rows follow.

    Attributes:
        source: The source's differentiable model, prototypes and sample.
        x: Canonical target rows.
        weights: Zero for padding and held-out rows. The replicates of a row share a total weight of one.
        y: One-hot classes or standardized numbers, in the source's outputs.
        groups: Each labeled row's one-hot source class, or band of a numeric y. A zero row may join any group.
        paired_source_rows: The source's canonical row for the same sample, or None without pairs.
        pair_weights: Positive for the rows of the labeled block that have a paired source row, or None.
        prepared: By space name, the result of `Space.prepare`.
    """

    source: SourceStatistics
    x: Float[Array, "n ..."]
    weights: Float[Array, "n"]
    y: Float[Array, "l outputs"]
    groups: Float[Array, "l groups"]
    paired_source_rows: Float[Array, "l ..."] | None = None
    pair_weights: Float[Array, "l"] | None = None
    prepared: dict[str, Any] | None = None

    @property
    def has_pool(self) -> bool:
        """Whether any rows follow the labeled block."""
        return len(self.x) > len(self.y)

    @property
    def memberships(self) -> Float[Array, "n groups"]:
        """`groups`, extended to all rows and multiplied by `weights`."""
        padding = np.zeros((len(self.x) - len(self.y), self.groups.shape[1]), np.float32)
        return get_namespace(self.groups).concatenate([self.groups, padding]) * self.weights[:, None]

    @property
    def labeled_weights(self) -> Float[Array, "n"]:
        """`weights`, with zero for the rows that have no label."""
        return self.memberships.sum(1)

    @property
    def active_pair_weights(self) -> Float[Array, "l"]:
        """`pair_weights`, with zero for held-out rows and where there are no pairs."""
        return (0 if self.pair_weights is None else self.pair_weights) * (self.weights[: len(self.y)] > 0).astype("f4")

    def get_prepared(self, name: str) -> Any:
        """Return the result of `prepare` for the space called `name`."""
        if name not in (self.prepared or {}):
            raise ValueError(f"The space {name!r} does not suit the data of this problem.")
        return self.prepared[name]  # type: ignore[index]

    def match_class_shares(self, weights: Float[Array, "n"], groups: Float[Array, "m groups"]) -> Float[Array, "m"]:
        """Return importance weights that give source rows in `groups` the class shares of these target rows."""
        prototypes = self.source.prototypes
        counts = weights @ (self.memberships > 0)
        shares = normalize(prototypes.weights @ prototypes.groups)
        expected = normalize(counts + (weights.sum() - counts.sum()) * shares)
        return groups @ (expected / get_namespace(shares).where(shares > 0, shares, 1))

    def compute_mismatch_costs(self, groups: Float[Array, "m groups"]) -> Float[Array, "n m"]:
        """Return the cost that keeps each labeled row from the source rows in `groups` of another class."""
        return (self.memberships > 0) @ (CLASS_MISMATCH_COST * (1 - groups.T))

    def truncate_pool(self, row_count: int) -> "Problem":
        """Keep the labeled block and at most `row_count` unlabeled rows."""
        stop = len(self.y) + row_count
        return self._replace(x=self.x[:stop], weights=self.weights[:stop])

    def flatten(self) -> "Problem":
        """Return the problem with every row as a vector, for the spaces that treat pixels as columns."""
        source = self.source._replace(x=flatten_rows(self.source.x))
        paired = None if self.paired_source_rows is None else flatten_rows(self.paired_source_rows)
        return self._replace(source=source, x=flatten_rows(self.x), paired_source_rows=paired)

    def coarsen(self) -> "Problem":
        """Return the problem with smaller rows, if the source's model accepts them."""
        if (resize := self.source.resizer) is None:
            return self
        paired = None if self.paired_source_rows is None else resize(self.paired_source_rows)
        source = self.source._replace(x=resize(self.source.x))
        return self._replace(source=source, x=resize(self.x), paired_source_rows=paired)
