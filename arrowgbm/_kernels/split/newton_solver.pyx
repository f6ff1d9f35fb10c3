"""Vectorized Newton steps and scores for a batch of nodes or split candidates."""

from libc.math cimport copysign, fabs, sqrt

from arrowgbm._kernels.gradients.gradient_quantizer cimport get_hessian_index
from arrowgbm._kernels.runtime.vector_math cimport clip, maximum

cdef double EPSILON = 1e-300


cdef void solve_full_hessian(
    const SplitConfig* config,
    const BinLayout* layout,
    double* sums,
    Py_ssize_t n,
    double* values,
    double* scores,
) noexcept nogil:
    """Solve (H + l2 I) v = -G for every column by LDL factorization, overwriting the hessians in `sums`."""
    cdef int k, j, m, n_outputs = layout.n_outputs
    cdef double* pivot
    cdef double* lower_entry
    cdef double* row_entry
    cdef double* other
    cdef double[SOLVER_BATCH] initial_pivot
    cdef Py_ssize_t i
    for k in range(n_outputs):
        pivot = sums + get_hessian_index(layout, k) * SOLVER_BATCH
        for i in range(n):
            initial_pivot[i] = pivot[i]
            values[k * SOLVER_BATCH + i] = sums[(layout.gradients + k) * SOLVER_BATCH + i]
        for j in range(k):
            lower_entry = sums + (k * (k + 1) // 2 + j) * SOLVER_BATCH
            for m in range(j):
                row_entry = sums + (k * (k + 1) // 2 + m) * SOLVER_BATCH
                other = sums + (j * (j + 1) // 2 + m) * SOLVER_BATCH
                for i in range(n):
                    lower_entry[i] -= (
                        row_entry[i] * other[i] * sums[get_hessian_index(layout, m) * SOLVER_BATCH + i]
                    )
            other = sums + get_hessian_index(layout, j) * SOLVER_BATCH
            for i in range(n):
                pivot[i] -= lower_entry[i] * lower_entry[i] * other[i]
                values[k * SOLVER_BATCH + i] += lower_entry[i] * values[j * SOLVER_BATCH + i]
        for i in range(n):
            # Store the inverse pivot. A singular direction gets a step of 0.
            pivot[i] = (
                1 / (pivot[i] + config.l2) if pivot[i] + config.l2 > 1e-9 * initial_pivot[i] + EPSILON else 0
            )
            scores[i] += values[k * SOLVER_BATCH + i] * values[k * SOLVER_BATCH + i] * pivot[i]
            values[k * SOLVER_BATCH + i] *= -pivot[i]
    for k in range(n_outputs - 2, -1, -1):
        pivot = sums + get_hessian_index(layout, k) * SOLVER_BATCH
        for j in range(k + 1, n_outputs):
            lower_entry = sums + (j * (j + 1) // 2 + k) * SOLVER_BATCH
            for i in range(n):
                values[k * SOLVER_BATCH + i] -= lower_entry[i] * pivot[i] * values[j * SOLVER_BATCH + i]


cdef void solve_newton_step(
    const SplitConfig* config,
    const BinLayout* layout,
    double* sums,
    Py_ssize_t n,
    const double* bounds,
    double* values,
    double* scores,
) noexcept nogil:
    """Compute the Newton step and the score of the first `n` columns of `sums`. All arrays are float64.

    sums: (n_statistics, SOLVER_BATCH); its gradients are soft-thresholded in place.
    bounds: (n_outputs, 2), the minimum and maximum values, or NULL.
    values: output, (n_outputs, SOLVER_BATCH).
    scores: output, (n,).
    """
    cdef double* gradient
    cdef const double* hessian
    cdef const double* squares
    cdef const double* count = sums + layout.count * SOLVER_BATCH
    cdef double* value
    cdef double l1 = config.l1, l2 = config.l2, radius = config.dro_radius, low, high, threshold, count_scale
    cdef Py_ssize_t i, k
    for i in range(n):
        scores[i] = 0
    for k in range(layout.n_outputs):
        gradient = sums + (layout.gradients + k) * SOLVER_BATCH
        if layout.squares >= 0:
            squares = sums + (layout.squares + k) * SOLVER_BATCH
            count_scale = layout.count_unit / layout.units[layout.count]
            for i in range(n):
                threshold = squares[i] - gradient[i] * gradient[i] / maximum(count[i] * count_scale, 1)
                threshold = l1 + radius * sqrt(maximum(threshold, 0))
                gradient[i] = copysign(maximum(fabs(gradient[i]) - threshold, 0), gradient[i])
        elif l1:
            for i in range(n):
                gradient[i] = copysign(maximum(fabs(gradient[i]) - l1, 0), gradient[i])
    if layout.n_hessians > layout.n_outputs:
        solve_full_hessian(config, layout, sums, n, values, scores)
        return
    for k in range(layout.n_outputs):
        gradient = sums + (layout.gradients + k) * SOLVER_BATCH
        hessian = sums + get_hessian_index(layout, k) * SOLVER_BATCH
        value = values + k * SOLVER_BATCH
        if bounds == NULL:
            for i in range(n):
                value[i] = -gradient[i] / (hessian[i] + l2) if hessian[i] + l2 > 0 else 0
                scores[i] -= value[i] * gradient[i]
            continue
        low, high = bounds[2 * k], bounds[2 * k + 1]
        for i in range(n):
            value[i] = clip(-gradient[i] / (hessian[i] + l2 + EPSILON), low, high)
            scores[i] -= value[i] * (2 * gradient[i] + (hessian[i] + l2) * value[i])
