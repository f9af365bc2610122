"""The time of the first and of later calls of every feature: python -m experiments.benchmarks"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import cyclopts
import polars as pl
from cyclopts import Parameter

import jmeta
from experiments.output import DEFAULT_OUT, REPOSITORY, track_results, write_table
from experiments.timings.cases import CASES
from experiments.timings.inputs import write_shifts
from experiments.timings.protocol import Timing

STDERR_TAIL_CHARACTERS = 500


def main(
    *names: str,
    scales: Annotated[tuple[int, ...], Parameter(consume_multiple=True)] = (1, 10),
    baseline: Path | None = None,
    out: Path = DEFAULT_OUT,
    update_docs: bool = False,
) -> None:
    """Time each case in a new process with an empty compilation cache. Exit with an error if a call fails.

    Args:
        names: Run only these cases. An unknown name lists them.
        scales: Multiples of the usual 1,200 source rows, 30 labeled rows and 500 unlabeled rows.
        baseline: A checkout of another version. Its jmeta package also runs each case, for comparison.
        out: The output directory.
        update_docs: Copy the new tables into docs/.
    """
    if unknown_names := sorted(set(names) - set(CASES)):
        raise SystemExit(f"Unknown cases: {', '.join(unknown_names)}. Choose from {', '.join(CASES)}.")
    if baseline is not None and not (baseline / "jmeta" / "__init__.py").is_file():
        raise SystemExit(f"--baseline must be a directory that holds the package jmeta/, but {baseline} does not.")
    packages = {"baseline": baseline.resolve() / "jmeta"} if baseline else {}
    packages["current"] = Path(jmeta.__file__).parent
    records = []
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as directory, track_results(out, update_docs):
        write_shifts(Path(directory))
        for name in names or CASES:
            for version, package in packages.items():
                for timing in run_worker(name, scales if CASES[name].is_scalable else (1,), package, Path(directory)):
                    records.append({"version": version, "case": name} | timing._asdict())
                    prefix = f"{version}, " if baseline else ""
                    print(f"{prefix}{name} × {timing.scale}, {timing.call}: {format_timing(timing)}", flush=True)
            timings = pl.DataFrame(records, infer_schema_length=None)
            timings = timings.with_columns(pl.col("^.*_(seconds|gigabytes)$").cast(pl.Float64))
            timings.write_csv(out / "timings.csv")
        print()
        write_tables(timings, out)
    if failure_count := timings.filter(version="current")["failure"].count():
        raise SystemExit(f"{failure_count} calls failed. See {out / 'timings.csv'}.")


def run_worker(case_name: str, scales: tuple[int, ...], package: Path, directory: Path) -> Iterator[Timing]:
    """Yield the timings of a worker that runs in `directory` and imports `package` as jmeta."""
    # A link selects the package alone, whereas its parent directory would also supply its own experiments/.
    with tempfile.TemporaryDirectory() as import_directory, tempfile.TemporaryFile("w+") as stderr:
        Path(import_directory, "jmeta").symlink_to(package)
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([import_directory, str(REPOSITORY)])}
        environment.pop("JAX_COMPILATION_CACHE_DIR", None)
        command = [sys.executable, "-m", "experiments.timings.worker", case_name, *map(str, scales)]
        with subprocess.Popen(command, cwd=directory, env=environment, stdout=subprocess.PIPE, stderr=stderr) as worker:
            for line in worker.stdout or ():
                yield Timing(**json.loads(line))
        if worker.returncode:
            stderr.seek(0)
            message = " ".join(stderr.read()[-STDERR_TAIL_CHARACTERS:].split())
            yield Timing("worker", scales[-1], failure=f"exit status {worker.returncode}: {message}")


def format_timing(timing: Timing) -> str:
    """Return the times, with their multiples of the reference's if there is one, or else the failure."""
    parts = []
    for name, seconds in {"first": timing.first_seconds, "later": timing.later_seconds}.items():
        if seconds is not None:
            multiple = f" ({seconds / timing.reference_seconds:.2f} ×)" if timing.reference_seconds else ""
            parts.append(f"{name} {seconds:.3f} s{multiple}")
    return ", ".join(parts) or f"failed with {timing.failure}"


def write_tables(timings: pl.DataFrame, out: Path) -> None:
    """Print and write the times, their multiples of a reference, and the comparison with the baseline."""
    succeeded = timings.filter(pl.col("failure").is_null())
    current = succeeded.filter(version="current")
    keys = ["case", "call", "scale"]
    figures = {"first_seconds": "first, s", "later_seconds": "later, s", "peak_gigabytes": "peak, GB"}
    if current.is_empty():
        return
    table = current.select("case", "call").unique(maintain_order=True)
    for (scale,), rows in current.group_by("scale", maintain_order=True):
        prefix = "" if scale == 1 else f"× {scale}: "
        rows = rows.select("case", "call", **{prefix + title: name for name, title in figures.items()})
        table = table.join(rows, ["case", "call"], "left", maintain_order="left")
    write_table("timings", "Wall-clock times, and the peak memory of the case's process so far.", table, out)

    if len(referenced := current.drop_nulls("reference_seconds")):
        ratios = {name: pl.col(f"{name}_seconds") / pl.col("reference_seconds") for name in ("first", "later")}
        table = referenced.select(*keys, pl.col("reference_seconds").alias("reference, s"), **ratios)
        caption = "Times as multiples of the case's reference: the imports, `SVC.predict`, or a loop of later fits."
        write_table("timings_ratios", caption, table, out)

    if len(both := current.join(succeeded.filter(version="baseline"), keys, suffix="_baseline", maintain_order="left")):
        columns = {}
        for name in ("first", "later"):
            seconds, baseline_seconds = pl.col(f"{name}_seconds"), pl.col(f"{name}_seconds_baseline")
            columns[f"{name}, s"] = seconds
            columns[f"baseline's {name}, s"] = baseline_seconds
            columns[f"{name} ratio"] = seconds / baseline_seconds
        caption = "The calls that both versions support. A ratio below 1 means that the current version is faster."
        write_table("timings_baseline", caption, both.select(*keys, **columns), out)


if __name__ == "__main__":
    cyclopts.run(main)
