"""The axes of a grid, validated before any data is read."""

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np

from jmeta.estimators import MetaphorClassifier, MetaphorEstimator, MetaphorRegressor
from jmeta.spaces.base import Space
from jmeta.spaces.registry import resolve_spaces
from jmeta.sweeps.splits import TargetSampler

SEED_LIMIT = 2**32
COLUMN_SETTINGS = {"column_map": '{"new": "old"}', "keep_columns": '["age"]', "drop_columns": '["id"]'}


class Axes(NamedTuple):
    """All of a grid but its data. `spaces` and each entry of `settings` map names in the table to values."""

    spaces: dict[str, Any]
    shots: list[int]
    seeds: list[int]
    unlabeled: list[bool]
    settings: dict[str, dict[Any, Any]]
    regression: bool
    test_size: int

    @classmethod
    def from_arguments(
        cls, spaces: Any, shots: Any, seeds: Any, unlabeled: Any, settings: Any, regression: Any, test_size: Any
    ) -> Self:
        """Validate the keyword arguments of `Grid`.

        Raises:
            ValueError: If an axis is empty, repeats a value or has an invalid one.
        """
        if not isinstance(settings := {} if settings is None else settings, Mapping):
            raise ValueError(f"settings must give values by name, as in steps = [0, 24], not {settings!r:.60}.")
        seeds = range(_require_integer("seeds", seeds, 1)) if isinstance(seeds, Integral) else seeds
        spaces = _list_values("spaces", spaces)
        axes = cls(
            spaces={"+".join(space.name for space in resolve_spaces(entry)) or "auto": entry for entry in spaces},
            shots=[_require_integer("shots", value, 0) for value in _list_values("shots", shots)],
            seeds=[_require_integer("seeds", value, 0) for value in _list_values("seeds", seeds)],
            unlabeled=[_require_boolean("unlabeled", value) for value in _list_values("unlabeled", unlabeled)],
            settings={setting: _name_values(setting, values) for setting, values in settings.items()},
            regression=_require_boolean("regression", regression),
            test_size=_require_integer("test_size", test_size, 1),
        )
        if len(axes.spaces) < len(spaces):
            raise ValueError(f"spaces has two entries of the same name among {list(axes.spaces)}.")
        if 0 in axes.shots and True not in axes.unlabeled:
            raise ValueError("shots = 0 needs unlabeled = true, or else the fit has no target row at all.")
        for setting, values in axes.settings.items():
            axes._validate_setting(setting, values.values())
        return axes

    @property
    def estimator_class(self) -> type[MetaphorEstimator]:
        """The class of every fit."""
        return MetaphorRegressor if self.regression else MetaphorClassifier

    def create_sampler(self, name: str, entry: Any, raw: bool) -> TargetSampler:
        """Return the sampler of the target `entry`, which is `(X, y)` and must leave test rows for every `shots`."""
        if not (isinstance(entry, tuple | list) and len(entry) == 2):
            raise ValueError(f"The target {name!r} must be (X, y), not {entry!r:.60}.")
        try:
            sampler = TargetSampler(entry[0], entry[1], self.regression, raw)
        except ValueError as error:
            raise ValueError(f"The target {name!r}: {error}") from error
        labeled_count = len(sampler.labeled_indices)
        if sampler.count_training_rows(shots := max(self.shots)) == labeled_count:
            raise ValueError(f"The target {name!r} has {labeled_count} labeled rows, so {shots} shots leave no test.")
        return sampler

    def _validate_setting(self, setting: str, values: Iterable[Any]) -> None:
        known = self.estimator_class([]).get_params(deep=False).keys() - {"source", "spaces", "random_state"}
        if setting not in known:
            raise ValueError(f"There is no setting {setting!r}. The settings are {', '.join(sorted(known))}.")
        for value in values:
            if setting == "labels" and not (isinstance(value, Mapping) or value in ("shared", "match")):
                raise ValueError(f'labels must be "shared", "match" or a dict, not {value!r}.')
            if setting in COLUMN_SETTINGS and isinstance(value, str | int | float):
                example = f'{{"name": {COLUMN_SETTINGS[setting]}}}'
                raise ValueError(f"Each value of {setting} needs a name in the table, as in {example}.")
            try:
                self.estimator_class([], **{setting: value}).validate_settings()
            except TypeError as error:
                raise ValueError(str(error)) from error


def _list_values(axis: str, given: Any) -> list[Any]:
    """A single value is an axis of length one. A space and an optimizer are tuples, but still single values."""
    if isinstance(given, str | Space | Mapping) or hasattr(given, "_fields") or not isinstance(given, Iterable):
        return [given]
    values = given.tolist() if isinstance(given, np.ndarray) else list(given)
    if not values:
        raise ValueError(f"{axis} is empty. It needs at least one value.")
    if len(set(map(repr, values))) < len(values):
        raise ValueError(f"{axis} has the same value twice: {values!r:.80}.")
    return values


def _name_values(setting: str, given: Any) -> dict[Any, Any]:
    if isinstance(given, Mapping) and given:
        return {str(name): value for name, value in given.items()}
    values = _list_values(setting, [] if isinstance(given, Mapping) else given)
    values = [value.item() if isinstance(value, np.generic) else value for value in values]
    if not all(isinstance(value, str | int | float) for value in values):
        raise ValueError(f"The table needs a name for each value of {setting}. Give them as {{name: value}}.")
    return {value: value for value in values}


def _require_integer(axis: str, value: Any, minimum: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not minimum <= int(value) < SEED_LIMIT:
        raise ValueError(f"{axis} takes integers from {minimum}, not {value!r:.60}.")
    return int(value)


def _require_boolean(axis: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{axis} takes true or false, not {value!r:.60}.")
    return value
