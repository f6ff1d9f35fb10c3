"""Counts the rows of each distinct value, with fast paths for low-cardinality and near-constant columns."""

from libc.math cimport NAN
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy

from arrowgbm._kernels.columnar.batch cimport Batch, SparseSlice
from arrowgbm._kernels.columnar.value_decoding cimport decode_number
from arrowgbm._kernels.runtime.intrinsics cimport F64_LANES, count_trailing_zeros
from arrowgbm._kernels.runtime.row_chunks cimport STACK_BUFFER_ROWS

import numpy as np

cdef enum:
    MAX_LINEAR_KEYS = 16
    SMALL_TABLE_SLOTS = 2048


cdef struct CountSlot:
    uint64_t key
    int64_t n_rows


cdef struct CountTable:
    CountSlot* slots
    int shift  # 64 - log2(slot count)
    int64_t size
    uint64_t* first_keys  # keys of the first MAX_LINEAR_KEYS distinct values


cdef inline uint64_t make_key(double value) noexcept nogil:
    """Return the bits of `value`, with -0.0 normalized to 0.0."""
    cdef uint64_t key
    value += 0.0
    memcpy(&key, &value, 8)
    return key


cdef inline Py_ssize_t count_matches(uint64_t key, const double* values, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t i, count = 0
    for i in range(size):
        count += make_key(values[i]) == key
    return count


cdef inline Py_ssize_t filter_majority(const double* values, Py_ssize_t size, double* out) noexcept nogil:
    """If a probed value is the majority, write all other values to `out`, followed by the majority value.

    Returns the number of other values, or -1 if no majority value was found.
    """
    if size < 64:
        return -1
    cdef Py_ssize_t i, start = 0, n_written = 0
    cdef Py_ssize_t majority_index = make_key(values[1]) == make_key(values[2])
    cdef uint64_t others, key = make_key(values[majority_index])
    if 2 * count_matches(key, values, size) <= size:
        return -1
    while start < size:
        others = 0
        for i in range(min(size - start, 64)):
            others |= <uint64_t>(make_key(values[start + i]) != key) << i
        while others:
            out[n_written] = values[start + count_trailing_zeros(others)]
            n_written += 1
            others &= others - 1
        start += 64
    out[n_written] = values[majority_index]
    return n_written


cdef inline int64_t count_slots(CountTable counts) noexcept nogil:
    return <int64_t>1 << (64 - counts.shift)


cdef inline CountSlot* find_slot(CountTable counts, uint64_t key) noexcept nogil:
    cdef uint64_t index = (key ^ (key >> 32)) * 0x9E3779B97F4A7C15ULL >> counts.shift
    while counts.slots[index].key != key and counts.slots[index].n_rows:
        index = (index + 1) & (count_slots(counts) - 1)
    return &counts.slots[index]


cdef int grow_table(CountTable* counts) except -1 nogil:
    cdef int doublings = 2 if count_slots(counts[0]) < SMALL_TABLE_SLOTS else 1
    cdef CountTable grown = counts[0]
    grown.shift -= doublings
    cdef int64_t index
    grown.slots = <CountSlot*>calloc(count_slots(grown), sizeof(CountSlot))
    if grown.slots == NULL:
        raise MemoryError
    if counts.slots:
        for index in range(count_slots(counts[0])):
            if counts.slots[index].n_rows:
                find_slot(grown, counts.slots[index].key)[0] = counts.slots[index]
    free(counts.slots)
    counts[0] = grown
    return 0


cdef int count_by_hashing(
    CountTable* counts, const double* values, Py_ssize_t size, int64_t n_rows
) except -1 nogil:
    cdef CountTable table = counts[0]
    cdef CountSlot* slot
    cdef Py_ssize_t i
    for i in range(size):
        slot = find_slot(table, make_key(values[i]))
        slot.n_rows += n_rows
        if slot.n_rows == n_rows:
            slot.key = make_key(values[i])
            if counts.size < MAX_LINEAR_KEYS:
                counts.first_keys[counts.size] = slot.key
            counts.size += 1
            # Small tables use a lower load factor, since each collision is a branch misprediction.
            if counts.size * (8 if count_slots(table) < SMALL_TABLE_SLOTS else 2) > count_slots(table):
                grow_table(counts)
                table = counts[0]
    return 0


cdef bint count_by_comparison(const CountTable* counts, const double* values, Py_ssize_t size) noexcept nogil:
    """Count by comparing with each known key, if there are few. Return False if any value is unknown."""
    cdef int64_t[MAX_LINEAR_KEYS] matches
    cdef Py_ssize_t k, n_matched = 0
    if counts.size > 2 * F64_LANES:
        return False
    for k in range(counts.size):
        matches[k] = count_matches(counts.first_keys[k], values, size) if n_matched < size else 0
        n_matched += matches[k]
    if n_matched != size:
        return False
    for k in range(counts.size):
        find_slot(counts[0], counts.first_keys[k]).n_rows += matches[k]
    return True


cdef int count_values(CountTable* counts, const double* values, Py_ssize_t size) except -1 nogil:
    cdef double[STACK_BUFFER_ROWS] filtered
    if count_by_comparison(counts, values, size):
        return 0
    cdef Py_ssize_t n_others = filter_majority(values, size, filtered)
    if n_others < 0:
        return count_by_hashing(counts, values, size, 1)
    count_by_hashing(counts, filtered + n_others, 1, size - n_others)
    return count_by_hashing(counts, filtered, n_others, 1)


cdef int count_rows(
    CountTable* counts, Batch batch, Py_ssize_t feature, Py_ssize_t start, Py_ssize_t end
) except -1 nogil:
    cdef SparseSlice entries = batch.get_sparse_slice(feature, start, end - start)
    cdef Py_ssize_t entry, n_zeros = end - start - (entries.end - entries.first)
    cdef double[STACK_BUFFER_ROWS] values
    if entries.view:
        values[0] = 0
        if n_zeros:
            count_by_hashing(counts, values, 1, n_zeros)
        for entry in range(entries.first, entries.end):
            values[0] = decode_number(entries.view, entry * entries.view.step)
            count_by_hashing(counts, values, 1, 1)
        return 0
    while start < end:
        batch.read_numbers(feature, start, min(end - start, STACK_BUFFER_ROWS), values)
        count_values(counts, values, min(end - start, STACK_BUFFER_ROWS))
        start += STACK_BUFFER_ROWS
    return 0


cdef class ValueCounter:
    """Counts the rows of each distinct value of the input features `features`."""

    cdef const Py_ssize_t[::1] features
    cdef Py_ssize_t size
    cdef CountTable* counts
    cdef uint64_t[:, ::1] first_keys

    def __cinit__(self, const Py_ssize_t[::1] features):
        cdef Py_ssize_t k
        self.counts = <CountTable*>calloc(features.shape[0] + 1, sizeof(CountTable))
        if self.counts == NULL:
            raise MemoryError
        self.features, self.size = features, features.shape[0]
        self.first_keys = np.empty((self.size, MAX_LINEAR_KEYS), np.uint64)
        for k in range(self.size):
            self.counts[k].shift, self.counts[k].first_keys = 59, &self.first_keys[k, 0]
            grow_table(&self.counts[k])

    def __dealloc__(self):
        cdef Py_ssize_t k
        for k in range(self.size):
            free(self.counts[k].slots)
        free(self.counts)

    def add(self, Batch batch not None, Py_ssize_t start, Py_ssize_t stop):
        """Count rows [start, stop) of `batch`."""
        cdef Py_ssize_t k, end
        stop = min(stop, batch.n_rows)
        with nogil:
            while start < stop:
                end = min(start + batch.block_rows, stop)
                for k in range(self.size):
                    count_rows(&self.counts[k], batch, self.features[k], start, end)
                start = end

    def get_value_counts(self):
        """Return the distinct values (float64, unordered, NaN-padded) and their row counts (int64).

        Both arrays have shape (n_features, max_distinct + 1).
        """
        cdef Py_ssize_t k, n_written, index
        shape = self.size, max([self.counts[k].size for k in range(self.size)]) + 1
        values, row_counts = np.full(shape, np.nan), np.zeros(shape, np.int64)
        cdef uint64_t[:, ::1] keys_out = values.view(np.uint64)
        cdef int64_t[:, ::1] counts_out = row_counts
        cdef CountSlot slot
        with nogil:
            for k in range(self.size):
                n_written = 0
                for index in range(count_slots(self.counts[k])):
                    slot = self.counts[k].slots[index]
                    keys_out[k, n_written], counts_out[k, n_written] = slot.key, slot.n_rows
                    n_written += slot.n_rows > 0
                keys_out[k, n_written] = make_key(NAN)
        return values, row_counts
