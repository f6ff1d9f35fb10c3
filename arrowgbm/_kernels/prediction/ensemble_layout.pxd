from libc.stdint cimport uint8_t, uint16_t, uint32_t

from arrowgbm._kernels.binning.binned_matrix cimport BinnedNode
from arrowgbm._kernels.prediction.leaf_accumulation cimport GROUP_TREES
from arrowgbm._kernels.traversal.bit_parallel cimport SubtreeBatch, SubtreeSplit, TopSubtree
from arrowgbm._kernels.traversal.row_masks cimport MASK_BYTES, MaskUnion
from arrowgbm._kernels.traversal.scalar_traversal cimport PackedTrees

# The byte offsets of the first two masks of the mask table.
cdef enum:
    EMPTY_MASK = 0
    FULL_MASK = MASK_BYTES

cdef struct ColumnMasks:
    bint is_ordered
    Py_ssize_t n_bins
    uint32_t* mask_offsets  # per bin
    uint16_t* tested_bins  # the bins that have masks, starting with the missing bin
    Py_ssize_t n_tested
    uint32_t first_mask

cdef struct TreeInfo:
    Py_ssize_t root
    Py_ssize_t n_splits
    Py_ssize_t first_leaf
    int depth
    double mean_scalar_steps  # per row, below the top subtree
    int output
    double weight

# A batch of subtrees, and the unions that compute the masks of its categorical splits.
cdef struct TraversalPass:
    SubtreeBatch batch
    MaskUnion* unions
    Py_ssize_t n_unions

# Consecutive trees that add to the same outputs.
cdef struct TreeGroup:
    TreeInfo* trees
    TopSubtree* subtrees
    int n_trees
    TraversalPass* passes
    int n_passes
    int output
    int n_scalar_steps  # the `n_steps` of traverse_interleaved from the roots
    bint has_byte_leaves  # whether the uint8 exit indices are the leaf indices, and the leaves are constant
    int n_pages  # per tree and output; 0 without lookup tables
    uint8_t* lookup_tables
    uint32_t[GROUP_TREES] roots
    const double* values[GROUP_TREES]


cdef class EnsembleLayout:
    cdef Py_ssize_t n_columns, n_trees, n_groups, n_passes, n_leaves
    cdef Py_ssize_t leaf_width, leaf_step  # values per leaf, without and with padding
    cdef double* leaf_values
    cdef const uint8_t[::1] category_sets
    cdef bint is_linear
    cdef bint has_lookup_tables  # in every group
    cdef ColumnMasks* columns
    cdef TreeInfo* trees
    cdef TopSubtree* subtrees
    cdef TreeGroup* groups
    cdef TraversalPass* passes
    cdef PackedTrees packed
    cdef Py_ssize_t mask_bytes, suffix_mask_bytes
    cdef double min_bit_parallel_rows  # scalar traversal is faster for smaller blocks
    cdef double bit_parallel_ns, scalar_ns  # estimated cost per row
    cdef list buffers

    cdef void* _allocate_zeros(self, Py_ssize_t count, size_t size) except NULL
    cdef _init_leaves(self, const double[:, ::1] values)
    cdef _init_columns(self, columns)
    cdef _init_trees(self, compiled, SubtreeSplit* splits)
    cdef _init_groups(self)
    cdef _init_masks(self, const BinnedNode[::1] nodes)
    cdef _init_passes(self, const BinnedNode[::1] nodes)
    cdef uint32_t _assign_masks(
        self, const BinnedNode* nodes, TraversalPass* traversal, uint32_t end
    ) noexcept
    cdef _init_lookup_tables(self)
    cdef _estimate_costs(self)
