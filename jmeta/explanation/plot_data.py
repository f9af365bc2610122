"""The data of a report's figures. Source rows and unlabeled rows appear only as means of several rows."""

import numpy as np

from jmeta.arrays import compute_principal_axes, flatten_rows
from jmeta.explanation.galleries import build_gallery
from jmeta.explanation.record import UNLABELED_GROUP, PlotData, PointCloud
from jmeta.explanation.samples import RowSample
from jmeta.features.aggregation import GROUP_SIZE, average_neighbors
from jmeta.features.base import apply_transforms, compute_descriptors, fit_transforms
from jmeta.inputs.base import InputEncoder


def build_plot_data(sample: RowSample, loss_curve: np.ndarray) -> PlotData:
    """Return the figures of the sample's metaphor."""
    task, _, x, mapped, groups, source_x, source_groups = sample
    target, source = task.target, task.source
    metric = (source.statistics.prototypes.metric,)
    (source_features,), (mapped_features,) = apply_transforms(metric, source_x), apply_transforms(metric, mapped)
    (target_points,) = _project_rows(_compute_features(target.encoder, x))
    source_points, mapped_points = _project_rows(source_features, mapped_features)
    # Both views of the target average the same rows.
    points, point_groups = _aggregate_unlabeled(np.hstack([target_points, mapped_points]), groups)
    return PlotData(
        loss_curve=loss_curve,
        group_names=source.base_model.labels.group_names,
        source=PointCloud(*_aggregate_points(source_points, source_groups)),
        target=PointCloud(points[:, :2], point_groups),
        mapped=PointCloud(points[:, 2:], point_groups),
        gallery=build_gallery(sample),
    )


def _compute_features(encoder: InputEncoder, x: np.ndarray) -> np.ndarray:
    """Return `x` under the feature transform that its family finds the most probable."""
    family, weights = encoder.feature_family, np.ones(len(x), np.float32)
    descriptors = compute_descriptors(family.descriptor, x)
    scalers, log_prior = family.fit_target_scalers(descriptors, weights)
    transform = fit_transforms(family.descriptor, scalers, descriptors, weights)[int(np.argmax(log_prior))]
    return transform.transform_descriptors(descriptors)


def _project_rows(reference: np.ndarray, *others: np.ndarray) -> list[np.ndarray]:
    """Return `reference` and `others` on the first two principal axes of `reference`."""
    reference = flatten_rows(np.asarray(reference))
    mean = reference.mean(0)
    axes = compute_principal_axes(reference, np.ones(len(reference), np.float32), 2)
    return [np.float32((flatten_rows(np.asarray(rows)) - mean) @ axes) for rows in (reference, *others)]


def _aggregate_points(points: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return average_neighbors(points, groups) if len(points) >= GROUP_SIZE else (points[:0], groups[:0])


def _aggregate_unlabeled(points: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    is_labeled = groups != UNLABELED_GROUP
    means, _ = _aggregate_points(points[~is_labeled], np.zeros(np.count_nonzero(~is_labeled), int))
    return np.vstack([means, points[is_labeled]]), np.append(np.full(len(means), UNLABELED_GROUP), groups[is_labeled])
