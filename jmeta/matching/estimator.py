"""The scikit-learn estimator for matching networks."""

import copy
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils import check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted

from jmeta.arrays import normalize_rows
from jmeta.atomic import PathLike
from jmeta.backend import with_jax_settings
from jmeta.features.aggregation import average_neighbors
from jmeta.inputs import learn_format
from jmeta.inputs.base import InputEncoder
from jmeta.inputs.labels import UNLABELED, encode_labels
from jmeta.inputs.names import ColumnsMixin
from jmeta.inputs.rows import as_rows
from jmeta.inputs.texts import HashedNgramEncoder
from jmeta.matching.context import FullContextEmbedding
from jmeta.matching.encoders import ENCODER_TYPES
from jmeta.matching.episodes import ClassEpisodes
from jmeta.matching.network import Matcher, Network, apply_in_batches
from jmeta.matching.training import DEFAULT_LEARNING_RATE, train_network
from jmeta.serialization import save_record
from jmeta.source.models.adapted import Learner

MAX_CONTEXT_WAYS = 20  # The context depends on the support set's size, so it trains on sets of a typical size.
MAX_SEED = 2**31 - 1


class MatchingClassifier(ColumnsMixin, ClassifierMixin, TransformerMixin, BaseEstimator):
    """A matching network (Vinyals et al. 2016) for images, tables or texts.

    `fit` learns a similarity between rows. `adapt` then classifies among new classes from a few rows, with no training.

    Args:
        steps: The number of episodes that train the encoders.
        ways: The number of classes in an episode, or all if there are fewer.
        shots: Support rows, and queries, for each class of an episode. By default there are about 64 over all classes.
        embedding_size: The length of an embedding.
        shared: Whether one encoder serves both the support set and the queries.
        context_steps: The number of further episodes that train full context embeddings. With 0 there are none.
        quarter_turns: Whether each 90° rotation of a class of square images is a new class. That is wrong for 6 and 9.
        learning_rate: The peak of the schedule.
        progress: Whether to show a progress bar on standard error.
        random_state: As in scikit-learn.

    Attributes:
        classes_: The labels of the support set.
        matcher_: The network and its support set, as one pytree.
        format_: The input encoder, which converts the user's rows to the canonical rows that `matcher_` takes.
        loss_curve_: The loss of each episode.

    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = MatchingClassifier(steps=50, progress=False, random_state=0).fit(X, y)
    >>> model.adapt(X[[0, 100]], ["small", "large"]).predict(X[[1, 101]]).tolist()
    ['small', 'large']
    """

    def __init__(
        self,
        *,
        steps: int = 300,
        ways: int = 64,
        shots: int | None = None,
        embedding_size: int = 128,
        shared: bool = True,
        context_steps: int = 0,
        quarter_turns: bool = False,
        learning_rate: float = DEFAULT_LEARNING_RATE,
        progress: bool = True,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.steps = steps
        self.ways = ways
        self.shots = shots
        self.embedding_size = embedding_size
        self.shared = shared
        self.context_steps = context_steps
        self.quarter_turns = quarter_turns
        self.learning_rate = learning_rate
        self.progress = progress
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Train on episodes drawn from the rows `X` with labels `y`, and keep them all as the support set."""
        self._check_settings()
        rows = as_rows(X)
        classes, codes = _encode_support_labels(y, len(rows))
        if len(classes) < 2:
            raise ValueError("y has only 1 class, and a matching network learns from the differences between classes.")
        input_encoder = HashedNgramEncoder.fit(rows) if len(rows.shape) == 1 else learn_format(rows)
        network, self.loss_curve_ = self._train_network(input_encoder.kind, input_encoder.encode(rows), codes)
        self.format_: InputEncoder = input_encoder
        return self._set_support(network, rows, classes, codes)

    def adapt(self, X: Any, y: Any) -> Self:
        """Return a fitted copy whose support set is the rows `X` with labels `y`. Nothing is trained."""
        check_is_fitted(self)
        rows = as_rows(X)
        return copy.copy(self)._set_support(self.matcher_.network, rows, *_encode_support_labels(y, len(rows)))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the log probability of each class in `classes_`, for each row of `X`."""
        check_is_fitted(self)
        return apply_in_batches(Matcher.log_proba, self.matcher_, as_rows(X), self.format_.encode)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each class in `classes_`, for each row of `X`."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable label for each row of `X`."""
        codes = self.predict_log_proba(X).argmax(1)
        return self.classes_[codes]

    def transform(self, X: Any) -> np.ndarray:
        """Return the query embedding of each row of `X`: a unit vector that does not depend on the support set."""
        check_is_fitted(self)
        return apply_in_batches(Network.embed_queries, self.matcher_.network, as_rows(X), self.format_.encode)

    def provide_classifier(self, encoder: InputEncoder) -> tuple[InputEncoder, Learner] | None:
        """Implement `DifferentiableProvider`, with means of the source's embeddings as the support set."""
        check_is_fitted(self)
        if isinstance(self.format_, HashedNgramEncoder):  # The dictionary space maps to words, not to n-gram buckets.
            return None
        return self.format_, partial(fit_source_matcher, self.matcher_.network)

    def save(self, path: PathLike) -> None:
        """Write a model file to `path`, which `jmeta.load` reads."""
        check_is_fitted(self)
        seed = self.random_state if isinstance(self.random_state, Integral) else None
        settings = self.get_params() | {"random_state": seed}
        record = SavedMatchingClassifier(settings, self.format_, self.matcher_, self.classes_, self.loss_curve_)
        save_record(path, record)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _check_settings(self) -> None:
        for name, minimum in {"steps": 0, "context_steps": 0, "ways": 2, "embedding_size": 2}.items():
            check_scalar(getattr(self, name), name, Integral, min_val=minimum)
        if self.shots is not None:
            check_scalar(self.shots, "shots", Integral, min_val=1)
        check_scalar(self.learning_rate, "learning_rate", Real, min_val=0, include_boundaries="neither")

    @with_jax_settings
    def _train_network(self, kind: str, x: np.ndarray, codes: np.ndarray) -> tuple[Network, np.ndarray]:
        key = jax.random.key(check_random_state(self.random_state).randint(MAX_SEED))
        encoder_key, training_key, context_key, context_training_key = jax.random.split(key, 4)
        episodes = ClassEpisodes.create(x, codes, self.ways, self.shots, self.quarter_turns)
        encoder = ENCODER_TYPES[kind].create(encoder_key, x, self.embedding_size)
        network = Network(encoder, None if self.shared else encoder)  # Separate encoders start with equal weights.
        train = partial(train_network, learning_rate=self.learning_rate, progress=self.progress)
        network, losses = train(network, episodes, training_key, self.steps)
        if not self.context_steps:
            return network, losses
        network = replace(network, context=FullContextEmbedding.create(context_key, self.embedding_size))
        episodes = replace(episodes, ways=min(episodes.ways, MAX_CONTEXT_WAYS))
        network, context_losses = train(network, episodes, context_training_key, self.context_steps, context_only=True)
        return network, np.concatenate([losses, context_losses])

    def _set_support(self, network: Network, rows: Any, classes: np.ndarray, codes: np.ndarray) -> Self:
        embeddings = apply_in_batches(Network.embed_support, network, rows, self.format_.encode)
        self.matcher_ = _create_matcher(network, embeddings, codes)
        self.classes_ = classes
        return self


class SavedMatchingClassifier(NamedTuple):
    """The contents of a `MatchingClassifier`'s model file."""

    settings: dict[str, Any]
    encoder: InputEncoder
    matcher: Matcher
    classes: np.ndarray
    loss_curve: np.ndarray

    def restore(self) -> MatchingClassifier:
        """Return the fitted estimator."""
        estimator = MatchingClassifier(**self.settings)
        estimator.format_ = self.encoder
        estimator.matcher_ = self.matcher
        estimator.classes_ = self.classes
        estimator.loss_curve_ = self.loss_curve
        return estimator


def fit_source_matcher(network: Network, x: np.ndarray, codes: np.ndarray) -> Matcher:
    """Return a matcher whose keys are means of neighboring embeddings within each class.

    A model file stores the keys, and a single row could be recovered from its own embedding.
    """
    embeddings = apply_in_batches(Network.embed_support, network, x)
    class_means = [average_neighbors(embeddings[codes == code])[0] for code in range(codes.max() + 1)]
    labels = np.repeat(np.arange(len(class_means)), [len(means) for means in class_means])
    order = np.random.default_rng(0).permutation(len(labels))  # The context is trained on shuffled support sets.
    return _create_matcher(network, normalize_rows(np.concatenate(class_means))[order], labels[order])


@with_jax_settings
def _create_matcher(network: Network, embeddings: np.ndarray, codes: np.ndarray) -> Matcher:
    create_matcher = eqx.filter_jit(Network.create_matcher)
    return create_matcher(network, jnp.asarray(embeddings), jnp.asarray(codes), int(codes.max()) + 1)


def _encode_support_labels(y: Any, row_count: int) -> tuple[np.ndarray, np.ndarray]:
    classes, codes = encode_labels(y, row_count)
    if (is_unlabeled := codes == UNLABELED).any():
        raise ValueError(f"y has no label (None or NaN) for row {is_unlabeled.argmax()}. Every support row needs one.")
    return classes, codes
