"""A fitted metaphor: from canonical target rows, through one map and one source's models, to the target's outputs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from jmeta.arrays import Array, flatten_rows, get_namespace, pad_array
from jmeta.inputs.finite import MAX_CANONICAL_VALUE
from jmeta.labels import LabelEncoder, OutputMapping
from jmeta.scheduling import Call, Job, run_job
from jmeta.source.model import SourceModel
from jmeta.spaces.base import Params, Space, apply_anchor


@dataclass(frozen=True, eq=False)
class FittedMetaphor:
    """One map, with the source that it leads to.

    Attributes:
        space_name: The name of the map's space.
        params: The map, or None for a model of the target's own rows.
        flattens: As in `Space`.
        source_index: Among the user's sources, or None for a model of the target's own rows.
        output_mapping: From the source's outputs to the target's.
        max_output: The limit on the magnitude of the source's outputs. A map from few rows can send a new row far
            outside the source's, where a linear model's output would outweigh all others in the model average.
        user_space: The space, if it is not built in. A model file does not hold it.
    """

    space_name: str
    params: Params | None
    flattens: bool
    source: SourceModel
    source_index: int | None
    output_mapping: OutputMapping
    max_output: float = np.inf
    user_space: Space | None = None

    def map_rows(self, x: np.ndarray) -> np.ndarray:
        """Return canonical source rows."""
        return run_job(self.schedule_mapping(x))

    def schedule_mapping(self, x: np.ndarray) -> Job[np.ndarray]:
        """Return the job behind `map_rows`."""
        if self.params is None:
            return x
        space = self.user_space
        static = apply_anchor if space is None else space.apply, self.flattens, self.source.encoder.shape
        if space is None or space.supports_numpy:
            (mapped,) = yield [Call(apply_map, static, (self.params, x))]
        else:  # Padding limits the number of compiled shapes.
            padded = pad_array(x, 1 << (len(x) - 1).bit_length())
            (mapped,) = yield [Call(apply_map, static, (self.params, padded), supports_numpy=False)]
        return mapped[: len(x)]

    def schedule_heads(self, mapped: np.ndarray) -> Job[Float[np.ndarray, "heads n outputs"]]:
        """Return a job that gives every head's estimate of y, in the target's outputs."""
        heads = []
        for model in self.source.models:
            heads.append((yield from _schedule_method(model, "predict_heads", mapped)))
        return self.output_mapping(np.concatenate(heads).clip(-self.max_output, self.max_output))

    def schedule_prediction(self, mapped: np.ndarray, labels: LabelEncoder) -> Job[np.ndarray]:
        """Return a job that gives the first model's probabilities or standardized numbers, as `labels` encodes them."""
        predictions = yield from _schedule_method(self.source.models[0], "predict", mapped)
        return labels.map_predictions(predictions.clip(-self.max_output, self.max_output), self.output_mapping)


def apply_map(
    apply: Callable[[Params, Array], Array], flattens: bool, shape: tuple[int, ...], params: Params, x: Array
) -> Array:
    """Map `x` to finite rows of this `shape`."""
    mapped = apply(params, flatten_rows(x) if flattens else x).reshape(len(x), *shape)
    return get_namespace(mapped).clip(mapped, -MAX_CANONICAL_VALUE, MAX_CANONICAL_VALUE)


def _call_method(name: str, model: Any, x: Array) -> Array:
    return getattr(model, name)(x)


def _schedule_method(model: Any, name: str, x: np.ndarray) -> Job[np.ndarray]:
    if getattr(model, "is_host_only", False):
        return _call_method(name, model, x)
    (result,) = yield [Call(_call_method, (name,), (model, x))]
    return np.asarray(result)
