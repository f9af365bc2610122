"""The distinct rows on which detectors are fitted, and what their encoder says about the columns."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np
from jaxtyping import Bool, Float

from jmeta.arrays import flatten_rows, pad_array
from jmeta.inputs.base import InputEncoder
from jmeta.inputs.finite import standardize
from jmeta.inputs.tables import TableEncoder
from jmeta.labels import LabelEncoder
from jmeta.source.fitting import FittedSource
from jmeta.target import TargetData

MAX_ROWS = 1024
MAX_VALUES = 2**20
MIN_ROW_LIMIT = 32  # However wide the rows are, this many are used.

_source_results: WeakKeyDictionary[FittedSource, dict[tuple, Any]] = WeakKeyDictionary()


def call_once[Result](function: Callable[..., Result], source: FittedSource, *args: Hashable) -> Result:
    """Return `function(source, *args)`, cached for as long as `source` exists. Many fits share one source."""
    results = _source_results.setdefault(source, {})
    if (function, args) not in results:
        results[function, args] = function(source, *args)
    return results[function, args]


class ColumnLayout(NamedTuple):
    """The columns of flattened canonical rows.

    Attributes:
        origin: The canonical form of a row of zeros.
        numeric: The feature of each numeric column of a table. It is None for other data, whose values share a unit.
        indicator_step: The canonical difference between the values of a category's indicator.
        is_text: Whether the rows are unit vectors over the words of the fitted texts.
    """

    origin: Float[np.ndarray, "#d"]
    numeric: dict[str, int] | None
    indicator_step: float
    is_text: bool = False

    @classmethod
    def build(cls, encoder: InputEncoder) -> Self:
        """Return the layout of the rows that `encoder` gives."""
        mean, scale = getattr(encoder, "mean", 0.0), getattr(encoder, "scale", 1.0)  # Texts are not standardized.
        origin = standardize(np.zeros((1, *encoder.shape) if np.ndim(mean) else (1, 1)), mean, scale).ravel()
        if not isinstance(encoder, TableEncoder):
            return cls(origin, None, 1 / scale, encoder.kind == "text")
        numeric = {name: span.start for name, span in encoder.feature_slices.items() if name not in encoder.categories}
        return cls(origin, numeric, 1 / scale)


class FittedRows(NamedTuple):
    """Flattened canonical rows in random order, with one for each sample.

    Attributes:
        groups: Each row's one-hot class or band of y, and zeros for an unlabeled row.
    """

    x: Float[np.ndarray, "n d"]
    missing: Bool[np.ndarray, "n d"]
    groups: Float[np.ndarray, "n groups"]

    @classmethod
    def from_target(cls, target: TargetData, labels: LabelEncoder) -> Self:
        """Return the labeled, paired and unlabeled rows."""
        is_used = target.weights > 0
        is_used[: len(target.samples)] &= target.samples == np.arange(len(target.samples))
        groups = pad_array(labels.get_groups(target.y[: len(target.samples)]), len(target.x))
        rows = cls(flatten_rows(target.x), flatten_rows(target.missing), groups)
        return rows._sample_distinct(np.flatnonzero(is_used) if is_used.any() else np.zeros(1, int))

    @classmethod
    def from_source(cls, source: FittedSource) -> Self:
        """Return the source's sample."""
        rows = cls(flatten_rows(source.x), flatten_rows(source.missing), source.groups)
        return rows._sample_distinct(np.arange(len(source.x)))

    def take(self, index: np.ndarray | slice) -> Self:
        """Return the rows at `index`."""
        return type(self)(self.x[index], self.missing[index], self.groups[index])

    def _sample_distinct(self, indices: np.ndarray) -> Self:
        # A copy of a held-out row among the others would make new rows seem more novel than the fitted ones.
        indices = np.array(list({self.x[index].tobytes(): index for index in indices[::-1].tolist()}.values()))
        limit = np.clip(MAX_VALUES // self.x.shape[1], MIN_ROW_LIMIT, MAX_ROWS)
        return self.take(np.random.default_rng(0).permutation(indices)[:limit])
