"""Matching Networks on Omniglot: train on the background alphabets, then classify characters of the others."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import cyclopts
import jax
import jax.numpy as jnp
import numpy as np

from experiments.data.omniglot import DRAWING_COUNT, generate_characters, read_characters
from jmeta.arrays import normalize_rows
from jmeta.backend import with_jax_settings
from jmeta.matching import MatchingClassifier, Network

# Accuracy in % by (ways, shots), from Vinyals et al. (2016). They train on 1,200 characters, and here there are 964.
PUBLISHED_ACCURACIES = {(5, 1): 98.1, (5, 5): 98.9, (20, 1): 93.8, (20, 5): 98.5}
QUERIES_PER_CLASS = 5  # For each class of a test episode.

type Classify = Callable[[jax.Array, jax.Array, jax.Array, int], jax.Array]


@with_jax_settings
def classify_by_nearest_neighbor(support: jax.Array, labels: jax.Array, queries: jax.Array, ways: int) -> jax.Array:
    return labels[(normalize_rows(queries) @ normalize_rows(support).T).argmax(1)]


def classify_by_attention(
    network: Network, support: jax.Array, labels: jax.Array, queries: jax.Array, ways: int
) -> jax.Array:
    return network.create_matcher(support, labels, ways).classify_embeddings(queries).argmax(1)


def measure_accuracy(classify: Classify, features: np.ndarray, ways: int, shots: int, episodes: int) -> str:
    """Return the mean accuracy in % and its 95 % interval, on seeded episodes from (characters, drawings, d)."""
    rng = np.random.default_rng(0)
    characters = rng.random((episodes, len(features), 1)).argsort(1)[:, :ways]
    drawings = rng.random((episodes, ways, DRAWING_COUNT)).argsort(2)
    rows = DRAWING_COUNT * characters + drawings
    support = rows[..., :shots].reshape(episodes, -1)
    queries = rows[..., -QUERIES_PER_CLASS:].reshape(episodes, -1)
    table = jnp.asarray(features.reshape(-1, features.shape[-1]), jnp.float32)
    classes = np.arange(ways)

    def predict_episode(episode: tuple[jax.Array, jax.Array]) -> jax.Array:
        return classify(table[episode[0]], jnp.asarray(classes.repeat(shots)), table[episode[1]], ways)

    scores = 100 * (
        np.asarray(jax.lax.map(predict_episode, (support, queries))) == classes.repeat(QUERIES_PER_CLASS)
    ).mean(1)
    return f"{scores.mean():.2f} ± {1.96 * scores.std(ddof=1) / np.sqrt(episodes):.2f}"


def main(
    *,
    data: Path | None = None,
    out: Path = Path("results"),
    steps: int = 1_000,
    context_steps: int = 100,
    episodes: int = 2_000,
    seed: int = 0,
    quick: bool = False,
) -> None:
    """Train a matching network on Omniglot, and print its accuracy beside that of raw pixels and the paper's.

    Args:
        data: The directory that holds omniglot/omniglot28.npz.
        out: The output directory.
        steps: Episodes that train the encoder.
        context_steps: Episodes that then train the full context embeddings.
        episodes: Test episodes for each figure.
        seed: The seed of training.
        quick: Run briefly on generated characters, with no data.
    """
    tasks = list(PUBLISHED_ACCURACIES)
    if quick:
        background, evaluation = np.split(generate_characters(15), [5])
        steps = 15
        context_steps = 3
        episodes = 20
        tasks = tasks[:1]
    elif data is None:
        raise SystemExit("Give --data DIR, or --quick.")
    else:
        background, evaluation = read_characters(data, "background"), read_characters(data, "evaluation")

    model = MatchingClassifier(steps=steps, context_steps=context_steps, shots=1, quarter_turns=True, random_state=seed)
    cpu_start = time.process_time()
    wall_start = time.perf_counter()
    model.fit(np.concatenate(background), np.arange(len(background)).repeat(DRAWING_COUNT))
    cpu_seconds = time.process_time() - cpu_start
    wall_seconds = time.perf_counter() - wall_start

    # The encoder is shared, and is frozen while the context trains, so both variants use the same embeddings.
    network = model.matcher_.network
    embeddings = model.transform(np.concatenate(evaluation))
    methods: dict[str, tuple[Classify, np.ndarray]] = {
        "Nearest neighbour on pixels (cosine)": (classify_by_nearest_neighbor, evaluation),
        "Matching network": (partial(classify_by_attention, replace(network, context=None)), embeddings),
        "Matching network, full context": (partial(classify_by_attention, network), embeddings),
    }
    rows = [["Accuracy (%)", *(f"{ways}-way {shots}-shot" for ways, shots in tasks)], ["---"] * (1 + len(tasks))]
    for name, (classify, features) in methods.items():
        features = features.reshape(len(evaluation), DRAWING_COUNT, -1)
        rows.append([name, *(measure_accuracy(classify, features, *task, episodes) for task in tasks)])
    if not quick:
        rows.append(["Vinyals et al. (2016), on their own split", *map(str, PUBLISHED_ACCURACIES.values())])

    report = "".join(f"| {' | '.join(row)} |\n" for row in rows) + (
        f"\n{episodes} episodes a figure, from {len(evaluation)} unseen "
        f"{'generated' if quick else 'Omniglot'} characters, with 95 % intervals."
        f" Learnt temperature: 1/{network.inverse_temperature:.1f}.\n"
        f"Training on {len(background)} characters took {cpu_seconds / 60:.1f} min of CPU time "
        f"and {wall_seconds / 60:.1f} min of wall time (device: {jax.devices()[0].device_kind}).\n"
    )
    print(report, end="")
    out.mkdir(parents=True, exist_ok=True)
    (out / "omniglot_matching.md").write_text(report, encoding="utf-8")


if __name__ == "__main__":
    cyclopts.run(main)
