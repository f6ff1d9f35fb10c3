"""A rolling hash of consecutive values."""

from libc.stdint cimport int64_t, uint64_t

from arrowgbm._kernels.runtime.counter_rng cimport generate_random_bits
from arrowgbm._kernels.runtime.vector_math cimport double_to_bits

import numpy as np

cdef uint64_t BASE = 0x9FB21C651E98DF25ULL


cdef inline uint64_t hash_value(double value) noexcept nogil:
    return generate_random_bits(double_to_bits(value + 0.0), 0)  # the sum turns -0.0 into 0.0


def sample_window_hashes(const double[:] values, Py_ssize_t window, int64_t max_hash):
    """Return those of the 63-bit hashes of each `window` consecutive values that are at most `max_hash`."""
    result = np.empty(values.shape[0], np.int64)  # only the pages that are written are committed
    cdef int64_t[::1] hashes = result
    cdef uint64_t rolling = 0, power = pow(<object>BASE, <object>window, 2**64)
    cdef Py_ssize_t i, count = 0
    with nogil:
        for i in range(values.shape[0]):
            rolling = rolling * BASE + hash_value(values[i])
            if i >= window:
                rolling -= power * hash_value(values[i - window])
            hashes[count] = generate_random_bits(rolling, 0) >> 1
            count += i + 1 >= window and hashes[count] <= max_hash
    return result[:count].copy()
