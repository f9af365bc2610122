"""The protocols of a source's models."""

from typing import Protocol

from jaxtyping import Float

from jmeta.arrays import Array


class Model(Protocol):
    """Plain data that predicts from canonical source rows. Class outputs are padded, and padding has probability zero.

    A model that cannot be traced by JAX has a true attribute `is_host_only`.
    """

    def predict_heads(self, x: Float[Array, "n ..."]) -> Float[Array, "heads n outputs"]:
        """Return estimates of y, a one-hot label or standardized numbers, among which model averaging chooses."""

    def predict(self, x: Float[Array, "n ..."]) -> Float[Array, "n outputs"]:
        """Return probabilities, or standardized numbers."""


class DifferentiableModel(Model, Protocol):
    """A model that is a pytree, and through which a search takes gradients."""

    def compute_losses(self, x: Float[Array, "n ..."], y: Float[Array, "n outputs"]) -> Float[Array, "n"]:
        """Return the negative log-likelihood of each row's y."""
