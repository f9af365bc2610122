"""Tasks on mixed tables, whose target is a synthetic export: other column names, order, units and codes."""

import zlib
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from experiments.benchmark.splits import Split, sample_target_rows, split_in_half
from experiments.data.wine import read_wine_table

CLASS_RETENTION_RANGE = (0.6, 1)  # Each class keeps this share of its target rows, so that class shares differ.
NAME_PERIOD = 3  # Within one population, every third column keeps a recognizable name.
COLUMNS_PER_DROPPED = 8
MISSING_SHARE = 0.03
EXTRA_GAMMA_PARAMETERS = (2, 10)
EXTRA_LEVELS = ("n", "s", "e")

# One uniform number for each column selects its conversion: the first whose threshold it is below.
INTEGER_CODE_THRESHOLD = 0.5
LOGARITHM_THRESHOLD = 0.25
AFFINE_THRESHOLD = 0.4
GAIN_THRESHOLD = 0.75
MAX_DISCRETE_VALUE_COUNT = 20  # A column with no more distinct values gets no logarithm.
LOG10_GAIN_RANGE = (-1.5, 1.5)
OFFSET_STD = 30


def draw_export_split(name: str, data: Path, shots: int, seed: int) -> Split:
    """Use one half of tables/NAME.csv as the source, and export the other half."""
    table = pd.read_csv(data / "tables" / f"{name}.csv")
    rng = np.random.default_rng(seed)
    source_rows, target_rows = split_in_half(len(table), rng)
    classes, codes = np.unique(_get_labels(table), return_inverse=True)
    thresholds = rng.random(len(target_rows))
    retention = rng.uniform(*CLASS_RETENTION_RANGE, len(classes))
    target_rows = target_rows[thresholds < retention[codes[target_rows]]]
    return _build_split(table.iloc[source_rows], table, target_rows, NAME_PERIOD, shots, rng)


def draw_wines_split(data: Path, shots: int, seed: int) -> Split:
    """Use the red wines as the source, and export the white ones with every name recognizable."""
    red, white = (read_wine_table(data, color) for color in ("red", "white"))
    split = _build_split(red, white, np.arange(len(white)), 1, shots, np.random.default_rng(seed))
    return split._replace(has_population_shift=True)


def _build_split(
    source: pd.DataFrame,
    table: pd.DataFrame,
    target_rows: np.ndarray,
    name_period: int,
    shots: int,
    rng: np.random.Generator,
) -> Split:
    exported, retained_columns = _export_features(table, name_period)
    y = _get_labels(table)
    labeled_rows, test_rows = (target_rows[rows] for rows in sample_target_rows(y[target_rows], shots, rng))
    return Split(
        source_x=source.drop(columns=source.columns[-1]),
        source_y=_get_labels(source),
        labeled_x=exported.iloc[labeled_rows],
        labeled_y=y[labeled_rows],
        test_x=exported.iloc[test_rows],
        test_y=y[test_rows],
        original_test_x=table[retained_columns].iloc[test_rows],
    )


def _get_labels(table: pd.DataFrame) -> np.ndarray:
    return np.asarray(table[table.columns[-1]]).astype(str)


def _export_features(table: pd.DataFrame, name_period: int) -> tuple[pd.DataFrame, list[str]]:
    """Return the export of all but the label column, and the original names of the columns in it."""
    # The header is the seed, so that all draws of a task share one export.
    rng = np.random.default_rng(zlib.crc32(" ".join(table.columns).encode()))
    feature_names = table.columns[:-1]
    retained_columns = rng.permutation(feature_names).tolist()[len(feature_names) // COLUMNS_PER_DROPPED :]
    exported = pd.DataFrame(index=table.index)
    for index, name in enumerate(retained_columns):
        new_name = f"field_{index}" if index % name_period else name.replace("_", " ").upper() + " (new)"
        convert = _convert_numbers if is_numeric_dtype(table[name]) else _recode_levels
        exported[new_name] = convert(table[name], rng.random(), rng)
    exported["field_a"] = rng.gamma(*EXTRA_GAMMA_PARAMETERS, len(table))
    exported["field_b"] = rng.choice(EXTRA_LEVELS, len(table))
    exported = exported.where(rng.random(exported.shape) >= MISSING_SHARE)
    exported = exported.iloc[:, rng.permutation(exported.shape[1])]
    exported["record_id"] = [f"R-{number:05}" for number in rng.permutation(len(table))]
    return exported, retained_columns


def _recode_levels(column: pd.Series, selector: float, rng: np.random.Generator) -> pd.Series:
    levels = np.unique(column.dropna())
    numbers = pd.Series(rng.permutation(len(levels)), index=levels)
    return column.map(numbers + 1 if selector < INTEGER_CODE_THRESHOLD else "K" + numbers.astype(str))


def _convert_numbers(column: pd.Series, selector: float, rng: np.random.Generator) -> pd.Series:
    if selector >= GAIN_THRESHOLD:
        return column
    if selector < LOGARITHM_THRESHOLD and column.nunique() > MAX_DISCRETE_VALUE_COUNT and column.min() >= 0:
        return column.transform(np.log1p)
    gain = 10 ** rng.uniform(*LOG10_GAIN_RANGE)
    offset = rng.normal(0, OFFSET_STD)  # Drawn even if it is not used.
    return gain * column + offset if selector < AFFINE_THRESHOLD else gain * column
