"""Model files: plain data under stable tags. Reading one imports only the modules of the records that it holds."""

from jmeta.serialization.estimators import NotAPredictorError, SavedEstimator, load, load_predictor, save_estimator
from jmeta.serialization.records import load_record, save_record

__all__ = [
    "NotAPredictorError",
    "SavedEstimator",
    "load",
    "load_predictor",
    "load_record",
    "save_estimator",
    "save_record",
]
