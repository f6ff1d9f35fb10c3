from libc.stdint cimport int32_t, int64_t, uint8_t, uintptr_t

# Per-node arrays are indexed by slot: 2 * depth for the root or a left child, plus 1 for a right child.
cdef struct Split:
    double threshold
    double left_cover_fraction
    double previous_fraction  # z in the docstring of tree_shap.pyx
    int64_t node
    const int32_t* codes  # the category codes that go left
    const uint8_t* bitset  # if not NULL, replaces `codes`; bit `n_codes` is clear
    int32_t n_codes
    int32_t right  # offset from this node to its right child
    int32_t feature
    int32_t group
    int32_t slot
    int32_t previous_slot  # the on-path child of the group's previous split, or the root
    uint8_t missing_left
    uint8_t left_is_leaf
    uint8_t right_is_leaf


cdef inline const void* get_address(array):
    return <const void*><uintptr_t>array.ctypes.data


cdef void pack_splits(
    forest, const int32_t[::1] feature_groups, Split* split, int32_t[::1] tree_depth,
    int32_t[::1] max_path_groups,
)
cdef object attach_categories(forest, Split* splits)
