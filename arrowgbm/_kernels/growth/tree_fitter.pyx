"""Fits one tree without the GIL: grows it, assigns the rows to leaves, and computes the Newton steps."""

from libc.stdlib cimport free

from arrowgbm._kernels.binning.binned_matrix cimport BinnedNode
from arrowgbm._kernels.growth.grown_tree cimport copy_to_array, count_leaves
from arrowgbm._kernels.runtime.memory cimport reserve
from arrowgbm._kernels.runtime.vector_math cimport clip
from arrowgbm._kernels.split.newton_solver cimport SOLVER_BATCH, solve_newton_step

import numpy as np

from arrowgbm._kernels.binning.binned_matrix import NODE_DTYPE


cdef tuple export_tree(const GrownTree* tree):
    """Return copies of the nodes, category bitsets, gains, covers and leaf values."""
    return (
        copy_to_array(np.empty(tree.n_nodes, NODE_DTYPE), tree.nodes),
        copy_to_array(np.empty((tree.n_sets, tree.set_bytes), np.uint8), tree.category_sets),
        copy_to_array(np.empty(tree.n_nodes), tree.gains),
        copy_to_array(np.empty(tree.n_nodes), tree.covers),
        copy_to_array(np.empty((count_leaves(tree), tree.n_outputs)), tree.values),
    )


cdef class TreeFitter:
    """Fits trees with `grower`. After each, the leaves of `assigner` are those of the training rows.

    active: uint8 (n_features,), the features that the next tree may use. The caller may change it in place.
    never_missing: uint8 (n_features,). At their numeric splits, missing values follow the larger cover.
    smoothing: each node's value is shrunk toward its parent's, which has the weight of this many rows.
    """

    def __cinit__(
        self,
        TreeGrower grower not None,
        LeafAssigner assigner not None,
        const uint8_t[::1] active,
        const uint8_t[::1] never_missing,
        double smoothing,
    ):
        self.grower, self.assigner = grower, assigner
        self.active, self.never_missing, self.smoothing = active, never_missing, smoothing

    def __dealloc__(self):
        free(self.tree.memory.data)
        free(self.node_sums.data)
        free(self.scratch.data)

    def fit(self, GradientQuantizer quantizer not None, uint64_t seed, double max_step):
        """Return the arrays of a `Tree`."""
        with nogil:
            self.fit_tree(quantizer, seed, max_step, &self.tree)
        return export_tree(&self.tree)

    def get_node_sums(self, GradientQuantizer quantizer not None):
        """Return the float64 (n_nodes, n_statistics) sums of the last `fit`, which used `quantizer`."""
        return copy_to_array(np.empty((self.tree.n_nodes, quantizer.args.n_statistics)), self.node_sums.data)

    cdef int fit_tree(
        self, GradientQuantizer quantizer, uint64_t seed, double max_step, GrownTree* tree
    ) except -1 nogil:
        self.grower.grow(quantizer, &self.active[0], seed, tree)
        assign_grown_tree(self.assigner, tree)
        self._sum_by_node(quantizer, tree)
        return self._compute_values(&quantizer.exact_layout, max_step, tree)

    cdef int _sum_by_node(self, GradientQuantizer quantizer, GrownTree* tree) except -1 nogil:
        """Fill `node_sums` and the covers, and direct the missing values that training never saw."""
        cdef Py_ssize_t index, k, leaf = count_leaves(tree), width = quantizer.args.n_statistics
        cdef double* leaf_sums = <double*>reserve(&self.scratch, leaf * width * sizeof(double))
        cdef double* sums = <double*>reserve(&self.node_sums, tree.n_nodes * width * sizeof(double))
        cdef BinnedNode* node
        quantizer.compute_leaf_sums(self.assigner.job.leaves, leaf, leaf_sums)
        for index in range(tree.n_nodes - 1, -1, -1):
            node = &tree.nodes[index]
            if node.feature < 0:
                leaf -= 1
                for k in range(width):
                    sums[index * width + k] = leaf_sums[leaf * width + k]
            else:
                for k in range(width):
                    sums[index * width + k] = sums[(index + 1) * width + k] + sums[node.right * width + k]
                if node.category_set < 0 and self.never_missing[node.feature]:
                    node.missing_left = tree.covers[index + 1] >= tree.covers[node.right]
            tree.covers[index] = sums[index * width + width - 1]
        return 0

    cdef int _compute_values(self, const BinLayout* layout, double max_step, GrownTree* tree) except -1 nogil:
        cdef Py_ssize_t n, i, k, node, child, leaf = 0, first = 0
        cdef Py_ssize_t n_outputs = layout.n_outputs, width = layout.n_statistics
        cdef const double* sums = <const double*>self.node_sums.data
        cdef Py_ssize_t size = (width + n_outputs + 1) * SOLVER_BATCH + tree.n_nodes * n_outputs
        cdef double* batch_sums = <double*>reserve(&self.scratch, size * sizeof(double))
        cdef double* solved = batch_sums + width * SOLVER_BATCH
        cdef double* gains = solved + n_outputs * SOLVER_BATCH
        cdef double* values = gains + SOLVER_BATCH
        cdef double step, parent_weight
        while first < tree.n_nodes:
            n = min(<Py_ssize_t>SOLVER_BATCH, tree.n_nodes - first)
            for i in range(n):
                for k in range(width):
                    batch_sums[k * SOLVER_BATCH + i] = sums[(first + i) * width + k]
            solve_newton_step(self.grower.state.config, layout, batch_sums, n, NULL, solved, gains)
            for i in range(n):
                for k in range(n_outputs):
                    step = solved[k * SOLVER_BATCH + i]
                    values[(first + i) * n_outputs + k] = clip(step, -max_step, max_step)
            first += n
        for node in range(tree.n_nodes):
            if tree.nodes[node].feature < 0:
                for k in range(n_outputs):
                    tree.values[leaf * n_outputs + k] = values[node * n_outputs + k]
                leaf += 1
            elif self.smoothing:
                for i in range(2):
                    child = tree.nodes[node].right if i else node + 1
                    parent_weight = self.smoothing / (self.smoothing + sums[child * width + layout.count])
                    for k in range(n_outputs):
                        values[child * n_outputs + k] += (
                            parent_weight * (values[node * n_outputs + k] - values[child * n_outputs + k])
                        )
        return 0
