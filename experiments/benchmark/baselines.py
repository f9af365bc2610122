"""Target-only scikit-learn classifiers, the peers of the tasks that have no stored results."""

from itertools import product

import numpy as np
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler, normalize
from sklearn.svm import SVC

from experiments.benchmark.splits import Split

ROW_NORM = 4  # Unit rows would be too short for the classifiers' regularization.
CLASSIFIERS = {
    "logistic": LogisticRegression(max_iter=200),
    "svm": SVC(C=10),
    "1-nn": KNeighborsClassifier(1),
    "lda": LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.5),
}


def compute_baseline_errors(split: Split) -> dict[str, float]:
    """Return the test error in percent of each classifier after each preprocessing."""
    labeled_x, test_x = (x.reshape(len(x), -1).astype(float) for x in (split.labeled_x, split.test_x))
    mean_roots = _normalize_roots(labeled_x).mean(0)
    transforms = {
        "overall": lambda x: (x - labeled_x.mean()) / labeled_x.std(),
        "columns": StandardScaler().fit(labeled_x).transform,
        "unit": lambda x: ROW_NORM * normalize(x - labeled_x.mean(0)),
        "square roots": lambda x: ROW_NORM * normalize(_normalize_roots(x) - mean_roots),
    }
    has_class_variance = len(labeled_x) > len(np.unique(split.labeled_y))
    names = [name for name in CLASSIFIERS if has_class_variance or name != "lda"]
    errors = {}
    for name, (transform_name, transform) in product(names, transforms.items()):
        classifier = clone(CLASSIFIERS[name]).fit(transform(labeled_x), split.labeled_y)
        errors[f"target only/{name} ({transform_name})"] = 100 * (1 - classifier.score(transform(test_x), split.test_y))
    return errors


def _normalize_roots(x: np.ndarray) -> np.ndarray:
    return normalize(np.sqrt(np.abs(x)))
