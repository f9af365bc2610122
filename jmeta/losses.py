"""The loss that every space shares: target error, a class-wise Sinkhorn distance, pair distances and a prior."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Float

from jmeta.arrays import Array, compute_moments, get_namespace, normalize, safe_exp, safe_log
from jmeta.backend import defer_submodules, with_jax_settings
from jmeta.config import SEARCH, LossConfig
from jmeta.features.base import Descriptor, FeatureTransform, compute_descriptors
from jmeta.problem import Problem
from jmeta.source.models.base import DifferentiableModel
from jmeta.source.models.ridge import RidgeModel
from jmeta.spaces.base import Params, Space

with defer_submodules("ott", "ott.geometry", "ott.math"):  # All of ott-jax would take longer to import than JAX does.
    from ott.geometry.geometry import Geometry

MIN_VARIANCE = 1e-8
SCALING_RANGE = (1e-12, 1e12)


class LossSource(NamedTuple):
    """The part of the loss's input that all folds share.

    Attributes:
        descriptor: Applied once to the mapped rows, if both `model` and `metric` would otherwise start with it.
    """

    descriptor: Descriptor | None
    model: DifferentiableModel
    metric: FeatureTransform
    points: Float[Array, "m features"]


class LossData(NamedTuple):
    """Everything in one fold's loss that does not depend on the map. It is computed once, outside the compiled loss.

    Attributes:
        error_weights: Of each labeled row's negative log-likelihood.
        row_marginal: The transport's target marginal.
        source_marginal: The prototypes' weights, with the target's class shares.
        cost_offsets: Each prototype's squared norm, plus the cost of a class mismatch.
        marginal_penalty: The KL penalty on the source marginal. With few rows, each may go to its nearest prototypes.
        source_std: The source's standard deviation in each feature.
        variance_floor: Keeps the rescaling of very few rows near one.
        pair_features: The paired source rows in the metric's features, or None.
    """

    y: Float[Array, "l outputs"]
    error_weights: Float[Array, "l"]
    row_marginal: Float[Array, "n"]
    source_marginal: Float[Array, "m"]
    cost_offsets: Float[Array, "n m"]
    marginal_penalty: Float[Array, ""]
    source_std: Float[Array, "features"]
    variance_floor: Float[Array, ""]
    variance_weight: Float[Array, ""]
    transport_weight: Float[Array, ""]
    pair_features: Float[Array, "l features"] | None
    pair_weights: Float[Array, "l"] | None
    pair_weight: Float[Array, ""]


class LossTerms(NamedTuple):
    """The unweighted parts of one map's loss.

    Attributes:
        errors: Each labeled row's negative log-likelihood.
        costs: Each row's entropic transport cost.
        distribution_cost: The penalties on the source marginal and on the variances.
        pair_distances: Each row's squared distance to its paired source row, or None.
        potential: The source's dual potential. A call that starts from it needs few iterations.
    """

    errors: Float[Array, "l"]
    costs: Float[Array, "n"]
    distribution_cost: Float[Array, ""]
    pair_distances: Float[Array, "l"] | None
    potential: Float[Array, "m"]


@with_jax_settings
def loss(
    params: Params,
    space: Space,
    problem: Problem,
    config: LossConfig = LossConfig(),
    potential: Float[Array, "m"] | None = None,
    iterations: int = SEARCH.final_iterations,
) -> tuple[Float[Array, ""], LossTerms]:
    """Compute the loss of one map, for each target row. Differentiate it with `jax.grad(..., has_aux=True)`.

    Args:
        params: The map.
        space: Its space.
        problem: A result of `pose`.
        config: The weights of the terms.
        potential: `LossTerms.potential` from an earlier call, or None to start from zero.
        iterations: The number of Sinkhorn iterations.

    Returns:
        The loss, and its terms.
    """
    params, problem = jax.tree.map(jnp.asarray, (params, problem))
    x = problem.flatten().x if space.flattens else problem.x
    mapped = space.apply(params, x).reshape(len(x), *problem.source.x.shape[1:])
    potential = jnp.zeros_like(problem.source.prototypes.weights) if potential is None else potential
    data = build_loss_data(problem, config)
    value, terms = compute_data_loss(mapped, get_loss_source(problem), data, potential, config.epsilon, iterations)
    return value + compute_prior_loss(params.delta, problem.weights.sum()), terms


def get_loss_source(problem: Problem) -> LossSource:
    """Return the part of `problem.source` that the compiled loss reads."""
    model, (metric, points, *_) = problem.source.model, problem.source.prototypes
    if not isinstance(model, RidgeModel):
        return LossSource(None, model, metric, points)
    model = model._replace(transform=model.transform._replace(descriptor=None))
    return LossSource(metric.descriptor, model, metric._replace(descriptor=None), points)


def build_loss_data(problem: Problem, config: LossConfig) -> LossData:
    """Precompute the weights and marginals of `problem`."""
    xp = get_namespace(problem.weights, problem.groups, problem.source.x)
    prototypes = problem.source.prototypes
    row_count = xp.maximum(problem.weights.sum(), 1)
    pair_weights = problem.active_pair_weights
    labeled = problem.labeled_weights[: len(problem.y)] * (pair_weights == 0)  # A pair's label is only a prediction.
    source_marginal = prototypes.weights * problem.match_class_shares(problem.weights, prototypes.groups)
    variance = compute_moments(prototypes.points, source_marginal)[1] + prototypes.residual_variance
    has_pairs = problem.paired_source_rows is not None
    return LossData(
        y=problem.y,
        # A label says more than an unlabeled row, but many unlabeled rows outweigh a few labels.
        error_weights=config.error_weight * xp.sqrt(labeled.sum() / row_count) * normalize(labeled),
        row_marginal=normalize(problem.weights),
        source_marginal=source_marginal,
        cost_offsets=(prototypes.points**2).sum(1) + problem.compute_mismatch_costs(prototypes.groups),
        marginal_penalty=config.marginal_penalty * (row_count / (row_count + config.marginal_half_rows)) ** 2,
        source_std=xp.sqrt(variance + MIN_VARIANCE),
        variance_floor=1 / row_count,
        variance_weight=config.variance_weight * (row_count - 1) / (row_count + config.variance_half_rows),
        transport_weight=xp.asarray(config.nats_per_cost * config.transport_weight, "f4"),
        pair_features=prototypes.metric(problem.paired_source_rows) if has_pairs else None,
        pair_weights=normalize(pair_weights) / config.pair_resolution if has_pairs else None,
        pair_weight=config.nats_per_cost * xp.minimum(pair_weights.sum(), 1) / 2,
    )


def compute_data_loss(
    mapped: Float[Array, "n ..."],
    source: LossSource,
    data: LossData,
    potential: Float[Array, "m"],
    epsilon: Float[Array, ""] | float,
    iterations: int,
) -> tuple[Float[Array, ""], LossTerms]:
    """Compute the part of the loss that depends only on the mapped rows."""
    block_size = len(data.y)
    mapped = compute_descriptors(source.descriptor, mapped)
    features = source.metric(mapped)
    mean = data.row_marginal @ features
    variance = data.row_marginal @ (features - mean) ** 2
    # An entropic cost rewards a cloud for shrinking, so it sees the cloud at the source's total variance.
    ratio = ((data.source_std**2).sum() + data.variance_floor) / (variance.sum() + data.variance_floor)
    rescaled = mean + (features - mean) * jnp.sqrt(ratio)
    costs, marginal_cost, potential = solve_transport(rescaled, source.points, data, potential, epsilon, iterations)
    variance_cost = data.variance_weight * ((jnp.sqrt(variance + MIN_VARIANCE) - data.source_std) ** 2).sum()
    pair_distances = None if data.pair_features is None else ((features[:block_size] - data.pair_features) ** 2).sum(1)
    errors = source.model.compute_losses(mapped[:block_size], data.y)
    terms = LossTerms(errors, costs, marginal_cost + variance_cost, pair_distances, potential)
    return sum_terms(terms, data), terms


def sum_terms(terms: LossTerms, data: LossData) -> Float[Array, "..."]:
    """Return the weighted sum of `terms`, which may have leading axes."""
    transport = (terms.costs * data.row_marginal).sum(-1) + terms.distribution_cost
    total = (terms.errors * data.error_weights).sum(-1) + data.transport_weight * transport
    if terms.pair_distances is None:
        return total
    # The logarithm is the Gaussian log-likelihood at the best noise level, so the pairs set their own precision.
    return total + data.pair_weight * get_namespace(total).log1p((terms.pair_distances * data.pair_weights).sum(-1))


def compute_prior_loss(delta: object, row_count: Float[Array, ""]) -> Float[Array, ""]:
    """Return the negative log density of a standard normal prior on `delta`, for each row."""
    return sum((leaf**2).sum() for leaf in jax.tree.leaves(delta)) / (2 * row_count.clip(1))


def solve_transport(
    features: Float[Array, "n d"],
    points: Float[Array, "m d"],
    data: LossData,
    potential: Float[Array, "m"],
    epsilon: Float[Array, ""] | float,
    iterations: int,
) -> tuple[Float[Array, "n"], Float[Array, ""], Float[Array, "m"]]:
    """Run Sinkhorn's iteration with a KL-relaxed source marginal, starting from `potential`.

    Returns:
        Each row's cost, the cost of the relaxed marginal, and the updated potential.
    """
    a, b, rho = data.row_marginal, data.source_marginal, data.marginal_penalty
    # With the potential absorbed and each row's best cost removed, one exponential serves every iteration.
    logits = (features @ (2 * points.T) - data.cost_offsets + potential) / epsilon + safe_log(b)
    best = jax.lax.stop_gradient(logits.max(1))
    kernel = safe_exp(logits - best[:, None])
    geometry = Geometry(kernel_matrix=jax.lax.stop_gradient(kernel), epsilon=1.0)

    def update_potential(_: int, change: Float[Array, "m"]) -> Float[Array, "m"]:
        u = geometry.update_scaling(jnp.exp(change / epsilon), a, axis=1)
        v = geometry.update_scaling(u, b, axis=0)
        updated = rho / (rho + epsilon) * (potential + epsilon * jnp.log(jnp.clip(v, *SCALING_RANGE)))
        return jnp.where(b > 0, updated, 0) - potential

    # At the optimum the potentials have no gradient of their own (the envelope theorem).
    change = jax.lax.stop_gradient(jax.lax.fori_loop(0, iterations, update_potential, jnp.zeros_like(potential)))
    costs = (features**2).sum(1) - epsilon * (best + jnp.log(kernel @ jnp.exp(change / epsilon)))
    return costs, -rho * b @ jnp.expm1(-(potential + change) / rho), potential + change
