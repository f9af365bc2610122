"""A fitted model's error on labeled rows."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from jmeta.explanation.intervals import compute_rate_interval, compute_rmse_interval
from jmeta.explanation.record import COVERAGE, Interval
from jmeta.inputs.labels import UNLABELED, encode_labels, encode_values
from jmeta.inputs.messages import format_names


@dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate`. Printing it gives a summary.

    Attributes:
        error: The error rate, or the root mean square error over all columns of y.
        interval: Its 90 % confidence interval.
        row_count: The rows that have a label.
        skipped_count: The rows that have none.
    """

    error: float
    interval: Interval
    row_count: int
    skipped_count: int

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as plain values, as `jmeta evaluate --json` prints them."""
        return asdict(self) | {"interval": self.interval._asdict()}

    def _format_error(self, title: str, number_format: str) -> str:
        error, low, high = (format(value, number_format).replace("%", " %") for value in (self.error, *self.interval))
        line = f"{title}: {error} on {self.row_count:,} rows ({100 * COVERAGE:.0f} % interval: {low} to {high})"
        return f"{line}\nSkipped {self.skipped_count:,} rows that have no label." if self.skipped_count else line


@dataclass(frozen=True)
class ClassificationEvaluation(Evaluation):
    """A classifier's `Evaluation`.

    Attributes:
        classes: The model's classes, followed by any true label that it does not know and so always gets wrong.
        confusion_matrix: At `[i][j]`, the number of rows of `classes[i]` that were predicted as `classes[j]`.
    """

    classes: list[Any]
    confusion_matrix: list[list[int]]

    def __str__(self) -> str:
        rows = [["true \\ predicted", *self.classes]]
        rows += [[label, *counts] for label, counts in zip(self.classes, self.confusion_matrix, strict=True)]
        widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
        lines = ["  ".join(str(cell).rjust(width) for cell, width in zip(row, widths, strict=True)) for row in rows]
        return "\n".join([self._format_error("Error", ".1%"), "", *lines])


@dataclass(frozen=True)
class RegressionEvaluation(Evaluation):
    """A regressor's `Evaluation`.

    Attributes:
        r2: R², averaged over the columns of y, or None if one of them is constant.
        column_errors: The root mean square error of each column of y.
    """

    r2: float | None
    column_errors: list[float]

    def __str__(self) -> str:
        lines = [self._format_error("RMSE", ".4g")]
        if len(self.column_errors) > 1:
            lines.append(f"RMSE of each column: {', '.join(f'{error:.4g}' for error in self.column_errors)}")
        lines.append("R²: undefined, since y is constant" if self.r2 is None else f"R²: {self.r2:.3f}")
        return "\n".join(lines)


def evaluate(model: Any, X: Any, y: Any) -> Evaluation:
    """Measure the error of `model` on rows that it was not fitted on.

    Args:
        model: A fitted or loaded classifier or regressor.
        X: The rows.
        y: Their true labels. A row whose label is None or NaN is skipped.

    Returns:
        The error with its interval, and the confusion matrix for classes or R² for numbers.

    Raises:
        ValueError: If no row has a label, or if no label is one of the model's classes.
    """
    predictions = model.predict(X)
    if (classes := getattr(model, "classes_", None)) is None:
        return _evaluate_numbers(predictions, y)
    return _evaluate_classes(predictions, y, classes.tolist())


def _evaluate_classes(predictions: np.ndarray, y: Any, model_classes: list[Any]) -> Evaluation:
    true_labels, codes = encode_labels(y, len(predictions))
    is_labeled = codes != UNLABELED
    row_count = _count_labeled_rows(is_labeled)
    if set(model_classes).isdisjoint(true_labels.tolist()):
        raise ValueError(
            f"The labels {format_names(true_labels.tolist())} are not among the model's classes, "
            f"{format_names(model_classes)}."
        )
    classes = list(dict.fromkeys([*model_classes, *true_labels.tolist()]))
    index_by_label = {label: index for index, label in enumerate(classes)}
    true_indices, predicted_indices = (
        [index_by_label[label] for label in labels.tolist()]
        for labels in (true_labels[codes[is_labeled]], predictions[is_labeled])
    )
    matrix = np.zeros((len(classes), len(classes)), int)
    np.add.at(matrix, (true_indices, predicted_indices), 1)
    error = (row_count - int(matrix.trace())) / row_count
    interval = compute_rate_interval(error, error, row_count)
    return ClassificationEvaluation(error, interval, row_count, len(codes) - row_count, classes, matrix.tolist())


def _evaluate_numbers(predictions: np.ndarray, y: Any) -> Evaluation:
    values = encode_values(y, len(predictions)).reshape(len(predictions), -1)
    predictions = predictions.reshape(len(predictions), -1)
    if values.shape != predictions.shape:
        raise ValueError(f"y has {values.shape[1]} column(s), but the model predicts {predictions.shape[1]}.")
    is_labeled = ~np.isnan(values).any(1)
    row_count = _count_labeled_rows(is_labeled)
    squares = (predictions - values)[is_labeled] ** 2
    error = math.sqrt(squares.mean())
    # Heavy-tailed errors count as fewer Gaussian ones (Satterthwaite's approximation).
    spread = squares.mean(1).var()
    effective_count = row_count * (min(2 * error**4 / spread, 1) if spread else 1)
    variances = values[is_labeled].var(0)
    return RegressionEvaluation(
        error=error,
        interval=compute_rmse_interval(error, effective_count),
        row_count=row_count,
        skipped_count=len(values) - row_count,
        r2=float(np.mean(1 - squares.mean(0) / variances)) if np.ptp(values[is_labeled], 0).all() else None,
        column_errors=np.sqrt(squares.mean(0)).tolist(),
    )


def _count_labeled_rows(is_labeled: np.ndarray) -> int:
    if not is_labeled.any():
        raise ValueError("No row has a label, so there is no error to measure.")
    return int(is_labeled.sum())
