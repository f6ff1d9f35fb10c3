"""Reads a categorical input, or a combination of several, as numbers."""

cimport cython
from libc.math cimport NAN
from libc.stdint cimport int32_t

from arrowgbm._kernels.columnar.batch cimport Batch, ValueReader
from arrowgbm._kernels.columnar.category_combination_table cimport (
    CategoryCombinationTable,
    CodeCache,
    read_combination_codes,
    reset_code_cache,
)
from arrowgbm._kernels.columnar.category_table cimport TABLE_OFFSET
from arrowgbm._kernels.runtime.row_chunks cimport STACK_BUFFER_ROWS


@cython.final
cdef class CategoryReader(ValueReader):
    """Reads `table[code + TABLE_OFFSET]` or, without a table, the code itself (NaN if null or unseen).

    With `combinations`, the code is that of the combination of `source` with its other inputs.
    """

    cdef Py_ssize_t source
    cdef const double[::1] table
    cdef CategoryCombinationTable combinations

    def __cinit__(
        self, Py_ssize_t source, const double[::1] table=None, CategoryCombinationTable combinations=None
    ):
        self.source, self.table, self.combinations = source, table, combinations

    cdef void read_chunk(self, Batch batch, Py_ssize_t start, Py_ssize_t count, double* out) noexcept nogil:
        cdef int32_t[STACK_BUFFER_ROWS] codes
        cdef CodeCache cache
        cdef Py_ssize_t row
        if self.combinations is None:
            batch.read_codes(self.source, start, count, codes)
        else:
            reset_code_cache(&cache, start, count)
            read_combination_codes(&self.combinations.combination, &cache, batch, self.source, codes)
        if self.table is None:
            for row in range(count):
                out[row] = codes[row] if codes[row] >= 0 else NAN
        else:
            for row in range(count):
                out[row] = self.table[codes[row] + TABLE_OFFSET]
