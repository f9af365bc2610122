"""`jmeta transform`."""

__lazy_modules__ = ["jmeta.cli.models", "jmeta.columns.sql", "narwhals", "numpy", "polars"]

from pathlib import Path
from typing import Annotated, Any

import narwhals as nw
import numpy as np
import polars as pl
from cyclopts import Parameter

from jmeta.atomic import open_atomic
from jmeta.cli.execution import logger, prefix_errors
from jmeta.cli.models import SavedModel
from jmeta.cli.options import DecimalOption, EncoderOption
from jmeta.cli.outputs import open_output, validate_outputs, write_table
from jmeta.columns.sql import build_select


def run_transform(
    model: Path,
    new: Path | None = None,
    /,
    *,
    sql: bool = False,
    table: Annotated[str | None, Parameter(metavar="NAME")] = None,
    dialect: Annotated[str, Parameter(metavar="NAME")] = "sqlite",
    decimal: DecimalOption = None,
    encoder: EncoderOption = None,
    out: Path | None = None,
    json: bool = False,
) -> None:
    """Write new rows in the source's columns, codes and units, in the order given.

    Args:
        model: The file that jmeta train --out wrote.
        new: A file or a directory, like the target. With --sql it is not read, and only gives the table's name.
        sql: Write a SELECT that computes the same in a database.
        table: The table that the SELECT reads. The default is the name of NEW without its suffix.
        dialect: The SQL dialect, such as postgres, mysql or duckdb.
        decimal: The decimal mark, "." or ",", for a file in which 1.234 could be read both ways.
        encoder: The model's pretrained encoder, if it is a directory or has to be downloaded.
        out: Write to this file in place of standard output. It may end in .parquet; images and signals need .npz.
        json: Write a JSON list with one object for each row.
    """
    validate_outputs([out], [model, new])
    if new is None and not (sql and table):
        raise ValueError("Give the file of new rows after the model, or give --sql and --table.")
    saved = SavedModel(model, encoder)
    predictor = saved.get_predictor("jmeta transform")
    top = predictor.metaphors[0]
    if sql or new is None:
        statement = build_select(top.params, predictor.encoder, top.source.encoder, table or new.stem, dialect)  # type: ignore[union-attr]
        with open_output(out) as stream:
            print(statement, file=stream)
        return

    suffix = out.suffix.lower() if out and not json else None
    if len(top.source.encoder.shape) > 1 and suffix != ".npz":
        raise ValueError("The source's rows are images or signals, which a table cannot hold. Give --out FILE.npz.")
    dataset = saved.read_rows(new, decimal)
    with prefix_errors(new):
        rows = predictor.transform(dataset.rows)
    if out is None or suffix not in (".npz", ".parquet"):
        write_table(_convert_to_polars(rows, top.source.encoder), out, json)
        return
    with open_atomic(out, "wb") as file:
        if suffix == ".parquet":
            _convert_to_polars(rows, top.source.encoder).write_parquet(file)
        elif (array := np.asarray(rows)).dtype.kind in "biuf":
            np.savez(file, X=array)
        else:
            raise ValueError("The source's rows hold text, which an npz file cannot. Give --out FILE.csv.")
    logger.info("Wrote %s", out)


def _convert_to_polars(rows: Any, source_encoder: Any) -> "pl.DataFrame":
    """Convert a result of `transform`, which is of the kind that the source was: any library's frame, or an array."""
    if isinstance(rows, pl.DataFrame):
        return rows
    if isinstance(rows, np.ndarray):
        columns = rows.reshape(len(rows), -1).T
        default_names = ["text"] if rows.ndim == 1 else [f"x{index}" for index in range(len(columns))]
        names = getattr(source_encoder, "titles", default_names)
        return pl.DataFrame(dict(zip(names, columns.tolist(), strict=True)), strict=False)
    cells = {  # Cell by cell, since converting a pandas frame as a whole needs PyArrow.
        str(column.name): [
            None if is_null else cell for cell, is_null in zip(column.to_list(), column.is_null(), strict=True)
        ]
        for column in nw.from_native(rows, eager_only=True).iter_columns()
    }
    return pl.DataFrame(cells, strict=False)
