"""Histogram operations on one feature block; block_layout.pxd has a diagram.

A `histogram` is an int64 array of shape (block.n_bins, words_per_bin). Packed statistics are added as whole
words, so these kernels do not depend on what the words contain.
"""

from libc.stdint cimport uint8_t, uint16_t, uint64_t
from libc.string cimport memcpy, memset

from arrowgbm._kernels.histogram.block_layout cimport (
    BUNDLE_STRIDE,
    ENTRY_COPY_WIDTH,
    FeatureBundle,
    has_few_entries,
)
from arrowgbm._kernels.runtime.intrinsics cimport F64_LANES, i64v, i64x2, i64x4, prefetch

cdef enum:
    PREFETCH_DISTANCE = 128  # rows; enough to hide the latency of main memory
    STAGING_ENTRIES = 512
    MAX_CACHED_WORDS = 1 << 15  # larger blocks are accumulated a few bundles at a time


cdef inline void add_bin_word(
    int64_t* histogram, uint64_t word, int width, int64_t one_word, i64x2 two_words, int words_per_bin
) noexcept nogil:
    cdef Py_ssize_t bundle, offset
    for bundle in range(width):
        offset = bundle * BUNDLE_STRIDE + ((word >> (8 * bundle)) & 255)
        if words_per_bin == 1:
            histogram[offset] += one_word
        else:
            (<i64x2*>histogram)[offset] += two_words


cdef inline void add_rows(
    int64_t* histogram, const uint8_t* bins, RowSubset subset, int width, int words_per_bin
) noexcept nogil:
    """Add the rows of `subset` to `histogram` (output). This is the hot loop, limited by store throughput.

    `bins` is the block's row-major uint8 matrix. The bundle count `width` and `words_per_bin` (1 or 2) must
    be compile-time constants. Each row's bins are loaded one iteration early, which removes the load from the
    critical path on CPUs that do not speculate loads past stores with unknown addresses.
    """
    cdef size_t row = subset.rows[0], next_row, prefetched_row, row_bytes = max((width + 3) // 4 * 4, 8)
    cdef const uint64_t* words = <const uint64_t*>(bins + row * row_bytes)
    cdef uint64_t low = words[0], high = words[width > 8], next_low, next_high
    cdef int64_t one_word
    cdef i64x2 two_words
    cdef Py_ssize_t i
    for i in range(subset.n):
        next_row, prefetched_row = subset.rows[i + 1], subset.rows[min(i + PREFETCH_DISTANCE, subset.n)]
        words = <const uint64_t*>(bins + next_row * row_bytes)
        next_low, next_high = words[0], words[width > 8]
        prefetch(bins + prefetched_row * row_bytes)
        if row_bytes == 12:  # a 12-byte row can cross a cache line boundary
            prefetch(bins + prefetched_row * row_bytes + 15)
        prefetch(subset.packed_rows + prefetched_row * words_per_bin)
        one_word = subset.packed_rows[row * words_per_bin]
        two_words = (<const i64x2*>(subset.packed_rows + row * words_per_bin))[0]
        add_bin_word(histogram, low, min(width, 8), one_word, two_words, words_per_bin)
        add_bin_word(
            histogram + 8 * BUNDLE_STRIDE * words_per_bin, high, width - 8, one_word, two_words, words_per_bin
        )
        row, low, high = next_row, next_low, next_high


cdef inline void dispatch_bundle_count(
    int64_t* histogram, const FeatureBlock* block, RowSubset subset, int min_bundles, int words_per_bin
) noexcept nogil:
    """Call `add_rows` with a constant width if `block.n_bundles` is in `[min_bundles, min_bundles + 3]`."""
    if block.n_bundles == min_bundles:
        add_rows(histogram, block.bins, subset, min_bundles, words_per_bin)
    elif block.n_bundles == min_bundles + 1:
        add_rows(histogram, block.bins, subset, min_bundles + 1, words_per_bin)
    elif block.n_bundles == min_bundles + 2:
        add_rows(histogram, block.bins, subset, min_bundles + 2, words_per_bin)
    elif block.n_bundles == min_bundles + 3:
        add_rows(histogram, block.bins, subset, min_bundles + 3, words_per_bin)


cdef inline void add_rows_unrolled(
    int64_t* histogram, const FeatureBlock* block, RowSubset subset, int words_per_bin
) noexcept nogil:
    dispatch_bundle_count(histogram, block, subset, 1, words_per_bin)
    dispatch_bundle_count(histogram, block, subset, 5, words_per_bin)
    dispatch_bundle_count(histogram, block, subset, 9, words_per_bin)
    dispatch_bundle_count(histogram, block, subset, 13, words_per_bin)


cdef inline int64_t* get_row_bin(
    int64_t* histogram, const FeatureBlock* block, size_t row, Py_ssize_t bundle, Py_ssize_t words_per_bin
) noexcept nogil:
    cdef const uint8_t* bins = block.bins + row * block.row_bytes
    cdef Py_ssize_t bin_index = (<const uint16_t*>bins)[bundle] if block.wide else bins[bundle]
    return histogram + (bundle * block.stride + bin_index) * words_per_bin


cdef inline void prefetch_row(
    const FeatureBlock* block, RowSubset subset, Py_ssize_t i, Py_ssize_t words_per_bin
) noexcept nogil:
    cdef Py_ssize_t line
    prefetch(block.bins + <size_t>subset.rows[i] * block.row_bytes)
    if block.row_bytes == 12:
        prefetch(block.bins + <size_t>subset.rows[i] * 12 + 11)
    for line in range((words_per_bin + 7) // 8):
        prefetch(subset.packed_rows + subset.rows[i] * words_per_bin + 8 * line)


cdef inline void add_statistics(
    int64_t* target, const int64_t* statistics, Py_ssize_t words_per_bin
) noexcept nogil:
    cdef Py_ssize_t part
    if words_per_bin == 1:
        target[0] += statistics[0]
    elif words_per_bin == 2:
        (<i64x2*>target)[0] += (<const i64x2*>statistics)[0]
    elif words_per_bin == 4:
        (<i64x4*>target)[0] += (<const i64x4*>statistics)[0]
    else:
        for part in range(words_per_bin // F64_LANES):
            (<i64v*>target)[part] += (<const i64v*>statistics)[part]


cdef inline void add_rows_generic(
    int64_t* histogram, FeatureBlock block, int first, int end, RowSubset subset, Py_ssize_t words_per_bin
) noexcept nogil:
    """Accumulate bundles `[first, end)`, for any `words_per_bin` and for uint8 or uint16 bins."""
    cdef Py_ssize_t i, bundle
    cdef size_t row
    for i in range(subset.n):
        prefetch_row(
            &block, subset, min(i + PREFETCH_DISTANCE // (1 + words_per_bin // 4), subset.n), words_per_bin
        )
        row = subset.rows[i]
        for bundle in range(first, end):
            add_statistics(
                get_row_bin(histogram, &block, row, bundle, words_per_bin),
                subset.packed_rows + row * words_per_bin,
                words_per_bin,
            )


cdef inline void add_sparse_rows(
    int64_t* histogram, FeatureBlock block, RowSubset subset, Py_ssize_t words_per_bin
) noexcept nogil:
    """Accumulate a sparse block. Fixed-width copies into a staging buffer avoid a variable loop per row."""
    cdef uint32_t[STAGING_ENTRIES + ENTRY_COPY_WIDTH] entries
    cdef uint32_t[STAGING_ENTRIES + ENTRY_COPY_WIDTH] entry_rows
    cdef Py_ssize_t i, j, offset, end, n = 0
    cdef size_t row
    for i in range(subset.n):
        prefetch(block.row_offsets + subset.rows[min(i + 64, subset.n)])
        row = subset.rows[min(i + 32, subset.n)]
        prefetch(block.entries + block.row_offsets[row])
        prefetch(subset.packed_rows + row * words_per_bin)
        row = subset.rows[i]
        offset, end = block.row_offsets[row], block.row_offsets[row + 1]
        while True:
            memcpy(entries + n, block.entries + offset, ENTRY_COPY_WIDTH * sizeof(uint32_t))
            for j in range(ENTRY_COPY_WIDTH):
                entry_rows[n + j] = row
            n += min(end - offset, <Py_ssize_t>ENTRY_COPY_WIDTH)
            offset += ENTRY_COPY_WIDTH
            if n >= STAGING_ENTRIES or i == subset.n - 1:
                for j in range(n):
                    add_statistics(
                        histogram + entries[j] * words_per_bin,
                        subset.packed_rows + entry_rows[j] * words_per_bin,
                        words_per_bin,
                    )
                n = 0
            if offset >= end:
                break


cdef void accumulate_histogram(
    int64_t* histogram, const FeatureBlock* block, const RowSubset* subset
) noexcept nogil:
    """Add the packed statistics of the rows in `subset` to `histogram`.

    histogram: int64 (block.n_bins, words_per_bin), updated in place.
    block: the rows' bins, dense or sparse.
    subset: uint32 row indices and the int64 (n_rows, words_per_bin) packed statistics.
    """
    cdef Py_ssize_t i, n_words, words_per_bin = subset.words_per_bin
    cdef int first = 0, end = 0
    if block.entries != NULL:
        if words_per_bin == 1:
            add_sparse_rows(histogram, block[0], subset[0], 1)
        else:
            add_sparse_rows(histogram, block[0], subset[0], words_per_bin)
        return
    for i in range(min(subset.n, PREFETCH_DISTANCE // (1 + words_per_bin // 4))):
        prefetch_row(block, subset[0], i, words_per_bin)
    if words_per_bin == 1 and not block.wide:
        add_rows_unrolled(histogram, block, subset[0], 1)
    elif words_per_bin == 2 and not block.wide:
        add_rows_unrolled(histogram, block, subset[0], 2)
    elif words_per_bin == 4:
        add_rows_generic(histogram, block[0], 0, block.n_bundles, subset[0], 4)
    elif words_per_bin == 8:
        add_rows_generic(histogram, block[0], 0, block.n_bundles, subset[0], 8)
    else:
        while first < block.n_bundles:
            n_words = 0
            while end < block.n_bundles and (n_words < MAX_CACHED_WORDS or block.wide):
                n_words += block.bundles[end].n_bins * words_per_bin
                end += 1
            add_rows_generic(histogram, block[0], first, end, subset[0], words_per_bin)
            first = end


cdef inline Py_ssize_t count_bin_ranges(const FeatureBlock* block) noexcept nogil:
    """Return the number of contiguous bin ranges: one per bundle if `block` is dense, otherwise one."""
    return block.n_bundles if block.entries == NULL else 1


cdef inline Py_ssize_t get_bin_range_size(const FeatureBlock* block, Py_ssize_t range_index) noexcept nogil:
    cdef FeatureBundle last = block.bundles[range_index if block.entries == NULL else block.n_bundles - 1]
    return last.first_bin + last.n_bins - block.bundles[range_index].first_bin


cdef void clear_histogram(
    int64_t* histogram, const FeatureBlock* block, Py_ssize_t words_per_bin
) noexcept nogil:
    cdef Py_ssize_t bundle
    for bundle in range(count_bin_ranges(block)):
        memset(
            histogram + block.bundles[bundle].first_bin * words_per_bin,
            0,
            get_bin_range_size(block, bundle) * words_per_bin * 8,
        )


cdef void clear_touched_bins(
    int64_t* histogram, const FeatureBlock* block, const RowSubset* subset
) noexcept nogil:
    """Zero a `histogram` that contains only the rows of `subset`; bin by bin if they are few."""
    cdef Py_ssize_t i, bundle, entry
    if has_few_entries(block, subset.n):
        for i in range(subset.n):
            for entry in range(block.row_offsets[subset.rows[i]], block.row_offsets[subset.rows[i] + 1]):
                if subset.words_per_bin == 1:
                    histogram[block.entries[entry]] = 0
                else:
                    memset(
                        histogram + block.entries[entry] * subset.words_per_bin, 0, subset.words_per_bin * 8
                    )
        return
    if block.entries != NULL or subset.n * (8 if subset.words_per_bin == 1 else 2) > block.bundles[0].n_bins:
        clear_histogram(histogram, block, subset.words_per_bin)
        return
    for i in range(subset.n):
        for bundle in range(block.n_bundles):
            if subset.words_per_bin == 1:
                get_row_bin(histogram, block, subset.rows[i], bundle, 1)[0] = 0
            else:
                memset(
                    get_row_bin(histogram, block, subset.rows[i], bundle, subset.words_per_bin),
                    0,
                    subset.words_per_bin * 8,
                )


cdef void subtract_sparse_rows(
    int64_t* histogram, const FeatureBlock* block, const RowSubset* subset
) noexcept nogil:
    """Subtract the packed statistics of the rows in `subset` from the `histogram` of a sparse `block`."""
    cdef Py_ssize_t i, row, entry, word, words_per_bin = subset.words_per_bin
    cdef const int64_t* statistics
    for i in range(subset.n):
        row = subset.rows[i]
        statistics = subset.packed_rows + row * words_per_bin
        for entry in range(block.row_offsets[row], block.row_offsets[row + 1]):
            for word in range(words_per_bin):
                histogram[block.entries[entry] * words_per_bin + word] -= statistics[word]


cdef void combine_histograms(
    int64_t* histogram,
    const int64_t* other,
    const FeatureBlock* block,
    Py_ssize_t words_per_bin,
    bint subtract,
) noexcept nogil:
    """Add `other` to `histogram` in place, or subtract it."""
    cdef Py_ssize_t bundle, i, first, end
    for bundle in range(count_bin_ranges(block)):
        first = block.bundles[bundle].first_bin * words_per_bin
        end = first + get_bin_range_size(block, bundle) * words_per_bin
        if subtract:
            for i in range(first, end):
                histogram[i] -= other[i]
        else:
            for i in range(first, end):
                histogram[i] += other[i]


cdef inline i64v sum_strided_vectors(const int64_t* first, Py_ssize_t n, Py_ssize_t stride) noexcept nogil:
    cdef i64v summed = (<const i64v*>first)[0]
    cdef Py_ssize_t i
    for i in range(1, n):
        summed += (<const i64v*>(first + i * stride))[0]
    return summed


cdef inline void marginalize_inline(
    const int64_t* joint,
    Py_ssize_t bin_count,
    Py_ssize_t n_other_bins,
    Py_ssize_t words_per_bin,
    int64_t* first_marginal,
    int64_t* other_marginal,
) noexcept nogil:
    cdef int64_t[4] sums
    cdef Py_ssize_t digit, i, word
    memset(other_marginal, 0, n_other_bins * words_per_bin * 8)
    for digit in range(bin_count):
        if words_per_bin <= 4:
            memset(sums, 0, sizeof(sums))
            for i in range(n_other_bins):
                for word in range(words_per_bin):
                    sums[word] += joint[i * words_per_bin + word]
            memcpy(first_marginal + digit * words_per_bin, sums, words_per_bin * 8)
        else:
            for word in range(words_per_bin // F64_LANES):
                (<i64v*>(first_marginal + digit * words_per_bin))[word] = sum_strided_vectors(
                    joint + word * F64_LANES, n_other_bins, words_per_bin
                )
        for i in range(n_other_bins * words_per_bin):
            other_marginal[i] += joint[i]
        joint += n_other_bins * words_per_bin


cdef void marginalize_histogram(
    const int64_t* joint,
    Py_ssize_t bin_count,
    Py_ssize_t n_other_bins,
    Py_ssize_t words_per_bin,
    int64_t* first_marginal,
    int64_t* other_marginal,
) noexcept nogil:
    """Compute both marginals of a bundle's joint histogram.

    joint: int64 (bin_count, n_other_bins, words_per_bin).
    first_marginal: output, (bin_count, words_per_bin).
    other_marginal: output, (n_other_bins, words_per_bin); must not overlap `joint`.
    """
    if words_per_bin == 1:
        marginalize_inline(joint, bin_count, n_other_bins, 1, first_marginal, other_marginal)
    elif words_per_bin == 2:
        marginalize_inline(joint, bin_count, n_other_bins, 2, first_marginal, other_marginal)
    elif words_per_bin == 4:
        marginalize_inline(joint, bin_count, n_other_bins, 4, first_marginal, other_marginal)
    else:
        marginalize_inline(joint, bin_count, n_other_bins, words_per_bin, first_marginal, other_marginal)
