"""Selection of the prior's widths and nugget by the leave-one-out error of a ridge classifier.

That squared error has a closed form. Unlike a misclassification count, it separates priors on a few rows.
"""

from functools import cache

import numpy as np
from sklearn.linear_model import RidgeCV

from jmeta.arrays import TINY
from jmeta.features.prior import DEFAULT_NUGGET, Axis, feature_prior, get_meta_feature_values

MAX_ROW_COUNT = 512  # The cost of each candidate is cubic in the row count.
WIDTH_CANDIDATE_COUNT = 9
MIN_RELATIVE_WIDTH = 0.7  # The smallest nonzero candidate, relative to the mean spacing of a meta-feature's values.
NUGGET_CANDIDATES = (DEFAULT_NUGGET, 0.01, 0.1, 0.5, 1.0)
RELATIVE_PENALTIES = np.geomspace(1e-3, 10, 9)  # Ridge penalties, relative to the total variance of the rows.


def select_prior(x: np.ndarray, codes: np.ndarray, axes: tuple[Axis, ...]) -> tuple[np.ndarray, float]:
    """Run a coordinate search over all widths jointly, then each width, then the nugget.

    Args:
        x: Flat training rows.
        codes: The class index of each row.
        axes: The feature grid.

    Returns:
        The width of each meta-feature, and the nugget.
    """
    sample = np.argsort(codes, kind="stable")[np.linspace(0, len(x) - 1, min(len(x), MAX_ROW_COUNT), dtype=int)]
    x = x[sample]
    targets = np.eye(codes.max() + 1)[codes[sample]]
    candidates = [_list_width_candidates(values) for values in get_meta_feature_values(axes)]

    @cache
    def compute_error(widths: tuple[float, ...], nugget: float = DEFAULT_NUGGET) -> float:
        return compute_leave_one_out_error(feature_prior(axes, np.array(widths), nugget).smooth(x), targets)

    best = min(zip(*candidates, strict=True), key=compute_error)
    for index, widths in enumerate(candidates):
        best = min(((*best[:index], width, *best[index + 1 :]) for width in widths), key=compute_error)
    return np.array(best), min(NUGGET_CANDIDATES, key=lambda nugget: compute_error(best, nugget))


def compute_leave_one_out_error(x: np.ndarray, targets: np.ndarray) -> float:
    """Return the leave-one-out mean squared error of ridge regression with an intercept, at its best penalty."""
    penalties = RELATIVE_PENALTIES * x.var(0).sum() + TINY
    return -float(RidgeCV(penalties).fit(x, targets).best_score_)


def _list_width_candidates(values: np.ndarray) -> np.ndarray:
    """Return zero, followed by a geometric grid from below the spacing of `values` up to their range."""
    gaps = np.diff(np.unique(values))
    if not len(gaps):
        return np.zeros(WIDTH_CANDIDATE_COUNT)
    return np.r_[0, np.geomspace(MIN_RELATIVE_WIDTH * gaps.mean(), gaps.sum(), WIDTH_CANDIDATE_COUNT - 1)]
