"""Enumeration of a feature's split candidates, as prefix sums of its histogram."""

from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint32_t, uint64_t

from arrowgbm._kernels.gradients.gradient_quantizer cimport BinLayout, get_hessian_index, get_statistic
from arrowgbm._kernels.histogram.block_layout cimport BLOCK_ROW_BYTES, BundledFeature, FeatureBlock
from arrowgbm._kernels.runtime.bitset cimport list_set_bits, pack_sign_bits
from arrowgbm._kernels.runtime.counter_rng cimport generate_random_bits
from arrowgbm._kernels.runtime.intrinsics cimport (
    F64_LANES,
    broadcast_last_lane,
    compute_prefix_sum,
    count_leading_zeros,
    count_set_bits,
    count_trailing_zeros,
    i64v,
)
from arrowgbm._kernels.split.random_category_split cimport keep_random_prefix, shuffle_categories
from arrowgbm._kernels.split.random_thresholds cimport DrawnSplits, draw_threshold
from arrowgbm._kernels.split.split_params cimport NodeContext, SplitConfig

cdef enum:
    # Pseudo-count of average rows per category, which shrinks the sort keys of rare categories.
    CATEGORY_SMOOTHING = 10
    MAX_SCALAR_BINS = 32  # up to this bin count, a scalar loop is faster than SIMD

cdef struct CategorySortKey:
    float ratio
    uint32_t bin_index

# One entry per candidate, padded by one SIMD vector.
cdef struct CandidateArrays:
    int64_t* left  # (words_per_bin, stride): the packed sums of the left child
    Py_ssize_t stride
    uint32_t* bins  # the bin that each candidate adds to the previous one
    float* gains
    CategorySortKey* sort_keys

# One feature's candidates: `n_bins` that send missing values right, then `n_bins` that send them left if
# `has_missing`.
cdef struct CandidateSegment:
    const BundledFeature* member
    int32_t start
    int32_t n_bins
    int32_t first_bin  # -1 if the bins are not consecutive, but listed in `CandidateArrays.bins`
    bint has_missing


cdef inline Py_ssize_t get_segment_end(const CandidateSegment* segment) noexcept nogil:
    """Return the end offset of `segment`. Its last candidate sends every row left, so its gain is 0."""
    return segment.start + (segment.n_bins << segment.has_missing)


cdef inline uint64_t find_nonempty_bits(
    const int64_t* histogram, Py_ssize_t word, Py_ssize_t first, Py_ssize_t end
) noexcept nogil:
    """Return one 64-bit `word` of the mask of nonempty bins in `[first, end)`. `first` is 0 or 1."""
    cdef int8_t[64] flags
    cdef Py_ssize_t bin_index
    for bin_index in range(64):
        flags[bin_index] = -<int8_t>(histogram[64 * word + bin_index] != 0)
    return pack_sign_bits(flags) & ~0ULL >> max(64 * word + 64 - end, 0) & ~<uint64_t>(0 if word else first)


cdef inline Py_ssize_t list_nonempty_bins(
    const int64_t* histogram,
    Py_ssize_t first,
    Py_ssize_t end,
    Py_ssize_t words_per_bin,
    uint32_t* bin_indices,
) noexcept nogil:
    cdef Py_ssize_t bin_index, word, n = 0
    cdef uint64_t nonempty
    if words_per_bin == 1 and end > MAX_SCALAR_BINS:
        for word in range((end + 63) // 64):
            nonempty = find_nonempty_bits(histogram, word, first, end)
            list_set_bits(nonempty, 64 * word, bin_indices + n, 4)
            n += count_set_bits(nonempty)
        return n
    for bin_index in range(first, end):
        bin_indices[n] = bin_index
        n += histogram[bin_index * words_per_bin] != 0
    return n


cdef inline Py_ssize_t list_bins_from_rows(
    const NodeContext* parent,
    const uint8_t* row_bins,
    size_t row_bytes,
    Py_ssize_t first,
    uint32_t* bin_indices,
) noexcept nogil:
    """List the nonempty bins by reading the rows, which is faster than `list_nonempty_bins` for few rows."""
    cdef uint64_t[4] visited
    cdef Py_ssize_t i, n = 0
    cdef uint8_t bin_index
    for i in range(4):
        visited[i] = 0
    for i in range(parent.n_rows):
        bin_index = row_bins[parent.row_indices[i] * row_bytes]
        visited[bin_index >> 6] |= 1ULL << (bin_index & 63)
    visited[0] &= ~<uint64_t>first
    for i in range(4):
        list_set_bits(visited[i], 64 * i, bin_indices + n, 5)
        n += count_set_bits(visited[i])
    return n


cdef inline void accumulate_listed_bins(
    const int64_t* histogram, Py_ssize_t n, Py_ssize_t words_per_bin, CandidateArrays out
) noexcept nogil:
    cdef Py_ssize_t i, word
    cdef int64_t prefix_sum
    for word in range(words_per_bin):
        prefix_sum = 0
        for i in range(n):
            prefix_sum += histogram[out.bins[i] * words_per_bin + word]
            out.left[word * out.stride + i] = prefix_sum


cdef inline void compute_prefix_sums(const int64_t* values, Py_ssize_t n, int64_t* sums) noexcept nogil:
    cdef i64v local_sums, carry = (<const i64v*>values)[0] & 0
    cdef Py_ssize_t i
    for i in range((n + F64_LANES - 1) // F64_LANES):
        local_sums = compute_prefix_sum((<const i64v*>values)[i])
        (<i64v*>sums)[i] = local_sums + carry
        carry += broadcast_last_lane(local_sums)


cdef inline void accumulate_consecutive_bins(
    const int64_t* histogram, Py_ssize_t n, Py_ssize_t words_per_bin, CandidateArrays out
) noexcept nogil:
    cdef Py_ssize_t i, pair
    cdef int64_t even_sum, odd_sum
    if words_per_bin == 1:
        compute_prefix_sums(histogram, n, out.left)
        return
    for pair in range(words_per_bin // 2):
        even_sum = odd_sum = 0
        for i in range(n):
            even_sum += histogram[i * words_per_bin + 2 * pair]
            odd_sum += histogram[i * words_per_bin + 2 * pair + 1]
            out.left[2 * pair * out.stride + i], out.left[(2 * pair + 1) * out.stride + i] = even_sum, odd_sum


cdef inline void trim_empty_bins(
    const int64_t* histogram, Py_ssize_t first, Py_ssize_t words_per_bin, CandidateSegment* segment
) noexcept nogil:
    """Shrink `segment` to the range from the first to the last nonempty bin."""
    cdef Py_ssize_t word, end = segment.member.bin_count, low = end, high = 0
    cdef uint64_t nonempty
    if words_per_bin == 1 and end > MAX_SCALAR_BINS:
        for word in range((end + 63) // 64):
            nonempty = find_nonempty_bits(histogram, word, first, end)
            low = min(low, 64 * word + count_trailing_zeros(nonempty | 1ULL << 63) + (end & -(nonempty == 0)))
            high = max(high, (64 * word + 64 - count_leading_zeros(nonempty | 1)) & -(nonempty != 0))
    else:
        low, high = first, end
        while low < high and histogram[low * words_per_bin] == 0:
            low += 1
        while low < high and histogram[(high - 1) * words_per_bin] == 0:
            high -= 1
    segment.first_bin, segment.n_bins = low, max(high - low, 0)


cdef inline void keep_random_threshold(
    const NodeContext* parent,
    CandidateSegment* segment,
    const int64_t* histogram,
    Py_ssize_t words_per_bin,
    CandidateArrays out,
) noexcept nogil:
    """Reduce a trimmed `segment` to two candidates: a random threshold, and the one above all bins."""
    cdef Py_ssize_t i, word, first = segment.first_bin
    cdef Py_ssize_t bin_threshold = draw_threshold(parent, segment.member.feature, first, segment.n_bins)
    cdef int64_t left_sum, missing_sum
    for word in range(words_per_bin):
        left_sum, missing_sum = 0, histogram[word] if segment.has_missing else 0
        if words_per_bin == 1:
            # A trip count independent of `bin_threshold` avoids a branch misprediction.
            for i in range((segment.member.bin_count + 7) & ~7):
                left_sum += histogram[i] & ((i - bin_threshold - 1) >> 63)
            left_sum -= missing_sum
        else:
            for i in range(first, bin_threshold + 1):
                left_sum += histogram[i * words_per_bin + word]
        out.left[word * out.stride] = left_sum
        out.left[word * out.stride + 1] = parent.totals[word] - missing_sum
    segment.first_bin, segment.n_bins = bin_threshold, min(segment.n_bins, 2)


cdef inline void append_missing_left(int64_t* left, Py_ssize_t n, int64_t missing_sum) noexcept nogil:
    """Follow one word of `n` candidates with the same ones that send missing values left."""
    cdef Py_ssize_t i
    for i in range(n):
        left[n + i] = left[i] + missing_sum


cdef inline void add_drawn_candidates(
    const NodeContext* parent,
    CandidateSegment* segment,
    const DrawnSplits* splits,
    Py_ssize_t bundle,
    Py_ssize_t words_per_bin,
    CandidateArrays out,
) noexcept nogil:
    """Write the candidates that `add_numeric_candidates` would derive from the histogram of `bundle`."""
    cdef Py_ssize_t word
    cdef int64_t missing_sum
    cdef int64_t* left
    segment.first_bin, segment.n_bins = splits.thresholds[bundle], min(splits.n_bins[bundle], 2)
    segment.has_missing = splits.has_missing[bundle]
    for word in range(words_per_bin):
        left = out.left + word * out.stride
        left[0], left[1] = splits.left_sums[word * BLOCK_ROW_BYTES + bundle], parent.totals[word]
        if segment.has_missing:
            missing_sum = splits.missing_sums[word * BLOCK_ROW_BYTES + bundle]
            left[1] -= missing_sum
            append_missing_left(left, segment.n_bins, missing_sum)


cdef inline void add_numeric_candidates(
    const SplitConfig* config,
    const NodeContext* parent,
    CandidateSegment* segment,
    const int64_t* histogram,
    Py_ssize_t words_per_bin,
    const uint8_t* row_bins,
    const FeatureBlock* block,
    CandidateArrays out,
) noexcept nogil:
    """Write a numeric feature's candidates to `out` and their extent to `segment`.

    histogram: int64 (bin_count, words_per_bin).
    row_bins: the feature's uint8 column within `block`, or NULL if it is bundled, sparse or wide.
    """
    cdef Py_ssize_t first = 1 - segment.member.min_bin, end = segment.member.bin_count, word
    cdef bint is_vectorized = config.is_l2_only and words_per_bin == 1
    cdef bint mostly_empty = (parent.n_rows * block.density + 1) * (F64_LANES if is_vectorized else 1) < end
    segment.has_missing, segment.first_bin = first and histogram[0] != 0, -1
    if config.random_thresholds:
        trim_empty_bins(histogram, first, words_per_bin, segment)
        if segment.n_bins:
            keep_random_threshold(parent, segment, histogram, words_per_bin, out)
    elif mostly_empty:
        if row_bins != NULL and parent.row_indices != NULL:
            segment.n_bins = list_bins_from_rows(parent, row_bins, block.row_bytes, first, out.bins)
        else:
            segment.n_bins = list_nonempty_bins(histogram, first, end, words_per_bin, out.bins)
        accumulate_listed_bins(histogram, segment.n_bins, words_per_bin, out)
    else:
        segment.first_bin, segment.n_bins = first, end - first
        if not is_vectorized:
            trim_empty_bins(histogram, first, words_per_bin, segment)
        accumulate_consecutive_bins(
            histogram + segment.first_bin * words_per_bin, segment.n_bins, words_per_bin, out
        )
    if segment.has_missing:
        for word in range(words_per_bin):
            append_missing_left(out.left + word * out.stride, segment.n_bins, histogram[word])


cdef inline void shell_sort_keys(CategorySortKey* sort_keys, Py_ssize_t n) noexcept nogil:
    """Sort by ratio. Shell sort suffices, because nearly all lists are short."""
    cdef Py_ssize_t i, j, gap = 1
    cdef CategorySortKey key
    while gap * 9 < n:
        gap = 3 * gap + 1
    while gap:
        for i in range(gap, n):
            key, j = sort_keys[i], i
            while j >= gap and sort_keys[j - gap].ratio > key.ratio:
                sort_keys[j] = sort_keys[j - gap]
                j -= gap
            sort_keys[j] = key
        gap //= 3


cdef inline void sort_category_bins(
    const SplitConfig* config,
    const NodeContext* parent,
    const int64_t* histogram,
    Py_ssize_t n,
    CandidateArrays out,
) noexcept nogil:
    """Sort `out.bins` by smoothed G/H of the output with the largest between-category variance."""
    cdef const BinLayout* layout = &config.layout
    cdef double mean, hessian, excess, spread, smoothing, ratio, max_spread = -1
    cdef const int64_t* words
    cdef Py_ssize_t i
    cdef int k, hessian_index
    for k in range(layout.n_outputs):
        hessian_index = get_hessian_index(layout, k)
        mean = get_statistic(layout, parent.totals, layout.gradients + k)
        mean /= get_statistic(layout, parent.totals, hessian_index) + 1e-9
        smoothing = (
            CATEGORY_SMOOTHING * config.mean_hessians[k] + config.l2 / layout.units[hessian_index] + 1e-9
        )
        spread = 0
        for i in range(n):
            words = histogram + out.bins[i] * layout.words_per_bin
            hessian = get_statistic(layout, words, hessian_index)
            excess = get_statistic(layout, words, layout.gradients + k) - mean * hessian
            ratio = excess / (hessian + smoothing)
            out.gains[i] = <float>ratio
            spread += ratio * excess
        spread *= layout.units[layout.gradients + k] ** 2 / layout.units[hessian_index]
        if spread > max_spread:
            max_spread = spread
            for i in range(n):
                out.sort_keys[i] = CategorySortKey(out.gains[i], out.bins[i])
    shell_sort_keys(out.sort_keys, n)
    for i in range(n):
        out.bins[i] = out.sort_keys[i].bin_index


cdef inline void add_categorical_candidates(
    const SplitConfig* config,
    const NodeContext* parent,
    CandidateSegment* segment,
    const int64_t* histogram,
    Py_ssize_t words_per_bin,
    CandidateArrays out,
) noexcept nogil:
    """Write a categorical feature's candidates to `out`. Missing values count as one category."""
    segment.has_missing, segment.first_bin = False, -1
    segment.n_bins = list_nonempty_bins(histogram, 0, segment.member.bin_count, words_per_bin, out.bins)
    if segment.n_bins < 2:
        return
    cdef uint64_t key = generate_random_bits(~parent.key, segment.member.feature)
    if not (config.random_thresholds and shuffle_categories(out.bins, segment.n_bins, key)):
        sort_category_bins(config, parent, histogram, segment.n_bins, out)
    accumulate_listed_bins(histogram, segment.n_bins, words_per_bin, out)
    if config.random_thresholds:
        keep_random_prefix(out.left, segment.n_bins, words_per_bin, out.stride, key)
