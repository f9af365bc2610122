"""Everything that a search needs from a source. A model file does not hold it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from jaxtyping import Float

from jmeta.arrays import Array
from jmeta.source.models.base import DifferentiableModel
from jmeta.source.prototypes import Prototypes

if TYPE_CHECKING:
    from jmeta.features.prior import FeaturePrior

AXIS_COUNT = 32
MAX_SAMPLE_ROWS = 1024
MAX_SAMPLE_VALUES = 2**22


class SourceStatistics(NamedTuple):
    """A source, as a pytree.

    Attributes:
        model: The differentiable model through which the loss measures target error.
        prototypes: The weighted points that represent the source in the transport.
        x: A shuffled sample of canonical rows, from which spaces build their starts.
        groups: Each row's one-hot class or band, and zeros for padding.
        axes: The leading principal axes of the flattened rows, or None for texts.
        feature_prior: Which features are alike, if that is known.
        resizer: Shrinks rows to a size that `model` and the metric also accept, or None.
    """

    model: DifferentiableModel
    prototypes: Prototypes
    x: Float[Array, "n ..."]
    groups: Float[Array, "n groups"]
    axes: Float[Array, "d axes"] | None = None
    feature_prior: "FeaturePrior | None" = None
    resizer: Callable[[Array], Array] | None = None

    @property
    def is_shared(self) -> bool:
        """A batch of fits holds one copy."""
        return True
