"""Human ratings in the number game."""

import csv
from pathlib import Path

import numpy as np

# For each set of examples, the mean rating of the numbers 1 to 100, with NaN for a number that was not rated.
type Ratings = dict[tuple[int, ...], np.ndarray]

STUDY_FILES = {"Tenenbaum 1999": "tenenbaum_1999.csv", "Bigelow & Piantadosi 2016": "bigelow_piantadosi_2016.csv"}


def read_studies(data: Path) -> dict[str, Ratings]:
    """Read the ratings of each study."""
    return {study: _read_ratings(data / "number-game" / name) for study, name in STUDY_FILES.items()}


def _read_ratings(path: Path) -> Ratings:
    ratings: Ratings = {}
    for row in csv.DictReader(path.read_text().splitlines()):
        examples = tuple(sorted(map(int, row["set"].split())))
        ratings.setdefault(examples, np.full(100, np.nan))[int(row["target"]) - 1] = float(row["mean_rating"])
    return ratings
