"""Negative log-likelihoods with a location and a log-dispersion, and their derivatives, in one pass.

The hessians are estimates of the Fisher information, which is never negative. Where the observed information
can vanish, they mix it with another unbiased estimate, which bounds the Newton step.
"""

from libc.math cimport fabs
from libc.string cimport memset

from arrowgbm._kernels.gradients.special_functions cimport (
    compute_gamma_differences,
    compute_log_normal_tail_ratio,
    log1p,
)
from arrowgbm._kernels.runtime.row_chunks cimport CHUNK_ROWS, STACK_BUFFER_ROWS, count_chunks, get_chunk_end
from arrowgbm._kernels.runtime.thread_pool cimport ThreadPool
from arrowgbm._kernels.runtime.vector_math cimport clip, dot, exp, log, minimum, sum_values

import numpy as np

cpdef enum Family:
    NORMAL
    STUDENT_T
    NEGATIVE_BINOMIAL  # the location is the log of the mean; the variance is mean + dispersion * mean^2
    CENSORED_NORMAL
    CENSORED_GUMBEL  # the log of a Weibull time; the location is the median

cdef enum Term:
    LOSS, LOCATION_GRADIENT, LOCATION_HESSIAN, DISPERSION_GRADIENT, DISPERSION_HESSIAN, N_TERMS

cdef struct Block:
    double[STACK_BUFFER_ROWS] log_dispersion
    double[STACK_BUFFER_ROWS] precision  # 1 / dispersion
    double[N_TERMS][STACK_BUFFER_ROWS] terms

cdef struct LikelihoodContext:
    Family family
    Py_ssize_t n_rows
    const double* target
    const double* event
    const double* weights
    const double* location
    const double* log_dispersion
    double shift
    double df
    int gradient_term
    double multiplier
    float* gradients
    float* hessians
    double* chunk_sums  # (N_TERMS, n_chunks)


cdef inline void evaluate_normal(Block* block, const double* location, const double* y, int n) noexcept nogil:
    cdef double precision, z
    cdef int i
    for i in range(n):
        precision = block.precision[i]
        z = (y[i] - location[i]) * precision
        block.terms[<int>LOSS][i] = 0.5 * z * z + block.log_dispersion[i]
        block.terms[<int>LOCATION_GRADIENT][i] = -z * precision
        block.terms[<int>LOCATION_HESSIAN][i] = precision * precision
        block.terms[<int>DISPERSION_GRADIENT][i] = 1 - z * z
        block.terms[<int>DISPERSION_HESSIAN][i] = 1 + z * z


cdef inline void evaluate_student_t(
    Block* block, const double* location, const double* y, int n, double df
) noexcept nogil:
    cdef double precision, z, influence, inverse_df = 1 / df, information = (df + 1) / (df + 3)
    cdef int i
    for i in range(n):
        precision = block.precision[i]
        z = (y[i] - location[i]) * precision
        influence = (df + 1) * z / (df + z * z)
        block.terms[<int>LOSS][i] = 0.5 * (df + 1) * log(1 + z * z * inverse_df) + block.log_dispersion[i]
        block.terms[<int>LOCATION_GRADIENT][i] = -influence * precision
        block.terms[<int>LOCATION_HESSIAN][i] = information * precision * precision
        block.terms[<int>DISPERSION_GRADIENT][i] = 1 - influence * z
        block.terms[<int>DISPERSION_HESSIAN][i] = 2 * df / (df + 3)


cdef inline void evaluate_negative_binomial(
    Block* block, const double* location, const double* y, int n
) noexcept nogil:
    cdef double[STACK_BUFFER_ROWS] means, log_gammas, digammas
    cdef double size, mean, p, log_ratio
    cdef int i
    # Short loops let iterations overlap; a fused loop would be latency-bound.
    for i in range(n):
        means[i] = exp(minimum(location[i], 200))
    for i in range(n):
        compute_gamma_differences(block.precision[i], y[i], &log_gammas[i], &digammas[i])
    for i in range(n):
        size, mean = block.precision[i], means[i]
        p, log_ratio = size / (size + mean), log1p(mean / size)
        block.terms[<int>LOSS][i] = (
            (size + y[i]) * log_ratio - y[i] * (block.log_dispersion[i] + location[i]) - log_gammas[i]
        )
        block.terms[<int>LOCATION_GRADIENT][i] = (mean - y[i]) * p
        block.terms[<int>LOCATION_HESSIAN][i] = mean * p
        block.terms[<int>DISPERSION_GRADIENT][i] = size * (digammas[i] - log_ratio) + (mean - y[i]) * p
        # The information has no closed form. This is its limit for a small mean or a small dispersion.
        block.terms[<int>DISPERSION_HESSIAN][i] = 0.5 * (1 - p) * (1 - p) * size / (size + p)


cdef inline void store_censored_terms(
    Block* block, int i, double z, double event, double loss, double score, double curvature
) noexcept nogil:
    """Apply the chain rule, given the loss and its first two derivatives in the standardized residual z."""
    cdef double precision = block.precision[i]
    block.terms[<int>LOSS][i] = loss + event * block.log_dispersion[i]
    block.terms[<int>LOCATION_GRADIENT][i] = -score * precision
    block.terms[<int>LOCATION_HESSIAN][i] = curvature * precision * precision
    block.terms[<int>DISPERSION_GRADIENT][i] = event - score * z
    block.terms[<int>DISPERSION_HESSIAN][i] = event + curvature * z * z


cdef inline void evaluate_censored_normal(
    Block* block, const double* location, const double* y, const double* event, int n
) noexcept nogil:
    cdef double[STACK_BUFFER_ROWS] residuals, log_survival, hazards
    cdef double z, log_ratio
    cdef int i
    for i in range(n):
        residuals[i] = (y[i] - location[i]) * block.precision[i]
        hazards[i] = compute_log_normal_tail_ratio(fabs(residuals[i]))
    for i in range(n):
        z, log_ratio = residuals[i], hazards[i]
        log_survival[i] = log(1 - exp(log_ratio - 0.5 * z * z))
        hazards[i] = -log_ratio if z > 0 else -0.5 * z * z - log_survival[i]
        log_survival[i] = log_ratio - 0.5 * z * z if z > 0 else log_survival[i]
    for i in range(n):
        hazards[i] = 0.3989422804014327 * exp(hazards[i])
    for i in range(n):
        z = residuals[i]
        store_censored_terms(
            block, i, z, event[i],
            0.5 * z * z + 0.9189385332046728 if event[i] else -log_survival[i],
            z if event[i] else hazards[i],
            1 if event[i] else clip(hazards[i] * (hazards[i] - z), 0, 1),
        )


cdef inline void evaluate_censored_gumbel(
    Block* block, const double* location, const double* y, const double* event, int n
) noexcept nogil:
    cdef double z, log_hazard, hazard
    cdef int i
    for i in range(n):
        z = (y[i] - location[i]) * block.precision[i]
        log_hazard = z - 0.36651292058166435  # ln ln 2, so that the survival at z = 0 is 1/2
        hazard = exp(minimum(log_hazard, 40))
        store_censored_terms(
            block, i, z, event[i],
            hazard - event[i] * log_hazard, hazard - event[i], 0.9 * hazard + 0.1 * event[i],
        )


cdef inline void evaluate_block(
    const LikelihoodContext* ctx, Block* block, Py_ssize_t start, int n
) noexcept nogil:
    cdef const double* location = ctx.location + start
    cdef const double* y = ctx.target + start
    cdef double limit = 25 if ctx.family == NEGATIVE_BINOMIAL else 150  # keeps every product finite
    cdef double shift = clip(ctx.shift, -limit, limit), precision = exp(-shift)
    cdef int i
    if ctx.log_dispersion == NULL:
        for i in range(n):
            block.log_dispersion[i], block.precision[i] = shift, precision
    else:
        for i in range(n):
            block.log_dispersion[i] = clip(ctx.log_dispersion[start + i] + shift, -limit, limit)
            block.precision[i] = exp(-block.log_dispersion[i])
    if ctx.family == NORMAL:
        evaluate_normal(block, location, y, n)
    elif ctx.family == STUDENT_T:
        evaluate_student_t(block, location, y, n, ctx.df)
    elif ctx.family == NEGATIVE_BINOMIAL:
        evaluate_negative_binomial(block, location, y, n)
    elif ctx.family == CENSORED_NORMAL:
        evaluate_censored_normal(block, location, y, ctx.event + start, n)
    else:
        evaluate_censored_gumbel(block, location, y, ctx.event + start, n)


cdef inline void store_weighted(
    const LikelihoodContext* ctx, const double* values, Py_ssize_t start, int n, float* out
) noexcept nogil:
    cdef double multiplier = ctx.multiplier
    cdef int i
    if ctx.weights == NULL:
        for i in range(n):
            out[start + i] = <float>(values[i] * multiplier)
    else:
        for i in range(n):
            out[start + i] = <float>(values[i] * multiplier * ctx.weights[start + i])


cdef void evaluate_chunk(void* context, Py_ssize_t chunk, int thread_index) noexcept nogil:
    cdef const LikelihoodContext* ctx = <LikelihoodContext*>context
    cdef Py_ssize_t start = chunk * CHUNK_ROWS, end = get_chunk_end(chunk, ctx.n_rows)
    cdef Block block
    cdef double[N_TERMS] sums
    cdef int n, term
    memset(sums, 0, sizeof(sums))
    while start < end:
        n = min(<Py_ssize_t>STACK_BUFFER_ROWS, end - start)
        evaluate_block(ctx, &block, start, n)
        for term in range(<int>N_TERMS):
            if ctx.weights == NULL:
                sums[term] += sum_values(block.terms[term], n)
            else:
                sums[term] += dot(block.terms[term], ctx.weights + start, n)
        if ctx.gradients != NULL:
            store_weighted(ctx, block.terms[ctx.gradient_term], start, n, ctx.gradients)
        if ctx.hessians != NULL:
            store_weighted(ctx, block.terms[ctx.gradient_term + 1], start, n, ctx.hessians)
        start += n
    for term in range(<int>N_TERMS):
        ctx.chunk_sums[term * count_chunks(ctx.n_rows) + chunk] = sums[term]


cdef const double* get_optional_pointer(const double[::1] values, Py_ssize_t n_rows) except? NULL:
    if values is None:
        return NULL
    if values.shape[0] != n_rows:
        raise ValueError(f"an array has {values.shape[0]} rows; expected {n_rows}")
    return &values[0]


def compute_likelihood(
    Family family,
    const double[::1] target not None,
    const double[::1] location not None,
    const double[::1] log_dispersion,
    double shift,
    ThreadPool thread_pool,
    *,
    const double[::1] weights=None,
    const double[::1] event=None,
    double df=0,
    float[::1] gradients=None,
    float[::1] hessians=None,
    bint differentiate_dispersion=False,
    double multiplier=1,
):
    """Return the weighted sums of the loss, and of its gradient and hessian in each of the two parameters.

    The loss omits the terms that depend only on `target` and `df`.

    Parameters
    ----------
    target, location, weights : float64, shape (n_rows,)
    log_dispersion : float64, shape (n_rows,), or None for zeros
        `shift` is added to it.
    event : float64, shape (n_rows,)
        For the censored families: 1 if `target` was observed, and 0 if it is a lower bound.
    gradients, hessians : float32, shape (n_rows,), or None
        Outputs: `multiplier` times the weighted derivatives in the location or in the log-dispersion.
    """
    cdef Py_ssize_t term, n_rows = target.shape[0], n_chunks = count_chunks(n_rows)
    cdef double[:, ::1] chunk_sums = np.empty((N_TERMS, n_chunks))
    cdef LikelihoodContext ctx
    if n_rows == 0:
        return (0.0,) * N_TERMS
    if event is None and family in (CENSORED_NORMAL, CENSORED_GUMBEL):
        raise ValueError("a censored family needs event")
    ctx = LikelihoodContext(
        family=family,
        n_rows=n_rows,
        target=&target[0],
        event=get_optional_pointer(event, n_rows),
        weights=get_optional_pointer(weights, n_rows),
        location=get_optional_pointer(location, n_rows),
        log_dispersion=get_optional_pointer(log_dispersion, n_rows),
        shift=shift,
        df=df,
        gradient_term=DISPERSION_GRADIENT if differentiate_dispersion else LOCATION_GRADIENT,
        multiplier=multiplier,
        gradients=NULL,
        hessians=NULL,
        chunk_sums=&chunk_sums[0, 0],
    )
    if gradients is not None:
        ctx.gradients = &gradients[0]
    if hessians is not None:
        ctx.hessians = &hessians[0]
    with nogil:
        thread_pool.parallel_for(evaluate_chunk, &ctx, n_chunks, 5.0 * n_rows)
    return tuple([sum_values(&chunk_sums[term, 0], n_chunks) for term in range(<int>N_TERMS)])
