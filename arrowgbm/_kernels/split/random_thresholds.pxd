from libc.stdint cimport int64_t, uint8_t, uint64_t

from arrowgbm._kernels.histogram.block_layout cimport BLOCK_ROW_BYTES, FeatureBlock, FeatureBundle
from arrowgbm._kernels.runtime.counter_rng cimport generate_random_bits
from arrowgbm._kernels.split.split_params cimport NodeContext, SplitConfig

# One node's random split on each bundle of a block. Only the entries of drawable bundles are valid.
cdef struct DrawnSplits:
    int[BLOCK_ROW_BYTES] n_bins  # from the lowest to the highest non-missing bin of the node's rows
    int[BLOCK_ROW_BYTES] thresholds
    uint8_t[BLOCK_ROW_BYTES] has_missing
    int64_t* left_sums  # (words_per_bin, BLOCK_ROW_BYTES), without the missing values
    int64_t* missing_sums  # of the same shape; valid where `has_missing`


cdef void draw_splits_from_rows(
    const SplitConfig* config, const NodeContext* parent, const FeatureBlock* block, DrawnSplits* splits
) noexcept nogil


cdef inline Py_ssize_t draw_threshold(
    const NodeContext* parent, int feature, Py_ssize_t first_bin, Py_ssize_t n_bins
) noexcept nogil:
    """Return one of the `n_bins >= 1` bins from `first_bin`; the last only if there is no other."""
    return first_bin + ((generate_random_bits(~parent.key, feature) >> 32) * <uint64_t>(n_bins - 1) >> 32)


cdef inline bint is_drawable_block(const SplitConfig* config, const FeatureBlock* block) noexcept nogil:
    return config.random_thresholds and block.bins != NULL and not block.wide


cdef inline bint is_drawable_bundle(const SplitConfig* config, const FeatureBundle* bundle) noexcept nogil:
    return bundle.n_members == 1 and not config.categorical[bundle.members.feature]


cdef inline bint needs_histogram(const SplitConfig* config, const FeatureBlock* block) noexcept nogil:
    """Return False if `draw_splits_from_rows` covers all the features of `block`."""
    cdef int bundle
    if not is_drawable_block(config, block):
        return True
    for bundle in range(block.n_bundles):
        if not is_drawable_bundle(config, &block.bundles[bundle]):
            return True
    return False
