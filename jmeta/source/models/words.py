"""A linear model of bags of words, whose prior gives similar weights to words with similar spelling."""

__lazy_modules__ = ["scipy.sparse", "scipy.special", "sklearn.feature_extraction.text"]

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.sparse import csr_array
from scipy.special import rel_entr
from sklearn.feature_extraction.text import TfidfVectorizer

from jmeta.arrays import TINY, Array, get_padded_size, pad_array
from jmeta.features.base import AffineScaler, FeatureTransform
from jmeta.inputs.texts import BagOfWordsEncoder
from jmeta.likelihoods import Classification, Likelihood
from jmeta.source.prototypes import Prototypes, fit_prototypes
from jmeta.source.statistics import MAX_SAMPLE_ROWS, MAX_SAMPLE_VALUES, SourceStatistics

NGRAM_RANGE = (4, 6)
RIDGE_PENALTY = 0.5
NGRAM_PSEUDOCOUNT = 0.02  # About what one occurrence of an n-gram adds to its weighted count.
FOLD_COUNT = 5
MIN_SCORE_SLOPE = 0.2  # Of held-out scores on labels. A tiny source's can be negative, and lead maps to wrong classes.
MIN_SAMPLE_ROWS = 64


class WordModel(NamedTuple):
    """A `DifferentiableModel` with a single linear head."""

    weights: Float[Array, "words outputs"]
    offset: Float[Array, "outputs"]
    inverse_temperature: Float[Array, "..."]
    likelihood: Likelihood

    def compute_scores(self, x: Float[Array, "n words"]) -> Float[Array, "n outputs"]:
        return x @ self.weights + self.offset

    def predict_heads(self, x: Float[Array, "n words"]) -> Float[Array, "1 n outputs"]:
        return self.likelihood.clip_scores(self.compute_scores(x))[None]

    def predict(self, x: Float[Array, "n words"]) -> Float[Array, "n outputs"]:
        return self.likelihood.predict(self.compute_scores(x), self.inverse_temperature)

    def compute_losses(self, x: Float[Array, "n words"], y: Float[Array, "n outputs"]) -> Float[Array, "n"]:
        return self.likelihood.compute_losses(self.compute_scores(x), y, self.inverse_temperature)


def fit_word_statistics(
    encoder: BagOfWordsEncoder, x: np.ndarray, y: np.ndarray, groups: np.ndarray, likelihood: Likelihood
) -> tuple[SourceStatistics, np.ndarray]:
    """Fit a `WordModel` and the prototypes of a text source.

    Args:
        encoder: The source's encoder.
        x: Shuffled, unpadded canonical rows.
        y: Their one-hot classes or standardized numbers.
        groups: Their one-hot classes, or bands of a numeric y.
        likelihood: The task's likelihood.

    Returns:
        The statistics, and each row's cross-validated scores.
    """
    words = encoder.lexicon.words
    word_ngrams = TfidfVectorizer(analyzer="char_wb", ngram_range=NGRAM_RANGE, lowercase=False).fit_transform(words)
    ngrams = csr_array(x[:, : len(words)]) @ word_ngrams
    held_out_scores = np.empty_like(y)
    for fold in range(min(FOLD_COUNT, len(y))):
        is_held_out = np.arange(len(y)) % FOLD_COUNT == fold
        weights, offset = _fit_ridge(ngrams[~is_held_out], y[~is_held_out], groups[~is_held_out], likelihood)
        held_out_scores[is_held_out] = ngrams[is_held_out] @ weights + offset

    weights, offset = _fit_ridge(ngrams, y, groups, likelihood)
    word_weights = pad_array((word_ngrams @ weights).astype(np.float32), x.shape[1])
    _, inverse_temperature = likelihood.calibrate(held_out_scores, y, np.ones(len(y), np.float32))
    model = WordModel(word_weights, offset.astype(np.float32), inverse_temperature, likelihood)
    prototypes = _fit_score_prototypes(model, held_out_scores, y, groups)
    size = min(get_padded_size(len(x), MIN_SAMPLE_ROWS), MAX_SAMPLE_ROWS, MAX_SAMPLE_VALUES // x.shape[1])
    statistics = SourceStatistics(model, prototypes, pad_array(x[:size], size), pad_array(groups[:size], size), None)
    return statistics, held_out_scores


def _fit_ridge(
    ngrams: csr_array, y: np.ndarray, groups: np.ndarray, likelihood: Likelihood
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights and offset of a ridge regression, solved in its dual form.

    An n-gram's prior variance is proportional to the KL divergence of its distribution over groups from their shares.
    """
    shares = groups.mean(0)
    counts = ngrams.T @ groups
    distributions = (counts + NGRAM_PSEUDOCOUNT * shares) / (counts.sum(1, keepdims=True) + NGRAM_PSEUDOCOUNT)
    divergences = rel_entr(distributions, shares).sum(1).clip(0)
    scale = np.sqrt(divergences / (ngrams.power(2).mean(0) @ divergences + TINY))
    mean = y.mean(0)
    targets = y - mean
    if isinstance(likelihood, Classification):
        # Translated texts have smaller scores than source texts, so unbalanced targets would favor the largest class.
        targets = targets / np.sqrt(mean * np.count_nonzero(mean) + TINY)
    features = csr_array(ngrams * scale)
    gram = (features @ features.T).toarray()
    gram += gram.mean() - gram.mean(0) - gram.mean(1)[:, None] + RIDGE_PENALTY * np.eye(len(y))
    weights = scale[:, None] * (features.T @ np.linalg.solve(gram, targets))
    return weights, mean - ngrams.mean(0) @ weights


def _fit_score_prototypes(
    model: WordModel, held_out_scores: np.ndarray, y: np.ndarray, groups: np.ndarray
) -> Prototypes:
    """Fit prototypes in score space, because two texts share too few words for a distance between bags.

    Held-out scores are distributed like those of new texts, which training scores are not.
    """
    centered = y - y.mean(0)
    slope = (centered * held_out_scores).sum() / ((centered**2).sum() + TINY)
    scores = held_out_scores + max(MIN_SCORE_SLOPE - slope, 0) * centered
    gain = (scores.var(0).sum() + TINY) ** -0.5
    zero, one = np.zeros(1, np.float32), np.ones(1, np.float32)
    metric = FeatureTransform(None, AffineScaler(zero, one), zero, gain, model.weights)
    return fit_prototypes(metric, (scores - model.offset) * gain, groups)
