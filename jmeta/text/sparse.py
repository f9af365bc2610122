"""Sparse matrix helpers."""

__lazy_modules__ = ["scipy.sparse"]

from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from jmeta.arrays import TINY


class SparseMatrix(NamedTuple):
    """The arrays of a CSR matrix, as plain data that a model file can hold."""

    data: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray
    shape: tuple[int, int]

    @classmethod
    def from_csr(cls, matrix: csr_array) -> Self:
        return cls(matrix.data.astype(np.float32), matrix.indices, matrix.indptr, matrix.shape)

    def to_csr(self) -> csr_array:
        return csr_array((self.data, self.indices, self.indptr), self.shape)


def normalize_counts(counts: csr_array, pseudocount: float = TINY) -> csr_array:
    """Divide each row by its sum plus `pseudocount`, which shrinks rows with little evidence towards zero."""
    return csr_array(counts * (1 / (counts.sum(1) + pseudocount))[:, None])
