"""Cases for whole commands, each in a new process, and for reading files."""

import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from pathlib import Path

import polars as pl

from experiments.timings.inputs import generate_export, read_shift
from experiments.timings.protocol import Call

IMPORTS = "import jax, optax, ott, sklearn.svm"
TABLE_COLUMN_COUNT = 13
CSV_COLUMN_COUNTS = (30, 1000)
TEXT_PAIR_COUNT = 100
TABLE_COMMANDS = {
    "train": "train --source source.csv --target target.csv --label label --out model.jmeta",
    "predict": "predict model.jmeta target.csv",
    "transform": "transform model.jmeta target.csv",
    "explain": "explain model.jmeta",
    "suggest": "suggest model.jmeta target.csv",
    "evaluate": "evaluate model.jmeta labeled.csv --label label",
}


def run_python(arguments: list[str], cache_directory: str | None = None) -> None:
    """Run Python in a new process, whose persistent caches are in `cache_directory`.

    Raises:
        RuntimeError: If the process fails.
    """
    caches = {"JAX_COMPILATION_CACHE_DIR": f"{cache_directory}/jax", "XDG_CACHE_HOME": str(cache_directory)}
    environment = os.environ | (caches if cache_directory else {})
    process = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(f"python {shlex.join(arguments)} exited with {process.returncode}: {process.stderr}")


IMPORTS_CALL = Call(IMPORTS, partial(run_python, ["-c", IMPORTS]), is_reference=True)


def generate_command_calls(commands: dict[str, str]) -> Iterator[Call]:
    """Yield the imports, and then each `jmeta` command line. They share one cache, which is empty at first."""
    yield IMPORTS_CALL
    with tempfile.TemporaryDirectory() as cache_directory:
        for name, command in commands.items():
            yield Call(name, partial(run_python, ["-m", "jmeta", *command.split()], cache_directory))


def generate_table_calls(scale: int) -> Iterator[Call]:
    """Yield the commands on two exports of a mixed table."""
    rows = generate_export(TABLE_COLUMN_COUNT, scale)
    labeled = rows.x.with_columns(label=rows.y)
    rows.source_x.with_columns(label=rows.source_y).write_csv("source.csv")
    labeled.write_csv("labeled.csv")
    pl.concat([labeled, rows.unlabeled], how="diagonal").write_csv("target.csv")
    return generate_command_calls(TABLE_COMMANDS)


def generate_startup_calls(scale: int) -> Iterator[Call]:
    """Yield the help text, the built-in example on images, and retrieval."""
    rows = read_shift("dictionary", 1)
    queries = rows.unlabeled
    documents = [text.upper() for text in queries]
    files = {"queries": queries, "documents": documents}
    files |= {f"paired_{name}": texts[:TEXT_PAIR_COUNT] for name, texts in files.items()}
    for name, texts in files.items():
        Path(f"{name}.txt").write_text("\n".join(texts), encoding="utf-8")
    retrieve = "retrieve queries.txt documents.txt --pairs paired_queries.txt paired_documents.txt"
    return generate_command_calls({"--help": "train --help", "train on built-in images": "train", "retrieve": retrieve})


def generate_csv_calls(scale: int) -> Iterator[Call]:
    """Yield `read_rows` on a narrow and on a wide mixed table."""
    files = import_module("jmeta.files")
    for column_count in CSV_COLUMN_COUNTS:
        rows = generate_export(column_count, scale)
        rows.source_x.with_columns(label=rows.source_y).write_csv("table.csv")
        yield Call(f"read {column_count:,} columns", partial(files.read_rows, "table.csv", "label"))
