"""Cache-line alignment, arena allocation and growable buffers."""

from libc.stdint cimport uint8_t
from libc.stdlib cimport calloc, realloc
from libc.string cimport memset

cdef enum:
    CACHE_LINE_BYTES = 64

cdef struct Buffer:
    char* data
    size_t capacity


cdef inline uint8_t* align_to_cache_line(void* memory) noexcept nogil:
    """Return the first cache-line boundary at or after `memory`."""
    return <uint8_t*>memory + (-<size_t>memory) % CACHE_LINE_BYTES


cdef inline Py_ssize_t round_up_to_cache_line(Py_ssize_t size) noexcept nogil:
    return (size + CACHE_LINE_BYTES - 1) // CACHE_LINE_BYTES * CACHE_LINE_BYTES


cdef inline void* allocate_from_arena(void* arena, Py_ssize_t* offset, Py_ssize_t size) noexcept nogil:
    """Return `arena + offset[0]` and advance `offset[0]` by `size`, rounded up to a cache line.

    With a NULL `arena`, a sequence of calls computes the required arena size.
    """
    cdef Py_ssize_t start = offset[0]
    offset[0] += round_up_to_cache_line(size)
    return <uint8_t*>arena + start if arena else NULL


cdef inline void* reserve(Buffer* buffer, size_t size) except NULL nogil:
    """Grow `buffer` to at least `size` bytes and return its data. The contents are kept, but may move."""
    cdef char* reallocated
    if size >= buffer.capacity:
        reallocated = <char*>realloc(buffer.data, 2 * size + 64)
        if reallocated == NULL:
            with gil:
                raise MemoryError
        buffer.data, buffer.capacity = reallocated, 2 * size + 64
    return buffer.data


cdef inline void* reserve_zeroed(Buffer* buffer, size_t size) except NULL nogil:
    """Return `size` zeroed, cache-line-aligned bytes in `buffer`, overwriting its contents."""
    return memset(align_to_cache_line(reserve(buffer, size + CACHE_LINE_BYTES)), 0, size)


cdef inline void* allocate_zeros(Py_ssize_t count, size_t size) except NULL:
    """Return `count + 1` zeroed items of `size` bytes. The caller frees them."""
    cdef void* memory = calloc(count + 1, size)
    if memory == NULL:
        raise MemoryError
    return memory
