from libc.stdint cimport int64_t, uint32_t

from arrowgbm._kernels.histogram.block_layout cimport FeatureBlock

# `rows` holds `n` row indices and one more valid index, which the loops read ahead. `packed_rows` has shape
# (n_rows, words_per_bin) and covers the whole dataset.
cdef struct RowSubset:
    const uint32_t* rows
    Py_ssize_t n
    const int64_t* packed_rows
    Py_ssize_t words_per_bin

cdef void accumulate_histogram(
    int64_t* histogram, const FeatureBlock* block, const RowSubset* subset
) noexcept nogil
cdef void clear_histogram(
    int64_t* histogram, const FeatureBlock* block, Py_ssize_t words_per_bin
) noexcept nogil
cdef void clear_touched_bins(
    int64_t* histogram, const FeatureBlock* block, const RowSubset* subset
) noexcept nogil
cdef void subtract_sparse_rows(
    int64_t* histogram, const FeatureBlock* block, const RowSubset* subset
) noexcept nogil
cdef void combine_histograms(
    int64_t* histogram,
    const int64_t* other,
    const FeatureBlock* block,
    Py_ssize_t words_per_bin,
    bint subtract,
) noexcept nogil
cdef void marginalize_histogram(
    const int64_t* joint,
    Py_ssize_t bin_count,
    Py_ssize_t n_other_bins,
    Py_ssize_t words_per_bin,
    int64_t* first_marginal,
    int64_t* other_marginal,
) noexcept nogil
