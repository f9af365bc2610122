"""Digits and their negatives: python -m experiments.negative"""

from pathlib import Path

import cyclopts

import jmeta
from experiments.curves import build_grid, get_image_spaces, report_curves, run_sweep
from experiments.data import digits
from experiments.output import DEFAULT_OUT
from experiments.references import evaluate_references, split_tuning_rows


def main(*, out: Path = DEFAULT_OUT, quick: bool = False) -> None:
    """Transfer from digits to inverted digits, with jmeta and with the reference methods.

    Args:
        out: The output directory.
        quick: Run a few small fits.
    """
    source, (x, y) = digits.split_bundled_digits()
    target, tuning = split_tuning_rows(1 - x, y)
    grid = build_grid({"digits": jmeta.Source(*source)}, {"negative": target}, quick, spaces=[get_image_spaces(quick)])
    references = evaluate_references(grid, source, tuning, quick)
    report_curves("negative", "Negative digits", [run_sweep(grid), references], out)


if __name__ == "__main__":
    cyclopts.run(main)
