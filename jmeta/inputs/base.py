"""The protocol that every kind of input implements."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from jmeta.features.base import FeatureFamily


class InputEncoder(ABC):
    """Converts one side's rows to canonical rows: float32, centered, and divided by one scale.

    A subclass is a frozen dataclass of plain data, which a model file stores.

    Attributes:
        kind: The name of this kind of data in messages.
        takes_raw_rows: The `raw` argument of `as_rows` for this encoder's rows.
    """

    kind: ClassVar[str]
    takes_raw_rows: ClassVar[bool] = False

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The shape of one canonical row."""

    @property
    @abstractmethod
    def feature_family(self) -> FeatureFamily:
        """The feature transforms that suit these rows."""

    @abstractmethod
    def encode(self, rows: Any) -> np.ndarray:
        """Return the canonical form of `rows`, a result of `as_rows`."""

    def decode(self, canonical: np.ndarray) -> np.ndarray:
        """Return canonical rows as numbers in the user's units."""
        return np.asarray(canonical)

    def restore(self, canonical: np.ndarray) -> Any:
        """Return canonical rows in the form that the user gave, which the user's own model accepts."""
        return self.decode(canonical)

    def find_missing(self, rows: Any) -> np.ndarray:
        """Return a mask of the canonical values of `rows` that `encode` imputes."""
        return np.zeros((len(rows), *self.shape), bool)

    def find_outliers(self, canonical: np.ndarray) -> np.ndarray:
        """Return a mask of the gross outliers in `canonical`, which fitting treats as missing."""
        return np.zeros(canonical.shape, bool)

    @property
    def notices(self) -> tuple[str, ...]:
        """Sentences about what fitting this encoder left out or assumed."""
        return ()
