"""The column maps of every cross-validation fold."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jmeta.arrays import get_padded_size, normalize, pad_array
from jmeta.columns.assembly import MapBuilder, PairedRows, pad_rules
from jmeta.columns.dependencies import DependencyScores
from jmeta.columns.mapping import ColumnMap
from jmeta.columns.marginals import Marginals
from jmeta.columns.matcher import WIDE_COLUMN_COUNT, Candidates, Matcher, Matching, is_same_matching
from jmeta.columns.supervision import score_labels, score_pairs
from jmeta.columns.table import Column, Table
from jmeta.inputs.cells import fold_text
from jmeta.inputs.messages import format_names

MAX_ROW_COUNT = 2048  # Of each side. Further rows change no matching.
MAX_LABELED_SHARE = 0.3  # Up to this share of labeled rows, all folds use one set of label-free statistics.
MIN_SHARED_ROWS = 50
MIN_WARM_START_PROBABILITY = 0.8  # The mean probability at which a label-free matching is every fold's start.
RESTART_COUNT = 4  # Of the label-free search and of the last fold, whose map the user gets.
MAX_PERSISTENT_WIDTH = 256  # A wider table gets no match at all if its first fold stays below `MIN_WIDE_CONFIDENCE`.
MIN_WIDE_CONFIDENCE = 0.3
MIN_CLASS_WEIGHT = 1e-3  # Of the source rows of a class that the target lacks.


class Rows(NamedTuple):
    """One side.

    Attributes:
        encoder: Its `TableEncoder`.
        x: Canonical rows.
        missing: Marks the values of `x` that were missing.
        groups: The one-hot group of each of the first rows. A zero row is unlabeled.
    """

    encoder: Any
    x: np.ndarray
    missing: np.ndarray
    groups: np.ndarray


class Pairs(NamedTuple):
    """Canonical rows of samples that both sides measured, and their (folds, pairs) weights."""

    target_x: np.ndarray
    source_x: np.ndarray
    fold_weights: np.ndarray


def match_columns(
    target: Rows,
    source: Rows,
    fold_weights: np.ndarray,
    column_map: Mapping[Any, Any] | None = None,
    pairs: Pairs | None = None,
) -> list[list[ColumnMap]]:
    """Match the columns of two tables, once for each fold.

    Args:
        target: The target's rows.
        source: The source's rows, in random order.
        fold_weights: (folds, rows) weights of the target's rows. The last fold holds out no row.
        column_map: Known matches, from a target column to a source column or None.
        pairs: Samples that both sides measured.

    Returns:
        For each fold, the most probable map and its closest alternative. All maps have the same shapes.

    Raises:
        ValueError: If `column_map` names an unknown or ignored column, or one source column twice.
    """
    pins = resolve_column_map(column_map or {}, target.encoder, source.encoder)
    rows = np.flatnonzero(fold_weights.any(0))[:MAX_ROW_COUNT]
    groups = pad_array(target.groups, len(target.x))[rows]
    fold_weights = fold_weights[:, rows].astype(np.float64)
    target_table = _build_table(target.encoder, target.x[rows], target.missing[rows])
    source_table = _build_table(source.encoder, source.x[:MAX_ROW_COUNT], source.missing[:MAX_ROW_COUNT])
    source_groups = source.groups[:MAX_ROW_COUNT]
    candidates = Candidates(target_table, source_table, pins)
    paired_rows = None
    if pairs is not None:
        sides = ((target.encoder, pairs.target_x), (source.encoder, pairs.source_x))
        tables = [_build_table(encoder, x, None) for encoder, x in sides]
        paired_rows = [PairedRows(tables[0], tables[1], weights) for weights in pairs.fold_weights]

    def fit_fold(
        weights: np.ndarray, source_weights: np.ndarray, fold: int | None
    ) -> tuple[MapBuilder, list[Matching]]:
        marginals = Marginals(target_table, weights), Marginals(source_table, source_weights)
        matcher = Matcher(candidates, *marginals)
        matchings = matcher.find_matchings(score_supervision(matcher, fold), None, count_restarts(fold))
        if matchings[0].shift and len(target_table.columns) <= WIDE_COLUMN_COUNT:
            matcher = Matcher(candidates, *marginals, matchings[0].shift)  # The populations differ.
            matchings = matcher.find_matchings(score_supervision(matcher, fold), None, count_restarts(fold))
        return MapBuilder(matcher), matchings

    def count_restarts(fold: int | None) -> int:
        is_narrow = len(target_table.columns) <= WIDE_COLUMN_COUNT
        return RESTART_COUNT if is_narrow and fold in (None, len(fold_weights) - 1) else 0

    def score_supervision(matcher: Matcher, fold: int | None) -> DependencyScores | None:
        if fold is None:
            return None
        terms = []
        if (memberships := groups * fold_weights[fold, :, None]).any():
            terms.append(score_labels(matcher.target, matcher.source, memberships, source_groups))
        if paired_rows is not None:
            terms.append(score_pairs(matcher.target, matcher.source, *paired_rows[fold]))
        return DependencyScores(*np.sum(terms, axis=0)) if terms else None

    # A row that any fold holds out counts as labeled here, so that this choice depends on no label.
    is_unlabeled = ~groups.any(1) & fold_weights.all(0)
    shared = None
    if is_unlabeled.sum() >= MIN_SHARED_ROWS and is_unlabeled.mean() >= 1 - MAX_LABELED_SHARE:
        shared = fit_fold(is_unlabeled * fold_weights[-1], np.ones(len(source_groups)), None)

    maps: list[list[ColumnMap]] = []
    for fold, weights in enumerate(fold_weights):
        if shared is None:
            weights = weights if weights.any() else np.ones_like(weights)
            builder, matchings = fit_fold(weights, _match_class_shares(weights, groups, source_groups), fold)
        else:
            builder, matchings = shared
            if (supervision := score_supervision(builder.matcher, fold)) is not None:
                is_sure = matchings[0].probabilities.mean() >= MIN_WARM_START_PROBABILITY
                start, restart_count = (matchings[0], 0) if is_sure else (None, count_restarts(fold))
                matchings = builder.matcher.find_matchings(supervision, start, restart_count)
        fold_pairs = paired_rows[fold] if paired_rows else None
        best = builder.build_map(matchings[0], fold_pairs)
        may_give_up = fold == 0 and len(target_table.columns) > MAX_PERSISTENT_WIDTH and not candidates.is_pinned.any()
        if may_give_up and best.confidence < MIN_WIDE_CONFIDENCE:
            no_matches = np.full(len(target_table.columns), -1)
            empty = matchings[0]._replace(matches=no_matches, level_maps={}, runners_up=no_matches)
            maps = [[builder.build_map(empty)] * 2] * len(fold_weights)
            break
        maps.append([best, best if is_same_matching(*matchings) else builder.build_map(matchings[1], fold_pairs)])
    rule_count = get_padded_size(max(len(each.rules.features) for starts in maps for each in starts))
    return [[pad_rules(each, rule_count) for each in starts] for starts in maps]


def _build_table(encoder: Any, x: np.ndarray, missing: np.ndarray | None) -> Table:
    columns = [Column(name, span, encoder.categories.get(name)) for name, span in encoder.feature_slices.items()]
    return Table(columns, x, x == 0 if missing is None else missing, encoder.mean, encoder.scale)


def _match_class_shares(weights: np.ndarray, groups: np.ndarray, source_groups: np.ndarray) -> np.ndarray:
    """Return weights that give the source's rows the class shares of the target's rows."""
    counts = weights @ groups
    shares = normalize(source_groups.sum(0))
    expected = normalize(counts + (weights.sum() - counts.sum()) * shares)
    return np.maximum(source_groups @ (expected / np.where(shares > 0, shares, 1)), MIN_CLASS_WEIGHT)


def resolve_column_map(column_map: Mapping[Any, Any], target: Any, source: Any) -> dict[int, int]:
    """Return `column_map` as indices into the encoded columns of both encoders, with -1 for None.

    Raises:
        ValueError: If it names an unknown column, pins an ignored one, or names one column twice.
    """
    target_indices = {name: index for index, name in enumerate(target.feature_slices)}
    source_indices = {name: index for index, name in enumerate(source.feature_slices)}
    pins: dict[int, int] = {}
    for key, value in column_map.items():
        name = _find_title(key, target, "target")
        if value is None:
            if name in target_indices:
                pins[target_indices[name]] = -1
            continue
        match = _find_title(value, source, "source")
        for title, encoder, side in ((name, target, "target"), (match, source, "source")):
            if title in encoder.ignored:
                raise ValueError(
                    f"column_map names the {side} column {title!r}, which is ignored ({encoder.ignored[title]}). "
                    f"Add it to the {side}'s keep_columns."
                )
        if source_indices[match] in pins.values():
            raise ValueError(f"column_map gives the source column {match!r} to more than one target column.")
        pins[target_indices[name]] = source_indices[match]
    return pins


def _find_title(key: Any, encoder: Any, side: str) -> str:
    """Return the column that `key` names, in any letter case or by index."""
    titles = encoder.titles
    matches = (
        [str(key)] if str(key) in titles else [title for title in titles if fold_text(title) == fold_text(str(key))]
    )
    if len(matches) == 1:
        return matches[0]
    if isinstance(key, int | np.integer) and 0 <= key < len(titles):
        return titles[key]
    raise ValueError(f"column_map names the {side} column {key!r}, but the {side} has {format_names(titles)}.")
