"""Letters in the fonts that come with Matplotlib, each with its own random distortion."""

from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from experiments.data.digits import downsample_images

FONTS = ["DejaVuSans", "DejaVuSans-Bold", "DejaVuSansMono", "DejaVuSerif", "DejaVuSerif-Bold", "STIXGeneralBol"]
OVERSAMPLING = 4
MATRIX_NOISE = 0.08
# As fractions of the image's side.
OFFSET_NOISE = 0.03
FONT_SIZE = 0.9


def render_letters(letters: str, side: int, seed: int = 0) -> np.ndarray:
    """Return an image of each letter, in [0, 1] with ink at 1, in a random font and under a small affine map."""
    rng = np.random.default_rng(seed)
    size = OVERSAMPLING * side
    center = np.full(2, (size - 1) / 2)
    images = []
    for letter in letters:
        matrix = np.eye(2) + rng.normal(0, MATRIX_NOISE, (2, 2))
        offset = center - matrix @ center + rng.normal(0, OFFSET_NOISE * size, 2)
        glyph = _render_glyph(letter, rng.choice(FONTS), size)
        images.append(ndimage.affine_transform(glyph, matrix, offset, order=1))
    return downsample_images(np.array(images), side)


@cache
def _render_glyph(letter: str, font_name: str, size: int) -> np.ndarray:
    font = ImageFont.truetype(Path(matplotlib.get_data_path()) / "fonts" / "ttf" / f"{font_name}.ttf", FONT_SIZE * size)
    left, top, right, bottom = font.getbbox(letter)
    image = Image.new("L", (size, size))
    ImageDraw.Draw(image).text(((size - left - right) / 2, (size - top - bottom) / 2), letter, 255, font)
    return np.asarray(image) / np.float32(255)
