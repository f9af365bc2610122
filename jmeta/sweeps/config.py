"""A grid, read from a TOML file."""

import inspect
import logging
import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import optax

from jmeta.atomic import PathLike
from jmeta.files import Dataset
from jmeta.files.labels import convert_to_numbers
from jmeta.files.loading import DataFile, ReadOptions, Task, load_labeled_files
from jmeta.files.tables import TABLE_SUFFIXES
from jmeta.source.source import Source
from jmeta.sweeps.axes import Axes
from jmeta.sweeps.grid import Grid

DEFAULT_AXES = {
    name: parameter.default
    for name, parameter in inspect.signature(Grid).parameters.items()
    if parameter.kind is parameter.KEYWORD_ONLY
}
FILE_KEYS = ("label", "decimal")
SOURCE_KEYS = ("kind", "encoder")
TOP_LEVEL_KEYS = (*FILE_KEYS, *SOURCE_KEYS, "label_spelling", *DEFAULT_AXES)
CHOICES = {"decimal": (".", ","), "kind": ("signals",), "label_spelling": ("exact", "merge")}

logger = logging.getLogger("jmeta")


def read_grid(path: PathLike) -> Grid:
    """Return the grid in the TOML file `path`.

    Raises:
        ValueError: If a key or value is invalid, before data is read, or if the data is, before a source is fitted.
    """
    path = Path(path)
    try:
        return _build_grid(tomllib.loads(path.read_text(encoding="utf-8-sig")), path.parent)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _build_grid(document: dict[str, Any], directory: Path) -> Grid:
    _validate_table(document, ["sources", "targets", *TOP_LEVEL_KEYS])
    arguments = {name: document.get(name, default) for name, default in DEFAULT_AXES.items()}
    if isinstance(arguments["settings"], dict):
        arguments["settings"] = {name: _convert_setting(name, value) for name, value in arguments["settings"].items()}
    axes = Axes.from_arguments(**arguments)
    defaults = {key: document[key] for key in FILE_KEYS if key in document}
    sources = {
        name: [_parse_file(f"sources.{name}", entry, defaults, directory) for entry in _as_list(entries)]
        for name, entries in _get_section(document, "sources").items()
    }
    targets = {
        name: _parse_file(f"targets.{name}", entry, defaults, directory)
        for name, entry in _get_section(document, "targets").items()
    }

    source_files = list(dict.fromkeys(file for files in sources.values() for file in files))
    options = ReadOptions(document.get("label_spelling"), document.get("kind"), raw_images="encoder" in document)
    task: Task = "regression" if axes.regression else "classification"
    data = load_labeled_files(source_files, list(targets.values()), options, task, shared_labels=False)
    for notice in data.notices:
        logger.warning("%s", notice)
    if not axes.regression and options.label_spelling != "exact":
        for file, dataset in zip([*source_files, *targets.values()], [*data.sources, *data.targets], strict=True):
            _reject_fractions(file, dataset)
    target_data = {}
    for (name, file), dataset in zip(targets.items(), data.targets, strict=True):
        if dataset.labels is None:
            raise ValueError(f"{file.path} has no column {file.label!r}, and a sweep needs labels to test on.")
        target_data[name] = dataset.rows, dataset.labels
        axes.create_sampler(name, target_data[name], options.raw_images)

    source_options = {key: document[key] for key in SOURCE_KEYS if key in document}
    if "encoder" in document and (directory / document["encoder"]).is_dir():
        source_options["encoder"] = str(directory / document["encoder"])
    fitted = {
        file: _fit_source(file, dataset, source_options)
        for file, dataset in zip(source_files, data.sources, strict=True)
    }
    return Grid({name: [fitted[file] for file in files] for name, files in sources.items()}, target_data, **arguments)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _validate_table(table: dict[str, Any], known_keys: list[str], location: str = "") -> None:
    for key, value in table.items():
        if key not in known_keys:
            matches = get_close_matches(key, known_keys, 1)
            hint = f"Did you mean {matches[0]!r}?" if matches else f"The keys are {', '.join(known_keys)}."
            raise ValueError(f"There is no key {key!r}{f' in {location}' if location else ''}. {hint}")
        if key in CHOICES and value not in CHOICES[key]:
            raise ValueError(f"{key} must be {' or '.join(map(repr, CHOICES[key]))}, not {value!r}.")
        if key == "encoder" and not isinstance(value, str):
            raise ValueError(f"encoder must be a model's name or directory in quotes, not {value!r}.")


def _get_section(document: dict[str, Any], name: str) -> dict[str, Any]:
    if not (isinstance(section := document.get(name), dict) and section):
        raise ValueError(f'It needs a section [{name}], with lines such as name = "file.csv".')
    for key in section.keys() & TOP_LEVEL_KEYS:
        raise ValueError(f"{key} is in [{name}]. Move it above the first section.")
    return section


def _parse_file(location: str, entry: Any, defaults: dict[str, Any], directory: Path) -> DataFile:
    entry = defaults | (entry if isinstance(entry, dict) else {"path": entry})
    _validate_table(entry, ["path", *FILE_KEYS], location)
    if not isinstance(entry.get("path"), str):
        raise ValueError(f'{location} must be a path in quotes, or {{ path = "file.csv", label = "column" }}.')
    if not (path := directory / Path(entry["path"]).expanduser()).exists():
        raise ValueError(f"{location}: There is no file or directory {path}.")
    labels = _as_list(entry.get("label", None if path.suffix.lower() in TABLE_SUFFIXES else "y"))
    if not (labels and all(isinstance(label, str) for label in labels)):
        raise ValueError(f'{location} needs the name of the column to predict, as in label = "kind".')
    return DataFile(path, labels[0] if len(labels) == 1 else tuple(labels), entry.get("decimal"))


def _convert_setting(setting: str, values: Any) -> Any:
    """Build the values that TOML cannot spell: optimizers, and None in a column map."""
    if setting == "optimizer":
        return _build_optimizers(values)
    if setting == "column_map" and isinstance(values, dict):
        return {
            name: {new: old or None for new, old in value.items()} if isinstance(value, dict) else value
            for name, value in values.items()
        }
    return values


def _build_optimizers(entries: Any) -> dict[str, optax.GradientTransformation]:
    if not (isinstance(entries, dict) and all(isinstance(each, dict) and "name" in each for each in entries.values())):
        example = 'slow = { name = "adam", learning_rate = 0.05 }'
        raise ValueError(f"Give optimizers in a section [settings.optimizer], with lines such as {example}.")
    optimizers = {}
    for title, arguments in entries.items():
        factory: Any = getattr(optax, name := str(arguments.pop("name")), None)
        if not inspect.isfunction(factory) or "learning_rate" not in inspect.signature(factory).parameters:
            raise ValueError(f"settings.optimizer.{title}: optax has no optimizer {name!r}.")
        try:
            optimizers[title] = factory(**arguments)
        except TypeError as error:
            raise ValueError(f"settings.optimizer.{title}: {error}.") from error
    return optimizers


def _reject_fractions(file: DataFile, dataset: Dataset) -> None:
    for label in convert_to_numbers(dataset).labels or ():
        if isinstance(label, float) and label % 1:
            raise ValueError(
                f"{file.path} has the label {label}. To predict numbers, set regression = true. "
                'For classes, set label_spelling = "exact".'
            )


def _fit_source(file: DataFile, dataset: Dataset, options: dict[str, Any]) -> Source:
    try:
        return Source(dataset.rows, dataset.labels, name=file.path.stem, **options)
    except ValueError as error:
        raise ValueError(f"{file.path}: {error}") from error
