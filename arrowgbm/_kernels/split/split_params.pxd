from libc.stdint cimport int8_t, int64_t, uint8_t, uint32_t, uint64_t

from arrowgbm._kernels.gradients.gradient_quantizer cimport BinLayout, GradientQuantizer
from arrowgbm._kernels.runtime.memory cimport Buffer

cdef struct SplitConfig:
    BinLayout layout
    double l1
    double l2
    double min_hessian
    double min_rows
    double min_gain
    double dro_radius
    double factor_penalty
    double morph_blend
    double morph_damping
    const double* morph_mean
    const double* morph_deviation
    bint balance_penalty
    bint random_thresholds
    const double* feature_weights
    const int8_t* directions
    const uint8_t* categorical
    bint monotone
    # Set for each tree
    bint is_l2_only
    bint has_l2_bound  # the L2 gain plus `l2_score_excess` is an upper bound on the gain
    double gain_scale  # keeps gains in the range of float32 for any target scale
    double gain_floor
    const double* mean_hessians  # per output, in quantized units

# The node whose best split is being searched for.
cdef struct NodeContext:
    const int64_t* totals
    const double* bounds  # (n_outputs, 2): the value bounds under monotone constraints, or NULL
    const uint8_t* feature_mask
    uint64_t key
    Py_ssize_t n_rows
    const uint32_t* row_indices  # NULL if the histogram was not accumulated from local rows
    const int64_t* packed_rows  # (n_rows, words_per_bin) of the whole dataset
    double score
    double l2_score_excess  # the L2-only score minus `score`
    double rows
    double* morph_terms  # each output's information weight, then the node's information


cdef class SplitParams:
    cdef SplitConfig config
    cdef object arrays, morph_arrays
    cdef Buffer mean_hessians

    cdef int bind_quantizer(self, GradientQuantizer quantizer, const int64_t* totals) except -1 nogil
