from libc.stdint cimport int32_t, uint32_t, uint64_t

from arrowgbm._kernels.growth.grower_state cimport GrowerState
from arrowgbm._kernels.runtime.memory cimport Buffer
from arrowgbm._kernels.runtime.thread_pool cimport ThreadPool

cdef enum:
    # A node uses a bitset while it has more than n_rows / MAX_BITSET_SPARSITY rows, so fewer than
    # MAX_BITSET_SPARSITY nodes use one at a time.
    MAX_BITSET_SPARSITY = 32


cdef class NodePartitioner:
    cdef ThreadPool thread_pool
    cdef Buffer counts, expanded_columns, feature_masks
    cdef uint64_t[:, ::1] bitsets
    cdef uint32_t[:, ::1] scratch_rows
    cdef uint64_t* free_bitsets[2 * MAX_BITSET_SPARSITY]
    cdef Py_ssize_t n_free_bitsets, n_words

    cdef int initialize_root(self, GrowerState* state) except -1 nogil
    cdef int partition_nodes(self, GrowerState* state, const int32_t* parents, Py_ssize_t n) except -1 nogil
