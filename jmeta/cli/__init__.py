"""The command line.

A command is a function `run_NAME` in the module `NAME`, with an entry in `COMMANDS`. It prints its result, logs
progress to the "jmeta" logger, and raises ValueError for a user's error. Its module lists heavy imports in
`__lazy_modules__`, so that `--help` stays quick.
"""

import gc
import sys

from cyclopts import App, Parameter

from jmeta.cli.cache import enable_compilation_cache
from jmeta.cli.execution import execute_command

COMMANDS = {
    "train": "Find a metaphor from a target to a source, or run a built-in example.",
    "predict": "Predict new rows with a saved model, as CSV in the order given.",
    "transform": "Write new rows in the source's columns, or print that map as SQL.",
    "explain": "Print how a saved model's target relates to its source.",
    "suggest": "List the rows that are most useful to label next.",
    "evaluate": "Measure a saved model's error on labeled rows.",
    "example": "Write two generated exports of one table, to try the other commands on.",
    "retrieve": "Rank documents in one language for queries in another.",
    "sweep": "Run a grid of fits, or a small built-in one.",
    "check": "Check that an accelerator agrees with the CPU, and time both.",
}
GC_THRESHOLD = 200_000  # Imports and tracing create millions of long-lived objects, which are not worth scanning.

app = App(
    name="jmeta",
    help="Learn from a handful of examples by metaphor.",
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
)
for _index, (_name, _help) in enumerate(COMMANDS.items()):
    app.command(f"jmeta.cli.{_name}:run_{_name}", name=_name, help=_help, sort_key=_index)


def run(*tokens: object) -> int:
    """Run one command line in this process, as in `run("train", "--json")`, and return its exit status."""
    return execute_command(app, [str(token) for token in tokens])


def main(*command: str) -> None:
    """Run the process's command line and exit. It is the entry point of `jmeta` and of `python -m jmeta.COMMAND`."""
    gc.set_threshold(GC_THRESHOLD)
    enable_compilation_cache()
    status = run(*command, *sys.argv[1:])
    gc.freeze()  # The interpreter's final collections then skip every object. Exit handlers still run.
    sys.exit(status)
