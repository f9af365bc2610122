"""From the arguments of `fit` to a plan: the target's rows, and one task for each source."""

__lazy_modules__ = ["jmeta.text.translation"]

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jmeta.arrays import flatten_rows, pad_array
from jmeta.config import LossConfig
from jmeta.inputs import as_rows, learn_format
from jmeta.inputs.base import InputEncoder
from jmeta.inputs.finite import require_finite
from jmeta.inputs.rows import take_rows
from jmeta.labels import LabelEncoder, OutputMapping
from jmeta.problem import Problem
from jmeta.scheduling import Call, Job
from jmeta.source.fitting import FittedSource
from jmeta.spaces.base import Space, SpaceContext
from jmeta.spaces.registry import SPACES, get_encoder_view, select_spaces
from jmeta.target import MAX_BLOCK_PAIRS, LabeledRows, TargetData, build_target
from jmeta.text.translation import prepare_translation

MAX_PAIRS = 2**17
MAX_SMALL_VALUES = 2**18


class FitSettings(NamedTuple):
    """An estimator's validated settings. `spaces` is empty for "auto"."""

    spaces: tuple[Space, ...]
    loss: LossConfig
    optimizer: Any
    steps: int
    seed: int
    column_map: Mapping[Any, Any]
    keep_columns: Sequence[Any]
    drop_columns: Sequence[Any]
    encoder: Any = None


class EncodedLabels(NamedTuple):
    """The target's y, and how it relates to each source's.

    Attributes:
        is_labeled: Marks the rows of X that have a y.
        y: Their outputs.
        options: `(index among the user's sources, source, output mapping)` for each task.
        needs_class_mapping: Whether the mappings are placeholders that a search must replace.
    """

    encoder: LabelEncoder
    is_labeled: np.ndarray
    y: np.ndarray
    options: list[tuple[int, FittedSource, OutputMapping]]
    needs_class_mapping: bool = False


class SourceTask(NamedTuple):
    """One source under one output mapping, and the spaces to search.

    Attributes:
        pairs: Every pair, as canonical `(target_rows, source_rows)`, or None.
        hides_labels: Whether the search treats the labeled rows as unlabeled.
    """

    source: FittedSource
    source_index: int
    output_mapping: OutputMapping
    spaces: tuple[Space, ...]
    target: TargetData
    pairs: tuple[np.ndarray, np.ndarray] | None
    hides_labels: bool = False

    def build_problem(self) -> Problem:
        """Return the problem, with nothing prepared."""
        target, labels = self.target, self.source.base_model.labels
        block_size, row_count = len(target.y), len(target.samples)
        y = pad_array(self.output_mapping.invert(target.y[:row_count]), block_size)
        groups = pad_array(labels.get_groups(y[:row_count]), block_size)
        weights = target.weights.copy()
        has_rows = self.source.statistics.prototypes.groups.any(0)
        if has_rows.sum() == 1:  # A single concept cannot say where other rows belong.
            groups *= has_rows
            weights[block_size:] = 0
        weights[:block_size] *= groups.sum(1)
        if self.hides_labels:
            y, groups = np.zeros_like(y), np.zeros_like(groups)
        problem = Problem(self.source.statistics, target.x, weights, y, groups)
        if self.pairs is None:
            return problem
        rows = slice(target.labeled_count, row_count)
        paired_source_rows = np.zeros((block_size, *self.pairs[1].shape[1:]), np.float32)
        paired_source_rows[rows] = self.pairs[1][: target.pair_count]
        pair_weights = np.zeros(block_size, np.float32)
        pair_weights[rows] = 1 / np.bincount(target.samples[rows])[target.samples[rows]]
        return problem._replace(paired_source_rows=paired_source_rows, pair_weights=pair_weights)

    def prepare_space(
        self, space: Space, problem: Problem, fold_weights: np.ndarray, column_map: Mapping[Any, Any]
    ) -> Job[dict]:
        """Return a job that gives `Problem.prepared` for `space`, with a leading axis of folds."""
        if space.prepare is None:
            return {}
        shape_rows: Any = flatten_rows if space.flattens else np.asarray
        context = SpaceContext(
            target=get_encoder_view(space, self.target.encoder),
            source=get_encoder_view(space, self.source.base_model.encoder),
            problem=problem.flatten() if space.flattens else problem,
            fold_weights=fold_weights,
            target_missing=shape_rows(self.target.missing),
            source_x=shape_rows(self.source.x),
            source_groups=self.source.groups,
            source_missing=shape_rows(self.source.missing),
            column_map=column_map,
            pairs=None if self.pairs is None else (shape_rows(self.pairs[0]), shape_rows(self.pairs[1])),
        )
        (prepared,) = yield [
            Call(space.prepare, (), (context,), description=f"preparing {space.name}", is_host_only=True)
        ]
        return {space.name: prepared}


class FitPlan(NamedTuple):
    """A validated fit.

    Attributes:
        is_blended: Whether candidates are averaged with a target-only learner. If not, the best map predicts alone.
    """

    target: TargetData
    labels: LabelEncoder
    tasks: list[SourceTask]
    settings: FitSettings
    is_blended: bool
    needs_class_mapping: bool

    @property
    def is_small(self) -> bool:
        """Whether the matrices are too small for BLAS to gain from threads."""
        pair_sizes = (side.size for task in self.tasks for side in task.pairs or ())
        return max([self.target.x.size, *pair_sizes]) <= MAX_SMALL_VALUES


def build_plan(
    rows: Any, labels: EncodedLabels, weights: np.ndarray, unlabeled: Any, pairs: Any, settings: FitSettings
) -> FitPlan:
    """Validate and encode the target.

    Args:
        rows: X as a result of `as_rows`, or None.
        labels: Its y.
        weights: Its sample weights.
        unlabeled: As in `fit`.
        pairs: As in `fit`.
        settings: The estimator's.
    """
    source_encoders = [source.base_model.encoder for _, source, _ in labels.options]
    is_raw = settings.encoder is not None
    pools = [] if unlabeled is None or _is_empty(unlabeled) else [as_rows(unlabeled, "unlabeled", is_raw)]
    for pool in pools:
        require_finite(pool, "The unlabeled data")
    labeled = None
    if rows is not None:
        require_finite(rows)
        is_used = labels.is_labeled & (weights > 0)
        if is_used.any():
            labeled = LabeledRows(take_rows(rows, is_used), labels.y[is_used[labels.is_labeled]], weights[is_used])
        if not labels.is_labeled.all():
            pools.insert(0, take_rows(rows, ~labels.is_labeled))
    if labeled is None and pairs is None and not pools:
        raise ValueError("fit needs labeled rows, unlabeled rows or pairs, but got none.")
    if labeled is None and labels.needs_class_mapping:
        raise ValueError('labels="match" needs labeled rows.')

    first_rows = rows if rows is not None else pools[0] if pools else None
    fit_encoder: Callable[..., InputEncoder] | None = None
    if not is_raw:
        fit_encoder, pairs = prepare_translation(first_rows, pairs, source_encoders, labeled is not None)
    is_dictionary_only = fit_encoder is not None and labeled is None  # The dictionary holds all that the pairs say.
    paired, source_rows = (None, []) if pairs is None else _read_pairs(pairs, labels, is_raw)
    if fit_encoder is None:
        kind = "signals" if any(encoder.kind == "signals" for encoder in source_encoders) else None
        columns = {"keep_columns": settings.keep_columns, "drop_columns": settings.drop_columns}
        fit_encoder = partial(learn_format, kind=kind, encoder=settings.encoder, references=source_encoders, **columns)
    target = build_target(labeled, paired, pools, labels.encoder, fit_encoder, np.random.default_rng(settings.seed))
    target_rows = None if paired is None else target.encoder.encode(paired.rows)
    all_pairs = [None if target_rows is None else (target_rows, side) for side in source_rows or source_encoders]
    tasks = _build_tasks(target, labels, all_pairs, settings)
    if is_dictionary_only:
        return FitPlan(target, labels.encoder, tasks, settings._replace(steps=0), False, False)
    return FitPlan(target, labels.encoder, tasks, settings, len(settings.spaces) != 1, labels.needs_class_mapping)


def _build_tasks(
    target: TargetData, labels: EncodedLabels, all_pairs: list[Any], settings: FitSettings
) -> list[SourceTask]:
    """Return a task for each source that some space suits, and that has some of the labeled classes."""
    requested, has_labels = settings.spaces, bool(len(target.samples))
    if settings.column_map:  # Only the column matcher can obey it.
        if set(requested) - {SPACES["reorder"]}:
            raise ValueError(
                'column_map needs spaces="auto" or spaces="reorder", since no other space matches columns.'
            )
        requested = (SPACES["reorder"],)
    tasks, objections = [], []
    for (index, source, mapping), pairs in zip(labels.options, all_pairs, strict=True):
        spaces, reasons = select_spaces(requested, target.encoder, source.base_model.encoder, has_labels)
        objections += reasons
        if spaces and (not has_labels or source.base_model.labels.get_groups(mapping.invert(target.y)).any()):
            tasks.append(SourceTask(source, index, mapping, spaces, target, pairs))
    if not tasks or not {space for task in tasks for space in task.spaces}.issuperset(requested):
        raise ValueError(f"The space {'; '.join(dict.fromkeys(objections))}.")
    return tasks


def _is_empty(rows: Any) -> bool:
    return hasattr(rows, "__len__") and not hasattr(rows, "nnz") and len(rows) == 0


def _read_pairs(pairs: Any, labels: EncodedLabels, is_raw: bool) -> tuple[LabeledRows, list[np.ndarray]]:
    """Return the target's side, labeled by the first source's model, and the other side as each source encodes it."""
    if labels.needs_class_mapping:
        raise ValueError('pairs cannot be combined with labels="match". Give the classes as a dict.')
    if not (isinstance(pairs, tuple | list) and len(pairs) == 2):
        raise TypeError("pairs must be (target_rows, source_rows).")
    target_rows, source_rows = (
        as_rows(pairs[0], "The target side of pairs", is_raw),
        as_rows(pairs[1], "The source side of pairs", labels.options[0][1].base_model.encoder.takes_raw_rows),
    )
    if (count := len(target_rows)) != len(source_rows):
        raise ValueError(
            f"pairs has {count} target rows but {len(source_rows)} source rows. Row i of each is one sample."
        )
    if count > MAX_PAIRS:
        raise ValueError(f"pairs has {count:,} rows, and the limit is {MAX_PAIRS:,}.")
    if count > MAX_BLOCK_PAIRS:  # The labeled block takes the first ones.
        order = np.random.default_rng(0).permutation(count)
        target_rows, source_rows = take_rows(target_rows, order), take_rows(source_rows, order)
    try:
        encoded = [source.base_model.encoder.encode(source_rows) for _, source, _ in labels.options]
    except ValueError as error:
        raise ValueError(f"The source side of pairs must be like the rows of every source. {error}") from error
    _, source, mapping = labels.options[0]
    predictions = np.asarray(source.get_model().models[0].predict(encoded[0][:MAX_BLOCK_PAIRS]))
    y = pad_array(labels.encoder.round_outputs(mapping(predictions)), count)
    return LabeledRows(target_rows, y, np.ones(count, np.float32)), encoded
