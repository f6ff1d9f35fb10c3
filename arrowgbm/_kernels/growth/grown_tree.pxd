"""A training tree in native memory, which kernels create and apply without the GIL."""

from cpython.buffer cimport PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport uint8_t
from libc.string cimport memcpy

from arrowgbm._kernels.binning.binned_matrix cimport BinnedNode
from arrowgbm._kernels.runtime.memory cimport Buffer, allocate_from_arena, reserve

# The fields of `arrowgbm.tree.tree.Tree`. Its owner frees `memory.data`.
cdef struct GrownTree:
    Py_ssize_t n_nodes
    Py_ssize_t n_sets
    Py_ssize_t set_bytes
    Py_ssize_t n_outputs
    BinnedNode* nodes  # in preorder
    uint8_t* category_sets  # (n_sets, set_bytes)
    double* gains  # per node
    double* covers  # per node
    double* values  # (n_leaves, n_outputs)
    Buffer memory


cdef inline Py_ssize_t count_leaves(const GrownTree* tree) noexcept nogil:
    return (tree.n_nodes + 1) // 2


cdef inline Py_ssize_t lay_out_tree(GrownTree* tree, void* arena) noexcept nogil:
    cdef Py_ssize_t size = 0
    tree.nodes = <BinnedNode*>allocate_from_arena(arena, &size, tree.n_nodes * sizeof(BinnedNode))
    tree.category_sets = <uint8_t*>allocate_from_arena(arena, &size, tree.n_sets * tree.set_bytes)
    tree.gains = <double*>allocate_from_arena(arena, &size, 8 * tree.n_nodes)
    tree.covers = <double*>allocate_from_arena(arena, &size, 8 * tree.n_nodes)
    tree.values = <double*>allocate_from_arena(arena, &size, 8 * count_leaves(tree) * tree.n_outputs)
    return size


cdef inline int allocate_tree(GrownTree* tree) except -1 nogil:
    """Allocate the arrays for the tree's sizes, reusing its memory."""
    lay_out_tree(tree, reserve(&tree.memory, lay_out_tree(tree, NULL)))
    return 0


cdef inline object copy_to_array(array, const void* source):
    """Fill the contiguous `array` from `source`, and return it."""
    cdef Py_buffer buffer
    PyObject_GetBuffer(array, &buffer, PyBUF_WRITABLE)
    memcpy(buffer.buf, source, buffer.len)
    PyBuffer_Release(&buffer)
    return array
