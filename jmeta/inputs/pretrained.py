"""The input encoder for texts, images or arrays that a pretrained model embeds."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from jmeta.features.embeddings import EmbeddingFeatures
from jmeta.inputs.base import InputEncoder
from jmeta.inputs.embedding import EmbeddingModel, EncoderSetting
from jmeta.inputs.finite import standardize
from jmeta.inputs.rows import as_rows, require_feature_count
from jmeta.inputs.tables import TableEncoder


@dataclass(frozen=True, eq=False)
class PretrainedEncoder(InputEncoder):
    """Embeds rows, centers the vectors, and divides them by one scale. `decode` gives the model's vectors.

    Attributes:
        model: The frozen model.
        mean: The mean vector.
        scale: The root mean square of the centered vectors.
    """

    kind: ClassVar[str] = "embedding"
    takes_raw_rows: ClassVar[bool] = True

    model: EmbeddingModel
    mean: np.ndarray
    scale: float

    @classmethod
    def fit(cls, *parts: np.ndarray, setting: EncoderSetting) -> Self:
        """Fit an encoder.

        Args:
            *parts: Results of `as_rows(raw=True)`, such as the labeled and the unlabeled rows.
            setting: The user's `encoder` argument.
        """
        model = EmbeddingModel.create(setting, parts[0][0])
        require_feature_count(model.probe_outputs.shape[1], "The encoder's output")
        vectors = np.concatenate([model.embed(part) for part in parts], dtype=float)
        return cls(model, vectors.mean(0), float(np.sqrt(vectors.var(0).mean())) or 1.0)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.mean.shape

    @property
    def feature_family(self) -> EmbeddingFeatures:
        return EmbeddingFeatures()

    def encode(self, rows: Any) -> np.ndarray:
        return standardize(self.model.embed(as_rows(rows, raw=True)), self.mean, self.scale)

    def decode(self, canonical: np.ndarray) -> np.ndarray:
        return np.asarray(canonical, np.float64) * self.scale + self.mean

    @cached_property
    def table_view(self) -> TableEncoder:
        """The encoder of the table that has a column for each dimension of the vectors."""
        names = tuple(f"dimension {index}" for index in range(len(self.mean)))
        return TableEncoder(None, len(names), names, self.mean, self.scale)


def have_same_model(target: InputEncoder, source: InputEncoder) -> bool:
    """Return whether both sides embed their rows with one pretrained model."""
    are_pretrained = isinstance(target, PretrainedEncoder) and isinstance(source, PretrainedEncoder)
    return are_pretrained and target.model.is_same_as(source.model)  # type: ignore[attr-defined]
