"""The state of the tree being grown, shared by the grower, the partitioner and the histogram builder."""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t

from arrowgbm._kernels.binning.sparse_binned_matrix cimport SparseColumns
from arrowgbm._kernels.gradients.gradient_quantizer cimport get_statistic
from arrowgbm._kernels.histogram.block_layout cimport FeatureBlock
from arrowgbm._kernels.split.split_finder cimport Split, ThreadScratch
from arrowgbm._kernels.split.split_params cimport SplitConfig

# A variable-size record: this header, the node's packed sums, its value bounds, then its best `Split`.
cdef struct Node:
    Py_ssize_t begin  # its range of `GrowerState.rows`, which may be stale if `row_bitset` is set
    Py_ssize_t end
    uint64_t key  # random seed, determined by the path from the root
    int64_t* histogram  # NULL unless kept for subtraction
    uint64_t* row_bitset  # one bit per dataset row, or NULL
    const uint8_t* feature_mask  # valid only during the node's split search
    int64_t split_lock  # serializes the updates of its `Split`
    int32_t parent
    int32_t children  # index of the left child, which the right child follows; 0 until expanded
    int32_t depth
    bint committed

cdef struct GrowerState:
    const SplitConfig* config
    const FeatureBlock* blocks
    Py_ssize_t n_blocks
    const void** columns  # NULL for a feature in `sparse`
    const SparseColumns* sparse
    bint wide_bins
    Py_ssize_t n_rows
    bint distributed
    int n_row_shards  # > 1 if work is divided among threads by row range, 1 if by block
    Py_ssize_t max_depth
    const int64_t* packed_rows
    uint32_t* rows
    ThreadScratch* scratch
    char* nodes
    Py_ssize_t n_nodes
    size_t node_bytes
    size_t split_bytes
    Py_ssize_t n_bounds
    # Feature sampling and interaction constraints
    Py_ssize_t n_features
    const uint8_t* active
    double node_fraction
    bint samples_features  # per tree or per node
    bint skip_constant_features
    const uint64_t* groups  # per feature, a bitset of its interaction groups
    Py_ssize_t group_words


cdef inline Node* get_node(const GrowerState* state, Py_ssize_t index) noexcept nogil:
    return <Node*>(state.nodes + index * state.node_bytes)


cdef inline int64_t* get_totals(const Node* node) noexcept nogil:
    return <int64_t*>(node + 1)


cdef inline double* get_bounds(const GrowerState* state, const Node* node) noexcept nogil:
    return <double*>(get_totals(node) + state.config.layout.words_per_bin)


cdef inline Split* get_split(const GrowerState* state, const Node* node) noexcept nogil:
    return <Split*>(get_bounds(state, node) + state.n_bounds)


cdef inline void reset_split(const GrowerState* state, Split* split) noexcept nogil:
    split.gain, split.condition.feature = <float>state.config.gain_floor, -1


cdef inline Py_ssize_t get_node_size(const GrowerState* state, const Node* node) noexcept nogil:
    """Return the row count or, if distributed, an upper bound on it that is identical on all workers."""
    if state.distributed:
        return get_statistic(&state.config.layout, get_totals(node), max(state.config.layout.count, 0))
    return node.end - node.begin


cdef inline int get_smaller_side(const GrowerState* state, const Node* parent) noexcept nogil:
    cdef const Node* left = get_node(state, parent.children)
    return get_node_size(state, left) > get_node_size(state, get_node(state, parent.children + 1))
