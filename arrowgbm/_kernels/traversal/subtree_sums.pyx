"""Bottom-up sums over trees in preorder."""

from libc.stdint cimport int32_t


def fill_subtree_sums(double[::1] values, const int32_t[::1] right):
    """Set each split's entry of `values` to the sum of its children's entries.

    values : float64 (n_nodes,), updated in place
    right : int32 (n_nodes,); the valid result of `compute_right_children` plus the index of each node's root
        at splits, and 0 at leaves
    """
    cdef Py_ssize_t node
    for node in reversed(range(right.shape[0])):
        if right[node]:
            values[node] = values[node + 1] + values[right[node]]
