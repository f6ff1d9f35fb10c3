"""Weighted quantiles of the residuals in groups of rows."""

from libc.math cimport fabs
from libc.stdint cimport uint32_t

from arrowgbm._kernels.runtime.counter_rng cimport generate_random_bits
from arrowgbm._kernels.runtime.thread_pool cimport ThreadPool
from arrowgbm._kernels.runtime.vector_math cimport clip, dot, maximum, minimum, sum_values

import numpy as np

cdef struct QuantileContext:
    const double* targets
    const double* scores
    const double* weights
    const uint32_t* rows  # NULL for the absolute residuals of all rows
    const Py_ssize_t* starts
    double alpha
    double huber_delta
    double* value_buffer
    double* weight_buffer
    double* results


cdef inline Py_ssize_t compact_partition(
    double* values, double* weights, Py_ssize_t n, double pivot, double sign
) noexcept nogil:
    """Move the values below (`sign=-1`) or above (`sign=1`) `pivot` to the front; return their count."""
    cdef Py_ssize_t i, j, n_kept = 0
    cdef double[4] block
    for i in range(0, n, 4):
        for j in range(4):
            block[j] = values[i + j] if i + j < n else pivot
        for j in range(4 if i + 4 <= n else n - i):
            values[n_kept] = block[j]
            if weights != NULL:
                weights[n_kept] = weights[i + j]
            n_kept += sign * block[j] > sign * pivot
    return n_kept


cdef inline double select_quantile(
    double* values, double* weights, Py_ssize_t n, double alpha
) noexcept nogil:
    """Return the smallest value whose cumulative weight fraction reaches `alpha`, by in-place quickselect."""
    cdef double target_weight = alpha * (n if weights == NULL else sum_values(weights, n)) * (1 - 1e-14)
    cdef double a, b, weight_below, weight_at_most, pivot = 0
    cdef Py_ssize_t i, n_below, n_at_most
    while n:
        a, b = values[generate_random_bits(n, 0) % n], values[generate_random_bits(n, 1) % n]
        pivot = clip(values[n // 2], minimum(a, b), maximum(a, b))
        if weights == NULL:
            n_below = n_at_most = 0
            for i in range(n):
                n_below += values[i] < pivot
                n_at_most += values[i] <= pivot
            weight_below, weight_at_most = n_below, n_at_most
        else:
            weight_below = weight_at_most = 0
            for i in range(n):
                weight_below += weights[i] * (values[i] < pivot)
                weight_at_most += weights[i] * (values[i] <= pivot)
        if weight_below >= target_weight:
            n = compact_partition(values, weights, n, pivot, -1)
        elif weight_at_most >= target_weight:
            break
        else:
            target_weight -= weight_at_most
            n = compact_partition(values, weights, n, pivot, 1)
    return pivot


cdef inline double compute_clipped_mean(
    const QuantileContext* ctx, Py_ssize_t start, Py_ssize_t end, double center
) noexcept nogil:
    cdef double* deviations = ctx.value_buffer
    cdef double* weights = ctx.weight_buffer
    cdef Py_ssize_t i
    gather_residuals(ctx, start, end)
    for i in range(start, end):
        deviations[i] = clip(deviations[i] - center, -ctx.huber_delta, ctx.huber_delta)
    if weights == NULL:
        return sum_values(deviations + start, end - start) / (end - start)
    return dot(deviations + start, weights + start, end - start) / sum_values(weights + start, end - start)


cdef inline void gather_residuals(
    const QuantileContext* ctx, Py_ssize_t start, Py_ssize_t end
) noexcept nogil:
    cdef Py_ssize_t i
    if ctx.rows == NULL:
        for i in range(start, end):
            ctx.value_buffer[i] = fabs(ctx.targets[i] - ctx.scores[i])
    else:
        for i in range(start, end):
            ctx.value_buffer[i] = ctx.targets[ctx.rows[i]] - ctx.scores[ctx.rows[i]]
    if ctx.weights != NULL:
        for i in range(start, end):
            ctx.weight_buffer[i] = ctx.weights[i if ctx.rows == NULL else ctx.rows[i]]


cdef void compute_group_quantile(void* context, Py_ssize_t group, int thread_index) noexcept nogil:
    cdef QuantileContext ctx = (<QuantileContext*>context)[0]
    cdef Py_ssize_t start = ctx.starts[group], end = ctx.starts[group + 1]
    cdef double* weights = NULL if ctx.weights == NULL else ctx.weight_buffer + start
    gather_residuals(&ctx, start, end)
    ctx.results[group] = select_quantile(ctx.value_buffer + start, weights, end - start, ctx.alpha)
    if ctx.huber_delta and end > start:
        ctx.results[group] += compute_clipped_mean(&ctx, start, end, ctx.results[group])


cdef class ResidualQuantiles:
    """Quantiles of `targets - scores`. `targets` has at least one row; `weights` may be None."""

    cdef const double[::1] targets, weights
    cdef ThreadPool thread_pool

    def __cinit__(self, const double[::1] targets, const double[::1] weights, ThreadPool thread_pool):
        self.targets, self.weights, self.thread_pool = targets, weights, thread_pool

    def compute_group_quantiles(
        self,
        const double[::1] scores,
        const uint32_t[::1] rows,
        const Py_ssize_t[::1] starts,
        double alpha,
        double huber_delta=0,
    ):
        """Return the `alpha` quantile of the residuals per group: float64, shape (n_groups,).

        Group `i` consists of `rows[starts[i]:starts[i + 1]]`. A nonzero `huber_delta` adds the mean deviation
        from the quantile, with each deviation clipped to `[-huber_delta, huber_delta]`.
        """
        return self._compute(&scores[0], &rows[0], starts, alpha, huber_delta)

    def compute_absolute_quantile(self, const double[::1] scores, double alpha):
        """Return the `alpha` quantile of the absolute residuals of all rows."""
        return self._compute(&scores[0], NULL, np.array([0, scores.shape[0]], np.intp), alpha, 0)[0]

    cdef _compute(
        self,
        const double* scores,
        const uint32_t* rows,
        const Py_ssize_t[::1] starts,
        double alpha,
        double huber_delta,
    ):
        results = np.empty(starts.shape[0] - 1)
        cdef double[::1] out = results
        cdef double[:, ::1] buffers = np.empty((1 + (self.weights is not None), self.targets.shape[0]))
        cdef QuantileContext ctx = QuantileContext(
            targets=&self.targets[0], scores=scores, weights=NULL, rows=rows, starts=&starts[0], alpha=alpha,
            huber_delta=huber_delta, value_buffer=&buffers[0, 0], weight_buffer=NULL, results=&out[0],
        )
        if self.weights is not None:
            ctx.weights, ctx.weight_buffer = &self.weights[0], &buffers[1, 0]
        with nogil:
            self.thread_pool.parallel_for(compute_group_quantile, &ctx, out.shape[0], 5.0 * buffers.shape[1])
        return results
