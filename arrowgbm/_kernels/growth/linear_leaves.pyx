"""Linear leaves: a small ridge regression in each leaf, on the numeric features of its path."""

from libc.math cimport INFINITY, fabs, sqrt
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t
from libc.string cimport memcpy, memset

from arrowgbm._kernels.binning.binned_matrix cimport BinnedNode, get_node_pointer
from arrowgbm._kernels.runtime.row_chunks cimport CHUNK_ROWS, STACK_BUFFER_ROWS, count_chunks, get_chunk_end
from arrowgbm._kernels.runtime.thread_pool cimport ThreadPool
from arrowgbm._kernels.runtime.vector_math cimport double_to_bits, dot, bits_to_double, maximum, sum_values

import numpy as np

cdef enum:
    MAX_TERMS = 8

MAX_LINEAR_TERMS = MAX_TERMS

cdef struct LinearLeafContext:
    const double** columns
    const int32_t* features  # (n_leaves, MAX_TERMS), padded with -1
    double* centers
    double* slopes  # (n_leaves, MAX_TERMS, n_outputs)
    Py_ssize_t n_outputs
    Py_ssize_t n_rows
    # Fitting only
    const uint32_t* rows
    const Py_ssize_t* starts
    const float* gradients
    const float* hessians
    Py_ssize_t hessian_stride
    const float* multiplier
    double l2
    double max_step
    # Prediction only
    const double** term_columns  # (n_leaves, MAX_TERMS); unused terms have any column and slope 0
    Py_ssize_t n_used_terms
    const uint32_t* leaves
    const double* values
    double* scores
    double weight

# Sums over a leaf's rows: g is the gradient, h the hessian, and z is value - center, or 0 if missing.
cdef struct LeafMoments:
    double h
    double g
    double[MAX_TERMS] h_present
    double[MAX_TERMS] hz
    double[MAX_TERMS] gz
    double[MAX_TERMS][MAX_TERMS] hzz
    int64_t[MAX_TERMS] max_abs_bits  # bit pattern of max |z|; nonnegative doubles order like their bits
    bint any_missing


cdef inline bint is_finite(double x) noexcept nogil:
    return fabs(x) < INFINITY


cdef void accumulate_moments(
    const LinearLeafContext* ctx, Py_ssize_t leaf, int n_terms, Py_ssize_t output, LeafMoments* sums
) noexcept nogil:
    cdef Py_ssize_t i, n, n_missing, start = ctx.starts[leaf], end = ctx.starts[leaf + 1]
    cdef double[MAX_TERMS][STACK_BUFFER_ROWS] z
    cdef double[STACK_BUFFER_ROWS] g, h, hz
    cdef const uint32_t* rows
    cdef const double* column
    cdef double center, buffer_h
    cdef int64_t max_abs_bits
    cdef int term, other_term
    memset(sums, 0, sizeof(LeafMoments))
    while start < end:
        n, rows = min(<Py_ssize_t>STACK_BUFFER_ROWS, end - start), ctx.rows + start
        for i in range(n):
            g[i] = ctx.gradients[output * ctx.n_rows + rows[i]]
            h[i] = 1 if ctx.hessians == NULL else ctx.hessians[output * ctx.hessian_stride + rows[i]]
        if ctx.multiplier != NULL:
            for i in range(n):
                g[i] *= ctx.multiplier[rows[i]]
                h[i] *= ctx.multiplier[rows[i]]
        buffer_h = sum_values(h, n)
        sums.h += buffer_h
        sums.g += sum_values(g, n)
        for term in range(n_terms):
            column = ctx.columns[ctx.features[leaf * MAX_TERMS + term]]
            center = ctx.centers[leaf * MAX_TERMS + term]
            for i in range(n):
                z[term][i] = column[rows[i]]
            n_missing = 0
            for i in range(n):
                n_missing += not is_finite(z[term][i])
                hz[i] = h[i] if is_finite(z[term][i]) else 0
                z[term][i] = z[term][i] - center if is_finite(z[term][i]) else 0
            sums.any_missing |= n_missing > 0
            sums.h_present[term] += sum_values(hz, n) if n_missing else buffer_h
            max_abs_bits = sums.max_abs_bits[term]
            for i in range(n):
                hz[i] *= z[term][i]
                max_abs_bits = max(max_abs_bits, double_to_bits(fabs(z[term][i])))
            sums.max_abs_bits[term] = max_abs_bits
            sums.hz[term] += sum_values(hz, n)
            sums.gz[term] += dot(g, z[term], n)
            for other_term in range(term + 1):
                sums.hzz[term][other_term] += dot(hz, z[other_term], n)
        start += n


cdef void solve_slopes(
    const LinearLeafContext* ctx, LeafMoments* sums, int n_terms, double* slopes
) noexcept nogil:
    """Solve by Cholesky factorization on standardized columns. Leave `slopes` at 0 if it is singular."""
    cdef double[MAX_TERMS] scale, solution
    cdef double[MAX_TERMS][MAX_TERMS] cholesky
    cdef double entry, variance
    cdef int i, j, k
    for i in range(n_terms):
        variance = (sums.hzz[i][i] - sums.hz[i] * sums.hz[i] / sums.h) / sums.h
        scale[i] = 1 / sqrt(variance) if 1e-12 * sums.hzz[i][i] / sums.h < variance < INFINITY else 0
        solution[i] = -(sums.gz[i] - sums.hz[i] * sums.g / sums.h) * scale[i] if scale[i] else 0
        for j in range(i + 1):
            entry = (sums.hzz[i][j] - sums.hz[i] * sums.hz[j] / sums.h) * scale[i] * scale[j]
            if scale[i] == 0 or scale[j] == 0:  # exclude a constant column
                entry = sums.h * (i == j)
            for k in range(j):
                entry -= cholesky[i][k] * cholesky[j][k]
            if j < i:
                cholesky[i][j] = entry / cholesky[j][j]
                solution[i] -= cholesky[i][j] * solution[j]
            elif entry + ctx.l2 > 1e-9 * sums.h:
                cholesky[i][i] = sqrt(entry + ctx.l2)
            else:
                return
        solution[i] /= cholesky[i][i]
    for i in range(n_terms - 1, -1, -1):
        for j in range(i + 1, n_terms):
            solution[i] -= cholesky[j][i] * solution[j]
        solution[i] /= cholesky[i][i]
        slopes[i * ctx.n_outputs] = solution[i] * scale[i]


cdef void clip_slopes(
    const LinearLeafContext* ctx, Py_ssize_t leaf, const LeafMoments* sums, int n_terms, double* slopes
) noexcept nogil:
    """Scale `slopes` to bound each row's linear term by `max_step`; low-hessian rows can exceed it."""
    cdef Py_ssize_t i, term, term_index
    cdef double step, x, max_abs_step = 0
    for term in range(n_terms):  # upper bound: |value - center| <= 2 * max |z|
        max_abs_step += 2 * fabs(slopes[term * ctx.n_outputs]) * bits_to_double(sums.max_abs_bits[term])
    if max_abs_step <= ctx.max_step:
        return
    max_abs_step = ctx.max_step
    for i in range(ctx.starts[leaf], ctx.starts[leaf + 1]):
        step = 0
        for term in range(n_terms):
            term_index = leaf * MAX_TERMS + term
            x = ctx.columns[ctx.features[term_index]][ctx.rows[i]]
            step += slopes[term * ctx.n_outputs] * (x - ctx.centers[term_index] if is_finite(x) else 0)
        max_abs_step = maximum(max_abs_step, fabs(step))
    for term in range(n_terms):
        slopes[term * ctx.n_outputs] *= ctx.max_step / max_abs_step


cdef void fit_leaf(void* context, Py_ssize_t leaf, int thread_index) noexcept nogil:
    cdef const LinearLeafContext* ctx = <LinearLeafContext*>context
    cdef double* centers = ctx.centers + leaf * MAX_TERMS
    cdef double* slopes
    cdef Py_ssize_t output, i
    cdef int term, n_terms = 0
    cdef const double* column
    cdef LeafMoments sums
    while n_terms < MAX_TERMS and ctx.features[leaf * MAX_TERMS + n_terms] >= 0:
        column = ctx.columns[ctx.features[leaf * MAX_TERMS + n_terms]]
        # Shift by any finite value in the leaf to limit cancellation in the moments.
        for i in range(ctx.starts[leaf], ctx.starts[leaf + 1]):
            if is_finite(column[ctx.rows[i]]):
                centers[n_terms] = column[ctx.rows[i]]
                break
        n_terms += 1
    for output in range(ctx.n_outputs):
        accumulate_moments(ctx, leaf, n_terms, output, &sums)
        if output == 0:
            for term in range(n_terms):
                centers[term] += sums.hz[term] / sums.h_present[term] if sums.h_present[term] > 0 else 0
            if sums.any_missing:  # missing values are imputed with the center, now known
                accumulate_moments(ctx, leaf, n_terms, output, &sums)
        if sums.h > 0:
            slopes = ctx.slopes + leaf * MAX_TERMS * ctx.n_outputs + output
            solve_slopes(ctx, &sums, n_terms, slopes)
            clip_slopes(ctx, leaf, &sums, n_terms, slopes)


cdef void predict_chunk(void* context, Py_ssize_t chunk, int thread_index) noexcept nogil:
    """Loop over terms outermost, so that loads overlap and no branch depends on a row's leaf."""
    cdef LinearLeafContext ctx = (<LinearLeafContext*>context)[0]
    cdef Py_ssize_t k, i, term, term_index
    cdef Py_ssize_t start = chunk * CHUNK_ROWS, n = get_chunk_end(chunk, ctx.n_rows) - start
    cdef const uint32_t* leaves = ctx.leaves + start
    cdef double[CHUNK_ROWS] values, z
    for k in range(ctx.n_outputs):
        for i in range(n):
            values[i] = ctx.values[leaves[i] * ctx.n_outputs + k]
        for term in range(ctx.n_used_terms):
            for i in range(n):
                term_index = <Py_ssize_t>leaves[i] * MAX_TERMS + term
                z[i] = ctx.term_columns[term_index][start + i] - ctx.centers[term_index]
            for i in range(n):
                z[i] = z[i] if is_finite(z[i]) else 0
            for i in range(n):
                values[i] += ctx.slopes[(<Py_ssize_t>leaves[i] * MAX_TERMS + term) * ctx.n_outputs + k] * z[i]
        for i in range(n):
            ctx.scores[k * ctx.n_rows + start + i] += ctx.weight * values[i]


def collect_path_features(node_array, const uint8_t[::1] is_numeric):
    """Return the first distinct numeric features on each leaf's path, padded with -1 to `MAX_TERMS`."""
    cdef const BinnedNode* nodes = get_node_pointer(node_array)
    path_features = np.full((len(node_array), MAX_TERMS), -1, np.int32)
    cdef int32_t[:, ::1] paths = path_features
    cdef Py_ssize_t node, term
    for node in range(paths.shape[0]):
        if nodes[node].feature < 0:
            continue
        memcpy(&paths[node + 1, 0], &paths[node, 0], MAX_TERMS * sizeof(int32_t))
        if is_numeric[nodes[node].feature]:
            for term in range(MAX_TERMS):
                if paths[node, term] < 0 or paths[node, term] == nodes[node].feature:
                    paths[node + 1, term] = nodes[node].feature
                    break
        memcpy(&paths[nodes[node].right, 0], &paths[node + 1, 0], MAX_TERMS * sizeof(int32_t))
    return path_features[node_array["feature"] < 0]


cdef class LinearLeafSolver:
    """Fits and evaluates linear leaves. `arrays` has a float64 column per feature, or None if unused."""

    cdef list arrays
    cdef size_t[::1] addresses
    cdef Py_ssize_t n_rows

    def __cinit__(self, arrays, Py_ssize_t n_rows):
        cdef const double[::1] column
        cdef Py_ssize_t feature
        self.arrays, self.n_rows = list(arrays), n_rows
        self.addresses = np.zeros(len(self.arrays) + 1, np.uintp)
        for feature, array in enumerate(self.arrays):
            if array is not None and n_rows:
                column = array
                self.addresses[feature] = <size_t>&column[0]

    cdef LinearLeafContext _create_context(
        self, const int32_t[:, ::1] features, double[:, ::1] centers, double[:, :, ::1] slopes
    ):
        cdef LinearLeafContext ctx
        memset(&ctx, 0, sizeof(ctx))
        ctx.columns = <const double**>&self.addresses[0]
        ctx.n_rows, ctx.n_outputs = self.n_rows, slopes.shape[2]
        ctx.features, ctx.centers, ctx.slopes = &features[0, 0], &centers[0, 0], &slopes[0, 0, 0]
        return ctx

    def fit(
        self,
        features,
        const uint32_t[::1] rows,
        const Py_ssize_t[::1] starts,
        const float[:, ::1] gradients,
        const float[:, ::1] hessians,
        const float[::1] multiplier,
        double l2,
        double max_step,
        ThreadPool thread_pool,
    ):
        """Fit each leaf; return float64 `centers` (n_leaves, MAX_TERMS) and `slopes` (..., n_outputs).

        Parameters
        ----------
        features : int32, shape (n_leaves, MAX_TERMS)
            From `collect_path_features`.
        rows, starts
            Leaf `i` contains `rows[starts[i]:starts[i + 1]]`.
        gradients : float32, shape (n_outputs, n_rows)
        hessians : float32, shape (n_outputs, n_rows) or (1, n_rows), or None for unit hessians
        multiplier : float32, shape (n_rows,), or None
            Sampling weights.
        """
        centers, slopes = np.zeros(features.shape), np.zeros((*features.shape, gradients.shape[0]))
        cdef LinearLeafContext ctx = self._create_context(features, centers, slopes)
        ctx.rows, ctx.starts, ctx.gradients = &rows[0], &starts[0], &gradients[0, 0]
        ctx.l2, ctx.max_step = l2, max_step
        if hessians is not None:
            ctx.hessians, ctx.hessian_stride = &hessians[0, 0], self.n_rows * (hessians.shape[0] > 1)
        if multiplier is not None:
            ctx.multiplier = &multiplier[0]
        with nogil:
            thread_pool.parallel_for(fit_leaf, &ctx, starts.shape[0] - 1, 20.0 * self.n_rows)
        return centers, slopes

    def add_predictions(
        self,
        double[:, ::1] scores,
        Py_ssize_t output,
        const uint32_t[::1] leaves,
        const double[:, ::1] values,
        features,
        centers,
        slopes,
        double weight,
        ThreadPool thread_pool,
    ):
        """Add `weight` times each row's leaf value and linear term to `scores[output:output + n_outputs]`.

        `scores` (float64, one column per row) is updated in place. `leaves` has shape (n_rows,), and `values`
        (n_leaves, n_outputs). `centers` and `slopes` come from `fit`.
        """
        cdef LinearLeafContext ctx = self._create_context(features, centers, slopes)
        valid_features = np.where(features < 0, features.max(), features)
        cdef size_t[:, ::1] term_columns = self.addresses.base[valid_features]
        if self.n_rows:
            ctx.term_columns = <const double**>&term_columns[0, 0]
            ctx.n_used_terms = (features >= 0).any(0).sum()
            ctx.scores, ctx.leaves = &scores[output, 0], &leaves[0]
            ctx.values, ctx.weight = &values[0, 0], weight
            with nogil:
                thread_pool.parallel_for(predict_chunk, &ctx, count_chunks(self.n_rows), 10.0 * self.n_rows)
