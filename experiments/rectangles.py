"""Generalization gradients of the rectangle learners: python -m experiments.rectangles"""

from pathlib import Path

import cyclopts
import matplotlib.pyplot as plt
import numpy as np
import polars as pl

from jmeta.concepts import RectangleConcept

WINDOW_SIZE = 24
EXPECTED_SIZE = 5
EXAMPLE_COUNTS = (2, 3, 4, 6, 10, 50)
EXAMPLE_RANGES = (0.25, 0.5, 1, 2, 4, 8)
LEARNERS = {
    "MIN": RectangleConcept("min"),
    "weak Bayes": RectangleConcept("weak", expected_size=EXPECTED_SIZE),
    "Bayes, uninformative prior": RectangleConcept(),
    "Bayes, expected-size prior": RectangleConcept(expected_size=EXPECTED_SIZE),
}


def main(*, data: Path | None = None, out: Path = Path("results"), quick: bool = False) -> None:
    """Plot generalization gradients, and print and plot each learner's extent beyond the examples.

    Args:
        data: Unused: the examples are generated.
        out: The output directory.
        quick: Plot on a coarser grid.
    """
    out.mkdir(parents=True, exist_ok=True)
    plot_gradients(out / "rectangle_gradients.png", grid_size=61 if quick else 241)
    table = pl.DataFrame(
        {"n": n, "r": float(r)} | {name: measure_extent(learner, n, r) for name, learner in LEARNERS.items()}
        for n in EXAMPLE_COUNTS
        for r in EXAMPLE_RANGES
    )
    table.write_csv(out / "rectangle_extents.csv")
    print(table.write_csv(separator="\t", float_precision=2))
    plot_extents(table, out / "rectangle_extents.png")


def measure_extent(learner: RectangleConcept, n: int, r: float) -> float:
    """Return the distance beyond `n` examples of range `r` at which the probability falls to one half."""
    distances = np.linspace(0, (WINDOW_SIZE - r) / 2, 2**14)
    learner.fit(np.linspace(-r / 2, r / 2, n)[:, None])
    return float(distances[learner.predict(r / 2 + distances[:, None])].max())


def plot_gradients(path: Path, grid_size: int) -> None:
    ticks = np.linspace(-WINDOW_SIZE / 2, WINDOW_SIZE / 2, grid_size)
    points = np.stack(np.meshgrid(ticks, ticks), -1).reshape(-1, 2)
    figure, rows = plt.subplots(3, len(LEARNERS), figsize=(12, 8.5), sharex=True, sharey=True, layout="constrained")
    for n, row in zip((3, 6, 50), rows, strict=True):
        examples = np.random.default_rng(0).uniform(size=(n, 2))
        examples = ((examples - examples.min(0)) / np.ptp(examples, axis=0) - 0.5) * [8, 3]  # The same box for each n.
        for (name, learner), axes in zip(LEARNERS.items(), row, strict=True):
            probability = learner.fit(examples).predict_proba(points).reshape(grid_size, grid_size)
            mesh = axes.pcolormesh(ticks, ticks, probability, cmap="Blues", vmin=0, vmax=1)
            axes.contour(ticks, ticks, probability, [0.5], colors="C1")
            axes.plot(*examples.T, "o", color="white", markeredgecolor="black", markersize=4)
            axes.set(title=f"{name}\nn = {n}", aspect="equal")
    figure.colorbar(mesh, ax=rows, shrink=0.6, label="probability of being in the concept (line: one half)")
    figure.savefig(path, dpi=100)


def plot_extents(table: pl.DataFrame, path: Path) -> None:
    figure, row = plt.subplots(1, len(LEARNERS), figsize=(13, 3.8), sharey=True, layout="constrained")
    for name, axes in zip(LEARNERS, row, strict=True):
        for (n,), rows in table.group_by("n", maintain_order=True):
            axes.plot(rows["r"], rows[name], "o-", markersize=4, label=f"n = {n}")
        axes.set(title=name, xlabel="range of the examples, r")
    row[0].set(ylabel="extent past the examples, d")
    row[0].legend()
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    cyclopts.run(main)
