from arrowgbm._kernels.gradients.gradient_quantizer cimport BinLayout
from arrowgbm._kernels.split.split_params cimport SplitConfig

cdef enum:
    SOLVER_BATCH = 64  # the column count of `sums` and `values`

cdef void solve_newton_step(
    const SplitConfig* config,
    const BinLayout* layout,
    double* sums,
    Py_ssize_t n,
    const double* bounds,
    double* values,
    double* scores,
) noexcept nogil
