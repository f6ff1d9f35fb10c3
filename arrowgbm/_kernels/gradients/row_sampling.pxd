cimport cython
from libc.stdint cimport uint32_t, uint64_t

from arrowgbm._kernels.runtime.thread_pool cimport ThreadPool

cdef struct BernoulliContext:
    float* out
    Py_ssize_t n_rows
    uint64_t seed
    uint32_t first_row
    uint32_t max_hash


@cython.final
cdef class BernoulliSampler:
    cdef BernoulliContext ctx
    cdef float[::1] mask
    cdef ThreadPool thread_pool

    cpdef int fill_mask(self, uint64_t seed) except -1 nogil
