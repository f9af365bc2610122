"""`jmeta retrieve`."""

__lazy_modules__ = ["jmeta.files", "jmeta.files.tables", "numpy", "polars"]

from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl
from cyclopts.types import PositiveInt

import jmeta
from jmeta.cli.execution import log_notices, logger, prefix_errors
from jmeta.cli.options import EncoderOption
from jmeta.cli.outputs import validate_outputs, write_table
from jmeta.files import as_texts, read_rows
from jmeta.files.tables import TABLE_SUFFIXES

SCORE_DECIMALS = 4


def run_retrieve(
    queries: Path,
    documents: Path,
    /,
    *,
    pairs: tuple[Path, Path] | None = None,
    model: Path | None = None,
    encoder: EncoderOption = None,
    method: Literal["dictionary", "matching"] = "dictionary",
    top: PositiveInt = 5,
    save: Path | None = None,
    out: Path | None = None,
    json: bool = False,
) -> None:
    """Rank documents in one language for queries in another.

    Args:
        queries: A UTF-8 file with one text on each line, or a table with a header and a column of texts.
        documents: A file of the same kind, in the other language.
        pairs: Two such files to learn from: words or sentences in the queries' language, and their translations.
        model: A file that --save wrote, in place of --pairs.
        encoder: A pretrained multilingual encoder, in place of --pairs: a model's hub name, or a directory.
        method: What to learn from the pairs.
        top: How many documents to list for each query.
        save: Write the fitted retriever to this file.
        out: Write to this file in place of standard output.
        json: Write a JSON list in place of CSV.
    """
    if bool(pairs) == bool(model or encoder):
        raise ValueError(
            "Give either --pairs and two files of translations, or --model and a saved retriever, or --encoder."
        )
    validate_outputs([save, out], [queries, documents, model, *(pairs or ())])
    query_texts, document_texts = _read_texts(queries), _read_texts(documents)
    if pairs:
        sides = list(map(_read_texts, pairs))
        with prefix_errors(*pairs):
            retriever = jmeta.Retriever(method, random_state=0).fit(*sides)
    elif model is None:
        retriever = jmeta.Retriever(encoder=encoder).fit()
    elif not isinstance(retriever := jmeta.load(model, encoder=encoder), jmeta.Retriever):
        raise ValueError(f"{model} holds a model, but no retriever. Use it with jmeta predict.")
    if save:
        retriever.save(save)
        logger.info("Wrote %s", save)
    indices, scores = retriever.rank(query_texts, document_texts, top)
    rows, ranks = np.indices(indices.shape).reshape(2, -1)
    columns = {
        "query": rows + 1,
        "rank": ranks + 1,
        "document": indices.ravel() + 1,
        "score": scores.ravel().astype(float).round(SCORE_DECIMALS),
        "text": [document_texts[index] for index in indices.flat],
    }
    write_table(pl.DataFrame(columns), out, json)


def _read_texts(path: Path) -> list[str]:
    """A blank line is kept, so that the lines of two files stay aligned."""
    if path.suffix.lower() in set(TABLE_SUFFIXES) - {".txt"}:
        dataset = as_texts(read_rows(path), path)
        log_notices(dataset.notices)
        return np.asarray(dataset.rows).tolist()
    try:
        content = path.read_text(encoding="utf-8-sig").rstrip("\n")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text. Save it in that encoding.") from error
    if not content:
        raise ValueError(f"{path} is empty.")
    return content.split("\n")
