"""The Metaphor Theorem's bound against the measured error: python -m experiments.theorem"""

from pathlib import Path
from typing import Any

import cyclopts
import numpy as np
import polars as pl
from matplotlib.figure import Figure

import jmeta
from experiments.curves import PLOT_DPI, build_grid, compute_metaphor_error, get_image_spaces, report_curves, run_sweep
from experiments.data import digits
from experiments.output import DEFAULT_OUT, write_table
from jmeta.sweeps import Split

PIXEL_NOISE_STD = 0.3


def main(*, out: Path = DEFAULT_OUT, quick: bool = False) -> None:
    """Compare the test error of h_source(μ(x)) with the ε + ε_s of `explain()`, for good and poor metaphors.

    Args:
        out: The output directory.
        quick: Run a few small fits.
    """
    source, (x, y) = digits.split_bundled_digits()
    rng = np.random.default_rng(0)
    targets = {
        "rotated": (digits.distort_images(x), y),
        "noisy": (x + rng.normal(0, PIXEL_NOISE_STD, x.shape), y),
        "rows shuffled": (x[:, rng.permutation(x.shape[1])], y),
    }
    grid = build_grid({"digits": jmeta.Source(*source)}, targets, quick, spaces=[get_image_spaces(quick)])
    fits = run_sweep(grid, "jmeta, " + pl.col("target"), measure_fit).with_columns(error="metaphor_error")
    bounds = fits.with_columns(error="bound", method="ε + ε_s, " + pl.col("target"))
    report_curves("theorem", "The Metaphor Theorem", [fits, bounds], out)
    excess = pl.col("error") - pl.col("bound")
    counts = fits.group_by("shots", maintain_order=True).agg(
        pl.len().alias("fits"),
        (excess <= 0).sum().alias("within ε + ε_s"),
        (100 * excess.max()).clip(0).alias("largest excess, points"),
        pl.corr("error", "bound").alias("correlation"),
    )
    write_table("theorem_counts", "How often the estimated bound holds.", counts, out)
    plot_bounds(fits).savefig(out / "theorem_scatter.png", dpi=PLOT_DPI)


def measure_fit(model: Any, split: Split) -> dict[str, float]:
    """Return the estimated bound, and the test error of the top-ranked map alone."""
    explanation = model.explain()
    bound = explanation.epsilon + explanation.source_error
    return {"bound": bound, "metaphor_error": compute_metaphor_error(model, split)}


def plot_bounds(fits: pl.DataFrame) -> Figure:
    """Plot each fit's `error` against its `bound`."""
    figure = Figure(figsize=(4.6, 4.2), layout="constrained")
    axes = figure.add_subplot(xlabel="ε + ε_s, as estimated by the fit, %", ylabel="test error, %")
    for (target,), rows in fits.group_by("target", maintain_order=True):
        axes.scatter(100 * rows["bound"], 100 * rows["error"], s=8 + 3 * rows["shots"], alpha=0.6, label=target)
    axes.axline((0, 0), slope=1, color="k", linewidth=1, label="the bound")
    axes.set_title("Larger markers have more labeled rows", size=10)
    axes.legend(frameon=False)
    return figure


if __name__ == "__main__":
    cyclopts.run(main)
