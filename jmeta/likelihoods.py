"""The likelihood of each task. Scores are estimates of y: a one-hot label, or standardized numbers."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jmeta.arrays import LOG_ZERO, TINY, Array, get_namespace, log_softmax, logsumexp, normalize, safe_exp, softmax

SOURCE_INVERSE_TEMPERATURES = np.geomspace(1, 32, 16, dtype=np.float32)
INVERSE_TEMPERATURE_PENALTY = 1 / 8  # In nats. It keeps a separable source from claiming certainty.
EVIDENCE_INVERSE_TEMPERATURES = np.float32([3, 6, 12, 24])
DEFAULT_INVERSE_TEMPERATURE = 10.0  # It turns good estimates of a one-hot label into logits.
DEFAULT_TEMPERATURE_COUNT = 8  # The default counts as this many observations.
LOG_TEMPERATURE_STEPS = np.linspace(-1.6, 1.6, 9, dtype=np.float32)
LOG_TEMPERATURE_STD = 0.4
MIN_SCORE_VARIANCE = 1e-5
LABEL_NOISE = 0.03  # The assumed share of wrong labels, so that no single row decides.
SCORE_RANGE = (-0.5, 1.5)  # A linear head is unbounded far from the source.
ONE_HOT_EXPONENT = 0.3  # The k - 1 dependent entries of a one-hot label count as (k - 1)^0.3 numbers.
CLASS_RESIDUAL_FLOOR = 0.02
VALUE_RESIDUAL_FLOOR = 1e-4
MIN_VALUE_ERROR = 0.01  # In standard deviations of y.
STUDENT_DEGREES = 3
MIN_PREDICTING_SAMPLES = 2.5  # Two samples fix a line, and a third tests it.


class LabelStatistics(NamedTuple):
    """What the labeled block can show.

    Attributes:
        weights: Zero for padding. The replicates of a row share a total weight of one.
        output_mask: The outputs that have labeled rows.
        contrast: Projects scores onto the differences that labeled rows can show.
        predictable_weights: `weights`, with zero for rows that the other rows cannot predict, such as singletons.
        effective_outputs: The number of independent values in a row's y.
        residual_floor: Added to each row's squared residual, so that no fit counts as perfect.
    """

    y: Float[Array, "l outputs"]
    weights: Float[Array, "l"]
    output_mask: Bool[Array, "outputs"]
    contrast: Float[Array, "outputs outputs"]
    predictable_weights: Float[Array, "l"]
    effective_outputs: Float[Array, ""]
    residual_floor: float

    def project(self, scores: Float[Array, "... l outputs"]) -> Float[Array, "... l outputs"]:
        """Apply `contrast`, and zero the padding."""
        return (self.weights[:, None] > 0) * (scores @ self.contrast)


class Classification(NamedTuple):
    """A softmax over the classes in `output_mask`. The other outputs are padding."""

    output_mask: Bool[Array, "outputs"]

    def compute_log_probabilities(self, scores: Array, inverse_temperature: Array) -> Float[Array, "... outputs"]:
        """Return the log softmax of the scaled scores."""
        xp = get_namespace(scores, inverse_temperature, self)
        return log_softmax(xp.where(self.output_mask, inverse_temperature * scores, LOG_ZERO))

    def predict(self, scores: Float[Array, "... outputs"], inverse_temperature: Array) -> Float[Array, "... outputs"]:
        """Return probabilities."""
        xp = get_namespace(scores, inverse_temperature, self)
        return softmax(xp.where(self.output_mask, inverse_temperature * scores, LOG_ZERO))

    def compute_losses(self, scores: Array, y: Array, inverse_temperature: Array) -> Float[Array, "... n"]:
        """Return each row's negative log-likelihood."""
        return -(y * self.compute_log_probabilities(scores, inverse_temperature)).sum(-1)

    def compute_errors(self, scores: Array, y: Array) -> Float[Array, "... n"]:
        """Return one for each misclassified row, and zero for the others."""
        return (scores.argmax(-1) != y.argmax(-1)).astype(np.float32)

    def clip_scores(self, scores: Array) -> Array:
        """Limit scores to a range around that of a one-hot label."""
        return scores.clip(*SCORE_RANGE)

    def calibrate(self, scores: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[float, np.float32]:
        """Return the mean loss of held-out scores under temperature scaling, and that inverse temperature."""
        options = SOURCE_INVERSE_TEMPERATURES
        # Classes come first, since NumPy reduces a short last axis slowly.
        margins = (scores - scores[:, self.output_mask].max(1, keepdims=True)).T[self.output_mask]
        log_totals = np.log(safe_exp(options[:, None, None] * margins).sum(1))
        row_losses = log_totals - options[:, None] * (y.T[self.output_mask] * margins).sum(0)
        losses = row_losses @ weights + INVERSE_TEMPERATURE_PENALTY * options
        return float(losses.min() / weights.sum()), options[losses.argmin()]

    def summarize_labels(
        self, y: Float[Array, "l outputs"], weights: Float[Array, "l"], replicates: Array
    ) -> LabelStatistics:
        """Return the statistics of a labeled block. `replicates` is one where two rows are the same sample."""
        xp = get_namespace(y, weights)
        is_present = weights @ y > 0
        present = is_present.astype(np.float32)
        contrast = xp.diag(present) - xp.outer(present, normalize(present))
        has_classmate = (y @ y.T * (1 - replicates)) @ weights > 0
        effective_outputs = xp.maximum(present.sum() - 1, 1) ** ONE_HOT_EXPONENT
        return LabelStatistics(
            y, weights, is_present, contrast, weights * has_classmate, effective_outputs, CLASS_RESIDUAL_FLOOR
        )

    def compute_log_evidence(self, scores: Array, labels: LabelStatistics, weights: Float[Array, "l"]) -> Array:
        """Return the log-likelihood of the weighted labels over chance, averaged over a grid of temperatures."""
        grid = EVIDENCE_INVERSE_TEMPERATURES.reshape(-1, *[1] * scores.ndim)
        return logsumexp(self._compute_log_odds(scores, labels, grid) @ weights, 0) - np.float32(np.log(len(grid)))

    def fit_inverse_temperature(
        self, scores: Array, loo_scores: Array, labels: LabelStatistics, weights: Float[Array, "l"], shrinkage: Array
    ) -> Float[Array, ""]:
        """Return the posterior mean temperature scaling for held-out `scores`.

        The prior is centered on `shrinkage` over the spread of each row's `loo_scores` among its wrong classes, which
        even singletons show. The rows with positive `weights` then update it.
        """
        xp = get_namespace(scores, weights)
        is_wrong = labels.output_mask * (1 - labels.y)
        deviations = loo_scores - (normalize(is_wrong) * loo_scores).sum(1, keepdims=True)
        degrees = labels.weights.sum() * xp.maximum(labels.output_mask.sum(dtype=np.float32) - 2, 0)
        variance = labels.weights @ (is_wrong * deviations**2).sum(1) / xp.maximum(degrees, 1)
        observed = -degrees * xp.log(variance + MIN_SCORE_VARIANCE) / 2
        default = DEFAULT_TEMPERATURE_COUNT * float(np.log(DEFAULT_INVERSE_TEMPERATURE))
        center = shrinkage * xp.exp((observed + default) / (degrees + DEFAULT_TEMPERATURE_COUNT))
        steps = LOG_TEMPERATURE_STEPS
        log_likelihood = self._compute_log_odds(scores, labels, center * np.exp(steps)[:, None, None]) @ weights
        return center * xp.exp(softmax(log_likelihood - (steps / LOG_TEMPERATURE_STD) ** 2 / 2) @ steps)

    def _compute_log_odds(self, scores: Array, labels: LabelStatistics, inverse_temperatures: Array) -> Array:
        """Return each label's log-likelihood under label noise, relative to a uniform guess among present classes."""
        probabilities = (labels.y * Classification(labels.output_mask).predict(scores, inverse_temperatures)).sum(-1)
        class_count = labels.output_mask.sum(dtype=np.float32)
        return get_namespace(probabilities).log((1 - LABEL_NOISE) * probabilities * class_count + LABEL_NOISE)


class Regression(NamedTuple):
    """Student's t errors on standardized numbers. It has the methods of `Classification`."""

    output_mask: Bool[Array, "outputs"]

    def predict(self, scores: Float[Array, "... outputs"], inverse_temperature: Array) -> Float[Array, "... outputs"]:
        """Return the scores, which are the predictions."""
        return scores

    def compute_losses(self, scores: Array, y: Array, inverse_temperature: Array) -> Float[Array, "... n"]:
        """Return each row's negative log-likelihood. Heavy tails suit a start that is far off."""
        xp = get_namespace(scores, y, inverse_temperature)
        squares = (inverse_temperature * (scores - y)) ** 2
        return (STUDENT_DEGREES + 1) / 2 * xp.log1p(squares / STUDENT_DEGREES).mean(-1)

    def compute_errors(self, scores: Array, y: Array) -> Float[Array, "... n"]:
        """Return each row's mean squared error."""
        return ((scores - y) ** 2).mean(-1)

    def clip_scores(self, scores: Array) -> Array:
        """Return the scores: numbers may extrapolate."""
        return scores

    def calibrate(self, scores: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the geometric mean of the outputs' root mean square errors, and the inverse of each."""
        errors = np.sqrt(normalize(weights) @ (scores - y) ** 2 + TINY)
        return float(np.exp(np.log(errors).mean())), np.float32(1 / np.maximum(errors, MIN_VALUE_ERROR))

    def summarize_labels(
        self, y: Float[Array, "l outputs"], weights: Float[Array, "l"], replicates: Array
    ) -> LabelStatistics:
        """Return the statistics of a labeled block."""
        contrast = np.eye(y.shape[1], dtype=np.float32) * (weights.sum() > 0)
        effective_outputs = np.float32(y.shape[1] ** ONE_HOT_EXPONENT)
        predictable_weights = weights * (weights.sum() > MIN_PREDICTING_SAMPLES)
        return LabelStatistics(
            y,
            weights,
            self.output_mask & (weights.sum() > 0),
            contrast,
            predictable_weights,
            effective_outputs,
            VALUE_RESIDUAL_FLOOR,
        )

    def compute_log_evidence(self, scores: Array, labels: LabelStatistics, weights: Float[Array, "l"]) -> Array:
        """Return the Gaussian log-likelihood at the best noise level, relative to errors of one standard deviation."""
        mean_error = self.compute_errors(scores, labels.y) @ normalize(weights)
        return -weights.sum() / 2 * get_namespace(mean_error).log(mean_error + labels.residual_floor)

    def fit_inverse_temperature(
        self, scores: Array, loo_scores: Array, labels: LabelStatistics, weights: Float[Array, "l"], shrinkage: Array
    ) -> Float[Array, ""]:
        """Return one: numbers need no temperature."""
        return np.float32(1)


type Likelihood = Classification | Regression
