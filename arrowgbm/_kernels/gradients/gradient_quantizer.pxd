from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

from arrowgbm._kernels.runtime.memory cimport Buffer
from arrowgbm._kernels.runtime.thread_pool cimport ThreadPool

cdef struct Statistic:
    const float* values  # NULL if every value is 1
    bint squared
    bint scaled  # multiplied by the row's multiplier; otherwise only masked by it
    bint positive  # quantized to at least 1, so that only an empty bin sums to 0
    double histogram_scale
    double exact_scale

# The indices of the statistics in a histogram bin. Hessians start at 0; an absent statistic has index -1.
# histogram/block_layout.pxd has a diagram.
cdef struct BinLayout:
    int n_outputs
    int n_hessians
    int n_factors
    int gradients
    int squares
    int factors
    int count
    int n_statistics
    int words_per_bin  # each int64 word holds two statistics, or one if `wide`
    bint wide
    double count_unit
    const double* units  # per statistic, the real value of the integer 1

cdef struct Moments:
    double sum
    double squares
    double abs_sum
    double exponent_sum
    double n_nonzero
    double max_abs

cdef struct QuantizerArgs:
    Statistic* statistics
    int n_statistics
    BinLayout layout
    Py_ssize_t n_rows
    const float* multiplier
    Moments* moments
    int64_t* packed_rows
    uint64_t* row_bitset
    uint32_t* rows
    int64_t* chunk_offsets
    const uint32_t* leaves
    Py_ssize_t n_leaves
    Py_ssize_t n_tasks
    Py_ssize_t copy_stride
    Py_ssize_t thread_stride
    int64_t* sums


cdef class GradientQuantizer:
    cdef QuantizerArgs args
    cdef BinLayout exact_layout
    cdef readonly Py_ssize_t n_active, n_local_rows
    cdef Buffer moments, chunk_offsets, sums
    cdef Moments* total_moments
    cdef double* units
    cdef bint distributed, count_rows, assume_no_outliers
    cdef object input_arrays, communicator
    cdef ThreadPool thread_pool

    cdef int bind_derivatives(self, const float* gradients, const float* hessians) except -1 nogil
    cdef int pack(
        self, int64_t* packed_rows, uint64_t* row_bitset, uint32_t* rows, int64_t* totals
    ) except -1 nogil
    cdef int compute_leaf_sums(
        self, const uint32_t* leaves, Py_ssize_t n_leaves, double* out
    ) except -1 nogil
    cdef void copy_gradient_moments(self, double* out) noexcept nogil
    cdef int _compute_moments(self) except -1 nogil
    cdef int _allgather_moments(self) except -1
    cdef int _allreduce_sums(self, int64_t* values, Py_ssize_t n) except -1
    cdef int _choose_scales(self) except -1 nogil


cdef inline int32_t unpack_half_word(int64_t word, int statistic) noexcept nogil:
    """Return one int32 of `word`. An odd `statistic` is the high half, corrected for the low half's borrow.
    """
    return <int32_t>((<uint64_t>word + 0x80000000ULL * (statistic & 1)) >> (32 * (statistic & 1)))


cdef inline int64_t get_statistic(
    const BinLayout* layout, const int64_t* words, int statistic
) noexcept nogil:
    if layout.wide:
        return words[statistic]
    return unpack_half_word(words[statistic // 2], statistic)


cdef inline int get_hessian_index(const BinLayout* layout, int output) noexcept nogil:
    """Return the statistic index of the diagonal hessian entry of `output`."""
    if layout.n_hessians > layout.n_outputs:
        return output * (output + 3) // 2
    return output if layout.n_hessians > 1 else 0
