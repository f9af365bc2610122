"""Saving and loading fitted estimators."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

from jmeta.atomic import PathLike
from jmeta.labels import ClassEncoder
from jmeta.prediction.metaphor import FittedMetaphor
from jmeta.prediction.predictor import Predictor
from jmeta.serialization.records import load_record, report_damage, save_record
from jmeta.serialization.user_parts import Probe, attach_model, attach_space, create_probe
from jmeta.source.model import SourceModel
from jmeta.source.models.user import UserModel
from jmeta.spaces.base import Space

if TYPE_CHECKING:
    from jmeta.explanation import Explanation


class NotAPredictorError(ValueError):
    """The file holds another kind of model than a metaphor, such as a `MatchingClassifier`. `load` reads it."""


class SavedEstimator(NamedTuple):
    """The contents of the model file of a `MetaphorClassifier` or `MetaphorRegressor`.

    Attributes:
        settings: The constructor's arguments, with None for `source`, `optimizer` and `encoder`, and spaces by name.
        predictor: Predicts and transforms.
        explanation: The result of `explain`.
        space_probes: For each index into `predictor.metaphors` whose space is the user's own, its probe.
        model_probes: The same for sources with the user's own model.
    """

    settings: dict[str, Any]
    predictor: Predictor
    explanation: "Explanation"
    space_probes: dict[int, Probe]
    model_probes: dict[int, Probe]

    def attach_encoder(self, encoder: Any) -> "SavedEstimator":
        """Return the contents with the pretrained encoder that the user gave to `load`, if they need one."""
        target: Any = self.predictor.encoder
        if not target.takes_raw_rows:
            return self
        target = replace(target, model=target.model.attach_function(encoder))
        settings = self.settings | {"encoder": target.model.function}
        return self._replace(settings=settings, predictor=replace(self.predictor, encoder=target))

    def restore(self) -> Any:
        """Return the fitted scikit-learn estimator."""
        from jmeta.estimators import MetaphorClassifier, MetaphorRegressor  # That module imports this one.

        estimator_type = MetaphorClassifier if isinstance(self.predictor.labels, ClassEncoder) else MetaphorRegressor
        estimator = estimator_type(**self.settings)
        estimator.predictor_ = self.predictor
        estimator._explanation = self.explanation
        return estimator


def save_estimator(estimator: Any, path: PathLike) -> None:
    """Write a model file atomically.

    Args:
        estimator: A fitted `MetaphorClassifier` or `MetaphorRegressor`.
        path: The output file.
    """
    predictor: Predictor = estimator.predictor_
    space_probes = {}
    model_probes = {}
    for index, metaphor in enumerate(predictor.metaphors):
        if metaphor.user_space is not None:
            space_probes[index] = create_probe(metaphor.map_rows, predictor.encoder.shape)
        if isinstance(model := metaphor.source.models[0], UserModel):
            model_probes[index] = create_probe(model.predict, metaphor.source.encoder.shape)
    settings = _convert_settings(estimator.get_params(deep=False))
    explanation = estimator._get_saved_explanation()
    save_record(path, SavedEstimator(settings, predictor, explanation, space_probes, model_probes))


def load(path: PathLike, *, model: Any = None, spaces: Space | Sequence[Space] = (), encoder: Any = None) -> Any:
    """Read the model that `save` wrote.

    Args:
        path: The model file.
        model: The estimator that was given to `Source(model=)`, or a list of them. A file holds no user's code.
        spaces: The user's own spaces, for the same reason.
        encoder: The target's pretrained encoder. A callable or a directory must be given. A hub model is read from
            the local cache, at the recorded revision, and is downloaded only if it is named here.

    Returns:
        A fitted `MetaphorClassifier`, `MetaphorRegressor`, `MatchingClassifier` or `Retriever`.

    Raises:
        ValueError: If the file is damaged or needs a newer jmeta, or if one of the other arguments is missing or
            different.
    """
    saved = _read_model(path, model, spaces)
    if hasattr(saved, "attach_encoder"):
        saved = saved.attach_encoder(encoder)
    with report_damage(path):  # The settings may be invalid.
        return saved.restore()


def load_predictor(
    path: PathLike, *, model: Any = None, spaces: Space | Sequence[Space] = (), encoder: Any = None
) -> SavedEstimator:
    """Read a metaphor model without importing scikit-learn. The arguments and errors are those of `load`.

    Returns:
        The file's contents, whose `predictor` is ready to use. Without `encoder`, the first prediction loads it.

    Raises:
        NotAPredictorError: If the file holds a `MatchingClassifier` or a `Retriever`.
    """
    saved = _read_model(path, model, spaces)
    if not isinstance(saved, SavedEstimator):
        raise NotAPredictorError(f"{path} holds no MetaphorClassifier or MetaphorRegressor.")
    return saved if encoder is None else saved.attach_encoder(encoder)


def _read_model(path: PathLike, model: Any, spaces: Space | Sequence[Space]) -> Any:
    saved = load_record(path)
    if not (hasattr(saved, "settings") and hasattr(saved, "restore")):
        raise ValueError(f"{path} is a jmeta file, but holds no model.")
    if not isinstance(saved, SavedEstimator):
        return saved
    with report_damage(path):
        _check_structure(saved)
    estimators = [] if model is None else model if isinstance(model, list | tuple) else [model]
    spaces = [spaces] if isinstance(spaces, Space) else spaces
    metaphors = list(saved.predictor.metaphors)
    for index, metaphor in enumerate(metaphors):
        if index in saved.space_probes:
            metaphors[index] = attach_space(metaphor, saved.space_probes[index], spaces)
        if index in saved.model_probes:
            metaphors[index] = attach_model(metaphors[index], saved.model_probes[index], estimators)
    return saved._replace(predictor=replace(saved.predictor, metaphors=tuple(metaphors)))


def _check_structure(saved: SavedEstimator) -> None:
    """Check the types that `_read_model` relies on. A user's code runs only after this."""
    predictor = saved.predictor
    if not (isinstance(predictor, Predictor) and predictor.metaphors):
        raise TypeError("it has no predictor")
    for metaphor in predictor.metaphors:
        if not (isinstance(metaphor, FittedMetaphor) and isinstance(metaphor.source, SourceModel)):
            raise TypeError("a metaphor is invalid")
    if not all(isinstance(probe, Probe) for probe in [*saved.space_probes.values(), *saved.model_probes.values()]):
        raise TypeError("a probe is invalid")
    first_models = [metaphor.source.models[0] for metaphor in predictor.metaphors]
    if saved.model_probes.keys() != {index for index, model in enumerate(first_models) if isinstance(model, UserModel)}:
        raise ValueError("the probes do not correspond to the user's models")


def _convert_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Return the constructor's arguments as plain data."""
    settings = settings | {"source": None, "optimizer": None, "encoder": None}
    if not isinstance(settings["random_state"], Integral):
        settings["random_state"] = None
    if not isinstance(spaces := settings["spaces"], str):
        spaces = [spaces] if isinstance(spaces, Space) else spaces
        settings["spaces"] = [space.name if isinstance(space, Space) else space for space in spaces]
    for name, value in settings.items():
        if isinstance(value, Mapping):
            settings[name] = dict(value)
        elif isinstance(value, Iterable) and not isinstance(value, str | tuple):
            settings[name] = list(value)
    return settings
