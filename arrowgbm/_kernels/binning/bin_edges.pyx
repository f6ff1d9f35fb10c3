"""Computes equal-frequency bin edges from the distinct values of a column."""

from libc.float cimport DBL_MAX
from libc.math cimport INFINITY, NAN
from libc.stdint cimport INT64_MAX, int64_t
from libc.stdlib cimport qsort

import numpy as np


# Ascending distinct values, and the row count of each.
cdef struct ValueCounts:
    double* values
    int64_t* counts
    Py_ssize_t size


# A value is heavy if its count alone fills a bin, and otherwise light.
cdef struct HeavyLightTotals:
    Py_ssize_t n_heavy
    int64_t light_rows


cdef inline ValueCounts count_distinct(
    const double* sorted_values, const int64_t* row_counts, Py_ssize_t size, ValueCounts distinct
) noexcept nogil:
    """Run-length encode `sorted_values`, skipping NaN. `row_counts` weights each value, or is NULL for 1."""
    cdef Py_ssize_t i, n_distinct = 0
    cdef int64_t count = 0
    cdef double current, previous = NAN
    cdef bint is_new
    for i in range(size):
        current = sorted_values[i]
        if current != current:
            continue
        is_new = current != previous
        n_distinct += is_new
        count = (count & (<int64_t>is_new - 1)) + (row_counts[i] if row_counts else 1)
        distinct.values[n_distinct - 1], distinct.counts[n_distinct - 1] = current, count
        previous = current
    distinct.size = n_distinct
    return distinct


cdef inline double compute_midpoint(double low, double high) noexcept nogil:
    """Return an edge in [low, high): the midpoint, or +-DBL_MAX next to an infinity."""
    cdef double edge = DBL_MAX if high == INFINITY else -DBL_MAX if low == -INFINITY else low / 2 + high / 2
    return (edge if low <= edge < high else low) + 0.0  # normalizes -0.0


cdef inline HeavyLightTotals count_heavy_light(ValueCounts distinct, int64_t heavy_threshold) noexcept nogil:
    cdef HeavyLightTotals totals = HeavyLightTotals(0, 0)
    cdef Py_ssize_t i
    for i in range(distinct.size):
        totals.n_heavy += distinct.counts[i] >= heavy_threshold
        totals.light_rows += distinct.counts[i] if distinct.counts[i] < heavy_threshold else 0
    return totals


cdef Py_ssize_t select_edges(
    ValueCounts distinct, Py_ssize_t n_bins, bint by_rank, double* edges
) noexcept nogil:
    """Write the edges of at most `n_bins` bins to `edges`, and return their number.

    Each value gets a bin if there are enough bins. Otherwise each heavy value gets one bin, and the light
    values are divided evenly among the remaining bins.
    """
    cdef int64_t* counts = distinct.counts
    cdef Py_ssize_t size = distinct.size, i, n_edges = 0, n_previous_heavy = -1, light_bins
    cdef int64_t bin_rows = 0, heavy_threshold = INT64_MAX
    cdef bint ends_bin
    if n_bins <= 1:
        return 0
    if by_rank:
        for i in range(size):
            counts[i] = 1
    # Excluding heavy values lowers the rows per remaining bin, which can make more values heavy.
    cdef HeavyLightTotals remaining = count_heavy_light(distinct, heavy_threshold)
    while size > n_bins and remaining.n_heavy > n_previous_heavy:
        n_previous_heavy = remaining.n_heavy
        heavy_threshold = (remaining.light_rows - 1) // (n_bins - n_previous_heavy) + 1
        remaining = count_heavy_light(distinct, heavy_threshold)

    light_bins = n_bins - remaining.n_heavy
    for i in range(size - 1):
        if counts[i] >= heavy_threshold:
            remaining.n_heavy -= 1
            ends_bin = True
        else:
            bin_rows += counts[i]
            if counts[i + 1] >= heavy_threshold:
                ends_bin = light_bins > (bin_rows < remaining.light_rows)
            else:
                ends_bin = (2 * bin_rows + counts[i + 1]) * light_bins > 2 * remaining.light_rows
        if ends_bin or size - i <= n_bins - n_edges:
            edges[n_edges] = compute_midpoint(distinct.values[i], distinct.values[i + 1])
            n_edges += 1
            remaining.light_rows -= bin_rows
            bin_rows = 0
            light_bins = n_bins - n_edges - remaining.n_heavy
            if n_edges == n_bins - 1:
                break
    return n_edges


cdef list compute_feature_edges(
    const double[:, ::1] sorted_values, const int64_t[:, ::1] row_counts, Py_ssize_t n_bins, bint by_rank
):
    cdef Py_ssize_t n_features = sorted_values.shape[0], size = sorted_values.shape[1], k
    cdef double[::1] values = np.empty(size + 1)
    cdef int64_t[::1] counts = np.empty(size + 1, np.int64)
    cdef Py_ssize_t[:, ::1] sizes = np.zeros((n_features, 2), np.intp)  # edges, distinct values
    all_edges = np.empty((n_features, min(size + 1, n_bins)))
    cdef double[:, ::1] edges = all_edges
    cdef ValueCounts distinct = ValueCounts(&values[0], &counts[0], 0)
    cdef const int64_t* feature_counts
    if size:
        with nogil:
            for k in range(n_features):
                feature_counts = NULL if row_counts is None else <int64_t*>&row_counts[k, 0]
                distinct = count_distinct(&sorted_values[k, 0], feature_counts, size, distinct)
                sizes[k, 0] = select_edges(distinct, n_bins, by_rank, &edges[k, 0])
                sizes[k, 1] = distinct.size
    return [(all_edges[k, :sizes[k, 0]].copy(), sizes[k, 1]) for k in range(n_features)]


def compute_edges_from_samples(samples, Py_ssize_t n_bins, bint by_rank):
    """Return (float64 edges, number of distinct values) for each feature.

    `samples` is float64 of shape (n_features, n_samples), and is sorted in place. Bins get equal numbers of
    samples or, if `by_rank`, of distinct values.
    """
    samples.sort(axis=1)
    return compute_feature_edges(samples, None, n_bins, by_rank)


def compute_edges_from_counts(values, counts, Py_ssize_t n_bins, bint by_rank):
    """Return the same as `compute_edges_from_samples`, for values that each occur `counts` times.

    `values` (float64) and `counts` (int64) have shape (n_features, n_values). Values may be unsorted,
    repeated or NaN.
    """
    order = np.where(np.isnan(values), INFINITY, values).argsort(axis=1)  # much faster without NaN
    order += np.arange(len(values))[:, None] * values.shape[1]
    return compute_feature_edges(values.take(order), counts.take(order), n_bins, by_rank)


cdef int compare_doubles(const void* first, const void* second) noexcept nogil:
    cdef double a = (<const double*>first)[0], b = (<const double*>second)[0]
    return (a > b) - (a < b)


def compute_edges_from_nonzeros(const double[::1] values, const int64_t[::1] offsets, Py_ssize_t n_rows):
    """Return edges that give each distinct value a bin, for each column of a CSC matrix."""
    cdef Py_ssize_t k, i, n, n_edges = 0, n_features = offsets.shape[0] - 1
    cdef double[::1] column = np.empty(n_rows + 1), edges = np.empty(values.shape[0])
    all_edges, result = edges.base, []
    for k in range(n_features):
        column[0], n = 0, offsets[k + 1] - offsets[k] < n_rows
        for i in range(offsets[k], offsets[k + 1]):
            column[n] = values[i]
            n += values[i] == values[i]
        qsort(&column[0], n, sizeof(double), compare_doubles)
        first = n_edges
        for i in range(1, n):
            if column[i - 1] < column[i]:
                edges[n_edges] = compute_midpoint(column[i - 1], column[i])
                n_edges += 1
        result.append(all_edges[first:n_edges])
    return result
