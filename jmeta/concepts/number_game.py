"""The number game: infer a set of integers from 1 to 100 from a few of its members."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from jmeta.concepts.number_priors import NUMBERS, PEOPLE, TEXTBOOK, Hypothesis, number_hypotheses
from jmeta.concepts.size_principle import infer_concept

PRESETS = {"people": PEOPLE, "textbook": TEXTBOOK}


class NumberGame(BaseEstimator):
    """Generalizes from a few integers by Bayesian model averaging under the size principle.

    Args:
        hypotheses: "people" has priors fitted to human ratings, and "textbook" is the plain model. Otherwise a list
            of `Hypothesis`, or a dict from names to members, which have equal priors.
        outlier_rate: The probability, in [0, 1), that an example is drawn from all numbers instead of from the
            concept. None means the fitted rate for "people", and otherwise zero.

    Attributes:
        posterior_: A dict from the name of each possible hypothesis to its probability, the most probable first.
        membership_: The probability that each integer from 1 to 100 is in the concept.
        log_evidence_: The log marginal likelihood of the examples.

    >>> game = NumberGame().fit([16, 8, 2, 64])
    >>> next(iter(game.posterior_)), game.predict([32, 33])
    ('powers of 2', array([ True, False]))
    """

    def __init__(
        self,
        hypotheses: str | Sequence[Hypothesis] | Mapping[str, Collection[int]] = "people",
        *,
        outlier_rate: float | None = None,
    ) -> None:
        self.hypotheses = hypotheses
        self.outlier_rate = outlier_rate

    def fit(self, X: Iterable[int], y: None = None) -> Self:
        """Compute the posterior given the members `X`, in which a repeated number counts again. `y` is ignored."""
        counts = np.bincount(_read_indices(X, "The examples"), minlength=len(NUMBERS))
        if not counts.any():
            raise ValueError("The number game needs at least one example.")
        hypotheses, default_rate = _read_hypotheses(self.hypotheses)
        rate = default_rate if self.outlier_rate is None else self.outlier_rate
        if not (isinstance(rate, int | float | np.number) and 0 <= rate < 1):
            raise ValueError(f"outlier_rate must be at least 0 and below 1, not {rate!r}.")
        members = build_membership_matrix(hypotheses)
        prior = np.array([hypothesis.prior for hypothesis in hypotheses], float)
        if rate == 0 and not prior[members @ counts == counts.sum()].any():
            raise ValueError("No hypothesis holds all the examples. Add one that does, or set outlier_rate above 0.")

        result = infer_concept(members, prior / prior.sum(), counts, float(rate))
        ranking = np.argsort(-result.probabilities, kind="stable")[: np.count_nonzero(result.probabilities)]
        self.posterior_ = {hypotheses[index].name: float(result.probabilities[index]) for index in ranking}
        self.membership_ = result.membership
        self.log_evidence_ = float(result.log_evidence)
        return self

    def predict_proba(self, X: Iterable[int]) -> np.ndarray:
        """Return, for each number in `X`, the probability that it is in the concept."""
        check_is_fitted(self)
        return self.membership_[_read_indices(X, "The numbers")]

    def predict(self, X: Iterable[int]) -> np.ndarray:
        """Return, for each number in `X`, whether its membership probability exceeds one half."""
        return self.predict_proba(X) > 0.5


def build_membership_matrix(hypotheses: Sequence[Hypothesis]) -> np.ndarray:
    """Return ones and zeros, with a row for each hypothesis and a column for each number."""
    matrix = np.zeros((len(hypotheses), len(NUMBERS)))
    for row, hypothesis in zip(matrix, hypotheses, strict=True):
        row[_read_indices(hypothesis.members, f"The members of {hypothesis.name!r}")] = 1
    return matrix


def _read_hypotheses(value: Any) -> tuple[list[Hypothesis], float]:
    """Validate the `hypotheses` argument, and return it as a list with its default outlier rate."""
    if isinstance(value, str):
        if value not in PRESETS:
            raise ValueError(f"hypotheses must be one of {list(PRESETS)}, a list or a dict, not {value!r}.")
        return number_hypotheses(PRESETS[value]), PRESETS[value].outlier_rate
    hypotheses = [Hypothesis(*item) for item in value.items()] if isinstance(value, Mapping) else list(value)
    if not all(isinstance(item, Hypothesis) and isinstance(item.members, Collection) for item in hypotheses):
        raise TypeError("hypotheses must be a list of Hypothesis(name, numbers), or a dict from names to numbers.")
    name_counts = Counter(hypothesis.name for hypothesis in hypotheses)
    for name, members, prior in hypotheses:
        if name_counts[name] > 1 or not len(members) or not 0 <= prior < np.inf:
            raise ValueError(f"The hypothesis {name!r} needs a unique name, a member, and a finite prior ≥ 0.")
    if not any(hypothesis.prior for hypothesis in hypotheses):
        raise ValueError("At least one hypothesis needs a prior above 0.")
    return hypotheses, 0.0


def _read_indices(numbers: Any, name: str) -> np.ndarray:
    """Validate integers from 1 to 100, and return their zero-based indices."""
    array = np.asarray(list(numbers) if isinstance(numbers, Set | Iterator) else numbers)
    if array.shape[1:] not in ((), (1,)):
        raise ValueError(f"{name} must be a flat list, not of shape {array.shape}.")
    values = array.ravel().tolist()
    if invalid := [value for value in values if value not in NUMBERS]:
        raise ValueError(f"{name} must be integers from 1 to 100, which {invalid[0]!r} is not.")
    return np.array(values, int) - 1
