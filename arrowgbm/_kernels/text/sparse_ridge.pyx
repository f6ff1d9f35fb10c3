"""Ridge regression on products of sparse binary matrices, for LANE_COUNT problems at once.

A sparse matrix is (row_offsets, columns) in CSR format, int64 and int32. A dense matrix is float32
(n, LANE_COUNT), so that a row is one SIMD vector. Each sum has a fixed order, whatever the thread count.
"""

from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memset

from arrowgbm._kernels.runtime.intrinsics cimport f32x8
from arrowgbm._kernels.runtime.thread_pool cimport ThreadPool

import numpy as np

cpdef enum:
    LANE_COUNT = 8

cdef enum:
    TASK_ENTRIES = 1 << 15

cdef struct Product:
    const int64_t* row_offsets
    const int32_t* columns
    const float* row_scales  # may be NULL
    const f32x8* dense
    f32x8* out
    Py_ssize_t n_rows


def select_submatrix(matrix, const int64_t[::1] rows, const int32_t[::1] column_map):
    """Return the given rows, with each column j renumbered to `column_map[j]`, or dropped if that is -1."""
    cdef const int64_t[::1] offsets = matrix[0]
    cdef const int32_t[::1] columns = matrix[1]
    cdef Py_ssize_t i, entry, count = 0
    for i in range(rows.shape[0]):
        count += offsets[rows[i] + 1] - offsets[rows[i]]
    new_offsets, new_columns = np.zeros(rows.shape[0] + 1, np.int64), np.empty(count, np.int32)
    cdef int64_t[::1] offsets_out = new_offsets
    cdef int32_t[::1] columns_out = new_columns
    with nogil:
        count = 0
        for i in range(rows.shape[0]):
            for entry in range(offsets[rows[i]], offsets[rows[i] + 1]):
                columns_out[count] = column_map[columns[entry]]
                count += columns_out[count] >= 0
            offsets_out[i + 1] = count
    return new_offsets, new_columns[:count]


def mark_used_columns(matrix, const int64_t[::1] rows, Py_ssize_t n_columns):
    """Return whether each column has an entry in `rows`."""
    cdef const int64_t[::1] offsets = matrix[0]
    cdef const int32_t[::1] columns = matrix[1]
    result = np.zeros(n_columns, np.uint8)
    cdef uint8_t[::1] is_used = result
    cdef Py_ssize_t i, entry
    with nogil:
        for i in range(rows.shape[0]):
            for entry in range(offsets[rows[i]], offsets[rows[i] + 1]):
                is_used[columns[entry]] = True
    return result.view(bool)


def transpose_matrix(matrix, Py_ssize_t n_columns):
    cdef const int64_t[::1] offsets = matrix[0]
    cdef const int32_t[::1] columns = matrix[1]
    new_offsets, new_columns = np.zeros(n_columns + 2, np.int64), np.empty(columns.shape[0], np.int32)
    cdef int64_t[::1] positions = new_offsets
    cdef int32_t[::1] rows_out = new_columns
    cdef Py_ssize_t i, entry
    with nogil:
        for entry in range(columns.shape[0]):
            positions[columns[entry] + 2] += 1
        for i in range(n_columns):
            positions[i + 2] += positions[i + 1]
        for i in range(offsets.shape[0] - 1):
            for entry in range(offsets[i], offsets[i + 1]):
                rows_out[positions[columns[entry] + 1]] = i
                positions[columns[entry] + 1] += 1
    return new_offsets[: n_columns + 1], new_columns


cdef inline Py_ssize_t find_first_row(const Product* product, Py_ssize_t task) noexcept nogil:
    """Tasks have equal numbers of rows plus entries, because the rows of frequent tokens are long."""
    cdef Py_ssize_t middle, low = 0, high = product.n_rows
    while low < high:
        middle = (low + high) // 2
        if middle + product.row_offsets[middle] < task * TASK_ENTRIES:
            low = middle + 1
        else:
            high = middle
    return low


cdef void multiply_rows(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef Product product = (<Product*>context)[0]
    cdef f32x8 zero, even, odd
    cdef Py_ssize_t row, lane, entry, end
    memset(&zero, 0, sizeof(zero))
    for row in range(find_first_row(&product, task), find_first_row(&product, task + 1)):
        even = odd = zero
        entry, end = product.row_offsets[row], product.row_offsets[row + 1]
        while entry + 1 < end:
            even += product.dense[product.columns[entry]]
            odd += product.dense[product.columns[entry + 1]]
            entry += 2
        if entry < end:
            even += product.dense[product.columns[entry]]
        even += odd
        if product.row_scales:
            for lane in range(LANE_COUNT):
                (<float*>&even)[lane] *= product.row_scales[row]
        product.out[row] = even


def multiply_matrix(
    matrix, const float[:, ::1] dense, const float[::1] row_scales, ThreadPool thread_pool not None
):
    """Return `diag(row_scales) @ matrix @ dense`. `row_scales` may be None."""
    cdef const int64_t[::1] offsets = matrix[0]
    cdef const int32_t[::1] columns = matrix[1]
    cdef Product product
    product.n_rows = offsets.shape[0] - 1
    if columns.shape[0] == 0:
        return np.zeros((product.n_rows, LANE_COUNT), np.float32)
    result = np.empty((product.n_rows, LANE_COUNT), np.float32)
    cdef float[:, ::1] out = result
    cdef Py_ssize_t size = product.n_rows + columns.shape[0]
    product.row_offsets, product.columns = &offsets[0], &columns[0]
    product.row_scales = NULL if row_scales is None else &row_scales[0]
    product.dense, product.out = <const f32x8*>&dense[0, 0], <f32x8*>&out[0, 0]
    with nogil:
        thread_pool.parallel_for(multiply_rows, &product, size // TASK_ENTRIES + 1, 2.0 * size)
    return result


def solve_ridge(
    multiply_gram,
    const float[:, ::1] gram_diagonal,
    const float[::1] penalties,
    float[:, ::1] residual,
    double tolerance,
    int max_iterations,
):
    """Solve `(G + diag(penalties)) x = b` in each lane, by conjugate gradients with a Jacobi preconditioner.

    multiply_gram : returns `G @ v` for a dense matrix v
    residual : b on entry; overwritten
    tolerance : the reduction in the preconditioned residual norm at which a lane stops
    """
    cdef Py_ssize_t row, lane, n_rows = penalties.shape[0]
    solution, direction_array, preconditioner_array = np.zeros((3, n_rows, LANE_COUNT), np.float32)
    cdef float[:, ::1] x = solution, direction = direction_array, preconditioner = preconditioner_array
    cdef float[:, ::1] product
    cdef double[LANE_COUNT] squared_norm, previous_norm, threshold, curvature
    cdef float[LANE_COUNT] step
    cdef bint is_converged
    with nogil:
        memset(squared_norm, 0, sizeof(squared_norm))
        for row in range(n_rows):
            for lane in range(LANE_COUNT):
                preconditioner[row, lane] = <float>1 / (gram_diagonal[row, lane] + penalties[row])
                direction[row, lane] = residual[row, lane] * preconditioner[row, lane]
                squared_norm[lane] += residual[row, lane] * direction[row, lane]
        for lane in range(LANE_COUNT):
            threshold[lane] = squared_norm[lane] * tolerance * tolerance
    for _ in range(max_iterations):
        product = multiply_gram(direction_array)
        with nogil:
            memset(curvature, 0, sizeof(curvature))
            for row in range(n_rows):
                for lane in range(LANE_COUNT):
                    product[row, lane] += penalties[row] * direction[row, lane]
                    curvature[lane] += direction[row, lane] * product[row, lane]
            for lane in range(LANE_COUNT):
                is_converged = squared_norm[lane] <= threshold[lane] or not curvature[lane] > 0
                step[lane] = 0 if is_converged else squared_norm[lane] / curvature[lane]
                previous_norm[lane], squared_norm[lane] = squared_norm[lane], 0
            for row in range(n_rows):
                for lane in range(LANE_COUNT):
                    x[row, lane] += step[lane] * direction[row, lane]
                    residual[row, lane] -= step[lane] * product[row, lane]
                    product[row, lane] = residual[row, lane] * preconditioner[row, lane]
                    squared_norm[lane] += residual[row, lane] * product[row, lane]
            is_converged = True
            for lane in range(LANE_COUNT):
                is_converged &= squared_norm[lane] <= threshold[lane]
                step[lane] = squared_norm[lane] / previous_norm[lane] if step[lane] else 0
            if is_converged:
                break
            for row in range(n_rows):
                for lane in range(LANE_COUNT):
                    direction[row, lane] = product[row, lane] + step[lane] * direction[row, lane]
    return solution.copy()
