"""Learn from a handful of examples by metaphor."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jmeta.config import LossConfig as LossConfig
    from jmeta.estimators import MetaphorClassifier as MetaphorClassifier
    from jmeta.estimators import MetaphorRegressor as MetaphorRegressor
    from jmeta.estimators import pose as pose
    from jmeta.evaluation import evaluate as evaluate
    from jmeta.explanation import Explanation as Explanation
    from jmeta.losses import loss as loss
    from jmeta.optimize.solver import search as search
    from jmeta.problem import Problem as Problem
    from jmeta.retrieval import Retriever as Retriever
    from jmeta.serialization import load as load
    from jmeta.source.source import Source as Source
    from jmeta.spaces.base import Description as Description
    from jmeta.spaces.base import Params as Params
    from jmeta.spaces.base import Space as Space
    from jmeta.spaces.registry import SPACES as SPACES

# JAX and scikit-learn take seconds to import, so each name's module is imported on first use.
_EXPORTS = {
    "Description": "spaces.base",
    "Explanation": "explanation",
    "LossConfig": "config",
    "MetaphorClassifier": "estimators",
    "MetaphorRegressor": "estimators",
    "Params": "spaces.base",
    "Problem": "problem",
    "Retriever": "retrieval",
    "SPACES": "spaces.registry",
    "Source": "source.source",
    "Space": "spaces.base",
    "evaluate": "evaluation",
    "load": "serialization",
    "loss": "losses",
    "pose": "estimators",
    "search": "optimize.solver",
}
_PACKAGES = ("concepts", "matching", "metafeatures")
__all__ = [*_EXPORTS]


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return import_module(f"jmeta.{name}")
    if name in _EXPORTS:
        return getattr(import_module(f"jmeta.{_EXPORTS[name]}"), name)
    raise AttributeError(f"module 'jmeta' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*_EXPORTS, *_PACKAGES]
