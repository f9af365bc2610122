"""Loops that run in Python on concrete arrays, and as JAX primitives on tracers."""

__lazy_modules__ = ["jax"]

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from jmeta.arrays import Array, get_namespace


def is_traced(*trees: Any) -> bool:
    """Return whether any leaf of `trees` is a JAX tracer."""
    return any(issubclass(kind, jax.core.Tracer) for kind in set(map(type, jax.tree.leaves(trees))))


def count_leading(tree: Any) -> int:
    """Return the length of the leading axis that the leaves of `tree` share."""
    return len(jax.tree.leaves(tree)[0])


def index_tree[Tree](stacked: Tree, index: Any) -> Tree:
    """Return `leaf[index]` for every leaf of `stacked`."""
    xp = get_namespace(index)
    return jax.tree.map(lambda leaf: (leaf if xp is np else xp.asarray(leaf))[index], stacked)


def stack_trees[Tree](trees: Sequence[Tree]) -> Tree:
    """Stack the leaves of `trees` along a new leading axis."""
    return jax.tree.map(lambda *leaves: get_namespace(leaves).stack(leaves), *trees)


def concatenate_trees[Tree](trees: Sequence[Tree]) -> Tree:
    """Concatenate the leaves of `trees` along their leading axis."""
    return jax.tree.map(lambda *leaves: get_namespace(leaves).concatenate(leaves), *trees)


def repeat_tree[Tree](tree: Tree, count: int) -> Tree:
    """Broadcast every leaf of `tree` along a new leading axis of length `count`."""
    return jax.tree.map(lambda leaf: get_namespace(leaf).broadcast_to(leaf, (count, *np.shape(leaf))), tree)


def vmap(function: Callable[..., Any], *stacked: Any) -> Any:
    """Apply `function` along the leading axis of `stacked`, as `jax.vmap` does."""
    if get_namespace(jax.tree.leaves(stacked)) is not np:
        return jax.vmap(function)(*stacked)
    return map_sequentially(function, *stacked)


def map_sequentially(function: Callable[..., Any], *stacked: Any) -> Any:
    """Apply `function` to one slice of `stacked` at a time, as `jax.lax.map` does."""
    return scan(lambda carry, slices: (carry, function(*slices)), None, stacked)[1]


def scan[Carry](function: Callable[[Carry, Any], tuple[Carry, Any]], carry: Carry, xs: Any) -> tuple[Carry, Any]:
    """Loop over the leading axis of `xs`, as `jax.lax.scan` does. Outside a trace, the outputs are NumPy arrays."""
    if is_traced(carry, xs):
        return jax.lax.scan(function, carry, xs)
    leaves, structure = jax.tree.flatten(xs)
    outputs = []
    for slices in zip(*leaves, strict=True):
        carry, output = function(carry, structure.unflatten(slices))
        outputs.append(output)
    return carry, stack_trees(fetch_tree(outputs))


def fori_loop[Carry](count: int, function: Callable[[Carry], Carry], carry: Carry) -> Carry:
    """Apply `function` to `carry` `count` times."""
    if get_namespace(carry) is not np:
        return jax.lax.fori_loop(0, count, lambda _, value: function(value), carry)
    for _ in range(count):
        carry = function(carry)
    return carry


def fetch_tree[Tree](tree: Tree) -> Tree:
    """Copy device arrays to NumPy. A traced `tree` is returned as it is."""
    return tree if is_traced(tree) else jax.tree.map(np.asarray, tree)


def stop_gradient(x: Array) -> Array:
    """Return `x`, which JAX then treats as a constant."""
    return x if get_namespace(x) is np else jax.lax.stop_gradient(x)


def balance_marginals(
    odds: Float[Array, "n m"],
    row_slack: Float[Array, "n"] | float,
    update: Callable[[Float[Array, "m"], Float[Array, "m"]], Float[Array, "m"]],
    iterations: int,
    row_weights: Float[Array, "n"] | float = 1.0,
) -> Float[Array, "m"]:
    """Run Sinkhorn's iteration with normalized rows and a column constraint that the caller chooses.

    Args:
        odds: The positive kernel.
        row_slack: Each row's odds of matching no column.
        update: Gives the next column scalings from `(scalings, kernel_sums)`. A column's marginal is their product, so
            `marginal / kernel_sums` is the balanced update.
        iterations: The number of updates.
        row_weights: The row marginal.

    Returns:
        The column scalings v. The plan is `odds * v / (odds @ v + row_slack)[:, None]`, times `row_weights`.
    """

    def iterate(scalings: Float[Array, "m"]) -> Float[Array, "m"]:
        return update(scalings, (row_weights / (odds @ scalings + row_slack)) @ odds)

    return fori_loop(iterations, iterate, get_namespace(odds).ones(odds.shape[1], odds.dtype))
