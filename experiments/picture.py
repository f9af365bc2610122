"""The README's picture, from a real fit: python -m experiments.picture --data DIR --out docs/pictures"""

import textwrap
from pathlib import Path

import cyclopts
import numpy as np
from matplotlib.figure import Figure

import jmeta
from experiments.curves import get_image_spaces
from experiments.data import digits
from experiments.output import DEFAULT_OUT, require_data

SOURCE_ROWS = slice(900)
TARGET_ROWS = slice(900, 1797)
TITLE_WIDTH = 110
PICTURE_DPI = 110


def main(*, data: Path | None = None, out: Path = DEFAULT_OUT, quick: bool = False) -> None:
    """Fit distorted digits from one labeled image of each class, and plot the map on new images.

    Args:
        data: The directory that holds digits/.
        out: The output directory, for metaphor.png.
        quick: Use scikit-learn's 8 × 8 digits, and only flips and quarter turns.
    """
    rows = digits.load_bundled_digits() if quick else digits.read_mnist(require_data(data))
    images, labels = digits.normalize_images(rows)
    source = jmeta.Source(images[SOURCE_ROWS], labels[SOURCE_ROWS], name="handwritten digits")
    x, y = digits.distort_images(images[TARGET_ROWS]), labels[TARGET_ROWS]
    labeled = find_first_rows(y)
    model = jmeta.MetaphorClassifier(source, spaces=get_image_spaces(quick), random_state=0).fit(x[labeled], y[labeled])

    test_x, test_y = np.delete(x, labeled, axis=0), np.delete(y, labeled)
    out.mkdir(parents=True, exist_ok=True)
    plot_metaphor(model, test_x[find_first_rows(test_y)], len(labeled)).savefig(out / "metaphor.png", dpi=PICTURE_DPI)
    print(model.explain().headline)
    print(f"Error on {len(test_y)} new images: {100 * (1 - model.score(test_x, test_y)):.1f} %")


def find_first_rows(y: np.ndarray) -> np.ndarray:
    """Return the index of each class's first row."""
    return np.unique(y, return_index=True)[1]


def plot_metaphor(model: jmeta.MetaphorClassifier, images: np.ndarray, labeled_count: int) -> Figure:
    """Plot `images` above their mapped versions and predictions."""
    figure = Figure(figsize=(9, 2.7), layout="constrained")
    figure.suptitle(textwrap.fill(f"“{model.explain().headline}”", TITLE_WIDTH), size=10.5)
    rows = {"new target\nimages": images, "under the\nmetaphor": model.transform(images)}
    for axes, (name, row) in zip(figure.subplots(2), rows.items(), strict=True):
        axes.imshow(np.hstack(list(row)), cmap="gray_r", vmin=0, vmax=1)
        axes.set(xticks=[], yticks=[])
        axes.set_ylabel(name, rotation=0, ha="right", va="center")
    bottom_axes = figure.axes[-1]
    bottom_axes.set_xticks((np.arange(len(images)) + 0.5) * images.shape[2] - 0.5, model.predict(images))
    bottom_axes.tick_params(length=0)
    bottom_axes.set_xlabel(f"predictions, after {labeled_count} labeled target images")
    return figure


if __name__ == "__main__":
    cyclopts.run(main)
