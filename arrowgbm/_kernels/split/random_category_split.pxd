"""A random split of a few categories, as Extra-Trees draws it.

The best subset, competing against one random threshold per numeric feature, would win even if it were noise.
"""

from libc.stdint cimport int64_t, uint32_t, uint64_t

from arrowgbm._kernels.runtime.counter_rng cimport generate_random_bits

cdef enum:
    MAX_SHUFFLED_CATEGORIES = 16  # a random subset of more would average their effects away


cdef inline Py_ssize_t draw_index(uint64_t key, Py_ssize_t counter, Py_ssize_t n) noexcept nogil:
    return (generate_random_bits(key, counter) >> 32) * n >> 32


cdef inline bint shuffle_categories(uint32_t* bins, Py_ssize_t n, uint64_t key) noexcept nogil:
    """Shuffle the `n` bins, or return False if there are too many."""
    cdef Py_ssize_t i, j
    if n > MAX_SHUFFLED_CATEGORIES:
        return False
    for i in range(1, n):
        j = draw_index(key, i, i + 1)
        bins[i], bins[j] = bins[j], bins[i]
    return True


cdef inline void keep_random_prefix(
    int64_t* left, Py_ssize_t n, Py_ssize_t words_per_bin, Py_ssize_t stride, uint64_t key
) noexcept nogil:
    """Of the `n` prefix sums in `left`, (words_per_bin, stride), set all but one to the total: no gain."""
    cdef Py_ssize_t word, i, kept = draw_index(key, 0, n - 1)
    for word in range(words_per_bin):
        for i in range(n - 1):
            if i != kept:
                left[word * stride + i] = left[word * stride + n - 1]
