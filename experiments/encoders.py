"""A pretrained encoder under jmeta and under logistic regression: python -m experiments.encoders --data DIR"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cyclopts
import numpy as np
import polars as pl
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.linear_model import LogisticRegression

import jmeta
from experiments.data.digits import normalize_images, read_semeion, read_usps
from experiments.data.words import generate_topics, read_topics
from experiments.output import DEFAULT_OUT, require_data, write_table
from jmeta.inputs import as_rows

SHOT_COUNTS = (0, 1, 3, 10)
PENALTIES = (1.0, 0.1)  # scikit-learn's default, and a weaker one.
SOURCE_IMAGES_PER_CLASS = 15
TARGET_IMAGES_PER_CLASS = 10  # To draw the labeled images from, and again to test on.


class LabeledSet(NamedTuple):
    """Raw rows and their labels."""

    rows: np.ndarray
    y: np.ndarray

    def take_per_class(self, count: int, seed: int, start: int = 0) -> "LabeledSet":
        """Return at most `count` rows of each class, from position `start` of a shuffle."""
        order = np.random.default_rng(seed).permutation(len(self.y))
        indices = np.concatenate([order[self.y[order] == label][start : start + count] for label in np.unique(self.y)])
        return LabeledSet(self.rows[indices], self.y[indices])


def main(
    *,
    data: Path | None = None,
    out: Path = DEFAULT_OUT,
    quick: bool = False,
    draws: int = 5,
    text_encoder: str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    image_encoder: str = "facebook/dinov2-small",
) -> None:
    """Print accuracies. Logistic regression learns from the source and the labeled target rows together.

    Args:
        data: The directory that holds words/sib200/ and digits/.
        out: The output directory.
        quick: Use generated texts and hashed character n-grams, with no download.
        draws: The number of choices of the labeled rows that each figure averages.
        text_encoder: A hub name or a directory. It needs the embeddings extra.
        image_encoder: The same for the images.
    """
    if quick:
        source, pool, test = (LabeledSet(part.texts["English"], part.topics) for part in _generate_corpora())
        records = [*compare_methods("generated", hash_ngrams, source, pool, test, draws=1, shot_counts=(0, 3))]
    else:
        data = require_data(data)
        records = [*compare_languages(data, text_encoder, draws)]
        records += compare_methods("USPS to Semeion", image_encoder, *load_images(data), draws)
    write_table("encoders", f"Accuracy, as a mean of {1 if quick else draws} draw(s).", pl.DataFrame(records), out)


def hash_ngrams(texts: list[str]) -> np.ndarray:
    """Return a hashed bag of character n-grams for each text: an encoder that needs no model."""
    return HashingVectorizer(analyzer="char_wb", ngram_range=(3, 4), n_features=64).transform(texts).toarray()


def load_images(data: Path) -> tuple[LabeledSet, LabeledSet, LabeledSet]:
    """Return USPS digits for the source, and Semeion digits to label and to test on."""
    source, target = (LabeledSet(*normalize_images(read(data))) for read in (read_usps, read_semeion))
    pool, test = (target.take_per_class(TARGET_IMAGES_PER_CLASS, 0, start) for start in (0, TARGET_IMAGES_PER_CLASS))
    return source.take_per_class(SOURCE_IMAGES_PER_CLASS, 0), pool, test


def compare_languages(data: Path, encoder: Any, draws: int) -> Iterator[dict[str, Any]]:
    """Compare the methods from SIB-200's English training sentences to each other language."""
    train, dev, test = (read_topics(data, split) for split in ("train", "dev", "test"))
    source = LabeledSet(train.texts["English"], train.topics)
    for language in ("German", "Spanish", "Russian"):
        parts = (LabeledSet(corpus.texts[language], corpus.topics) for corpus in (dev, test))
        yield from compare_methods(language, encoder, source, *parts, draws)  # type: ignore[call-arg, arg-type]


def compare_methods(
    name: str,
    encoder: Any,
    source: LabeledSet,
    pool: LabeledSet,
    test: LabeledSet,
    draws: int,
    shot_counts: tuple[int, ...] = SHOT_COUNTS,
) -> Iterator[dict[str, Any]]:
    """Yield mean accuracies on `test` for each shot count. With no labels, jmeta gets `pool` as unlabeled rows."""
    fitted = jmeta.Source(*source, encoder=encoder)

    def embed_rows(rows: np.ndarray) -> np.ndarray:
        return fitted.data.encoder.model.embed(as_rows(rows, raw=True))  # type: ignore[attr-defined]

    def score_draw(labeled: LabeledSet) -> list[float]:
        model = jmeta.MetaphorClassifier(fitted, random_state=0)
        model.fit(*labeled) if len(labeled.y) else model.fit(unlabeled=pool.rows)
        x = np.concatenate([embed_rows(part.rows) for part in (source, labeled) if len(part.y)])
        baselines = (LogisticRegression(alpha=alpha).fit(x, [*source.y, *labeled.y]) for alpha in PENALTIES)
        return [*(baseline.score(embed_rows(test.rows), test.y) for baseline in baselines), model.score(*test)]

    methods = [*(f"logistic regression, alpha {alpha:g}" for alpha in PENALTIES), "jmeta"]
    for shot_count in shot_counts:
        scores = [score_draw(pool.take_per_class(shot_count, seed)) for seed in range(draws if shot_count else 1)]
        yield {"target": name, "labels a class": shot_count} | dict(zip(methods, np.mean(scores, 0), strict=True))


def _generate_corpora() -> Iterator[Any]:
    return (generate_topics(count, seed) for seed, count in enumerate((120, 30, 60)))


if __name__ == "__main__":
    cyclopts.run(main)
