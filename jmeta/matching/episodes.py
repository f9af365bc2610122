"""N-way K-shot episodes, sampled inside `jit` from labeled rows or from pairs."""

from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jmeta.arrays import Array
from jmeta.backend import with_jax_settings

DEFAULT_SUPPORT_SIZE = 64  # Approximately, over all classes of an episode, if `shots` is None.
MAX_ROW_OFFSET = 1 << 30  # Far above any class size, so that an offset modulo that size is uniform.


class Episode(NamedTuple):
    """One training task. Row i of the support set and row i of the queries both have the class `labels[i]`."""

    support: Float[Array, "m ..."]
    queries: Float[Array, "m ..."]
    labels: Int[Array, "m"]


class ClassEpisodes(eqx.Module):
    """A sampler of episodes with `ways` classes, each with `shots` support rows and as many queries.

    Attributes:
        x: Canonical rows.
        sorted_indices: Row indices, sorted by class.
        class_sizes: The row count of each class.
        rotation_count: 4 if each rotation of a class by 90° is a separate class, and otherwise 1.
    """

    x: Float[Array, "n ..."]
    sorted_indices: Int[Array, "n"]
    class_sizes: Int[Array, "classes"]
    ways: int = eqx.field(static=True)
    shots: int = eqx.field(static=True)
    rotation_count: int = eqx.field(static=True)

    @classmethod
    @with_jax_settings
    def create(
        cls, x: np.ndarray, labels: np.ndarray, ways: int, shots: int | None = None, quarter_turns: bool = False
    ) -> Self:
        """Build a sampler.

        Args:
            x: Canonical rows.
            labels: Each row's class index, from zero and without gaps.
            ways: The number of classes in an episode, or all if there are fewer.
            shots: Support rows, and queries, for each class. None gives about `DEFAULT_SUPPORT_SIZE` in all.
            quarter_turns: Whether each rotation of a class of square images by 90° is a separate class.
        """
        if quarter_turns and (x.ndim != 4 or x.shape[1] != x.shape[2]):
            raise ValueError(f"quarter_turns needs square images, but a row has shape {x.shape[1:]}.")
        class_sizes = np.bincount(labels)
        rotation_count = 4 if quarter_turns else 1
        ways = min(ways, rotation_count * len(class_sizes))
        shots = shots or max(DEFAULT_SUPPORT_SIZE // ways, 1)
        sorted_indices = jnp.asarray(np.argsort(labels, stable=True))
        return cls(jnp.asarray(x), sorted_indices, jnp.asarray(class_sizes), ways, shots, rotation_count)

    @with_jax_settings
    def sample_episode(self, key: Array) -> Episode:
        """Draw one episode. No query is in the support set, unless it is the only row of its class."""
        class_key, offset_key, row_key, order_key = jax.random.split(key, 4)
        class_count = len(self.class_sizes)
        selected = jax.random.choice(class_key, self.rotation_count * class_count, (self.ways,), replace=False)
        labels = jax.random.permutation(order_key, jnp.arange(self.ways * self.shots) % self.ways)
        rotations, classes = jnp.divmod(selected[labels], class_count)
        sizes = self.class_sizes[classes]
        starts = self.class_sizes.cumsum()[classes] - sizes
        # Each class's rows are shifted cyclically by a random offset. The first half supplies the support set.
        offsets = jax.random.randint(offset_key, (self.ways,), 0, MAX_ROW_OFFSET)[labels]
        bounds = jnp.stack([jnp.zeros_like(sizes), sizes // 2, sizes])
        positions = offsets + jax.random.randint(row_key, (2, len(labels)), bounds[:2], bounds[1:])
        rows = self.x[self.sorted_indices[starts + positions % sizes]]
        if self.rotation_count > 1:
            rotated = jnp.stack([jnp.rot90(rows, k, (2, 3)) for k in range(self.rotation_count)], 2)
            rows = rotated[:, jnp.arange(len(labels)), rotations]
        return Episode(rows[0], rows[1], labels)


class PairEpisodes(eqx.Module):
    """A sampler of one-shot episodes in which each pair, such as a sentence and its translation, is a class."""

    support: Float[Array, "n ..."]
    queries: Float[Array, "n ..."]
    ways: int = eqx.field(static=True)

    @classmethod
    @with_jax_settings
    def create(cls, support: Array, queries: Array, ways: int) -> Self:
        """Build a sampler.

        Args:
            support: The canonical rows of one side.
            queries: Those of the other side, in the same order. Their shape may differ.
            ways: The number of pairs in an episode, or all if there are fewer.
        """
        if len(support) != len(queries):
            raise ValueError(f"Pairs need as many rows on each side, but there are {len(support)} and {len(queries)}.")
        return cls(jnp.asarray(support), jnp.asarray(queries), min(ways, len(support)))

    @with_jax_settings
    def sample_episode(self, key: Array) -> Episode:
        """Draw one episode of distinct pairs."""
        selected = jax.random.choice(key, len(self.support), (self.ways,), replace=False)
        return Episode(self.support[selected], self.queries[selected], jnp.arange(self.ways))


type Episodes = ClassEpisodes | PairEpisodes
