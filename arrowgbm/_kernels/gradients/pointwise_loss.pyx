"""Gradients, hessians and the summed loss of the pointwise objectives, in one pass."""

from libc.math cimport fabs

from arrowgbm._kernels.runtime.row_chunks cimport (
    CHUNK_ROWS,
    STACK_BUFFER_ROWS,
    count_chunks,
    get_chunk_end,
    prefetch_buffer_rows,
)
from arrowgbm._kernels.runtime.vector_math cimport clip, dot, exp, maximum, log, sum_values

import numpy as np


cdef inline bint has_class_targets(Loss loss) noexcept nogil:
    return loss in (LOGISTIC, SOFTMAX)


cdef inline double estimate_row_cost_ns(Loss loss) noexcept nogil:
    """Return the cost per row and output, which is higher for losses that evaluate `exp`."""
    return 0.7 if loss in (SQUARED, PINBALL, HUBER) else 3.0


cdef inline void store_weighted(
    const LossContext* ctx, float* out, Py_ssize_t start, Py_ssize_t n, const double* values
) noexcept nogil:
    cdef Py_ssize_t i
    prefetch_buffer_rows(out + start, sizeof(float))
    if ctx.weights == NULL:
        for i in range(n):
            out[start + i] = <float>values[i]
    else:
        for i in range(n):
            out[start + i] = <float>(values[i] * ctx.weights[start + i])


cdef inline void compute_logistic_loss(
    const double* scores, const int32_t* y, Py_ssize_t n, double* gradients, double* hessians, double* loss
) noexcept nogil:
    """Compute from the odds of the less likely class, so that neither tail loses precision."""
    cdef double odds, majority_probability, sign
    cdef Py_ssize_t i
    # Short loops let iterations overlap; a fused loop would be latency-bound.
    for i in range(n):
        hessians[i] = exp(-fabs(scores[i]))
    for i in range(n):
        loss[i] = log(1 + hessians[i])
    for i in range(n):
        odds, sign = hessians[i], 1 - 2 * y[i]
        majority_probability = 1 / (1 + odds)
        gradients[i] = sign * majority_probability * (1 if sign * scores[i] > 0 else odds)
        hessians[i] = odds * majority_probability * majority_probability
        loss[i] += maximum(sign * scores[i], 0)


cdef inline void compute_regression_loss(
    Loss loss_type, double p, const double* scores, const double* y, Py_ssize_t n,
    double* gradients, double* hessians, double* loss,
) noexcept nogil:
    """Compute the regression losses. The deviances omit their terms that depend only on `y`."""
    cdef double negative_term, positive_term, odds, majority_probability
    cdef Py_ssize_t i
    if loss_type == SQUARED:
        for i in range(n):
            gradients[i] = scores[i] - y[i]
            loss[i] = gradients[i] * gradients[i]
    elif loss_type == PINBALL:
        for i in range(n):
            gradients[i] = (1 - p if y[i] < scores[i] else 0) - (p if y[i] > scores[i] else 0)
            loss[i] = gradients[i] * (scores[i] - y[i])
    elif loss_type == HUBER:
        for i in range(n):
            gradients[i] = clip(scores[i] - y[i], -p, p)
            loss[i] = fabs(scores[i] - y[i])
    elif loss_type == POISSON:
        for i in range(n):
            hessians[i] = exp(scores[i])
            gradients[i] = hessians[i] - y[i]
            loss[i] = 2 * (hessians[i] - y[i] * scores[i])
    elif loss_type == CROSS_ENTROPY:
        for i in range(n):
            odds = exp(-fabs(scores[i]))
            majority_probability = 1 / (1 + odds)
            gradients[i] = majority_probability * (1 if scores[i] > 0 else odds) - y[i]
            hessians[i] = odds * majority_probability * majority_probability
            loss[i] = log(1 + odds) + maximum(scores[i], 0) - y[i] * scores[i]
    elif loss_type == GAMMA:
        for i in range(n):
            hessians[i] = y[i] * exp(-scores[i])
            gradients[i] = 1 - hessians[i]
            loss[i] = 2 * (scores[i] + hessians[i])
    else:
        for i in range(n):
            negative_term, positive_term = y[i] * exp((1 - p) * scores[i]), exp((2 - p) * scores[i])
            gradients[i] = positive_term - negative_term
            hessians[i] = (2 - p) * positive_term + (p - 1) * negative_term
            loss[i] = positive_term * (2 / (2 - p)) + negative_term * (2 / (p - 1))


cdef inline void compute_softmax_loss(
    const LossContext* ctx, Py_ssize_t start, Py_ssize_t n, const int32_t* y,
    double* exponentials, double* loss,
) noexcept nogil:
    cdef double[STACK_BUFFER_ROWS] max_score, normalizer, gradients, hessians
    cdef const double* scores
    cdef double p
    cdef Py_ssize_t i
    cdef int32_t k
    for i in range(n):
        max_score[i], normalizer[i] = ctx.scores[start + i], 0
        loss[i] = ctx.scores[y[i] * ctx.n_rows + start + i]
    for k in range(1, ctx.n_outputs):
        scores = ctx.scores + k * ctx.n_rows + start
        for i in range(n):
            max_score[i] = maximum(max_score[i], scores[i])
    for k in range(ctx.n_outputs):
        scores = ctx.scores + k * ctx.n_rows + start
        for i in range(n):
            p = exp(maximum(scores[i] - max_score[i], -80))  # smaller values are subnormal in float32
            exponentials[k * STACK_BUFFER_ROWS + i] = p
            normalizer[i] += p
    for i in range(n):
        loss[i] = log(normalizer[i]) + (max_score[i] - loss[i])
        normalizer[i] = 1 / normalizer[i]
    if ctx.gradients == NULL:
        return
    for k in range(ctx.n_outputs):
        for i in range(n):
            p = exponentials[k * STACK_BUFFER_ROWS + i] * normalizer[i]
            gradients[i], hessians[i] = p - (y[i] == k), p * (1 - p)
        store_weighted(ctx, ctx.gradients + k * ctx.n_rows, start, n, gradients)
        store_weighted(ctx, ctx.hessians + k * ctx.n_rows, start, n, hessians)


cdef inline const int32_t* get_int32_classes(
    const LossContext* ctx, Py_ssize_t start, Py_ssize_t n, int32_t* class_buffer
) noexcept nogil:
    cdef const uint8_t* source = ctx.uint8_classes + start
    cdef Py_ssize_t i
    if ctx.classes:
        return ctx.classes + start
    prefetch_buffer_rows(source, 1)
    for i in range(n):
        class_buffer[i] = source[i]
    return class_buffer


cdef void evaluate_chunk(void* context, Py_ssize_t chunk, int thread_index) noexcept nogil:
    cdef const LossContext* ctx = <LossContext*>context
    cdef Py_ssize_t n, start = chunk * CHUNK_ROWS, end = get_chunk_end(chunk, ctx.n_rows)
    cdef double[STACK_BUFFER_ROWS] gradients, hessians, loss
    cdef int32_t[STACK_BUFFER_ROWS] class_buffer
    cdef double* exponentials = ctx.exponentials + thread_index * ctx.n_outputs * STACK_BUFFER_ROWS
    cdef const int32_t* classes
    cdef double chunk_loss = 0
    while start < end:
        n = min(<Py_ssize_t>STACK_BUFFER_ROWS, end - start)
        if ctx.loss == SOFTMAX:
            classes = get_int32_classes(ctx, start, n, class_buffer)
            compute_softmax_loss(ctx, start, n, classes, exponentials, loss)
        else:
            prefetch_buffer_rows(ctx.scores + start, sizeof(double))
            if ctx.loss == LOGISTIC:
                classes = get_int32_classes(ctx, start, n, class_buffer)
                compute_logistic_loss(ctx.scores + start, classes, n, gradients, hessians, loss)
            else:
                prefetch_buffer_rows(ctx.regression_targets + start, sizeof(double))
                compute_regression_loss(
                    ctx.loss, ctx.parameter, ctx.scores + start, ctx.regression_targets + start, n,
                    gradients, hessians, loss,
                )
            if ctx.gradients != NULL:
                store_weighted(ctx, ctx.gradients, start, n, gradients)
            if ctx.hessians != NULL:
                store_weighted(ctx, ctx.hessians, start, n, hessians)
        chunk_loss += sum_values(loss, n) if ctx.weights == NULL else dot(loss, ctx.weights + start, n)
        start += n
    ctx.chunk_losses[chunk] = chunk_loss


cdef class LossKernel:
    """A loss bound to its arrays.

    scores: float64 (n_outputs, n_rows), raw scores. Only `SOFTMAX` has `n_outputs > 1`.
    target: (n_rows,), uint8 or int32 class indices for `LOGISTIC` and `SOFTMAX`, and float64 otherwise.
    weights: float64 (n_rows,), or None.
    gradients, hessians: float32 (n_outputs, n_rows) outputs, or None. `hessians` must be None for `SQUARED`,
        `PINBALL` and `HUBER`, whose hessian is constant.
    """

    def __cinit__(
        self,
        Loss loss,
        double parameter,
        const double[:, ::1] scores,
        target,
        const double[::1] weights,
        float[:, ::1] gradients,
        float[:, ::1] hessians,
        ThreadPool thread_pool,
    ):
        cdef Py_ssize_t n_chunks = count_chunks(scores.shape[1])
        cdef const int32_t[::1] classes
        cdef const uint8_t[::1] uint8_classes
        cdef const double[::1] regression_targets
        cdef LossContext* ctx = &self.ctx
        cdef double[::1] scratch = np.empty(n_chunks + thread_pool.size * scores.shape[0] * STACK_BUFFER_ROWS)
        self.thread_pool = thread_pool
        self.arrays = (scores.base, target, scratch.base, weights, gradients, hessians)
        if n_chunks == 0:
            return
        ctx.loss, ctx.parameter, ctx.scores = loss, parameter, &scores[0, 0]
        ctx.n_outputs, ctx.n_rows = scores.shape[0], scores.shape[1]
        ctx.chunk_losses, ctx.exponentials = &scratch[0], &scratch[n_chunks]
        if has_class_targets(loss) and target.itemsize == 1:
            uint8_classes = target
            ctx.uint8_classes = &uint8_classes[0]
        elif has_class_targets(loss):
            classes = target
            ctx.classes = &classes[0]
        else:
            regression_targets = target
            ctx.regression_targets = &regression_targets[0]
        if weights is not None:
            ctx.weights = &weights[0]
        if gradients is not None:
            ctx.gradients = &gradients[0, 0]
        if hessians is not None:
            ctx.hessians = &hessians[0, 0]

    cpdef double evaluate(self) except? -1 nogil:
        """Return the weighted sum of the loss at the current scores, and write the weighted derivatives."""
        cdef Py_ssize_t n_chunks = count_chunks(self.ctx.n_rows)
        cdef double cost_ns = estimate_row_cost_ns(self.ctx.loss) * self.ctx.n_rows * self.ctx.n_outputs
        self.thread_pool.parallel_for(evaluate_chunk, &self.ctx, n_chunks, cost_ns)
        return sum_values(self.ctx.chunk_losses, n_chunks)
