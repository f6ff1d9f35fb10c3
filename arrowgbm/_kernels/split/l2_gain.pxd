"""The fast path of split gains: int32 statistics and L2 regularization only, computed in float32."""

from libc.math cimport INFINITY, ceil
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from arrowgbm._kernels.gradients.gradient_quantizer cimport (
    BinLayout,
    get_hessian_index,
    get_statistic,
    unpack_half_word,
)
from arrowgbm._kernels.runtime.vector_math cimport clip, minimum
from arrowgbm._kernels.split.split_params cimport NodeContext, SplitConfig


cdef inline double add_score_tolerance(double score) noexcept nogil:
    """Return `score` plus a tolerance for floating-point rounding error."""
    return score + 1e-13 * abs(score)


cdef inline void add_output_gains(
    const SplitConfig* config,
    const NodeContext* parent,
    double weight,
    int output,
    const int64_t* left,
    Py_ssize_t stride,
    Py_ssize_t n,
    int32_t min_hessian,
    bint single_output,
    float* gains,
) noexcept nogil:
    """Add one output's gains to `gains`, or -inf where a child's hessian is below `min_hessian`.

    With a and b the children's fractions of H + 2 l2, the gain is (G_left b - G_right a)^2 / (a b (H + 2 l2))
    minus the cost of the second l2 term. Unlike a difference of scores, this is accurate in float32.
    """
    cdef const BinLayout* layout = &config.layout
    cdef int hessian_index = 0 if single_output else get_hessian_index(layout, output)
    cdef int gradient_index = 1 if single_output else layout.gradients + output
    cdef const int64_t* hessians = left + hessian_index // 2 * stride
    cdef const int64_t* gradients = left + gradient_index // 2 * stride
    cdef int32_t hessian = unpack_half_word(parent.totals[hessian_index // 2], hessian_index), h
    cdef int32_t gradient = unpack_half_word(parent.totals[gradient_index // 2], gradient_index), g
    cdef double l2 = config.l2 / layout.units[hessian_index], inverse = 1 / (hessian + 2 * l2)
    weight *= layout.units[gradient_index] ** 2 / layout.units[hessian_index]
    cdef float cost = weight * gradient * gradient * (add_score_tolerance(1 / (hessian + l2)) - inverse)
    cdef float inverse_f32 = inverse, l2_fraction = l2 * inverse, scale = weight * inverse, a, b, difference
    cdef float gain
    cdef Py_ssize_t i
    for i in range(n):
        h, g = unpack_half_word(hessians[i], hessian_index), unpack_half_word(gradients[i], gradient_index)
        a, b = h * inverse_f32 + l2_fraction, (hessian - h) * inverse_f32 + l2_fraction
        difference = g * b - (gradient - g) * a
        gain = difference * difference / (a * b) * scale - cost
        gain = gain if min(h, hessian - h) >= min_hessian else <float>-INFINITY
        gains[i] = gain if single_output else gains[i] + gain


cdef inline void apply_min_hessian(
    const SplitConfig* config,
    const NodeContext* parent,
    const int64_t* left,
    Py_ssize_t stride,
    Py_ssize_t n,
    float* gains,
) noexcept nogil:
    """Zero the gains where a child's hessian, summed over the outputs, is below `config.min_hessian`."""
    cdef const BinLayout* layout = &config.layout
    cdef double[16] sums
    cdef double unit, total_hessian = 0, min_hessian = config.min_hessian * (1 - 1e-9)
    cdef Py_ssize_t group, i
    cdef int k
    for k in range(layout.n_hessians):
        total_hessian += get_statistic(layout, parent.totals, k) * layout.units[k]
    for group in range(n // 16):
        for i in range(16):
            sums[i] = 0
        for k in range(layout.n_hessians):
            unit = layout.units[k]
            for i in range(16):
                sums[i] += unpack_half_word(left[k // 2 * stride + 16 * group + i], k) * unit
        for i in range(16):
            gains[16 * group + i] = (
                gains[16 * group + i] if minimum(sums[i], total_hessian - sums[i]) >= min_hessian else 0
            )


cdef inline void compute_l2_gains(
    const SplitConfig* config,
    const NodeContext* parent,
    int feature,
    const int64_t* left,
    Py_ssize_t stride,
    Py_ssize_t n,
    float* gains,
) noexcept nogil:
    """Write the L2 gains of `n` candidates to `gains`. The arguments are those of `evaluate_splits`."""
    cdef const BinLayout* layout = &config.layout
    cdef double weight = config.gain_scale * config.feature_weights[feature]
    cdef int32_t min_hessian = <int32_t>clip(ceil(config.min_hessian / layout.units[0] * (1 - 1e-9)), 1, 2e9)
    cdef int32_t min_rows = <int32_t>minimum(config.min_rows / layout.count_unit + 0.5, 2e9), count, rows
    cdef const int64_t* counts
    cdef Py_ssize_t i
    cdef int output, statistic = layout.count
    if layout.n_hessians > 1:
        min_hessian = 1
    if statistic == 0:
        min_hessian = max(min_hessian, min_rows)
    if layout.n_outputs == 1:
        add_output_gains(config, parent, weight, 0, left, stride, n, min_hessian, True, gains)
    else:
        memset(gains, 0, n * sizeof(float))
        for output in range(layout.n_outputs):
            add_output_gains(
                config, parent, weight, output, left, stride, n, 1 if output else min_hessian, False, gains
            )
    if layout.n_hessians > 1 and config.min_hessian:
        apply_min_hessian(config, parent, left, stride, n, gains)
    if statistic > 0:
        counts = left + statistic // 2 * stride
        count = unpack_half_word(parent.totals[statistic // 2], statistic)
        for i in range(n):
            rows = unpack_half_word(counts[i], statistic)
            gains[i] = gains[i] if min(rows, count - rows) >= min_rows else 0
