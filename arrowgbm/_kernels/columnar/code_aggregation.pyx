"""Grouped sums and table lookups over category codes of any unsigned integer type."""

from libc.math cimport rint
from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from arrowgbm._kernels.runtime.row_chunks cimport STACK_BUFFER_ROWS

import numpy as np

ctypedef fused code_t:
    uint8_t
    uint16_t
    uint32_t
    uint64_t

ctypedef fused entry_t:
    uint8_t
    uint16_t
    uint32_t


def count_by_code(const code_t[::1] codes, Py_ssize_t n_codes):
    """Return `np.bincount(codes, minlength=n_codes)`, without NumPy's conversion of `codes` to 64 bits."""
    cdef int64_t[::1] counts = np.zeros(n_codes, np.int64)
    cdef Py_ssize_t i
    with nogil:
        for i in range(codes.shape[0]):
            counts[codes[i]] += 1
    return counts.base


def sum_by_code(
    const code_t[::1] codes, Py_ssize_t n_codes, const double[::1] values, const double[::1] weights,
    double center, double scale,
):
    """Return the int64 sum of `rint((value - center) * weight * scale)` per code, of shape (n_codes,).

    `codes` (unsigned), `values` and `weights` (float64) have shape (n_rows,). If `values` or `weights` is
    None, its factor is 1.
    """
    result = np.zeros(n_codes, np.int64)
    cdef int64_t[::1] sums = result
    cdef double[STACK_BUFFER_ROWS] terms
    cdef int64_t[STACK_BUFFER_ROWS] rounded_terms
    cdef Py_ssize_t start = 0, size, i
    with nogil:
        while start < codes.shape[0]:
            size = min(codes.shape[0] - start, STACK_BUFFER_ROWS)
            for i in range(size):
                terms[i] = 1 if values is None else values[start + i] - center
            if weights is not None:
                for i in range(size):
                    terms[i] *= weights[start + i]
            for i in range(size):
                rounded_terms[i] = <int64_t>rint(terms[i] * scale)
            for i in range(size):
                sums[codes[start + i]] += rounded_terms[i]
            start += size
    return result


def gather_by_code(const entry_t[::1] table, const code_t[::1] codes):
    """Return `table[codes]`, without NumPy's conversion of `codes` to 64-bit indices."""
    result = np.empty(codes.shape[0], table.base.dtype)
    cdef entry_t[::1] result_view = result
    cdef const entry_t* entries = &table[0] if table.shape[0] else NULL
    cdef const code_t* code_data = &codes[0] if codes.shape[0] else NULL
    cdef entry_t* out = &result_view[0] if codes.shape[0] else NULL
    cdef Py_ssize_t i, size = codes.shape[0]
    with nogil:
        for i in range(size):
            out[i] = entries[code_data[i]]
    return result
