"""Omniglot (Lake, Salakhutdinov & Tenenbaum 2015): 1,623 handwritten characters, each drawn by 20 people."""

import csv
from pathlib import Path

import numpy as np

DRAWING_COUNT = 20

# Synthetic characters, with lengths as fractions of the image's side.
VERTEX_COUNT = 5
VERTEX_RANGE = (0.15, 0.85)
VERTEX_NOISE = 0.03
SHIFT_NOISE = 0.06


def read_characters(data: Path, split: str) -> np.ndarray:
    """Read the "background" or "evaluation" alphabets, as (characters, drawings, 28, 28) with ink at 255."""
    with np.load(data / "omniglot" / "omniglot28.npz") as file:
        order = np.lexsort((file["drawer"], file["character"], file["alphabet"]))
        images = file["x"][order[file["split"][order] == split]]
    return images.reshape(-1, DRAWING_COUNT, *images.shape[1:])


def read_letters(data: Path, alphabet: str) -> dict[str, np.ndarray]:
    """Read the drawings of each "Latin", "Cyrillic" or "Greek" letter, with ink at 1. Letters are model-labelled."""
    with np.load(data / "omniglot" / "omniglot28.npz") as file:
        mask = file["alphabet"] == alphabet
        images = file["x"][mask] / np.float32(255)
        characters = file["character"][mask]
    rows = csv.DictReader((data / "omniglot" / "letters.csv").read_text(encoding="utf-8").splitlines())
    return {row["letter"]: images[characters == int(row["character"])] for row in rows if row["alphabet"] == alphabet}


def generate_characters(count: int, side: int = 12, seed: int = 0) -> np.ndarray:
    """Generate `count` random polylines, each in `DRAWING_COUNT` perturbed drawings of `side` × `side` pixels."""
    rng = np.random.default_rng(seed)
    vertices = rng.uniform(*VERTEX_RANGE, (count, 1, VERTEX_COUNT, 2))
    vertices = vertices + rng.normal(0, VERTEX_NOISE, (count, DRAWING_COUNT, VERTEX_COUNT, 2))
    vertices = vertices + rng.normal(0, SHIFT_NOISE, (count, DRAWING_COUNT, 1, 2))
    points = np.concatenate(np.linspace(vertices[:, :, :-1], vertices[:, :, 1:], side), axis=2)
    profiles = np.exp(-((side * points[..., None] - np.arange(side) - 0.5) ** 2))
    return 255 * np.tanh(np.einsum("cdph,cdpw->cdhw", profiles[..., 0, :], profiles[..., 1, :]))
