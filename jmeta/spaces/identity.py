"""No change: both sides measure the same things in the same units."""

from typing import Any

import numpy as np

from jmeta.arrays import get_namespace
from jmeta.control import stack_trees
from jmeta.problem import Problem
from jmeta.spaces.base import Params, Space, apply_anchor
from jmeta.spaces.correspondence import Correspondence, check_same_columns, prepare_correspondence
from jmeta.spaces.polynomial import PolynomialMap


def build_starts(problem: Problem, key: Any) -> Params:
    """Return the only map. Canonical units differ between the sides, so it is a conversion."""
    units: Correspondence = problem.get_prepared("identity")
    xp = get_namespace(units)
    zeros, ones = xp.zeros_like(units.shift), xp.ones_like(units.shift)
    coefficients = xp.stack([zeros, ones, zeros])
    step_sizes = np.zeros((3, 1), np.float32)
    anchor = PolynomialMap(units.order, zeros, ones * units.gain, units.shift, ones, coefficients, step_sizes, None)
    return stack_trees([Params(anchor)])


IDENTITY = Space(
    "identity",
    build_starts,
    apply_anchor,
    complexity=lambda problem: 0,
    describe=lambda params, target, source: "unchanged",
    unfit=check_same_columns,
    prepare=prepare_correspondence,
    flattens=True,
    supports_numpy=True,
)
