from libc.stdint cimport uint8_t, uint32_t, uint64_t

from arrowgbm._kernels.binning.binned_matrix cimport BinnedNode, bin_t

cdef enum:
    CURSOR_UNROLL = 8  # cursors advanced per loop iteration; a cursor array needs this much padding
    SPLIT_FLAG_SHIFT = 31  # a node reference is a leaf index, or this bit and a packed node index
    PAYLOAD_MASK = 0x7FFFFFFF  # the bits below the split flag

# The cases that a traversal handles. Each mode includes the previous one and is slower.
cdef enum TraversalMode:
    NUMERIC_ONLY
    MISSING_VALUES
    CATEGORY_SETS

# Trees with siblings stored adjacently. scalar_traversal.pyx describes the bit fields of a node.
cdef struct PackedTrees:
    uint64_t* nodes
    uint32_t* node_info  # a leaf index, or the split flag and the byte offset of the split's category set
    const uint8_t* category_sets

# One tree in preorder.
cdef struct TreeView:
    const BinnedNode* nodes
    Py_ssize_t n_nodes
    uint32_t* node_references  # per node; written by pack_tree and read by select_top_subtree
    const double* cover  # per node; if NULL, the subtree's node count is the estimate

# One row in one tree: the packed node index (32 bits), the row (16 bits) and the output slot (16 bits).
ctypedef uint64_t TraversalCursor


cdef inline TraversalCursor make_cursor(uint64_t node, uint64_t row, uint64_t slot) noexcept nogil:
    return node | row << 32 | slot << 48


cdef int pack_tree(TreeView tree, Py_ssize_t set_bytes, PackedTrees packed, Py_ssize_t root) except -1 nogil
cdef void traverse_interleaved(
    const PackedTrees* packed, const bin_t** columns, TraversalMode mode, TraversalCursor* cursors,
    Py_ssize_t n_cursors, int n_steps, uint32_t* leaves,
) noexcept nogil
