"""Matching Networks (Vinyals et al. 2016): a learned similarity that classifies new classes from a few rows."""

__lazy_modules__ = ["jmeta.matching.estimator"]  # Only the estimator needs scikit-learn.

from jmeta.matching.context import FullContextEmbedding
from jmeta.matching.encoders import ConvEncoder, EmbeddingBagEncoder, MLPEncoder
from jmeta.matching.episodes import ClassEpisodes, PairEpisodes
from jmeta.matching.estimator import MatchingClassifier
from jmeta.matching.network import Matcher, Network
from jmeta.matching.training import episode_loss, train_network

__all__ = [
    "ClassEpisodes",
    "ConvEncoder",
    "EmbeddingBagEncoder",
    "FullContextEmbedding",
    "MLPEncoder",
    "Matcher",
    "MatchingClassifier",
    "Network",
    "PairEpisodes",
    "episode_loss",
    "train_network",
]
