cimport cython
from libc.stdint cimport int32_t, uint8_t, uint32_t

from arrowgbm._kernels.binning.binned_matrix cimport BinnedMatrix, BinnedNode
from arrowgbm._kernels.binning.sparse_binned_matrix cimport SparseColumns
from arrowgbm._kernels.runtime.memory cimport Buffer
from arrowgbm._kernels.runtime.thread_pool cimport ThreadPool
from arrowgbm._kernels.traversal.bit_parallel cimport SubtreeBatch, TopSubtree
from arrowgbm._kernels.traversal.scalar_traversal cimport PackedTrees, TreeView

# One compiled tree, and the rows to assign. A node's `feature` is an index into `features`.
cdef struct AssignmentJob:
    const void** columns
    const SparseColumns* sparse  # has the features whose column is NULL
    bint wide_bins
    Py_ssize_t n_rows
    uint32_t* leaves
    int32_t* features  # those that the tree uses, in order of first use
    Py_ssize_t n_features
    TreeView tree
    Py_ssize_t set_bytes
    PackedTrees packed
    TopSubtree subtree
    SubtreeBatch batch
    int n_scalar_steps  # 0 if the top subtree is the whole tree
    uint8_t* scratch
    Py_ssize_t scratch_bytes  # per thread


@cython.final
cdef class LeafAssigner:
    cdef AssignmentJob job
    cdef BinnedMatrix columns
    cdef ThreadPool thread_pool
    cdef uint32_t[::1] leaves
    cdef int32_t[::1] feature_indices  # per column, its index in `job.features`; stale if not in there
    cdef Buffer arena, scratch

    cdef int assign_tree(
        self, const BinnedNode* nodes, Py_ssize_t n_nodes, const uint8_t* category_sets, Py_ssize_t set_bytes
    ) except -1 nogil
    cdef void _renumber_features(self, const BinnedNode* nodes) noexcept nogil
