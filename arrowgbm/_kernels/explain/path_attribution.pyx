"""A row's decision paths: their leaves, changes in node mean (Saabas's method) and linear-leaf terms."""

cimport cython
from libc.math cimport isfinite
from libc.stdint cimport int32_t, int64_t

from arrowgbm._kernels.explain.tree_view cimport TreeView, compute_left_fraction, node_goes_left
from arrowgbm._kernels.runtime.row_chunks cimport STACK_BUFFER_ROWS
from arrowgbm._kernels.runtime.thread_pool cimport ThreadPool

import numpy as np

cdef enum:
    TASK_ROWS = STACK_BUFFER_ROWS  # rows that traverse each tree while it is cached


def compute_node_means(forest):
    """Return the cover-weighted mean of the leaf values below each node, as float64 (n_nodes, leaf_width)."""
    cdef const int64_t[::1] offsets = forest.tree_offsets
    cdef const int32_t[::1] feature = forest.feature, right = forest.right
    cdef const double[::1] cover = forest.cover
    result = np.array(forest.value, np.float64, order="C")
    cdef double[:, ::1] mean = result
    cdef Py_ssize_t tree, node, right_child, k
    cdef double left_fraction, difference
    for tree in range(len(offsets) - 1):
        for node in reversed(range(offsets[tree], offsets[tree + 1])):
            if feature[node] >= 0:
                right_child = offsets[tree] + right[node]
                left_fraction = compute_left_fraction(cover[node + 1], cover[right_child])
                for k in range(mean.shape[1]):
                    difference = mean[node + 1, k] - mean[right_child, k]
                    mean[node, k] = mean[right_child, k] + left_fraction * difference
    return result


@cython.final
cdef class PathAttributionKernel(TreeView):
    """Attributes the linear terms of the leaf that a row reaches, and optionally the splits on its path.

    feature_groups : int32 (n_features,); the group that receives each feature's contributions
    means : float64 (n_nodes, leaf_width) from compute_node_means, or None to attribute no splits
    """

    cdef const int32_t[::1] feature_groups
    cdef const double[:, ::1] means, values
    cdef double[:, :, :] out
    cdef int32_t[:, ::1] leaves
    cdef bint attributes_splits

    def __cinit__(self, forest, feature_groups, means):
        self.feature_groups, self.means, self.attributes_splits = feature_groups, means, means is not None

    def add_contributions(self, values, out, ThreadPool thread_pool):
        """Add each row's contributions to `out`. This method is not thread-safe.

        values : float64 (n_features, n_rows)
        out : float64 (n_rows, n_groups, n_outputs), updated in place
        """
        self.values, self.out = values, out
        cdef Py_ssize_t n_rows = len(out), n_tasks = (n_rows + TASK_ROWS - 1) // TASK_ROWS
        cdef double cost_ns = 30.0 * n_rows * len(self.tree_output)
        with nogil:
            thread_pool.parallel_for(run_attribution_task, <void*>self, n_tasks, cost_ns)

    def find_leaves(self, values, int32_t[:, ::1] out, ThreadPool thread_pool):
        """Write the node that each row reaches in each tree, from its root, to `out` (n_rows, n_trees)."""
        self.values, self.leaves = values, out
        cdef Py_ssize_t n_tasks = (len(out) + TASK_ROWS - 1) // TASK_ROWS
        with nogil:
            thread_pool.parallel_for(run_leaf_task, <void*>self, n_tasks, 30.0 * out.shape[0] * out.shape[1])

    cdef inline void _find_leaves(self, Py_ssize_t start) noexcept nogil:
        cdef Py_ssize_t tree, row, root, node, stop = min(start + TASK_ROWS, self.leaves.shape[0])
        for tree in range(self.tree_output.shape[0]):
            root = self.tree_offsets[tree]
            for row in range(start, stop):
                node = root
                while self.feature[node] >= 0:
                    node = self._find_child(root, node, row)
                self.leaves[row, tree] = node - root

    cdef inline Py_ssize_t _find_child(self, Py_ssize_t root, Py_ssize_t node, Py_ssize_t row) noexcept nogil:
        if node_goes_left(self, node, self.values[self.feature[node], row]):
            return node + 1
        return root + self.right[node]

    cdef inline void _attribute_path(self, Py_ssize_t tree, Py_ssize_t row) noexcept nogil:
        cdef Py_ssize_t node = self.tree_offsets[tree], first_output = self.tree_output[tree]
        cdef Py_ssize_t child, feature, group, term, k
        cdef double weight = self.tree_weight[tree], x
        while self.feature[node] >= 0:
            child = self._find_child(self.tree_offsets[tree], node, row)
            if self.attributes_splits:
                group = self.feature_groups[self.feature[node]]
                for k in range(self.means.shape[1]):
                    x = self.means[child, k] - self.means[node, k]
                    self.out[row, group, first_output + k] += weight * x
            node = child
        if not self.has_terms:
            return
        for term in range(self.term_offsets[node], self.term_offsets[node + 1]):
            feature = self.term_feature[term]
            x, group = self.values[feature, row], self.feature_groups[feature]
            x = (x if isfinite(x) else self.centre[term]) - self.feature_means[feature]
            for k in range(self.slope.shape[1]):
                self.out[row, group, first_output + k] += weight * self.slope[term, k] * x

    cdef inline void _attribute_rows(self, Py_ssize_t start) noexcept nogil:
        cdef Py_ssize_t tree, row, stop = min(start + TASK_ROWS, self.out.shape[0])
        for tree in range(self.tree_output.shape[0]):
            for row in range(start, stop):
                self._attribute_path(tree, row)


cdef void run_attribution_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    (<PathAttributionKernel>context)._attribute_rows(task * TASK_ROWS)


cdef void run_leaf_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    (<PathAttributionKernel>context)._find_leaves(task * TASK_ROWS)
