"""scikit-learn's attributes for the columns of a fitted estimator."""

from typing import Any

import numpy as np

from jmeta.inputs.tables import TableEncoder


class ColumnsMixin:
    """Adds `n_features_in_` and `feature_names_in_` to an estimator whose input encoder is `format_`."""

    format_: Any

    @property
    def n_features_in_(self) -> int:
        """The number of columns seen in `fit`."""
        if not isinstance(self.format_, TableEncoder):
            raise AttributeError("Only a model of tables has n_features_in_.")
        return self.format_.column_count

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The column names seen in `fit`."""
        if not isinstance(self.format_, TableEncoder) or self.format_.column_names is None:
            raise AttributeError("Only a model of named columns has feature_names_in_.")
        return np.array(self.format_.column_names, object)
