"""Novelty scores: how far a canonical row lies from the fitted rows, from column statistics alone."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jmeta.arrays import flatten_rows

SCORE_NAMES = ("peak", "magnitude", "negative magnitude", "distance")
MAX_COLUMN_MAJOR_WIDTH = 128  # NumPy is slow on short rows, so those are transposed in memory.


class RowDensity(NamedTuple):
    """Column statistics of flattened rows. An array of length one applies to every column.

    Attributes:
        upper_gain: The inverse of each column's spread above its mean. `lower_gain` is that below it.
        gain: The inverse of each column's standard deviation.
        max_deviation: Standardized values are clipped to this for the distance, so that no column dominates it.
        axes: Scaled principal axes, whose squared projections are subtracted to give a Mahalanobis distance.
        origin: The canonical form of a row of zeros.
        magnitude_weights: Average the roots of the absolute values, to about one for a fitted row.
        magnitude_floor: Added to that average. In few columns, an ordinary row can be close to zero.
    """

    mean: Float[np.ndarray, "d"]
    upper_gain: Float[np.ndarray, "#d"]
    lower_gain: Float[np.ndarray, "#d"]
    gain: Float[np.ndarray, "#d"]
    max_deviation: float
    axes: Float[np.ndarray, "d axes"]
    origin: Float[np.ndarray, "#d"]
    magnitude_weights: Float[np.ndarray, "d"]
    magnitude_floor: float

    def score_rows(self, x: Float[np.ndarray, "n ..."]) -> Float[np.ndarray, "scores n"]:
        """Return the logarithm of each of `SCORE_NAMES`."""
        return np.vstack([self.score_extremes(x), self._score_distances(flatten_rows(x))])

    def score_extremes(self, x: Float[np.ndarray, "n ..."]) -> Float[np.ndarray, "scores-1 n"]:
        """Return all scores but the distance, which costs the most. The peak is the largest deviation of any column."""
        x = flatten_rows(x)
        x = np.asfortranarray(x) if x.shape[1] <= MAX_COLUMN_MAJOR_WIDTH else x
        # In-place operations halve the time, which every prediction of a class spends.
        values = x - self.mean
        upper = (values * self.upper_gain).max(1)
        lower = np.multiply(values, self.lower_gain, out=values).min(1)
        roots = np.sqrt(np.abs(np.subtract(x, self.origin, out=values), out=values), out=values)
        log_magnitude = 2 * np.log(roots @ self.magnitude_weights + self.magnitude_floor)
        return np.array([np.log1p(np.maximum(upper, -lower)), log_magnitude, -log_magnitude])

    def _score_distances(self, x: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "n"]:
        standardized = ((x - self.mean) * self.gain).clip(-self.max_deviation, self.max_deviation)
        projections = standardized @ self.axes
        squares = np.vecdot(standardized, standardized) - np.vecdot(projections, projections)
        return np.log1p(np.maximum(squares, 0)) / 2


class NoveltyDetector(NamedTuple):
    """A density with calibrated limits.

    Attributes:
        novel_limits: A row with any score above its limit is novel.
        far_limits: Above these higher limits on `score_extremes`, a prediction falls back towards the prior.
        decay: The exponent with which the reliability falls beyond `far_limits`.
    """

    density: RowDensity
    novel_limits: Float[np.ndarray, "scores"]
    far_limits: Float[np.ndarray, "scores-1"]
    decay: float

    def is_novel(self, x: Float[np.ndarray, "n ..."]) -> np.ndarray:
        """Return one boolean for each row."""
        return (self.density.score_rows(x) > self.novel_limits[:, None]).any(0)

    def compute_reliability(self, x: Float[np.ndarray, "n ..."]) -> Float[np.ndarray, "n"]:
        """Return the weight of the model's prediction: exactly one for an ordinary row, and near zero for a far one."""
        excess = (self.density.score_extremes(x) - self.far_limits[:, None]).max(0)
        return np.exp(-self.decay * excess.clip(0))


class NoveltyModel(NamedTuple):
    """Detectors on both sides of the top-ranked metaphor. A row is as novel as the stricter of them finds it.

    Attributes:
        target: Scores canonical target rows.
        source: Scores mapped rows. It is None if the target has enough rows, or if the map is not trusted.
        prior: The class shares, or the mean of the standardized y.
    """

    target: NoveltyDetector
    source: NoveltyDetector | None
    prior: Float[np.ndarray, "outputs"]

    def is_novel(self, x: np.ndarray, mapped: np.ndarray) -> np.ndarray:
        """Return one boolean for each row of `x`, whose mapped rows are `mapped`."""
        is_novel = self.target.is_novel(x)
        return is_novel if self.source is None else is_novel | self.source.is_novel(mapped)

    def compute_reliability(self, x: np.ndarray, mapped: np.ndarray) -> Float[np.ndarray, "n 1"]:
        """Return the lower of the detectors' reliabilities, as a column."""
        reliability = self.target.compute_reliability(x)
        if self.source is not None:
            reliability = np.minimum(reliability, self.source.compute_reliability(mapped))
        return reliability[:, None].astype(np.float32)
