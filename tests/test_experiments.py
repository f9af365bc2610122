"""The benchmark's arithmetic and stored peers, and the copying of results into the manual."""

import numpy as np
import polars as pl
import pytest

from experiments.benchmark import summary
from experiments.benchmark.metrics import score_probabilities
from experiments.benchmark.splits import sample_target_rows
from experiments.benchmark.tasks import TASKS, read_peers
from experiments.output import copy_results
from jmeta.explanation.record import Interval


def test_every_labeled_cell_has_one_stored_peer():
    stored_tasks = {name: task for name, task in TASKS.items() if task.group != "extra"}
    expected = [
        (name, track, shots) for name, task in stored_tasks.items() for track in task.tracks for shots in (1, 3, 10)
    ]
    assert sorted(read_peers().select(summary.CELL_COLUMNS).rows()) == sorted(expected)


def test_test_rows_are_disjoint_from_labeled_rows_and_independent_of_shots():
    y = np.arange(90) % 3
    (few, few_test), (many, many_test) = (sample_target_rows(y, shots, np.random.default_rng(0)) for shots in (1, 10))
    assert y[few].tolist() == [0, 1, 2]
    assert set(few) < set(many)
    assert few_test.tolist() == many_test.tolist()
    assert sorted([*many, *many_test]) == list(range(90))


def test_probability_scores_match_manual_calculation():
    probabilities = np.array([[0.95, 0.05], [0.95, 0.05], [0.35, 0.65], [0.35, 0.65]])
    scores = score_probabilities(probabilities, np.eye(2, dtype=bool)[[0, 1, 1, 1]], Interval(0, 0.2))
    assert scores["error"] == 25
    assert scores["calibration_error"] == pytest.approx((45 + 35) / 2)
    assert scores["log_loss"] == pytest.approx(-np.log(0.95 * 0.05 * 0.65**2) / 4)
    assert not scores["is_covered"]


def test_summaries_match_manual_calculation():
    cell = {"group": "tables", "task": "penguins", "unlabeled": True}
    records = [cell | {"shots": shots, "error": error} for shots, error in [(0, 11.0), (1, 0.5), (3, 9.0), (3, 13.0)]]
    fits = pl.DataFrame(records, summary.FIT_SCHEMA)
    cells = summary.average_cells(fits, pl.DataFrame(schema=summary.BASELINE_SCHEMA))
    # The stored errors are 21.2 and 7.7 for the peers at 1 and 3 shots, and 0.8 for the oracle.
    group = summary.summarize_groups(cells).row(0, named=True)
    assert group["error / best peer's"] == round((1 / 21.2 * 11 / 7.7) ** 0.5, 2)
    assert group["largest loss to a peer"] == 3.3
    assert summary.summarize_tables(cells)["gap closed"].to_list()[:2] == [round((20.7 - 3.3) / (20.4 + 6.9), 2), 0.5]


def test_copy_results_replaces_only_matching_blocks_and_existing_pictures(tmp_path):
    docs = tmp_path / "docs"
    (docs / "pictures").mkdir(parents=True)
    (docs / "pictures" / "a.png").write_text("old")
    other_block = "<!-- table: b -->\nkept\n<!-- /table -->\n"
    (docs / "page.md").write_text(f"<!-- table: a -->\n<!-- /table -->\ntext\n{other_block}")
    paths = [tmp_path / name for name in ("a.md", "a.png", "unused.png")]
    for path in paths:
        path.write_text("new \\1\n")
    for _ in range(2):
        copy_results(paths, docs)
    assert (docs / "page.md").read_text() == f"<!-- table: a -->\nnew \\1\n\n<!-- /table -->\ntext\n{other_block}"
    assert [path.read_text() for path in (docs / "pictures").iterdir()] == ["new \\1\n"]
