from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memset
from arrowgbm._kernels.binning.binned_matrix cimport BinnedNode
from arrowgbm._kernels.histogram.block_layout cimport FeatureBlock
from arrowgbm._kernels.histogram.feature_blocks cimport RowMajorBinMatrix
from arrowgbm._kernels.split.split_candidates cimport CandidateArrays
from arrowgbm._kernels.split.split_params cimport NodeContext, SplitConfig

cdef enum:
    BATCH_WORDS = 700  # evaluate candidates at this size, while they are still in cache

# A variable-size record: this header, the left child's packed sums, then the bitset of its categories.
cdef struct Split:
    BinnedNode condition
    float gain
    int32_t padding

# Per-thread scratch memory.
cdef struct ThreadScratch:
    int64_t* histogram  # for one block; all zero between tasks
    int64_t* marginals
    int64_t* drawn_sums
    double* workspace
    double* morph_terms
    Split* best_split
    uint64_t* nonempty_bitset  # these two have an entry per bin of a sparse block
    uint32_t* nonempty_bins
    CandidateArrays candidates
    Py_ssize_t category_bitset_bytes


cdef inline BinnedNode make_binned_node(int32_t feature) noexcept nogil:
    """Return a numeric split on `feature`, or a leaf if it is -1, with the other fields set to 0."""
    cdef BinnedNode node
    memset(&node, 0, sizeof(BinnedNode))
    node.feature, node.category_set = feature, -1
    return node


cdef inline int64_t* get_left_sums(const Split* split) noexcept nogil:
    return <int64_t*>(split + 1)


cdef inline uint8_t* get_left_categories(const Split* split, Py_ssize_t words_per_bin) noexcept nogil:
    return <uint8_t*>(get_left_sums(split) + words_per_bin)


cdef inline bint is_better_split(float gain, int32_t feature, const Split* best) noexcept nogil:
    """Compare by gain, then by lowest feature index, so that the result is independent of the scan order."""
    return gain > best.gain or (gain == best.gain and feature < best.condition.feature)


cdef size_t allocate_scratch(
    ThreadScratch* scratch,
    char* arena,
    const SplitConfig* config,
    RowMajorBinMatrix matrix,
    Py_ssize_t category_bitset_bytes,
) noexcept nogil
cdef void find_best_split(
    const SplitConfig* config,
    NodeContext* parent,
    const FeatureBlock* block,
    int64_t* histogram,
    const ThreadScratch* scratch,
    Split* best,
) noexcept nogil
