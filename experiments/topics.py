"""Cross-language topic classification on SIB-200: an English source, and a few labeled target sentences."""

from collections import defaultdict
from pathlib import Path

import cyclopts
import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import Pipeline, make_pipeline

import jmeta
from experiments.data.words import Corpus, generate_topics, read_topics, read_word_list
from jmeta.text.tokens import tokenize_text

SHOTS = 3
RIDGE_PENALTY = 0.3

type Pairs = tuple[np.ndarray, np.ndarray]


def fit_ngram_ridge(texts: np.ndarray, topics: np.ndarray) -> Pipeline:
    """Fit the baselines' classifier: ridge regression on TF-IDF of character n-grams."""
    vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), sublinear_tf=True)
    return make_pipeline(vectorizer, RidgeClassifier(alpha=RIDGE_PENALTY)).fit(texts, topics)


def translate_by_lookup(texts: np.ndarray, pairs: Pairs) -> list[str]:
    """Replace each word by the one with the highest Dice coefficient over `pairs`. Unknown words are kept."""
    target, source = (TfidfVectorizer(analyzer=tokenize_text, binary=True, use_idf=False, norm=None) for _ in pairs)
    target_counts = target.fit_transform(pairs[0])
    source_counts = source.fit_transform(pairs[1])
    dice = (target_counts.T @ source_counts).tocoo()
    dice.data /= target_counts.sum(0).A1[dice.row] + source_counts.sum(0).A1[dice.col]
    translations = source.get_feature_names_out()[dice.argmax(1).A1]
    dictionary = dict(zip(target.get_feature_names_out(), translations, strict=True))
    return [" ".join(dictionary.get(word, word) for word in tokenize_text(text)) for text in texts]


def measure_accuracies(
    source: jmeta.Source, baseline: Pipeline, language: str, pairs: Pairs, dev: Corpus, test: Corpus, draws: int
) -> dict[str, list[float]]:
    """Return each method's accuracies. Labeled sentences come from `dev`, whose translations the source lacks."""
    test_data = (test.texts[language], test.topics)
    model = jmeta.MetaphorClassifier(source, random_state=0)
    accuracies = defaultdict(list)
    for draw in range(draws):
        order = np.random.default_rng(draw).permutation(len(dev.topics))
        indices = np.concatenate([order[dev.topics[order] == topic][:SHOTS] for topic in np.unique(dev.topics)])
        labeled = (dev.texts[language][indices], dev.topics[indices])
        accuracies["Target only"].append(fit_ngram_ridge(*labeled).score(*test_data))
        accuracies["jmeta, labels and spelling"].append(model.fit(*labeled).score(*test_data))
        accuracies["jmeta, labels and pairs"].append(model.fit(*labeled, pairs=pairs).score(*test_data))
    return {
        "Target only": accuracies.pop("Target only"),
        "Look-up": [baseline.score(translate_by_lookup(test.texts[language], pairs), test.topics)],
        "jmeta, pairs alone": [model.fit(pairs=pairs).score(*test_data)],
        **accuracies,
    }


def measure_source_accuracy(source: jmeta.Source, texts: np.ndarray, topics: np.ndarray) -> float:
    """Return the accuracy of the source's own model on texts in its own language."""
    model = source.of_classes.get_model()
    probabilities = model.models[0].predict(model.encoder.encode(texts))
    return float(np.mean(model.labels.decode(probabilities) == topics))


def format_accuracies(accuracies: list[float]) -> str:
    """Return the mean, with the standard deviation if there are several values."""
    if len(accuracies) == 1:
        return f"{accuracies[0]:.3f}"
    return f"{np.mean(accuracies):.3f} ± {np.std(accuracies, ddof=1):.3f}"


def main(data: Path | None = None, out: Path = Path("results"), draws: int = 10, quick: bool = False) -> None:
    """Print the accuracy in each language, beside dictionary look-up, the target alone, and English on English.

    Args:
        data: The directory that holds words/sib200 and words/xling.
        out: The output directory.
        draws: The number of random sets of labeled sentences that each figure averages.
        quick: Run briefly on synthetic languages, with no data.
    """
    if quick:
        train, dev, test = (generate_topics(count, seed) for seed, count in enumerate([120, 40, 60]))
        draws = 1
    elif data is None:
        raise SystemExit("Give --data DIR, or --quick.")
    else:
        train, dev, test = (read_topics(data, split) for split in ("train", "dev", "test"))
    pairs = {name: (texts, dev.texts["English"]) for name, texts in dev.texts.items() if name != "English"}
    if data and not quick:
        pairs["German"] = read_word_list(data)
    source = jmeta.Source(train.texts["English"], train.topics)
    baseline = fit_ngram_ridge(train.texts["English"], train.topics)
    columns = [measure_accuracies(source, baseline, name, pairs[name], dev, test, draws) for name in pairs]

    rows = [["Accuracy", *(f"{name}, {len(pairs[name][0]):,} pairs" for name in pairs)], ["---"] * (1 + len(pairs))]
    rows += [[method, *(format_accuracies(column[method]) for column in columns)] for method in columns[0]]
    english = (test.texts["English"], test.topics)
    report = "".join(f"| {' | '.join(row)} |\n" for row in rows) + (
        f"\nEnglish on English: {baseline.score(*english):.3f} for the baselines' classifier, "
        f"{measure_source_accuracy(source, *english):.3f} for jmeta's.\n"
        f"{len(test.topics)} {'synthetic' if quick else 'SIB-200'} test sentences. The mean and standard deviation "
        f"over {draws} draws of {SHOTS} labelled sentences a topic.\n"
    )
    print(report, end="")
    out.mkdir(parents=True, exist_ok=True)
    (out / "topics.md").write_text(report, encoding="utf-8")


if __name__ == "__main__":
    cyclopts.run(main)
