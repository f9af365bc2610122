"""Column recovery on synthetic exports of real tables, with the matcher alone.

Each `*.csv.gz` file in the data directory is a table whose last column is the label. Half of its rows are the source,
and the rest are exported by `experiments.data.exports.export_table`.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np
import pandas as pd

from experiments.data.exports import export_table, name_columns
from jmeta.columns.description import describe_columns
from jmeta.columns.folds import Rows, match_columns
from jmeta.inputs.rows import as_rows
from jmeta.inputs.tables import TableEncoder

MAX_TARGET_ROWS = 400
MAX_RELATIVE_ERROR = 0.35  # A numeric column is recovered if its mean error is below this share of its mean deviation.
MIN_LEVEL_AGREEMENT = 0.85
# (name, labeled rows for each class, whether the other rows are given without labels, population shift).
SETTINGS = (
    ("no labels", 0, True, 0.0),
    ("3 labels a class", 3, True, 0.0),
    ("10 labels a class, no other rows", 10, False, 0.0),
    ("two populations, no labels", 0, True, 1.5),
)


def encode_side(frame: Any, groups: np.ndarray, references: tuple[TableEncoder, ...] = ()) -> Rows:
    """Fit an encoder to `frame`, and return its rows as the matcher takes them."""
    rows = as_rows(frame, "X")
    encoder = TableEncoder.fit(rows, references=references)
    return Rows(encoder, encoder.encode(rows), encoder.find_missing(rows), groups)


def is_recovered(actual: pd.Series, expected: pd.Series) -> bool:
    """Return whether the mapped column `actual` restores the values of `expected`."""
    if not pd.api.types.is_numeric_dtype(expected):
        return bool((actual.astype(str) == expected.astype(str)).mean() >= MIN_LEVEL_AGREEMENT)
    deviation = (expected - expected.mean()).abs().mean()
    return bool((actual.astype(float) - expected).abs().mean() <= MAX_RELATIVE_ERROR * deviation + 1e-9)


def run_export(table: pd.DataFrame, setting: tuple[str, int, bool, float], seed: int) -> Iterator[dict[str, Any]]:
    """Yield the outcome for each exported column."""
    _, shots, has_unlabeled, population_shift = setting
    rng = np.random.default_rng([seed, crc32(str(table.shape).encode())])
    groups = pd.get_dummies(table.iloc[:, -1]).to_numpy(np.float32)
    frame = name_columns(table.iloc[:, :-1], rng)
    source_rows, target_rows = np.array_split(rng.permutation(len(frame)), 2)
    exported, truth = export_table(frame.iloc[target_rows], rng, population_shift)
    exported = exported[:MAX_TARGET_ROWS]
    target_groups = groups[exported.index]
    is_labeled = (target_groups.cumsum(0) * target_groups).sum(1) <= shots
    is_given = is_labeled | has_unlabeled

    source = encode_side(frame.iloc[source_rows], groups[source_rows])
    target = encode_side(exported[is_given], (target_groups * is_labeled[:, None])[is_given], (source.encoder,))
    start = time.process_time()
    anchor = match_columns(target, source, np.ones((1, is_given.sum())))[0][0]
    seconds = time.process_time() - start
    delta = np.zeros((2, source.x.shape[1]), np.float32)
    mapped = source.encoder.restore(anchor.apply(delta, target.encoder.encode(as_rows(exported, "X"))))
    mapped = mapped.set_axis(exported.index)
    for text, facts in describe_columns(anchor, delta, target.encoder, source.encoder):
        if (name := facts["target"]) is None or (original := truth.columns[name]) in source.encoder.ignored:
            continue
        rows = exported.index[exported[name].notna()]
        is_right = facts["source"] == original
        has_values = bool(original and is_right and is_recovered(mapped.loc[rows, original], frame.loc[rows, original]))
        yield {
            "has_original": original is not None,
            "is_match": facts["source"] is not None,
            "is_settled": facts.get("settled", False),
            "is_right": is_right and (has_values or "levels" not in facts),
            "is_recovered": has_values,
            "conversion": truth.conversions.get(name),
            "original": original,
            "text": text,
            "seconds": seconds,
        }


def summarize_outcomes(outcomes: pd.DataFrame) -> dict[str, float]:
    """Return shares of columns. Every export counts equally in all but the precision."""
    retained = outcomes[outcomes.has_original].groupby(["table", "seed"])
    matches = outcomes[outcomes.is_match]
    return {
        "right column": retained.is_right.mean().mean(),
        "values recovered": retained.is_recovered.mean().mean(),
        "unmarked": matches.groupby(["table", "seed"]).is_settled.mean().mean(),
        "precision of unmarked": matches[matches.is_settled].is_right.mean(),
        "extra columns matched": outcomes[~outcomes.has_original].is_match.mean(),
    }


def run_setting(tables: dict[str, pd.DataFrame], setting: tuple[str, int, bool, float], seeds: range) -> pd.DataFrame:
    """Return one row for each exported column of each table and seed."""
    return pd.DataFrame(
        {"table": name, "seed": seed} | outcome
        for name, table in tables.items()
        for seed in seeds
        for outcome in run_export(table, setting, seed)
    )


def main() -> None:
    """Print the shares of recovered columns as a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a directory of *.csv.gz tables")
    parser.add_argument("--seeds", type=int, nargs=2, default=(200, 203), metavar=("START", "STOP"))
    arguments = parser.parse_args()
    tables = {path.name: pd.read_csv(path) for path in sorted(arguments.data.glob("*.csv.gz"))}
    if not tables:
        parser.error(f"{arguments.data} holds no *.csv.gz file")
    for index, setting in enumerate(SETTINGS):
        summary = summarize_outcomes(run_setting(tables, setting, range(*arguments.seeds)))
        if index == 0:
            print(f"| target | {' | '.join(summary)} |\n|---|{'--:|' * len(summary)}")
        print(f"| {setting[0]} | {' | '.join(f'{share:.3f}' for share in summary.values())} |", flush=True)


if __name__ == "__main__":
    main()
