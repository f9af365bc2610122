"""CSV output that is safe to open in a spreadsheet."""

import os
from typing import IO

import polars as pl
import polars.selectors as cs

from jmeta.atomic import PathLike, open_atomic

# A spreadsheet in another locale splits at ";" or a tab, and then ignores quotes that began earlier.
_FORMULA_START = r'(^|[;\t\r\n])([\s"]*[-+=@＝＋－＠])'


def write_csv(frame: pl.DataFrame, stream: IO[str] | PathLike) -> None:
    """Write `frame`, with an apostrophe before any text or column name that could start a formula.

    Args:
        frame: The table.
        stream: An open text stream, or a path, which is replaced atomically.
    """
    if isinstance(stream, str | os.PathLike):
        with open_atomic(stream, "w") as file:
            write_csv(frame, file)
        return
    text = (cs.string() | cs.categorical() | cs.enum()).cast(pl.String)
    is_number = text.cast(pl.Float64, strict=False).is_finite()
    escaped = pl.when(is_number).then(text).otherwise(text.str.replace_all(_FORMULA_START, "${1}'${2}"))
    for part in (pl.DataFrame([frame.columns], orient="row"), frame):
        for block in part.with_columns(escaped).iter_slices():
            stream.write(block.write_csv(include_header=False))
