"""The container format: a zip archive of one JSON manifest and npy arrays.

It holds plain data only: scalars, collections, arrays and tagged `Record`s. Nothing is pickled, imported or executed.
"""

import datetime
import json
import os
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import IO, Any

import numpy as np

from jmeta.atomic import PathLike, open_atomic
from jmeta.npy import read_array

FORMAT_VERSION = 2
MANIFEST_NAME = "jmeta.json"
MAX_DEPTH = 64  # Of nested values. A fitted model needs about 15.

# A file may expand to these sizes whatever its own size, and beyond them only by these factors.
BASE_MANIFEST_BYTES = 2**23
BASE_TOTAL_BYTES = 2**28
MAX_MANIFEST_RATIO = 10
MAX_TOTAL_RATIO = 100

_COLLECTIONS: dict[str, type] = {"list": list, "tuple": tuple, "frozenset": frozenset}
_TEXT_PARSERS: dict[type, Callable[[str], Any]] = {
    datetime.datetime: datetime.datetime.fromisoformat,
    datetime.date: datetime.date.fromisoformat,
    Decimal: Decimal,
}
_TEXT_TYPES = {value_type.__name__: value_type for value_type in _TEXT_PARSERS}


class IncompatibleFileError(ValueError):
    """The file is intact, but needs another release of jmeta."""


@dataclass(frozen=True, eq=False)
class Record:
    """A record as it is stored: a stable tag, and values under stable keys."""

    tag: str
    fields: dict[str, Any]


def write_container(path: PathLike, value: Any) -> None:
    """Write a tree of plain data atomically, with the current format version.

    Raises:
        TypeError: If the tree holds a value of an unsupported type.
    """
    encoder = _Encoder()
    manifest = json.dumps({"version": FORMAT_VERSION, "value": encoder.encode(value)}).encode()
    # Above the base sizes, nothing is compressed, so that the reader's ratio limits never reject a valid file.
    array_bytes = sum(array.nbytes for array in encoder.arrays)
    is_small = len(manifest) <= BASE_MANIFEST_BYTES and array_bytes <= BASE_TOTAL_BYTES // 2
    compression = zipfile.ZIP_DEFLATED if is_small else zipfile.ZIP_STORED
    with open_atomic(path, "wb") as file, zipfile.ZipFile(file, "w", compression, compresslevel=1) as archive:
        with archive.open(MANIFEST_NAME, "w") as member:
            member.write(manifest)
        for index, array in enumerate(encoder.arrays):
            with archive.open(f"{index}.npy", "w", force_zip64=not is_small) as member:
                np.save(member, array, allow_pickle=False)


def read_container(file: IO[bytes]) -> tuple[int, Any]:
    """Return the format version of a seekable binary file and its tree of plain data.

    Raises:
        IncompatibleFileError: If the format version is newer than `FORMAT_VERSION`.
        Exception: Any error of `zipfile`, `json` or NumPy if the file is damaged.
    """
    file_size = file.seek(0, os.SEEK_END)
    with zipfile.ZipFile(file) as archive:
        _check_expansion(archive, file_size)
        with archive.open(MANIFEST_NAME) as member:
            # Without a size, `read` inflates the whole stream before it truncates it to the declared size.
            manifest = json.loads(member.read(archive.getinfo(MANIFEST_NAME).file_size + 1))
        version = manifest["version"]
        if type(version) is not int or version < 1:
            raise ValueError(f"the format version is {version!r:.20}")
        if version > FORMAT_VERSION:
            raise IncompatibleFileError(f"has format version {version}, which is newer than this jmeta reads")
        return version, _Decoder(archive).decode(manifest["value"])


def _check_expansion(archive: zipfile.ZipFile, file_size: int) -> None:
    members = archive.infolist()
    if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
        raise ValueError("a member has an unsupported compression method")
    manifest_size = archive.getinfo(MANIFEST_NAME).file_size
    total_size = sum(member.file_size for member in members)
    max_manifest_size = max(BASE_MANIFEST_BYTES, MAX_MANIFEST_RATIO * file_size)
    if manifest_size > max_manifest_size or total_size > max(BASE_TOTAL_BYTES, MAX_TOTAL_RATIO * file_size):
        raise ValueError(f"its {file_size:,} bytes would expand to {total_size:,}")


class _Encoder:
    """Converts plain data to JSON. A JSON scalar stands for itself, and any other value is `{type name: contents}`."""

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        self._indices: dict[int, int] = {}  # By `id`, so that a shared array is stored once.

    def encode(self, value: Any) -> Any:
        value_type = type(value)
        if value is None or value_type in (bool, int, float, str):
            return value
        if value_type is Record:
            return {"record": [value.tag, {key: self.encode(item) for key, item in value.fields.items()}]}
        if isinstance(value, np.ndarray) and value.dtype.hasobject:
            return {"objects": [[self.encode(item) for item in value.flat], value.shape]}
        if isinstance(value, np.ndarray):
            return {"array": self._add_array(value)}
        if isinstance(value, np.generic):
            return {"scalar": self._add_array(np.asarray(value))}
        if value_type in _COLLECTIONS.values():
            return {value_type.__name__: [self.encode(item) for item in value]}
        if value_type is dict:
            return {"dict": [[self.encode(key), self.encode(item)] for key, item in value.items()]}
        if value_type is bytes:
            return {"bytes": value.hex()}
        if value_type in _TEXT_PARSERS:
            return {value_type.__name__: str(value)}
        raise TypeError(
            f"A model file cannot hold {value!r:.60}, of type {value_type.__name__}. Use strings or numbers."
        )

    def _add_array(self, array: np.ndarray) -> int:
        if id(array) not in self._indices:
            self._indices[id(array)] = len(self.arrays)
            self.arrays.append(array)
        return self._indices[id(array)]


class _Decoder:
    """The inverse of `_Encoder`."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._arrays: dict[str, np.ndarray] = {}  # Each member is read once, however often it is referenced.

    def decode(self, node: Any, depth: int = 0) -> Any:
        if depth > MAX_DEPTH:
            raise ValueError(f"values are nested more than {MAX_DEPTH} levels deep")
        depth += 1
        match node:
            case None | bool() | int() | float() | str():
                return node
            case dict() if len(node) == 1:
                return self._decode_contents(*next(iter(node.items())), depth)
        raise ValueError("the manifest has an invalid node")

    def _decode_contents(self, type_name: str, contents: Any, depth: int) -> Any:
        match type_name, contents:
            case "record", [*tag_parts, dict(fields)]:  # Version 1 wrote the tag in two parts.
                tag = ".".join(map(str, tag_parts))
                return Record(tag, {key: self.decode(item, depth) for key, item in fields.items()})
            case "array", int(index):
                return self._read_array(f"{index}.npy")
            case "scalar", int(index):
                return self._read_array(f"{index}.npy")[()]
            case "objects", [list(items), list(shape)]:
                return np.fromiter((self.decode(item, depth) for item in items), object).reshape(shape)
            case "dict", list(pairs):
                return {self.decode(key, depth): self.decode(item, depth) for key, item in pairs}
            case "bytes", str(text):
                return bytes.fromhex(text)
            case _, list(items) if type_name in _COLLECTIONS:
                return _COLLECTIONS[type_name](self.decode(item, depth) for item in items)
            case _, str(text) if type_name in _TEXT_TYPES:
                return _TEXT_PARSERS[_TEXT_TYPES[type_name]](text)
        raise ValueError(f"the manifest has an invalid {type_name!r:.40} node")

    def _read_array(self, name: str) -> np.ndarray:
        if name not in self._arrays:
            with self._archive.open(name) as member:
                self._arrays[name] = read_array(member, self._archive.getinfo(name).file_size)
        return self._arrays[name]


def map_children(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply `function` to the items of a collection, object array or `Record`. Any other value is returned as it is."""
    if type(value) is Record:
        return Record(value.tag, {key: function(item) for key, item in value.fields.items()})
    if type(value) in _COLLECTIONS.values():
        return type(value)(map(function, value))
    if type(value) is dict:
        return {function(key): function(item) for key, item in value.items()}
    if isinstance(value, np.ndarray) and value.dtype == object:
        return np.fromiter(map(function, value.flat), object).reshape(value.shape)
    return value
