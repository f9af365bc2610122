"""Wine Quality (Cortez, Cerdeira, Almeida, Matos & Reis 2009): 11 chemical measurements, and tasters' median grade."""

from pathlib import Path

import pandas as pd

from experiments.data.types import LabeledRows

MIN_GOOD_GRADE = 6


def read_wine_table(data: Path, color: str) -> pd.DataFrame:
    """Read the "red" or "white" wines. The last column, `quality`, becomes whether the grade is good."""
    table = pd.read_csv(data / "wine" / f"winequality-{color}.csv", sep=";")
    table["quality"] = table["quality"].ge(MIN_GOOD_GRADE)
    return table


def read_distinct_wines(data: Path, color: str) -> LabeledRows:
    """Read the same as arrays, without the rows that the file repeats."""
    table = read_wine_table(data, color).drop_duplicates()
    return table.drop(columns="quality").to_numpy(), table["quality"].to_numpy()
