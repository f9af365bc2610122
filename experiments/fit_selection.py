"""Fit the weights of `SelectionConfig`, and test them on data sets that were left out.

python -m experiments.fit_selection --data DIR
"""

import pickle
from pathlib import Path

import cyclopts
import jax
import numpy as np
import polars as pl
from tqdm import tqdm

from experiments.calibration.datasets import list_datasets
from experiments.calibration.fitting import (
    UNFITTED,
    TaskArrays,
    build_task_arrays,
    compute_test_error,
    fit_config,
)
from experiments.calibration.records import TaskRecord, record_task
from experiments.calibration.tasks import generate_tasks
from jmeta.config import SelectionConfig
from jmeta.control import stack_trees
from jmeta.sweeps.summary import format_table

FOLD_COUNT = 4
LEVEL_MARGIN = 0.02
NEUTRAL = SelectionConfig(**{name: 0.0 for name in SelectionConfig._fields if name not in UNFITTED})
ABLATION_ITERATIONS = 15


def main(
    *, data: Path | None = None, out: Path = Path("results"), cells: int = 3, draws: int = 1, ablate: bool = False
) -> None:
    """Generate and search the tasks, or read them from the cache, and print the fitted weights and their errors.

    Args:
        data: The directory with `corpus/`. Without it, only generated data sets are used.
        out: The directory whose `selection-cache/` keeps each data set's searches. Delete that after changing a space.
        cells: Cells for each shift of each data set.
        draws: Tasks in each cell.
        ablate: Also refit without each term in turn.
    """
    records = load_records(data, out / "selection-cache", cells, draws)
    tasks = jax.device_put(stack_trees([build_task_arrays(record) for record in tqdm(records, "evidence")]))
    config, loss = fit_config(tasks, np.ones(len(records)), NEUTRAL, iterations=150)
    print(
        f"{len(records):,} tasks give",
        *(f"    {name}: float = {value}" for name, value in config._asdict().items()),
        sep="\n",
    )
    errors = cross_validate(records, tasks, config)
    errors.write_csv(out / "selection_errors.csv")
    print(format_table(summarize_errors(errors)))
    for name in config._fields if ablate else ():
        ablated_loss = fit_config(
            tasks, np.ones(len(records)), config._replace(**{name: 0.0}), [name, *UNFITTED], ABLATION_ITERATIONS
        )[1]
        print(f"without {name}: {100 * (ablated_loss - loss):+.2f} % error")


def load_records(data_directory: Path | None, cache: Path, cells: int, draws: int) -> list[TaskRecord]:
    """Return every task's record. `cache` holds pickles that only this command should write."""
    cache.mkdir(parents=True, exist_ok=True)
    records = []
    for name, load_dataset in tqdm(list_datasets(data_directory).items(), "data sets"):
        path = cache / f"{name.replace('/', '-')}.pkl"
        if not path.exists():
            path.write_bytes(pickle.dumps(list(map(record_task, generate_tasks(name, load_dataset(), cells, draws)))))
        records += pickle.loads(path.read_bytes())
    return records


def cross_validate(records: list[TaskRecord], tasks: TaskArrays, start: SelectionConfig) -> pl.DataFrame:
    """Return each task's error under weights that were fitted without its data set, beside the simple methods'."""
    folds = np.unique([record.cell[0].split("/")[0] for record in records], return_inverse=True)[1] % FOLD_COUNT
    configs = [fit_config(tasks, np.float32(folds != fold), start)[0] for fold in range(FOLD_COUNT)]
    return pl.from_dicts(
        [
            dict(zip(("dataset", "shift", "shots", "unlabeled"), record.cell, strict=True))
            | {"jmeta": compute_test_error(record, configs[fold]), **record.baseline_errors}
            for record, fold in zip(tqdm(records, "testing"), folds, strict=True)
        ],
        infer_schema_length=None,
    )


def summarize_errors(errors: pl.DataFrame) -> pl.DataFrame:
    """Return, for each shift and for all, the mean errors and the share of cells that are level with the best method.

    A cell is a data set under one shift, averaged over its tasks. Its best simple method is picked in hindsight.
    """
    methods = errors.columns[errors.columns.index("jmeta") + 1 :]
    is_complete = {name: pl.when(pl.col(name).null_count() == 0).then(pl.col(name).mean()) for name in methods}
    cells = errors.group_by("dataset", "shift").agg(pl.col("jmeta").mean(), **is_complete)
    cells = cells.with_columns(best=pl.min_horizontal(methods)).drop_nulls("best")
    cells = pl.concat([cells.sort("shift"), cells.with_columns(shift=pl.lit("all"))])
    return cells.group_by("shift", maintain_order=True).agg(
        pl.len().alias("cells"),
        pl.col("jmeta").mean() * 100,
        (100 * pl.col("best").mean()).alias("best simple method"),
        (100 * (pl.col("jmeta") <= pl.col("best") + LEVEL_MARGIN).mean()).alias("level, %"),
    )


if __name__ == "__main__":
    cyclopts.run(main)
