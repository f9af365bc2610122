"""Posterior inference over a finite list of hypotheses, each of which is a set of items."""

from typing import NamedTuple

from jaxtyping import Float

from jmeta.arrays import Array, get_namespace, safe_log
from jmeta.comparison import log_marginal_likelihood, posterior


class ConceptPosterior(NamedTuple):
    """The result of `infer_concept`.

    Attributes:
        probabilities: The posterior probability of each hypothesis.
        membership: The probability that each item is in the concept.
        log_evidence: The log marginal likelihood of the examples.
    """

    probabilities: Float[Array, "hypotheses"]
    membership: Float[Array, "items"]
    log_evidence: Float[Array, ""]


def infer_concept(
    members: Float[Array, "hypotheses items"],
    prior: Float[Array, "hypotheses"],
    counts: Float[Array, "items"],
    outlier_rate: Float[Array, ""] | float,
) -> ConceptPosterior:
    """Apply the size principle: without outliers, n examples have likelihood 1 / |h|ⁿ under each h that contains them.

    Args:
        members: One where a hypothesis contains an item, and otherwise zero.
        prior: The prior probability of each hypothesis.
        counts: How often each item occurs among the examples.
        outlier_rate: The probability that an example is drawn uniformly from all items instead of from the concept.
    """
    xp = get_namespace(members, prior, counts)
    inside_counts = members @ counts
    outside_counts = counts.sum() - inside_counts
    outside_likelihood = xp.asarray(outlier_rate / members.shape[1])
    inside_likelihood = (1 - outlier_rate) / members.sum(1) + outside_likelihood
    log_likelihood = inside_counts * xp.log(inside_likelihood) + outside_counts * safe_log(outside_likelihood)
    log_prior = safe_log(prior)
    probabilities = posterior(log_likelihood, log_prior)
    # Every example is a known member, even one that the posterior treats as an outlier.
    membership = xp.where(counts > 0, 1, xp.minimum(probabilities @ members, 1))
    return ConceptPosterior(probabilities, membership, log_marginal_likelihood(log_likelihood, log_prior))
