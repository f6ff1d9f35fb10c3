"""Inverse link functions."""

from libc.math cimport exp, fabs, log1p
from libc.stdint cimport int32_t, uint8_t

cdef enum OutputLink:
    IDENTITY
    LOG
    SOFTPLUS
    SIGMOID

cdef enum RowLink:
    NO_ROW_LINK
    SOFTMAX
    SORTED


cdef inline double apply_inverse_link(uint8_t link, double raw) noexcept nogil:
    if link == LOG:
        return exp(raw)
    if link == SOFTPLUS:
        return max(raw, 0) + log1p(exp(-fabs(raw)))
    if link == SIGMOID:
        return 1 / (1 + exp(-raw))
    return raw


cdef inline void apply_softmax(double* scores, Py_ssize_t n_outputs) noexcept nogil:
    cdef double max_score = scores[0], total = 0
    cdef Py_ssize_t output
    for output in range(1, n_outputs):
        max_score = max(max_score, scores[output])
    for output in range(n_outputs):
        scores[output] = exp(scores[output] - max_score)
        total += scores[output]
    for output in range(n_outputs):
        scores[output] /= total


cdef inline void sort_outputs(double* scores, const int32_t* order, Py_ssize_t n_outputs) noexcept nogil:
    """Sort `scores[order]` in place. Quantile scores are nearly sorted, so insertion sort is fastest."""
    cdef Py_ssize_t output, index
    cdef double score
    for output in range(1, n_outputs):
        score, index = scores[order[output]], output
        while index and scores[order[index - 1]] > score:
            scores[order[index]] = scores[order[index - 1]]
            index -= 1
        scores[order[index]] = score


cdef inline void apply_inverse_links(
    const uint8_t* output_links,
    int row_link,
    const int32_t* ascending,
    double* scores,
    Py_ssize_t n_rows,
    Py_ssize_t n_outputs,
) noexcept nogil:
    """Convert raw scores to predictions.

    output_links : uint8 (n_outputs,); an OutputLink per output
    row_link : a RowLink, applied after `output_links`
    ascending : int32 (n_outputs,); the output indices in the order that SORTED makes ascending
    scores : float64 (n_rows, n_outputs), updated in place
    """
    cdef Py_ssize_t row, output
    cdef double* score
    for output in range(n_outputs):
        if output_links[output] != IDENTITY:
            for row in range(n_rows):
                score = &scores[row * n_outputs + output]
                score[0] = apply_inverse_link(output_links[output], score[0])
    if row_link == SOFTMAX:
        for row in range(n_rows):
            apply_softmax(scores + row * n_outputs, n_outputs)
    elif row_link == SORTED:
        for row in range(n_rows):
            sort_outputs(scores + row * n_outputs, ascending, n_outputs)
