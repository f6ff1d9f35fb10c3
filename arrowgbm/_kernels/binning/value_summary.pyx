"""Ranges and coarse histograms of a batch's values, for the training profile and for monitoring."""

from libc.math cimport INFINITY
from libc.stdint cimport int64_t

from arrowgbm._kernels.columnar.batch cimport Batch
from arrowgbm._kernels.runtime.row_chunks cimport STACK_BUFFER_ROWS

import numpy as np


def compute_ranges(Batch batch not None, const Py_ssize_t[::1] slots, Py_ssize_t start, Py_ssize_t stop):
    """Return each slot's minimum and maximum over rows [start, stop), as float64 (n_slots, 2).

    NaN is ignored, so a slot without values gives (inf, -inf).
    """
    result = np.tile([INFINITY, -INFINITY], (slots.shape[0], 1))
    cdef double[:, ::1] ranges = result
    cdef double[STACK_BUFFER_ROWS] values
    cdef Py_ssize_t index, row, size, n_outside
    cdef double low, high
    with nogil:
        while start < stop:
            size = min(stop - start, STACK_BUFFER_ROWS)
            for index in range(slots.shape[0]):
                batch.read_numbers(slots[index], start, size, values)
                low, high, n_outside = ranges[index, 0], ranges[index, 1], 0
                for row in range(size):  # this loop is vectorized, and the next rarely runs
                    n_outside += (values[row] < low) | (values[row] > high)
                if n_outside:
                    for row in range(size):
                        low = values[row] if values[row] < low else low
                        high = values[row] if values[row] > high else high
                    ranges[index, 0], ranges[index, 1] = low, high
            start += size
    return result


def count_at_most(
    Batch batch not None, const Py_ssize_t[::1] slots, const double[::1] thresholds,
    const int64_t[::1] offsets, Py_ssize_t start, Py_ssize_t stop,
):
    """Return, as int64 (n_thresholds,), how many of rows [start, stop) are at most each threshold.

    The thresholds of `slots[i]` are `thresholds[offsets[i]:offsets[i + 1]]`. NaN is never counted.
    """
    result = np.zeros(thresholds.shape[0], np.int64)
    cdef int64_t[::1] counts = result
    cdef double[STACK_BUFFER_ROWS] values
    cdef Py_ssize_t index, position, row, size
    cdef int64_t count
    cdef double threshold
    with nogil:
        while start < stop:
            size = min(stop - start, STACK_BUFFER_ROWS)
            for index in range(slots.shape[0]):
                batch.read_numbers(slots[index], start, size, values)
                for position in range(offsets[index], offsets[index + 1]):
                    threshold, count = thresholds[position], 0
                    for row in range(size):
                        count += values[row] <= threshold
                    counts[position] += count
            start += size
    return result
