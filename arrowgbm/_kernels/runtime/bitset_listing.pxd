from libc.stdint cimport uint32_t, uint64_t

# Shape (256, 8): for each byte value, the positions of its set bits, then those of its clear bits.
cdef uint32_t[256 * 8] BIT_POSITIONS

cdef void list_bitset_rows(
    const uint64_t* bitset, Py_ssize_t first_word, Py_ssize_t end_word, uint32_t* rows, Py_ssize_t n
) noexcept nogil
