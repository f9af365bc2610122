"""The target's y, encoded and related to each source's: shared or mapped classes, or numbers in either's units."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jmeta.inputs.labels import UNLABELED, encode_labels, encode_values
from jmeta.labels import ClassEncoder, OutputMapping, ValueEncoder
from jmeta.plan import EncodedLabels
from jmeta.source.sampling import MAX_CLASSES
from jmeta.source.source import Source

MIN_UNIT_ROWS = 3
MAX_UNIT_Z_SCORE = (
    2.5  # Labels whose mean or log standard deviation is further from the source's may be in other units.
)


def encode_target_classes(sources: Sequence[Source], y: Any, row_count: int, setting: Any) -> EncodedLabels:
    """Encode class labels. `setting` is the classifier's `labels`."""
    labels, codes = encode_labels(y, row_count)
    fitted = [source.of_classes for source in sources]
    encoders: list[Any] = [source.base_model.labels for source in fitted]
    known = [label for encoder in encoders for label in encoder.classes.tolist()]
    if isinstance(setting, Mapping):
        _check_class_mapping(labels.tolist(), known, setting)
        classes = encode_labels(list(setting), len(setting))[0]
        meanings = [[setting[label] for label in classes.tolist()]] * len(fitted)
    elif setting == "shared":
        _check_shared_labels(labels.tolist(), known)
        classes = encoders[0].classes if len(encoders) == 1 else encode_labels(known, len(known))[0]
        meanings = [classes.tolist()] * len(fitted)
    elif setting == "match":
        classes = labels
        meanings = [encoder.classes[:1].tolist() * len(classes) for encoder in encoders]
    else:
        raise ValueError(f'labels must be "shared", "match" or a dict, not {setting!r}.')
    if len(classes) > MAX_CLASSES:
        raise ValueError(f"There are {len(classes):,} classes, and the limit is {MAX_CLASSES}.")
    if not len(classes):
        raise ValueError('labels="match" needs labeled rows.')
    encoder = ClassEncoder.from_classes(classes)
    indices = np.array([classes.tolist().index(label) for label in labels.tolist()], int)
    options = [
        (index, source, encoder.map_classes(meanings[index], encoders[index])) for index, source in enumerate(fitted)
    ]
    is_labeled = codes != UNLABELED
    return EncodedLabels(encoder, is_labeled, encoder.encode(indices[codes[is_labeled]]), options, setting == "match")


def encode_target_values(sources: Sequence[Source], y: Any, row_count: int, may_change_units: bool) -> EncodedLabels:
    """Encode numbers. Labels that are unlike the source's also get a task in which y's units differ."""
    fitted = [source.of_numbers for source in sources]
    encoders: list[Any] = [source.base_model.labels for source in fitted]
    encoder: ValueEncoder = encoders[0]
    values = encode_values(y, row_count) if row_count else np.zeros((0, *encoder.mean.shape))
    is_labeled = ~np.isnan(values).reshape(row_count, -1 if row_count else 1).any(1)
    values = values[is_labeled] if is_labeled.any() else np.zeros((0, *encoder.mean.shape))
    if any(other.mean.shape != values.shape[1:] for other in encoders):
        raise ValueError(f"y has shape {np.shape(y)}, but the source's y has {encoder.output_count} column(s).")
    has_other_units = may_change_units and _may_have_other_units(encoder.encode(values))
    if has_other_units:
        own = ValueEncoder.fit(values)
        encoder = replace(encoder, mean=own.mean, scale=own.scale)
    options = [(index, source, encoder.map_values(encoders[index])) for index, source in enumerate(fitted)]
    if has_other_units:  # Standardized values then mean the same on both sides.
        identity = OutputMapping(
            np.eye(encoder.output_count, dtype=np.float32), np.zeros(encoder.output_count, np.float32)
        )
        options += [(index, source, identity) for index, source in enumerate(fitted)]
    return EncodedLabels(encoder, is_labeled, encoder.encode(values), options)


def _may_have_other_units(standardized: np.ndarray) -> bool:
    count = len(standardized)
    if count < MIN_UNIT_ROWS or not (std := standardized.astype(float).std(0, ddof=1)).all():
        return False
    z_scores = np.abs([standardized.mean(0) * count**0.5, np.log(std) * (2 * (count - 1)) ** 0.5])
    return bool((z_scores > MAX_UNIT_Z_SCORE).any())


def _check_shared_labels(labels: list[Any], known: list[Any]) -> None:
    unknown = [label for label in labels if label not in known]
    if -1 in unknown or "-1" in unknown:
        raise ValueError(
            "The target has the label -1, which no source has. To mark a row as unlabeled, use None or NaN."
        )
    if unknown:
        raise ValueError(
            f"The target has the label {unknown[0]!r}, which no source has. The source labels are "
            f'{known!r:.200}. If the sides name their classes differently, pass labels="match" or a dict.'
        )


def _check_class_mapping(labels: list[Any], known: list[Any], mapping: Mapping[Any, Any]) -> None:
    if missing := [label for label in labels if label not in mapping]:
        raise ValueError(f"labels does not say which source class the target's {missing[0]!r} is.")
    if unknown := [label for label in mapping.values() if label not in known]:
        raise ValueError(f"labels names the source class {unknown[0]!r}, which no source has.")
