"""Directories of images."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence

from jmeta.files.dataset import Dataset
from jmeta.files.directories import list_files, read_directory_labels
from jmeta.inputs.images import MAX_SIDE

# Pillow has more formats, but some of those start other programs.
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")
MAX_PIXEL_VALUES = 1 << 30  # 4 GB of float32.
WHITE = 255
MAX_UNIT_FLOAT = 2.0  # Float images are on a scale of 0 to 1 if no pixel in the directory exceeds this.

_SIXTEEN_BIT_DIVISOR = 257
_TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


class _Page(NamedTuple):
    """One image: a file, or one page of a multi-page TIFF."""

    path: Path
    name: str
    size: tuple[int, int]  # Height and width, when upright.
    has_color: bool
    float_maximum: float


def read_image_directory(directory: Path, is_labeled: bool, shape: tuple[int, ...] | None, raw_images: bool) -> Dataset:
    """Read the images below `directory`, with pixel values from 0 to 255.

    Args:
        directory: The directory.
        is_labeled: Whether to read the subdirectories' names as labels.
        shape: The shape to resize to, or None for the commonest size.
        raw_images: Whether to return a list of uint8 RGB arrays at their own sizes, in place of one float32 array.
    """
    suffixes = {suffix for suffix, name in Image.registered_extensions().items() if name in FORMATS}
    paths, notices = list_files(directory, suffixes, "images")
    pages = [page for path in paths for page in _scan_pages(directory, path)]
    if len(pages) > len(paths):
        notices.append(f"Read each page of a TIFF file as an image: {len(pages):,} images in {len(paths):,} files.")
    labels = None
    if is_labeled:
        labels, label_notices = read_directory_labels([page.path for page in pages])
        notices += label_notices

    common_shape = shape or _choose_shape(pages)
    shapes = [(*page.size, 3) if raw_images else common_shape for page in pages]
    value_count = sum(map(math.prod, shapes))
    if value_count > (limit := MAX_PIXEL_VALUES * (np.float32().itemsize if raw_images else 1)):
        raise ValueError(f"The {len(pages):,} images have {value_count:,} values, and the limit is {limit:,}.")
    float_gain = WHITE if max(page.float_maximum for page in pages) <= MAX_UNIT_FLOAT else 1
    images = (image for path in paths for image in _iterate_pages(directory / path))
    pixels = (_convert_image(image, each, float_gain) for image, each in zip(images, shapes, strict=True))
    rows: list[np.ndarray] | np.ndarray
    if raw_images:
        rows = [image.clip(0, WHITE).round().astype(np.uint8) for image in pixels]
    else:
        rows = np.fromiter(pixels, np.dtype((np.float32, common_shape)), len(pages))
        if shape is None and rows.ndim == 4 and all((row == row[..., :1]).all() for row in rows):
            rows = rows[..., 0].copy()  # Gray images that were saved in color.
        if resized_count := sum(page.size != common_shape[:2] for page in pages):
            notices.append(f"Resized {resized_count} of {len(pages)} images to {common_shape[0]} x {common_shape[1]}.")
    return Dataset(rows, labels, tuple(page.name for page in pages), tuple(notices), has_exact_labels=True)


@contextmanager
def _open_image(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=FORMATS) as image:
            yield image
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"The image {path} cannot be read ({error}).") from error


def _get_frames(image: Image.Image) -> Iterator[Image.Image]:
    """Return a TIFF's pages. In other formats, later frames are previews or an animation of the same subject."""
    return ImageSequence.Iterator(image) if image.format == "TIFF" else iter([image])


def _iterate_pages(path: Path) -> Iterator[Image.Image]:
    with _open_image(path) as image:
        yield from map(ImageOps.exif_transpose, _get_frames(image))


def _scan_pages(directory: Path, path: Path) -> list[_Page]:
    pages = []
    with _open_image(directory / path) as file:
        for image in _get_frames(file):
            # Pillow applies a TIFF's orientation itself.
            orientation = None if image.format == "TIFF" else image.getexif().get(ExifTags.Base.Orientation)
            size = image.size if orientation in _TRANSPOSED_ORIENTATIONS else image.size[::-1]
            maximum = cast(float, image.getextrema()[1]) if image.mode == "F" else 0.0
            pages.append(_Page(path, path.as_posix(), size, Image.getmodebase(image.mode) != "L", maximum))
    if len(pages) == 1:
        return pages
    return [page._replace(name=f"{page.name}#{number}") for number, page in enumerate(pages, 1)]


def _choose_shape(pages: Sequence[_Page]) -> tuple[int, ...]:
    [(size, _)] = Counter(page.size for page in pages).most_common(1)
    factor = min(MAX_SIDE / max(size), 1)
    height, width = (max(round(side * factor), 1) for side in size)
    return (height, width, 3) if any(page.has_color for page in pages) else (height, width)


def _convert_image(image: Image.Image, shape: tuple[int, ...], float_gain: float) -> np.ndarray:
    height, width, channels = (*shape, 1)[:3]
    mode = _MODES[channels]
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these at 255.
        gray = np.asarray(image, np.float32)
        gray = gray * float_gain if image.mode == "F" else gray / _SIXTEEN_BIT_DIVISOR
        pixels = np.asarray(Image.fromarray(gray).resize((width, height)))
        return np.stack([np.full_like(pixels, WHITE) if band == "A" else pixels for band in mode], -1).reshape(shape)
    if image.has_transparency_data and "A" not in mode:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert(mode).resize((width, height))).reshape(shape)
