from libc.stdint cimport int32_t, int64_t

from arrowgbm._kernels.growth.grower_state cimport GrowerState, Node
from arrowgbm._kernels.runtime.memory cimport Buffer
from arrowgbm._kernels.runtime.thread_pool cimport ThreadPool

cdef enum:
    MIN_TASK_ROWS = 2048  # smaller nodes are not divided among threads

# One histogram to accumulate. If `subtracted_node` is not NULL, it holds the parent's histogram, from which
# the accumulated one is subtracted in place.
cdef struct HistogramJob:
    Node* accumulated_node
    Node* subtracted_node
    bint scan_accumulated
    int64_t* target  # NULL if the histogram is only needed in a thread's scratch memory
    int64_t* partials  # the histograms of the parts after the first, which `target` holds
    Py_ssize_t n_parts  # row ranges


cdef class HistogramBuilder:
    cdef ThreadPool thread_pool
    cdef object communicator
    cdef int64_t[::1] pool
    cdef bint distributed
    cdef Py_ssize_t histogram_words, n_free, n_unallocated, n_jobs, max_parents
    cdef Py_ssize_t min_cached_rows, min_part_rows
    cdef double drawn_fraction  # of the blocks: those whose small nodes need no histogram
    cdef int64_t* next_unallocated
    cdef Buffer free_list, jobs, tasks, partials

    cdef int start_tree(
        self, const GrowerState* state, Py_ssize_t n_bins, Py_ssize_t bins_per_update
    ) except -1 nogil
    cdef int find_root_split(self, GrowerState* state) except -1 nogil
    cdef int find_child_splits(self, GrowerState* state, const int32_t* parents, Py_ssize_t n) except -1 nogil
    cdef void release_histogram(self, Node* node) noexcept nogil
    cdef int64_t* _acquire_histogram(self) noexcept nogil
    cdef bint _should_cache(self, const GrowerState* state, const Node* node) noexcept nogil
    cdef Py_ssize_t _plan_parts(self, const GrowerState* state, Py_ssize_t n_rows) except -1 nogil
    cdef double _estimate_cost_ns(self, const GrowerState* state, const HistogramJob* job) noexcept nogil
    cdef int _run_jobs(self, GrowerState* state) except -1 nogil
    cdef int _reduce_partials(self, void* context) except -1 nogil
    cdef void _run_distributed(self, void* context)
