"""Novelty, drift, intervals and suggested labels: python -m experiments.production --data DIR"""

from collections.abc import Callable, Iterator
from itertools import islice, product
from pathlib import Path
from typing import Any, Literal, NamedTuple

import cyclopts
import numpy as np
import pandas as pd
import polars as pl
from sklearn.cluster import KMeans
from sklearn.datasets import load_wine, make_friedman1
from sklearn.metrics import pairwise_distances_argmin
from sklearn.preprocessing import scale

import jmeta
from experiments.benchmark.splits import UNLABELED_SHARE, Split
from experiments.benchmark.tasks import TASKS
from experiments.calibration.datasets import list_datasets
from experiments.data import digits, signals, spectra, words
from experiments.data.wine import read_distinct_wines
from experiments.output import DEFAULT_OUT, require_data, write_table

type Part = Literal["detectors", "intervals", "suggestions"]

FITTED_ROW_COUNTS = (2, 5, 10, 30, 200)
DETECTOR_DRAW_COUNT = 3
MAX_LABEL_COUNT = 30  # Further fitted rows are unlabeled.
MAX_SOURCE_ROWS = 600
MAX_TEST_ROWS = 300
MIN_CONTINUOUS_VALUES = 10
SENTINEL = -999
UNIT_FACTORS = (2.54, 10, 1000)
COVERAGE = 0.9
LABEL_COUNTS = (10, 30, 100)
LABELS_PER_CLASS = 2  # Of the suggested and the k-means picks. Random picks also get twice as many.
MIN_PICK_COUNT = 8
SUGGESTION_GROUPS = ("mapped", "natural", "control")


class Population(NamedTuple):
    """Rows from which both the source and the target are drawn, and a space that fits them quickly."""

    group: str
    x: np.ndarray
    y: np.ndarray
    space: str = "identity"
    kind: Any = None


class RegressionTask(NamedTuple):
    """A source and a target. With `paired_x`, the source's side of the target's rows replaces their labels."""

    group: str
    source: jmeta.Source
    x: np.ndarray
    y: np.ndarray
    paired_x: np.ndarray | None = None


def generate_populations(data: Path | None) -> Iterator[Population]:
    """Yield data sets of each kind. The detectors' constants were chosen on the group "corpus tables"."""
    if data is None:
        yield Population("tables", *load_wine(return_X_y=True))
        return
    for name, load in list_datasets(data).items():
        if (data / "corpus" / f"{name}.csv.gz").exists():
            yield Population("corpus tables", *load()[:2])
    for color in ("red", "white"):
        yield Population("other tables", *read_distinct_wines(data, color))
    for name in ("sensors", "office", "office-surf"):
        split = TASKS[name].draw_split(data, 1, 0)
        yield Population("other tables", split.test_x, split.test_y)
    for read_images in (digits.read_usps, digits.read_semeion):
        yield Population("images", *read_images(data))
    for shift in (*islice(signals.load_armbands(data), 2), *islice(signals.load_arms(data), 2)):
        yield Population("signals", *shift.source, space="tempo", kind="signals")
    corpus = words.read_topics(data, "train")
    yield Population("texts", corpus.texts["English"], corpus.topics, "dictionary")


def measure_detectors(population: Population, row_counts: tuple[int, ...]) -> Iterator[dict[str, Any]]:
    """Yield the false alarms on new rows and the alarms on corrupted rows, for each fit."""
    group, x, y, space, kind = population
    rng = np.random.default_rng(0)
    source_rows, target_rows = np.split(rng.permutation(len(y)), [min(len(y) // 3, MAX_SOURCE_ROWS)])
    source = jmeta.Source(x[source_rows], y[source_rows], kind=kind)
    target_rows = target_rows[np.isin(y[target_rows], y[source_rows])]
    for row_count, _ in product(row_counts, range(DETECTOR_DRAW_COUNT)):
        if 3 * row_count > 2 * len(target_rows):
            continue
        fitted, test = np.split(rng.permutation(target_rows)[: row_count + MAX_TEST_ROWS], [row_count])
        labeled, unlabeled = np.split(fitted, [MAX_LABEL_COUNT])
        model = jmeta.MetaphorClassifier(source, spaces=space, steps=0, random_state=0)
        predictor = model.fit(x[labeled], y[labeled], unlabeled=x[unlabeled]).predictor_
        rates = {"false alarms": predictor.is_novel(x[test]).mean()}
        if x.ndim == 1:
            rates["zeros"] = predictor.is_novel([""]).mean()
        else:
            cells = x[test].reshape(len(test), -1).astype(float)
            value_counts = np.array([len(np.unique(values)) for values in cells.T])
            column = rng.choice(
                np.flatnonzero(value_counts >= value_counts.max().clip(max=MIN_CONTINUOUS_VALUES)).tolist()
            )
            is_column = np.arange(cells.shape[1]) == column
            corrupted = {"×10": 10 * cells, "zeros": 0 * cells, "−999": np.where(is_column, SENTINEL, cells)}
            rates |= {name: predictor.is_novel(rows.reshape(x[test].shape)).mean() for name, rows in corrupted.items()}
        if x.ndim == 2:
            rates["false drift"] = bool(predictor.find_drifted_columns(cells))
            rates["false drift, one class"] = bool(predictor.find_drifted_columns(cells[y[test] == y[test[0]]]))
            for factor in UNIT_FACTORS:
                drifted = predictor.find_drifted_columns(np.where(is_column, factor * cells, cells))
                rates[f"drift ×{factor}"] = f"x{column}" in drifted
        yield {"data": group, "rows": row_count} | {name: 100 * float(rate) for name, rate in rates.items()}


def generate_regression_tasks(data: Path | None) -> Iterator[RegressionTask]:
    """Yield the tasks. The intervals' constants were chosen on the groups "generated" and "corpus"."""
    rng = np.random.default_rng(0)

    def change_units(group: str, x: np.ndarray, y: np.ndarray) -> RegressionTask:
        source, target = np.array_split(rng.permutation(len(y))[: 2 * MAX_SOURCE_ROWS], 2)
        gains = 10 ** rng.uniform(-1, 1, x.shape[1])
        return RegressionTask(group, jmeta.Source(x[source], y[source]), gains * x[target], y[target])

    yield change_units("generated", *make_friedman1(2 * MAX_SOURCE_ROWS, 5, noise=1, random_state=0))
    if data is None:
        return
    x = rng.gamma(3, size=(2 * MAX_SOURCE_ROWS, 5))
    yield change_units("generated", x, x @ rng.normal(size=5) + rng.standard_t(3, len(x)))
    for name, load in list_datasets(data).items():
        if name.endswith("/regression"):
            yield change_units("corpus", *load()[:2])
    red, white = (
        pd.read_csv(data / "wine" / f"winequality-{color}.csv", sep=";").drop_duplicates().to_numpy()
        for color in ("red", "white")
    )
    for source, target in ((red, white), (white, red)):
        yield RegressionTask("wine quality", jmeta.Source(source[:, :-1], source[:, -1]), target[:, :-1], target[:, -1])
    for transfer in (spectra.read_tablets(data), *spectra.read_corn(data)):
        is_source = transfer.roles == "cal"
        y = transfer.y.squeeze()
        source = jmeta.Source(transfer.source[is_source], y[is_source])
        target = transfer.target[~is_source], y[~is_source]
        yield RegressionTask("spectra", source, *target)
        yield RegressionTask("spectra, pairs", source, *target, transfer.source[~is_source])


def measure_intervals(task: RegressionTask, draw_count: int, spaces: str) -> Iterator[dict[str, Any]]:
    """Yield the share of new rows whose y is in its interval, for each fit."""
    for count, seed in product(LABEL_COUNTS, range(draw_count)):
        if 2 * count > len(task.y):
            continue
        order = np.random.default_rng([count, seed]).permutation(len(task.y))
        fitted, test = np.split(order[: count + MAX_TEST_ROWS], [count])
        model = jmeta.MetaphorRegressor(task.source, spaces=spaces, random_state=0)
        if task.paired_x is None:
            model.fit(task.x[fitted], task.y[fitted])
        else:
            model.fit(pairs=(task.x[fitted], task.paired_x[fitted]))
        lower, upper = np.unstack(model.predict_interval(task.x[test], COVERAGE), axis=-1)
        coverage = np.mean((lower <= task.y[test]) & (task.y[test] <= upper))
        yield {"data": task.group, "labels": count, "coverage": 100 * coverage}


def compare_picks(split: Split, seed: int, spaces: str) -> dict[str, float]:
    """Return the error after labeling each strategy's picks from a pool, on the rows that no strategy labeled."""
    x, y = split.test_x, split.test_y
    pool = x[: int(UNLABELED_SHARE * len(y))]
    count = max(LABELS_PER_CLASS * len(np.unique(split.source_y)), MIN_PICK_COUNT)
    model = jmeta.MetaphorClassifier(jmeta.Source(split.source_x, split.source_y), spaces=spaces, random_state=0)

    def fit_picks(picks: np.ndarray) -> jmeta.MetaphorClassifier:
        return model.fit(pool[picks], y[picks], unlabeled=np.delete(pool, picks, axis=0))

    features = scale(pool.astype(float)) if pool.ndim == 2 else pool.reshape(len(pool), -1)
    centers = KMeans(count, n_init=10, random_state=seed).fit(features).cluster_centers_
    shuffled = np.random.default_rng(seed).permutation(len(pool))
    picks = {
        "suggested": model.fit(unlabeled=pool).suggest_labels(pool, count),
        "k-means": np.unique(pairwise_distances_argmin(centers, features)),
        "random": shuffled[:count],
        "random, twice as many": shuffled[: 2 * count],
    }
    test = np.delete(np.arange(len(y)), np.concatenate(list(picks.values())))
    errors = {name: 100 * (1 - fit_picks(indices).score(x[test], y[test])) for name, indices in picks.items()}
    return {"labels": count, **errors, "false alarms": 100 * model.is_novel(x[len(pool) :]).mean()}


def report_detectors(data: Path | None, out: Path) -> None:
    """Write the tables of novelty and drift."""
    row_counts = FITTED_ROW_COUNTS if data else FITTED_ROW_COUNTS[2:3]
    fits = pl.DataFrame(
        [row for population in generate_populations(data) for row in measure_detectors(population, row_counts)],
        infer_schema_length=None,
    )
    drift, keys = pl.selectors.contains("drift"), ["data", "rows"]
    novelty = fits.drop(drift).group_by(keys, maintain_order=True)
    table = novelty.agg(pl.all().mean(), pl.col("false alarms").max().alias("worst fit")).sort(keys)
    write_table("novelty", "Rows flagged as novel, in %, by the number of fitted rows", table, out)
    table = fits.select("rows", drift).drop_nulls().group_by("rows").mean().sort("rows")
    write_table("drift", "Calls that name a drifted column, in %, over all tables", table, out)


def report_intervals(data: Path | None, out: Path, draw_count: int) -> None:
    """Write the table of coverage."""
    tasks = generate_regression_tasks(data)
    fits = pl.DataFrame([row for task in tasks for row in measure_intervals(task, draw_count, _get_spaces(data))])
    fits = pl.concat([fits, fits.with_columns(data=pl.lit("all"))])
    table = fits.pivot("labels", index="data", values="coverage", aggregate_function="mean")
    caption = f"Coverage of {COVERAGE:.0%} intervals, in %, by the number of labels (means of {len(fits) // 2} fits)"
    write_table("intervals", caption, table, out)


def report_suggestions(data: Path | None, out: Path, draw_count: int) -> None:
    """Write the table of errors for each way of choosing the rows to label."""
    if data is None:
        x, y = load_wine(return_X_y=True)
        splits = iter([("wine", 0, Split(x[::2], y[::2], x[:0], y[:0], 2 * x[1::2], y[1::2]))])
    else:
        names = [name for name, task in TASKS.items() if task.group in SUGGESTION_GROUPS]
        splits = ((name, seed, TASKS[name].draw_split(data, 1, seed)) for name in names for seed in range(draw_count))
    fits = pl.DataFrame(
        [{"task": name} | compare_picks(split, seed, _get_spaces(data)) for name, seed, split in splits]
    )
    table = fits.group_by("task", maintain_order=True).mean()
    table = pl.concat([table, table.mean().with_columns(task=pl.lit("mean"))]).cast({"labels": pl.Int64})
    write_table("suggestions", f"Error in % after labelling the picked rows (means of {draw_count} draws)", table, out)


def _get_spaces(data: Path | None) -> str:
    return "scale" if data is None else "auto"


def main(*parts: Part, data: Path | None = None, out: Path = DEFAULT_OUT, quick: bool = False, draws: int = 2) -> None:
    """Measure false alarms, the coverage of intervals, and what suggested labels save.

    Args:
        parts: Run only these.
        data: The directory of data sets, as in docs/datasets.md.
        out: The output directory.
        quick: Run a few small fits, on scikit-learn's wines and on generated data.
        draws: The draws of each task, for the intervals and the suggestions.
    """
    data, draws = (None, 1) if quick else (require_data(data), draws)
    reports: dict[Part, Callable[[], None]] = {
        "detectors": lambda: report_detectors(data, out),
        "intervals": lambda: report_intervals(data, out, draws),
        "suggestions": lambda: report_suggestions(data, out, draws),
    }
    for part in parts or reports:
        reports[part]()


if __name__ == "__main__":
    cyclopts.run(main)
