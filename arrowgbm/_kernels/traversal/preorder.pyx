"""Reconstructs the structure of trees from their nodes in preorder."""

from libc.stdint cimport int32_t, int64_t

import numpy as np


def compute_right_children(const int32_t[::1] feature, const int64_t[::1] tree_offsets, Py_ssize_t max_depth):
    """Return the index of each split's right child within its tree, as int32 (n_nodes,); 0 for a leaf.

    Raise ValueError unless each range of `tree_offsets` is one full binary tree of at most `max_depth`.
    """
    right_children = np.zeros(feature.shape[0], np.int32)
    cdef int32_t[::1] right = right_children
    cdef int64_t[:, ::1] stack = np.empty((max_depth, 2), np.int64)  # (split, depth of its children)
    cdef Py_ssize_t tree, node, root, end = 0, stack_size, depth
    for tree in range(tree_offsets.shape[0] - 1):
        root = tree_offsets[tree]
        if not end == root < tree_offsets[tree + 1] <= feature.shape[0]:
            raise ValueError(
                f"tree {tree} has no nodes or invalid tree_offsets [{root}, {tree_offsets[tree + 1]}); "
                f"expected a non-empty range from {end} to at most {feature.shape[0]}"
            )
        end, stack_size, depth = tree_offsets[tree + 1], 0, 0
        for node in range(root, end):
            if feature[node] >= 0:
                if depth == max_depth:
                    raise ValueError(f"tree {tree} is deeper than the limit of {max_depth:,}")
                depth += 1
                stack[stack_size, 0], stack[stack_size, 1] = node, depth
                stack_size += 1
            elif stack_size == 0:
                break
            else:
                stack_size -= 1
                right[stack[stack_size, 0]], depth = node + 1 - root, stack[stack_size, 1]
        else:
            node = end
        if node != end - 1:
            raise ValueError(f"the nodes [{root}, {end}) of tree {tree} do not form a tree")
    return right_children
