"""The toy problem, x → x²: python -m experiments.toy"""

from pathlib import Path
from typing import Any

import cyclopts
import numpy as np
import polars as pl

import jmeta
from experiments.curves import add_curves, build_grid, compute_neighbor_error, report_curves, run_sweep
from experiments.output import DEFAULT_OUT, write_table
from jmeta.sweeps import Split

CENTERS = np.array([[-3], [-2], [2], [3]])
ROW_COUNT = 256
NOISE_STD = 0.05
SHOTS = [1, 2, 3, 6, 12]


def main(*, out: Path = DEFAULT_OUT, quick: bool = False) -> None:
    """Map target points near ±2 and ±3 to source points near 4 and 9, which no affine map can do.

    Args:
        out: The output directory.
        quick: Run a few small fits.
    """
    centers = np.resize(CENTERS, (ROW_COUNT, 1))
    source_roots, x = centers + np.random.default_rng(0).normal(0, NOISE_STD, (2, ROW_COUNT, 1))
    y = np.where(abs(centers[:, 0]) == 2, "near", "far")
    sources = {"4 and 9": jmeta.Source(source_roots**2, y)}
    spaces = ["quadratic"] if quick else ["quadratic", "scale"]
    grid = build_grid(sources, {"±2 and ±3": (x, y)}, quick, shots=SHOTS, spaces=spaces)
    fits = run_sweep(grid, "jmeta, " + pl.col("spaces"), measure_fit)
    quadratic_fits = fits.filter(spaces="quadratic")
    curves = [fits.filter(spaces="scale"), *add_curves(quadratic_fits, "nearest neighbor")]
    report_curves("toy", "The toy problem", curves, out)
    mapped_centers = quadratic_fits.group_by("shots", maintain_order=True).agg(pl.col("^μ.*$").mean())
    write_table("toy_map", "The quadratic map's mean value at each center.", mapped_centers, out)


def measure_fit(model: Any, split: Split) -> dict[str, float]:
    """Return the map's value at each center, and the nearest neighbor's error."""
    values = {f"μ({x})": mapped for x, mapped in zip(CENTERS.flat, model.transform(CENTERS).flat, strict=True)}
    return values | {"nearest neighbor": compute_neighbor_error(split)}


if __name__ == "__main__":
    cyclopts.run(main)
