"""Search for a node's best split in the histograms of one feature block.

The candidates of several features are evaluated together, so that features with few bins fill SIMD vectors.
"""

from libc.string cimport memset

from arrowgbm._kernels.gradients.gradient_quantizer cimport get_statistic
from arrowgbm._kernels.histogram.accumulation cimport marginalize_histogram
from arrowgbm._kernels.histogram.block_layout cimport BLOCK_ROW_BYTES, BUNDLE_STRIDE, BundledFeature
from arrowgbm._kernels.runtime.intrinsics cimport (
    VECTOR_BYTES,
    broadcast_byte,
    byte_vector,
    compare_equal_i8,
    count_trailing_zeros,
    extract_sign_mask,
    word_vector,
)
from arrowgbm._kernels.runtime.memory cimport allocate_from_arena
from arrowgbm._kernels.split.random_thresholds cimport (
    DrawnSplits,
    draw_splits_from_rows,
    is_drawable_block,
    is_drawable_bundle,
)
from arrowgbm._kernels.split.split_candidates cimport (
    CandidateSegment,
    CategorySortKey,
    add_categorical_candidates,
    add_drawn_candidates,
    add_numeric_candidates,
    get_segment_end,
)
from arrowgbm._kernels.split.split_gain cimport compute_parent_score, evaluate_splits, get_workspace_size

cdef enum:
    MAX_SEGMENTS = 64
    MAX_DRAWN_ROWS = 256  # up to this size, reading a node's rows is faster than scanning its histogram


cdef size_t allocate_scratch(
    ThreadScratch* scratch,
    char* arena,
    const SplitConfig* config,
    RowMajorBinMatrix matrix,
    Py_ssize_t category_bitset_bytes,
) noexcept nogil:
    """Allocate the arrays of `scratch` from `arena`, and return the size in bytes. `arena` may be NULL."""
    cdef Py_ssize_t offset = 0
    cdef size_t bin_bytes = 8 * config.layout.words_per_bin, stride = matrix.stride
    cdef size_t capacity = (BATCH_WORDS // config.layout.words_per_bin + 2 * stride + 48) // 16 * 16 + 8
    scratch.candidates.stride, scratch.category_bitset_bytes = capacity, category_bitset_bytes
    scratch.histogram = <int64_t*>allocate_from_arena(arena, &offset, matrix.max_block_bins * bin_bytes)
    scratch.marginals = <int64_t*>allocate_from_arena(arena, &offset, 3 * BUNDLE_STRIDE * bin_bytes)
    scratch.drawn_sums = <int64_t*>allocate_from_arena(arena, &offset, 2 * BLOCK_ROW_BYTES * bin_bytes)
    scratch.workspace = <double*>allocate_from_arena(arena, &offset, 8 * get_workspace_size(&config.layout))
    scratch.morph_terms = <double*>allocate_from_arena(arena, &offset, 8 * (config.layout.n_outputs + 1))
    cdef size_t sparse_bins = matrix.max_block_bins if matrix.n_sparse_blocks else 0
    scratch.nonempty_bitset = <uint64_t*>allocate_from_arena(arena, &offset, sparse_bins // 8 + 16)
    scratch.nonempty_bins = <uint32_t*>allocate_from_arena(arena, &offset, 4 * sparse_bins)
    scratch.best_split = <Split*>allocate_from_arena(
        arena, &offset, sizeof(Split) + bin_bytes + category_bitset_bytes
    )
    scratch.candidates.left = <int64_t*>allocate_from_arena(arena, &offset, capacity * bin_bytes)
    scratch.candidates.gains = <float*>allocate_from_arena(arena, &offset, 4 * capacity)
    scratch.candidates.bins = <uint32_t*>allocate_from_arena(arena, &offset, 4 * capacity)
    scratch.candidates.sort_keys = <CategorySortKey*>allocate_from_arena(
        arena, &offset, sizeof(CategorySortKey) * stride
    )
    return offset


cdef inline Py_ssize_t find_gain(const float* gains, Py_ssize_t i, Py_ssize_t n, float gain) noexcept nogil:
    """Return the first index from `i` at which `gains` equals `gain`, or an index >= `n` if there is none."""
    cdef uint64_t equal, gain_pair = (<uint32_t*>&gain)[0] * 0x100000001ULL
    cdef word_vector target = <word_vector>broadcast_byte(0) + gain_pair
    while i < n:
        equal = extract_sign_mask(compare_equal_i8((<const byte_vector*>(gains + i))[0], <byte_vector>target))
        equal &= equal >> 2
        equal &= equal >> 1 & 0x1111111111111111ULL
        if equal:
            return i + count_trailing_zeros(equal) // 4
        i += VECTOR_BYTES // 4
    return n


cdef inline bint is_left_larger(
    const SplitConfig* config, const NodeContext* parent, const Split* split
) noexcept nogil:
    cdef int statistic = max(config.layout.count, 0)
    return 2 * get_statistic(&config.layout, get_left_sums(split), statistic) >= get_statistic(
        &config.layout, parent.totals, statistic
    )


cdef void set_bin_threshold(
    const SplitConfig* config,
    const NodeContext* parent,
    const CandidateSegment* segment,
    Py_ssize_t i,
    const ThreadScratch* scratch,
    Split* best,
) noexcept nogil:
    """Set the threshold of `best` to the midpoint of the empty bins that follow candidate `i`."""
    cdef const int64_t* left = scratch.candidates.left + segment.start
    cdef const uint32_t* bins = scratch.candidates.bins + segment.start
    cdef Py_ssize_t next_index, last = i % segment.n_bins
    best.condition.missing_left = (
        i >= segment.n_bins if segment.has_missing else is_left_larger(config, parent, best)
    )
    next_index = last + 1
    while next_index < segment.n_bins and left[next_index] == left[last]:
        next_index += 1
    if next_index == segment.n_bins:
        best.condition.bin_threshold = segment.member.min_bin + segment.member.bin_count - 1
    elif segment.first_bin < 0:
        best.condition.bin_threshold = segment.member.min_bin + (bins[last] + bins[next_index] - 1) // 2
    else:
        best.condition.bin_threshold = (
            segment.member.min_bin + segment.first_bin + (last + next_index - 1) // 2
        )


cdef void set_left_categories(
    const SplitConfig* config,
    const NodeContext* parent,
    const CandidateSegment* segment,
    Py_ssize_t last,
    const ThreadScratch* scratch,
    Split* best,
) noexcept nogil:
    """Set the category bitset of `best`. Categories absent from the node go to the larger child."""
    cdef const uint32_t* bins = scratch.candidates.bins + segment.start
    cdef uint8_t* categories = get_left_categories(best, config.layout.words_per_bin)
    cdef Py_ssize_t i, code
    # The model stores the non-missing categories of the left child, so that set must not be empty.
    cdef bint left_is_larger, swap = last == 0 and bins[0] + segment.member.min_bin == 0
    if swap:
        for i in range(config.layout.words_per_bin):
            get_left_sums(best)[i] = parent.totals[i] - get_left_sums(best)[i]
    left_is_larger = is_left_larger(config, parent, best)
    memset(categories, 255 if left_is_larger else 0, scratch.category_bitset_bytes)
    for i in range(segment.n_bins):
        code = bins[i] + segment.member.min_bin
        categories[code >> 3] ^= (((i <= last) != swap) != left_is_larger) << (code & 7)
    best.condition.category_set, best.condition.missing_left = 0, categories[0] & 1


cdef void update_best_split(
    const SplitConfig* config,
    const NodeContext* parent,
    const CandidateSegment* segments,
    Py_ssize_t n,
    const ThreadScratch* scratch,
    Split* best,
) noexcept nogil:
    """Evaluate the `n` candidates of `segments`, and overwrite `best` if one of them is better."""
    cdef CandidateArrays batch = scratch.candidates
    cdef float gain = evaluate_splits(
        config, parent, segments.member.feature, batch.left, batch.stride, n, scratch.workspace, batch.gains,
        best.gain, True,
    )
    cdef const CandidateSegment* chosen = NULL
    cdef Py_ssize_t word, chosen_index = 0
    cdef Py_ssize_t i = find_gain(batch.gains, 0, n, gain) if is_better_split(gain, -1, best) else n
    while i < n:
        while get_segment_end(segments) <= i:
            segments += 1
        if chosen == NULL or segments.member.feature < chosen.member.feature:
            chosen, chosen_index = segments, i
        i = find_gain(batch.gains, get_segment_end(segments), n, gain)
    if chosen == NULL or not is_better_split(gain, chosen.member.feature, best):
        return
    best.gain, best.condition = gain, make_binned_node(chosen.member.feature)
    for word in range(config.layout.words_per_bin):
        get_left_sums(best)[word] = batch.left[word * batch.stride + chosen_index]
    if config.categorical[chosen.member.feature]:
        set_left_categories(config, parent, chosen, chosen_index - chosen.start, scratch, best)
    else:
        set_bin_threshold(config, parent, chosen, chosen_index - chosen.start, scratch, best)


cdef inline bint have_same_constraints(
    const SplitConfig* config, int feature, int other_feature
) noexcept nogil:
    return (
        config.feature_weights[feature] == config.feature_weights[other_feature]
        and config.directions[feature] == config.directions[other_feature]
    )


cdef inline bint fill_most_frequent_bin(
    int64_t* histogram, const BundledFeature* member, const int64_t* totals, Py_ssize_t words_per_bin
) noexcept nogil:
    """Compute the bin that a sparse block omits, by subtraction. Return False if it holds all the rows."""
    cdef Py_ssize_t i, word
    cdef int64_t other_sum
    for word in range(words_per_bin):
        other_sum = 0
        for i in range(member.bin_count):
            other_sum += histogram[i * words_per_bin + word]
        if word == 0 and other_sum == 0:
            return False
        histogram[member.most_frequent_bin * words_per_bin + word] = totals[word] - other_sum
    return True


cdef inline void scan_bundles(
    const SplitConfig* config,
    const NodeContext* parent,
    const FeatureBlock* block,
    int64_t* histogram,
    Py_ssize_t words_per_bin,
    const ThreadScratch* scratch,
    Split* best,
) noexcept nogil:
    cdef CandidateSegment[MAX_SEGMENTS] segments
    cdef CandidateSegment* segment = segments
    cdef CandidateArrays free_candidates
    cdef Py_ssize_t bundle, m, n_other_bins, n_members, n = 0
    cdef const BundledFeature* members
    cdef const int64_t* joint
    cdef const int64_t* feature_bins
    cdef const uint8_t* row_bins
    cdef int64_t* other_marginal
    cdef DrawnSplits drawn
    cdef bint has_drawn = histogram == NULL or (
        is_drawable_block(config, block) and parent.row_indices != NULL and parent.n_rows <= MAX_DRAWN_ROWS
    )
    if has_drawn:
        drawn.left_sums = scratch.drawn_sums
        drawn.missing_sums = scratch.drawn_sums + BLOCK_ROW_BYTES * words_per_bin
        draw_splits_from_rows(config, parent, block, &drawn)
    for bundle in range(block.n_bundles):
        members, n_members = block.bundles[bundle].members, block.bundles[bundle].n_members
        joint = histogram + block.bundles[bundle].first_bin * words_per_bin
        n_other_bins = block.bundles[bundle].n_bins
        row_bins = block.bins + bundle if n_members == 1 and block.bins != NULL and not block.wide else NULL
        while n_members and not parent.feature_mask[members[n_members - 1].feature]:
            n_members -= 1
        for m in range(n_members):
            feature_bins = joint
            if n_other_bins > members[m].bin_count:
                n_other_bins = <uint32_t>n_other_bins // <uint32_t>members[m].bin_count
                other_marginal = scratch.marginals + (1 + m % 2) * BUNDLE_STRIDE * words_per_bin
                marginalize_histogram(
                    joint,
                    members[m].bin_count,
                    n_other_bins,
                    words_per_bin,
                    scratch.marginals,
                    other_marginal,
                )
                feature_bins, joint = scratch.marginals, other_marginal
            if not parent.feature_mask[members[m].feature]:
                continue
            if block.entries != NULL and not fill_most_frequent_bin(
                <int64_t*>feature_bins, members, parent.totals, words_per_bin
            ):
                continue
            if n and (
                n * words_per_bin > BATCH_WORDS
                or segment == segments + MAX_SEGMENTS
                or not have_same_constraints(config, segments[0].member.feature, members[m].feature)
            ):
                update_best_split(config, parent, segments, n, scratch, best)
                segment, n = segments, 0
            segment.member, segment.start, free_candidates = &members[m], n, scratch.candidates
            free_candidates.left, free_candidates.bins = free_candidates.left + n, free_candidates.bins + n
            if has_drawn and is_drawable_bundle(config, &block.bundles[bundle]):
                add_drawn_candidates(parent, segment, &drawn, bundle, words_per_bin, free_candidates)
            elif config.categorical[members[m].feature]:
                add_categorical_candidates(
                    config, parent, segment, feature_bins, words_per_bin, free_candidates
                )
            else:
                add_numeric_candidates(
                    config, parent, segment, feature_bins, words_per_bin, row_bins, block, free_candidates
                )
            if block.entries != NULL:
                memset(
                    <int64_t*>feature_bins + members.most_frequent_bin * words_per_bin, 0, 8 * words_per_bin
                )
            if segment.n_bins + segment.has_missing > 1:
                n = get_segment_end(segment)
                segment += 1
    if n:
        update_best_split(config, parent, segments, n, scratch, best)


cdef void find_best_split(
    const SplitConfig* config,
    NodeContext* parent,
    const FeatureBlock* block,
    int64_t* histogram,
    const ThreadScratch* scratch,
    Split* best,
) noexcept nogil:
    """Overwrite `best` (input and output) if a feature of `block` has a better split of `parent`.

    `histogram` is int64 (block.n_bins, words_per_bin). For a sparse block it is modified, then restored.
    It may be NULL unless the block `needs_histogram`, if `parent` has row indices.
    """
    parent.morph_terms = scratch.morph_terms
    compute_parent_score(config, parent, scratch.workspace)
    if config.layout.words_per_bin == 1:
        scan_bundles(config, parent, block, histogram, 1, scratch, best)
    elif config.layout.words_per_bin == 2:
        scan_bundles(config, parent, block, histogram, 2, scratch, best)
    else:
        scan_bundles(config, parent, block, histogram, config.layout.words_per_bin, scratch, best)
