"""Learning curves: the sweeps that the metaphor experiments share, and their tables and plots."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl
from matplotlib.figure import Figure
from scipy import stats
from sklearn.neighbors import KNeighborsClassifier

from experiments.data.types import LabeledRows
from experiments.output import write_table
from jmeta.sweeps import Grid, Split, run, summarise
from jmeta.sweeps.fitting import Measure

# Each size of the labeled block is compiled once, so the experiments share their numbers of shots.
FULL_AXES: dict[str, Any] = {"shots": [1, 3, 20], "seeds": 4}
QUICK_AXES: dict[str, Any] = {"shots": [1], "seeds": 2, "test_size": 100}
QUICK_IMAGE_SPACES = ["identity", "geometric"]
CONFIDENCE = 0.95
PLOT_DPI = 90


def build_grid(sources: dict[str, Any], targets: dict[str, LabeledRows], quick: bool, **axes: Any) -> Grid:
    """Return a grid with `FULL_AXES`, which `axes` override, or with `QUICK_AXES`, which override `axes`."""
    return Grid(sources, targets, **(axes | QUICK_AXES if quick else FULL_AXES | axes))


def get_image_spaces(quick: bool) -> Any:
    """Return the `spaces` setting of a default fit on images, or its cheaper form."""
    return QUICK_IMAGE_SPACES if quick else "auto"


def run_sweep(grid: Grid, method: str | pl.Expr = "jmeta", measure: Measure | None = None) -> pl.DataFrame:
    """Return a row for each fit, with the name of its curve in the column `method`.

    Raises:
        RuntimeError: If a fit fails.
    """
    fits = run(grid, measure=measure, progress=sys.stderr.isatty())
    if len(failures := fits["failure"].drop_nulls()):
        raise RuntimeError(f"{len(failures)} fits failed. The first: {failures[0]}")
    return fits.drop("failure").with_columns(method=pl.lit(method) if isinstance(method, str) else method)


def add_curves(fits: pl.DataFrame, *columns: str) -> list[pl.DataFrame]:
    """Return `fits`, followed by a curve for each of these columns of measured errors."""
    return [fits, *(fits.select("target", "shots", "seed", error=name, method=pl.lit(name)) for name in columns)]


def compute_metaphor_error(model: Any, split: Split) -> float:
    """Return the test error of h_source(μ(x)) for the top-ranked metaphor, without model averaging."""
    predictor = replace(model.predictor_, blend=None, novelty=None)
    return float((predictor.predict(split.test_X) != split.test_y).mean())


def compute_neighbor_error(split: Split) -> float:
    """Return the test error of a nearest-neighbor classifier on the labeled target rows."""
    classifier = KNeighborsClassifier(1).fit(split.X.reshape(len(split.y), -1), split.y)
    return 1 - classifier.score(split.test_X.reshape(len(split.test_y), -1), split.test_y)


def report_curves(name: str, title: str, tables: list[pl.DataFrame], out: Path) -> None:
    """Write every fit to NAME.csv, and each method's mean error to NAME.md and NAME.png."""
    fits = pl.concat(tables, how="diagonal_relaxed")
    means = summarise(fits.select("method", "shots", "seed", pl.col("error") * 100))
    means = means.with_columns(margin=means["standard_error"] * stats.t.ppf((1 + CONFIDENCE) / 2, means["fits"] - 1))
    cells = [f"{error:.1f} ± {margin:.1f}" for error, margin in means.select("error", "margin").rows()]
    table = means.with_columns(cell=pl.Series(cells)).pivot("shots", index="method", values="cell")
    write_table(name, f"{title}: test error in % by shots, as a mean of {means['fits'][0]} fits.", table, out)
    fits.write_csv(out / f"{name}.csv")
    plot_curves(means, title).savefig(out / f"{name}.png", dpi=PLOT_DPI)


def plot_curves(means: pl.DataFrame, title: str) -> Figure:
    """Plot each method's `error` against `shots`, within a band of its `margin`."""
    figure = Figure(figsize=(7.5, 3.6), layout="constrained")
    axes = figure.add_subplot(xscale="log", title=title, xlabel="labeled rows for each class", ylabel="test error, %")
    for (method,), rows in means.group_by("method", maintain_order=True):
        shots, error, margin = rows.select("shots", "error", "margin").to_numpy().T
        [line] = axes.plot(shots, error, "o-" if method.startswith("jmeta") else ".--", label=method)
        axes.fill_between(shots, error - margin, error + margin, color=line.get_color(), alpha=0.12, linewidth=0)
    ticks = means["shots"].unique().to_list()
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    axes.set_ylim(0, min(axes.get_ylim()[1], 100))
    figure.legend(loc="outside right center", frameon=False)
    return figure
