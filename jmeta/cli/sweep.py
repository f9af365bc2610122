"""`jmeta sweep`."""

__lazy_modules__ = ["jmeta.sweeps", "jmeta.sweeps.example", "jmeta.sweeps.summary"]

from pathlib import Path

from jmeta.cli.execution import EXIT_USER_ERROR, logger
from jmeta.sweeps import explained, read_grid, run, summarise
from jmeta.sweeps.example import build_default_grid
from jmeta.sweeps.summary import format_table


def run_sweep(
    grid: Path | None = None, /, *, out: Path | None = None, explain: bool = False, scheduler: str | None = None
) -> int:
    """Fit and test a grid of sources, targets, spaces, shots, seeds and settings. Run it again to resume.

    Example: jmeta sweep sweep.toml

    Args:
        grid: A TOML file that describes the grid. Without one, this runs a small grid on handwritten digits.
        out: The directory for the results and the checkpoint. For NAME.toml it is NAME-results, beside that file.
        explain: Add columns for each fit's metaphor, and for the error without one. This takes several times as long.
        scheduler: The address of a Dask scheduler whose workers do the fitting, such as tcp://127.0.0.1:8786.
    """
    output_directory = out or (grid.with_name(f"{grid.stem}-results") if grid else Path("example-sweep-results"))
    table = run(
        read_grid(grid) if grid else build_default_grid(),
        out=output_directory,
        measure=explained if explain else None,
        scheduler=scheduler,
    )
    print(format_table(summarise(table)))
    logger.info("Wrote the results in %s", output_directory)
    return 0 if table["error"].count() else EXIT_USER_ERROR
