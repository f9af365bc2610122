"""Which Latin letter each Cyrillic one resembles, and how: python -m experiments.letters --data DIR"""

import string
from pathlib import Path
from typing import Any

import cyclopts
import numpy as np
import polars as pl

import jmeta
from experiments.curves import add_curves, build_grid, compute_neighbor_error, report_curves, run_sweep
from experiments.data import digits, fonts
from experiments.data.omniglot import DRAWING_COUNT, read_letters
from experiments.data.types import LabeledRows
from experiments.output import DEFAULT_OUT, require_data, write_table
from jmeta.sweeps import Split

type Alphabet = dict[str, np.ndarray]  # Each letter's images.

CYRILLIC = "АБВГДЕЁЖЗИЙКЛМНОПРСТУФХЦЧШЩЪЫЬЭЮЯ"
QUICK_LATIN = "KNR"
IMAGE_SIDE = 14
PRINTED_IMAGE_COUNT = 120
SOURCE_NEGATIVE_RATIO = 2
PRINTED_AXES = {"shots": [1, 3, 12]}
WRITTEN_AXES = {"shots": 12, "seeds": 1}  # Omniglot has 20 drawings of a letter, and some must remain for testing.
WRITTEN_LETTER_STRIDE = 3  # Each fit searches 26 sources, so only every third letter is a target.


def main(*, data: Path | None = None, out: Path = DEFAULT_OUT, quick: bool = False) -> None:
    """Classify one Cyrillic letter against the rest, with each Latin letter as a source: printed, and then written.

    Args:
        data: The directory that holds omniglot/.
        out: The output directory.
        quick: Run a few small fits, on a printed Я and three Latin letters.
    """
    data_directory = None if quick else require_data(data)
    latin = render_alphabet(QUICK_LATIN if quick else string.ascii_uppercase, DRAWING_COUNT)
    targets = {"Я": build_one_vs_rest("Я", render_alphabet(CYRILLIC, PRINTED_IMAGE_COUNT))}
    fits = fit_letters(latin, targets, quick, PRINTED_AXES)
    report_curves("letters_printed", "A printed Я", add_curves(fits, "nearest neighbor"), out)
    counts = fits.pivot("shots", index=["Latin letter", "map"], values="seed", aggregate_function="len")
    write_table("letters_printed_maps", "The number of fits that name each metaphor, by shots.", counts, out)
    if data_directory is None:
        return
    cyrillic = read_alphabet(data_directory, "Cyrillic")
    targets = {letter: build_one_vs_rest(letter, cyrillic) for letter in list(cyrillic)[::WRITTEN_LETTER_STRIDE]}
    fits = fit_letters(read_alphabet(data_directory, "Latin"), targets, quick, WRITTEN_AXES)
    report_curves("letters_written", "Written Cyrillic", add_curves(fits, "nearest neighbor"), out)
    maps = fits.sort("error").select("target", "Latin letter", "map", "helps", pl.col("error") * 100)
    write_table("letters_written_maps", "Each written letter's metaphor, and its test error in %.", maps, out)


def render_alphabet(letters: str, image_count: int) -> Alphabet:
    """Return `image_count` printed images of each letter."""
    return {letter: fonts.render_letters(letter * image_count, IMAGE_SIDE, seed=ord(letter)) for letter in letters}


def read_alphabet(data: Path, name: str) -> Alphabet:
    """Return Omniglot's drawings of each letter."""
    return {letter: digits.downsample_images(x, IMAGE_SIDE) for letter, x in read_letters(data, name).items()}


def build_one_vs_rest(letter: str, alphabet: Alphabet, negative_ratio: int = 1) -> LabeledRows:
    """Return a letter's images, and `negative_ratio` times as many of the other letters."""
    positives = alphabet[letter]
    others = np.concatenate([images for name, images in alphabet.items() if name != letter])
    negatives = np.random.default_rng(ord(letter)).choice(others, negative_ratio * len(positives), replace=False)
    return np.concatenate([positives, negatives]), np.repeat([True, False], [len(positives), len(negatives)])


def fit_letters(latin: Alphabet, targets: dict[str, LabeledRows], quick: bool, axes: dict[str, Any]) -> pl.DataFrame:
    """Fit each target with all of the Latin letters as sources."""
    sources = [jmeta.Source(*build_one_vs_rest(letter, latin, SOURCE_NEGATIVE_RATIO), name=letter) for letter in latin]
    return run_sweep(build_grid({"Latin": sources}, targets, quick, spaces="geometric", **axes), measure=measure_fit)


def measure_fit(model: Any, split: Split) -> dict[str, Any]:
    """Return the top-ranked metaphor, and the nearest neighbor's error."""
    explanation = model.explain()
    return {
        "Latin letter": explanation.source,
        "map": explanation.summary,
        "helps": explanation.helps,
        "nearest neighbor": compute_neighbor_error(split),
    }


if __name__ == "__main__":
    cyclopts.run(main)
