"""The gallery of each kind of input: target rows before and after the map, next to means of source rows."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jmeta.explanation.record import UNLABELED_GROUP, Gallery, GalleryRow, LineChart
from jmeta.explanation.samples import RowSample
from jmeta.features.aggregation import GROUP_SIZE
from jmeta.inputs.images import ImageEncoder
from jmeta.inputs.signals import SignalEncoder
from jmeta.inputs.tables import TableEncoder
from jmeta.scheduling import run_job

MAX_IMAGE_COLUMNS = 10
MAX_IMAGE_SIDE = 128
MAX_SIGNAL_COLUMNS = 5
MAX_DRAWN_CHANNELS = 12
MAX_DRAWN_SAMPLES = 128
LANE_QUANTILE = 0.99  # Of the absolute values in the windows: it fills half of a channel's lane.


class GalleryColumn(NamedTuple):
    """The indices of the target's and the source's rows in one group. Too few source rows to average count as none."""

    title: str
    target_indices: np.ndarray
    source_indices: np.ndarray


def build_gallery(sample: RowSample) -> Gallery | None:
    """Return the gallery for this kind of input, or None if it has none or the sides are of different kinds."""
    encoder_type = type(sample.task.target.encoder)
    if encoder_type not in GALLERY_BUILDERS or not isinstance(sample.metaphor.source.encoder, encoder_type):
        return None
    return GALLERY_BUILDERS[encoder_type](sample)


def build_image_gallery(sample: RowSample) -> Gallery | None:
    """Return one image of each class, its mapped version, and the source's mean image."""
    if not (columns := _select_columns(sample, MAX_IMAGE_COLUMNS)):
        return None
    has_labels = _has_labels(sample)
    shown = [column.target_indices[: 1 if has_labels else None] for column in columns]

    def draw_means(x: np.ndarray, selections: Iterable[np.ndarray], reference: np.ndarray) -> tuple:
        limits = reference.min(), reference.max()
        return tuple(_quantize_image(x[rows].mean(0), *limits) if len(rows) else None for rows in selections)

    rows = (  # Mapped images take the source's range of tones, so that a mismatch in tone is visible.
        GalleryRow("Target", draw_means(sample.x, shown, sample.x)),
        GalleryRow("Mapped", draw_means(sample.mapped, shown, sample.source_x)),
        GalleryRow("Source mean", draw_means(sample.source_x, [c.source_indices for c in columns], sample.source_x)),
    )
    subject = "one labeled image of the class" if has_labels else "the mean of the images predicted as the class"
    return Gallery(tuple(column.title for column in columns), rows, f"Each column starts from {subject}.")


def build_signal_gallery(sample: RowSample) -> Gallery | None:
    """Return one window of each class, its mapped version, and each channel's amplitude and level on both sides."""
    if not (columns := _select_columns(sample, MAX_SIGNAL_COLUMNS)):
        return None
    rows, caption = [], "Amplitude is each channel's standard deviation and level its mean, averaged over the class."
    if _has_labels(sample):
        shown = [column.target_indices[0] for column in columns]
        rows += [
            GalleryRow("Target", _draw_windows(sample.x[shown])),
            GalleryRow("Mapped", _draw_windows(sample.mapped[shown])),
        ]
        caption = (
            f"Each column starts from one labeled window of the class, with its channels from the top down. {caption}"
        )
    else:
        caption = f"Target windows are grouped by their predicted class. {caption}"
    source_encoder = sample.metaphor.source.encoder
    sides = [source_encoder.decode(x).reshape(x.shape) for x in (sample.mapped, sample.source_x)]
    min_span = float(sides[1].std(1).mean())  # So that levels near zero are not magnified into a mismatch.
    for title, statistic in ("Amplitude by channel", np.std), ("Level by channel", np.mean):
        mapped, source = (statistic(windows, axis=1) for windows in sides)
        cells = [
            [values.mean(0) for values in (mapped[column.target_indices], source[column.source_indices]) if len(values)]
            for column in columns
        ]
        rows.append(GalleryRow(title, _draw_charts(cells, min_span), ("mapped target", "source")))
    return Gallery(tuple(column.title for column in columns), tuple(rows), caption)


def build_spectrum_gallery(sample: RowSample) -> Gallery | None:
    """Return the target's mean spectrum before and after the map, over the source's. Other tables have no gallery."""
    source_encoder = sample.metaphor.source.encoder
    assert isinstance(source_encoder, TableEncoder)
    if not source_encoder.is_ordered or min(len(sample.x), len(sample.source_x)) < GROUP_SIZE:
        return None
    source_mean = source_encoder.decode(sample.source_x).mean(0)
    means = sample.task.target.encoder.decode(sample.x).mean(0), source_encoder.decode(sample.mapped).mean(0)
    row = GalleryRow("Mean spectrum", _draw_charts([[mean, source_mean] for mean in means]), ("target", "source"))
    caption = "Channels run from left to right, and both charts have the same vertical scale."
    return Gallery(("Before the map", "After the map"), (row,), caption)


GALLERY_BUILDERS: dict[type[Any], Callable[[RowSample], Gallery | None]] = {
    ImageEncoder: build_image_gallery,
    SignalEncoder: build_signal_gallery,
    TableEncoder: build_spectrum_gallery,
}


def _has_labels(sample: RowSample) -> bool:
    return bool((sample.groups != UNLABELED_GROUP).any())


def _select_columns(sample: RowSample, max_count: int) -> list[GalleryColumn]:
    """Return the groups that have a labeled row or, with no labels, enough predicted rows to average."""
    labels = sample.metaphor.source.labels
    groups, min_row_count = sample.groups, 1
    if not _has_labels(sample):
        outputs = sample.metaphor.output_mapping.invert(run_job(sample.metaphor.schedule_heads(sample.mapped))[0])
        groups, min_row_count = labels.get_groups(labels.round_outputs(outputs)).argmax(1), GROUP_SIZE
    columns = []
    for group, name in enumerate(labels.group_names):
        target_indices, source_indices = np.flatnonzero(groups == group), np.flatnonzero(sample.source_groups == group)
        if len(target_indices) >= min_row_count:
            is_private = len(source_indices) < GROUP_SIZE
            columns.append(GalleryColumn(name, target_indices, source_indices[:0] if is_private else source_indices))
    return columns[:max_count]


def _quantize_image(image: np.ndarray, low: float, high: float) -> np.ndarray:
    stride = -(-max(image.shape[:2]) // MAX_IMAGE_SIDE)
    tones = (image[::stride, ::stride] - low) / (high - low or 1)
    return (np.iinfo(np.uint8).max * tones.clip(0, 1)).round().astype(np.uint8)


def _draw_windows(windows: np.ndarray) -> tuple[LineChart, ...]:
    """Return a chart for each window, with one lane for each channel."""
    stride = -(-windows.shape[1] // MAX_DRAWN_SAMPLES)
    windows = windows[:, ::stride, :MAX_DRAWN_CHANNELS]
    lane_height = 2 * np.quantile(np.abs(windows), LANE_QUANTILE) or 1
    lanes = np.float32(windows / lane_height - np.arange(windows.shape[2]))
    return tuple(LineChart(tuple(window.T), 0.5 - windows.shape[2], 0.5) for window in lanes)


def _draw_charts(cells: Sequence[Sequence[np.ndarray]], min_span: float = 0) -> tuple[LineChart, ...]:
    """Return a chart for each list of series, all with one vertical range of at least `min_span`."""
    values = np.concatenate([series for cell in cells for series in cell])
    padding = max(min_span - np.ptp(values), 0) / 2
    low, high = float(values.min() - padding), float(values.max() + padding)
    return tuple(LineChart(tuple(series.astype(np.float32) for series in cell), low, high) for cell in cells)
