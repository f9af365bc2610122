"""From red wine to white: python -m experiments.wine --data DIR"""

from pathlib import Path

import cyclopts
from sklearn.datasets import load_wine
from sklearn.preprocessing import StandardScaler

import jmeta
from experiments.curves import build_grid, report_curves, run_sweep
from experiments.data.wine import read_distinct_wines
from experiments.output import DEFAULT_OUT, require_data
from experiments.references import evaluate_references, split_tuning_rows

DRAW_COUNT = 8  # With two noisy classes, the error varies much between draws.
QUICK_GAIN = 1.5


def main(*, data: Path | None = None, out: Path = DEFAULT_OUT, quick: bool = False) -> None:
    """Predict which white wines are good from red ones, with jmeta and with the reference methods.

    Args:
        data: The directory that holds wine/.
        out: The output directory.
        quick: Run a few small fits, on scikit-learn's wines in other units.
    """
    if quick:
        x, y = load_wine(return_X_y=True)
        red = x[::2], y[::2]
        white = QUICK_GAIN * x[1::2], y[1::2]
    else:
        red, white = (read_distinct_wines(require_data(data), color) for color in ("red", "white"))
    target, tuning = split_tuning_rows(*white)
    spaces = "scale" if quick else "auto"
    grid = build_grid({"red": jmeta.Source(*red)}, {"white": target}, quick, seeds=DRAW_COUNT, spaces=spaces)
    references = evaluate_references(grid, red, tuning, quick, StandardScaler().fit(red[0]).transform)
    report_curves("wine", "Red wine to white", [run_sweep(grid), references], out)


if __name__ == "__main__":
    cyclopts.run(main)
