"""`jmeta suggest`."""

__lazy_modules__ = ["jmeta.cli.models", "jmeta.prediction.suggestion", "polars"]

from pathlib import Path

import polars as pl
from cyclopts.types import PositiveInt

from jmeta.cli.execution import prefix_errors
from jmeta.cli.models import SavedModel, add_identifiers
from jmeta.cli.options import DecimalOption, EncoderOption
from jmeta.cli.outputs import validate_outputs, write_table
from jmeta.prediction.suggestion import suggest_labels


def run_suggest(
    model: Path,
    new: Path,
    /,
    *,
    count: PositiveInt = 10,
    decimal: DecimalOption = None,
    encoder: EncoderOption = None,
    out: Path | None = None,
    json: bool = False,
) -> None:
    """List the rows that are most useful to label next, the best first. Rows are numbered from 1, below the header.

    Args:
        model: The file that jmeta train --out wrote.
        new: A file or a directory of unlabeled rows, like the target.
        count: How many rows to list.
        decimal: The decimal mark, "." or ",", for a file in which 1.234 could be read both ways.
        encoder: The model's pretrained encoder, if it is a directory or has to be downloaded.
        out: Write to this file in place of standard output.
        json: Write a JSON list in place of CSV.
    """
    validate_outputs([out], [model, new])
    saved = SavedModel(model, encoder)
    predictor = saved.get_predictor("jmeta suggest")
    dataset = saved.read_rows(new, decimal)
    with prefix_errors(new):
        indices = suggest_labels(predictor, dataset.rows, min(count, len(dataset.rows)))
    write_table(add_identifiers(pl.DataFrame({"row": indices + 1}), dataset.take_rows(indices)), out, json)
