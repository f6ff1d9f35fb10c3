from libc.stdint cimport int32_t, int64_t, uint8_t

from arrowgbm._kernels.binning.binned_matrix cimport BinnedMatrix

# A CSC matrix of the bins that differ from their feature's default bin. A dense feature has no entries.
cdef struct SparseColumns:
    const int64_t* offsets
    const int32_t* rows
    const uint8_t* bins
    const uint8_t* default_bins


cdef class SparseBinnedMatrix(BinnedMatrix):
    cdef SparseColumns sparse
    cdef readonly object offsets, rows, bins, default_bins, is_sparse


cdef void expand_column(
    const SparseColumns* sparse, Py_ssize_t feature, Py_ssize_t start, Py_ssize_t stop, bint wide, void* out
) noexcept nogil
