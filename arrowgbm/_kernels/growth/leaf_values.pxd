from libc.stdint cimport uint32_t

from arrowgbm._kernels.runtime.thread_pool cimport ThreadPool

# Adds `values[leaves[row], k]` to `scores[k, row]`.
cdef struct ScoreUpdate:
    double* scores  # (n_outputs, n_rows)
    Py_ssize_t n_rows
    const uint32_t* leaves
    const double* values  # (n_leaves, n_outputs)
    Py_ssize_t n_leaves
    Py_ssize_t n_outputs


cdef void shrink_values(double* values, Py_ssize_t n, double learning_rate) noexcept nogil
cdef int update_scores(ScoreUpdate update, double weight, ThreadPool thread_pool) except -1 nogil
