"""Vectorized split gains for any `SplitConfig`."""

from libc.math cimport fabs
from libc.stdint cimport int32_t
from libc.string cimport memset

from arrowgbm._kernels.gradients.gradient_quantizer cimport get_hessian_index, get_statistic, unpack_half_word
from arrowgbm._kernels.runtime.vector_math cimport int64_to_double, log, maximum, minimum
from arrowgbm._kernels.split.l2_gain cimport add_score_tolerance, compute_l2_gains
from arrowgbm._kernels.split.newton_solver cimport SOLVER_BATCH, solve_newton_step


cdef inline Py_ssize_t get_child_table_size(const BinLayout* layout) noexcept nogil:
    """Return the size of a child's table, which has `SOLVER_BATCH` columns.

    Its rows are the statistics, the values, then the score, row count, hessian and information.
    """
    return (layout.n_statistics + layout.n_outputs + 4) * SOLVER_BATCH


cdef Py_ssize_t get_workspace_size(const BinLayout* layout) noexcept nogil:
    return 2 * get_child_table_size(layout)


cdef void dequantize_sums(
    const BinLayout* layout,
    const int64_t* words,
    Py_ssize_t stride,
    Py_ssize_t n,
    const int64_t* totals,
    double* sums,
) noexcept nogil:
    """Convert `words` (words_per_bin, stride) to float64 `sums`; if `totals` is given, `totals - words`."""
    cdef const int64_t* source
    cdef double* out
    cdef double unit, total_sum
    cdef Py_ssize_t i
    cdef int statistic
    for statistic in range(layout.n_statistics):
        source = words + (statistic if layout.wide else statistic // 2) * stride
        out = sums + statistic * SOLVER_BATCH
        unit = layout.units[statistic] if totals == NULL else -layout.units[statistic]
        total_sum = 0 if totals == NULL else get_statistic(layout, totals, statistic)
        if layout.wide:
            for i in range(n):
                out[i] = (int64_to_double(source[i]) - total_sum) * unit
        else:
            for i in range(n):
                out[i] = (unpack_half_word(source[i], statistic) - total_sum) * unit


cdef void compute_child_scores(
    const SplitConfig* config, const NodeContext* parent, double* table, Py_ssize_t n
) noexcept nogil:
    """Compute the remaining rows of a child's `table` from its dequantized statistics."""
    cdef const BinLayout* layout = &config.layout
    cdef double* values = table + layout.n_statistics * SOLVER_BATCH
    cdef double* scores = values + layout.n_outputs * SOLVER_BATCH
    cdef double* rows = scores + SOLVER_BATCH
    cdef double* hessians = rows + SOLVER_BATCH
    cdef double* information = hessians + SOLVER_BATCH
    cdef const double* source
    cdef double z, weight, mean, deviation, count_scale
    cdef Py_ssize_t i, k
    for i in range(n):
        rows[i] = 1 if table[i] > 0 else 0
        hessians[i] = information[i] = 0
    if layout.count >= 0:
        source = table + layout.count * SOLVER_BATCH
        count_scale = layout.count_unit / layout.units[layout.count]
        for i in range(n):
            rows[i] = source[i] * count_scale
    if config.min_hessian:
        for k in range(min(layout.n_outputs, layout.n_hessians)):
            source = table + get_hessian_index(layout, k) * SOLVER_BATCH
            for i in range(n):
                hessians[i] += source[i]
    solve_newton_step(config, layout, table, n, parent.bounds, values, scores)
    if config.morph_blend:
        for k in range(layout.n_outputs):
            source, weight = table + (layout.gradients + k) * SOLVER_BATCH, parent.morph_terms[k]
            mean, deviation = config.morph_mean[k], maximum(config.morph_deviation[k], 1e-150)
            for i in range(n):
                z = fabs(source[i] / maximum(rows[i], 1) - mean) * (1 / deviation)
                information[i] += weight * rows[i] * z * log(1 + z)


cdef void solve_node_values(
    const SplitConfig* config, const int64_t* words, const double* bounds, double* workspace, double* values
) noexcept nogil:
    cdef double* solved = workspace + config.layout.n_statistics * SOLVER_BATCH
    cdef Py_ssize_t k
    dequantize_sums(&config.layout, words, 1, 1, NULL, workspace)
    solve_newton_step(
        config, &config.layout, workspace, 1, bounds, solved, solved + config.layout.n_outputs * SOLVER_BATCH
    )
    for k in range(config.layout.n_outputs):
        values[k] = solved[k * SOLVER_BATCH]


cdef void compute_parent_score(
    const SplitConfig* config, NodeContext* parent, double* workspace
) noexcept nogil:
    """Set the score of `parent`, the baseline of every candidate's gain."""
    cdef const BinLayout* layout = &config.layout
    cdef const double* results = workspace + (layout.n_statistics + layout.n_outputs) * SOLVER_BATCH
    cdef Py_ssize_t k
    if config.is_l2_only:
        return
    dequantize_sums(layout, parent.totals, 1, 1, NULL, workspace)
    if layout.count >= 0:
        parent.rows = get_statistic(layout, parent.totals, layout.count) * layout.count_unit
    if config.morph_blend:
        for k in range(layout.n_outputs):
            parent.morph_terms[k] = parent.rows * config.morph_deviation[k] ** 2 / (
                (workspace[get_hessian_index(layout, k) * SOLVER_BATCH] + config.l2) * config.morph_damping
            )
    parent.l2_score_excess = 0
    if config.has_l2_bound:
        for k in range(layout.n_outputs):
            parent.l2_score_excess += workspace[(layout.gradients + k) * SOLVER_BATCH] ** 2 / (
                workspace[get_hessian_index(layout, k) * SOLVER_BATCH] + config.l2
            )
    compute_child_scores(config, parent, workspace, 1)
    parent.l2_score_excess = parent.l2_score_excess * (1 + 1e-5) - results[0]  # allows for float32 rounding
    parent.score, parent.morph_terms[layout.n_outputs] = results[0], results[3 * SOLVER_BATCH]


cdef void compute_batch_gains(
    const SplitConfig* config,
    const NodeContext* parent,
    int feature,
    double* left,
    Py_ssize_t n,
    float* gains,
) noexcept nogil:
    cdef const BinLayout* layout = &config.layout
    cdef double* right = left + get_child_table_size(layout)
    cdef Py_ssize_t values = layout.n_statistics * SOLVER_BATCH
    cdef Py_ssize_t scores = values + layout.n_outputs * SOLVER_BATCH
    cdef Py_ssize_t rows = scores + SOLVER_BATCH, hessians = rows + SOLVER_BATCH
    cdef Py_ssize_t information = hessians + SOLVER_BATCH
    cdef Py_ssize_t i, k, factor, value, exposure
    cdef double[SOLVER_BATCH] gain
    cdef double term, blend = config.morph_blend, parent_information = parent.morph_terms[layout.n_outputs]
    cdef double score = add_score_tolerance(parent.score), weight = config.feature_weights[feature]
    cdef double direction = config.directions[feature], scale = config.gain_scale
    cdef double min_rows = config.min_rows - 0.5, min_hessian = config.min_hessian * (1 - 1e-9)
    compute_child_scores(config, parent, left, n)
    compute_child_scores(config, parent, right, n)
    for i in range(n):
        gain[i] = (left[scores + i] + right[scores + i] - score) * weight
    if blend:
        for i in range(n):
            term = left[information + i] + right[information + i] - parent_information
            gain[i] = (1 - blend) * gain[i] + blend * weight * term
    if config.balance_penalty:
        for i in range(n):
            gain[i] *= minimum(0.5 + 5 * minimum(left[rows + i], right[rows + i]) / parent.rows, 1)
    for k in range(layout.n_outputs):
        value = values + k * SOLVER_BATCH
        for factor in range(layout.n_factors):
            exposure = (layout.factors + factor) * SOLVER_BATCH
            weight = config.factor_penalty / maximum(parent.rows, 1)
            for i in range(n):
                term = left[value + i] * left[exposure + i] + right[value + i] * right[exposure + i]
                gain[i] -= weight * term * term
        if direction:
            for i in range(n):
                gain[i] = gain[i] if direction * (right[value + i] - left[value + i]) >= 0 else 0
    for i in range(n):
        term = gain[i] if minimum(left[rows + i], right[rows + i]) >= min_rows else 0
        term = term if minimum(left[hessians + i], right[hessians + i]) >= min_hessian else 0
        gains[i] = <float>(maximum(term, 0) * scale)


cdef inline float find_max_gain(const float* gains, Py_ssize_t n) noexcept nogil:
    """Return the maximum gain, or 0. Positive floats compare like int32, whose maximum vectorizes."""
    cdef int32_t best = 0
    cdef Py_ssize_t i
    for i in range((n + 15) & ~15):
        best = max(best, (<const int32_t*>gains)[i] & -<int32_t>(<int32_t>i < <int32_t>n))
    return (<float*>&best)[0]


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
) noexcept nogil:
    """Compute the gains of `n` split candidates and return the maximum, or 0 if none is positive.

    left: int64 (words_per_bin, stride), the packed sums of each candidate's left child.
    workspace: float64 (get_workspace_size(layout),), scratch memory.
    gains: output, float32 (n,). A gain may be written as 0 if it is below `gain_to_exceed` or, with
        `needs_only_max`, below the maximum.

    `left` and `gains` must be padded to a multiple of 16 candidates, so that the loops need no remainder.
    """
    cdef Py_ssize_t padded_count, count, start = 0
    cdef double excess = parent.l2_score_excess * config.gain_scale * config.feature_weights[feature]
    if config.has_l2_bound:
        compute_l2_gains(config, parent, feature, left, stride, (n + 15) & ~15, gains)
    while start < n and not config.is_l2_only:
        count = min(<Py_ssize_t>SOLVER_BATCH, n - start)
        padded_count = (count + 7) & ~7
        if config.has_l2_bound and 1.001 * find_max_gain(gains + start, count) + excess < gain_to_exceed:
            memset(gains + start, 0, padded_count * sizeof(float))
        else:
            dequantize_sums(&config.layout, left + start, stride, padded_count, NULL, workspace)
            dequantize_sums(
                &config.layout,
                left + start,
                stride,
                padded_count,
                parent.totals,
                workspace + get_child_table_size(&config.layout),
            )
            compute_batch_gains(config, parent, feature, workspace, padded_count, gains + start)
            if needs_only_max:
                gain_to_exceed = max(gain_to_exceed, find_max_gain(gains + start, count))
        start += padded_count
    return find_max_gain(gains, n)
