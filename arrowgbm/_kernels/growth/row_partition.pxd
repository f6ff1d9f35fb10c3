from libc.stdint cimport uint8_t, uint32_t, uint64_t

from arrowgbm._kernels.binning.binned_matrix cimport BinnedNode

# A split and the bin column that it tests.
cdef struct SplitCondition:
    const BinnedNode* split
    const uint8_t* categories  # bitset of the left categories; NULL for a numeric split
    const void* column
    bint wide
    Py_ssize_t n_rows

cdef struct ChildCounts:
    Py_ssize_t left
    Py_ssize_t right

cdef ChildCounts partition_bitset(
    const SplitCondition* condition,
    uint64_t* row_bitset,
    uint64_t* right_bitset,
    Py_ssize_t first_word,
    Py_ssize_t end_word,
) noexcept nogil
cdef ChildCounts partition_indices(
    const SplitCondition* condition, uint32_t* rows, Py_ssize_t n, uint32_t* scratch
) noexcept nogil
