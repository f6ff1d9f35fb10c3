"""The bins of mostly-zero features, stored in memory proportional to their non-zero values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from arrowgbm._kernels.binning.binned_matrix import BinnedMatrix
from arrowgbm._kernels.binning.sparse_binned_matrix import SparseBinnedMatrix
from arrowgbm._kernels.binning.sparse_binning import extract_nonzeros
from arrowgbm._kernels.columnar.batch import Batch


@dataclass(frozen=True)
class SparseBins:
    """One column for each of `DatasetMetadata.sparse_features`."""

    matrix: sparse.csc_array  # the uint8 bins that differ from `zero_bins`; an explicit 0 is missing
    zero_bins: np.ndarray  # uint8, the bin of the value 0

    def take(self, indices: np.ndarray) -> Self:
        return replace(self, matrix=self.matrix[indices].sorted_indices())

    def count_rows(self, column: int, n_bins: int) -> np.ndarray:
        """Return the row count of each bin of `column`."""
        start, stop = self.matrix.indptr[column : column + 2]
        counts = np.bincount(self.matrix.data[start:stop], minlength=n_bins)
        counts[self.zero_bins[column]] = self.matrix.shape[0] - (stop - start)
        return counts

    def list_entries(self, is_selected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the row of each entry in the selected columns, and the row count of that entry's bin."""
        selected = replace(self, matrix=self.matrix[:, is_selected])
        _, inverse, counts = np.unique(selected._compute_keys(), return_inverse=True, return_counts=True)
        return selected.matrix.indices, counts[inverse]

    def _compute_keys(self) -> np.ndarray:
        """Return a uint64 per entry that identifies its column and bin."""
        columns = np.repeat(np.arange(self.matrix.shape[1], dtype=np.uint64), np.diff(self.matrix.indptr))
        return columns << 8 | self.matrix.data

    def hash_rows(self) -> np.ndarray:
        """Return one uint64 per row, which is equal for rows with equal bins."""
        keys = self._compute_keys() * np.uint64(0x9E3779B97F4A7C15)
        hashes = np.zeros(self.matrix.shape[0], np.uint64)
        np.add.at(hashes, self.matrix.indices, (keys ^ keys >> 29) * (keys | 1))
        return hashes


def compute_sparse_ranges(batch: Batch, slots: np.ndarray) -> np.ndarray:
    """Return the (minimum, maximum) of each slot's values other than NaN, from its non-zero values."""
    values, _, offsets = extract_nonzeros(batch, slots)
    counts = np.diff(offsets)
    ranges = np.where((counts < batch.n_rows)[:, None], 0.0, [np.inf, -np.inf])
    has_values, starts = counts > 0, offsets[:-1][counts > 0]
    ranges[has_values, 0] = np.fmin(ranges[has_values, 0], np.fmin.reduceat(values, starts))
    ranges[has_values, 1] = np.fmax(ranges[has_values, 1], np.fmax.reduceat(values, starts))
    return ranges


def create_binned_matrix(
    columns: Sequence[np.ndarray | None], dtype: type, n_rows: int, sparse_bins: SparseBins | None
) -> BinnedMatrix:
    """Each None in `columns` stands for the next column of `sparse_bins`."""
    arrays = [None if column is None else column.astype(dtype, copy=False) for column in columns]
    if sparse_bins is None:
        return BinnedMatrix(arrays, n_rows)
    matrix, is_sparse = sparse_bins.matrix, np.array([column is None for column in columns])
    offsets = matrix.indptr[np.append(0, is_sparse.cumsum())].astype(np.int64)
    default_bins = np.zeros(len(columns), np.uint8)
    default_bins[is_sparse] = sparse_bins.zero_bins
    rows = matrix.indices.astype(np.int32, copy=False)
    return SparseBinnedMatrix(arrays, n_rows, offsets, rows, matrix.data, default_bins)
