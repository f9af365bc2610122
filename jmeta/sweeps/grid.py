"""What a sweep fits."""

import json
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from jmeta.estimators import MetaphorEstimator
from jmeta.source.source import Source
from jmeta.sweeps.axes import Axes
from jmeta.sweeps.splits import Split

DEFAULT_TEST_SIZE = 500


class Cell(NamedTuple):
    """One fit, identified by its name on each axis."""

    source: str
    target: str
    spaces: str
    shots: int
    unlabeled: bool
    settings: tuple[tuple[str, Any], ...]
    seed: int

    @property
    def key(self) -> str:
        """The cell's key in a checkpoint."""
        return json.dumps(self.get_columns(), sort_keys=True)

    def get_columns(self) -> dict[str, Any]:
        """Return the first columns of the cell's row in the results."""
        columns = {name: value for name, value in self._asdict().items() if name not in ("settings", "seed")}
        return columns | dict(self.settings) | {"seed": self.seed}


class Grid:
    """Every combination of these is one fit.

    Args:
        sources: By name, a `Source`, or a list of them that one model is offered together.
        targets: By name, `(X, y)`. Each fit draws its labeled rows and its test rows from them.
        spaces: Values of the estimator's `spaces`. A list within this one is ranked and averaged by one model.
        shots: Labeled rows for each class, or in all for a number. A smaller class gives all that it has. Zero is
            combined only with `unlabeled=True`.
        seeds: The seeds, or how many. Each draws the rows, and is the model's `random_state`.
        unlabeled: Whether a fit also sees the test rows without their labels, and rows that have none.
        settings: Other arguments of the estimator, each with its values. A dict gives the values names.
        regression: Whether y is a number.
        test_size: The maximum number of test rows.

    Raises:
        ValueError: If an argument is invalid.
    """

    def __init__(
        self,
        sources: Mapping[str, Source | Sequence[Source]],
        targets: Mapping[str, tuple[Any, Any]],
        *,
        spaces: Any = "auto",
        shots: int | Iterable[int] = (1, 3, 10),
        seeds: int | Iterable[int] = 5,
        unlabeled: bool | Iterable[bool] = False,
        settings: Mapping[str, Any] | None = None,
        regression: bool = False,
        test_size: int = DEFAULT_TEST_SIZE,
    ) -> None:
        self.axes = Axes.from_arguments(spaces, shots, seeds, unlabeled, settings, regression, test_size)
        for argument, entries in {"sources": sources, "targets": targets}.items():
            if not (isinstance(entries, Mapping) and entries):
                raise ValueError(f"{argument} must be a dict from names to at least one entry, not {entries!r:.60}.")
        self.sources = {str(name): _list_sources(name, entry) for name, entry in sources.items()}
        encoders = [source.data.encoder for entry in self.sources.values() for source in entry]
        raw = "encoder" in self.axes.settings or all(encoder.takes_raw_rows for encoder in encoders)
        self.targets = {str(name): self.axes.create_sampler(name, entry, raw) for name, entry in targets.items()}

    def list_cells(self) -> list[Cell]:
        """Return every fit, in the order of the results."""
        axes = self.axes
        settings = [tuple(zip(axes.settings, names, strict=True)) for names in product(*axes.settings.values())]
        values = product(self.sources, self.targets, axes.spaces, axes.shots, axes.unlabeled, settings, axes.seeds)
        return [cell for cell in map(Cell._make, values) if cell.shots or cell.unlabeled]

    def split(self, target: str, shots: int, seed: int) -> Split:
        """Return the rows that the sweep uses, so that other methods can be given the same."""
        return self.targets[target].draw_split(shots, seed, self.axes.test_size)

    def get_settings(self, cell: Cell) -> dict[str, Any]:
        """Return the estimator's arguments, without the source and the seed."""
        settings = {setting: self.axes.settings[setting][name] for setting, name in cell.settings}
        return {"spaces": self.axes.spaces[cell.spaces], **settings}

    def prepare_fit(self, cell: Cell) -> tuple[MetaphorEstimator, dict[str, Any], Split]:
        """Return the cell's unfitted estimator, the arguments of its `fit`, and its split."""
        model = self.axes.estimator_class(self.sources[cell.source], random_state=cell.seed, **self.get_settings(cell))
        split = self.split(cell.target, cell.shots, cell.seed)
        arguments = {"X": split.X, "y": split.y} if cell.shots else {}
        return model, arguments | {"unlabeled": split.unlabeled if cell.unlabeled else None}, split


def _list_sources(name: str, entry: Any) -> list[Source]:
    sources = list(entry) if isinstance(entry, list | tuple) else [entry]
    if not (sources and all(isinstance(source, Source) for source in sources)):
        raise ValueError(f"The source {name!r} must be a jmeta.Source(X, y), or a list of them, not {entry!r:.60}.")
    return sources
