"""Conversion of a row bitset to a list of row indices, with a loop specialized by density."""

from libc.stdint cimport uint8_t

from arrowgbm._kernels.runtime.bitset cimport list_set_bits
from arrowgbm._kernels.runtime.intrinsics cimport (
    count_set_bits,
    count_trailing_zeros,
    i32x8,
    prefetch_for_write,
)

import numpy as np

cdef uint32_t[:, ::1] positions = <uint32_t[:256, :8]>&BIT_POSITIONS[0]
np.asarray(positions)[:] = np.argsort(~np.arange(256)[:, None] >> np.arange(8) & 1, kind="stable")


cdef inline void list_by_bytes(uint64_t bits, uint32_t first_row, uint32_t* out) noexcept nogil:
    cdef i32x8 first = (<i32x8*>BIT_POSITIONS)[0] * 0 + <int>first_row
    cdef uint8_t byte
    for _ in range(8):
        byte = <uint8_t>bits
        (<i32x8*>out)[0] = (<i32x8*>BIT_POSITIONS)[byte] + first
        out += count_set_bits(byte)
        first += 8
        bits >>= 8


cdef inline void list_words(
    const uint64_t* bitset, Py_ssize_t word, uint32_t* rows, const uint32_t* end, int unroll
) noexcept nogil:
    cdef uint64_t bits
    # The fast loop writes up to 8 entries past its last row, so an exact loop handles the remainder.
    while rows + count_set_bits(bitset[word]) + 8 <= end:
        bits = bitset[word]
        if unroll:
            list_set_bits(bits, 64 * word, rows, unroll)
        else:
            list_by_bytes(bits, 64 * word, rows)
        rows += count_set_bits(bits)
        word += 1
    while rows < end:
        bits = bitset[word]
        while bits:
            rows[0] = 64 * word + count_trailing_zeros(bits)
            rows += 1
            bits &= bits - 1
        word += 1


cdef void list_bitset_rows(
    const uint64_t* bitset, Py_ssize_t first_word, Py_ssize_t end_word, uint32_t* rows, Py_ssize_t n
) noexcept nogil:
    """Write the indices of the `n` set bits in words `[first_word, end_word)` of `bitset` to `rows`."""
    cdef Py_ssize_t n_words = end_word - first_word
    prefetch_for_write(rows, min(n, 4096) * sizeof(uint32_t))
    if n > 4 * n_words:
        list_words(bitset, first_word, rows, rows + n, 0)
    elif 2 * n > 3 * n_words:
        list_words(bitset, first_word, rows, rows + n, 7)
    elif 3 * n > n_words:
        list_words(bitset, first_word, rows, rows + n, 4)
    elif n:
        list_words(bitset, first_word, rows, rows + n, 2)
