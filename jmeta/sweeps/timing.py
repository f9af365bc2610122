"""The same fits, timed alone, in a loop and as a sweep."""

import time
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jmeta.sweeps.example import build_example_grid
from jmeta.sweeps.fitting import compute_error
from jmeta.sweeps.grid import Cell, Grid
from jmeta.sweeps.running import run

SHOTS = 3
SINGLE_FIT_REPEATS = 3
AUTO_SHIFT = "orthogonal"


class Timing(NamedTuple):
    """A result, with the seconds for each fit in the first run, which compiles, and in a later one."""

    result: np.ndarray
    first_seconds: float
    later_seconds: float


def build_timing_grid(spaces: list[str], fit_count: int) -> Grid:
    """Return `fit_count` fits of these `spaces`, or of `["auto"]`, on the first space's synthetic shift."""
    shift, setting = (AUTO_SHIFT, "auto") if spaces == ["auto"] else (spaces[0], spaces)
    return build_example_grid([shift], spaces=[setting], shots=SHOTS, seeds=fit_count, unlabeled=True)


def time_single_fit(grid: Grid, device: jax.Device) -> tuple[Timing, np.ndarray]:
    """Return the predictions of the grid's first fit, and the true labels."""
    cell = grid.list_cells()[0]
    timing = _time_function(lambda: _fit_and_predict(grid, cell)[0], device, 1, SINGLE_FIT_REPEATS)
    return timing, grid.split(cell.target, cell.shots, cell.seed).test_y


def time_loop(grid: Grid, device: jax.Device, fit_count: int) -> Timing:
    """Return the errors of the grid's first `fit_count` fits, run one at a time."""
    cells = grid.list_cells()[:fit_count]

    def run_loop() -> np.ndarray:
        return np.array([compute_error(*_fit_and_predict(grid, cell), is_regression=False) for cell in cells])

    return _time_function(run_loop, device, len(cells))


def time_sweep(grid: Grid, device: jax.Device | None) -> Timing:
    """Return the errors of all fits, run as a sweep on `device` or, if that is None, on all default devices."""
    return _time_function(lambda: run(grid, progress=False)["error"].to_numpy(), device, len(grid.list_cells()))


def _fit_and_predict(grid: Grid, cell: Cell) -> tuple[np.ndarray, np.ndarray]:
    model, arguments, split = grid.prepare_fit(cell)
    return model.fit(**arguments).predict(split.test_X), split.test_y


def _time_function(
    function: Callable[[], np.ndarray], device: jax.Device | None, fit_count: int, repeats: int = 1
) -> Timing:
    seconds = []
    with jax.default_device(device):
        for _ in range(1 + repeats):
            start = time.perf_counter()
            result = function()
            seconds.append((time.perf_counter() - start) / fit_count)
    return Timing(result, seconds[0], float(np.median(seconds[1:])))
