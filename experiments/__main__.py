"""Several experiments in one process, so that they share compiled code: python -m experiments --quick"""

import inspect
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

import cyclopts

from experiments.output import DEFAULT_OUT, require_data, track_results

# The learning curves of docs/experiments.md, and the README's picture.
DEFAULT_NAMES = ("negative", "resolution", "wine", "toy", "selection", "letters", "unrelated", "theorem", "picture")


def run_experiments(
    *names: str, data: Path | None = None, out: Path = DEFAULT_OUT, quick: bool = False, update_docs: bool = False
) -> None:
    """Run the learning curves of docs/experiments.md, or with --quick a small form of every experiment.

    Args:
        names: Run only these experiments.
        data: The directory of data sets, as in docs/datasets.md.
        out: The output directory.
        quick: Run the quick forms, which need no data.
        update_docs: Copy the new tables and pictures into docs/.
    """
    if quick and update_docs:
        raise SystemExit("--update-docs needs the full forms, so it cannot be combined with --quick.")
    if not quick:
        require_data(data)
    experiments = find_experiments()
    if unknown_names := sorted(set(names) - set(experiments)):
        raise SystemExit(f"Unknown experiments: {', '.join(unknown_names)}. Choose from {', '.join(experiments)}.")
    options = {"data": data, "out": out, "quick": quick}
    with track_results(out, update_docs):
        for name in names or (experiments if quick else DEFAULT_NAMES):
            print(f"\n# {name}\n", flush=True)
            parameters = inspect.signature(experiments[name]).parameters
            experiments[name](**{key: value for key, value in options.items() if key in parameters})


def find_experiments() -> dict[str, Callable[..., None]]:
    """Return the `main` of each module that has a quick form, by the module's name."""
    names = sorted(path.stem for path in Path(__file__).parent.glob("[a-z]*.py"))
    mains = {name: getattr(import_module(f"experiments.{name}"), "main", None) for name in names}
    return {name: main for name, main in mains.items() if main and "quick" in inspect.signature(main).parameters}


if __name__ == "__main__":
    cyclopts.run(run_experiments)
