"""A user's own models and spaces. A file holds no code, so they are passed to `load` and identified by probes."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from jmeta.prediction.metaphor import FittedMetaphor
from jmeta.serialization.filled_table import FilledTableEncoder
from jmeta.source.models.user import UserModel
from jmeta.spaces.base import Space

PROBE_SCALES = (1.0, 0.1, 0.01, 0.0)  # Canonical standard deviations. A model may reject rows far from the mean.
PROBE_ROWS = 16  # For each scale.
PROBE_VALUES = 2**16  # For each scale, which limits the number of wide rows.
PROBE_TOLERANCE = 1e-3

type RowFunction = Callable[[np.ndarray], np.ndarray]


class Probe(NamedTuple):
    """Canonical rows, and the outputs of a user's model or space for them."""

    rows: np.ndarray
    outputs: np.ndarray

    def matches(self, function: RowFunction, tolerance: float = PROBE_TOLERANCE) -> bool:
        """Return whether `function` reproduces `outputs`."""
        outputs = _evaluate_safely(function, self.rows)
        if outputs is None or outputs.shape != self.outputs.shape:
            return False
        return np.allclose(outputs, self.outputs, tolerance, tolerance, equal_nan=True)


def create_probe(function: RowFunction, row_shape: tuple[int, ...]) -> Probe:
    """Evaluate `function` on Gaussian noise, which contains none of the user's data."""
    row_count = min(max(PROBE_VALUES // math.prod(row_shape), 1), PROBE_ROWS)
    noise = np.random.default_rng(0).standard_normal((len(PROBE_SCALES), row_count, *row_shape), np.float32)
    blocks = [scale * block for scale, block in zip(PROBE_SCALES, noise, strict=True)]
    accepted = [block for block in blocks if _evaluate_safely(function, block) is not None]
    rows = np.concatenate(accepted or blocks[-1:])
    with warnings.catch_warnings(action="ignore"):
        return Probe(rows, np.asarray(function(rows)))


def attach_space(metaphor: FittedMetaphor, probe: Probe, spaces: Sequence[Space]) -> FittedMetaphor:
    """Return `metaphor` with the one of `spaces` that has its name and matches `probe`.

    Raises:
        ValueError: If none does.
    """
    candidates = [replace(metaphor, user_space=space) for space in spaces if space.name == metaphor.space_name]
    for candidate in candidates:
        if probe.matches(candidate.map_rows):
            return candidate
    raise _build_error(f"your space {metaphor.space_name!r}", "spaces", bool(candidates))


def attach_model(metaphor: FittedMetaphor, probe: Probe, estimators: Sequence[Any]) -> FittedMetaphor:
    """Return `metaphor` with the one of `estimators` that matches `probe` as its source's first model.

    Raises:
        ValueError: If none does.
    """
    source = metaphor.source
    stored = cast("UserModel", source.models[0])
    for estimator in estimators:
        model = replace(stored, estimator=estimator)
        if probe.matches(model.predict):
            return replace(metaphor, source=replace(source, models=(_drop_unused_cells(model), *source.models[1:])))
    name = source.name or (metaphor.source_index or 0) + 1
    raise _build_error(f"your model of the source {name!r}", "model", bool(estimators))


def _drop_unused_cells(model: UserModel) -> UserModel:
    """Remove each cell of an ignored column that has no effect on the outputs, so that it is not saved again."""
    filled: Any = model.encoder
    if not isinstance(filled, FilledTableEncoder):
        return model
    probe = create_probe(model.predict, filled.encoder.shape)
    cells = filled.cells
    for name in filled.cells:
        remaining = {other: cell for other, cell in cells.items() if other != name}
        encoder: Any = filled._replace(cells=remaining)
        if probe.matches(replace(model, encoder=encoder).predict, tolerance=0):
            model = replace(model, encoder=encoder)
            cells = remaining
    return model


def _evaluate_safely(function: RowFunction, rows: np.ndarray) -> np.ndarray | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return np.asarray(function(rows))
    except Exception:  # It is the user's code, which may reject these rows in any way.
        return None


def _build_error(part: str, argument: str, was_passed: bool) -> ValueError:
    if was_passed:
        return ValueError(f"What was passed as {argument}= is not {part}: it gives other results on the stored probes.")
    return ValueError(f"This file needs {part}, which it does not hold. Pass it to jmeta.load as {argument}=.")
