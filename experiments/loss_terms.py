"""What each stage of the search and each term of the loss adds: python -m experiments.loss_terms --data DIR"""

from collections.abc import Iterator
from functools import cache
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import cyclopts
import numpy as np
import polars as pl
from cyclopts import Parameter
from cyclopts.types import PositiveInt
from tqdm import tqdm

import jmeta
from experiments.benchmark.splits import MAX_SHOTS, Split
from experiments.benchmark.tasks import TASKS
from experiments.data.shifts import generate_planted_task
from experiments.output import DEFAULT_OUT, require_data, track_results, write_table
from jmeta.inputs.rows import as_rows
from jmeta.sweeps.splits import TargetSampler

PLANTED = "planted"
# For these spaces, a benchmark task whose map they contain.
BENCHMARK_TASKS = {"warp": "camera", "orthogonal": "basis", "ring": "armband"}
QUICK_SPACES = ("orthogonal",)
PLANTED_TEST_ROWS = 340
TRUE_MAP = "true map"


def main(
    *spaces: str,
    data: Path | None = None,
    shots: Annotated[tuple[int, ...], Parameter(consume_multiple=True)] = (3,),
    draws: PositiveInt = 3,
    out: Path = DEFAULT_OUT,
    quick: bool = False,
    update_docs: bool = False,
) -> None:
    """Fit each space alone, so that only its map predicts, with stages and terms turned off in turn.

    Args:
        spaces: Run only these spaces.
        data: The directory of data sets. It adds three benchmark tasks to the generated ones.
        shots: The numbers of labeled rows for each class, from 1 to 10.
        draws: The number of draws of the labeled rows.
        out: The output directory.
        quick: Run one space and one draw, on generated data.
        update_docs: Copy the new table into docs/.
    """
    if unknown_names := sorted(set(spaces) - set(jmeta.SPACES)):
        raise SystemExit(f"Unknown spaces: {', '.join(unknown_names)}. Choose from {', '.join(jmeta.SPACES)}.")
    if not all(1 <= count <= MAX_SHOTS for count in shots):
        raise SystemExit(f"--shots must be from 1 to {MAX_SHOTS}, not {shots}.")
    if quick and update_docs:
        raise SystemExit("--update-docs needs the full form, so it cannot be combined with --quick.")
    space_names = spaces or (QUICK_SPACES if quick else tuple(jmeta.SPACES))
    draw_count = 1 if quick else draws
    data_directory = None if data is None or quick else require_data(data)
    records: list[dict[str, Any]] = []
    for name in tqdm(space_names, unit="space", disable=None):
        records += run_planted_task(name, shots, draw_count)
        if data_directory and name in BENCHMARK_TASKS:
            records += run_benchmark_task(name, BENCHMARK_TASKS[name], data_directory, shots, draw_count)

    fits = pl.DataFrame(records, infer_schema_length=None)
    means = fits.drop("seed").group_by("space", "task", "shots", "unlabeled rows", maintain_order=True).mean()
    caption = f"Test error in %, as a mean of {draw_count} draw{'s' if draw_count > 1 else ''}."
    with track_results(out, update_docs):
        write_table("loss_terms", caption, means.with_columns(pl.selectors.float().round(1)), out)
        fits.write_csv(out / "loss_terms.csv")


def run_planted_task(space_name: str, shots: tuple[int, ...], draw_count: int) -> Iterator[dict[str, Any]]:
    """Yield a record for each draw and track of the space's generated task."""
    task = generate_planted_task(space_name, np.random.default_rng(0))
    source = jmeta.Source(*task.source, kind=task.kind)
    sampler = TargetSampler(*task.target, regression=False, raw=False)
    for count, seed in product(shots, range(draw_count)):
        rows = sampler.draw_split(count, seed, PLANTED_TEST_ROWS)
        split = Split(*task.source, rows.X, rows.y, rows.test_X, rows.test_y)
        cell = {"space": space_name, "task": PLANTED, "shots": count, "seed": seed}
        true_map_error = compute_source_error(source, task.original_x[rows.test_rows], rows.test_y)
        for errors in compare_variants(jmeta.SPACES[space_name], source, split):
            yield cell | errors | {TRUE_MAP: true_map_error}


def run_benchmark_task(
    space_name: str, task_name: str, data: Path, shots: tuple[int, ...], draw_count: int
) -> Iterator[dict[str, Any]]:
    """Yield a record for each draw and track of a benchmark task."""
    for count, seed in product(shots, range(draw_count)):
        split = TASKS[task_name].draw_split(data, count, seed)
        source = jmeta.Source(split.source_x, split.source_y, kind=split.kind)
        for errors in compare_variants(jmeta.SPACES[space_name], source, split):
            yield {"space": space_name, "task": task_name, "shots": count, "seed": seed} | errors


def compare_variants(space: jmeta.Space, source: jmeta.Source, split: Split) -> Iterator[dict[str, Any]]:
    """Yield the test error in percent of each variant of the search, without and then with unlabeled rows."""

    @cache  # A space with no post-processing equals `unprocessed`, and is fitted once.
    def compute_error(use_unlabeled: bool, variant: jmeta.Space, **settings: Any) -> float:
        model = jmeta.MetaphorClassifier(source, spaces=variant, random_state=0, **settings)
        return 100 * (1 - model.fit(**split.get_fit_arguments(use_unlabeled)).score(split.test_x, split.test_y))

    unprocessed = space._replace(polish=None, settle=None)
    for use_unlabeled in (False, True):
        yield {
            "unlabeled rows": "yes" if use_unlabeled else "no",
            "initialization": compute_error(use_unlabeled, unprocessed, steps=0),
            "+ gradient steps": compute_error(use_unlabeled, unprocessed),
            "+ post-processing": compute_error(use_unlabeled, space),
            "all but the steps": compute_error(use_unlabeled, space, steps=0),
            "error_weight=0": compute_error(use_unlabeled, space, error_weight=0),
            "transport_weight=0": compute_error(use_unlabeled, space, transport_weight=0),
        }


def compute_source_error(source: jmeta.Source, x: np.ndarray, y: np.ndarray) -> float:
    """Return the error in percent of the source's own model, on rows that are in the source's form."""
    model = source.of_classes.get_model(None)
    outputs = model.models[0].predict(model.encoder.encode(as_rows(x)))
    return 100 * float(np.mean(model.labels.decode(np.asarray(outputs)) != y))


if __name__ == "__main__":
    cyclopts.run(main)
