"""Pretrained models from the Hugging Face Hub or from a directory, loaded by sentence-transformers."""

__lazy_modules__ = ["PIL"]

import re
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image, ImageOps

HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
CONFIG_FILES = ("modules.json", "config.json")  # A repository has at least one of them.
MAX_LOADED_MODELS = 4
MAX_PIXEL = 255


@dataclass(frozen=True)
class NamedModel:
    """A function from texts or images to unit vectors. It pickles as its name, and a process loads the model once.

    Attributes:
        location: A hub name, or the absolute path of a directory.
        revision: The commit of a hub model, or None for a directory.
        may_download: Whether the user named the model. If not, only the local cache is read.
    """

    location: str
    revision: str | None
    may_download: bool = field(default=True, compare=False)

    @classmethod
    def resolve(cls, name: str | Path, revision: str | None = None) -> Self:
        """Return the model in the directory `name`, or else the hub model at `revision`, by default the latest.

        Raises:
            ValueError: If `name` is neither a directory nor of the form "owner/model".
        """
        if (directory := Path(name).expanduser()).is_dir() and name:
            return cls(str(directory.resolve()), None)
        if not (isinstance(name, str) and HUB_NAME.fullmatch(name)):
            raise ValueError(f'encoder must be a directory or a hub name like "owner/model", but {name!r} is neither.')
        return cls(name, revision or _fetch_revision(name))

    @property
    def name(self) -> str:
        """The hub name, or the last part of the directory's path."""
        return self.location if self.revision else Path(self.location).name

    def __call__(self, rows: Any) -> np.ndarray:
        model = _load_model(self.location, self.revision, self.may_download)
        modality = "text" if isinstance(rows[0], str) else "image"
        if modality not in model.modalities:
            raise ValueError(f"The encoder {self.name!r} takes {model.modalities}, but got {modality} rows.")
        inputs = list(rows if modality == "text" else map(convert_to_rgb, rows))
        return model.encode(inputs, batch_size=len(inputs), normalize_embeddings=True, show_progress_bar=False)


def convert_to_rgb(image: Any) -> "Image.Image":
    """Return an upright RGB image for a PIL image, or for an array of integers up to 255 or floats up to 1."""
    if isinstance(image, Image.Image) and not image.mode.startswith(("I", "F")):  # `convert` would clip those modes.
        return ImageOps.exif_transpose(image).convert("RGB")
    pixels = np.asarray(image)
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    if pixels.ndim < 2 or pixels.shape[2:] not in [(), (2,), (3,), (4,)]:
        raise ValueError(f"An image needs the shape (height, width) or (height, width, channels), not {pixels.shape}.")
    white = MAX_PIXEL if pixels.dtype.kind in "iu" else 1
    if not 0 <= pixels.min() <= pixels.max() <= white:
        raise ValueError(
            f"An image of dtype {pixels.dtype} has values from {pixels.min():g} to {pixels.max():g}, but a pretrained "
            f"encoder needs integers from 0 to {MAX_PIXEL}, or floats from 0 to 1."
        )
    return Image.fromarray((pixels * (MAX_PIXEL / white)).round().astype(np.uint8)).convert("RGB")


def _import_library() -> Any:
    try:
        import sentence_transformers
    except ModuleNotFoundError as error:
        raise ImportError('A named encoder needs the embeddings extra: pip install "jmeta[embeddings]"') from error
    return sentence_transformers


@lru_cache
def _fetch_revision(name: str) -> str:
    """Return the commit of the main branch. The hub's cache names each snapshot directory after its commit."""
    _import_library()
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError

    for file_name in CONFIG_FILES:
        try:
            return Path(hf_hub_download(name, file_name)).parent.name
        except (EntryNotFoundError, HfHubHTTPError) as error:
            cause = error
    raise ValueError(f"The encoder {name!r} is neither a directory nor a model that the hub serves.") from cause


@lru_cache(MAX_LOADED_MODELS)
def _load_model(location: str, revision: str | None, may_download: bool) -> Any:
    options = {"revision": revision, "local_files_only": not (may_download and revision), "trust_remote_code": False}
    try:
        return _import_library().SentenceTransformer(location, **options)
    except OSError as error:
        if may_download:
            raise
        raise ValueError(
            f"The model file needs the encoder {location!r} at revision {revision}, which is not in the local cache. "
            f"To download it, pass encoder={location!r} to jmeta.load, or use --encoder."
        ) from error
