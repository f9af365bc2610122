"""A pretrained model or a user's callable, applied in batches, cached by content and identified by a probe."""

__lazy_modules__ = ["PIL", "jmeta.progress"]

import math
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from hashlib import blake2b
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from cachetools import LRUCache
from PIL import Image

from jmeta.inputs.hub import HUB_NAME, MAX_PIXEL, NamedModel
from jmeta.progress import open_progress

BATCH_SIZE = 32
CACHE_BYTES = 2**29
CACHE_ENTRY_BYTES = 512  # The overhead of a key and an array object.
PROBE_VERSION = "sentences-and-stripes-1"
PROBE_TEXTS = (
    "The quick brown fox jumps over the lazy dog.",
    "In 1969, two people landed on the Moon, and the world watched it on television!",
    "Der Preis ist gut, pero el servicio fue lento. Это не так. 今日は晴れです。",
)
PROBE_PERIODS = (7, 31, 101)  # Of the sawtooth pattern in each array or image.
MAX_PROBE_VALUES = 2**22
PROBE_TOLERANCE = 0.02  # Of the norm. It allows for half precision and other devices.

type EncoderSetting = str | PathLike[str] | Callable[[Any], Any]

# Each entry also holds its function, so that the id in its key cannot be reused.
_cache: LRUCache = LRUCache(CACHE_BYTES, getsizeof=lambda entry: entry[0].nbytes + CACHE_ENTRY_BYTES)
_cache_lock = threading.Lock()


class RowType(NamedTuple):
    """What a function accepts, from which its probe is generated.

    Attributes:
        modality: "text", "image" for PIL images, or "array".
        shape: Of one array, or the height and width of one image.
        dtype: Of one array, or the mode of one image.
    """

    modality: str
    shape: tuple[int, ...] = ()
    dtype: str = ""

    @classmethod
    def from_row(cls, row: Any) -> "RowType":
        """Return the type of `row`, with a smaller height and width if it has over `MAX_PROBE_VALUES` values."""
        if isinstance(row, str):
            return cls("text")
        is_array = isinstance(row, np.ndarray)
        shape = row.shape if is_array else (row.height, row.width)
        while math.prod(shape) > MAX_PROBE_VALUES:
            shape = tuple(size // 2 if size == max(shape) else size for size in shape)
        return cls("array", shape, row.dtype.name) if is_array else cls("image", shape, row.mode)

    def generate_probe(self) -> list[Any]:
        """Return rows of this type that contain none of the user's data."""
        if self.modality == "text":
            return list(PROBE_TEXTS)
        if (size := math.prod(self.shape)) > MAX_PROBE_VALUES:
            raise ValueError(f"The model file is damaged: its probe has the shape {self.shape}.")
        ramps = [(np.arange(size) % period / period).reshape(self.shape) for period in PROBE_PERIODS]
        if self.modality == "image":
            return [Image.fromarray((MAX_PIXEL * ramp).astype(np.uint8)).convert(self.dtype) for ramp in ramps]
        peak = np.iinfo(np.int8).max if np.dtype(self.dtype).kind in "iu" else 1
        return [(peak * ramp).astype(self.dtype) for ramp in ramps]


@dataclass(frozen=True, eq=False)
class EmbeddingModel:
    """A frozen function from rows to vectors.

    Attributes:
        name: The hub name, the directory's name or the callable's.
        revision: The commit of a hub model, or None.
        row_type: The type of the rows that it was first given.
        probe_outputs: Its vectors for `row_type.generate_probe()`.
        function: A model file does not hold it. It is None until `attach_function` is called.
    """

    name: str
    revision: str | None
    row_type: RowType
    probe_outputs: np.ndarray
    function: Callable[[Any], Any] | None

    @classmethod
    def create(cls, setting: EncoderSetting, row: Any) -> Self:
        """Return the model that the user's `encoder` argument names, for rows like `row`."""
        function = _resolve_function(setting)
        row_type = RowType.from_row(row)
        if isinstance(function, NamedModel):
            probe_outputs = _call_function(function, row_type.generate_probe())
            return cls(function.name, function.revision, row_type, probe_outputs, function)
        try:
            probe_outputs = _call_function(function, row_type.generate_probe())
        except Exception as error:
            error.add_note(f"jmeta called the encoder on generated {row_type.modality} rows, which identify it later.")
            raise
        return cls(getattr(function, "__name__", type(function).__name__), None, row_type, probe_outputs, function)

    def attach_function(self, setting: EncoderSetting | None = None) -> Self:
        """Return this model from a file with its function, which must reproduce `probe_outputs`.

        Args:
            setting: The user's `encoder` argument. Without one, a hub model is read from the local cache: a file
                alone never starts a download or opens a directory.

        Raises:
            ValueError: If the function is missing, or gives other vectors.
        """
        if setting is not None:
            function = _resolve_function(setting, self.revision if setting == self.name else None)
        elif self.revision and HUB_NAME.fullmatch(self.name) and not Path(self.name).exists():
            function = NamedModel(self.name, self.revision, may_download=False)
        else:
            raise ValueError(
                f"This file needs the encoder {self.name!r}, which it does not hold. "
                "Pass it to jmeta.load as encoder=, or use --encoder."
            )
        if not self._matches_probe(_call_function(function, self.row_type.generate_probe())):
            raise ValueError(f"The encoder is not the file's {self.name!r}: it gives other vectors for the probe.")
        return replace(self, function=function)

    def is_same_as(self, other: "EmbeddingModel") -> bool:
        """Return whether both models embed rows in the same space."""
        if self.function is not None and self.function == other.function:
            return True
        return self.row_type == other.row_type and self._matches_probe(other.probe_outputs)

    def embed(self, rows: np.ndarray) -> np.ndarray:
        """Return a float32 vector for each of `rows`, a result of `as_rows(raw=True)`."""
        if self.function is None:
            object.__setattr__(self, "function", self.attach_function().function)  # Deferred from `load_predictor`.
        if len(rows) and isinstance(rows[0], str) != (self.row_type.modality == "text"):
            given = RowType.from_row(rows[0]).modality
            raise ValueError(f"The encoder {self.name!r} takes {self.row_type.modality} rows, but got {given} rows.")
        # The probe is part of a callable's key, since its weights may have changed since an earlier fit.
        is_named = isinstance(self.function, NamedModel)
        owner: Hashable = self.function if is_named else (id(self.function), _hash_row(self.probe_outputs))
        keys = [(owner, _hash_row(row)) for row in rows]
        with _cache_lock:
            vectors = {key: _cache[key][0] for key in keys if key in _cache}
        pending = list({key: row for key, row in zip(keys, rows, strict=True) if key not in vectors}.items())
        if self.row_type.modality == "text":
            pending.sort(key=lambda item: len(item[1]))  # Texts of similar length need little padding.
        with open_progress("encoding", len(pending)) as progress:
            for start in range(0, len(pending), BATCH_SIZE):
                batch_keys, batch = zip(*pending[start : start + BATCH_SIZE], strict=True)
                outputs = _call_function(self.function, list(batch), self.probe_outputs.shape[1])
                vectors.update(zip(batch_keys, outputs, strict=True))
                with _cache_lock:
                    _cache.update((key, (vectors[key].copy(), self.function)) for key in batch_keys)
                progress.update(len(batch))
        return np.array([vectors[key] for key in keys], np.float32).reshape(len(keys), self.probe_outputs.shape[1])

    def _matches_probe(self, outputs: np.ndarray) -> bool:
        expected = self.probe_outputs
        limit = PROBE_TOLERANCE * np.linalg.norm(expected)
        return outputs.shape == expected.shape and bool(np.linalg.norm(outputs - expected) <= limit)


def _resolve_function(setting: EncoderSetting, revision: str | None = None) -> Callable[[Any], Any]:
    if isinstance(setting, str | PathLike):
        return NamedModel.resolve(setting if isinstance(setting, str) else Path(setting), revision)
    if not callable(setting):
        raise TypeError(f"encoder must be a hub name, a directory or a callable, not {setting!r:.60}.")
    return setting


def _call_function(function: Any, rows: list[Any], width: int | None = None) -> np.ndarray:
    """Return the validated vectors of one batch. Arrays of one shape and dtype are passed as one array."""
    is_uniform = isinstance(rows[0], np.ndarray) and len({(row.shape, row.dtype) for row in rows}) == 1
    outputs = np.array(function(np.stack(rows) if is_uniform else rows), np.float32)
    if outputs.ndim != 2 or outputs.shape != (len(rows), width or outputs.shape[1] or 1):
        expected = f"({len(rows)}, {width or 'width'})"
        raise ValueError(f"The encoder must return one vector for each row, of shape {expected}, not {outputs.shape}.")
    if not np.isfinite(outputs).all():
        raise ValueError("The encoder returned NaN or infinity.")
    return outputs


def _hash_row(row: Any) -> bytes:
    if isinstance(row, str):
        return blake2b(row.encode(errors="surrogatepass")).digest()
    layout = (row.shape, row.dtype) if isinstance(row, np.ndarray) else (row.size, row.mode, row.getpalette())
    orientation = None if isinstance(row, np.ndarray) else row.getexif().tobytes()
    return blake2b(repr((layout, orientation)).encode() + row.tobytes()).digest()
