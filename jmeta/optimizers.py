"""The default optimizer, and one shared instance for optimizers that are equal."""

from functools import lru_cache

import cloudpickle
import optax

from jmeta.backend import MAX_CACHED_PROGRAMS
from jmeta.config import SEARCH


@lru_cache(MAX_CACHED_PROGRAMS)
def get_default_optimizer(steps: int) -> optax.GradientTransformation:
    """Return Adam with a cosine schedule, on one flat vector so that it compiles to few kernels."""
    schedule = optax.cosine_decay_schedule(SEARCH.learning_rate, steps, SEARCH.final_learning_rate_share)
    return optax.flatten(optax.adam(schedule, *SEARCH.adam_betas))


def intern_optimizer(optimizer: optax.GradientTransformation) -> optax.GradientTransformation:
    """Return the same object for optimizers with the same code and settings, so that they share compiled code."""
    return _load_optimizer(cloudpickle.dumps(optimizer))


_load_optimizer = lru_cache(MAX_CACHED_PROGRAMS)(cloudpickle.loads)
