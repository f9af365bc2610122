"""Cross-language retrieval on Multi30k: rank English captions for German ones, after training on a few pairs."""

from collections.abc import Callable
from pathlib import Path

import cyclopts
import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import cosine_similarity

import jmeta
from experiments.data.words import generate_topics, read_captions

RIDGE_PENALTY = 3.0  # The best of 0.1, 0.3, 1 and 3 on the validation captions.

type Pairs = tuple[np.ndarray, np.ndarray]


def score_kernel_ridge(pairs: Pairs, test: Pairs) -> float:
    """Return precision at 1 when each side regresses from its character n-grams to one-hot pair indices."""

    def embed_texts(paired_texts: np.ndarray, texts: np.ndarray) -> np.ndarray:
        vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4), sublinear_tf=True)
        targets = np.eye(len(paired_texts)) - 1 / len(paired_texts)
        model = KernelRidge(alpha=RIDGE_PENALTY).fit(vectorizer.fit_transform(paired_texts), targets)
        return model.predict(vectorizer.transform(texts))

    indices = cosine_similarity(*map(embed_texts, pairs, test)).argmax(1)
    return float(np.mean(test[1][indices] == test[1]))


def generate_pairs(count: int, seed: int) -> Pairs:
    """Generate synthetic queries and their documents."""
    texts = generate_topics(count, seed).texts
    return texts["Synthetic"], texts["English"]


def main(data: Path | None = None, out: Path = Path("results"), draws: int = 3, quick: bool = False) -> None:
    """Print precision at 1 beside that of kernel ridge regression.

    Args:
        data: The directory that holds words/multi30k.
        out: The output directory.
        draws: The number of random sets of pairs that each figure averages.
        quick: Run briefly on synthetic languages, with no data.
    """
    network = jmeta.Retriever("matching", random_state=0)
    pair_counts = [100, 1000]
    if quick:
        train, test = generate_pairs(100, 0), generate_pairs(50, 1)
        network.set_params(steps=3)
        pair_counts = [60]
        draws = 1
    elif data is None:
        raise SystemExit("Give --data DIR, or --quick.")
    else:
        train, test = read_captions(data, "train"), read_captions(data, "test_2016_flickr")
    methods: dict[str, Callable[[Pairs, Pairs], float]] = {
        "Kernel ridge on character n-grams": score_kernel_ridge,
        "Matching network": lambda pairs, test: network.fit(*pairs).score(*test),
        "Dictionary metaphor": lambda pairs, test: jmeta.Retriever().fit(*pairs).score(*test),
    }
    orders = [np.random.default_rng(draw).permutation(len(train[0])) for draw in range(draws)]

    def measure_precision(method: Callable[[Pairs, Pairs], float], pair_count: int) -> str:
        scores = [method((train[0][order[:pair_count]], train[1][order[:pair_count]]), test) for order in orders]
        return f"{np.mean(scores):.3f} ({min(scores):.3f} to {max(scores):.3f})"

    rows = [["Precision at 1", *(f"{count:,} pairs" for count in pair_counts)], ["---"] * (1 + len(pair_counts))]
    rows += [[name, *(measure_precision(method, count) for count in pair_counts)] for name, method in methods.items()]
    report = "".join(f"| {' | '.join(row)} |\n" for row in rows) + (
        f"\nThe mean and range over {draws} draws of the pairs, with {len(test[0]):,} "
        f"{'synthetic' if quick else 'Multi30k'} queries and as many documents.\n"
    )
    print(report, end="")
    out.mkdir(parents=True, exist_ok=True)
    (out / "retrieval.md").write_text(report, encoding="utf-8")


if __name__ == "__main__":
    cyclopts.run(main)
