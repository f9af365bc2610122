"""Users' rows, validated once and converted to canonical float32 arrays by one encoder for each kind of data."""

__lazy_modules__ = [
    "jmeta.inputs.images",
    "jmeta.inputs.pretrained",
    "jmeta.inputs.signals",
    "jmeta.inputs.tables",
    "jmeta.inputs.texts",
]

from typing import Any

from jmeta.inputs.base import InputEncoder
from jmeta.inputs.images import ImageEncoder
from jmeta.inputs.pretrained import PretrainedEncoder
from jmeta.inputs.rows import as_rows
from jmeta.inputs.signals import SignalEncoder
from jmeta.inputs.tables import TableEncoder
from jmeta.inputs.texts import BagOfWordsEncoder

__all__ = ["InputEncoder", "as_rows", "get_encoder_type", "learn_format"]

KINDS = ("table", "image", "text", "signals")


def get_encoder_type(rows: Any, kind: str | None = None) -> Any:
    """Return the encoder class for `rows`, a result of `as_rows`. `kind` tells signals from images."""
    if kind not in (None, *KINDS):
        raise ValueError(f"kind must be None or one of {KINDS}, not {kind!r}.")
    if kind == "signals":
        return SignalEncoder
    encoder_type = {1: BagOfWordsEncoder, 2: TableEncoder}.get(len(rows.shape), ImageEncoder)
    if kind not in (None, encoder_type.kind):  # type: ignore[attr-defined]
        raise ValueError(f"kind is {kind!r}, but rows of shape {rows.shape} are not of that kind.")
    return encoder_type


def learn_format(*parts: Any, kind: str | None = None, encoder: Any = None, **column_options: Any) -> InputEncoder:
    """Fit the encoder that suits `parts`.

    Args:
        *parts: Results of `as_rows` with the same columns or shape, such as the labeled and the unlabeled rows.
        kind: "signals" for `(n, time, channels)` windows. Other kinds are recognized by their shape.
        encoder: A pretrained model's hub name or directory, or a callable. `parts` are then raw rows.
        **column_options: The keyword arguments of `TableEncoder.fit`.
    """
    encoder_type = get_encoder_type(parts[0], kind) if encoder is None else PretrainedEncoder
    if encoder_type is TableEncoder:
        return TableEncoder.fit(*parts, **column_options)
    if any(len(column_options.get(option, ())) for option in ("keep_columns", "drop_columns")):
        raise ValueError(f"keep_columns and drop_columns need a table, but the rows are {encoder_type.kind} data.")
    sample = column_options.get("sample")
    options = {} if encoder is None else {"setting": encoder}
    return encoder_type.fit(*(parts if sample is None else [parts[0][sample]]), **options)
