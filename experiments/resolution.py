"""Digits at a higher resolution: python -m experiments.resolution --data DIR"""

from functools import partial
from pathlib import Path

import cyclopts
import numpy as np

import jmeta
from experiments.curves import build_grid, report_curves, run_sweep
from experiments.data import digits
from experiments.output import DEFAULT_OUT, require_data
from experiments.references import evaluate_references, split_tuning_rows


def main(*, data: Path | None = None, out: Path = DEFAULT_OUT, quick: bool = False) -> None:
    """Transfer from scikit-learn's 8 × 8 digits to Semeion's 16 × 16 ones, with jmeta and with the reference methods.

    Args:
        data: The directory that holds digits/.
        out: The output directory.
        quick: Run a few small fits, on upsampled copies of the bundled digits.
    """
    source, (x, y) = digits.split_bundled_digits()
    rows = (np.kron(x, np.ones((2, 2))), y) if quick else digits.read_semeion(require_data(data))
    target, tuning = split_tuning_rows(*rows)
    spaces = "geometric" if quick else "auto"
    grid = build_grid({"8 × 8": jmeta.Source(*source)}, {"16 × 16": target}, quick, spaces=spaces)
    references = evaluate_references(grid, source, tuning, quick, partial(digits.downsample_images, side=x.shape[1]))
    report_curves("resolution", "Digits at a higher resolution", [run_sweep(grid), references], out)


if __name__ == "__main__":
    cyclopts.run(main)
