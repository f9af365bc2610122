"""Which target feature is each source feature, as far as names and positions tell, and how their units relate."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jmeta.arrays import Array
from jmeta.control import repeat_tree
from jmeta.inputs.tables import TableEncoder
from jmeta.spaces.base import SpaceContext

MAX_UNIT_RATIO = 1e6  # Units further apart are plainly not the same, and could overflow float32.


class Correspondence(NamedTuple):
    """What canonical rows lose, for maps that are exact in the user's units. Vectors are in the source's order.

    Attributes:
        order: The target feature for each source feature, or -1.
        gain: With `shift`, the canonical form of x → x.
        root_gain: With the zeros, that of x → x².
    """

    order: Int[Array, "source"]
    gain: Float[Array, ""]
    shift: Float[Array, "source"]
    root_gain: Float[Array, ""]
    target_zero: Float[Array, "source"]
    source_zero: Float[Array, "source"]


def find_feature_order(target: TableEncoder, source: TableEncoder) -> np.ndarray | None:
    """Return `Correspondence.order`, by name or else by position, or None if the sides have other columns."""
    needed = {_fold_name(title) for title in source.titles if title not in source.ignored}
    if target.column_names and source.column_names and needed <= set(map(_fold_name, target.column_names)):
        indices = {_fold_name(name): index for index, name in enumerate(target.names)}
        exact = {name: index for index, name in enumerate(target.names)}
        return np.int32([exact.get(name, indices.get(_fold_name(name), -1)) for name in source.names])
    is_numeric = not (target.categories or source.categories)
    if target.column_count == source.column_count and is_numeric and (target.ignored or source.ignored):
        indices = {name: index for index, name in enumerate(target.names)}
        target_titles = dict(zip(source.titles, target.titles, strict=True))
        return np.int32([indices.get(target_titles[name], -1) for name in source.names])
    return np.arange(len(source.names), dtype=np.int32) if target.shape == source.shape else None


def prepare_correspondence(context: SpaceContext) -> Correspondence:
    """Return the correspondence for each fold. It is computed in float64, where a large offset still cancels."""
    target, source = context.target, context.source
    order = find_feature_order(target, source)
    assert order is not None
    target_mean = np.where(order >= 0, target.mean[order], source.mean)
    gains = target.scale / np.array([source.scale, np.sqrt(source.scale)])
    gain, root_gain = gains.clip(1 / MAX_UNIT_RATIO, MAX_UNIT_RATIO)
    shift = (target_mean - source.mean) / source.scale
    parts = gain, shift, root_gain, -target_mean / target.scale, -source.mean / source.scale
    clipped = (np.asarray(np.clip(part, -MAX_UNIT_RATIO, MAX_UNIT_RATIO), np.float32) for part in parts)
    return repeat_tree(Correspondence(order, *clipped), len(context.fold_weights))


def check_same_columns(target: TableEncoder, source: TableEncoder) -> str | None:
    """Return why a map of each column to its counterpart does not suit these encoders, or None."""
    return "it needs the same columns on both sides" if find_feature_order(target, source) is None else None


def _fold_name(name: str) -> str:
    return name.strip().casefold()
