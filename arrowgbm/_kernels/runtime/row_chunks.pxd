"""Fixed-size row chunks, which make the sums of row-wise kernels independent of the thread count."""

from arrowgbm._kernels.runtime.intrinsics cimport prefetch
from arrowgbm._kernels.runtime.memory cimport CACHE_LINE_BYTES

cdef enum:
    CHUNK_ROWS = 2048  # rows in a task
    STACK_BUFFER_ROWS = 256  # rows in a stack buffer


cdef inline Py_ssize_t count_chunks(Py_ssize_t n_rows) noexcept nogil:
    return (n_rows + CHUNK_ROWS - 1) // CHUNK_ROWS


cdef inline Py_ssize_t get_chunk_end(Py_ssize_t chunk_index, Py_ssize_t n_rows) noexcept nogil:
    return min((chunk_index + 1) * CHUNK_ROWS, n_rows)


cdef inline void prefetch_buffer_rows(const void* current, size_t item_size) noexcept nogil:
    """Prefetch the rows two stack buffers ahead. The hardware prefetcher misses these bursty reads."""
    cdef size_t line
    for line in range(STACK_BUFFER_ROWS * item_size // CACHE_LINE_BYTES):
        prefetch(<const char*>current + 2 * STACK_BUFFER_ROWS * item_size + CACHE_LINE_BYTES * line)
