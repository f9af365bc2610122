"""The type that most data sets share."""

import numpy as np

type LabeledRows = tuple[np.ndarray, np.ndarray]
