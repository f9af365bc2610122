"""Saved models and their new rows, read without scikit-learn or JAX where the model allows it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from jmeta.cli.execution import log_notices
from jmeta.files.columns import as_texts
from jmeta.files.dataset import Dataset, DecimalMark
from jmeta.files.labels import LabelSpelling
from jmeta.files.loading import DataFile, ReadOptions, load_for_model
from jmeta.inputs.base import InputEncoder
from jmeta.inputs.pretrained import PretrainedEncoder
from jmeta.prediction.predictor import Predictor
from jmeta.serialization import NotAPredictorError, load, load_predictor


class SavedModel:
    """The model in a file: a metaphor or a matching network.

    Attributes:
        encoder: The input encoder of new rows.
        classes_: The classes, or None for a model that predicts numbers.
    """

    def __init__(self, path: Path, pretrained_encoder: str | None = None) -> None:
        self.path = path
        self._model: Any
        self.encoder: InputEncoder
        self.classes_: Any
        try:
            self._model = load_predictor(path, encoder=pretrained_encoder).predictor
            self.encoder = self._model.encoder
            self.classes_ = getattr(self._model.labels, "classes", None)
        except NotAPredictorError:
            self._model = load(path, encoder=pretrained_encoder)
            if not hasattr(self._model, "predict"):
                raise ValueError(f"{path} holds a retriever. Use it with jmeta retrieve.") from None
            self.encoder = self._model.format_
            self.classes_ = self._model.classes_

    def get_predictor(self, purpose: str) -> Predictor:
        """Return the metaphor's predictor, or raise a ValueError saying that `purpose` needs one."""
        if not isinstance(self._model, Predictor):
            raise ValueError(f"{purpose} needs a model from jmeta train, but {self.path} holds a matching network.")
        return self._model

    def predict(self, X: Any) -> np.ndarray:
        """Return a prediction for each row."""
        return self._model.predict(X)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return one probability for each of `classes_`."""
        if not isinstance(self._model, Predictor):
            return self._model.predict_proba(X)
        outputs: Any = self._model.predict_outputs(X)
        return outputs[:, : len(self.classes_)].astype(float)

    def read_rows(
        self, path: Path, decimal: DecimalMark, label: Sequence[str] | None = None, spelling: LabelSpelling = None
    ) -> Dataset:
        """Read `path` as the model expects it, and log the reader's notices."""
        options = ReadOptions(spelling, raw_images=self.encoder.takes_raw_rows)
        dataset = load_for_model(DataFile(path, label, decimal), self.encoder, options, self.classes_)
        log_notices(dataset.notices)
        if isinstance(self.encoder, PretrainedEncoder) and self.encoder.model.row_type.modality == "text":
            return as_texts(dataset, path)
        return dataset


def add_identifiers(results: pl.DataFrame, dataset: Dataset) -> pl.DataFrame:
    """Put each row's file name or ID before `results`. An ID column that has a result's name gains a prefix."""
    if dataset.names:
        return results.insert_column(0, pl.Series("file", dataset.names))
    if (name := dataset.id_column) is None:
        return results
    return results.insert_column(0, pl.Series(f"input_{name}" if name in results else name, dataset.ids, pl.String))
