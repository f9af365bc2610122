"""The tuned numbers of the loss, the search and the selection."""

from typing import NamedTuple


class LossConfig(NamedTuple):
    """The weights of the loss, which docs/method.md gives as a formula.

    Attributes:
        error_weight: Multiplies the negative log-likelihood of the labeled rows.
        transport_weight: Multiplies the Sinkhorn distance and the variance penalty.
        epsilon: The entropic regularization, as a share of the source's total variance.
        nats_per_cost: Puts transport costs on the scale of one row's log-likelihood.
        marginal_penalty: The KL penalty on changing the prototypes' weights, for a large target.
        marginal_half_rows: The number of target rows at which the root of that penalty is halved.
        variance_weight: Multiplies the squared differences between the sides' standard deviations.
        variance_half_rows: The number of target rows at which that weight is about halved.
        pair_resolution: Pairs that agree to this share of the variance count as equal.
    """

    error_weight: float = 1.0
    transport_weight: float = 1.0
    epsilon: float = 0.02
    nats_per_cost: float = 10.0
    marginal_penalty: float = 0.2
    marginal_half_rows: float = 32.0
    variance_weight: float = 1.0
    variance_half_rows: float = 16.0
    pair_resolution: float = 1e-4


class SearchConfig(NamedTuple):
    """The schedule of the search.

    Attributes:
        steps: The default number of optimizer steps.
        learning_rate: Adam's initial rate. Corrections have a standard normal prior, so it suits every space.
        final_learning_rate_share: Where the cosine schedule ends.
        adam_betas: Short averages, since there are few steps.
        starts_per_finalist: One in this many starts is optimized.
        max_finalists: The limit on those.
        qualifying_share: The share of the steps that every finalist runs before the best continues alone.
        initial_epsilon_factor: Epsilon starts this many times larger, where the loss has fewer local minima.
        annealing_share: The share of the steps over which it falls.
        step_iterations: Sinkhorn iterations in each step, which continue from the last step's potentials.
        final_iterations: Sinkhorn iterations for a loss that is reported or compared.
        pool_size: The unlabeled rows that a search uses.
        pool_values: The limit on the values in those rows.
        batch_size: The unlabeled rows in one evaluation of the loss, and all that a rigid map uses.
        rigid_share: A map is rigid if it has at most this many degrees of freedom for each value of a source row.
        pruning_ratio: A space takes no steps if its best start has this many times the loss of the best of all.
        dominated_ratio: Likewise, against the best start of a simpler space.
        decisive_confidence: If any start has this `Space.confidence`, more complex spaces take no steps.
        fold_count: The cross-validation folds.
    """

    steps: int = 20
    learning_rate: float = 0.5
    final_learning_rate_share: float = 0.1
    adam_betas: tuple[float, float] = (0.5, 0.9)
    starts_per_finalist: int = 8
    max_finalists: int = 4
    qualifying_share: float = 0.25
    initial_epsilon_factor: float = 2.0
    annealing_share: float = 0.77
    step_iterations: int = 2
    final_iterations: int = 30
    pool_size: int = 512
    pool_values: int = 2**19
    batch_size: int = 96
    rigid_share: float = 0.25
    pruning_ratio: float = 2.5
    dominated_ratio: float = 1.2
    decisive_confidence: float = 0.6
    fold_count: int = 4


class SelectionConfig(NamedTuple):
    """The weight of each term in the log odds of Bayesian model averaging. `jmeta.selection.terms` defines the terms.

    `python -m experiments.fit_selection` fits all but the last two. The first four choose the kernel of the residual
    Gaussian process, and the others give a candidate's log odds against that process alone.

    Attributes:
        transform_log_prior: The feature transform's prior, times `class_count / row_count`.
        kernel_loo_likelihood: The process's leave-one-out log-likelihood.
        noise_kernel_class_count: The noise-dominated kernel, times the logarithm of the number of classes.
        linear_kernel_correlation: The near-linear kernel, times -log(the target's effective rank / its width).
        marginal_likelihood: The candidate's gain in log marginal likelihood.
        loo_likelihood: Its gain in leave-one-out log-likelihood.
        singleton_likelihood: Its log-likelihood over chance on the rows that are alone in their class.
        full_gain: A gain of one on its scores, against a gain of a half.
        missing_classes: The share of the classes with no labeled row, which only a metaphor can predict.
        no_parameters: A map with no degrees of freedom.
        complexity: log(1 + degrees of freedom / rows).
        dominated: Whether a simpler map fits as well.
        misfit: The log ratio of the map's loss to that of true source rows.
        root_misfit: Its square root, which separates the maps that fit almost equally well.
        misfit_source_error: That log ratio times the source's own error. A noisy source excuses a misfit.
        head_error: How far the source's held-out error with this head is above that with its best.
        useless_source: How nearly the source's model is no better than a constant.
        linear_residual: A metaphor with the near-linear kernel, which can undo it.
        noise_residual: A metaphor with the noise-dominated kernel, which leaves it as it is.
        noise_residual_full_gain: That, with a gain of one, as for an exact map.
        noise_residual_misfit: `noise_residual` times the log ratio of the losses.
        noise_residual_confidence: `noise_residual` times `Space.confidence`.
        pair_misfit: The held-out pairs' negative log-likelihood, relative to the best map's.
        log_support: The log odds from held-out pairs, or from a shared pretrained encoder, that the map is exact.
    """

    transform_log_prior: float = 0.82
    kernel_loo_likelihood: float = 0.43
    noise_kernel_class_count: float = -1.24
    linear_kernel_correlation: float = 0.9
    marginal_likelihood: float = 0.13
    loo_likelihood: float = 0.41
    singleton_likelihood: float = 0.77
    full_gain: float = 0.48
    missing_classes: float = 6.38
    no_parameters: float = 1.49
    complexity: float = -0.91
    dominated: float = -2.68
    misfit: float = -0.52
    root_misfit: float = -1.37
    misfit_source_error: float = 4.3
    head_error: float = -18.26
    useless_source: float = -3.75
    linear_residual: float = -4.08
    noise_residual: float = 0.57
    noise_residual_full_gain: float = 4.11
    noise_residual_misfit: float = -2.28
    noise_residual_confidence: float = 2.91
    pair_misfit: float = -1.0
    log_support: float = 1.0


SEARCH = SearchConfig()
SELECTION = SelectionConfig()
