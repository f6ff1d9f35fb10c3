"""Least-squares projection onto factor exposures. Avoids BLAS, whose rounding depends on the thread count."""

from arrowgbm._kernels.runtime.row_chunks cimport CHUNK_ROWS, count_chunks, get_chunk_end
from arrowgbm._kernels.runtime.thread_pool cimport ThreadPool
from arrowgbm._kernels.runtime.vector_math cimport dot

import numpy as np

ctypedef fused real:
    float
    double

cdef struct ProjectionContext:
    const double* factors
    Py_ssize_t n_factors
    Py_ssize_t n_rows
    void* values
    bint is_float32
    const double* weights
    const double* loadings
    double* sums  # (n_chunks, n_factors + 1) for products; (n_chunks,) for residuals


cdef void compute_chunk_products(void* context, Py_ssize_t chunk, int thread_index) noexcept nogil:
    cdef ProjectionContext ctx = (<ProjectionContext*>context)[0]
    cdef Py_ssize_t i, k, start = chunk * CHUNK_ROWS, row_count = get_chunk_end(chunk, ctx.n_rows) - start
    cdef double* sums = ctx.sums + chunk * (ctx.n_factors + 1)
    cdef double[CHUNK_ROWS] values
    for i in range(row_count):
        values[i] = (<float*>ctx.values)[start + i] if ctx.is_float32 else (<double*>ctx.values)[start + i]
    for k in range(ctx.n_factors):
        sums[k] = dot(values, ctx.factors + k * ctx.n_rows + start, row_count)
    sums[ctx.n_factors] = dot(values, values, row_count)


cdef void subtract_chunk_fit(void* context, Py_ssize_t chunk, int thread_index) noexcept nogil:
    cdef ProjectionContext ctx = (<ProjectionContext*>context)[0]
    cdef Py_ssize_t i, k, start = chunk * CHUNK_ROWS, row_count = get_chunk_end(chunk, ctx.n_rows) - start
    cdef double[CHUNK_ROWS] fitted
    for i in range(row_count):
        fitted[i] = 0
    for k in range(ctx.n_factors):
        for i in range(row_count):
            fitted[i] += ctx.loadings[k] * ctx.factors[k * ctx.n_rows + start + i]
    if ctx.weights != NULL:
        for i in range(row_count):
            fitted[i] *= ctx.weights[start + i]
    for i in range(row_count):
        if ctx.is_float32:
            fitted[i] = (<float*>ctx.values)[start + i] - fitted[i]
            (<float*>ctx.values)[start + i] = <float>fitted[i]
        else:
            fitted[i] = (<double*>ctx.values)[start + i] - fitted[i]
            (<double*>ctx.values)[start + i] = fitted[i]
    ctx.sums[chunk] = dot(fitted, fitted, row_count)


def compute_factor_products(const double[:, ::1] factors, const real[::1] values, ThreadPool thread_pool):
    """Return `factors @ values` followed by `values @ values`: float64, shape (n_factors + 1,).

    `factors` is float64 of shape (n_factors, n_rows). `values` is float32 or float64 of shape (n_rows,).
    """
    chunk_sums = np.empty((count_chunks(values.shape[0]), factors.shape[0] + 1))
    cdef double[:, ::1] sums = chunk_sums
    cdef ProjectionContext ctx = ProjectionContext(
        factors=&factors[0, 0], n_factors=factors.shape[0], n_rows=values.shape[0], values=<void*>&values[0],
        is_float32=real is float, weights=NULL, loadings=NULL, sums=&sums[0, 0],
    )
    with nogil:
        thread_pool.parallel_for(compute_chunk_products, &ctx, sums.shape[0], ctx.n_factors * ctx.n_rows)
    return chunk_sums.sum(0)


def subtract_factor_fit(
    const double[:, ::1] factors,
    const double[::1] loadings,
    const double[::1] weights,
    real[::1] values,
    ThreadPool thread_pool,
):
    """Subtract `weights * (loadings @ factors)` from `values` in place; return the residual sum of squares.

    `factors` has shape (n_factors, n_rows), `loadings` (n_factors,), and `weights` (n_rows,) or is None.
    """
    chunk_sums = np.empty(count_chunks(values.shape[0]))
    cdef double[::1] sums = chunk_sums
    cdef ProjectionContext ctx = ProjectionContext(
        factors=&factors[0, 0], n_factors=factors.shape[0], n_rows=values.shape[0], values=&values[0],
        is_float32=real is float, weights=NULL, loadings=&loadings[0], sums=&sums[0],
    )
    if weights is not None:
        ctx.weights = &weights[0]
    with nogil:
        thread_pool.parallel_for(subtract_chunk_fit, &ctx, sums.shape[0], ctx.n_factors * ctx.n_rows)
    return chunk_sums.sum()
