cimport cython
from libc.stdint cimport uint8_t, uint64_t

from arrowgbm._kernels.gradients.gradient_quantizer cimport BinLayout, GradientQuantizer
from arrowgbm._kernels.growth.grown_tree cimport GrownTree
from arrowgbm._kernels.growth.tree_grower cimport TreeGrower
from arrowgbm._kernels.runtime.memory cimport Buffer
from arrowgbm._kernels.traversal.leaf_assignment cimport LeafAssigner


@cython.final
cdef class TreeFitter:
    cdef TreeGrower grower
    cdef LeafAssigner assigner
    cdef const uint8_t[::1] active, never_missing
    cdef double smoothing
    cdef GrownTree tree
    cdef Buffer node_sums, scratch

    cdef int fit_tree(
        self, GradientQuantizer quantizer, uint64_t seed, double max_step, GrownTree* tree
    ) except -1 nogil
    cdef int _sum_by_node(self, GradientQuantizer quantizer, GrownTree* tree) except -1 nogil
    cdef int _compute_values(self, const BinLayout* layout, double max_step, GrownTree* tree) except -1 nogil


cdef tuple export_tree(const GrownTree* tree)


cdef inline int assign_grown_tree(LeafAssigner assigner, const GrownTree* tree) except -1 nogil:
    cdef Py_ssize_t set_bytes = tree.set_bytes if tree.n_sets else 0
    return assigner.assign_tree(tree.nodes, tree.n_nodes, tree.category_sets, set_bytes)
