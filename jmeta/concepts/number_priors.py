"""The number game's hypotheses and their priors."""

from collections.abc import Collection, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jmeta.arrays import Array, get_namespace, softmax

NUMBERS = range(1, 101)
EXCEPTION_PRIOR = 0.01  # The prior of a rule with an exception, relative to the plain rule's.


class Hypothesis(NamedTuple):
    """A candidate concept.

    Attributes:
        name: A unique name, which is its key in `NumberGame.posterior_`.
        members: The integers from 1 to 100 that it contains.
        prior: Its prior weight, relative to the other hypotheses'.
    """

    name: str
    members: Collection[int]
    prior: float = 1.0


class Hyperparameters(NamedTuple):
    """The parameters of the built-in prior and likelihood.

    Attributes:
        family_weights: For each family, the prior weight of each rule in it, or of all the intervals together.
        interval_scale: An interval of s numbers has a prior proportional to s exp(-s / interval_scale).
        outlier_rate: The probability that an example is drawn from all numbers instead of from the concept.
    """

    family_weights: Mapping[str, float]
    interval_scale: float
    outlier_rate: float


# Half of the prior goes to 32 equally probable rules, and half to the intervals.
TEXTBOOK = Hyperparameters(
    dict.fromkeys(["even", "odd", "squares", "primes", "multiples", "round", "endings", "powers", "all"], 1.0)
    | {"intervals": 32.0},
    interval_scale=10.0,
    outlier_rate=0.0,
)

# Fitted to human ratings by `python -m experiments.number_game`, which also scores the fit on held-out sets.
PEOPLE = Hyperparameters(
    {
        "even": 9.82,
        "odd": 5.82,
        "squares": 0.129,
        "cubes": 0.129,
        "primes": 0.554,
        "multiples": 0.202,
        "round": 1.62,
        "endings": 1.0,
        "digits": 0.512,
        "powers": 0.0143,
        "all": 3.61,
        "intervals": 13.0,
    },
    interval_scale=24.1,
    outlier_rate=0.303,
)


@cache
def get_families() -> dict[str, list[Hypothesis]]:
    """Return the built-in hypotheses by family, each with its prior relative to the others in its family."""
    powers = {n: [n**k for k in range(1, 7) if n**k in NUMBERS] for n in range(2, 11)}
    multiples = {n: Hypothesis(f"multiples of {n}", NUMBERS[n - 1 :: n]) for n in range(3, 13)}
    return {
        "even": [Hypothesis("even", NUMBERS[1::2])],
        "odd": [Hypothesis("odd", NUMBERS[::2])],
        "squares": [Hypothesis("squares", [n**2 for n in range(1, 11)])],
        "cubes": [Hypothesis("cubes", [n**3 for n in range(1, 5)])],
        "primes": [Hypothesis("primes", [n for n in NUMBERS[1:] if all(n % k for k in range(2, n))])],
        "multiples": [rule for n, rule in multiples.items() if n % 5],
        "round": [multiples[5], multiples[10]],
        "endings": [Hypothesis(f"ends in {n}", NUMBERS[n - 1 :: 10]) for n in range(1, 10)],
        "digits": [Hypothesis(f"has the digit {d}", [n for n in NUMBERS if d in str(n)]) for d in "123456789"],
        "powers": [
            *(Hypothesis(f"powers of {n}", members) for n, members in powers.items()),
            Hypothesis("powers of 2, plus 37", [*powers[2], 37], EXCEPTION_PRIOR),
            Hypothesis("powers of 2, except 32", [n for n in powers[2] if n != 32], EXCEPTION_PRIOR),
        ],
        "all": [Hypothesis("all numbers", NUMBERS)],
        "intervals": [Hypothesis(f"{a} to {b}", range(a, b + 1)) for a in NUMBERS for b in NUMBERS[a - 1 :]],
    }


def compute_prior(family_weights: Mapping[str, Any], interval_scale: Any) -> Float[Array, "hypotheses"]:
    """Return the normalized prior over the families in `family_weights`, in the order of `get_families`.

    With JAX arguments it is differentiable in both. `Hyperparameters` describes them.
    """
    xp = get_namespace(interval_scale, *family_weights.values())
    families = get_families()
    sizes = np.array([len(interval.members) for interval in families["intervals"]])
    shares = {family: xp.asarray([rule.prior for rule in families[family]]) for family in family_weights}
    shares["intervals"] = softmax(np.log(sizes) - sizes / interval_scale)
    weights = xp.concat([family_weights[family] * shares[family] for family in families if family in family_weights])
    return weights / weights.sum()


def number_hypotheses(hyperparameters: Hyperparameters = PEOPLE) -> list[Hypothesis]:
    """Return the built-in hypotheses, with priors that sum to one.

    Args:
        hyperparameters: Which families to include, and their weights. The default is fitted to human ratings.
    """
    families = get_families()
    weights = hyperparameters.family_weights
    if unknown := weights.keys() - families.keys():
        raise ValueError(f"There is no family {min(unknown)!r}. The families are {list(families)}.")
    hypotheses = [hypothesis for family, members in families.items() if family in weights for hypothesis in members]
    priors = compute_prior(weights, hyperparameters.interval_scale).tolist()
    return [hypothesis._replace(prior=prior) for hypothesis, prior in zip(hypotheses, priors, strict=True)]
