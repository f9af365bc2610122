"""The error and the explanation where no metaphor exists: python -m experiments.unrelated"""

from pathlib import Path
from typing import Any

import cyclopts
import numpy as np
import polars as pl

import jmeta
from experiments.curves import (
    add_curves,
    build_grid,
    compute_metaphor_error,
    get_image_spaces,
    report_curves,
    run_sweep,
)
from experiments.data import digits, fonts
from experiments.output import DEFAULT_OUT, write_table
from jmeta.sweeps import Split

LETTERS = "ABCDEFGHIJ"
IMAGES_PER_LETTER = 70


def main(*, out: Path = DEFAULT_OUT, quick: bool = False) -> None:
    """Label the letters A to J as 0 to 9, and use digits as their source.

    Args:
        out: The output directory.
        quick: Run a few small fits.
    """
    source_x, source_y = digits.split_bundled_digits()[0]
    x = fonts.render_letters(LETTERS * IMAGES_PER_LETTER, side=source_x.shape[1])
    y = np.tile(np.arange(len(LETTERS)), IMAGES_PER_LETTER)
    sources = {"digits": jmeta.Source(source_x, source_y, name="digits")}
    grid = build_grid(sources, {"letters": (x, y)}, quick, spaces=[get_image_spaces(quick)])
    fits = run_sweep(grid, measure=measure_fit)
    report_curves("unrelated", "Unrelated concepts", add_curves(fits, "target only", "best metaphor alone"), out)
    counts = fits.group_by("shots", maintain_order=True).agg(
        pl.len().alias("fits"),
        pl.col("helps").sum().alias("report that a metaphor helps"),
        pl.col("metaphor_share").mean().round(3).alias("metaphors' mean share of the prediction"),
    )
    write_table("unrelated_counts", f"The first fit's headline: “{fits['headline'][0]}”", counts, out)


def measure_fit(model: Any, split: Split) -> dict[str, Any]:
    """Return what the explanation reports, and the errors of the target-only model and of the best map alone."""
    explanation = model.explain()
    return {
        "helps": explanation.helps,
        "metaphor_share": explanation.metaphor_share,
        "headline": explanation.headline,
        "target only": 1 - model.without_metaphor().score(split.test_X, split.test_y),
        "best metaphor alone": compute_metaphor_error(model, split),
    }


if __name__ == "__main__":
    cyclopts.run(main)
