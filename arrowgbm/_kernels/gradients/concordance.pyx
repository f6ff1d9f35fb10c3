"""Harrell's concordance index in O(n log n), with a Fenwick tree over the ranks of the risk scores."""

import numpy as np


cdef inline double sum_prefix(const double* tree, Py_ssize_t n) noexcept nogil:
    """Return the weight of the ranks below `n`."""
    cdef double total = 0
    while n:
        total += tree[n]
        n &= n - 1
    return total


def count_concordant_pairs(time, event, risk, weight):
    """Return the weights of the concordant pairs, with tied risks as half, and of the comparable pairs.

    An event is comparable with each later row, and with each row that is censored at the same time.
    A pair's weight is the product of its rows'. All arguments are float64 of shape (n_rows,).
    """
    order = np.lexsort((event, -time))
    cdef const double[::1] times = time[order], events = event[order], weights = weight[order]
    cdef const Py_ssize_t[::1] ranks = np.unique(risk[order], return_inverse=True)[1]
    cdef Py_ssize_t row, index, n_inserted = 0, n_rows = times.shape[0]
    cdef double[::1] tree = np.zeros(n_rows + 1)
    cdef double concordant = 0, comparable = 0, inserted_weight = 0
    with nogil:
        for row in range(n_rows):
            if not events[row]:
                continue
            while times[n_inserted] > times[row] or not events[n_inserted]:
                index = ranks[n_inserted] + 1
                while index <= n_rows:
                    tree[index] += weights[n_inserted]
                    index += index & -index
                inserted_weight += weights[n_inserted]
                n_inserted += 1
            comparable += weights[row] * inserted_weight
            concordant += (
                0.5 * weights[row] * (sum_prefix(&tree[0], ranks[row]) + sum_prefix(&tree[0], ranks[row] + 1))
            )
    return concordant, comparable
