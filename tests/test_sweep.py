import csv
import importlib
import json
import os
import pickle
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import numpy as np
import polars as pl
import pytest
from distributed import LocalCluster
from polars.testing import assert_frame_equal

import jmeta
from jmeta import batching, cli, processes
from jmeta.batching import run_calls
from jmeta.scheduling import Call
from jmeta.sweeps import Grid, explained, read_grid, run, summarise, timing
from jmeta.sweeps.checkpoint import CheckpointStore
from jmeta.sweeps.example import SYNTHETIC_SHIFTS
from jmeta.sweeps.summary import plot_summary

# A measure that other processes can import. It records each fit, and kills the first process to reach FATAL_SEED.
RECORDER = """
import os, pathlib, signal, time
import jax
from jmeta.sweeps.checkpoint import CheckpointStore

DIRECTORY = pathlib.Path(__file__).parent

def measure(model, split):
    if str(model.random_state) == os.environ.get("FATAL_SEED") and not (DIRECTORY / "killed").exists():
        while not CheckpointStore(DIRECTORY / "out/journal.sqlite").read_entries():
            time.sleep(0.01)
        (DIRECTORY / "killed").write_text(str(os.getpid()))
        os.kill(os.getpid(), signal.SIGKILL)
    with (DIRECTORY / "seeds").open("a") as file:
        print(model.random_state, file=file)
    return {"process": os.getpid(), "devices": jax.local_device_count()}
"""
FIXTURES = Path(__file__).parent / "fixtures"


def get_child_environment(**variables):
    return os.environ | {
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": "2",
        "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
        "JAX_COMPILATION_CACHE_DIR": jax.config.jax_compilation_cache_dir or "",
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        **variables,
    }


@pytest.fixture(scope="module")
def noisy(table):
    """A target that is hard enough for each seed to have a different error."""
    return table.x + np.random.default_rng(0).normal(0, 2, table.x.shape), table.y


@pytest.fixture
def create_grid(table, noisy):
    def create(target=noisy, **axes):
        return Grid({"a": table.source}, {"b": target}, **{"spaces": "identity", "shots": 2, "seeds": 8} | axes)

    return create


@pytest.fixture
def recorder(tmp_path, monkeypatch):
    (tmp_path / "recorder.py").write_text(RECORDER)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    yield importlib.import_module("recorder").measure
    del sys.modules["recorder"]


def pop_recorded_seeds(directory):
    path = directory / "seeds"
    seeds = sorted(map(int, path.read_text().split())) if path.exists() else []
    path.unlink(missing_ok=True)
    return seeds


class SharedMatrix(NamedTuple):
    matrix: Any

    is_shared = True


def project(operator, x):
    return {"y": operator.matrix @ x}


def test_mixed_calls_keep_their_order():
    rng = np.random.default_rng(0)
    first, second, taller = (SharedMatrix(rng.normal(size=(rows, 3))) for rows in (2, 2, 5))
    arguments = [(operator, rng.normal(size=3)) for operator in rng.permutation(3).repeat(6).tolist()]
    calls = [Call(project, (), ((first, second, taller)[index], x), index == 0) for index, x in arguments]
    calls = [calls[index] for index in rng.permutation(len(calls))]
    for call, result in zip(calls, run_calls(calls, 8), strict=True):
        np.testing.assert_allclose(result["y"], call.args[0].matrix @ call.args[1], atol=1e-5)


@pytest.mark.parametrize(("calls_in_memory", "expected_width"), [(100, 4), (3.5, 2), (0.5, 1)])
def test_chunks_shrink_to_fit_memory_and_share_one_copy(monkeypatch, calls_in_memory, expected_width):
    rows = np.arange(8 * 1000, dtype=np.float32).reshape(8, 1000)
    limit = calls_in_memory * 2 * rows[0].nbytes / batching.MEMORY_SHARE
    monkeypatch.setattr(batching, "get_memory_limit", lambda _: limit)
    traces = []

    @jax.custom_batching.custom_vmap
    def multiply(factor, x):
        return factor.matrix * x

    @multiply.def_vmap
    def multiply_batch(width, is_batched, factor, x):
        traces.append((width, is_batched[0].matrix))
        return factor.matrix * x, True

    factor = SharedMatrix(np.float32(2))
    np.testing.assert_array_equal(run_calls([Call(multiply, (), (factor, row), False) for row in rows], 8), 2 * rows)
    assert traces[-1] == (expected_width, False)


def test_memory_limit_respects_cgroup_when_device_reports_nothing(monkeypatch, tmp_path):
    path = tmp_path / "memory.max"
    monkeypatch.setattr(batching, "CGROUP_LIMIT_FILES", (path, tmp_path / "absent"))
    device = SimpleNamespace(platform="cpu", memory_stats=lambda: None)
    path.write_text("max\n")
    assert batching.get_memory_limit(device) > 1e8
    path.write_text("1000000\n")
    assert batching.get_memory_limit(device) == 1e6 / jax.local_device_count("cpu")


def test_calls_are_sharded_over_devices():
    script = """
import jax, numpy as np
from jmeta.batching import run_calls
from jmeta.scheduling import Call
square = lambda i: (i * i, jax.lax.axis_index("calls"))
values, devices = np.transpose(run_calls([Call(square, (), (i,), False) for i in range(30)], 30))
assert values.tolist() == [i * i for i in range(30)] and set(devices) == {0, 1, 2}
"""
    subprocess.run([sys.executable, "-c", script], env=get_child_environment(JAX_NUM_CPU_DEVICES="3"), check=True)


def test_slow_host_calls_run_in_worker_processes(monkeypatch):
    def get_process(index, is_slow):
        while is_slow and not index and time.thread_time() < deadline:
            pass
        return index, os.getpid(), os.environ.get("JAX_PLATFORMS")

    monkeypatch.setattr(processes, "MIN_CPU_COUNT", 1)
    monkeypatch.setattr(processes, "cpu_count", lambda: 2)
    for is_slow in (False, True):
        deadline = time.thread_time() + 5 * processes.MIN_CALL_SECONDS
        calls = [Call(get_process, (), (index, is_slow), is_host_only=True) for index in range(32)]
        indices, process_ids, platforms = zip(*run_calls(calls, 32), strict=True)
        assert indices == tuple(range(32))
        assert (process_ids[-1] != os.getpid()) == is_slow
    assert platforms[-1] == "cpu"


def test_fully_compiled_sweep_equals_single_fits(table, noisy, monkeypatch, caplog):
    """Every call is compiled, as on an accelerator, and is compared with the NumPy run of a single fit."""
    monkeypatch.setattr(batching, "should_compile", lambda call, device: True)
    monkeypatch.setattr(batching, "run_call", lambda call: pytest.fail(f"{call.function} was not batched."))
    target = pl.DataFrame(3 * noisy[0]), [f"class {label}" for label in table.y]
    labels = {f"class {label}": label for label in range(3)}
    axes = {"spaces": [["scale", "identity"]], "shots": 3, "seeds": 4, "unlabeled": True}
    grid = Grid({"a": table.source}, {"b": target}, **axes, settings={"labels": {"renamed": labels}})
    models = {}
    results = run(grid, measure=lambda model, _: models.update({model.random_state: model}) or {"extra": 1})
    assert results.columns == "source target spaces shots unlabeled labels seed error failure extra".split()  # noqa: SIM905
    assert not caplog.records
    assert results["error"].n_unique() > 1
    for seed, error in results.select("seed", "error").rows():
        split = grid.split("b", 3, seed)
        single = jmeta.MetaphorClassifier(table.source, spaces=["scale", "identity"], labels=labels, random_state=seed)
        single.fit(split.X, split.y, unlabeled=split.unlabeled)
        assert models[seed].predictor_.blend.graph is not None
        assert error == pytest.approx(1 - single.score(split.test_X, split.test_y))
        np.testing.assert_allclose(models[seed].predict_proba(split.X), single.predict_proba(split.X), atol=5e-3)
        np.testing.assert_allclose(models[seed].transform(split.test_X), single.transform(split.test_X), atol=5e-3)


def test_regression_error_is_root_mean_square(table):
    weights = np.arange(5.0)
    source = jmeta.Source(table.source_x, table.source_x @ weights)
    target = table.x, table.x @ weights + 2
    results = run(Grid({"a": source}, {"b": target}, spaces="identity", shots=5, seeds=1, regression=True))
    np.testing.assert_allclose(results["error"], 2, atol=0.1)


def test_zero_shots_fit_on_unlabeled_rows_only(table, create_grid):
    target = 10 * table.x + 3, table.y
    results = run(
        create_grid(target, spaces="scale", shots=[0, 1], seeds=1, unlabeled=[False, True]), measure=explained
    )
    assert results.select("shots", "unlabeled").rows() == [(0, True), (1, False), (1, True)]
    assert results["error"][0] < 0.1
    assert results["target_only_error"].is_null().to_list() == [True, False, False]


def test_splits_are_nested_and_disjoint_from_test_rows(table, create_grid):
    y = [None if row < 10 else label for row, label in enumerate(table.y.tolist())]
    grid = create_grid((table.x, y), test_size=40)
    one, five = grid.split("b", 1, 7), grid.split("b", 5, 7)
    assert Counter(five.y.tolist()) == {0: 5, 1: 5, 2: 5}
    assert set(one.rows) < set(five.rows) <= set(range(10, 120)) - set(five.test_rows)
    np.testing.assert_array_equal(one.test_rows, five.test_rows)
    np.testing.assert_array_equal(five.X, table.x[five.rows])
    np.testing.assert_array_equal(five.test_y, table.y[five.test_rows])
    np.testing.assert_array_equal(five.unlabeled, table.x[[*five.test_rows, *range(10)]])
    assert set(grid.split("b", 5, 8).rows) != set(five.rows)


def test_failed_fit_is_recorded_and_others_continue(create_grid):
    grid = create_grid(spaces=["warp", "identity"])
    results = run(grid, measure=lambda model, _: {"ratio": 1 / (model.random_state - 3)})
    assert all("'warp' does not suit" in failure for failure in results["failure"][:8])
    assert results["failure"][8:].to_list() == [None] * 3 + ["ZeroDivisionError: division by zero"] + [None] * 4
    expected = run(create_grid())["error"].scatter(3, None)
    assert results["error"][8:].to_list() == expected.to_list()
    summary = summarise(results)
    assert summary["failed"].to_list() == [8, 1]
    assert summary["standard_error"][1] == pytest.approx(np.std(expected.drop_nulls().to_numpy(), ddof=1) / np.sqrt(7))


def test_only_changed_fits_run_again(create_grid, noisy, recorder, tmp_path, caplog):
    def run_and_list_seeds(grid):
        results = run(grid, out=tmp_path / "out", measure=recorder)
        assert results["seed"].to_list() == grid.axes.seeds
        return pop_recorded_seeds(tmp_path)

    assert run_and_list_seeds(create_grid()) == [*range(8)]
    assert run_and_list_seeds(create_grid(seeds=range(6, 16))) == [*range(8, 16)]
    assert "6 earlier fits are not in it" in caplog.text
    edited = noisy[0].copy()
    edited[-1, -1] += 1
    assert run_and_list_seeds(create_grid((edited, noisy[1]))) == [*range(8)]
    assert "behind 8 earlier fits has changed" in caplog.text


def test_version_1_checkpoint_opens_whole(create_grid, tmp_path, caplog):
    path = shutil.copy(FIXTURES / "v1-journal.sqlite", tmp_path / "journal.sqlite")
    with closing(CheckpointStore(path)) as store:
        entries = store.read_entries()
    expected = json.loads((FIXTURES / "v1-journal.json").read_text())["rows"]
    grid = create_grid(shots=3, seeds=len(expected))
    assert [cell.get_columns() | entries[cell.key].row for cell in grid.list_cells()] == expected
    run(create_grid(shots=3, seeds=[1]), out=tmp_path)
    assert "behind 1 earlier fits has changed" in caplog.text
    with closing(CheckpointStore(path)) as store:
        assert store.read_entries()[grid.list_cells()[0].key] == entries[grid.list_cells()[0].key]


def test_full_disk_gives_clear_error_and_sweep_resumes(create_grid, tmp_path, monkeypatch):
    connect = sqlite3.connect

    def connect_with_size_limit(path):
        database = connect(path)
        database.execute("PRAGMA max_page_count = 3")
        return database

    grid = create_grid(seeds=32)
    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", connect_with_size_limit)
        with pytest.raises(OSError, match=r"journal.sqlite: database or disk is full. Free some disk space"):
            run(grid, out=tmp_path)
    assert_frame_equal(run(grid, out=tmp_path), run(grid))


def test_results_are_written_without_matplotlib(create_grid, tmp_path, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    run(create_grid(), out=tmp_path)
    assert len(pl.read_csv(tmp_path / "results.csv")) == 8
    assert 'pip install "jmeta[sweeps]"' in caplog.text


def test_killed_sweep_resumes(create_grid, recorder, tmp_path):
    grid = create_grid(seeds=62)
    (tmp_path / "grid").write_bytes(pickle.dumps(grid))
    script = """
import pickle, recorder, jmeta.sweeps
jmeta.sweeps.run(pickle.load(open("grid", "rb")), out="out", measure=recorder.measure)
"""
    killed = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=get_child_environment(FATAL_SEED="50"))
    assert killed.returncode == -signal.SIGKILL
    with closing(CheckpointStore(tmp_path / "out/journal.sqlite")) as store:
        stored = {json.loads(key)["seed"] for key in store.read_entries()}
    assert stored
    assert stored <= set(pop_recorded_seeds(tmp_path))

    results = run(grid, out=tmp_path / "out", measure=recorder)
    assert pop_recorded_seeds(tmp_path) == sorted(set(range(62)) - stored)
    assert set(results.filter(devices=2)["seed"]) == stored
    assert_frame_equal(results.drop("process", "devices"), run(grid))


def test_dask_survives_worker_death_and_names_missing_module(create_grid, noisy, recorder, tmp_path, monkeypatch):
    grid = create_grid((pl.DataFrame(noisy[0]), noisy[1]), seeds=62)
    (tmp_path / "client").mkdir()
    (tmp_path / "client/client_only.py").write_text("def measure(model, split): return {}")
    monkeypatch.syspath_prepend(tmp_path / "client")
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        options = "--nthreads 1 --no-nanny --no-dashboard --host 127.0.0.1 --dashboard-address 127.0.0.1:0"
        command = [sys.executable, "-m", "dask", "worker", cluster.scheduler_address, *options.split()]
        workers = [subprocess.Popen(command, env=get_child_environment(FATAL_SEED="50")) for _ in range(2)]
        try:
            cluster.wait_for_workers(2, timeout=120)
            results = run(grid, out=tmp_path / "out", measure=recorder, scheduler=cluster.scheduler_address)
            assert Counter(worker.poll() for worker in workers) == {-signal.SIGKILL: 1, None: 1}
            with pytest.raises(ValueError, match=r"worker cannot import the measure.*'client_only'"):
                run(grid, measure=importlib.import_module("client_only").measure, scheduler=cluster.scheduler_address)
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    assert set(results["process"]) <= {worker.pid for worker in workers}
    assert_frame_equal(results.drop("process", "devices"), run(grid))


TOML = """
label = "kind"
spaces = ["identity"]
shots = [1, 2]
seeds = 4

[sources]
old = "old.csv"

[targets]
"=new $x^$" = { path = "new.csv", label = "class" }

[settings]
epsilon = [0.04, 0.1]
"""


@pytest.fixture
def toml(table, noisy, tmp_path):
    pl.DataFrame(table.source_x).with_columns(kind=table.source_y).write_csv(tmp_path / "old.csv")
    pl.DataFrame(noisy[0]).with_columns(**{"class": table.y}).write_csv(tmp_path / "new.csv")
    (tmp_path / "sweep.toml").write_text(TOML)
    return tmp_path / "sweep.toml"


def test_command_writes_table_and_plot(toml, create_grid, capsys):
    assert cli.run("sweep", toml) == 0
    printed = capsys.readouterr()
    assert "standard_error" in printed.out
    assert "16/16" in printed.err
    with (toml.parent / "sweep-results/results.csv").open() as file:
        rows = list(csv.DictReader(file))
    expected = run(create_grid(shots=[1, 2], seeds=4, settings={"epsilon": [0.04, 0.1]}))
    assert [float(row["error"]) for row in rows] == expected["error"].to_list()
    assert {row["target"] for row in rows} == {"'=new $x^$"}
    assert (toml.parent / "sweep-results/summary.png").read_bytes().startswith(b"\x89PNG")
    line = plot_summary(expected, regression=False).axes[0].lines[0].get_xydata()
    np.testing.assert_allclose(
        line, [[1, 100 * expected["error"][:4].mean()], [2, 100 * expected["error"][8:12].mean()]]
    )

    assert cli.run("sweep", toml) == 0
    assert "16 of 16 fits are done" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("valid", "invalid", "message"),
    [
        ("seeds = 4", "seeds = ", "line 5"),
        ("shots", "shot", "no key 'shot'. Did you mean 'shots'"),
        ("[1, 2]", "[1, 2.5]", "shots takes integers from 0, not 2.5"),
        ("[1, 2]", "[1, 1]", "shots has the same value twice"),
        ("[1, 2]", "[]", "shots is empty"),
        ("[1, 2]", "[1, 40]", "40 shots leave no test"),
        ('"identity"', '"identify"', "not 'identify'"),
        ("seeds = 4", 'unlabeled = "yes"', "unlabeled takes true or false"),
        ("epsilon", "epsilom", "no setting 'epsilom'"),
        ("0.1]", "-1]", "epsilon == -1"),
        ("epsilon = [0.04, 0.1]", 'steps = "many"', "steps must be"),
        ("epsilon = [0.04, 0.1]", 'optimizer.slow = { name = "adan3" }', "no optimizer 'adan3'"),
        ("epsilon = [0.04, 0.1]", 'optimizer.slow = { name = "adam", rate = 1 }', "argument 'rate'"),
        ("[1, 2]", "[0, 2]", "shots = 0 needs unlabeled = true"),
        ("seeds = 4", 'kind = "sound"', "kind must be 'signals'"),
        ("epsilon = [0.04, 0.1]", 'drop_columns = ["a"]', "drop_columns needs a name"),
        ('"old.csv"', '"gone.csv"', "sources.old: There is no file"),
        ('"old.csv"', '"old.csv"\nshots = 3', "Move it above"),
        ('label = "kind"', "", "sources.old needs the name of the column"),
        ('"class"', '"klass"', "no column 'klass'"),
        ('"class"', '"column_0"', "set regression = true"),
        ("[targets]", "[sources.more]", r"no key '=new \$x"),
    ],
)
def test_invalid_grid_is_reported_before_any_fit(toml, monkeypatch, valid, invalid, message):
    monkeypatch.setattr(jmeta.Source, "__init__", lambda *_, **__: pytest.fail("A source was fitted."))
    toml.write_text(TOML.replace(valid, invalid))
    with pytest.raises(ValueError, match=f"sweep.toml: .*{message}"):
        read_grid(toml)


def test_column_settings_reach_the_model(toml):
    settings = 'column_map.pinned = { column_0 = "column_1", column_2 = "" }\ndrop_columns.last = ["column_4"]'
    toml.write_text(TOML.replace("epsilon = [0.04, 0.1]", settings))
    grid = read_grid(toml)
    model = grid.prepare_fit(grid.list_cells()[0])[0]
    assert model.column_map == {"column_0": "column_1", "column_2": None}
    assert model.drop_columns == ["column_4"]


def test_kind_reads_windows_as_signals(tmp_path):
    X, y = SYNTHETIC_SHIFTS["ring"].load_data()
    np.savez(tmp_path / "windows.npz", X=X[:60], y=y[:60])
    (tmp_path / "sweep.toml").write_text(
        'kind = "signals"\nshots = 1\nsources.a = "windows.npz"\ntargets.b = "windows.npz"'
    )
    assert read_grid(tmp_path / "sweep.toml").sources["a"][0].data.encoder.kind == "signals"


def test_check_covers_every_space():
    assert SYNTHETIC_SHIFTS.keys() == jmeta.SPACES.keys()


def test_check_detects_disagreement(create_grid, monkeypatch, capsys):
    monkeypatch.setattr(timing, "build_example_grid", lambda _, **axes: create_grid(seeds=axes["seeds"]))
    assert cli.run("check", "--spaces", "identity", "--fits", 8) == 0
    assert "All results agree" in capsys.readouterr().out
    monkeypatch.setattr(timing, "run", lambda *args, **options: run(*args, **options).select(pl.col("error") + 0.05))
    assert cli.run("check", "--spaces", "identity", "--fits", 8) == 1
    assert "DO NOT agree" in capsys.readouterr().out
