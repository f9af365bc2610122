"""The column matcher as a space: whole columns in another order, with other names, units and codes."""

__lazy_modules__ = ["jmeta.columns.description", "jmeta.columns.folds"]

import math
from typing import Any

import numpy as np

from jmeta.arrays import flatten_rows
from jmeta.columns.description import describe_columns
from jmeta.columns.folds import Pairs, Rows, match_columns
from jmeta.control import fetch_tree, stack_trees
from jmeta.inputs.tables import TableEncoder
from jmeta.problem import Problem
from jmeta.spaces.base import Description, Params, Space, SpaceContext, apply_anchor

NAME = "reorder"
MAX_COLUMN_COUNT = 1024  # The work grows with the cube of the width.
MAX_AUTOMATIC_COLUMN_COUNT = 512
MAX_FEATURE_COUNT = 2048  # Each level of a categorical column is a feature.


def prepare_starts(context: SpaceContext) -> Params:
    """Run the matcher, and return its maps with leading axes of folds and starts."""
    problem = context.problem
    fold_weights = np.asarray(context.fold_weights)
    x, groups = np.asarray(problem.x), np.asarray(problem.groups)
    target = Rows(context.target, flatten_rows(x), flatten_rows(context.target_missing), groups)
    source_x, source_missing = flatten_rows(context.source_x), flatten_rows(context.source_missing)
    source = Rows(context.source, source_x, source_missing, context.source_groups)
    pairs = None
    if problem.paired_source_rows is not None and problem.pair_weights is not None:
        rows = np.flatnonzero(problem.pair_weights)
        weights = np.asarray(problem.pair_weights)[rows] * (fold_weights[:, rows] > 0)
        pairs = Pairs(target.x[rows], flatten_rows(np.asarray(problem.paired_source_rows))[rows], weights)
    delta = np.zeros((2, source_x.shape[1]), np.float32)
    maps = match_columns(target, source, fold_weights, context.column_map, pairs)
    return stack_trees([stack_trees([Params(anchor, delta) for anchor in starts]) for starts in maps])


def get_starts(problem: Problem, key: Any) -> Params:
    """Return the maps that `prepare_starts` found for this fold."""
    return problem.get_prepared(NAME)


def count_parameters(problem: Problem) -> float:
    """Return a gain, an offset and a share of the matching's description length for each match."""
    widths = math.prod(problem.x.shape[1:]), math.prod(problem.source.x.shape[1:])
    return min(widths) * (2 + math.log(max(widths)) / 4)


def describe_map(params: Params, target: Any, source: Any) -> Description:
    """Return one line for each column."""
    anchor, delta = fetch_tree(params)
    details, facts = zip(*describe_columns(anchor, delta, target, source), strict=True)
    return Description("the columns reordered, each in its own units", details, facts)


def find_unfit_reason(target: Any, source: Any) -> str | None:
    """Return why the tables are too wide to match, or None."""
    if max(len(target.feature_slices), len(source.feature_slices)) > MAX_COLUMN_COUNT:
        return f"it matches at most {MAX_COLUMN_COUNT:,} columns"
    if max(len(target.names), len(source.names)) > MAX_FEATURE_COUNT:
        return f"it matches at most {MAX_FEATURE_COUNT:,} features, counting one for each category"
    return None


def is_promising(target: Any, source: Any) -> bool:
    """Return False for a spectrum, whose channels have a fixed order, and for tables that are slow to match."""
    return not source.is_ordered and not is_too_wide(target, source)


def is_too_wide(target: Any, source: Any) -> bool:
    """Return whether the sides are tables that `spaces="auto"` would match if they had fewer columns."""
    if not (isinstance(target, TableEncoder) and isinstance(source, TableEncoder)) or source.is_ordered:
        return False
    return max(len(target.feature_slices), len(source.feature_slices)) > MAX_AUTOMATIC_COLUMN_COUNT


REORDER = Space(
    NAME,
    get_starts,
    apply_anchor,
    count_parameters,
    describe_map,
    find_unfit_reason,
    is_promising,
    prepare=prepare_starts,
    confidence=lambda params: params.anchor.get_confidence(),
    flattens=True,
    supports_numpy=True,
)
