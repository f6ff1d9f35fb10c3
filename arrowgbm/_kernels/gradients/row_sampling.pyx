"""Bernoulli and GOSS row sampling, with random values that depend only on the seed and the row index."""

from libc.math cimport fabsf
from libc.stdint cimport uint8_t
from libc.string cimport memcpy, memmove, memset

from arrowgbm._kernels.runtime.intrinsics cimport (
    VECTOR_BYTES,
    byte_vector,
    count_trailing_zeros,
    extract_sign_mask,
)
from arrowgbm._kernels.runtime.row_chunks cimport CHUNK_ROWS, STACK_BUFFER_ROWS, count_chunks, get_chunk_end

import numpy as np

cdef struct GossContext:
    const float* gradients  # (n_outputs, n_rows)
    Py_ssize_t n_outputs
    Py_ssize_t n_rows
    uint64_t seed
    uint64_t top_threshold
    uint64_t low
    uint64_t high
    float* out
    float weight
    uint32_t* boundary_rows  # each chunk writes from offset `chunk * CHUNK_ROWS`
    Py_ssize_t* n_boundary
    Py_ssize_t* n_above


cdef inline uint32_t hash_row(uint64_t seed, uint32_t row) noexcept nogil:
    """Return a bijective hash of `row`. It has 32 bits because 64-bit multiplication does not vectorize."""
    cdef uint32_t bits = row * 0x9E3779B1U + <uint32_t>seed
    bits = (bits ^ (bits >> 16)) * 0x7FEB352DU + <uint32_t>(seed >> 32)
    bits = (bits ^ (bits >> 15)) * 0x846CA68BU
    return bits ^ (bits >> 16)


cdef void fill_chunk_mask(void* context, Py_ssize_t chunk, int thread_index) noexcept nogil:
    cdef BernoulliContext ctx = (<BernoulliContext*>context)[0]
    cdef Py_ssize_t i
    for i in range(chunk * CHUNK_ROWS, get_chunk_end(chunk, ctx.n_rows)):
        ctx.out[i] = 1 if hash_row(ctx.seed, ctx.first_row + <uint32_t>i) <= ctx.max_hash else 0


cdef class BernoulliSampler:
    """Fills `mask` (float32, shape (n_rows,)) with 1 with `probability`, else 0. `first_row` is global."""

    def __cinit__(self, float[::1] mask, uint32_t first_row, double probability, ThreadPool thread_pool):
        self.mask, self.thread_pool = mask, thread_pool
        self.ctx.out, self.ctx.n_rows = &mask[0] if mask.shape[0] else NULL, mask.shape[0]
        self.ctx.first_row, self.ctx.max_hash = first_row, <uint32_t>(probability * 4294967295.0)

    cpdef int fill_mask(self, uint64_t seed) except -1 nogil:
        cdef Py_ssize_t n_rows = self.ctx.n_rows
        self.ctx.seed = seed
        # The cost matches that of the passes that read the mask, so each thread reads from its own cache.
        return self.thread_pool.parallel_for(fill_chunk_mask, &self.ctx, count_chunks(n_rows), 1.5 * n_rows)


cdef inline void compute_sort_keys(
    const GossContext* ctx, Py_ssize_t start, Py_ssize_t count, uint64_t* out
) noexcept nogil:
    cdef float[STACK_BUFFER_ROWS] magnitudes
    cdef uint32_t magnitude_bits, bits
    cdef uint64_t magnitude_key, seed = ctx.seed, top_threshold = ctx.top_threshold
    cdef Py_ssize_t i, k
    cdef const float* gradients = ctx.gradients + start
    for i in range(count):
        magnitudes[i] = fabsf(gradients[i])
    for k in range(1, ctx.n_outputs):
        for i in range(count):
            magnitudes[i] += fabsf(gradients[k * ctx.n_rows + i])
    for i in range(count):
        memcpy(&magnitude_bits, &magnitudes[i], 4)
        bits = hash_row(seed, <uint32_t>(start + i))
        # Rehash, so that the tie-breaker is independent of the row's later sampling key.
        magnitude_key = <uint64_t>(magnitude_bits | 0x80000000U) << 32 | <uint32_t>(bits * 0x9E3779B1U)
        out[i] = magnitude_key if magnitude_key >= top_threshold else bits


cdef void filter_chunk(void* context, Py_ssize_t chunk, int thread_index) noexcept nogil:
    cdef GossContext ctx = (<GossContext*>context)[0]
    cdef uint64_t[STACK_BUFFER_ROWS] sort_keys
    cdef uint8_t[STACK_BUFFER_ROWS] flags
    cdef byte_vector flag_vector
    cdef uint64_t mask
    cdef uint32_t* boundary_rows = ctx.boundary_rows + chunk * CHUNK_ROWS
    cdef Py_ssize_t i, block, count, start = chunk * CHUNK_ROWS, n_above = 0, n_boundary = 0
    cdef float sampled_weight
    while start < get_chunk_end(chunk, ctx.n_rows):
        count = min(<Py_ssize_t>STACK_BUFFER_ROWS, ctx.n_rows - start)
        compute_sort_keys(&ctx, start, count, sort_keys)
        memset(flags + count, 0, STACK_BUFFER_ROWS - count)
        for i in range(count):
            n_above += sort_keys[i] > ctx.high
            flags[i] = 255 if sort_keys[i] - ctx.low <= ctx.high - ctx.low else 0
        if ctx.out:
            for i in range(count):
                sampled_weight = ctx.weight if sort_keys[i] > ctx.high else 0
                ctx.out[start + i] = 1 if sort_keys[i] >= ctx.top_threshold else sampled_weight
        for block in range(STACK_BUFFER_ROWS // VECTOR_BYTES):
            memcpy(&flag_vector, flags + block * VECTOR_BYTES, VECTOR_BYTES)
            mask = extract_sign_mask(flag_vector)
            while mask:
                boundary_rows[n_boundary] = start + block * VECTOR_BYTES + count_trailing_zeros(mask)
                n_boundary += 1
                mask &= mask - 1
        start += STACK_BUFFER_ROWS
    ctx.n_above[chunk], ctx.n_boundary[chunk] = n_above, n_boundary


cdef class GossSortKeys:
    """Unique uint64 sort keys that order the rows for GOSS, computed on demand.

    Keys order rows by the L1 norm of `gradients` (float32, shape (n_outputs, n_rows)), with random
    tie-breaking. A key below `top_threshold` is replaced by a random 32-bit key, so it sorts below the rest.
    """

    cdef GossContext ctx
    cdef const float[:, ::1] gradients

    def __init__(self, const float[:, ::1] gradients, uint64_t seed, uint64_t top_threshold=0):
        self.gradients = gradients
        self.ctx.gradients, self.ctx.seed, self.ctx.top_threshold = &gradients[0, 0], seed, top_threshold
        self.ctx.n_outputs, self.ctx.n_rows = gradients.shape[0], gradients.shape[1]

    def compute_keys(self, const uint32_t[::1] rows):
        """Return the uint64 sort key of each row index in `rows`."""
        result = np.empty(rows.shape[0], np.uint64)
        cdef uint64_t[::1] out = result
        cdef Py_ssize_t i
        with nogil:
            for i in range(rows.shape[0]):
                compute_sort_keys(&self.ctx, rows[i], 1, &out[i])
        return result

    def filter_by_key_range(
        self, uint64_t low, uint64_t high, uint32_t[::1] row_buffer, float[::1] out, float weight,
        ThreadPool thread_pool,
    ):
        """Return the number of rows with a key above `high`, and the rows with a key in `[low, high]`.

        Parameters
        ----------
        row_buffer : uint32, shape (n_rows,)
            Output. The returned row indices are a view of it.
        out : float32, shape (n_rows,), or None
            Output: 1 where `key >= top_threshold`, else `weight` where `key > high`, else 0.
        """
        cdef GossContext ctx = self.ctx
        cdef Py_ssize_t chunk, n_above = 0, n_boundary = 0, n_chunks = count_chunks(ctx.n_rows)
        cdef Py_ssize_t[:, ::1] counts = np.empty((2, n_chunks), np.intp)
        ctx.low, ctx.high, ctx.weight, ctx.boundary_rows = low, high, weight, &row_buffer[0]
        ctx.out = NULL if out is None else &out[0]
        ctx.n_above, ctx.n_boundary = &counts[0, 0], &counts[1, 0]
        with nogil:
            thread_pool.parallel_for(filter_chunk, &ctx, n_chunks, 0.6 * ctx.n_rows * ctx.n_outputs)
            for chunk in range(n_chunks):
                memmove(
                    ctx.boundary_rows + n_boundary,
                    ctx.boundary_rows + chunk * CHUNK_ROWS,
                    sizeof(uint32_t) * ctx.n_boundary[chunk],
                )
                n_boundary += ctx.n_boundary[chunk]
                n_above += ctx.n_above[chunk]
        return n_above, np.asarray(row_buffer[:n_boundary])
