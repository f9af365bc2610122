"""The result of reading one file or directory."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from jmeta.inputs.text_column import NumberFormat

type DecimalMark = Literal[".", ","] | None


class Dataset(NamedTuple):
    """The rows of one file or directory, ready for `Source`, `fit` or `predict`.

    Attributes:
        rows: A Polars frame without the label columns, an array, or a list of images of any size.
        labels: One label for each row, with None for an unlabeled row, or a list of them for each row if several label
            columns were requested. None if no label was requested.
        names: The path of each image or window, relative to its directory.
        notices: What the reader skipped or assumed.
        id_column: The name of the column that identifies the rows, if there is one. It stays in `rows`.
        ids: The cells of that column as the file spells them.
        number_formats: The decimal mark and unit with which each numeric column was read.
        has_exact_labels: Whether the labels are directory names or a typed column, whose spellings never merge.
    """

    rows: Any
    labels: list | None = None
    names: tuple[str, ...] | None = None
    notices: tuple[str, ...] = ()
    id_column: str | None = None
    ids: tuple[str | None, ...] | None = None
    number_formats: Mapping[str, NumberFormat] | None = None
    has_exact_labels: bool = False

    @property
    def image_shape(self) -> tuple[int, ...] | None:
        """The shape of one image or window, or None for other rows."""
        return self.rows.shape[1:] if isinstance(self.rows, np.ndarray) and self.rows.ndim > 2 else None

    def take_rows(self, indices: Any) -> Self:
        """Return the data set with only the rows at the integer `indices`."""
        indices = np.asarray(indices, np.intp)

        def take(values: Any) -> Any:
            return None if values is None else type(values)(values[index] for index in indices)

        rows = take(self.rows) if isinstance(self.rows, list) else self.rows[indices]
        return self._replace(rows=rows, labels=take(self.labels), names=take(self.names), ids=take(self.ids))

    def add_notices(self, *notices: str) -> Self:
        """Return the data set with more notices."""
        return self._replace(notices=(*self.notices, *notices))


class LabelNotFoundError(ValueError):
    """A file has none of the requested label columns or arrays."""
