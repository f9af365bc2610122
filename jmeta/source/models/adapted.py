"""An adapter from any differentiable classifier, such as a matching network or a concept, to a source model."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from jaxtyping import Float

from jmeta.arrays import LOG_ZERO, Array, get_namespace
from jmeta.inputs.base import InputEncoder

HOLDOUT_STRIDE = 5  # Every fifth distinct row of each class is held out to estimate the error.


class DifferentiableClassifier(Protocol):
    """A pytree that classifies canonical source rows."""

    def log_proba(self, x: Float[Array, "n ..."]) -> Float[Array, "n classes"]:
        """Return log class probabilities, which JAX can differentiate with respect to `x`."""


type Learner = Callable[[np.ndarray, np.ndarray], DifferentiableClassifier]  # Takes canonical rows and class codes.


@runtime_checkable
class DifferentiableProvider(Protocol):
    """A `Source(model=)` through whose own gradients metaphors are searched, with no surrogate model."""

    def provide_classifier(self, encoder: InputEncoder) -> tuple[InputEncoder, Learner] | None:
        """Offer a differentiable classifier for a source.

        Args:
            encoder: The encoder that was fitted to the source's rows.

        Returns:
            The encoder whose canonical rows the classifier takes, and the function that fits the classifier. With
            None, the source fits a surrogate, as for any other model.
        """


class AdaptedModel(NamedTuple):
    """A `DifferentiableModel` with a single head: the classifier's probabilities.

    Attributes:
        classifier: The result of a `Learner`.
        padding_log_proba: The log probability, `LOG_ZERO`, of each padding output after the classifier's classes.
    """

    classifier: DifferentiableClassifier
    padding_log_proba: Float[Array, "padding"]

    def predict_log_proba(self, x: Float[Array, "n ..."]) -> Float[Array, "n outputs"]:
        log_proba = self.classifier.log_proba(x)
        xp = get_namespace(log_proba, self.padding_log_proba)
        padding = xp.broadcast_to(self.padding_log_proba, (len(x), len(self.padding_log_proba)))
        return xp.concat([log_proba, padding], axis=1)

    def predict_heads(self, x: Float[Array, "n ..."]) -> Float[Array, "1 n outputs"]:
        return self.predict(x)[None]

    def predict(self, x: Float[Array, "n ..."]) -> Float[Array, "n outputs"]:
        log_proba = self.predict_log_proba(x)
        return get_namespace(log_proba).exp(log_proba)

    def compute_losses(self, x: Float[Array, "n ..."], y: Float[Array, "n outputs"]) -> Float[Array, "n"]:
        """Return log(1 + negative log-likelihood), because a poor start can be wrong by thousands of nats."""
        losses = -(y * self.predict_log_proba(x)).sum(-1)
        return get_namespace(losses).log1p(losses)


def fit_adapted_model(
    learner: Learner, x: np.ndarray, codes: np.ndarray, output_count: int
) -> tuple[AdaptedModel, float]:
    """Fit a provider's classifier to all rows, and estimate its error on held-out rows.

    Args:
        learner: From `DifferentiableProvider.provide_classifier`.
        x: Shuffled canonical rows.
        codes: The class index of each row.
        output_count: The padded number of classes.

    Returns:
        The model, and the held-out error rate. That is 1 if no class has enough distinct rows to hold one out.
    """
    is_held_out = _select_holdout(x, codes)
    error = 1.0
    if is_held_out.any():
        log_proba = learner(x[~is_held_out], codes[~is_held_out]).log_proba(x[is_held_out])
        error = float(np.mean(np.asarray(log_proba).argmax(1) != codes[is_held_out]))
    padding = np.full(output_count - codes.max() - 1, LOG_ZERO, np.float32)
    return AdaptedModel(learner(x, codes), padding), error


def _select_holdout(x: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return a stratified mask in which the copies of a row within a class share their value."""
    is_held_out = np.zeros(len(x), bool)
    for code in np.unique(codes):
        distinct_indices: dict[bytes, int] = {}
        for index in np.flatnonzero(codes == code):
            distinct_index = distinct_indices.setdefault(x[index].tobytes(), len(distinct_indices))
            is_held_out[index] = distinct_index % HOLDOUT_STRIDE == HOLDOUT_STRIDE - 1
    return is_held_out
