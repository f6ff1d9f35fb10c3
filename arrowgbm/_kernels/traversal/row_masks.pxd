"""Row masks: bit vectors with one bit for each row of a block.

Bit b of byte i of a mask's SIMD vector v is row (8 * v + b) * VECTOR_BYTES + i. With this order, one bit
transposition converts between eight masks and one byte per row.
"""

from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t

from arrowgbm._kernels.runtime.intrinsics cimport VECTOR_BYTES, broadcast_byte, word_vector

cdef enum:
    BLOCK_ROWS = 512
    MASK_BYTES = 64
    MASK_VECTORS = MASK_BYTES // VECTOR_BYTES
    VECTOR_ROWS = 8 * VECTOR_BYTES
    UNION_TERMS = 7

# Sets `mask` to the XOR of `terms`. Category masks are disjoint, so this gives a union or its complement.
cdef struct MaskUnion:
    uint32_t mask  # byte offsets into the mask table
    uint32_t[UNION_TERMS] terms


cdef inline void swap_bits(word_vector* vectors, int low, int distance, uint64_t selector) noexcept nogil:
    cdef word_vector delta = ((vectors[low] >> distance) ^ vectors[low + distance]) & selector
    vectors[low + distance] = vectors[low + distance] ^ delta
    vectors[low] = vectors[low] ^ (delta << distance)


cdef inline void transpose_bits(word_vector* vectors) noexcept nogil:
    """Convert eight vectors of bytes to their eight bit planes, in place. This is its own inverse."""
    cdef int index
    for index in range(4):
        swap_bits(vectors, index, 4, 0x0F0F0F0F0F0F0F0FULL)
    for index in range(4):
        swap_bits(vectors, index + (index & 2), 2, 0x3333333333333333ULL)
    for index in range(4):
        swap_bits(vectors, 2 * index, 1, 0x5555555555555555ULL)


cdef inline void extract_bit_planes(const uint16_t* bins, int shift, word_vector* planes) noexcept nogil:
    """Write the eight bit planes of `bins >> shift` for VECTOR_ROWS rows."""
    cdef Py_ssize_t row
    for row in range(VECTOR_ROWS):
        (<uint8_t*>planes)[row] = <uint8_t>(bins[row] >> shift)
    transpose_bits(planes)


cdef inline void decode_bit_planes(
    const word_vector* planes, int n_bits, Py_ssize_t max_value, word_vector* equal
) noexcept nogil:
    """For each value in `[0, max_value]`, write the rows with that value to `equal[value * MASK_VECTORS]`."""
    cdef word_vector rows
    cdef Py_ssize_t prefix
    cdef int bit
    equal[0] = <word_vector>broadcast_byte(-1)
    for bit in range(n_bits - 1, -1, -1):
        for prefix in range(max_value >> (bit + 1), -1, -1):
            rows = equal[prefix * MASK_VECTORS]
            equal[(2 * prefix + 1) * MASK_VECTORS] = rows & planes[bit]
            equal[2 * prefix * MASK_VECTORS] = rows & ~planes[bit]


cdef inline Py_ssize_t get_bin_mask_scratch_bytes(Py_ssize_t n_bins) noexcept nogil:
    """Return the size in bytes of the `scratch` of compute_bin_masks."""
    return (16 + 2 * (n_bins // 16 + 2)) * MASK_BYTES


cdef inline void compute_bin_masks(
    const uint16_t* bins, Py_ssize_t n_bins, bint is_ordered, const uint16_t* tested_bins,
    Py_ssize_t n_tested, int n_vectors, word_vector* scratch, word_vector* masks,
) noexcept nogil:
    """Compute the mask of `bins == b`, or of `bins <= b` if `is_ordered`, for each b in `tested_bins`.

    A bin is split into a 4-bit low digit and a high digit, and each mask combines the masks of the digits.

    bins : uint16 (n_vectors * VECTOR_ROWS,)
    tested_bins : uint16 (n_tested,)
    masks : (n_tested, MASK_VECTORS), output; only the first `n_vectors` of each mask are written
    """
    cdef word_vector[16] planes
    cdef word_vector cumulative, same_high
    cdef Py_ssize_t max_high = (n_bins - 1) // 16, index, low_offset, high_offset
    cdef word_vector* low = scratch
    cdef word_vector* high = low + 16 * MASK_VECTORS
    cdef word_vector* less_high = high + (max_high + 2) * MASK_VECTORS
    cdef int vector, n_high_bits = 0
    while max_high >> n_high_bits:
        n_high_bits += 1
    for vector in range(n_vectors):
        extract_bit_planes(bins + vector * VECTOR_ROWS, 0, planes)
        if n_bins > 256:
            extract_bit_planes(bins + vector * VECTOR_ROWS, 8, planes + 8)
        decode_bit_planes(planes, 4, 15, low + vector)
        decode_bit_planes(planes + 4, n_high_bits, max_high, high + vector)
        cumulative = <word_vector>broadcast_byte(0)
        for index in range(max_high + 1):
            less_high[index * MASK_VECTORS + vector] = cumulative
            if is_ordered:
                cumulative = cumulative | high[index * MASK_VECTORS + vector]
        if is_ordered:
            cumulative = low[vector]
            for index in range(1, 16):
                cumulative = cumulative | low[index * MASK_VECTORS + vector]
                low[index * MASK_VECTORS + vector] = cumulative
    for index in range(n_tested):
        low_offset = (tested_bins[index] & 15) * MASK_VECTORS
        high_offset = (tested_bins[index] >> 4) * MASK_VECTORS
        for vector in range(n_vectors):
            same_high = high[high_offset + vector] & low[low_offset + vector]
            masks[vector] = less_high[high_offset + vector] | same_high
        masks += MASK_VECTORS


cdef inline void combine_category_masks(
    const MaskUnion* unions, Py_ssize_t n_unions, uint8_t* masks
) noexcept nogil:
    """Apply `unions` in order to `masks`, uint8 (n_masks, MASK_BYTES), in place."""
    cdef word_vector rows
    cdef Py_ssize_t index
    cdef int vector, term
    cdef MaskUnion current
    for index in range(n_unions):
        current = unions[index]
        for vector in range(MASK_VECTORS):
            rows = <word_vector>broadcast_byte(0)
            for term in range(UNION_TERMS):
                rows = rows ^ (<const word_vector*>(masks + current.terms[term]))[vector]
            (<word_vector*>(masks + current.mask))[vector] = rows
