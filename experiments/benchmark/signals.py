"""Tasks on windows of sensor signals."""

from pathlib import Path

import numpy as np

from experiments.benchmark.splits import MAX_TEST_ROWS, Split, build_array_split, sample_target_rows

SOURCE_SESSION = 0
CALIBRATION_SESSION = 1
SOURCE_SUBJECT_COUNT = 4


def draw_armband_split(data: Path, shots: int, seed: int) -> Split:
    """Use the person with the index `seed`: before the armband is rotated as the source, and after as the target.

    The labeled windows come from the first session after the rotation, and the test windows from the later ones.
    """
    with np.load(data / "signals" / "armband.npz") as file:
        mask = file["subject"] == np.unique(file["subject"])[seed]
        x, y, sessions = (file[key][mask] for key in ("x", "y", "session"))
    rng = np.random.default_rng(seed)
    test_rows = rng.permutation(np.flatnonzero(sessions > CALIBRATION_SESSION))[:MAX_TEST_ROWS]
    calibration_rows = np.flatnonzero(sessions == CALIBRATION_SESSION)
    labeled_rows = calibration_rows[sample_target_rows(y[calibration_rows], shots, rng)[0]]
    source_rows = np.flatnonzero(sessions == SOURCE_SESSION)
    return build_array_split((x, y), (x, y), source_rows, labeled_rows, test_rows)._replace(kind="signals")


def draw_arms_split(data: Path, shots: int, seed: int) -> Split:
    """Use the right arm of four random people as the source, and the left arm of the other four as the target."""
    with np.load(data / "signals" / "arms.npz") as file:
        (right_x, left_x), y, subjects = (file[key] for key in ("x", "y", "subject"))
    rng = np.random.default_rng(seed)
    source_subjects, target_subjects = np.split(rng.permutation(np.unique(subjects)), [SOURCE_SUBJECT_COUNT])
    source_rows = np.flatnonzero(np.isin(subjects, source_subjects))
    target_rows = np.flatnonzero(np.isin(subjects, target_subjects))
    labeled, test = sample_target_rows(y[target_rows], shots, rng)
    split = build_array_split((right_x, y), (left_x, y), source_rows, target_rows[labeled], target_rows[test])
    return split._replace(kind="signals")
