cimport cython
from libc.stdint cimport int32_t, uint8_t, uint64_t

from arrowgbm._kernels.gradients.gradient_quantizer cimport GradientQuantizer
from arrowgbm._kernels.growth.grower_state cimport GrowerState
from arrowgbm._kernels.growth.grown_tree cimport GrownTree
from arrowgbm._kernels.growth.histogram_builder cimport HistogramBuilder
from arrowgbm._kernels.growth.node_partitioner cimport NodePartitioner
from arrowgbm._kernels.histogram.feature_blocks cimport RowMajorBinMatrix
from arrowgbm._kernels.runtime.memory cimport Buffer
from arrowgbm._kernels.runtime.priority_queue cimport HeapEntry
from arrowgbm._kernels.runtime.thread_pool cimport ThreadPool
from arrowgbm._kernels.split.split_params cimport SplitParams


@cython.final
cdef class TreeGrower:
    cdef GrowerState state
    cdef RowMajorBinMatrix matrix
    cdef SplitParams params
    cdef ThreadPool thread_pool
    cdef NodePartitioner partitioner
    cdef HistogramBuilder histogram_builder
    cdef Buffer nodes, frontier, scratch_buffer, stack
    cdef Py_ssize_t n_frontier, n_leaves, max_leaves, category_bitset_bytes, words_per_bin, n_statistics
    cdef bint best_first
    cdef object groups, packed_rows, rows, scratch_memory

    cdef int grow(
        self, GradientQuantizer quantizer, const uint8_t* active, uint64_t key, GrownTree* tree
    ) except -1 nogil
    cdef int _choose_shard_count(self, Py_ssize_t n_rows) noexcept nogil
    cdef int _allocate_buffers(self) except -1
    cdef int _enqueue_node(self, int32_t index) except -1 nogil
    cdef int _commit_split(self, int32_t index) except -1 nogil
    cdef int _expand_nodes(self, const HeapEntry* batch, Py_ssize_t n, bint is_last_split) except -1 nogil
    cdef int _grow_tree(self) except -1 nogil
    cdef int _export_tree(self, GrownTree* tree) except -1 nogil
