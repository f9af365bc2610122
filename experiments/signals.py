"""A turned armband, and a motion sensor on the other arm: python -m experiments.signals --data DIR"""

from pathlib import Path

import cyclopts
import numpy as np
import polars as pl
from sklearn.preprocessing import scale
from sklearn.svm import SVC

import jmeta
from experiments.data import signals

SHOTS = (0, 1, 3, 10)
PEER_BAND_COUNT = 4
PEER_PENALTY = 10
PEER_TARGET_WEIGHT = 10


def main(*, data: Path | None = None, quick: bool = False) -> None:
    """Print the test error in percent, beside that of an SVM on time, frequency and correlation features.

    Args:
        data: The directory that holds signals/.
        quick: Use generated signals, and at most one labeled window for each class.
    """
    if quick:
        shifts = list(signals.generate_shifts())
    elif data is not None:
        shifts = [*signals.load_armbands(data), *signals.load_arms(data)]
    else:
        raise SystemExit("Give --data DIR, or --quick.")
    table = pl.DataFrame([row for shift in shifts for row in compare_methods(shift, SHOTS[:2] if quick else SHOTS)])
    summary = table.group_by("data", "shots", maintain_order=True)
    with pl.Config(tbl_formatting="MARKDOWN", tbl_rows=-1, tbl_cols=-1, float_precision=1, fmt_str_lengths=80):
        print(summary.agg(pl.exclude("map").mean(), pl.col("map").first().alias("first map")))


def compare_methods(shift: signals.Shift, shot_counts: tuple[int, ...]) -> list[dict[str, str | float | None]]:
    """Return the errors at each number of labeled windows for each class. Both methods see the test windows."""
    source = jmeta.Source(*shift.source, kind="signals")
    order = np.random.default_rng(0).permutation(len(shift.calibration.y))
    x, y = shift.calibration.x[order], shift.calibration.y[order]
    source_features = scale(compute_peer_features(shift.source.x))
    features, test_features = np.split(scale(compute_peer_features(np.concatenate([x, shift.test.x]))), [len(x)])

    def compute_error(predicted: np.ndarray) -> float:
        return 100 * float(np.mean(predicted != shift.test.y))

    results: list[dict[str, str | float | None]] = []
    for shots in shot_counts:
        rows = np.concatenate([np.flatnonzero(y == label)[:shots] for label in np.unique(y)])
        labeled_x, labels = (x[rows], y[rows]) if shots else (None, None)
        model = jmeta.MetaphorClassifier(source, random_state=0).fit(labeled_x, labels, shift.test.x)
        weights = np.append(np.ones(len(source_features)), np.full(len(rows), PEER_TARGET_WEIGHT))
        pooled = SVC(C=PEER_PENALTY).fit(
            np.vstack([source_features, features[rows]]), np.append(shift.source.y, y[rows]), weights
        )
        target_only = SVC(C=PEER_PENALTY).fit(features[rows], y[rows]) if shots else None
        results.append({
            "data": shift.name,
            "shots": shots,
            "jmeta": compute_error(model.predict(shift.test.x)),
            "SVM, pooled": compute_error(pooled.predict(test_features)),
            "SVM, target only": None if target_only is None else compute_error(target_only.predict(test_features)),
            "map": model.explain().summary,
        })  # fmt: skip
    return results


def compute_peer_features(windows: np.ndarray) -> np.ndarray:
    """Return each channel's mean, log amplitude, log slope and log band amplitudes, and the channels' correlations."""
    windows = windows.astype(float)
    centered = windows - windows.mean(1, keepdims=True)
    bands = np.array_split(np.abs(np.fft.rfft(centered, axis=1))[:, 1:], PEER_BAND_COUNT, axis=1)
    amplitudes = [centered.std(1), np.abs(np.diff(centered, axis=1)).mean(1), *(band.mean(1) for band in bands)]
    standardized = centered / (centered.std(1, keepdims=True) + 1e-3)
    correlations = (standardized.mT @ standardized)[:, *np.triu_indices(windows.shape[2], 1)]
    return np.hstack([windows.mean(1), np.log(np.hstack(amplitudes) + 1e-3), correlations])


if __name__ == "__main__":
    cyclopts.run(main)
