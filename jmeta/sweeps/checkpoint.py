"""Finished fits, stored so that a sweep can resume."""

import json
import sqlite3
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import joblib

from jmeta.source.source import Source
from jmeta.sweeps.fitting import Measure, Row
from jmeta.sweeps.grid import Cell, Grid

CHECKPOINT_NAME = "journal.sqlite"


class Entry(NamedTuple):
    """A fit's results, and the digest of all that they depend on."""

    fingerprint: str
    row: Row


class CheckpointStore:
    """Entries by `Cell.key`, in SQLite or, without a `path`, in memory. Each write is one transaction."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        try:
            self._database = sqlite3.connect(path or ":memory:")
            self._database.execute("CREATE TABLE IF NOT EXISTS fits (cell TEXT PRIMARY KEY, entry TEXT)")
        except sqlite3.DatabaseError as error:
            raise self._convert_error(error) from error

    def read_entries(self) -> dict[str, Entry]:
        """Return every entry."""
        try:
            return {key: Entry(*json.loads(entry)) for key, entry in self._database.execute("SELECT * FROM fits")}
        except sqlite3.DatabaseError as error:
            raise self._convert_error(error) from error

    def write_entries(self, entries: dict[str, Entry]) -> None:
        """Add or replace `entries`."""
        records = [(key, json.dumps(entry)) for key, entry in entries.items()]
        try:
            with self._database:
                self._database.executemany("REPLACE INTO fits VALUES (?, ?)", records)
        except sqlite3.DatabaseError as error:
            raise self._convert_error(error) from error

    def close(self) -> None:
        """Close the database."""
        self._database.close()

    def _convert_error(self, error: sqlite3.DatabaseError) -> Exception:
        if error.sqlite_errorname.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
            return OSError(
                f"Cannot write {self._path}: {error}. Free some disk space and run the sweep again to resume it."
            )
        return ValueError(f"{self._path} cannot be used as a sweep's checkpoint: {error}.")


def compute_fingerprints(grid: Grid, measure: Measure | None) -> dict[Cell, str]:
    """Return for each fit a digest of all that its results depend on, beyond what its key says."""
    common = version("jmeta"), grid.axes.regression, grid.axes.test_size, _serialize_code(measure)
    sources = {name: joblib.hash(list(map(_get_source_inputs, entry))) for name, entry in grid.sources.items()}
    targets = {name: joblib.hash((target.rows, target.y, target.codes)) for name, target in grid.targets.items()}

    @cache
    def compute_fingerprint(cell: Cell) -> str:
        settings = {name: _serialize_code(value) for name, value in grid.get_settings(cell).items()}
        return joblib.hash((common, sources[cell.source], targets[cell.target], settings))

    return {cell: compute_fingerprint(cell._replace(seed=0)) for cell in grid.list_cells()}


def _get_source_inputs(source: Source) -> tuple:
    return *source.get_inputs(), _serialize_code(source.data.estimator), _serialize_code(source.data.learner)


def _serialize_code(value: Any) -> Any:
    """Return a hashable form of a value that may hold closures."""
    return value if isinstance(value, str | int | float | None) else cloudpickle.dumps(value)
