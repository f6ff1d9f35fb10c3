"""A hash table from the codes of two or three categories to the code of their combination."""

from libc.stdint cimport int64_t, uint32_t

import numpy as np


cdef class CategoryCombinationTable(CategoryTable):
    """The arguments are the fields of a `CategoryCombination`. A combination's code is its key's index."""

    def __init__(self, tuple other_inputs, const int64_t[::1] keys):
        cdef Py_ssize_t i
        if len(other_inputs) > MAX_OTHER_INPUTS:
            raise ValueError(f"other_inputs has {len(other_inputs)} items; the limit is {MAX_OTHER_INPUTS}")
        self.combination.table, self.combination.n_other_inputs = &self.hash_table, len(other_inputs)
        for i in range(len(other_inputs)):
            self.combination.other_inputs[i] = other_inputs[i]
        for i in range(keys.shape[0]):
            find_code(&self.hash_table, CategoryKey(keys[i], 0, INTEGER_KEY, 0), NULL)
        if len(self) != keys.shape[0]:
            raise ValueError(f"keys must be distinct, but {keys.shape[0] - len(self)} are duplicates")
        self.freeze()

    def find_codes(self, const int64_t[::1] keys):
        """Return code + TABLE_OFFSET, as uint32, for each of the int64 `keys`."""
        result = np.empty(keys.shape[0], np.uint32)
        cdef uint32_t[::1] out = result
        cdef Py_ssize_t i
        with nogil:
            for i in range(keys.shape[0]):
                out[i] = TABLE_OFFSET + find_code(
                    &self.hash_table, CategoryKey(keys[i], 0, INTEGER_KEY, 0), NULL
                )
        return result
