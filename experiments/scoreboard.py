"""Default fits against the best peer of each benchmark task: python -m experiments.scoreboard --data DIR"""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import cyclopts
import polars as pl
from cyclopts import Parameter, validators

import jmeta
from experiments.benchmark import summary
from experiments.benchmark.baselines import compute_baseline_errors
from experiments.benchmark.metrics import measure_fit
from experiments.benchmark.tasks import DRAW_COUNT, LABELED_SHOTS, TASKS, read_peers
from experiments.output import DEFAULT_OUT, require_data, track_results, write_table

ALL_SHOTS = (0, *LABELED_SHOTS)
# The name of each table of cells, with its title and its groups.
SECTIONS = {
    "arrays": ("Numeric tables and images", ["mapped", "natural", "control"]),
    "extra": ("Extra tasks, whose peers use only the labeled target rows", ["extra"]),
    "tables": ("Exported tables", ["tables"]),
    "signals": ("Signals", ["signals"]),
}


def main(
    *names: str,
    data: Path,
    shots: Annotated[tuple[int, ...], Parameter(consume_multiple=True)] = ALL_SHOTS,
    draws: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=DRAW_COUNT))] = DRAW_COUNT,
    out: Path = DEFAULT_OUT,
    update_docs: bool = False,
) -> None:
    """Fit every cell with the default settings, and write the tables as Markdown and CSV.

    Args:
        names: Run only these tasks, or groups of tasks.
        data: The directory of data sets, as in docs/datasets.md.
        shots: Run only these numbers of labeled rows for each class. Only exported tables have 0.
        draws: The number of draws in each cell. The stored peers are means of 5.
        out: The output directory.
        update_docs: Copy the new tables into docs/.
    """
    require_data(data)
    task_names = select_tasks(names, shots)
    stored_names = set(read_peers()["task"])
    fits = pl.DataFrame(schema=summary.FIT_SCHEMA)
    baselines = pl.DataFrame(schema=summary.BASELINE_SCHEMA)
    out.mkdir(parents=True, exist_ok=True)
    with track_results(out, update_docs):
        for name in task_names:
            task_shots = [count for count in TASKS[name].shots if count in shots]
            task_fits = pl.DataFrame(run_task(name, data, task_shots, draws), summary.FIT_SCHEMA)
            if name not in stored_names:
                baselines.extend(pl.DataFrame(run_baselines(name, data, task_shots, draws), summary.BASELINE_SCHEMA))
            fits.extend(task_fits).write_csv(out / "scoreboard_fits.csv")
            for row in summary.tabulate_cells(summary.average_cells(task_fits, baselines)).iter_rows(named=True):
                print("; ".join(f"{column}: {value}" for column, value in row.items()), flush=True)
        print()
        write_tables(fits, summary.average_cells(fits, baselines), draws, out)


def select_tasks(names: tuple[str, ...], shots: tuple[int, ...]) -> list[str]:
    """Return the tasks that `names` selects, or all, if they have a cell with one of `shots`."""
    choices = [*TASKS, *dict.fromkeys(task.group for task in TASKS.values())]
    if unknown_names := sorted(set(names) - set(choices)):
        raise SystemExit(f"Unknown tasks: {', '.join(unknown_names)}. Choose from {', '.join(choices)}.")
    if not set(shots) <= set(ALL_SHOTS):
        raise SystemExit(f"--shots must be among {ALL_SHOTS}, not {shots}.")
    named = [name for name, task in TASKS.items() if not names or name in names or task.group in names]
    if not (selected := [name for name in named if set(TASKS[name].shots) & set(shots)]):
        raise SystemExit(f"None of these tasks has a cell with --shots {' '.join(map(str, shots))}.")
    return selected


def run_task(name: str, data: Path, shots: list[int], draw_count: int) -> Iterator[dict[str, Any]]:
    """Yield a record for each fit. The fits of one draw share their source."""
    task = TASKS[name]
    for seed in range(draw_count):
        splits = {count: task.draw_split(data, count, seed) for count in shots}
        first = splits[shots[0]]
        source = jmeta.Source(first.source_x, first.source_y, kind=first.kind)
        for use_unlabeled in task.tracks:
            for count, split in splits.items():
                cell = {"group": task.group, "task": name, "unlabeled": use_unlabeled, "shots": count, "seed": seed}
                yield cell | measure_fit(source, split, use_unlabeled)


def run_baselines(name: str, data: Path, shots: list[int], draw_count: int) -> Iterator[dict[str, Any]]:
    """Yield a record for each target-only classifier in each draw."""
    for seed in range(draw_count):
        for count in shots:
            for peer, error in compute_baseline_errors(TASKS[name].draw_split(data, count, seed)).items():
                yield {"task": name, "shots": count, "peer": peer, "peer_error": error}


def write_tables(fits: pl.DataFrame, cells: pl.DataFrame, draw_count: int, out: Path) -> None:
    """Print and write the tables of cells, and then the summaries."""
    cells.write_csv(out / "scoreboard_cells.csv", float_precision=3)
    draws = f"as a mean of {draw_count} draws" if draw_count > 1 else "in 1 draw"
    if draw_count < DRAW_COUNT:
        draws += f" (stored peers: {DRAW_COUNT})"
    for name, (title, groups) in SECTIONS.items():
        if len(rows := cells.filter(pl.col("group").is_in(groups))):
            write_table(f"scoreboard_{name}", f"{title}: test error in %, {draws}.", summary.tabulate_cells(rows), out)

    summaries = {
        "groups": (
            "Ratios are geometric means, and losses are in percentage points, over the cells with labeled rows.",
            summary.summarize_groups(cells),
        ),
        "calibration": (
            "Means over all tasks, with / without the source. The error interval claims a coverage of 90 %.",
            summary.summarize_calibration(fits),
        ),
    }
    if len(table_cells := cells.filter(group="tables")):
        caption = "Exported tables: the share of the gap from the best peer to the oracle that jmeta closes."
        summaries["gap"] = caption, summary.summarize_tables(table_cells)
    for name, (caption, table) in summaries.items():
        write_table(f"scoreboard_{name}", caption, table, out)
        table.write_csv(out / f"scoreboard_{name}.csv")
    median_seconds = fits.select(pl.median("seconds")).item()
    print(f"Median time of a fit and its predictions, without the source's fit: {median_seconds:.2f} s.")


if __name__ == "__main__":
    cyclopts.run(main)
