"""Python interface to the counter-based random number generator."""

import numpy as np


def derive_seed(uint64_t seed, str purpose, uint64_t counter=0):
    """Return the key of an independent stream for `seed`, `purpose` and a counter such as the round index."""
    cdef Py_UCS4 character
    for character in purpose:
        seed = generate_random_bits(seed, <uint64_t>character)
    return generate_random_bits(seed, counter)


def generate_uniform(uint64_t key, uint64_t first, Py_ssize_t count):
    """Return the float64 uniform samples on [0, 1) at indices [first, first + count) of the stream `key`."""
    result = np.empty(count)
    cdef double[::1] out = result
    cdef Py_ssize_t i
    with nogil:
        for i in range(count):
            out[i] = generate_uniform_scalar(key, first + i)
    return result
