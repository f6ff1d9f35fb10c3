from libc.stdint cimport int64_t

from arrowgbm._kernels.gradients.gradient_quantizer cimport BinLayout
from arrowgbm._kernels.split.split_params cimport NodeContext, SplitConfig


cdef Py_ssize_t get_workspace_size(const BinLayout* layout) noexcept nogil
cdef void solve_node_values(
    const SplitConfig* config, const int64_t* words, const double* bounds, double* workspace, double* values
) noexcept nogil
cdef void compute_parent_score(
    const SplitConfig* config, NodeContext* parent, double* workspace
) noexcept nogil
cdef float evaluate_splits(
    const SplitConfig* config,
    const NodeContext* parent,
    int feature,
    const int64_t* left,
    Py_ssize_t stride,
    Py_ssize_t n,
    double* workspace,
    float* gains,
    float gain_to_exceed,
    bint needs_only_max,
) noexcept nogil
