"""Conversions between byte flags, 64-bit masks and index lists."""

from libc.stdint cimport int8_t, uint32_t, uint64_t

from arrowgbm._kernels.runtime.intrinsics cimport (
    VECTOR_BYTES,
    byte_vector,
    count_trailing_zeros,
    extract_sign_mask,
)


cdef inline uint64_t pack_sign_bits(const int8_t* flags) noexcept nogil:
    """Return a mask in which bit i is set if `flags[i] < 0`, for i in [0, 64)."""
    cdef uint64_t bits = 0
    cdef int part
    for part in range(64 // VECTOR_BYTES):
        bits |= extract_sign_mask((<const byte_vector*>flags)[part]) << (part * VECTOR_BYTES)
    return bits


cdef inline void list_set_bits(uint64_t bits, uint32_t first, uint32_t* out, int unroll) noexcept nogil:
    """Write `first + i` to `out` for each set bit i, in ascending order.

    Writes in groups of `unroll`, which avoids a mispredicted branch for most words. `out` needs capacity for
    up to `unroll` extra entries.
    """
    cdef int i
    while True:
        for i in range(unroll):
            out[i] = first + count_trailing_zeros(bits | 1ULL << 63)
            bits &= bits - 1
        out += unroll
        if not bits:
            return
