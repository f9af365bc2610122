"""The plain data of an explanation, which a model file stores."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

COVERAGE = 0.9
UNLABELED_GROUP = -1

type PredictionMode = Literal["averaged", "single", "target only"]


class Interval(NamedTuple):
    """An interval for an error, with the coverage `COVERAGE`."""

    low: float
    high: float


class RankingEntry(NamedTuple):
    """One candidate of model averaging.

    Attributes:
        source: None for the target-only learner, which also has no complexity and no loss.
        probability: Its posterior probability.
        complexity: The map's degrees of freedom.
        held_out_error: None if no labeled row can be predicted from the others.
    """

    source: str | None
    space: str
    probability: float
    complexity: float | None
    loss: float | None
    held_out_error: float | None


class PointCloud(NamedTuple):
    """Points on two principal axes. `groups` holds indices into `PlotData.group_names`, or `UNLABELED_GROUP`."""

    points: np.ndarray
    groups: np.ndarray


class LineChart(NamedTuple):
    """Series that each span the chart's width, and share the vertical range from `low` to `high`."""

    series: tuple[np.ndarray, ...]
    low: float
    high: float


class GalleryRow(NamedTuple):
    """One row of a gallery.

    Attributes:
        cells: For each column, a uint8 image, a chart or None.
        legend: The name of each series in the charts, or nothing if they are drawn alike.
    """

    title: str
    cells: tuple[np.ndarray | LineChart | None, ...]
    legend: tuple[str, ...] = ()


class Gallery(NamedTuple):
    """A grid that shows target rows before and after the map, next to summaries of the source."""

    column_titles: tuple[str, ...]
    rows: tuple[GalleryRow, ...]
    caption: str


class PlotData(NamedTuple):
    """The numbers behind a report's figures. It holds no single source row and no single unlabeled row.

    Attributes:
        loss_curve: The loss at each optimizer step.
        group_names: The source's classes, or bands of y.
        source: The source, on its principal axes.
        target: The target, on its own principal axes.
        mapped: The mapped target, on the source's axes.
    """

    loss_curve: np.ndarray
    group_names: tuple[str, ...]
    source: PointCloud
    target: PointCloud
    mapped: PointCloud
    gallery: Gallery | None


@dataclass(frozen=True)
class ExplanationData:
    """The fields of `Explanation`, which documents them."""

    source: str
    space: str
    summary: str
    details: tuple[str, ...]
    facts: Any
    matches: dict[Any, Any]
    helps: bool | None
    metaphor_share: float
    ranking: tuple[RankingEntry, ...]
    epsilon: float | None
    source_error: float
    error: Interval | None
    target_only_error: Interval | None
    is_numeric: bool
    notices: tuple[str, ...]
    mode: PredictionMode
    plot: PlotData = field(repr=False, compare=False)
