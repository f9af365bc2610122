"""Conversion between jmeta's objects and tagged plain data, and files of either."""

from collections import namedtuple
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from jmeta.atomic import PathLike
from jmeta.serialization.container import IncompatibleFileError, Record, map_children, read_container, write_container
from jmeta.serialization.tags import SCHEMAS, USER_TUPLE_TAG, VERSION_KEY, Schema
from jmeta.serialization.version1 import migrate_version_1

_SCHEMAS_BY_TAG = {schema.tag: schema for schema in SCHEMAS}
_SCHEMAS_BY_CLASS = {schema.class_path: schema for schema in SCHEMAS}


def save_record(path: PathLike, record: Any) -> None:
    """Write a tree of records, arrays and plain values to one file, atomically.

    Args:
        path: The output file.
        record: The tree. Each of jmeta's classes in it needs a schema in `jmeta.serialization.tags`.

    Raises:
        TypeError: If the tree holds a value that cannot be stored.
    """
    write_container(path, _convert_to_data(record))


def load_record(path: PathLike) -> Any:
    """Read the tree that `save_record` wrote, in this or an earlier format version.

    Args:
        path: The file.

    Returns:
        The tree, with NumPy arrays in place of JAX arrays.

    Raises:
        OSError: If the file cannot be opened.
        ValueError: If it is not a model file, is damaged, or needs a newer jmeta.
    """
    with Path(path).open("rb") as file, report_damage(path):
        version, data = read_container(file)
        return _build_objects(migrate_version_1(data) if version == 1 else data)


@contextmanager
def report_damage(path: PathLike) -> Iterator[None]:
    """Convert an error that the contents of `path` cause to a `ValueError` that names the file."""
    try:
        yield
    except IncompatibleFileError as error:
        raise IncompatibleFileError(f"{path} {error}. Upgrade jmeta.") from None
    except MemoryError as error:
        raise ValueError(f"{path} does not fit in the available memory, or it is damaged.") from error
    except ImportError:  # A dependency is missing, which says nothing about the file.
        raise
    except Exception as error:  # zipfile, json, NumPy and the constructors each have errors of their own.
        reason = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise ValueError(f"{path} is not a jmeta model file, or it is cut off or damaged ({reason:.200}).") from error


def get_schema(value_type: type) -> Schema | None:
    """Return the schema under which instances of `value_type` are stored, or None if it has none."""
    package = value_type.__module__.split("._")[0]  # A library's private submodule may be renamed.
    return _SCHEMAS_BY_CLASS.get(f"{package}:{value_type.__qualname__}")


def _convert_to_data(value: Any) -> Any:
    value_type = type(value)
    if schema := get_schema(value_type):
        fields = {key: _convert_to_data(getattr(value, name)) for key, name in schema.attributes.items()}
        version = {VERSION_KEY: resolve_name(schema.version_path)} if schema.version_path else {}
        return Record(schema.tag, fields | version)
    if value_type.__module__.startswith("jmeta."):
        raise TypeError(
            f"A model file cannot hold {value_type.__qualname__}: jmeta.serialization.tags has no tag for it."
        )
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return Record(USER_TUPLE_TAG, {"name": value_type.__name__, "fields": _convert_to_data(dict(value._asdict()))})
    if hasattr(value, "__array_namespace__") and not isinstance(value, np.ndarray | np.generic):
        return np.asarray(value)
    return map_children(_convert_to_data, value)


def _build_objects(data: Any) -> Any:
    if not isinstance(data, Record):
        return map_children(_build_objects, data)
    if data.tag == USER_TUPLE_TAG:
        items = _build_objects(data.fields["fields"])
        return namedtuple(data.fields["name"], list(items))(**items)
    schema = _SCHEMAS_BY_TAG.get(data.tag)
    if schema is None:
        raise IncompatibleFileError(f"holds a record with the tag {data.tag!r:.60}, which this jmeta does not know")
    fields = dict(data.fields)
    if schema.version_path and (stored := fields.pop(VERSION_KEY)) != (current := resolve_name(schema.version_path)):
        raise IncompatibleFileError(f"needs version {stored!r:.60} of {data.tag!r}, and this jmeta has {current!r}")
    if unknown := fields.keys() - schema.attributes.keys():
        raise IncompatibleFileError(f"has the key {min(unknown)!r:.60} in {data.tag!r}, which this jmeta does not know")
    constructor = resolve_name(schema.constructor_path or schema.class_path)
    attributes = {name: _build_objects(fields[key]) for key, name in schema.attributes.items()}
    return constructor(**attributes, **dict.fromkeys(schema.omitted))
