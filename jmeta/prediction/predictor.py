"""Everything that a fitted model needs to predict, as plain data."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jmeta.arrays import Array, map_batches
from jmeta.features.base import apply_transforms
from jmeta.inputs.base import InputEncoder
from jmeta.inputs.finite import require_finite
from jmeta.inputs.messages import format_names
from jmeta.inputs.rows import as_rows, take_rows
from jmeta.labels import ClassEncoder, LabelEncoder
from jmeta.likelihoods import Likelihood
from jmeta.prediction.drift import MAX_DRIFT_ROWS, MIN_DRIFT_ROWS, DriftDetector
from jmeta.prediction.graph import LabelGraph
from jmeta.prediction.intervals import ErrorQuantiles, validate_coverage
from jmeta.prediction.metaphor import FittedMetaphor
from jmeta.prediction.novelty import NoveltyModel
from jmeta.prediction.residual import ResidualGP
from jmeta.scheduling import Call, Job, gather_jobs, run_job

BATCH_ROWS = 512  # Small batches keep the kernel matrices in the cache.
BATCH_VALUES = 2**21
CHUNK_ROWS = 2**15  # Rows are encoded in larger chunks, since a data frame has a cost for each column of each.
CHUNK_VALUES = 2**23

logger = logging.getLogger("jmeta")


class Blend(NamedTuple):
    """What turns the metaphors' scores into predictions."""

    residual: ResidualGP
    graph: LabelGraph | None
    inverse_temperature: Float[Array, ""]


@dataclass(frozen=True, eq=False)
class Predictor:
    """A fitted model.

    Attributes:
        encoder: The target's.
        labels: Decodes the outputs.
        metaphors: The top-ranked metaphor, and then the other members of the model average.
        mixing: For each of those, a `(heads, outputs, outputs)` array from its heads' estimates to scores.
        blend: None if the first metaphor predicts alone.
        novelty: None in a model from a version 1 file, as are the next two.
        drift: None also unless the target is a table with numeric columns.
        error_quantiles: None also for classes, and until a fit of one space has been cross-validated.
    """

    encoder: InputEncoder
    labels: LabelEncoder
    metaphors: tuple[FittedMetaphor, ...]
    mixing: tuple[np.ndarray, ...] = ()
    blend: Blend | None = None
    novelty: NoveltyModel | None = None
    drift: DriftDetector | None = None
    error_quantiles: ErrorQuantiles | None = None

    def predict(self, X: Any) -> np.ndarray:
        """Return a label, a number or a row of numbers for each row of `X`."""
        return self.labels.decode(self.predict_outputs(X))

    def predict_outputs(self, X: Any) -> np.ndarray:
        """Return probabilities, padded to `labels.output_count` columns, or standardized numbers.

        It logs one warning if columns have drifted.
        """
        return self._predict_in_batches(X, lambda x: run_job(self.schedule_outputs(x)))

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Return bounds that contain y with probability `coverage`: `(n, 2)`, or `(n, k, 2)` for k columns of y.

        Raises:
            ValueError: If `coverage` is not between 0 and 1, or if the model has no error quantiles.
        """
        validate_coverage(coverage)
        if isinstance(labels := self.labels, ClassEncoder):
            raise ValueError("predict_interval needs a regression model, but this model predicts classes.")
        novelty = self._get_novelty("predict_interval")
        if (quantiles := self.error_quantiles) is None:
            raise ValueError(
                "predict_interval needs cross-validated errors, but this model has one space and was saved without "
                "them. Fit it again, and call explain() before save()."
            )

        def compute_bounds(x: np.ndarray) -> np.ndarray:
            mapped = self.metaphors[0].map_rows(x)
            outputs = run_job(self._schedule_model_outputs(x, mapped))
            return quantiles.compute_bounds(outputs, novelty.prior, novelty.compute_reliability(x, mapped), coverage)

        bounds = self._predict_in_batches(X, compute_bounds)
        return np.stack([labels.decode(bound) for bound in np.unstack(bounds, axis=-1)], axis=-1)

    def is_novel(self, X: Any) -> np.ndarray:
        """Return one boolean for each row of `X`: whether it is unlike the fitted rows.

        Raises:
            ValueError: If the model is from a version 1 file.
        """
        novelty = self._get_novelty("is_novel")
        if novelty.source is None:
            return self.apply_in_batches(X, novelty.target.is_novel)
        return self.apply_in_batches(X, lambda x: novelty.is_novel(x, self.metaphors[0].map_rows(x)))

    def find_drifted_columns(self, X: Any) -> list[str]:
        """Return the numeric columns whose typical size in `X` is not that in the fitted rows, the clearest first."""
        rows = as_rows(X, raw=self.encoder.takes_raw_rows)
        if self.drift is None or len(rows) < MIN_DRIFT_ROWS:
            return []
        indices = np.linspace(0, len(rows) - 1, min(len(rows), MAX_DRIFT_ROWS)).round().astype(int)
        return self.drift.find_columns(self.encoder.encode(take_rows(rows, indices)))

    def transform(self, X: Any) -> Any:
        """Return `X` under the top-ranked metaphor, in its source's columns, units and dtypes."""
        top = self.metaphors[0]
        return top.source.encoder.restore(self.apply_in_batches(X, top.map_rows))

    def read_rows(self, X: Any) -> Any:
        """Return `X` as a validated result of `as_rows`."""
        rows = as_rows(X, raw=self.encoder.takes_raw_rows)
        require_finite(rows)  # All at once, so that an error counts rows from the start.
        return rows

    def apply_in_batches(self, X: Any, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Validate and encode `X`, and concatenate `function` over batches of its canonical rows."""
        rows = self.read_rows(X)
        encoders = self.encoder, *(metaphor.source.encoder for metaphor in self.metaphors)
        row_size = max(math.prod(encoder.shape) for encoder in encoders)

        def apply_to_chunk(chunk: slice) -> np.ndarray:
            x = self.encoder.encode(take_rows(rows, chunk))
            return map_batches(
                lambda batch: function(x[batch]), len(x), np.clip(BATCH_VALUES // row_size, 1, BATCH_ROWS)
            )

        return map_batches(apply_to_chunk, len(rows), np.clip(CHUNK_VALUES // row_size, 1, CHUNK_ROWS))

    def schedule_outputs(self, x: np.ndarray) -> Job[np.ndarray]:
        """Return a job that gives the outputs for canonical rows. Far rows' probabilities tend to the class shares."""
        mapped = yield from self.metaphors[0].schedule_mapping(x)
        outputs = yield from self._schedule_model_outputs(x, mapped)
        if self.novelty is None or not isinstance(self.labels, ClassEncoder):
            return outputs
        reliability = self.novelty.compute_reliability(x, mapped)
        if reliability.min() == 1:
            return outputs
        return reliability * np.nan_to_num(outputs) + (1 - reliability) * self.novelty.prior

    def schedule_metaphor_scores(self, x: np.ndarray, top_mapped: np.ndarray | None = None) -> Job[np.ndarray]:
        """Return a job that gives the model average of the metaphors, before the residual process.

        `top_mapped` is `x` under the top-ranked metaphor, if that is already computed.
        """

        def score_member(metaphor: FittedMetaphor, mixing: np.ndarray) -> Job[np.ndarray]:
            mapped = top_mapped
            if mapped is None or metaphor is not self.metaphors[0]:
                mapped = yield from metaphor.schedule_mapping(x)
            return ((yield from metaphor.schedule_heads(mapped)) @ mixing).sum(0)

        members = (score_member(*member) for member in zip(self.metaphors, self.mixing, strict=True) if member[1].any())
        scores = yield from gather_jobs(members)
        return sum(scores, np.zeros((len(x), self.labels.output_count), np.float32))

    def _schedule_model_outputs(self, x: np.ndarray, top_mapped: np.ndarray) -> Job[np.ndarray]:
        if self.blend is None:
            return (yield from self.metaphors[0].schedule_prediction(top_mapped, self.labels))
        metaphor_scores = yield from self.schedule_metaphor_scores(x, top_mapped)
        (outputs,) = yield [Call(predict_blend, (), (self.labels.likelihood, self.blend, x, metaphor_scores))]
        return outputs

    def _predict_in_batches(self, X: Any, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """`apply_in_batches`, with the warning about drift."""
        rows = as_rows(X, raw=self.encoder.takes_raw_rows)
        results = self.apply_in_batches(rows, function)
        if columns := self.find_drifted_columns(rows):
            logger.warning(
                "Drift in the column(s) %s: the values are much larger or smaller than in the fitted rows, so "
                "predictions may be wrong. Check whether the units have changed.",
                format_names(columns),
            )
        return results

    def _get_novelty(self, method_name: str) -> NoveltyModel:
        if self.novelty is None:
            raise ValueError(
                f"{method_name} needs statistics that a version 1 model file does not hold. Fit the model again."
            )
        return self.novelty


def predict_blend(
    likelihood: Likelihood, blend: Blend, x: Float[Array, "n ..."], metaphor_scores: Float[Array, "n outputs"]
) -> Float[Array, "n outputs"]:
    """Add the residual process to the metaphors' scores, smooth them on the graph, and apply the likelihood."""
    features = apply_transforms(blend.residual.transforms, x)
    scores = metaphor_scores + blend.residual.predict(features)
    if blend.graph is not None:
        scores = blend.graph.smooth_scores(features, metaphor_scores, scores)
    return likelihood.predict(scores, blend.inverse_temperature)
