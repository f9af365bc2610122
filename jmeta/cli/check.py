"""`jmeta check`."""

__lazy_modules__ = ["jax", "numpy", "jmeta.sweeps.example", "jmeta.sweeps.timing"]

import logging
from typing import Annotated

import jax
import numpy as np
from cyclopts import Parameter
from cyclopts.types import PositiveInt

from jmeta.cli.execution import EXIT_USER_ERROR, logger
from jmeta.sweeps.example import SYNTHETIC_SHIFTS
from jmeta.sweeps.timing import build_timing_grid, time_loop, time_single_fit, time_sweep

TOLERANCE = 0.02  # The share of test rows that may differ. Devices round differently, and a search amplifies that.
MAX_LOOP_FITS = 16
MAX_CPU_SWEEP_FITS = 64  # Where an accelerator runs the full sweep.
DEFAULT_SWEEPS = (["orthogonal"], ["auto"])


def run_check(*, spaces: Annotated[str | None, Parameter(show_default=False)] = None, fits: PositiveInt = 256) -> int:
    """Fit the same problems on the CPU and on the accelerator, say whether they agree, and time them.

    Each problem has 30 labeled and 500 unlabeled rows. A time is for one fit and its predictions.

    The exit status is 1 if any results disagree.

    Args:
        spaces: The spaces to check, or auto, with commas between them. Join spaces with + to average them. The last
            entry is also run as a sweep. The default is all, with sweeps of orthogonal and auto.
        fits: How many fits a sweep runs. The first 16 are also run in a loop.
    """
    entries = [entry.split("+") for entry in (spaces.split(",") if spaces else [*SYNTHETIC_SHIFTS, "auto"])]
    if not all(entry == ["auto"] or SYNTHETIC_SHIFTS.keys() >= set(entry) for entry in entries):
        raise ValueError(f"--spaces takes some of {','.join(SYNTHETIC_SHIFTS)},auto, but not {spaces!r}.")
    logger.setLevel(logging.WARNING)  # Otherwise every fit would log its spaces.
    devices = list(dict.fromkeys([jax.local_devices(backend="cpu")[0], jax.local_devices()[0]]))
    print(f"JAX {jax.__version__}, on {jax.local_device_count()} × {devices[-1].device_kind}")
    if len(devices) == 1:
        print("JAX finds no accelerator, so there is only the CPU to time.")
    print(f"\n{'space':16}{'device':8}{'error, %':>9}{'first, s':>10}{'later, ms':>11}{'unlike CPU, %':>15}")
    differences = [_compare_devices(entry, devices) for entry in entries]
    differences += [_compare_sweeps(entry, fits, devices) for entry in (entries[-1:] if spaces else DEFAULT_SWEEPS)]
    all_agree = all(difference <= TOLERANCE for difference in differences)
    summary = "All results agree" if all_agree else "Some results DO NOT agree"
    print(f"\n{summary} to within {TOLERANCE:.0%} of the rows.")
    return 0 if all_agree else EXIT_USER_ERROR


def _compare_devices(spaces: list[str], devices: list["jax.Device"]) -> float:
    """Print one fit's timing on each device, and return the share of predictions that differ."""
    grid = build_timing_grid(spaces, 1)
    predictions = []
    for device in devices:
        timing, y = time_single_fit(grid, device)
        predictions.append(timing.result)
        difference = float(np.mean(timing.result != predictions[0]))
        line = f"{'+'.join(spaces):16}{device.platform:8}{100 * np.mean(timing.result != y):9.1f}"
        line += f"{timing.first_seconds:10.1f}{1000 * timing.later_seconds:11.1f}"
        print(f"{line}{100 * difference:15.1f}" if len(predictions) > 1 else line, flush=True)
    return difference


def _compare_sweeps(spaces: list[str], fit_count: int, devices: list["jax.Device"]) -> float:
    """Print the timing of a sweep, a loop and the CPU's sweep, and return the largest difference in a fit's error."""
    grid = build_timing_grid(spaces, fit_count)
    platform = devices[-1].platform
    runs = {
        ("sweep", platform): lambda: time_sweep(grid, None),
        ("loop", platform): lambda: time_loop(grid, devices[-1], MAX_LOOP_FITS),
    }
    if len(devices) > 1:
        cpu_grid = build_timing_grid(spaces, min(fit_count, MAX_CPU_SWEEP_FITS))
        runs["sweep", "cpu"] = lambda: time_sweep(cpu_grid, devices[0])
    print(f"\n{'+'.join(spaces):16}{'device':8}{'error, %':>9}{'first, s':>10}{'later, ms a fit':>17}{'fits':>6}")
    timings = {}
    for (method, device_name), measure_time in runs.items():
        timings[method, device_name] = errors, first_seconds, later_seconds = measure_time()
        figures = f"{100 * errors.mean():9.1f}{first_seconds * len(errors):10.1f}{1000 * later_seconds:17.2f}"
        print(f"{method:16}{device_name:8}{figures}{len(errors):6}", flush=True)

    sweep = timings.pop(("sweep", platform))
    differences = []
    for (method, device_name), other in timings.items():
        differences.append(np.abs(sweep.result[: len(other.result)] - other.result).max())
        print(
            f"The sweep is {other.later_seconds / sweep.later_seconds:.1f} times as fast as the {method} on the "
            f"{device_name.upper()}. No error differs by over {100 * differences[-1]:.1f} points."
        )
    return float(np.max(differences))  # A failed fit's NaN counts as a disagreement.
