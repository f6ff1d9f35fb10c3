"""Split predicates on bins: for one bin, and for a SIMD vector of uint8 bins."""

from libc.stdint cimport uint8_t, uint32_t
from libc.string cimport memcpy

from arrowgbm._kernels.binning.binned_matrix cimport BinnedNode
from arrowgbm._kernels.runtime.intrinsics cimport (
    VECTOR_BYTES,
    broadcast_byte,
    byte_vector,
    compare_equal_i8,
    compare_greater_i8,
    lookup16,
    word_vector,
)


cdef inline bint goes_left(uint32_t bin, const BinnedNode* split, const uint8_t* bitset) noexcept nogil:
    """Return whether `bin` goes left. `bitset` holds the left categories, or is NULL for a numeric split."""
    if bitset != NULL:
        return (bitset[bin >> 3] >> (bin & 7)) & 1
    # If missing values go right, bin 0 wraps around to UINT32_MAX.
    return <uint32_t>(bin - 1 + split.missing_left) < <uint32_t>(split.bin_threshold + split.missing_left)


cdef inline byte_vector evaluate_numeric_split(byte_vector bins, BinnedNode split) noexcept nogil:
    """Return -1 in the lanes that go right and 0 in the others. At least one bin must go left at `split`."""
    cdef int first_left = not split.missing_left
    # The comparison is signed, so a bias maps the first left bin to -128.
    cdef byte_vector threshold = broadcast_byte(split.bin_threshold - first_left - 128)
    return compare_greater_i8(bins + broadcast_byte(128 - first_left), threshold)


cdef inline byte_vector broadcast_16_bytes(const uint8_t* source) noexcept nogil:
    """Return a vector with the 16 bytes at `source` in every 128-bit lane."""
    cdef byte_vector lanes
    cdef int lane
    for lane in range(VECTOR_BYTES // 16):
        memcpy(<uint8_t*>&lanes + 16 * lane, source, 16)
    return lanes


cdef inline byte_vector evaluate_categorical_split(
    byte_vector bins, byte_vector low_half, byte_vector high_half
) noexcept nogil:
    """Return -1 in the lanes that go right and 0 in the others.

    `low_half` and `high_half` are the halves of the left categories' 32-byte bitset, from broadcast_16_bytes.
    """
    cdef byte_vector bit_values = <byte_vector>(<word_vector>broadcast_byte(0) + 0x8040201008040201ULL)
    cdef byte_vector index = <byte_vector>(<word_vector>bins >> 3) & broadcast_byte(15)
    cdef byte_vector is_high = compare_greater_i8(broadcast_byte(0), bins)
    cdef byte_vector entry = (lookup16(low_half, index) & ~is_high) | (lookup16(high_half, index) & is_high)
    return compare_equal_i8(entry & lookup16(bit_values, bins & broadcast_byte(7)), broadcast_byte(0))
