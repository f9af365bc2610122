"""`jmeta predict`."""

__lazy_modules__ = ["jmeta.cli.models", "polars"]

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import polars as pl
from cyclopts import Parameter

from jmeta.cli.execution import prefix_errors
from jmeta.cli.models import SavedModel, add_identifiers
from jmeta.cli.options import DecimalOption, EncoderOption
from jmeta.cli.outputs import validate_outputs, write_table

if TYPE_CHECKING:
    import numpy as np

DEFAULT_COVERAGE = 0.9
PROBABILITY_DECIMALS = 6


def run_predict(
    model: Path,
    new: Path,
    /,
    *,
    proba: bool = False,
    novelty: bool = False,
    interval: Annotated[list[float] | None, Parameter(consume_multiple=(0, 1), metavar="[COVERAGE]")] = None,
    decimal: DecimalOption = None,
    encoder: EncoderOption = None,
    out: Path | None = None,
    json: bool = False,
) -> None:
    """Predict new rows with a saved model.

    Args:
        model: The file that jmeta train --out wrote.
        new: A file or a directory, like the target. Columns are found by name, and others are ignored.
        proba: Add a column with each class's probability.
        novelty: Add a column that flags the rows unlike those that the model was fitted on.
        interval: For a number, add the bounds of a prediction interval. Its coverage is 0.9 unless one is given.
        decimal: The decimal mark, "." or ",", for a file in which 1.234 could be read both ways.
        encoder: The model's pretrained encoder, if it is a directory or has to be downloaded.
        out: Write to this file in place of standard output.
        json: Write a JSON list with one object for each row.
    """
    validate_outputs([out], [model, new])
    coverage = interval[-1] if interval else DEFAULT_COVERAGE
    if not 0 < coverage < 1:
        raise ValueError(f"--interval takes a coverage between 0 and 1, such as 0.9, not {coverage:g}.")
    saved = SavedModel(model, encoder)
    if proba and saved.classes_ is None:
        raise ValueError(f"--proba needs a model of classes, but {model} predicts a number. Try --interval.")
    if interval is not None and saved.classes_ is not None:
        raise ValueError(f"--interval needs a model of a number, but {model} predicts classes. Try --proba.")
    dataset = saved.read_rows(new, decimal)
    with prefix_errors(new):
        if proba:
            columns = _predict_probabilities(saved, dataset.rows)
        else:
            columns = _name_columns("prediction", saved.predict(dataset.rows))
    if interval is not None:
        bounds = saved.get_predictor("--interval").predict_interval(dataset.rows, coverage)
        columns |= _name_columns("low", bounds[..., 0]) | _name_columns("high", bounds[..., 1])
    if novelty:
        columns["novel"] = saved.get_predictor("--novelty").is_novel(dataset.rows)
    write_table(add_identifiers(pl.DataFrame(columns), dataset), out, json)


def _predict_probabilities(model: "SavedModel", rows: Any) -> dict[str, Any]:
    probabilities = model.predict_proba(rows)
    classes = model.classes_
    columns = {
        f"probability_{label}": column.round(PROBABILITY_DECIMALS)
        for label, column in zip(classes, probabilities.T, strict=True)
    }
    return _name_columns("prediction", classes[probabilities.argmax(1)]) | columns


def _name_columns(name: str, values: "np.ndarray") -> dict[str, Any]:
    """Several outputs are numbered from 1. Labels of mixed types become text, since a column has one type."""
    if values.ndim > 1:
        return {f"{name}_{number}": column for number, column in enumerate(values.T, 1)}
    return {name: list(map(str, values)) if values.dtype == object else values}
