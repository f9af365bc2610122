"""Label propagation and self-training on the unlabeled rows, alternated with a Sinkhorn balance of the class shares."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jmeta.arrays import (
    Array,
    compute_inverse_cholesky,
    compute_squared_distances,
    get_namespace,
    get_padded_size,
    normalize,
    one_hot,
    pad_array,
    safe_exp,
)
from jmeta.control import balance_marginals, fori_loop
from jmeta.features.aggregation import average_groups, group_neighbors
from jmeta.features.base import apply_transforms
from jmeta.likelihoods import DEFAULT_INVERSE_TEMPERATURE, Classification
from jmeta.prediction.graph import (
    FAR_DISTANCE,
    NEIGHBOR_DECAY,
    LabelGraph,
    compute_coordinates,
    compute_neighbor_weights,
)
from jmeta.prediction.predictor import Blend
from jmeta.selection.evidence import compute_loo_residuals

NEIGHBOR_COUNT = 10
NODE_NEIGHBOR_COUNT = 3  # A saved node is the mean of about three rows.
MIN_UNLABELED_ROWS = 2 * NEIGHBOR_COUNT
CONTINUE_PROBABILITY = 0.975  # Of the random walk, at an unlabeled row.
ITERATIONS = 5
INVERSE_TEMPERATURE = 12.0
METAPHOR_FEATURE_WEIGHT = 3.0  # Times the cube of the metaphors' total gain.
MAX_NEIGHBOR_SHARE = 0.8
MAX_HEAD_SHARE = 0.85  # Of the remainder, for the linear head that learns the pseudo-labels.
HEAD_PENALTY = 0.5  # The coordinates have a total variance of about one.
SMOOTHING_HALF_UNCERTAINTY = 0.05  # At this mean uncertainty of the scores, both shares are halved.
MAX_DISAGREEMENT = 0.3  # Above it, the classes are not the graph's clusters, and the neighbors lose their share.
GATE_EXPONENT = 4
MAX_LOG_BALANCE = 2.0
BALANCE_HALF_UNCERTAINTY = 0.15
BALANCE_EXPONENT = 0.5  # One would enforce the class shares exactly.
BALANCE_ITERATIONS = 12
MIN_CLASS_SHARE = 1e-6
OVERLAP_ERROR = 0.2  # Classes that overlap this much in a trusted source form no clusters to follow.
MISSING_CLASS_FACTOR = 0.3  # The walk would erase a class that has no labeled row.
ERROR_REDUCTION = 0.3  # The share of the errors that the graph usually removes.
INVERSE_TEMPERATURES = np.geomspace(1.5, 48, 11, dtype=np.float32)
TIE_BREAK = 1e-6
MIN_NODE_COUNT = 64


class GraphInput(NamedTuple):
    """The target's rows, and what model averaging found.

    Attributes:
        transform_weights: The posterior probability of each feature transform.
        total_gain: The metaphors' total gain.
        source_error: The source's own error rate.
    """

    x: Float[Array, "n ..."]
    weights: Float[Array, "n"]
    y: Float[Array, "l classes"]
    metaphor_scores: Float[Array, "n classes"]
    transform_weights: Float[Array, "transforms"]
    total_gain: Float[Array, ""]
    source_error: Float[Array, ""]


def propagate_labels(likelihood: Classification, blend: Blend, rows: GraphInput) -> Blend:
    """Return `blend` with a graph that has one node for each row."""
    x, weights, y, metaphor_scores, transform_weights, total_gain, source_error = rows
    xp = get_namespace(x, weights)
    features = apply_transforms(blend.residual.transforms, x)
    scores = metaphor_scores + blend.residual.predict(features)
    feature_weights = xp.sqrt(xp.append(transform_weights, METAPHOR_FEATURE_WEIGHT * total_gain**3))
    is_row = (weights > 0).astype(np.float32)
    nodes = is_row[:, None] * compute_coordinates(feature_weights, features, metaphor_scores)
    distances = compute_squared_distances(nodes, nodes) + FAR_DISTANCE * (1 - is_row + np.eye(len(x), dtype=np.float32))
    neighbors = compute_neighbor_weights(distances, NEIGHBOR_COUNT, NEIGHBOR_DECAY) * is_row[:, None]
    diffuse_labels = _build_random_walk(neighbors, len(y))
    precision = _compute_ridge_precision(nodes, is_row)
    pool_weights = normalize(is_row * (np.arange(len(x)) >= len(y)))

    def compute_mean_confidence(scores: Array, inverse_temperature: Array) -> Array:
        return likelihood.predict(scores, inverse_temperature).max(-1) @ pool_weights

    # Confident scores need no smoothing, and show the class shares better than a few labels do.
    uncertainty = (1 - compute_mean_confidence(scores, DEFAULT_INVERSE_TEMPERATURE)) ** 2
    counts = weights[: len(y)] @ y
    smoothing = uncertainty / (uncertainty + SMOOTHING_HALF_UNCERTAINTY**2)
    smoothing = smoothing * xp.exp(-((total_gain * source_error / OVERLAP_ERROR) ** 2))
    smoothing = xp.where(((counts > 0) == likelihood.output_mask).all(), smoothing, MISSING_CLASS_FACTOR * smoothing)
    # With one row a class, the scores are likelier to be wrong than the graph is.
    score_reliability = xp.sqrt((1 - (counts > 0).sum(dtype=np.float32) / counts.sum().clip(1)).clip(0))
    probabilities = likelihood.predict(scores, INVERSE_TEMPERATURE)
    disagreement = score_reliability * _compute_disagreement(neighbors, probabilities, is_row)
    neighbor_share = MAX_NEIGHBOR_SHARE * smoothing * safe_exp(-((disagreement / MAX_DISAGREEMENT) ** GATE_EXPONENT))
    head_share = (1 - neighbor_share) * MAX_HEAD_SHARE * smoothing
    own_share = 1 - neighbor_share - head_share
    max_scaling = xp.exp(MAX_LOG_BALANCE * uncertainty / (uncertainty + BALANCE_HALF_UNCERTAINTY**2))
    class_shares = normalize(counts + likelihood.output_mask) + MIN_CLASS_SHARE

    def update_scalings(scalings: Array, sums: Array) -> Array:
        balanced = class_shares / (sums + MIN_CLASS_SHARE / scalings)
        return xp.clip(balanced**BALANCE_EXPONENT, 1 / max_scaling, max_scaling)

    def compute_class_bias(scores: Array) -> Float[Array, "classes"]:
        odds = likelihood.predict(scores, INVERSE_TEMPERATURE)
        scalings = balance_marginals(odds, 0, update_scalings, BALANCE_ITERATIONS, pool_weights)
        return xp.log(scalings) / INVERSE_TEMPERATURE

    def compute_pseudo_labels(scores: Array) -> Float[Array, "n classes"]:
        probabilities = likelihood.predict(scores + compute_class_bias(scores), INVERSE_TEMPERATURE)
        return is_row[:, None] * xp.concatenate([y, probabilities[len(y) :]])

    def compute_smoothed_scores(labels: Array) -> Float[Array, "n classes"]:
        # A row's own pseudo-label is left out of its head score, or the head would only confirm it.
        head_scores = labels - compute_loo_residuals(precision, precision @ labels, None)
        return own_share * scores + head_share * head_scores + neighbor_share * (neighbors @ diffuse_labels(labels))

    labels = compute_pseudo_labels(scores + neighbor_share * (neighbors @ scores - scores))
    labels = fori_loop(ITERATIONS, lambda labels: compute_pseudo_labels(compute_smoothed_scores(labels)), labels)
    final = compute_smoothed_scores(labels)
    class_bias = neighbor_share * compute_class_bias(final)
    duals = head_share * precision @ labels

    # The graph leaves no row to calibrate on, so it inherits the blend's mean confidence, less the errors it removes.
    error = (1 - compute_mean_confidence(scores, blend.inverse_temperature)) * (1 - ERROR_REDUCTION * neighbor_share)
    confidences = compute_mean_confidence(final + class_bias, INVERSE_TEMPERATURES[:, None, None])
    inverse_temperature = xp.interp(
        1 - error, confidences + TIE_BREAK * np.arange(len(confidences)), INVERSE_TEMPERATURES
    )
    graph = LabelGraph(
        feature_weights=feature_weights,
        nodes=nodes,
        node_scores=diffuse_labels(labels),
        own_share=own_share,
        neighbor_share=neighbor_share,
        head_weights=nodes.T @ duals,
        class_bias=class_bias + duals.sum(0),
        neighbor_count=NEIGHBOR_COUNT,
    )
    return Blend(blend.residual, graph, inverse_temperature.astype(np.float32))


def _build_random_walk(neighbors: Float[Array, "n n"], block_size: int) -> Callable[[Array], Array]:
    """Return the function from every row's label to the expected label where a random walk from that row ends.

    A walk ends when it reaches the labeled block, and may end at any unlabeled row.
    """
    xp = get_namespace(neighbors)
    block, pool = slice(block_size), slice(block_size, None)
    transitions = CONTINUE_PROBABILITY * normalize(neighbors + neighbors.T)[pool]
    visits = xp.linalg.inv(np.eye(len(transitions), dtype=np.float32) - transitions[:, pool])

    def diffuse_labels(labels: Float[Array, "n classes"]) -> Float[Array, "n classes"]:
        absorbed = transitions[:, block] @ labels[block] + (1 - CONTINUE_PROBABILITY) * labels[pool]
        return xp.concatenate([labels[block], visits @ absorbed])

    return diffuse_labels


def _compute_ridge_precision(nodes: Float[Array, "n d"], is_row: Float[Array, "n"]) -> Float[Array, "n n"]:
    """Return the inverse of the regularized Gram matrix of a ridge regression with an intercept."""
    gram = nodes @ nodes.T + is_row[:, None] * is_row
    root = compute_inverse_cholesky(gram + HEAD_PENALTY * np.eye(len(nodes), dtype=np.float32))
    return root.T @ root


def _compute_disagreement(
    neighbors: Float[Array, "n n"], probabilities: Float[Array, "n classes"], is_row: Float[Array, "n"]
) -> Float[Array, ""]:
    """Return the share of neighbors with another predicted class, relative to that share among all rows."""
    classes = one_hot(probabilities.argmax(1), probabilities.shape[1])
    row_weights = normalize(is_row)
    observed = row_weights @ (classes * (neighbors @ (1 - classes))).sum(1)
    return observed / (1 - ((row_weights @ classes) ** 2).sum() + MIN_CLASS_SHARE)


def aggregate_nodes(graph: LabelGraph, weights: np.ndarray) -> LabelGraph:
    """Replace the nodes by means of neighboring rows, so that no unlabeled row can be read from a model file."""
    nodes, scores = graph.nodes[weights > 0], graph.node_scores[weights > 0]
    groups = group_neighbors(nodes, scores.argmax(1))
    size = get_padded_size(groups.max() + 1, MIN_NODE_COUNT)
    padding = (FAR_DISTANCE / nodes.shape[1]) ** 0.5
    nodes, scores = (
        pad_array(average_groups(nodes, groups), size, padding),
        pad_array(average_groups(scores, groups), size),
    )
    return graph._replace(nodes=nodes, node_scores=scores, neighbor_count=NODE_NEIGHBOR_COUNT, decay=NEIGHBOR_DECAY)
