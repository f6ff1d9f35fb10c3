"""Counter-based random numbers: each is a function of (key, index), independent of evaluation order."""

from libc.stdint cimport uint64_t


cdef inline uint64_t generate_random_bits(uint64_t key, uint64_t index) noexcept nogil:
    """Return the SplitMix64 output at `index` of the stream `key`."""
    cdef uint64_t bits = key + (index + 1) * 0x9E3779B97F4A7C15ULL
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL
    return bits ^ (bits >> 31)


cdef inline double generate_uniform_scalar(uint64_t key, uint64_t index) noexcept nogil:
    """Return a uniform sample on [0, 1)."""
    return <long long>(generate_random_bits(key, index) >> 11) * (1.0 / 9007199254740992.0)
