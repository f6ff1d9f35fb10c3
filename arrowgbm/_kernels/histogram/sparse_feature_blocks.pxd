from libc.stdint cimport int32_t

from arrowgbm._kernels.histogram.block_layout cimport FeatureBlock, FeatureBundle


cdef class SparseBlocks:
    cdef const int32_t[:, ::1] members
    cdef list storage
    cdef FeatureBundle* bundles
    cdef FeatureBlock* blocks
    cdef Py_ssize_t n_blocks
