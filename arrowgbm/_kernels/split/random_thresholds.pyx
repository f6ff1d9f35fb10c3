"""Random splits of a small node, from its rows instead of its histogram, and with the same result.

A random threshold needs only the range of the node's bins and the sums on one side. Two passes over the rows
compute them for all 16 bundles of a block at once, at a cost that does not depend on the bin count.
"""

from libc.stdint cimport int8_t
from libc.string cimport memset

from arrowgbm._kernels.runtime.intrinsics cimport (
    VECTOR_BYTES,
    broadcast_byte,
    byte_vector,
    compare_greater_i8,
    extract_sign_mask,
    i64x4,
)

cdef enum:
    N_SUM_VECTORS = BLOCK_ROW_BYTES // 4

cdef int64_t[16][4] CLEAR_BIT_MASKS  # [bits][lane]: all ones if bit `lane` of `bits` is 0
for bits in range(16):
    for lane in range(4):
        CLEAR_BIT_MASKS[bits][lane] = (bits >> lane & 1) - 1


cdef inline byte_vector load_row_codes(const FeatureBlock* block, size_t row) noexcept nogil:
    """The lanes past the block's bundles hold other rows or padding."""
    return (<const byte_vector*>(block.bins + row * block.row_bytes))[0]


cdef inline byte_vector select_lanes(byte_vector mask, byte_vector chosen, byte_vector other) noexcept nogil:
    return other ^ (mask & (chosen ^ other))


cdef inline void sum_rows_up_to(
    const NodeContext* parent,
    FeatureBlock block,
    Py_ssize_t words_per_bin,
    const int8_t* shifts,
    const int8_t* limits,
    int64_t* sums,
) noexcept nogil:
    """For each bundle, sum the rows whose `code + shift`, as int8, is at most `limit`."""
    cdef byte_vector shift = (<const byte_vector*>shifts)[0], limit = (<const byte_vector*>limits)[0]
    cdef const i64x4* masks = <const i64x4*>CLEAR_BIT_MASKS
    cdef i64x4[N_SUM_VECTORS] totals
    cdef Py_ssize_t word, i, vector
    cdef uint64_t is_above
    cdef size_t row
    for word in range(words_per_bin):
        for vector in range(N_SUM_VECTORS):
            totals[vector] = masks[15]
        for i in range(parent.n_rows):
            row = parent.row_indices[i]
            is_above = extract_sign_mask(compare_greater_i8(load_row_codes(&block, row) + shift, limit))
            for vector in range(N_SUM_VECTORS):
                totals[vector] += (
                    masks[is_above >> 4 * vector & 15] & parent.packed_rows[row * words_per_bin + word]
                )
        for vector in range(N_SUM_VECTORS):
            (<i64x4*>sums)[word * N_SUM_VECTORS + vector] = totals[vector]


cdef void draw_splits_from_rows(
    const SplitConfig* config, const NodeContext* parent, const FeatureBlock* block, DrawnSplits* splits
) noexcept nogil:
    """Requires `is_drawable_block`, and the row indices of `parent`."""
    # A rank is a code plus its shift, as int8. It starts at -128, and a missing value wraps around to 127.
    cdef int8_t[VECTOR_BYTES] shifts, limits, min_ranks, max_ranks, max_codes
    cdef Py_ssize_t bundle, i, first, low, words_per_bin = config.layout.words_per_bin
    cdef bint has_any_missing = False
    memset(shifts, 0, VECTOR_BYTES)
    memset(limits, 0, VECTOR_BYTES)
    for bundle in range(block.n_bundles):
        shifts[bundle] = 127 + block.bundles[bundle].members.min_bin
    cdef byte_vector shift = (<byte_vector*>shifts)[0], sign_bit = broadcast_byte(-128)
    cdef byte_vector code, rank, min_rank = ~sign_bit, max_rank = sign_bit, max_code = sign_bit
    for i in range(parent.n_rows):
        code = load_row_codes(block, parent.row_indices[i])
        rank, code = code + shift, code ^ sign_bit
        min_rank = select_lanes(compare_greater_i8(min_rank, rank), rank, min_rank)
        max_rank = select_lanes(compare_greater_i8(rank, max_rank), rank, max_rank)
        max_code = select_lanes(compare_greater_i8(code, max_code), code, max_code)
    (<byte_vector*>min_ranks)[0], (<byte_vector*>max_ranks)[0] = min_rank, max_rank
    (<byte_vector*>max_codes)[0] = max_code
    for bundle in range(block.n_bundles):
        first = 1 - block.bundles[bundle].members.min_bin
        low = min_ranks[bundle] + 128 + first
        splits.n_bins[bundle] = max(max_codes[bundle] + 129 - low, 0)
        splits.has_missing[bundle] = first & (max_ranks[bundle] == 127)
        has_any_missing |= splits.has_missing[bundle]
        splits.thresholds[bundle] = draw_threshold(
            parent, block.bundles[bundle].members.feature, low, max(splits.n_bins[bundle], 1)
        )
        limits[bundle] = splits.thresholds[bundle] + shifts[bundle]
    sum_rows_up_to(parent, block[0], words_per_bin, shifts, limits, splits.left_sums)
    if has_any_missing:
        memset(limits, -128, VECTOR_BYTES)
        sum_rows_up_to(parent, block[0], words_per_bin, limits, limits, splits.missing_sums)
