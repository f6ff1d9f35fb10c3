from libc.stdint cimport int32_t, uint8_t

from arrowgbm._kernels.binning.binned_matrix cimport BinnedMatrix
from arrowgbm._kernels.histogram.block_layout cimport FeatureBlock, FeatureBundle
from arrowgbm._kernels.histogram.sparse_feature_blocks cimport SparseBlocks


cdef class RowMajorBinMatrix:
    cdef BinnedMatrix columns
    cdef SparseBlocks sparse_blocks
    cdef const int32_t[:, ::1] members
    cdef const int32_t[::1] bundle_offsets
    cdef uint8_t[::1] storage
    cdef FeatureBundle* bundles
    cdef FeatureBlock* blocks
    cdef readonly Py_ssize_t n_blocks, n_sparse_blocks
    cdef Py_ssize_t n_threads, stride, n_bins, max_block_bins, bins_per_update

    cdef void _assign_histogram_offsets(self)
