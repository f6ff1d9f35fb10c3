"""The feature values that the attribution kernels compare with thresholds."""

from arrowgbm._kernels.columnar.batch cimport Batch

import numpy as np


def read_feature_values(Batch batch not None, const Py_ssize_t[::1] slots, Py_ssize_t start, Py_ssize_t stop):
    """Return rows [start, stop) of each slot, as float64 of shape (n_slots, n_rows). NaN is missing."""
    cdef Py_ssize_t index
    result = np.empty((slots.shape[0], stop - start))
    cdef double[:, ::1] values = result
    if stop > start:
        with nogil:
            for index in range(slots.shape[0]):
                batch.read_numbers(slots[index], start, stop - start, &values[index, 0])
    return result
