"""The built-in example of `jmeta train`: handwritten digits that are mirrored, rotated and negative."""

from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import rotate
from sklearn.datasets import load_digits

from jmeta.cli.execution import logger
from jmeta.estimators import MetaphorClassifier
from jmeta.source.source import Source

ROTATION_DEGREES = 30  # Counterclockwise.
MAX_PIXEL_VALUE = 16


class HeldOutErrors(NamedTuple):
    """Error rates on `images` target images that no model was fitted on."""

    images: int
    metaphor: float
    target_only: float
    identity: float

    def __str__(self) -> str:
        rates = {"with the metaphor": self.metaphor, "target only": self.target_only, "identity": self.identity}
        lines = [f"  {name:18} {100 * rate:5.1f} %" for name, rate in rates.items()]
        return "\n".join([f"Error on {self.images} held-out images:", *lines])


def fit_digits(settings: dict[str, Any]) -> tuple[MetaphorClassifier, HeldOutErrors]:
    """Fit a classifier with these `settings` on one image of each digit, and test it beside two baselines."""
    digits = load_digits()
    source_rows, target_rows = np.array_split(np.random.default_rng(0).permutation(len(digits.target)), 2)
    mirrored = digits.images[target_rows, :, ::-1]
    rotated = rotate(mirrored, ROTATION_DEGREES, axes=(1, 2), reshape=False, mode="grid-constant")
    x = (MAX_PIXEL_VALUE - rotated).clip(0, MAX_PIXEL_VALUE)
    y = digits.target[target_rows]
    train = np.unique(y, return_index=True)[1]
    test = np.delete(np.arange(len(y)), train)

    logger.info("The source is %d handwritten digits.", len(source_rows))
    logger.info(
        "The target is other digits, mirrored, turned by %d° and negative. %d have a label.",
        ROTATION_DEGREES,
        len(train),
    )
    source = Source(digits.images[source_rows], digits.target[source_rows], name="handwritten digits")
    model = MetaphorClassifier(source, **settings).fit(x[train], y[train])
    logger.info("Testing on the other %d, beside two baselines", len(test))
    source_model = source.of_classes.get_model()
    unmapped = source_model.labels.decode(source_model.models[0].predict(source_model.encoder.encode(x[test])))
    predictions = model.predict(x[test]), model.without_metaphor().predict(x[test]), unmapped
    return model, HeldOutErrors(len(test), *(float(np.mean(labels != y[test])) for labels in predictions))
