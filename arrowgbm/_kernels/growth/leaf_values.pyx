"""Leaf values of a grown tree, whose nodes are in preorder."""

from libc.float cimport FLT_MIN
from libc.math cimport INFINITY, fabsf
from libc.stdint cimport int8_t, int32_t
from libc.stdlib cimport free

from arrowgbm._kernels.binning.binned_matrix cimport BinnedNode, get_node_pointer
from arrowgbm._kernels.runtime.memory cimport Buffer, reserve
from arrowgbm._kernels.runtime.row_chunks cimport CHUNK_ROWS, count_chunks, get_chunk_end
from arrowgbm._kernels.runtime.vector_math cimport clip, maximum, minimum

import numpy as np


cdef void shrink_values(double* values, Py_ssize_t n, double learning_rate) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        values[i] *= learning_rate
        if learning_rate < 1 and fabsf(<float>values[i]) >= FLT_MIN:
            values[i] = <float>values[i]


def shrink_leaf_values(double[:, ::1] values, double learning_rate):
    """Multiply `values` by `learning_rate` in place.

    A rate below 1 also rounds them to the precision of the gradients, float32, which halves their file size.
    """
    shrink_values(&values[0, 0], values.shape[0] * values.shape[1], learning_rate)


def compute_leaf_depths(node_array):
    cdef const BinnedNode* nodes = get_node_pointer(node_array)
    depths = np.zeros(len(node_array), np.int32)
    cdef int32_t[::1] depth = depths
    cdef Py_ssize_t node
    for node in range(depth.shape[0]):
        if nodes[node].feature >= 0:
            depth[node + 1] = depth[nodes[node].right] = depth[node] + 1
    return depths[node_array["feature"] < 0]


def enforce_monotonicity(node_array, double[:] values, const double[::1] cover, const int8_t[::1] directions):
    """Clip one output's leaf `values` in place so that a boundary separates each monotone split's subtrees.

    This applies to final values from any source. Subtrees that already satisfy the constraint are unchanged.
    """
    cdef const BinnedNode* nodes = get_node_pointer(node_array)
    cdef double[:, ::1] table = np.empty((5, cover.shape[0]))
    cdef double[::1] mean = table[0], subtree_min = table[1], subtree_max = table[2], low = table[3]
    cdef double[::1] high = table[4]
    cdef Py_ssize_t node, left, right, lower, upper, leaf = values.shape[0]
    cdef double boundary
    for node in range(cover.shape[0] - 1, -1, -1):
        left, right = node + 1, nodes[node].right
        if nodes[node].feature < 0:
            leaf -= 1
            mean[node] = subtree_min[node] = subtree_max[node] = values[leaf]
        else:
            mean[node] = mean[left] + (mean[right] - mean[left]) * cover[right] / maximum(cover[node], 1e-300)
            subtree_min[node] = minimum(subtree_min[left], subtree_min[right])
            subtree_max[node] = maximum(subtree_max[left], subtree_max[right])
    low[0], high[0] = -INFINITY, INFINITY
    for node in range(cover.shape[0]):
        left, right = node + 1, nodes[node].right
        if nodes[node].feature < 0:
            values[leaf] = clip(values[leaf], low[node], high[node])
            leaf += 1
            continue
        low[left] = low[right] = low[node]
        high[left] = high[right] = high[node]
        if directions[nodes[node].feature]:
            lower = left if directions[nodes[node].feature] > 0 else right
            upper = left + right - lower
            boundary = clip(
                (mean[lower] + mean[upper]) / 2,
                minimum(subtree_max[lower], subtree_min[upper]),
                maximum(subtree_max[lower], subtree_min[upper]),
            )
            high[lower] = low[upper] = clip(boundary, low[node], high[node])


cdef void add_chunk_values(void* context, Py_ssize_t chunk, int thread) noexcept nogil:
    """Apply a `ScoreUpdate` whose values are transposed to (n_outputs, n_leaves)."""
    cdef ScoreUpdate args = (<ScoreUpdate*>context)[0]
    cdef Py_ssize_t k, i, group, n = get_chunk_end(chunk, args.n_rows) - chunk * CHUNK_ROWS
    cdef const uint32_t* leaves = args.leaves + chunk * CHUNK_ROWS
    cdef const double* values
    cdef double* scores
    cdef double[4] updated
    for k in range(args.n_outputs):
        values, scores = args.values + k * args.n_leaves, args.scores + k * args.n_rows + chunk * CHUNK_ROWS
        for group in range(n // 4):
            for i in range(4):
                updated[i] = scores[4 * group + i] + values[leaves[4 * group + i]]
            for i in range(4):
                scores[4 * group + i] = updated[i]
        for i in range(n - n % 4, n):
            scores[i] += values[leaves[i]]


cdef int update_scores(ScoreUpdate update, double weight, ThreadPool thread_pool) except -1 nogil:
    cdef Py_ssize_t k, leaf, n_leaves = update.n_leaves, n_outputs = update.n_outputs
    cdef Buffer buffer = Buffer(NULL, 0)
    cdef double* weighted = <double*>reserve(&buffer, n_leaves * n_outputs * sizeof(double))
    for leaf in range(n_leaves):
        for k in range(n_outputs):
            weighted[k * n_leaves + leaf] = weight * update.values[leaf * n_outputs + k]
    update.values = weighted
    try:
        return thread_pool.parallel_for(
            add_chunk_values, &update, count_chunks(update.n_rows), 0.6 * update.n_rows * n_outputs
        )
    finally:
        free(weighted)


def add_leaf_values(
    double[:, ::1] scores,
    Py_ssize_t output,
    const uint32_t[::1] leaves,
    const double[:, ::1] values,
    double weight,
    ThreadPool thread_pool,
):
    """Add `weight * values[leaves[row], k]` to `scores[output + k, row]` for every row and column k.

    scores: float64 (total outputs, n_rows), updated in place.
    leaves: uint32 (n_rows,).
    values: float64 (n_leaves, n_outputs).
    """
    cdef ScoreUpdate update
    if scores.shape[1]:
        update.scores, update.n_rows, update.leaves = &scores[output, 0], scores.shape[1], &leaves[0]
        update.values, update.n_leaves, update.n_outputs = &values[0, 0], values.shape[0], values.shape[1]
        update_scores(update, weight, thread_pool)


def group_rows_by_leaf(const uint32_t[::1] leaves, Py_ssize_t n_leaves):
    """Return the row indices sorted by leaf, and the (n_leaves + 1,) offsets of the leaves in them."""
    starts, order = np.zeros(n_leaves + 2, np.intp), np.empty(leaves.shape[0], np.uint32)
    cdef Py_ssize_t[::1] cursor = starts
    cdef uint32_t[::1] rows = order
    cdef Py_ssize_t i
    with nogil:
        for i in range(leaves.shape[0]):
            cursor[leaves[i] + 2] += 1
        for i in range(n_leaves):
            cursor[i + 2] += cursor[i + 1]
        for i in range(leaves.shape[0]):
            rows[cursor[leaves[i] + 1]] = i
            cursor[leaves[i] + 1] += 1
    return order, starts[:n_leaves + 1]
