"""An embedding model is replaced, and the old index is kept: python -m experiments.embeddings --data DIR"""

from pathlib import Path
from typing import NamedTuple

import cyclopts
import numpy as np
import polars as pl
from scipy.linalg import orthogonal_procrustes
from scipy.stats import ortho_group
from sklearn.linear_model import RidgeCV

import jmeta
from experiments.output import DEFAULT_OUT, require_data, write_table
from jmeta.arrays import normalize_rows

NEIGHBOR_COUNT = 10
RIDGE_PENALTIES = np.geomspace(1e-3, 1e3, 13)


class Upgrade(NamedTuple):
    """The same items under two models. The last `query_count` are queries, and the others are the old index."""

    name: str
    old: np.ndarray
    new: np.ndarray
    y: np.ndarray
    query_count: int

    def rotate(self) -> "Upgrade":
        """Return the new vectors in a random basis, like those of a model that shares no ancestor with the old."""
        basis = ortho_group.rvs(self.new.shape[1], random_state=0)
        return self._replace(name=f"{self.name}, rotated", new=self.new @ basis)


def main(*, data: Path | None = None, out: Path = DEFAULT_OUT, quick: bool = False) -> None:
    """Print recall at 10: the share of a query's neighbors under the old model that its mapped new vector finds.

    Args:
        data: The directory that holds words/.
        out: The output directory.
        quick: Use generated vectors.
    """
    if quick:
        cases = [(generate_upgrade(), 100)]
    else:
        data = require_data(data)
        cases = [(read_sentences(data), 100), (read_sentences(data), 500)]
        cases += [(upgrade.rotate(), pair_count) for upgrade, pair_count in cases]
        cases += [(generate_upgrade(row_count=7000, width=384, noise=0.6), 5000)]
    write_table("embeddings", "Recall at 10.", pl.DataFrame([compare_methods(*case) for case in cases]), out)


def compare_methods(upgrade: Upgrade, pair_count: int) -> dict[str, str | float]:
    """Return each method's recall when the first `pair_count` items of the index are embedded again."""
    name, old, new, y, query_count = upgrade
    index, queries, pairs = old[:-query_count], new[-query_count:], (new[:pair_count], old[:pair_count])
    model = jmeta.MetaphorClassifier(jmeta.Source(index, y[:-query_count]), random_state=0).fit(pairs=pairs)
    mapped = {
        "Procrustes": queries @ orthogonal_procrustes(*pairs)[0],
        "ridge": RidgeCV(RIDGE_PENALTIES).fit(*pairs).predict(queries),
        "jmeta": model.transform(queries),
    }
    recalls = {method: compute_recall(vectors, old[-query_count:], index) for method, vectors in mapped.items()}
    return {"data": name, "pairs": pair_count, **recalls}


def compute_recall(mapped: np.ndarray, expected: np.ndarray, index: np.ndarray) -> float:
    """Return the mean overlap between the nearest rows of `index`, by cosine, to `mapped` and to `expected`."""
    found, relevant = (np.argsort(-x @ normalize_rows(index).T)[:, :NEIGHBOR_COUNT] for x in (mapped, expected))
    return float((found[:, :, None] == relevant[:, None]).any(2).mean())


def read_sentences(data: Path) -> Upgrade:
    """Read SIB-200's English sentences under all-MiniLM-L6-v2 and a multilingual model, shuffled."""
    with np.load(data / "words" / "sib200_embeddings.npz") as file:
        order = np.random.default_rng(0).permutation(len(file["y"]))
        old, new = (file[key][order].astype(np.float32) for key in ("old", "new"))
        return Upgrade("SIB-200", old, new, file["y"][order], 300)


def generate_upgrade(row_count: int = 500, width: int = 64, noise: float = 0.2) -> Upgrade:
    """Generate unit vectors in three clusters, and a copy with `noise` and uneven gains in a random basis."""
    rng = np.random.default_rng(0)
    y = np.arange(row_count) % 3
    old = normalize_rows(rng.normal(size=(row_count, width)) + rng.normal(size=(3, width))[y] / 2)
    new = (old + noise * normalize_rows(rng.normal(size=old.shape))) * np.exp(noise * rng.normal(size=width))
    return Upgrade("generated", old, normalize_rows(new), y, row_count // 5).rotate()


if __name__ == "__main__":
    cyclopts.run(main)
