"""Automatic selection against each single space: python -m experiments.selection"""

from pathlib import Path
from typing import Any

import cyclopts
import polars as pl

import jmeta
from experiments.curves import (
    QUICK_IMAGE_SPACES,
    add_curves,
    build_grid,
    compute_metaphor_error,
    report_curves,
    run_sweep,
)
from experiments.data import digits
from experiments.output import DEFAULT_OUT, write_table
from jmeta.sweeps import Split

SPACES = ["geometric", "reorder", "scale", "quadratic"]


def main(*, out: Path = DEFAULT_OUT, quick: bool = False) -> None:
    """Fit the negative digits in each of four spaces, and then with one model that selects among them.

    Args:
        out: The output directory.
        quick: Run a few small fits, in two cheap spaces.
    """
    source, (x, y) = digits.split_bundled_digits()
    sources = {"digits": jmeta.Source(*source)}
    targets = {"negative": (1 - x, y)}
    single_grid = build_grid(sources, targets, quick, spaces=SPACES[:1] if quick else SPACES)
    averaged_grid = build_grid(sources, targets, quick, spaces=[QUICK_IMAGE_SPACES if quick else SPACES])
    single_fits = run_sweep(single_grid, pl.col("spaces"))
    averaged_fits = run_sweep(averaged_grid, "jmeta, averaged", measure_fit)
    curves = [*add_curves(averaged_fits, "jmeta, top-ranked"), single_fits]
    report_curves("selection", "Automatic selection", curves, out)
    counts = averaged_fits.pivot("shots", index="top space", values="seed", aggregate_function="len")
    write_table("selection_counts", "The number of fits in which each space ranks first, by shots.", counts, out)


def measure_fit(model: Any, split: Split) -> dict[str, Any]:
    """Return the top-ranked space, and the error of its map alone."""
    return {"top space": model.explain().space, "jmeta, top-ranked": compute_metaphor_error(model, split)}


if __name__ == "__main__":
    cyclopts.run(main)
