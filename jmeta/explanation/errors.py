"""Error estimates from the cross-validated scores of the labeled block."""

import math
from typing import NamedTuple, Self

import numpy as np

from jmeta.explanation.intervals import compute_rate_interval, compute_rmse_interval
from jmeta.explanation.record import Interval
from jmeta.labels import LabelEncoder, ValueEncoder
from jmeta.selection.averaging import EnsembleWeights
from jmeta.selection.candidates import Candidate
from jmeta.target import TargetData

GRAPH_ERROR_RATIO = 0.5  # Held-out scores omit label propagation, which can halve the error.
MIN_TRAINING_SHARE = 0.5
JEFFREYS_COUNT = 0.5  # Added to the errors and to the hits, so that no error in a few rows is not a rate of zero.


class HeldOutRows(NamedTuple):
    """The labeled block, weighted so that each sample counts once.

    Attributes:
        weights: Zero for padding, and for a paired row whose sample also has a true label.
        is_predictable: False for a row that the target's other rows cannot predict, such as a singleton.
        sample_count: Kish's effective number of distinct samples.
        pair_error: The error of the y that the source's model gave to paired rows, over all rows.
    """

    labels: LabelEncoder
    y: np.ndarray
    weights: np.ndarray
    is_predictable: np.ndarray
    sample_count: float
    pair_error: float

    @classmethod
    def build(cls, target: TargetData, labels: LabelEncoder, ensemble: EnsembleWeights, source_error: float) -> Self:
        """Return the rows of `target`. `source_error` is that of the model that labeled the pairs."""
        weights, sample_count = target.get_evaluation_weights()
        pair_share = weights[target.labeled_count :].sum() / weights.sum()
        pair_error = source_error * (math.sqrt(pair_share) if isinstance(labels, ValueEncoder) else pair_share)
        return cls(labels, target.y, weights, ensemble.predictable_weights > 0, sample_count, float(pair_error))

    def compute_error(self, scores: np.ndarray, mask: np.ndarray | bool = True) -> float | None:
        """Return the error of `scores` on the rows in `mask`, or None if there are none."""
        weights = self.weights * mask
        return self.labels.compute_error(self._mask_padding(scores), self.y, weights) if weights.any() else None

    def estimate_error(self, scores: np.ndarray) -> float:
        """Return a point estimate of the error on new rows."""
        error = self.labels.compute_error(self._mask_padding(scores), self.y, self.weights)
        if isinstance(self.labels, ValueEncoder):
            return error
        return (error * self.sample_count + JEFFREYS_COUNT) / (self.sample_count + 2 * JEFFREYS_COUNT)

    def estimate_interval(self, scores: np.ndarray, is_informative: np.ndarray | bool, has_graph: bool) -> Interval:
        """Return an interval for the error of the model that was fitted on all rows.

        Args:
            scores: Each row's held-out scores.
            is_informative: Marks the rows whose held-out class is evidence even if it is right. A wrong class is
                evidence only for a predictable row. Any other row counts as right for the lower limit, and as wrong
                for the upper limit.
            has_graph: Whether the model propagates labels.
        """
        scores = self._mask_padding(scores)
        if isinstance(self.labels, ValueEncoder):
            low, high = compute_rmse_interval(
                self.labels.compute_error(scores, self.y, self.weights), self.sample_count
            )
            high = math.hypot(high, self.pair_error)
        else:
            is_wrong = self.labels.likelihood.compute_errors(scores, self.y) > 0
            min_rate = np.average(is_wrong & self.is_predictable, weights=self.weights)
            max_rate = np.average(is_wrong | np.logical_not(is_informative), weights=self.weights)
            low, high = compute_rate_interval(min_rate, max_rate, self.sample_count)
            high += (1 - high) * self.pair_error
        # A held-out row was predicted from one sample fewer of its class, which matters when there are few.
        training_share = max(1 - self.y.any(0).sum() / self.sample_count, MIN_TRAINING_SHARE)
        low = max(low, self.pair_error) * training_share**2 * (GRAPH_ERROR_RATIO if has_graph else 1)
        return Interval(float(low), float(high))

    def _mask_padding(self, scores: np.ndarray) -> np.ndarray:
        return np.where(self.labels.likelihood.output_mask, np.nan_to_num(scores), -np.inf)


def get_ensemble_scores(
    target: TargetData, labels: LabelEncoder, candidates: list[Candidate], ensemble: EnsembleWeights
) -> np.ndarray:
    """Return the model average's held-out scores, including those of the classes that have no labeled row."""
    head_scores = np.nan_to_num(np.concatenate([candidate.head_scores for candidate in candidates]))
    scores = (head_scores @ ensemble.mixing[: len(head_scores)]).sum(0)
    block_size = len(target.y)
    contrast = labels.likelihood.summarize_labels(target.y, target.weights[:block_size], np.eye(block_size)).contrast
    return ensemble.held_out + scores - scores @ contrast + ensemble.blend.residual.offset
