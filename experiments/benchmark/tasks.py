"""Every task, its cells, and the peers' stored results."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import polars as pl

from experiments.benchmark import arrays, signals, tables
from experiments.benchmark.splits import Split

DRAW_COUNT = 5  # The peers' errors are means over the seeds below this.
LABELED_SHOTS = (1, 3, 10)


class Task(NamedTuple):
    """A transfer task. It has a cell for each number of shots, in each of its tracks.

    Attributes:
        group: The tasks that are summarized together.
        draw_split: `(data_directory, shots, seed) -> Split`.
        tracks: Whether a fit gets unlabeled rows, for each track.
        shots: The labeled rows for each class.
    """

    group: str
    draw_split: Callable[[Path, int, int], Split]
    tracks: tuple[bool, ...] = (False, True)
    shots: tuple[int, ...] = LABELED_SHOTS


def _build_array_task(group: str, load_sides: arrays.SideLoader) -> Task:
    return Task(group, partial(arrays.draw_array_split, load_sides))


def _build_table_task(draw_split: Callable[[Path, int, int], Split]) -> Task:
    return Task("tables", draw_split, tracks=(True,), shots=(0, *LABELED_SHOTS))


TASKS = {
    "negative": _build_array_task("mapped", arrays.load_negative_task),
    "camera": _build_array_task("mapped", arrays.load_camera_task),
    "columns": _build_array_task("mapped", arrays.load_columns_task),
    "sensors": _build_array_task("mapped", arrays.load_sensors_task),
    "basis": _build_array_task("mapped", arrays.load_basis_task),
    "roots": _build_array_task("mapped", arrays.load_roots_task),
    "resolution": _build_array_task("natural", arrays.load_resolution_task),
    "usps-mnist": _build_array_task("natural", arrays.load_usps_mnist_task),
    "wine": _build_array_task("natural", arrays.load_wine_task),
    "drift": _build_array_task("natural", arrays.load_drift_task),
    "office": _build_array_task("natural", arrays.load_office_task),
    "office-surf": _build_array_task("natural", arrays.load_office_surf_task),
    "unrelated": _build_array_task("control", arrays.load_unrelated_task),
    "gas-later": _build_array_task("extra", arrays.load_gas_later_task),
    "caltech": _build_array_task("extra", arrays.load_caltech_task),
    "omniglot": _build_array_task("extra", arrays.load_omniglot_task),
    **{
        name: _build_table_task(partial(tables.draw_export_split, name))
        for name in ("penguins", "diamonds", "churn", "credit", "jobs")
    },
    "wines": _build_table_task(tables.draw_wines_split),
    "armband": Task("signals", signals.draw_armband_split, tracks=(True,)),
    "arms": Task("signals", signals.draw_arms_split, tracks=(True,)),
}


def read_peers() -> pl.DataFrame:
    """Return each cell's best peer, with errors in percent. The group "extra" and the cells of 0 shots have none."""
    return pl.read_csv(Path(__file__).with_name("peers.csv"))
