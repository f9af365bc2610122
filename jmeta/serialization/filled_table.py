"""Constant cells for ignored columns, which a user's model from a version 1 file may depend on."""

__lazy_modules__ = ["narwhals"]

from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from jmeta.inputs.tables import TableEncoder


class FilledTableEncoder(NamedTuple):
    """Takes the place of a `UserModel`'s encoder.

    Attributes:
        encoder: The source's encoder.
        cells: For some ignored columns, an array with the one cell that fills the column.
    """

    encoder: TableEncoder
    cells: dict[str, np.ndarray]

    def restore(self, canonical: np.ndarray) -> Any:
        """Return `encoder.restore(canonical)`, with `cells` in place of nulls."""
        table = self.encoder.restore(canonical)
        if isinstance(table, np.ndarray):
            table = table.astype(object)
            for name, cell in self.cells.items():
                table[:, self.encoder.titles.index(name)] = cell.astype(object)
            return table
        frame = nw.from_native(table, eager_only=True)
        columns = [
            nw.new_series(name, cell.repeat(len(frame)), backend=frame.implementation)
            for name, cell in self.cells.items()
        ]
        return frame.with_columns(columns).to_native()
