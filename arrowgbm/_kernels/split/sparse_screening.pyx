"""Split search in a sparse block, in time proportional to the node's nonempty bins.

A feature's nonempty bins lie below or above its most frequent bin. One branch-free pass over those of all
features gives each bin the candidate that separates it, and the bins beyond it, from the most frequent bin:

    feature           A               B
    bin          0   [1]   2   3     [0]   1   2          [ ] most frequent, so not accumulated
    sums         a         b   c           d   e
    left child   a     T-b-c T-c       T-d-e T-e          T = the node's totals

Their gains bound each feature's best gain from above, so `find_best_split` only scans the few features that
can improve on the best split so far, and the result is that of scanning them all.
"""

from libc.stdint cimport int8_t, int32_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from arrowgbm._kernels.histogram.block_layout cimport has_few_entries
from arrowgbm._kernels.runtime.bitset cimport pack_sign_bits
from arrowgbm._kernels.runtime.bitset_listing cimport list_bitset_rows
from arrowgbm._kernels.runtime.intrinsics cimport count_set_bits
from arrowgbm._kernels.split.split_finder cimport BATCH_WORDS, find_best_split, is_better_split
from arrowgbm._kernels.split.split_gain cimport compute_parent_score, evaluate_splits

cdef enum:
    MAX_FEATURE_BINS = 256
    MAX_SCREENED_BINS = 32  # nonempty, per feature; with more, the SIMD scan of each feature is faster


cdef inline void mark_nonempty_bins(
    const int64_t* histogram, Py_ssize_t n_words, Py_ssize_t words_per_bin, uint64_t* bitset
) noexcept nogil:
    cdef int8_t[64] flags
    cdef Py_ssize_t word, i
    for word in range(n_words):
        for i in range(64):
            flags[i] = -<int8_t>(histogram[(64 * word + i) * words_per_bin] != 0)
        bitset[word] = pack_sign_bits(flags)


cdef void unmark_unselected_bins(
    const FeatureBlock* block, const uint8_t* feature_mask, Py_ssize_t n_words, uint64_t* bitset
) noexcept nogil:
    """Clear the bits of the features outside `feature_mask`, by a prefix XOR of the mask's transitions."""
    cdef Py_ssize_t word, bundle = 0
    cdef uint64_t is_selected = 0, previous, selected
    cdef int step
    for word in range(n_words):
        selected = is_selected
        while bundle < block.n_bundles and block.bundles[bundle].first_bin < 64 * (word + 1):
            previous, is_selected = is_selected, feature_mask[block.bundles[bundle].members.feature]
            selected ^= (is_selected ^ previous) << (block.bundles[bundle].first_bin & 63)
            bundle += 1
        for step in range(6):
            selected ^= selected << (1 << step)
        bitset[word] &= selected


cdef Py_ssize_t list_nonempty_bins(
    const NodeContext* parent,
    const FeatureBlock* block,
    const int64_t* histogram,
    Py_ssize_t words_per_bin,
    bint is_sampled,
    const ThreadScratch* scratch,
) noexcept nogil:
    """Write the nonempty bins to `scratch.nonempty_bins` in ascending order, and return their count."""
    cdef uint64_t* bitset = scratch.nonempty_bitset
    cdef Py_ssize_t end = block.bundles[block.n_bundles - 1].first_bin
    end += block.bundles[block.n_bundles - 1].n_bins
    cdef Py_ssize_t i, entry, row, n_words = (end + 63) // 64, count = 0
    if parent.row_indices != NULL and has_few_entries(block, parent.n_rows):
        for i in range(n_words):
            bitset[i] = 0
        for i in range(parent.n_rows):
            row = parent.row_indices[i]
            for entry in range(block.row_offsets[row], block.row_offsets[row + 1]):
                bitset[block.entries[entry] >> 6] |= 1ULL << (block.entries[entry] & 63)
    else:
        if words_per_bin == 1:
            mark_nonempty_bins(histogram, n_words, 1, bitset)
        else:
            mark_nonempty_bins(histogram, n_words, words_per_bin, bitset)
        if is_sampled:
            unmark_unselected_bins(block, parent.feature_mask, n_words, bitset)
    bitset[n_words - 1] &= ~0ULL >> (-end & 63)
    for i in range(n_words):
        count += count_set_bits(bitset[i])
    list_bitset_rows(bitset, 0, n_words, scratch.nonempty_bins, count)
    return count


cdef inline void compute_left_sums(
    const FeatureBlock* block,
    const uint32_t* bins,
    Py_ssize_t n,
    const int64_t* sums,
    Py_ssize_t words_per_bin,
    int64_t total,
    int64_t* left,
) noexcept nogil:
    """Write one word of each candidate's left sums. `sums` points to that word of the first histogram bin."""
    cdef const uint32_t* sides = block.bin_sides
    cdef uint32_t side, previous_side = ~0U
    cdef int64_t running_sum = 0, is_above
    cdef Py_ssize_t i
    for i in range(n - 1, -1, -1):
        side = sides[bins[i]]
        running_sum = (running_sum & -<int64_t>(side == previous_side)) + sums[bins[i] * words_per_bin]
        left[i], previous_side = total - running_sum, side
    if block.has_lower_bins:
        previous_side = ~0U
        for i in range(n):
            side = sides[bins[i]]
            running_sum = (running_sum & -<int64_t>(side == previous_side)) + sums[bins[i] * words_per_bin]
            is_above, previous_side = -<int64_t>(side & 1), side
            left[i] = (left[i] & is_above) | (running_sum & ~is_above)


cdef void screen_sparse_block(
    const SplitConfig* config,
    NodeContext* parent,
    const FeatureBlock* block,
    int64_t* histogram,
    bint is_sampled,
    const ThreadScratch* scratch,
    Split* best,
) noexcept nogil:
    """The equivalent of `find_best_split` for a block that has `bin_sides`.

    is_sampled: whether `parent.feature_mask` excludes many features. It affects speed only.
    """
    cdef Py_ssize_t words_per_bin = config.layout.words_per_bin, stride = scratch.candidates.stride
    cdef Py_ssize_t i, n, word
    cdef Py_ssize_t remaining = list_nonempty_bins(
        parent, block, histogram, words_per_bin, is_sampled, scratch
    )
    cdef const uint32_t* bins = scratch.nonempty_bins
    cdef float[BATCH_WORDS + MAX_FEATURE_BINS] gains
    cdef FeatureBlock single = block[0]
    cdef int32_t feature, scanned_feature = -1
    cdef float max_gain
    if remaining > MAX_SCREENED_BINS * <Py_ssize_t>block.n_bundles:
        find_best_split(config, parent, block, histogram, scratch, best)
        return
    single.n_bundles, parent.morph_terms = 1, scratch.morph_terms
    compute_parent_score(config, parent, scratch.workspace)
    while remaining:
        n = min(remaining, BATCH_WORDS // words_per_bin + 1)
        while n < remaining and block.bin_sides[bins[n]] == block.bin_sides[bins[n - 1]]:
            n += 1
        if words_per_bin == 1:
            compute_left_sums(block, bins, n, histogram, 1, parent.totals[0], scratch.candidates.left)
        else:
            for word in range(words_per_bin):
                compute_left_sums(
                    block, bins, n, histogram + word, words_per_bin, parent.totals[word],
                    scratch.candidates.left + word * stride,
                )
        max_gain = evaluate_splits(
            config, parent, block.bundles.members.feature, scratch.candidates.left, stride, n,
            scratch.workspace, scratch.candidates.gains, best.gain, False,
        )
        if is_better_split(max_gain, -1, best):
            memcpy(gains, scratch.candidates.gains, n * sizeof(float))  # `find_best_split` overwrites them
            for i in range(n):
                if gains[i] < best.gain:
                    continue
                single.bundles = block.bundles + block.bin_sides[bins[i]] // 2
                feature = single.bundles.members.feature
                if feature != scanned_feature and parent.feature_mask[feature]:
                    if is_better_split(gains[i], feature, best):
                        find_best_split(config, parent, &single, histogram, scratch, best)
                        scanned_feature = feature
        bins, remaining = bins + n, remaining - n
