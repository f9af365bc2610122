"""Learning curves with and without the meta-feature prior: python -m experiments.meta_features --data DIR"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import cyclopts
import matplotlib.pyplot as plt
import numpy as np
import polars as pl
from scipy import ndimage

from experiments.data import digits
from jmeta.metafeatures import MetaFeatureClassifier

WIDTHS = {"no prior": 0, "prior": "auto"}
SCALES = (0.5, 1.0)  # In pixels.
ANGLES = np.arange(12) * np.pi / 6
TUNING_EXPONENT = 8  # A feature's response is this power of the cosine between its angle and the gradient's.
SAMPLES_PER_SIDE = 14  # The approximate number of positions on each side at which gradients are sampled.


def main(
    *,
    data: Path | None = None,
    out: Path = Path("results"),
    quick: bool = False,
    images: Literal["mnist", "usps"] = "mnist",
    draws: int = 5,
) -> None:
    """Compare one SVM with and without the prior, on a toy problem and on digits.

    Args:
        data: The directory that holds digits/.
        out: The output directory.
        quick: Use scikit-learn's 8 × 8 digits, two training set sizes and one draw.
        images: Which digits to read from the data directory.
        draws: The number of training sets that each figure averages.
    """
    if quick:
        pixels, labels = digits.load_bundled_digits()
        shots = [3, 6]
        draws = 1
    elif data:
        read_images = digits.read_mnist if images == "mnist" else digits.read_usps
        pixels, labels = digits.normalize_images(read_images(data))
        shots = [2, 5, 10, 20, 100]
    else:
        raise SystemExit("Give --data DIR, or --quick.")
    toy_x, toy_y, weights = generate_smooth_problem()
    gradients = compute_oriented_gradients(pixels)
    # Angles lie on a circle, so that the last is adjacent to the first.
    grid = (np.log2(SCALES), np.c_[np.cos(ANGLES), np.sin(ANGLES)], *gradients.shape[-2:])
    problems = {
        "toy": (toy_x, toy_y, None),
        "digits, pixels": (pixels, labels, None),
        "digits, oriented gradients": (gradients, labels, grid),
    }
    table = pl.DataFrame(
        {"problem": name} | row
        for name, problem in problems.items()
        for row in measure_learning_curve(*problem, shots, draws)
    ).with_columns((100 * (1 - pl.col("prior") / pl.col("no prior"))).alias("% fewer errors"))
    out.mkdir(parents=True, exist_ok=True)
    table.write_csv(out / "meta_features.csv")
    print(table.write_csv(separator="\t", float_precision=1))
    plot_curves(table, out / "meta_features_curves.png")
    plot_weights(toy_x[:60], toy_y[:60], weights, out / "meta_features_weights.png")


def generate_smooth_problem(feature_count: int = 200) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return white noise, its labels, and the linear weights that give them, which vary slowly across features."""
    position = np.linspace(0, 1, feature_count)
    weights = np.sin(3 * np.pi * position) + position
    x = np.random.default_rng(0).normal(size=(4000, feature_count))
    return x, x @ weights > 0, weights


def compute_oriented_gradients(images: np.ndarray) -> np.ndarray:
    """Return gradient responses by scale, angle, row and column. They are unpooled: the prior replaces pooling."""
    stride = max(1, images.shape[1] // SAMPLES_PER_SIDE)
    layers = []
    for scale in SCALES:
        down, right = (
            ndimage.gaussian_filter(images, scale, order, axes=(1, 2))[:, ::stride, ::stride]
            for order in [(1, 0), (0, 1)]
        )
        magnitude = np.sqrt(scale * np.hypot(down, right))
        direction = np.arctan2(right, down)
        responses = [
            magnitude * np.maximum(np.cos(direction - angle), 0) ** TUNING_EXPONENT for angle in ANGLES.tolist()
        ]
        layers.append(np.stack(responses, 1))
    return np.stack(layers, 1)


def measure_learning_curve(x: np.ndarray, y: np.ndarray, grid: Any, shots: Sequence[int], draws: int) -> Iterator[dict]:
    """Yield, for each training set size, the mean error in % on all remaining rows."""
    rng = np.random.default_rng(0)
    for size in shots:
        errors = np.zeros((draws, len(WIDTHS)))
        for draw_errors in errors:
            train = np.concatenate([rng.choice(np.flatnonzero(y == c), size, replace=False) for c in np.unique(y)])
            for index, width in enumerate(WIDTHS.values()):
                model = MetaFeatureClassifier(grid, width=width).fit(x[train], y[train])
                draw_errors[index] = 100 * np.delete(model.predict(x) != y, train).mean()
        yield {"rows a class": size} | dict(zip(WIDTHS, errors.mean(0).tolist(), strict=True))


def plot_curves(table: pl.DataFrame, path: Path) -> None:
    figure, row = plt.subplots(1, 3, figsize=(12, 3.8), sharey=True, layout="constrained")
    for ((problem,), rows), axes in zip(table.group_by("problem", maintain_order=True), row, strict=True):
        for name in WIDTHS:
            axes.semilogx(rows["rows a class"], rows[name], "o-", label=name)
        axes.set(title=problem, xlabel="training rows a class")
        axes.set_xticks(rows["rows a class"], rows["rows a class"])
        axes.minorticks_off()
    row[0].set(ylabel="test error, %", ylim=(0, None))
    row[0].legend()
    figure.savefig(path, dpi=110)


def plot_weights(x: np.ndarray, y: np.ndarray, weights: np.ndarray, path: Path) -> None:
    figure, axes = plt.subplots(figsize=(8, 3.8), layout="constrained")
    for name, width in WIDTHS.items():
        fitted = MetaFeatureClassifier(width=width).fit(x, y).coef_[0]
        axes.plot(fitted / np.linalg.norm(fitted), label=name)
    axes.plot(weights / np.linalg.norm(weights), "k--", label="true")
    axes.set(title=f"Weights learnt from {len(x)} rows", xlabel="feature", ylabel="weight, scaled to unit norm")
    axes.legend(ncols=3)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    cyclopts.run(main)
