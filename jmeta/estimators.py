"""The scikit-learn API and its validation."""

# A loaded model predicts without these, and so without JAX.
__lazy_modules__ = [
    "cloudpickle",
    "jmeta.columns.sql",
    "jmeta.control",
    "jmeta.explanation.building",
    "jmeta.fit",
    "jmeta.label_matching",
    "jmeta.optimizers",
    "jmeta.plan",
    "jmeta.progress",
    "jmeta.serialization",
    "jmeta.source.source",
    "jmeta.spaces.registry",
    "narwhals",
    "optax",
]

import copy
import logging
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import cloudpickle
import narwhals as nw
import numpy as np
import optax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, TransformerMixin
from sklearn.metrics import r2_score
from sklearn.utils import check_random_state, check_scalar
from sklearn.utils._set_output import _get_output_config
from sklearn.utils.validation import check_is_fitted

from jmeta.atomic import PathLike
from jmeta.columns.sql import build_select
from jmeta.config import SEARCH, LossConfig
from jmeta.control import index_tree
from jmeta.explanation.building import build_explanation
from jmeta.fit import cross_validate, fit_plan, remove_metaphors
from jmeta.inputs.base import InputEncoder
from jmeta.inputs.labels import UNLABELED, encode_labels, encode_values
from jmeta.inputs.names import ColumnsMixin
from jmeta.inputs.rows import as_rows
from jmeta.inputs.tables import TableEncoder
from jmeta.inputs.weights import read_sample_weights
from jmeta.label_matching import encode_target_classes, encode_target_values
from jmeta.optimizers import intern_optimizer
from jmeta.plan import FitSettings, build_plan
from jmeta.prediction.suggestion import suggest_labels
from jmeta.progress import run_job_with_progress
from jmeta.scheduling import run_job
from jmeta.serialization import save_estimator
from jmeta.source.models.user import UserModel
from jmeta.source.source import Source
from jmeta.spaces.registry import SPACES, resolve_spaces, select_spaces
from jmeta.threads import limit_blas_threads

if TYPE_CHECKING:
    from jmeta.explanation import Explanation
    from jmeta.fit import FitResult
    from jmeta.plan import EncodedLabels, FitPlan
    from jmeta.problem import Problem
    from jmeta.spaces.registry import SpaceSetting

DEFAULT_LOSS = LossConfig()
CLOSURE_ATTRIBUTES = ("source", "spaces", "optimizer", "encoder", "predictor_", "_result")

logger = logging.getLogger("jmeta")


class MetaphorEstimator(ColumnsMixin, TransformerMixin, BaseEstimator):
    """What `MetaphorClassifier` and `MetaphorRegressor` share."""

    __metadata_request__fit: ClassVar = {"unlabeled": True, "pairs": True}

    def __init__(
        self,
        source: "Source | Sequence[Source]",
        *,
        spaces: "SpaceSetting" = "auto",
        optimizer: "optax.GradientTransformation | None" = None,
        steps: int = SEARCH.steps,
        error_weight: float = DEFAULT_LOSS.error_weight,
        transport_weight: float = DEFAULT_LOSS.transport_weight,
        epsilon: float = DEFAULT_LOSS.epsilon,
        encoder: Any = None,
        column_map: Mapping[Any, Any] | None = None,
        keep_columns: Sequence[Any] = (),
        drop_columns: Sequence[Any] = (),
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.source = source
        self.spaces = spaces
        self.optimizer = optimizer
        self.steps = steps
        self.error_weight = error_weight
        self.transport_weight = transport_weight
        self.epsilon = epsilon
        self.encoder = encoder
        self.column_map = column_map
        self.keep_columns = keep_columns
        self.drop_columns = drop_columns
        self.random_state = random_state

    def fit(
        self,
        X: Any = None,
        y: Any = None,
        unlabeled: Any = None,
        pairs: tuple[Any, Any] | None = None,
        sample_weight: Any = None,
    ) -> Self:
        """Find the metaphor.

        Args:
            X: Target rows. With `unlabeled` or `pairs`, X and y may be left out.
            y: Their labels. A row whose label is None or NaN is unlabeled.
            unlabeled: More target rows, with no labels.
            pairs: `(target_rows, source_rows)`: the same samples, as each side measures them. For texts, a word list
                or translated sentences.
            sample_weight: A non-negative weight for each row of X.

        Raises:
            FloatingPointError: If a search ends in NaN.
        """
        plan = self.build_plan(X, y, unlabeled, pairs, sample_weight)
        logger.info("Searching %s", ", ".join({space.name: None for task in plan.tasks for space in task.spaces}))
        with limit_blas_threads() if plan.is_small else nullcontext():
            return self.set_result(run_job_with_progress(fit_plan(plan)))

    def build_plan(
        self, X: Any = None, y: Any = None, unlabeled: Any = None, pairs: Any = None, sample_weight: Any = None
    ) -> "FitPlan":
        """Validate the settings and the arguments of `fit`. A sweep fits many plans together."""
        sources, settings = self._get_sources(), self.validate_settings()
        if settings.encoder is None:
            models = (getattr(source.data.encoder, "model", None) for source in sources)
            settings = settings._replace(encoder=next((model.function for model in models if model), None))
        is_omitted = X is None and y is None and (pairs is not None or unlabeled is not None)
        rows = None if is_omitted else as_rows(X, raw=settings.encoder is not None)
        row_count = 0 if rows is None else len(rows)
        labels = self._encode_labels(sources, [] if rows is None else y, row_count, settings)
        return build_plan(rows, labels, read_sample_weights(sample_weight, row_count), unlabeled, pairs, settings)

    def set_result(self, result: "FitResult") -> Self:
        """Become the model that a job of `jmeta.fit` returned."""
        self.predictor_ = result.predictor
        self._result: FitResult | None = result
        self._explanation: Explanation | None = None
        return self

    def validate_settings(self) -> "FitSettings":
        """Return the settings, or raise an error that names a bad one."""
        check_scalar(self.steps, "steps", Integral, min_val=0)
        for name, bounds in {"error_weight": "left", "transport_weight": "left", "epsilon": "neither"}.items():
            value = check_scalar(getattr(self, name), name, Real, min_val=0, max_val=np.inf, include_boundaries=bounds)
            if np.isnan(value):
                raise ValueError(f"{name} is NaN.")
        if not (self.optimizer is None or isinstance(self.optimizer, optax.GradientTransformation)):
            raise TypeError(
                f"optimizer must be an optax transformation, such as optax.adam(0.1), not {self.optimizer!r}."
            )
        if not isinstance(self.column_map, Mapping | None):
            raise TypeError(
                f"column_map must be a dict from target columns to source columns, not {self.column_map!r:.60}."
            )
        return FitSettings(
            spaces=resolve_spaces(self.spaces),
            loss=LossConfig(float(self.error_weight), float(self.transport_weight), float(self.epsilon)),
            optimizer=None if self.optimizer is None else intern_optimizer(self.optimizer),
            steps=int(self.steps),
            seed=check_random_state(self.random_state).randint(2**31),
            column_map=self.column_map or {},
            keep_columns=self.keep_columns,
            drop_columns=self.drop_columns,
            encoder=self.encoder,
        )

    def predict(self, X: Any) -> np.ndarray:
        """Return a prediction for each row, which does not depend on the other rows."""
        check_is_fitted(self)
        return self.predictor_.predict(X)

    def transform(self, X: Any) -> Any:
        """Return the rows under the top-ranked metaphor, in its source's shape and units.

        The result is an array. After `set_output`, or for a source with the user's own model, a table keeps the
        source's columns and dtypes.
        """
        check_is_fitted(self)
        rows, library = self.predictor_.transform(X), _get_output_config("transform", self)["dense"]
        frame = nw.from_native(rows, eager_only=True, pass_through=True)
        if not isinstance(frame, nw.DataFrame):
            return rows
        if library != "default":
            columns = {name: frame[name].to_list() for name in frame.columns}
            is_native = frame.implementation.value == library
            return rows if is_native else nw.from_dict(columns, backend=library).to_native()
        return rows if isinstance(self.predictor_.metaphors[0].source.models[0], UserModel) else np.asarray(rows)

    def explain(self) -> "Explanation":
        """Return how the target relates to the source, and how far to trust the model."""
        check_is_fitted(self)
        if self._explanation is None:
            self._explanation = build_explanation(self._cross_validate())
        return self._explanation

    def is_novel(self, X: Any) -> np.ndarray:
        """Return one boolean for each row: whether it is unlike the fitted rows, so that its prediction is doubtful."""
        check_is_fitted(self)
        return self.predictor_.is_novel(X)

    def suggest_labels(self, X: Any, count: int) -> np.ndarray:
        """Return the indices of the `count` rows of `X` whose labels would help the next fit most."""
        check_is_fitted(self)
        return suggest_labels(self.predictor_, X, count)

    def without_metaphor(self) -> Self:
        """Return a copy that predicts from the same target rows alone, which shows what the source adds."""
        check_is_fitted(self)
        if not len(self._get_result().plan.target.samples):
            raise ValueError(
                "without_metaphor needs labeled rows or pairs, but the model was fitted on unlabeled rows."
            )
        return copy.copy(self).set_result(run_job_with_progress(remove_metaphors(self._get_result())))

    def to_sql(self, table: str, dialect: str = "sqlite") -> str:
        """Return a SELECT from `table` that computes `transform`.

        Raises:
            ValueError: If SQL cannot express the top-ranked map.
        """
        check_is_fitted(self)
        top = self.predictor_.metaphors[0]
        return build_select(top.params, self.predictor_.encoder, top.source.encoder, table, dialect)

    def save(self, path: PathLike) -> None:
        """Write one file, which `jmeta.load` reads."""
        check_is_fitted(self)
        save_estimator(self, path)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the columns of `transform`."""
        check_is_fitted(self)
        encoder = self.predictor_.metaphors[0].source.encoder
        if not isinstance(encoder, TableEncoder):
            raise AttributeError("Only a source that is a table has feature names.")
        return np.array(encoder.output_names, object)

    @property
    def format_(self) -> InputEncoder:
        """The target's encoder."""
        return self.predictor_.encoder

    @format_.setter
    def format_(self, encoder: InputEncoder) -> None:
        self.predictor_ = replace(self.predictor_, encoder=encoder)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        # Optimizers and spaces hold closures, which only cloudpickle can serialize.
        state = dict(super().__getstate__())
        closures = {key: state.pop(key) for key in CLOSURE_ATTRIBUTES if key in state}
        return state | {"_closures": cloudpickle.dumps(closures)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        closures = cloudpickle.loads(state.pop("_closures"))
        super().__setstate__(state | closures)

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__)
        return other

    def _get_saved_explanation(self) -> "Explanation":
        """Return the explanation, without a cross-validation that `fit` skipped."""
        explanation = self._explanation or build_explanation(self._get_result())
        if self.predictor_.blend is None:  # The predictor holds no labeled row, so the file must not either.
            return replace(explanation, plot=explanation.plot._replace(gallery=None))
        return explanation

    def _cross_validate(self) -> "FitResult":
        """Run the cross-validation if `fit` skipped it, and keep its error quantiles."""
        self._result = run_job_with_progress(cross_validate(self._get_result()))
        self.predictor_ = replace(self.predictor_, error_quantiles=self._result.predictor.error_quantiles)
        return self._result

    def _get_result(self) -> "FitResult":
        if (result := getattr(self, "_result", None)) is None:
            raise ValueError("A loaded model no longer has the rows that it was fitted on.")
        return result

    def _get_sources(self) -> "list[Source]":
        if self.source is None:
            raise ValueError("A loaded model has no source to fit again with. Give it one with set_params(source=...).")
        sources: list[Any] = list(self.source) if isinstance(self.source, list | tuple) else [self.source]
        if not sources or not all(isinstance(source, Source) for source in sources):
            raise TypeError(f"source must be a jmeta.Source(X, y), or a list of them, not {self.source!r:.60}.")
        return sources

    def _encode_labels(
        self, sources: "list[Source]", y: Any, row_count: int, settings: "FitSettings"
    ) -> "EncodedLabels":
        raise NotImplementedError


class MetaphorClassifier(ClassifierMixin, MetaphorEstimator):
    """Finds a map from a target with few or no labeled rows to a source, and predicts classes through it.

    Args:
        source: A `Source`, or a list of them.
        spaces: "auto", or a list of names and `Space`s, which are averaged with a target-only learner. With only one,
            the prediction is exactly the source's at the mapped row.
        labels: "shared" if equal labels mean the same class, "match" to search for which source class each target
            class is like, or a dict from target labels to source labels.
        optimizer: Any optax transformation. The default is Adam with a cosine schedule.
        steps: The number of optimizer steps. With 0, the best start is kept.
        error_weight: The weight of the loss on the labeled rows.
        transport_weight: The weight of the Sinkhorn distance.
        epsilon: Sinkhorn's ε, as a share of the source's variance.
        encoder: The target's pretrained encoder, as in `Source`. By default it is the source's, if that has one.
        column_map: Known matches, from a target column to a source column, or to None for no match.
        keep_columns: Target columns to use even if they look like IDs, dates or constants.
        drop_columns: Target columns to leave out.
        random_state: As in scikit-learn.

    >>> from sklearn.datasets import load_digits
    >>> digits = load_digits()
    >>> source = Source(digits.images[900:], digits.target[900:])
    >>> model = MetaphorClassifier(source, spaces="geometric").fit(16 - digits.images[:10], digits.target[:10])
    >>> model.explain().summary
    'negative'
    """

    def __init__(
        self,
        source: "Source | Sequence[Source]",
        *,
        spaces: "SpaceSetting" = "auto",
        labels: Literal["shared", "match"] | Mapping[Any, Any] = "shared",
        optimizer: "optax.GradientTransformation | None" = None,
        steps: int = SEARCH.steps,
        error_weight: float = DEFAULT_LOSS.error_weight,
        transport_weight: float = DEFAULT_LOSS.transport_weight,
        epsilon: float = DEFAULT_LOSS.epsilon,
        encoder: Any = None,
        column_map: Mapping[Any, Any] | None = None,
        keep_columns: Sequence[Any] = (),
        drop_columns: Sequence[Any] = (),
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        super().__init__(
            source,
            spaces=spaces,
            optimizer=optimizer,
            steps=steps,
            error_weight=error_weight,
            transport_weight=transport_weight,
            epsilon=epsilon,
            encoder=encoder,
            column_map=column_map,
            keep_columns=keep_columns,
            drop_columns=drop_columns,
            random_state=random_state,
        )
        self.labels = labels

    @property
    def classes_(self) -> np.ndarray:
        """The label of each column of `predict_proba`."""
        return self.predictor_.labels.classes  # type: ignore[union-attr]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return one probability for each of `classes_`."""
        check_is_fitted(self)
        probabilities = self.predictor_.predict_outputs(X)[:, : len(self.classes_)].astype(float)
        return probabilities / probabilities.sum(1, keepdims=True)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy on the rows that have a label."""
        predictions = self.predict(X)
        labels, codes = encode_labels(y, len(predictions))
        weights = _get_score_weights(codes != UNLABELED, sample_weight)
        is_correct = [bool(a == b) for a, b in zip(predictions.tolist(), labels[codes].tolist(), strict=True)]
        return float(np.average(is_correct, weights=weights))

    def _encode_labels(
        self, sources: "list[Source]", y: Any, row_count: int, settings: "FitSettings"
    ) -> "EncodedLabels":
        return encode_target_classes(sources, y, row_count, self.labels)


class MetaphorRegressor(RegressorMixin, MetaphorEstimator):
    """`MetaphorClassifier` for a numeric y of one or several columns. It has the same settings but `labels`.

    In the transport, bands of y take the place of classes.

    >>> celsius = np.linspace(0, 30, 200)[:, None]
    >>> source = Source(celsius, 2.5 * celsius[:, 0])
    >>> model = MetaphorRegressor(source, spaces="scale").fit([[41], [59], [77]], [12.5, 37.5, 62.5])
    >>> int(model.predict([[68]]).round()[0])
    50
    """

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Return a prediction interval for each row. After a fit of one space, the first call cross-validates it.

        Args:
            X: Target rows.
            coverage: The probability that an interval contains its row's y.

        Returns:
            The lower and upper bounds, of shape `(n, 2)`, or `(n, k, 2)` for a y of k columns.
        """
        check_is_fitted(self)
        if self.predictor_.error_quantiles is None and getattr(self, "_result", None) is not None:
            self._cross_validate()
        return self.predictor_.predict_interval(X, coverage)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R² on the rows that have a label."""
        predictions = self.predict(X)
        values = encode_values(y, len(predictions))
        weights = _get_score_weights(~np.isnan(values).reshape(len(values), -1).any(1), sample_weight)
        return float(r2_score(values[weights > 0], predictions[weights > 0], sample_weight=weights[weights > 0]))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _encode_labels(
        self, sources: "list[Source]", y: Any, row_count: int, settings: "FitSettings"
    ) -> "EncodedLabels":
        return encode_target_values(sources, y, row_count, may_change_units=len(settings.spaces) != 1)


def pose(source: "Source", X: Any = None, y: Any = None, unlabeled: Any = None, pairs: Any = None) -> "Problem":
    """Return the pytree that `loss` and `search` take, from the arguments of `fit`. The source sets the task."""
    estimator = (MetaphorRegressor if source.is_numeric else MetaphorClassifier)(source, random_state=0)
    task = estimator.build_plan(X, y, unlabeled, pairs).tasks[0]
    problem = task.build_problem()
    prepared: dict[str, Any] = {}
    for space in select_spaces(tuple(SPACES.values()), task.target.encoder, source.data.encoder, has_labels=True)[0]:
        prepared |= run_job(task.prepare_space(space, problem, problem.weights[None], {}))
    return problem._replace(prepared=index_tree(prepared, 0))


def _get_score_weights(is_labeled: np.ndarray, sample_weight: Any) -> np.ndarray:
    weights = is_labeled * read_sample_weights(sample_weight, len(is_labeled)).astype(float)
    if not weights.any():
        raise ValueError("score needs at least one row with a label, but every label is None or NaN.")
    return weights
