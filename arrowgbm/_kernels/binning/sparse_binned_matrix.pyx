"""Binned columns of which some store only their non-default bins, and are expanded for each split."""

from libc.stdint cimport uint16_t

from arrowgbm._kernels.binning.binned_matrix cimport bin_t

import numpy as np


cdef inline void write_bins(
    const SparseColumns* sparse, Py_ssize_t feature, Py_ssize_t start, Py_ssize_t stop, bin_t* out
) noexcept nogil:
    cdef int64_t entry = sparse.offsets[feature], end = sparse.offsets[feature + 1], high = end, middle
    cdef bin_t default_bin = sparse.default_bins[feature]
    cdef Py_ssize_t row
    for row in range(stop - start):
        out[row] = default_bin
    while entry < high:
        middle = (entry + high) // 2
        entry, high = (middle + 1, high) if sparse.rows[middle] < start else (entry, middle)
    while entry < end and sparse.rows[entry] < stop:
        out[sparse.rows[entry] - start] = sparse.bins[entry]
        entry += 1


cdef void expand_column(
    const SparseColumns* sparse, Py_ssize_t feature, Py_ssize_t start, Py_ssize_t stop, bint wide, void* out
) noexcept nogil:
    """Write the bins of rows `[start, stop)` to `out[:stop - start]`: uint16 if `wide`, otherwise uint8."""
    if wide:
        write_bins(sparse, feature, start, stop, <uint16_t*>out)
    else:
        write_bins(sparse, feature, start, stop, <uint8_t*>out)


cdef class SparseBinnedMatrix(BinnedMatrix):
    """A feature whose entry in `arrays` is None is sparse, and its entry in `data` is NULL.

    offsets: int64 (n_features + 1,), each feature's range of `rows` (int32, ascending) and `bins` (uint8).
    default_bins: uint8 (n_features,), the bin of all other rows.
    """

    def __init__(self, arrays, Py_ssize_t n_rows, offsets, rows, bins, default_bins):
        cdef const int64_t[::1] offset_view = offsets
        cdef const int32_t[::1] row_view = rows
        cdef const uint8_t[::1] bin_view = bins, default_view = default_bins
        self.offsets, self.rows, self.bins, self.default_bins = offsets, rows, bins, default_bins
        self.is_sparse = np.array([array is None for array in self.arrays], bool)
        self.sparse = SparseColumns(&offset_view[0], NULL, NULL, &default_view[0])
        if row_view.shape[0]:
            self.sparse.rows, self.sparse.bins = &row_view[0], &bin_view[0]
