import csv
import io
import json
import os
import sqlite3
import subprocess
import sys
from contextlib import chdir, closing, redirect_stderr, redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import openpyxl
import polars as pl
import pytest
from PIL import Image
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.datasets import load_digits

import jmeta
from jmeta.cli import COMMANDS, run
from jmeta.cli.patients import generate_exports
from jmeta.sweeps.example import generate_signals, generate_texts

KINDS = np.array(["cat", "=1+1", "Émeu"])
TRAIN = "train --source old.csv --target new.csv --label kind"
FIXTURES = Path(__file__).parent / "fixtures"

requires_lazy_imports = pytest.mark.skipif(sys.version_info < (3, 15), reason="Older Pythons have no lazy imports.")


class Result(NamedTuple):
    status: int
    out: str
    err: str

    def get_column(self, name):
        return [row[name] for row in csv.DictReader(io.StringIO(self.out))]


def run_command(line, *more_tokens):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        return Result(run(*line.split(), *more_tokens), out.getvalue(), err.getvalue())


def run_successfully(line, *more_tokens):
    result = run_command(line, *more_tokens)
    assert result.status == 0, result.err
    return result


def list_imports(*tokens):
    """Run a command in a new process, and return the top-level packages that it imported."""
    script = "import sys, jmeta.cli; assert not jmeta.cli.run(*sys.argv[1:]); print(*sys.modules, file=sys.stderr)"
    result = subprocess.run([sys.executable, "-c", script, *tokens], capture_output=True, text=True, check=True)
    return {name.split(".")[0] for name in result.stderr.splitlines()[-1].split()}


def create_frame(x, **columns):
    frame = pl.DataFrame(x.round(4), schema=list("abcde"))
    return frame.with_columns(pl.Series(name, values) for name, values in columns.items())


@pytest.fixture(scope="module", autouse=True)
def directory(table, tmp_path_factory):
    """The target is the source × 10 + 3."""
    with pytest.MonkeyPatch.context() as patch, chdir(path := tmp_path_factory.mktemp("commands")):
        patch.setenv("PYTHONPATH", str(Path(jmeta.__file__).parent.parent), prepend=os.pathsep)
        rows = np.concatenate([np.flatnonzero(table.y == label)[:4] for label in range(3)])
        x = 10 * table.x + 3
        create_frame(table.source_x, kind=KINDS[table.source_y]).write_csv("old.csv")
        create_frame(x[rows], kind=KINDS[table.y[rows]]).write_csv("new.csv")
        create_frame(x).write_csv("rest.csv")
        yield path


@pytest.fixture(scope="module")
def trained(directory):
    return run_successfully(f"{TRAIN} --spaces scale --json --out model.jmeta")


@pytest.fixture(scope="module")
def trained_on_example(directory):
    """Run the first command that `jmeta example` prints."""
    line = run_successfully("example demo").out.splitlines()[0]
    return run_successfully(line.removeprefix("jmeta ").replace("model.jmeta", "demo.jmeta"))


def test_built_in_example_beats_both_baselines():
    result = run_successfully("train")
    assert "mirrored, turned by" in result.out
    assert "negative" in result.out
    metaphor, target_only, identity = (float(line.split()[-2]) for line in result.out.splitlines()[-3:])
    assert metaphor <= target_only / 4
    assert identity > 50


def test_image_directories(directory):
    digits = load_digits()
    for index, (image, label) in enumerate(zip(digits.images[:950], digits.target, strict=False)):
        pixels = (15 * image).astype(np.uint8)
        side = "few" if index < 10 else "unseen" if index < 51 else "many"  # The example's sizes, to share its code.
        (path := directory / side / f"digit-{label}").mkdir(parents=True, exist_ok=True)
        picture = Image.fromarray(pixels if side == "many" else 255 - pixels[:, ::-1])
        (picture.resize((16, 16)).convert("RGB") if side == "unseen" else picture).save(path / f"{index}.png")
    assert "mirrored, negative" in run_successfully("train --source many --target few --out images.jmeta").out
    result = run_successfully("predict images.jmeta unseen")
    rows = zip(result.get_column("file"), result.get_column("prediction"), strict=True)
    correct_count = sum(file.startswith(f"{prediction}/") for file, prediction in rows)
    assert correct_count >= 35
    assert "Resized 41 of 41 images" in result.err
    evaluation = json.loads(run_successfully("evaluate images.jmeta unseen --json").out)
    assert evaluation["error"] == pytest.approx(1 - correct_count / 41)
    assert "--out FILE.npz" in run_command("transform images.jmeta unseen").err
    run_successfully("transform images.jmeta unseen --out mapped.npz")
    assert np.load("mapped.npz")["X"].shape == (41, 8, 8)


def test_signals_from_npz_files():
    x, y = generate_signals()
    np.savez("windows.npz", X=x[:200], y=y[:200])
    np.savez("turned.npz", X=np.roll(x[200:220], 2, axis=2), y=y[200:220])
    line = "train --source windows.npz --target turned.npz --kind signals --spaces ring --steps 0 --out ring.jmeta"
    assert "turned by 2.0" in run_successfully(line).out
    assert json.loads(run_successfully("evaluate ring.jmeta turned.npz --json").out)["error"] < 0.1


def test_pretrained_encoder_in_commands_and_sweeps(monkeypatch):
    """A stand-in for sentence-transformers embeds a text as its letter counts, so letter order does not matter."""

    def count_letters(texts, **options):
        return np.array([[text.count(letter) for letter in "abdegilmnoprtu"] for text in texts], float)

    model = SimpleNamespace(modalities=("text",), encode=count_letters)
    library = SimpleNamespace(SentenceTransformer=lambda name, **options: model)
    monkeypatch.setitem(sys.modules, "sentence_transformers", library)
    Path("letters").mkdir()
    texts, y = generate_texts()
    rows = pl.DataFrame({"id": range(len(y)), "text": texts.tolist(), "topic": y}).filter(pl.col("topic") < 3)
    rows[:240].write_csv("texts.csv")
    rows[240:300].with_columns(pl.col("text").str.reverse()).write_csv("reversed.csv")
    options = "--label topic --encoder letters"
    run_successfully(f"train --source texts.csv --target reversed.csv {options} --spaces identity --out texts.jmeta")
    assert json.loads(run_successfully(f"evaluate texts.jmeta reversed.csv {options} --json").out)["error"] < 0.3
    assert "needs the encoder" in run_command("evaluate texts.jmeta reversed.csv --label topic").err
    keys = {"label": "topic", "encoder": "letters", "spaces": "identity", "shots": 2, "seeds": 2}
    keys |= {"sources.a": "texts.csv", "targets.b": "reversed.csv"}
    Path("texts.toml").write_text("\n".join(f"{key} = {value!r}" for key, value in keys.items()))
    run_successfully("sweep texts.toml")
    assert (pl.read_csv("texts-results/results.csv")["error"].to_numpy() < 0.3).all()
    assert "2 of 2 fits are done" in run_successfully("sweep texts.toml").err


def test_example_is_matched_without_labels(trained_on_example):
    assert "`Temperature (°C)` is `temp_f`" in trained_on_example.out
    assert "outcome" not in pl.read_csv("demo/new.csv").columns
    truth = generate_exports()[1]
    result = run_successfully("predict demo.jmeta demo/new.csv")
    assert result.get_column("Record ID") == truth["Record ID"].to_list()
    assert np.mean(truth["outcome"].to_numpy() != result.get_column("prediction")) < 0.15


def test_example_does_not_overwrite_other_data(trained_on_example):
    run_successfully("example demo")
    before = Path("old.csv").read_bytes()
    assert "holds other data" in run_command("example .").err
    assert Path("old.csv").read_bytes() == before


def test_transform_and_its_sql_give_the_source_columns(trained_on_example):
    old, new = pl.read_csv("demo/old.csv").drop("outcome"), pl.read_csv("demo/new.csv")
    run_successfully("transform demo.jmeta demo/new.csv --out mapped.parquet")
    assert pl.read_parquet("mapped.parquet").schema == old.schema
    mapped = pl.read_csv(io.StringIO(run_successfully("transform demo.jmeta demo/new.csv").out))
    assert mapped["sex"].to_list() == new["Gender"].replace({"F": "female", "M": "male"}).to_list()
    np.testing.assert_allclose(mapped["temp_f"], 1.8 * new["Temperature (°C)"] + 32, atol=0.01)
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"CREATE TABLE new ({', '.join(f'[{name}]' for name in new.columns)})")
        database.executemany(f"INSERT INTO new VALUES ({', '.join('?' * new.width)})", new.rows())
        cursor = database.execute(run_successfully("transform demo.jmeta demo/new.csv --sql").out)
        selected = pl.DataFrame(cursor.fetchall(), [column[0] for column in cursor.description], orient="row")
    assert selected["arrival"].to_list() == mapped["arrival"].to_list()
    np.testing.assert_allclose(selected["temp_f"], mapped["temp_f"], atol=1e-3)
    assert "`visits`" in run_successfully("transform demo.jmeta --sql --table visits --dialect mysql").out


def test_transform_of_a_model_fitted_on_arrays():
    model = jmeta.load(FIXTURES / "v1-scale.jmeta")
    x = np.random.default_rng(0).normal(size=(3, model.n_features_in_))
    np.savez("rows.npz", X=x)
    result = run_successfully("transform", FIXTURES / "v1-scale.jmeta", "rows.npz")
    np.testing.assert_allclose(pl.read_csv(io.StringIO(result.out)), model.transform(x), rtol=1e-5)


def test_column_options_are_obeyed(trained_on_example):
    line = "train --source demo/old.csv --target demo/new.csv --label outcome --steps 0"
    options = "--column-map Pulse=systolic_bp --column-map Tobacco= --drop glucose --drop gender --keep patient_id"
    output = run_successfully(f"{line} {options}").out
    assert "`Pulse` is `systolic_bp`" in output
    assert "`Tobacco` is `" not in output
    assert "is `glucose`" not in output
    assert "`Gender` is `" not in output
    assert "`patient_id` (an ID)" in trained_on_example.out
    assert "`patient_id` (an ID)" not in output


def test_suggest_lists_distinct_rows_with_their_ids(trained_on_example):
    result = run_successfully("suggest demo.jmeta demo/new.csv --count 7")
    rows = list(map(int, result.get_column("row")))
    assert len(set(rows)) == 7
    assert result.get_column("Record ID") == [f"R-{row:04}" for row in rows]


def test_json_holds_the_planted_map(trained):
    facts = json.loads(trained.out)
    assert (facts["source"], facts["space"], facts["is_numeric"]) == ("old", "scale", False)
    assert [column["gain"] for column in facts["facts"]] == pytest.approx([10] * 5, rel=0.35)
    assert facts["error"]["low"] < facts["error"]["high"]


def test_explain_repeats_the_training_output(trained, trained_on_example):
    assert run_successfully("explain demo.jmeta").out == trained_on_example.out
    assert json.loads(run_successfully("explain model.jmeta --json --report page.html").out) == json.loads(trained.out)
    assert "<svg" in Path("page.html").read_text("utf-8")


def test_predictions_keep_their_order_and_stay_text(trained, table):
    result = run_successfully("predict model.jmeta rest.csv --proba")
    assert np.mean(result.get_column("prediction") == np.array(["cat", "'=1+1", "Émeu"])[table.y]) > 0.95
    probabilities = np.array([result.get_column(f"probability_{kind}") for kind in KINDS], float)
    assert probabilities.sum(0) == pytest.approx(1, abs=1e-5)
    assert np.mean(probabilities.argmax(0) == table.y) > 0.95


def test_empty_record_keeps_predictions_aligned(trained):
    lines = Path("rest.csv").read_text().splitlines()
    Path("gap.csv").write_text("\n".join([*lines[:3], ",,,,", *lines[3:]]))
    predictions = run_successfully("predict model.jmeta gap.csv").get_column("prediction")
    del predictions[2]
    assert predictions == run_successfully("predict model.jmeta rest.csv").get_column("prediction")


def test_novelty_flags_a_far_row(trained, table):
    create_frame(np.vstack([10 * table.x + 3, np.full(5, 9e3)])).write_csv("far.csv")
    *ordinary, far = run_successfully("predict model.jmeta far.csv --novelty").get_column("novel")
    assert far == "true"
    assert ordinary.count("true") < 0.2 * len(ordinary)


def test_predictions_as_json_in_a_file(trained):
    assert run_successfully("predict model.jmeta rest.csv --json --out rest.json").out == ""
    expected = jmeta.load("model.jmeta").predict(pl.read_csv("rest.csv"))
    assert json.loads(Path("rest.json").read_text("utf-8")) == [{"prediction": label} for label in expected]


def test_matching_network_predicts_but_has_no_map():
    path = FIXTURES / "v1-matching-table.jmeta"
    model = jmeta.load(path)
    np.savez("support.npz", X=(x := np.random.default_rng(0).normal(size=(3, model.n_features_in_))))
    assert run_successfully("predict", path, "support.npz").get_column("prediction") == [*map(str, model.predict(x))]
    assert "holds a matching network" in run_command("transform", path, "support.npz").err


def test_evaluate_matches_scikit_learn_and_skips_unlabeled_rows(trained, table):
    labels = KINDS[table.y].astype(object)
    labels[:10] = "cat"
    labels[10] = "unseen"
    labels[-5:] = None
    create_frame(10 * table.x + 3, kind=labels.tolist()).write_csv("labeled.csv")
    result = json.loads(run_successfully("evaluate model.jmeta labeled.csv --label kind --json").out)
    predictions = jmeta.load("model.jmeta").predict(pl.read_csv("rest.csv"))[:-5]
    error_count = int((predictions != labels[:-5]).sum())
    assert (result["row_count"], result["skipped_count"]) == (115, 5)
    assert result["error"] == pytest.approx(error_count / 115)
    assert list(result["interval"].values()) == pytest.approx(binomtest(error_count, 115).proportion_ci(0.9))
    expected = metrics.confusion_matrix(labels[:-5].astype(str), predictions, labels=result["classes"])
    assert result["confusion_matrix"] == expected.tolist()
    assert f"{100 * error_count / 115:.1f} %" in run_successfully("evaluate model.jmeta labeled.csv --label kind").out


def test_rmse_interval_covers_heavy_tailed_errors():
    rng = np.random.default_rng(0)
    y = rng.normal(size=200)
    true_rmse = np.sqrt(2)
    covered = []
    for predictions in y + rng.laplace(size=(300, 200)):
        result = jmeta.evaluate(SimpleNamespace(predict=np.asarray), predictions, y)
        covered.append(result.interval.low < true_rmse < result.interval.high)
    assert 0.84 < np.mean(covered) < 0.96
    assert result.error == pytest.approx(metrics.root_mean_squared_error(y, predictions))
    assert result.r2 == pytest.approx(metrics.r2_score(y, predictions))


def test_messy_files_give_the_clean_result(trained, directory):
    clean = pl.read_csv("new.csv")
    messy = clean.with_columns(pl.col("kind").str.to_uppercase() + " ").rename({"kind": " Art"})
    text = "Tiere\n\n" + messy.write_csv(separator=";", decimal_comma=True).replace("\n", "\r\n")
    (directory / "messy.csv").write_text(text, encoding="utf-8-sig")
    workbook = openpyxl.Workbook()
    for row in [(*"abcde", "species"), *pl.read_csv("old.csv").rows(), (1, 2, 3, 4, 5, None)]:
        workbook.active.append([f" {cell}" if isinstance(cell, str) else cell for cell in row])
    workbook.save("old.xlsx")
    result = run_successfully(
        "train --source old.xlsx --source-label species --target messy.csv --target-label art --spaces scale --json"
    )
    assert result.out == trained.out
    assert "Skipped the lines above the header: 'Tiere'" in result.err
    assert "old.xlsx: Left out the rows that have no label: 1 of 241" in result.err


def test_classes_with_other_names_are_matched():
    pl.read_csv("new.csv").with_columns(pl.col("kind").replace(KINDS, ["x", "y", "z"])).write_parquet("other.parquet")
    line = "train --source old.csv --target other.parquet --label kind --spaces scale --json"
    assert "--labels match" in run_command(line).err
    matches = json.loads(run_successfully(f"{line} --labels match").out)["matches"]
    assert matches == dict(zip("xyz", KINDS, strict=True))


def test_pairs_by_id_fit_a_number_from_two_sources(table):
    ids = [f"S-{index}" for index in range(12)]
    create_frame(table.source_x, amount=table.source_x.sum(1)).write_csv("amounts.csv")
    create_frame(table.source_x, sum=table.source_x.sum(1) + np.sin(range(240))).write_csv("noisy.tsv", separator="\t")
    create_frame(table.x[:12], sample_id=ids).reverse().write_csv("source_side.csv")
    create_frame(10 * table.x[:12] + 3, sample_id=ids, AMOUNT=np.arange(12) / 7).write_csv("target_side.csv")
    result = run_successfully(
        "train --source amounts.csv --source-label amount --source noisy.tsv --source-label sum --spaces scale "
        "--pairs target_side.csv source_side.csv --unlabeled rest.csv --steps 0 --out amounts.jmeta"
    )
    assert "scale from amounts" in result.out
    assert "scale from noisy" in result.out
    assert "Predicting a number" in result.err
    predictions = np.array(run_successfully("predict amounts.jmeta rest.csv").get_column("prediction"), float)
    assert np.std(predictions - table.x.sum(1)) < 0.2 * table.x.sum(1).std()
    assert "predicts a number" in run_command("predict amounts.jmeta rest.csv --proba").err


def test_repeated_label_predicts_several_numbers_with_intervals(table):
    noise = np.random.default_rng(0).normal(0, 0.3, (360, 2))
    x = np.vstack([table.source_x, table.x])
    y = np.column_stack([x.sum(1), 100 * (x[:, 0] - x[:, 1])]) + noise * [1, 100]
    rows = create_frame(x, fat=y[:, 0], protein=y[:, 1])
    for name, part in {"lab.csv": rows[:240], "field.csv": rows[240:270], "test.csv": rows[270:]}.items():
        part.write_csv(name)
    labels = "--label fat --label protein"
    run_successfully(f"train --source lab.csv --target field.csv {labels} --spaces identity --out two.jmeta")
    assert json.loads(run_successfully(f"evaluate two.jmeta test.csv {labels} --json").out)["r2"] > 0.9
    wide, narrow = (
        pl.read_csv(io.StringIO(run_successfully(f"predict two.jmeta test.csv --interval {coverage}").out))
        for coverage in ("", "0.5")
    )
    assert wide.columns == ["prediction_1", "prediction_2", "low_1", "low_2", "high_1", "high_2"]
    assert rows["protein"][270:].is_between(wide["low_2"], wide["high_2"]).mean() > 0.75
    assert (narrow["low_1"] > wide["low_1"]).all()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian", "Did you mean"),
        ("train --steps -1", "--steps"),
        ("train --target new.csv", "--source is missing"),
        ("train --source old.csv --label kind", "--target is missing"),
        ("train --source old.csv --target new.csv", "--label is missing"),
        ("train --source old.csv --target new.csv --label sort", "old.csv: There is no column 'sort'"),
        ("train --source gone.csv --target new.csv --label kind", "gone.csv: There is no such file"),
        (f"{TRAIN} --source old.csv --source-label kind", "one --source-label for each"),
        (f"{TRAIN} --spaces scale,wrap", "--spaces takes"),
        (f"{TRAIN} --spaces warp", "'warp' does not suit"),
        (f"{TRAIN} --regression", "should hold numbers"),
        (f"{TRAIN} --regression --labels match", "one of them"),
        (f"{TRAIN} --pairs new.csv rest.csv", "rest.csv has 120"),
        (f"{TRAIN} --drop f", "names 'f', but no file has"),
        (f"{TRAIN} --column-map a", "takes NEW=OLD"),
        (f"{TRAIN} --column-map a=b --column-map a=c", "'a' twice"),
        (f"{TRAIN} --column-map a=z", "'z'"),
        (f"{TRAIN} --out ./new.csv", "replace an input"),
        (f"{TRAIN} --out gone/model.jmeta", "no directory gone"),
        (f"{TRAIN} --report .", "is a directory"),
        (f"{TRAIN} --out same --report same", "twice"),
        ("predict gone.jmeta rest.csv", "gone.jmeta: No such file"),
        ("predict rest.csv model.jmeta", "not a jmeta model"),
        ("predict model.jmeta narrow.csv", "narrow.csv: X is missing the column 'e'"),
        ("predict model.jmeta rest.csv --out model.jmeta", "replace an input"),
        ("predict model.jmeta rest.csv --interval", "predicts classes"),
        ("predict model.jmeta rest.csv --interval 90", "between 0 and 1"),
        ("transform model.jmeta", "--sql and --table"),
        ("transform model.jmeta rest.csv --sql --dialect cobol", "cobol"),
        ("evaluate model.jmeta new.csv", "--label is missing"),
        ("evaluate model.jmeta rest.csv --label kind", "no column 'kind'"),
    ],
)
def test_user_error_gets_one_clear_line(trained, line, message):
    pl.read_csv("rest.csv").drop("e").write_csv("narrow.csv")
    result = run_command(line)
    assert result.status in (1, 2)
    assert result.out == ""
    assert result.err.splitlines()[-1].startswith("jmeta: error: ")
    assert message in result.err.splitlines()[-1]


def test_closed_pipe_exits_silently(trained):
    pl.concat([pl.read_csv("rest.csv")] * 100).write_csv("long.csv")
    command = [sys.executable, "-m", "jmeta.predict", "model.jmeta", "long.csv", "--proba"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline().startswith("prediction,")
        process.stdout.close()
        assert process.stderr.read() == ""
    assert process.returncode == 141


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME selects the cache directory on Linux.")
def test_cache_replaces_damaged_entries_and_limits_its_size(tmp_path):
    """JAX reports the limit, and whether the function was read from the cache."""
    script = """
from jmeta.cli.cache import enable_compilation_cache
enable_compilation_cache()
import jax, numpy as np
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
jax.jit(lambda x: 2 * x)(np.ones(3))
print(jax.config.jax_compilation_cache_max_size > 0, "/jax/compilation_cache/cache_hits" in events)
"""
    environment = {name: value for name, value in os.environ.items() if "CACHE" not in name}

    def run_script():
        variables = environment | {"XDG_CACHE_HOME": str(tmp_path)}
        result = subprocess.run([sys.executable, "-c", script], env=variables, capture_output=True, text=True)
        assert "Error reading" not in result.stderr
        return result.stdout.split()

    assert run_script() == ["True", "False"]
    (entry,) = tmp_path.glob("jmeta/jax/*-cache")
    entry.write_bytes(entry.read_bytes()[:50])
    assert run_script() == ["True", "False"]
    assert run_script() == ["True", "True"]


@requires_lazy_imports
def test_predict_imports_no_fitting_library(trained_on_example):
    imported = list_imports("predict", "demo.jmeta", "demo/new.csv", "--proba", "--novelty")
    assert "polars" in imported
    assert not imported & {"jax", "sklearn", "pandas", "scipy", "rich", "jinja2", "pint", "sqlglot"}


@requires_lazy_imports
def test_help_imports_nothing_heavy():
    script = f"""
import sys, jmeta.cli
assert not any(jmeta.cli.run(name, "--help") for name in {list(COMMANDS)})
assert not sys.modules.keys() & {{"jax", "numpy", "polars", "scipy", "sklearn"}}
"""
    assert "--column-map" in subprocess.check_output([sys.executable, "-c", script], text=True)
