"""The part of a source that predicts, and that a model file holds."""

from dataclasses import dataclass

from jmeta.inputs.base import InputEncoder
from jmeta.labels import LabelEncoder
from jmeta.source.models.base import Model


@dataclass(frozen=True, eq=False)
class SourceModel:
    """A source's encoders and models.

    Attributes:
        name: The name in explanations.
        models: The first predicts. Model averaging uses the heads of all of them, in order.
        error: The first model's held-out error: a rate, or a root mean square in the user's units.
        row_count: The rows that the user gave.
        used_row_count: The rows that the first model was fitted on.
    """

    name: str | None
    encoder: InputEncoder
    labels: LabelEncoder
    models: tuple[Model, ...]
    error: float
    row_count: int
    used_row_count: int
