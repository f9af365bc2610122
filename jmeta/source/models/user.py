"""A user's own fitted estimator, as a source's model."""

__lazy_modules__ = ["sklearn.base"]

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from jmeta.inputs.base import InputEncoder
from jmeta.labels import LabelEncoder

FOLD_COUNT = 3


@dataclass(frozen=True, eq=False)
class UserModel:
    """A `Model` that passes rows to `estimator` in the source's own columns, units and dtypes.

    Attributes:
        estimator: A model file does not hold it.
    """

    estimator: Any
    encoder: InputEncoder
    labels: LabelEncoder

    is_host_only = True

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self.labels.query_model(self.estimator, self.encoder.restore(x))

    def predict_heads(self, x: np.ndarray) -> np.ndarray:
        return self.predict(x)[None]

    def cross_validate(self, x: np.ndarray, y: np.ndarray) -> np.ndarray | None:
        """Return held-out predictions from refitted clones, or None if the estimator cannot be refitted."""
        predictions, folds = np.zeros_like(y), np.arange(len(y)) % FOLD_COUNT
        try:
            for is_held_out in folds == np.arange(FOLD_COUNT)[:, None]:
                if (copy := clone(self.estimator)) is self.estimator:  # It is frozen.
                    return None
                with warnings.catch_warnings(action="ignore"):
                    copy.fit(self.encoder.restore(x[~is_held_out]), self.labels.decode(y[~is_held_out]))
                predictions[is_held_out] = UserModel(copy, self.encoder, self.labels).predict(x[is_held_out])
        except Exception:  # It is the user's code, which only has to predict.
            return None
        return predictions
