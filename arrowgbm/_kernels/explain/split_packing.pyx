"""Packs the splits of `TreeArrays` with the properties of their paths that tree_shap.pyx needs."""

from arrowgbm._kernels.explain.tree_view cimport compute_left_fraction

import numpy as np

cdef enum:
    MAX_LISTED_CODES = 12  # with more codes, a bitset lookup is faster than comparisons
    MAX_BITS_PER_CODE = 256  # keeps the size of the bitsets proportional to the model's


cdef void pack_splits(
    forest, const int32_t[::1] feature_groups, Split* split, int32_t[::1] tree_depth,
    int32_t[::1] max_path_groups,
):
    """Write the splits in preorder, and each tree's depth and maximum number of groups on a path."""
    cdef const int64_t[::1] offsets = forest.tree_offsets
    cdef const int32_t[::1] feature = forest.feature, right = forest.right
    cdef const double[::1] threshold = forest.threshold, cover = forest.cover
    cdef const uint8_t[::1] missing_left = forest.missing_left.view(np.uint8)
    cdef Py_ssize_t max_nodes = np.diff(forest.tree_offsets).max(initial=1), tree, node, depth, ancestor
    cdef int32_t[::1] slots = np.zeros(max_nodes, np.int32), path_groups = np.zeros(max_nodes, np.int32)
    cdef uintptr_t[::1] path_buffer = np.zeros(max_nodes, np.uintp)
    cdef Split** path = <Split**>&path_buffer[0]
    cdef double fraction
    for tree in range(len(tree_depth)):
        for node in range(offsets[tree], offsets[tree + 1]):
            if feature[node] < 0:
                continue
            split.node, split.slot = node, slots[node - offsets[tree]]
            split.right = offsets[tree] + right[node] - node
            split.left_is_leaf, split.right_is_leaf = feature[node + 1] < 0, feature[node + split.right] < 0
            split.feature, split.group = feature[node], feature_groups[feature[node]]
            split.threshold, split.missing_left = threshold[node], missing_left[node]
            split.left_cover_fraction = compute_left_fraction(cover[node + 1], cover[node + split.right])
            depth = split.slot >> 1
            slots[node + 1 - offsets[tree]], slots[right[node]] = 2 * depth + 2, 2 * depth + 3
            path[depth] = split
            ancestor = depth - 1
            while ancestor >= 0 and path[ancestor].group != split.group:
                ancestor -= 1
            split.previous_slot, split.previous_fraction = 0, 1
            if ancestor >= 0:
                split.previous_slot = path[ancestor + 1].slot
                fraction = path[ancestor].left_cover_fraction
                split.previous_fraction = path[ancestor].previous_fraction * (
                    1 - fraction if split.previous_slot & 1 else fraction
                )
            path_groups[depth] = (path_groups[depth - 1] if depth else 0) + (ancestor < 0)
            tree_depth[tree] = max(tree_depth[tree], depth + 1)
            max_path_groups[tree] = max(max_path_groups[tree], path_groups[depth])
            split += 1


cdef object attach_categories(forest, Split* splits):
    """Set `codes` or `bitset` in each categorical split, and return the array that owns the bitsets."""
    if len(forest.category_codes) == 0:
        return None
    nodes = np.flatnonzero(forest.feature >= 0)
    starts, stops = forest.category_offsets[nodes], forest.category_offsets[nodes + 1]
    ends = forest.category_codes[stops - 1].astype(np.int64) + 1
    uses_bitset = (stops - starts > MAX_LISTED_CODES) & (ends <= MAX_BITS_PER_CODE * (stops - starts))
    cdef const int64_t[::1] start = starts, stop = stops, n_bytes = np.where(uses_bitset, ends // 8 + 1, 0)
    cdef const int32_t[::1] codes = forest.category_codes
    result = np.zeros(np.sum(n_bytes), np.uint8)
    cdef uint8_t* bitset = <uint8_t*>get_address(result)
    cdef Py_ssize_t index, position
    for index in np.flatnonzero(stops > starts):
        splits[index].codes, splits[index].n_codes = &codes[start[index]], stop[index] - start[index]
        if n_bytes[index]:
            for position in range(start[index], stop[index]):
                bitset[codes[position] >> 3] |= 1 << (codes[position] & 7)
            splits[index].bitset, splits[index].n_codes = bitset, codes[stop[index] - 1] + 1
            bitset += n_bytes[index]
    return result
