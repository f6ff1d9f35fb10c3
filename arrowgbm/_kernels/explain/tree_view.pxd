from libc.math cimport isnan
from libc.stdint cimport int32_t, int64_t, uint8_t


cdef class TreeView:
    cdef const int64_t[::1] tree_offsets, code_offsets, term_offsets
    cdef const int32_t[::1] tree_output, feature, right, codes, term_feature
    cdef const double[::1] tree_weight, threshold, centre, feature_means
    cdef const uint8_t[::1] missing_left
    cdef const double[:, ::1] leaf_value, slope
    cdef bint has_terms  # whether the leaves are linear; if not, the arrays of their terms are unset


cdef inline double compute_left_fraction(double left_cover, double right_cover) noexcept nogil:
    """Return the probability that a row goes left when the split feature is marginalized out."""
    return left_cover / (left_cover + right_cover) if left_cover + right_cover > 0 else 0.5


cdef inline bint node_goes_left(TreeView trees, Py_ssize_t node, double x) noexcept nogil:
    """Evaluate a split. A categorical one sends left its codes, which ascend."""
    cdef Py_ssize_t first = trees.code_offsets[node], n_codes = trees.code_offsets[node + 1] - first
    if isnan(x):
        return trees.missing_left[node] != 0
    if n_codes == 0:
        return x <= trees.threshold[node]
    while n_codes > 1:
        first += n_codes // 2 if trees.codes[first + n_codes // 2] <= x else 0
        n_codes -= n_codes // 2
    return trees.codes[first] == x
