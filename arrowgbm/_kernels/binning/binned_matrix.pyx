"""Binned columns, and the layout of trees that split on them. Bin 0 always means missing."""

from cpython.mem cimport PyMem_Free, PyMem_Malloc

import numpy as np

# A tree is an array of nodes in preorder: a split's left child is the next node, and `right` is an index
# relative to the root. A leaf has feature -1. A numeric split sends a row left if 0 < bin <= bin_threshold,
# or if bin == 0 and missing_left. A categorical split has category_set >= 0, a row index into a uint8 matrix
# of bitsets (least significant bit first, at least 32 bytes wide). It sends a row left if the bit of its bin
# is set; bit 0 equals missing_left.
NODE_DTYPE = np.dtype([
    ("feature", np.int32),
    ("right", np.int32),
    ("category_set", np.int32),
    ("bin_threshold", np.uint16),
    ("missing_left", np.uint8),
    ("padding", np.uint8),
])


cdef class BinnedMatrix:
    """One contiguous array of `n_rows` bins per feature: all uint8 or, if `wide`, all uint16."""

    def __cinit__(self, arrays, Py_ssize_t n_rows, *subclass_arguments):
        cdef const uint8_t[::1] array_bytes
        self.arrays = list(arrays)
        self.n_rows = n_rows
        self.wide = any([array is not None and array.dtype == np.uint16 for array in self.arrays])
        self.data = <const void**>PyMem_Malloc((len(self.arrays) + 1) * sizeof(void*))
        if self.data == NULL:
            raise MemoryError
        for feature, array in enumerate(self.arrays):
            if array is None and subclass_arguments:
                self.data[<Py_ssize_t>feature] = NULL
                continue
            if array.shape != (n_rows,) or array.dtype != (np.uint16 if self.wide else np.uint8):
                raise ValueError(
                    f"arrays[{feature}] is {array.dtype} with shape {array.shape}; "
                    f"expected {'uint16' if self.wide else 'uint8'} with shape ({n_rows},)"
                )
            array_bytes = array.view(np.uint8)
            self.data[<Py_ssize_t>feature] = &array_bytes[0] if n_rows else NULL

    def __dealloc__(self):
        PyMem_Free(self.data)
