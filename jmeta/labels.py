"""Label encoders: between the user's y and a model's outputs, for each task."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float

from jmeta.arrays import Array, get_padded_size, normalize, one_hot, pad_array
from jmeta.likelihoods import Classification, Regression

BAND_COUNT = 6
MIN_PROBABILITY = 1e-30


class OutputMapping(NamedTuple):
    """An affine map from a source's outputs to the target's: a class mapping, or a change of y's units."""

    matrix: Float[Array, "target source"]  # At most one entry in each row is not zero.
    offset: Float[Array, "#target"]

    def __call__(self, outputs: Float[Array, "... source"]) -> Float[Array, "... target"]:
        return outputs @ self.matrix.T + self.offset

    def invert(self, y: np.ndarray) -> np.ndarray:
        """Return target outputs as the source's. A class that the source lacks gives zeros."""
        return (y - self.offset) @ np.divide(1, self.matrix, out=np.zeros_like(self.matrix), where=self.matrix != 0)


@dataclass(frozen=True, eq=False)
class ClassEncoder:
    """Classes as one-hot rows, padded to one of a few widths."""

    classes: np.ndarray
    output_count: int

    replicate_tolerance = 0.05  # Rows of one label are replicates within this share of the median distance.

    @classmethod
    def from_classes(cls, classes: np.ndarray) -> Self:
        """Return the encoder of these distinct labels."""
        return cls(classes, get_padded_size(len(classes)))

    @property
    def likelihood(self) -> Classification:
        """The likelihood of the outputs."""
        return Classification(np.arange(self.output_count) < len(self.classes))

    @property
    def group_names(self) -> tuple[str, ...]:
        """A name for each group of `get_groups`."""
        return tuple(map(str, self.classes.tolist()))

    def encode(self, codes: np.ndarray) -> np.ndarray:
        """Return the outputs for indices into `classes`."""
        return one_hot(codes, self.output_count)

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """Return the most probable label of each row."""
        return self.classes[outputs[:, : len(self.classes)].argmax(1)]

    def get_groups(self, y: np.ndarray) -> np.ndarray:
        """Return the one-hot groups within which the transport moves rows: the classes."""
        return y

    def round_outputs(self, outputs: np.ndarray) -> np.ndarray:
        """Return the nearest valid y to each prediction."""
        return self.encode(outputs.argmax(1))

    def map_predictions(self, predictions: np.ndarray, mapping: OutputMapping) -> np.ndarray:
        """Return a source's probabilities as the target's. The source may be sure of a class that the target lacks."""
        return normalize(mapping(predictions) + np.float32(MIN_PROBABILITY) * mapping.matrix.any(1))

    def compute_error(self, outputs: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None) -> float:
        """Return the error rate."""
        return float(np.average(self.likelihood.compute_errors(outputs, y), weights=weights))

    def get_noise_level(self, error: float) -> float:
        """Return a result of `compute_error` on the scale of an error rate."""
        return error

    def query_model(self, model: Any, rows: Any) -> np.ndarray:
        """Return the outputs of a user's classifier."""
        if hasattr(model, "predict_proba"):
            labels, probabilities = model.classes_, np.asarray(model.predict_proba(rows))
        else:
            labels, codes = np.unique(model.predict(rows), return_inverse=True)
            probabilities = one_hot(codes, len(labels))
        known, labels = self.classes.tolist(), np.asarray(labels).tolist()
        if unknown := [label for label in labels if label not in known]:
            raise ValueError(f"The model predicts {unknown[0]!r}, which is not among the source's labels.")
        return (probabilities @ self.encode(np.array([known.index(label) for label in labels]))).astype(np.float32)

    def map_classes(self, source_labels: list[Any], source: "ClassEncoder") -> OutputMapping:
        """Return the mapping under which each of `classes` is the corresponding one of `source_labels`."""
        is_same = [[bool(label == other) for other in source.classes.tolist()] for label in source_labels]
        matrix = pad_array(pad_array(np.float32(is_same), source.output_count, axis=1), self.output_count)
        return OutputMapping(matrix, np.float32(0))


@dataclass(frozen=True, eq=False)
class ValueEncoder:
    """Numbers, standardized by column. It has the methods of `ClassEncoder`.

    Attributes:
        mean: A scalar for a one-dimensional y, and otherwise one value for each column. So is `scale`.
        band_edges: Standardized quantiles of the first column. The bands between them are the transport's groups.
    """

    mean: np.ndarray
    scale: np.ndarray
    band_edges: np.ndarray

    replicate_tolerance = 0.3  # Equal numbers are stronger evidence of one sample than equal classes are.

    @classmethod
    def fit(cls, values: np.ndarray) -> Self:
        """Return the encoder of an `(n,)` or `(n, k)` array."""
        mean, scale = np.asarray(values.mean(0)), np.asarray(values.std(0))
        scale = np.where(scale > 0, scale, 1)
        first = cls(mean, scale, np.zeros(0)).encode(values)[:, 0]
        below_maximum = first[first < first.max()] if np.ptp(first) else first  # So that no band is empty.
        edges = np.quantile(below_maximum, np.arange(1, BAND_COUNT) / BAND_COUNT, method="lower")
        return cls(mean, scale, np.unique(edges))

    @property
    def output_count(self) -> int:
        return self.mean.size

    @property
    def likelihood(self) -> Regression:
        return Regression(np.ones(self.output_count, bool))

    @property
    def group_names(self) -> tuple[str, ...]:
        edges = [f"{edge:.3g}" for edge in self.band_edges * self.scale.flat[0] + self.mean.flat[0]]
        return (*(f"up to {edge}" for edge in edges), f"over {edges[-1]}")

    def encode(self, values: np.ndarray) -> np.ndarray:
        return ((np.reshape(values, (-1, self.output_count)) - self.mean) / self.scale).astype(np.float32)

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        return outputs.astype(float).reshape(len(outputs), *self.mean.shape) * self.scale + self.mean

    def get_groups(self, y: np.ndarray) -> np.ndarray:
        return one_hot(np.searchsorted(self.band_edges, y[:, 0]), BAND_COUNT)

    def round_outputs(self, outputs: np.ndarray) -> np.ndarray:
        return outputs

    def map_predictions(self, predictions: np.ndarray, mapping: OutputMapping) -> np.ndarray:
        return mapping(predictions)

    def compute_error(self, outputs: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None) -> float:
        """Return the root mean square error in the user's units, over all columns."""
        return float(np.sqrt(np.average((((outputs - y) * self.scale) ** 2).mean(1), weights=weights)))

    def get_noise_level(self, error: float) -> float:
        return min(float(error**2 / np.mean(self.scale**2)), 1) / 2

    def query_model(self, model: Any, rows: Any) -> np.ndarray:
        return self.encode(np.asarray(model.predict(rows), float))

    def map_values(self, source: "ValueEncoder") -> OutputMapping:
        """Return the mapping under which y has the same units on both sides."""
        gains, offsets = source.scale / self.scale, (source.mean - self.mean) / self.scale
        return OutputMapping(np.diag(gains.ravel()).astype(np.float32), offsets.ravel().astype(np.float32))


type LabelEncoder = ClassEncoder | ValueEncoder
