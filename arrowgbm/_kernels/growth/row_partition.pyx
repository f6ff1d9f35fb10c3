"""Partitioning of a node's rows, stored as a bitset for a large node and as an index list for a small one.

A bitset is partitioned 64 dataset rows at a time, whatever its density; a list has a fixed cost per node row.
"""

from libc.stdint cimport uint16_t
from libc.string cimport memcpy

from arrowgbm._kernels.binning.binned_matrix cimport bin_t
from arrowgbm._kernels.runtime.bitset_listing cimport BIT_POSITIONS
from arrowgbm._kernels.runtime.intrinsics cimport (
    VECTOR_BYTES,
    byte_vector,
    count_set_bits,
    count_trailing_zeros,
    extract_sign_mask,
    i32x8,
    permute_i32x8,
    prefetch,
)
from arrowgbm._kernels.traversal.split_predicate cimport (
    goes_left,
    broadcast_16_bytes,
    evaluate_categorical_split,
    evaluate_numeric_split,
)


cdef inline ChildCounts partition_words(
    SplitCondition condition,
    uint64_t* row_bitset,
    uint64_t* right_bitset,
    Py_ssize_t word,
    Py_ssize_t end,
    bint is_categorical,
) noexcept nogil:
    cdef const byte_vector* bins
    # A numeric split ignores the category bitset, so any 32 readable bytes suffice.
    cdef const uint8_t* categories = condition.categories if is_categorical else <uint8_t*>BIT_POSITIONS
    cdef byte_vector low_half = broadcast_16_bytes(categories)
    cdef byte_vector high_half = broadcast_16_bytes(categories + 16)
    cdef BinnedNode split = condition.split[0]
    cdef ChildCounts counts = ChildCounts(0, 0)
    cdef uint64_t bits, node_bits
    cdef int part
    while word < end:
        bins, bits = <const byte_vector*>(<const uint8_t*>condition.column + 64 * word), 0
        prefetch(<const uint8_t*>bins + 2048)
        for part in range(64 // VECTOR_BYTES):
            bits |= extract_sign_mask(
                evaluate_categorical_split(bins[part], low_half, high_half) if is_categorical
                else evaluate_numeric_split(bins[part], split)
            ) << (part * VECTOR_BYTES)
        node_bits = row_bitset[word]
        row_bitset[word], right_bitset[word] = node_bits & ~bits, node_bits & bits
        counts.left += count_set_bits(node_bits & ~bits)
        counts.right += count_set_bits(node_bits & bits)
        word += 1
    return counts


cdef ChildCounts partition_bitset(
    const SplitCondition* condition,
    uint64_t* row_bitset,
    uint64_t* right_bitset,
    Py_ssize_t first_word,
    Py_ssize_t end_word,
) noexcept nogil:
    """Partition words `[first_word, end_word)` of a node's bitset, and return the children's row counts.

    row_bitset: uint64 (ceil(n_rows / 64),), the node's rows on input and the left child's on output.
    right_bitset: output of the same shape, the right child's rows.
    """
    cdef Py_ssize_t word, row
    cdef Py_ssize_t vector_end = first_word if condition.wide else min(end_word, condition.n_rows // 64)
    cdef ChildCounts counts
    cdef uint64_t remaining, left
    cdef uint32_t bin
    if condition.categories == NULL:
        counts = partition_words(condition[0], row_bitset, right_bitset, first_word, vector_end, False)
    else:
        counts = partition_words(condition[0], row_bitset, right_bitset, first_word, vector_end, True)
    for word in range(max(vector_end, first_word), end_word):
        remaining, left = row_bitset[word], 0
        while remaining:
            row = 64 * word + count_trailing_zeros(remaining)
            bin = (<uint16_t*>condition.column)[row] if condition.wide else (<uint8_t*>condition.column)[row]
            left |= <uint64_t>goes_left(bin, condition.split, condition.categories) << (row & 63)
            remaining &= remaining - 1
        row_bitset[word], right_bitset[word] = left, row_bitset[word] & ~left
        counts.left += count_set_bits(left)
        counts.right += count_set_bits(right_bitset[word])
    return counts


cdef inline ChildCounts partition_rows(
    const bin_t* column,
    BinnedNode split,
    const uint8_t* categories,
    uint32_t* rows,
    Py_ssize_t n,
    uint32_t* right_rows,
) noexcept nogil:
    cdef bint scattered = rows[n - 1] - rows[0] > 1 << 17
    cdef Py_ssize_t start, i, n_left = 0
    cdef uint32_t bits, row
    cdef const i32x8* permutations = <i32x8*>BIT_POSITIONS
    cdef i32x8 row_vector
    for start in range(0, n - 7, 8):
        bits, row_vector = 0, (<i32x8*>(rows + start))[0]
        if scattered and start + 136 <= n:
            for i in range(8):
                prefetch(column + rows[start + 128 + i])
        for i in range(7, -1, -1):
            bits = 2 * bits + goes_left(column[rows[start + i]], &split, categories)
        (<i32x8*>(rows + n_left))[0] = permute_i32x8(row_vector, permutations[bits])
        (<i32x8*>(right_rows + start - n_left))[0] = permute_i32x8(row_vector, permutations[bits ^ 255])
        n_left += count_set_bits(bits)
    for start in range(n & ~7, n):
        row = rows[start]
        rows[n_left] = right_rows[start - n_left] = row
        n_left += goes_left(column[row], &split, categories)
    memcpy(rows + n_left, right_rows, (n - n_left) * sizeof(uint32_t))
    return ChildCounts(n_left, n - n_left)


cdef ChildCounts partition_indices(
    const SplitCondition* condition, uint32_t* rows, Py_ssize_t n, uint32_t* scratch
) noexcept nogil:
    """Stably partition the `n` indices in `rows` in place, left child first. `scratch` holds `n` indices."""
    if n == 0:
        return ChildCounts(0, 0)
    if condition.wide:
        return partition_rows(
            <const uint16_t*>condition.column, condition.split[0], condition.categories, rows, n, scratch
        )
    if condition.categories == NULL:
        return partition_rows(<const uint8_t*>condition.column, condition.split[0], NULL, rows, n, scratch)
    return partition_rows(
        <const uint8_t*>condition.column, condition.split[0], condition.categories, rows, n, scratch
    )
