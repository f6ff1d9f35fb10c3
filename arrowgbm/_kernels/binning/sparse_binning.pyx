"""Reads and bins mostly-zero features as a CSC matrix, in time proportional to their non-zero values."""

from libc.stdint cimport int32_t, int64_t, uint8_t

from arrowgbm._kernels.columnar.batch cimport Batch, SparseSlice
from arrowgbm._kernels.columnar.value_decoding cimport decode_number

import numpy as np


cdef Py_ssize_t copy_nonzeros(
    Batch batch, Py_ssize_t feature, const int32_t* new_rows, double* column, double* values, int32_t* rows
) noexcept nogil:
    """Return the non-zero count of the rows with `new_rows >= 0`, and write them unless `values` is NULL."""
    cdef SparseSlice entries = batch.get_sparse_slice(feature, 0, batch.n_rows)
    cdef Py_ssize_t i, count = 0
    cdef double value
    cdef int32_t row
    if entries.view == NULL:
        batch.read_numbers(feature, 0, batch.n_rows, column)
        entries.first, entries.end = 0, batch.n_rows
    for i in range(entries.first, entries.end):
        value = decode_number(entries.view, i * entries.view.step) if entries.view else column[i]
        row = new_rows[entries.view.sparse_rows[i] if entries.view else i]
        if value != 0 and row >= 0:
            if values != NULL:
                values[count], rows[count] = value, row
            count += 1
    return count


cdef tuple remove_selection(Batch batch):
    """Return the batch of all rows, which has sparse slices, and each row's index in `batch`, or -1."""
    cdef Batch whole = Batch(batch.columns, batch.mapping, None, batch.readers)
    new_rows = np.full(whole.n_rows + 1, -1, np.int32)
    new_rows[slice(-1) if batch.selection is None else batch.selection] = np.arange(batch.n_rows)
    return whole, new_rows


def count_nonzeros(Batch batch not None, const Py_ssize_t[::1] features):
    """Return the int64 number of non-zero values, NaN included, of each of `features`."""
    cdef Batch whole
    cdef const int32_t[::1] new_rows
    whole, new_rows = remove_selection(batch)
    cdef double[::1] column = np.empty(whole.n_rows + 1)
    cdef int64_t[::1] counts = np.empty(features.shape[0], np.int64)
    cdef Py_ssize_t k
    with nogil:
        for k in range(features.shape[0]):
            counts[k] = copy_nonzeros(whole, features[k], &new_rows[0], &column[0], NULL, NULL)
    return counts.base


def extract_nonzeros(Batch batch not None, const Py_ssize_t[::1] features):
    """Return the CSC arrays of `features`: float64 values (NaN included), int32 rows and int64 offsets."""
    cdef Batch whole
    cdef const int32_t[::1] new_rows
    whole, new_rows = remove_selection(batch)
    cdef int64_t[::1] offsets = np.append(0, count_nonzeros(batch, features).cumsum())
    cdef Py_ssize_t k, n_values = offsets[features.shape[0]]
    cdef double[::1] column = np.empty(whole.n_rows + 1), values = np.empty(n_values + 1)
    cdef int32_t[::1] rows = np.empty(n_values + 1, np.int32)
    with nogil:
        for k in range(features.shape[0]):
            copy_nonzeros(
                whole, features[k], &new_rows[0], &column[0], &values[offsets[k]], &rows[offsets[k]]
            )
    return values.base[:n_values], rows.base[:n_values], offsets.base


cdef inline uint8_t find_bin(
    const double[::1] edges, int64_t first, int64_t end, double value
) noexcept nogil:
    cdef int64_t low = first, middle
    while low < end:
        middle = (low + end) // 2
        low, end = (middle + 1, end) if edges[middle] < value else (low, middle)
    return low - first + 1 if value == value else 0


def bin_nonzeros(
    const double[::1] values,
    const int64_t[::1] offsets,
    const double[::1] edges,
    const int64_t[::1] edge_offsets,
):
    """Return the uint8 bins of a CSC matrix's `values`, and each feature's bin of zero.

    `offsets` and `edge_offsets`, of shape (n_features + 1,), delimit each feature's `values` and `edges`.
    """
    cdef Py_ssize_t k, i, n_features = offsets.shape[0] - 1
    cdef uint8_t[::1] bins = np.empty(values.shape[0], np.uint8), zero_bins = np.empty(n_features, np.uint8)
    with nogil:
        for k in range(n_features):
            zero_bins[k] = find_bin(edges, edge_offsets[k], edge_offsets[k + 1], 0)
            for i in range(offsets[k], offsets[k + 1]):
                bins[i] = find_bin(edges, edge_offsets[k], edge_offsets[k + 1], values[i])
    return bins.base, zero_bins.base
