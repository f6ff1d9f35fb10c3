"""Adds the leaf values of small trees to 64 rows at a time, with in-register table lookups (AVX-512).

Each float64 is stored as four 16-bit words. One permute looks up one word for 32 rows in a page of 64 leaves.
The sums are bit-identical to those of leaf_accumulation.pxd.
"""

from libc.stdint cimport uint8_t, uint16_t

from arrowgbm._kernels.prediction.leaf_accumulation cimport LEAF_STRIDE
from arrowgbm._kernels.runtime.intrinsics cimport (
    HAS_FAST_PERMUTE,
    VECTOR_BYTES,
    f64v,
    get_i16_lane_indices,
    i16v,
    get_i32_lane_indices,
    i32v,
    permute_i16,
    permute_i32,
)

cdef enum:
    PAGE_LEAVES = 64
    PAGE_BYTES = 8 * PAGE_LEAVES
    LOOKUP_ROWS = 64  # rows per iteration


cdef inline bint has_simd_lookup() noexcept nogil:
    return HAS_FAST_PERMUTE and VECTOR_BYTES == PAGE_LEAVES


cdef inline void fill_pages(
    const double* values, Py_ssize_t n_leaves, Py_ssize_t step, uint8_t* pages
) noexcept nogil:
    """Write `values[::step]` to `pages`, uint16 (n_pages, 4, PAGE_LEAVES)."""
    cdef Py_ssize_t leaf, word
    cdef uint16_t* page
    for leaf in range(n_leaves):
        page = <uint16_t*>(pages + leaf // PAGE_LEAVES * PAGE_BYTES) + leaf % PAGE_LEAVES
        for word in range(4):
            page[word * PAGE_LEAVES] = (<const uint16_t*>&values[leaf * step])[word]


cdef inline i16v unpack_leaf_indices(i16v indices, int half) noexcept nogil:
    """Return 32 of 64 uint8 leaf indices in the low bytes of 16-bit lanes, ordered for interleave_and_add."""
    cdef i16v lane = get_i16_lane_indices(), pair = (lane >> 3) + ((lane & 6) << 1)
    if half:
        pair = pair + 16
    return permute_i16(indices, indices, pair) >> ((lane & 1) << 3)


cdef inline void interleave_and_add(const i16v* words, f64v* sums) noexcept nogil:
    """Interleave four vectors of `words` into 32 float64 values, and add those to `sums`."""
    # These permutations stay within 128-bit lanes, so they compile to the cheapest unpack instructions.
    cdef i16v i16_lane = get_i16_lane_indices()
    cdef i16v i16_order = (i16_lane & ~7) + ((i16_lane & 7) >> 1) + ((i16_lane & 1) << 5)
    cdef i32v lane = get_i32_lane_indices(), low, high
    cdef i32v i32_order = (lane & ~3) + ((lane & 3) >> 1) + ((lane & 1) << 4)
    cdef int half
    for half in range(2):
        low = <i32v>permute_i16(words[0], words[1], i16_order)
        high = <i32v>permute_i16(words[2], words[3], i16_order)
        sums[2 * half] = sums[2 * half] + <f64v>permute_i32(low, high, i32_order)
        sums[2 * half + 1] = sums[2 * half + 1] + <f64v>permute_i32(low, high, i32_order + 2)
        i16_order = i16_order + 4


cdef inline i16v lookup_word(const i16v* pages, int n_pages, i16v leaf) noexcept nogil:
    """Look up one word for each lane of `leaf` in the first one or two `pages`."""
    cdef i16v result = permute_i16(pages[0], pages[1], leaf), is_second_page = (leaf << 9) >> 15
    if n_pages > 1:
        result = (result & ~is_second_page) | (permute_i16(pages[8], pages[9], leaf) & is_second_page)
    return result


cdef inline void add_32_rows(const i16v* pages, int n_pages, i16v leaf, f64v* sums) noexcept nogil:
    cdef i16v[4] words
    cdef i16v is_upper_page = (leaf << 8) >> 15, upper
    cdef int word
    for word in range(4):
        words[word] = lookup_word(pages + 2 * word, n_pages, leaf)
        if n_pages > 2:
            upper = lookup_word(pages + 16 + 2 * word, n_pages - 2, leaf)
            words[word] = (words[word] & ~is_upper_page) | (upper & is_upper_page)
    interleave_and_add(words, sums)


cdef inline void add_paged_leaves(
    const uint8_t* tables, int n_trees, int n_pages, const uint8_t* leaves, double* sums, int n_rows
) noexcept nogil:
    """Add the leaf values of `n_trees` trees to `sums`.

    tables : uint8 (n_trees, n_pages, PAGE_BYTES) from fill_pages, with `n_pages <= 4`
    leaves : uint8 (n_trees, LEAF_STRIDE); each row's leaf index
    sums : float64 (n_rows,), padded to a multiple of LOOKUP_ROWS and updated in place
    """
    cdef f64v[8] totals
    cdef i16v indices
    cdef const i16v* pages
    cdef Py_ssize_t row = 0, tree, vector
    while row < n_rows:
        for vector in range(8):
            totals[vector] = (<f64v*>(sums + row))[vector]
        for tree in range(n_trees):
            indices = (<const i16v*>(leaves + tree * LEAF_STRIDE + row))[0]
            pages = <const i16v*>(tables + tree * n_pages * PAGE_BYTES)
            add_32_rows(pages, n_pages, unpack_leaf_indices(indices, 0), totals)
            add_32_rows(pages, n_pages, unpack_leaf_indices(indices, 1), totals + 4)
        for vector in range(8):
            (<f64v*>(sums + row))[vector] = totals[vector]
        row += LOOKUP_ROWS
