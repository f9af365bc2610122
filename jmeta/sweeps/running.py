"""From a grid to its results."""

import logging
from contextlib import closing
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import polars as pl
from tqdm import tqdm

from jmeta.atomic import PathLike, open_atomic
from jmeta.files import write_csv
from jmeta.sweeps.checkpoint import CHECKPOINT_NAME, CheckpointStore, Entry, compute_fingerprints
from jmeta.sweeps.dispatch import run_on_dask, run_on_threads
from jmeta.sweeps.fitting import Measure
from jmeta.sweeps.grid import Cell, Grid
from jmeta.sweeps.summary import plot_summary

logger = logging.getLogger("jmeta")


def run(
    grid: Grid,
    *,
    out: PathLike | None = None,
    measure: Measure | None = None,
    scheduler: str | None = None,
    progress: bool = True,
) -> pl.DataFrame:
    """Fit and test every cell of `grid`.

    Args:
        grid: What to fit.
        out: A directory for results.csv, summary.png and a checkpoint, from which a later call resumes.
        measure: `measure(model, split)` gives a dict of more columns for a fitted model, as `explained` does.
        scheduler: The address of a Dask scheduler. Without one, this process does the work.
        progress: Whether to show a progress bar.

    Returns:
        One row for each fit: its name on each axis, `error` on its test rows, and `failure` if it raised an exception.

    Raises:
        OSError: If `out` cannot be written, as when the disk is full.
    """
    cells = grid.list_cells()
    directory = None if out is None else Path(out)
    if directory:
        directory.mkdir(parents=True, exist_ok=True)
    fingerprints = compute_fingerprints(grid, measure) if directory else dict.fromkeys(cells, "")
    run_batches = partial(run_on_dask, scheduler) if scheduler else run_on_threads
    with closing(CheckpointStore(directory and directory / CHECKPOINT_NAME)) as store:
        pending = _find_pending_cells(fingerprints, store.read_entries())
        with (
            tqdm(total=len(cells), initial=len(cells) - len(pending), unit="fit", disable=not progress) as bar,
            closing(run_batches(grid, measure, pending)) as finished_batches,
        ):
            for batch, rows in finished_batches:
                store.write_entries(
                    {cell.key: Entry(fingerprints[cell], row) for cell, row in zip(batch, rows, strict=True)}
                )
                bar.update(len(batch))
        entries = store.read_entries()
    table = pl.from_dicts(
        [cell.get_columns() | entries[cell.key].row for cell in cells],
        schema_overrides={"error": pl.Float64, "failure": pl.String},
        infer_schema_length=None,
    )
    if len(failures := table["failure"].drop_nulls()):
        logger.warning("%d of %d fits failed. The first: %s", len(failures), len(table), failures[0])
    if directory:
        _write_results(table, grid.axes.regression, directory)
    return table


def _write_results(table: pl.DataFrame, regression: bool, directory: Path) -> None:
    try:
        write_csv(table, directory / "results.csv")
        if find_spec("matplotlib") is None:
            logger.warning('summary.png needs Matplotlib. Install it with: pip install "jmeta[sweeps]"')
            return
        with open_atomic(directory / "summary.png", "wb") as file:
            plot_summary(table, regression).savefig(file, format="png")
    except OSError as error:
        raise OSError(
            f"Cannot write the results in {directory}: {error}. The fits are saved, so the sweep can resume."
        ) from error


def _find_pending_cells(fingerprints: dict[Cell, str], entries: dict[str, Entry]) -> list[Cell]:
    stored = {cell: entries[cell.key] for cell in fingerprints if cell.key in entries}
    current = [cell for cell, entry in stored.items() if entry.fingerprint == fingerprints[cell]]
    done = {cell for cell in current if not stored[cell].row["failure"]}
    if stale_count := len(stored) - len(current):
        logger.warning("The data or the code behind %d earlier fits has changed, so they will run again.", stale_count)
    if unused_count := len(entries) - len(stored):
        logger.warning("The grid has changed: %d earlier fits are not in it, and are left out.", unused_count)
    if entries:
        logger.info("Resuming: %d of %d fits are done.", len(done), len(fingerprints))
    return [cell for cell in fingerprints if cell not in done]
