"""Synthetic exports of a table: other names, units, codes and columns, with the true column map."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

# (English name, German name) pairs that `name_columns` draws from.
GLOSSARY = (
    ("account balance", "Kontostand"),
    ("batch yield", "Ausbeute"),
    ("cholesterol", "Cholesterin"),
    ("contract type", "Vertragsart"),
    ("delivery delay", "Lieferverzug"),
    ("density", "Dichte"),
    ("education level", "Bildungsgrad"),
    ("flow rate", "Durchfluss"),
    ("heart rate", "Herzfrequenz"),
    ("household size", "Haushaltsgröße"),
    ("humidity", "Feuchtigkeit"),
    ("inlet pressure", "Eingangsdruck"),
    ("monthly income", "Monatseinkommen"),
    ("occupation", "Beruf"),
    ("outlet pressure", "Ausgangsdruck"),
    ("payment method", "Zahlungsart"),
    ("product group", "Produktgruppe"),
    ("region", "Gebiet"),
    ("risk score", "Risikowert"),
    ("temperature", "Temperatur"),
    ("total weight", "Gesamtgewicht"),
    ("visit count", "Besuche"),
    ("voltage", "Spannung"),
    ("wall thickness", "Wandstärke"),
)
# (unit in the exported name, gain, offset).
UNIT_CHANGES = (("°F", 1.8, 32.0), ("lb", 2.20462, 0.0), ("in", 1 / 2.54, 0.0), ("%", 100.0, 0.0), ("k", 1e-3, 0.0))
LEVEL_WORDS = ("amber", "birch", "cedar", "delta", "ember", "flint", "grove", "heath", "ivory", "jade", "kelp", "larch")
BOOLEAN_SPELLINGS = ((False, True), ("no", "yes"), ("N", "Y"), (0, 1), (1, 2))
NAME_STYLES = ("same", "restyled", "abbreviated", "translated", "absent")
MAX_CODE_COUNT = 8  # An integer column with at most this many values may be exported as categories.
MIN_CURVE_VALUE_COUNT = 20
MIN_COLUMN_COUNT = 3
ABSENT_SHARE = 0.12


class ExportTruth(NamedTuple):
    """The true map of an export.

    Attributes:
        columns: The original column of each exported column, or None for an extra column.
        conversions: The kind of conversion applied to each exported column that has an original.
    """

    columns: dict[str, str | None]
    conversions: dict[str, str]


def name_columns(frame: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Return `frame` with names from `GLOSSARY`, which are numbered once the glossary is exhausted."""
    words = [GLOSSARY[index][0] for index in rng.permutation(len(GLOSSARY))]
    cycles = [divmod(index, len(words)) for index in range(frame.shape[1])]
    names = [f"{words[index]} {cycle + 1}" if cycle else words[index] for cycle, index in cycles]
    return frame.set_axis([name.replace(" ", "_") for name in names], axis=1)


def export_table(
    frame: pd.DataFrame, rng: np.random.Generator, population_shift: float = 0.0
) -> tuple[pd.DataFrame, ExportTruth]:
    """Export `frame` as another system would.

    Args:
        frame: Feature columns only. `name_columns` gives names that can be abbreviated and translated.
        rng: The source of every random choice.
        population_shift: If positive, about half of the rows are kept, with log odds of this many times a
            standardized score of two random columns. Most names then stay recognizable.

    Returns:
        The exported table, which keeps the index of the rows of `frame`, and its true map.
    """
    if population_shift > 0:
        frame = _sample_population(frame, rng, population_shift)
        style_shares = rng.dirichlet([3, 3, 2, 0.5, 0.5])
    else:
        style_shares = rng.dirichlet([0.3, 0.3, 0.5, 0.5, 1.5])
    absent_count = min(rng.binomial(frame.shape[1], ABSENT_SHARE), max(frame.shape[1] - MIN_COLUMN_COUNT, 0))
    exported, truth = {}, ExportTruth({}, {})
    for index, original in enumerate(rng.permutation(frame.columns)[absent_count:].tolist()):
        style = rng.choice(NAME_STYLES, p=style_shares)
        values, conversion, unit = _convert_column(frame[original], rng, keeps_units=style == "same")
        name = _rename_column(original, style, index) + (f" ({unit})" if unit and style != "absent" else "")
        name = f"var{index}" if name in exported else name
        exported[name] = values
        truth.columns[name] = original
        truth.conversions[name] = conversion
    for index in range(rng.integers(4)):
        name = f"var{frame.shape[1] + index}"
        exported[name] = _generate_extra_column(frame, rng)
        truth.columns[name] = None
    table = pd.DataFrame(exported, index=frame.index)
    missing_shares = rng.choice([0, 0, 0.02, 0.15], table.shape[1])
    table = table.mask(rng.random(table.shape) < missing_shares)
    return table[rng.permutation(table.columns).tolist()], truth


def _compute_rank_score(column: pd.Series) -> np.ndarray:
    ranks = column.rank().fillna(len(column) / 2).to_numpy()
    return (ranks - ranks.mean()) / (ranks.std() or 1)


def _sample_population(frame: pd.DataFrame, rng: np.random.Generator, shift: float) -> pd.DataFrame:
    scores = [rng.choice([-1, 1]) * _compute_rank_score(frame[name]) for name in rng.choice(frame.columns, 2)]
    return frame[rng.logistic(size=len(frame)) < shift * np.sum(scores, axis=0) / np.sqrt(2)]


def _rename_column(name: str, style: str, index: int) -> str:
    words = name.split("_")
    if style == "same":
        return name
    if style == "restyled":
        return "".join(word.title() for word in words)
    if style == "abbreviated":
        shorten = (lambda word: word[:4]) if index % 2 else (lambda word: word[0] + re.sub("[aeiou]", "", word[1:]))
        return "_".join(map(shorten, words)).upper()
    english = " ".join(word for word in words if not word.isdigit())
    if style == "translated" and english in dict(GLOSSARY):
        return " ".join([dict(GLOSSARY)[english], *filter(str.isdigit, words)])
    return f"var{index}"


def _convert_column(column: pd.Series, rng: np.random.Generator, keeps_units: bool) -> tuple[pd.Series, str, str]:
    """Return the converted values, the kind of conversion and the unit to put in the name."""
    levels = sorted(column.dropna().unique())
    is_numeric = pd.api.types.is_numeric_dtype(column)
    if keeps_units or rng.random() < 0.25:
        return column, "unchanged", ""
    if not is_numeric or (len(levels) <= MAX_CODE_COUNT and (column.dropna() % 1 == 0).all() and rng.random() < 0.6):
        return column.map(dict(zip(levels, _recode_levels(len(levels), is_numeric, rng), strict=True))), "levels", ""
    kind = str(rng.choice(["unit", "gain", "affine", "curve"]))
    unit = ""
    if kind == "curve" and len(levels) >= MIN_CURVE_VALUE_COUNT and levels[0] >= 0:
        curves: list[Callable] = [np.sqrt, np.square, lambda values: np.log10(values + 1)]
        curves += [np.log, lambda values: 100 / values] if levels[0] > 0 else []
        values = curves[rng.integers(len(curves))](column.astype(float))
    elif kind == "unit":
        unit, gain, offset = UNIT_CHANGES[rng.integers(len(UNIT_CHANGES))]
        values = column * gain + offset
    elif kind == "affine":
        values = rng.choice([1, 1, 1, -1]) * (column - column.mean()) / (column.std() or 1) * 15 + 100
    else:
        kind = "gain"
        values = column * np.exp(rng.uniform(-4, 4))
    if rng.random() < 0.5 and values.std() > 0:
        values = values.round(2 - int(np.floor(np.log10(values.std()))))
    return values, kind, unit


def _recode_levels(count: int, is_numeric: bool, rng: np.random.Generator) -> list:
    keeps_order = rng.random() < (0.9 if is_numeric and count == 2 else 0.3)
    order = np.arange(count) if keeps_order else rng.permutation(count)
    if count == 2:
        spellings = BOOLEAN_SPELLINGS[rng.integers(len(BOOLEAN_SPELLINGS))]
        return [spellings[index] for index in order]
    if count <= len(LEVEL_WORDS) and rng.random() < 0.5:
        return [LEVEL_WORDS[index] for index in order]
    return (order * rng.choice([1, 1, 10]) + rng.integers(2)).tolist()


def _generate_extra_column(frame: pd.DataFrame, rng: np.random.Generator) -> np.ndarray:
    """Return a column that has no original. Half of them correlate with a column of `frame`."""
    latent = rng.normal(size=len(frame))
    if rng.random() < 0.5:
        latent = 0.8 * latent + 0.6 * _compute_rank_score(frame[rng.choice(frame.columns)])
    kind = rng.integers(3)
    if kind == 0:
        return np.array(LEVEL_WORDS)[np.digitize(latent, np.sort(rng.uniform(-1, 1, rng.integers(1, 5))))]
    return np.exp(latent).round(2) if kind == 1 else (50 + 10 * latent).round()
