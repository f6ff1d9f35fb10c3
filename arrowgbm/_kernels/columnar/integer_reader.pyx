"""Reads a numeric input through a lookup table of its integer values."""

cimport cython
from libc.math cimport fabs, isnan
from libc.stdint cimport int32_t, int64_t

from arrowgbm._kernels.columnar.batch cimport Batch, ValueReader
from arrowgbm._kernels.columnar.category_table cimport (
    INTEGER_KEY,
    NULL_CODE,
    TABLE_OFFSET,
    UNSEEN_CODE,
    CategoryKey,
    CategoryTable,
    find_code,
)

cdef double INT64_LIMIT = 2.0**63


@cython.final
cdef class IntegerReader(ValueReader):
    """Reads `table[code + TABLE_OFFSET]`, where `codes` gives the code of the value of `source`."""

    cdef Py_ssize_t source
    cdef CategoryTable codes
    cdef const double[::1] table

    def __cinit__(self, Py_ssize_t source, CategoryTable codes not None, const double[::1] table not None):
        self.source, self.codes, self.table = source, codes, table

    cdef void read_chunk(self, Batch batch, Py_ssize_t start, Py_ssize_t count, double* out) noexcept nogil:
        cdef Py_ssize_t row
        cdef int32_t code
        cdef double value
        batch.read_numbers(self.source, start, count, out)
        for row in range(count):
            value = out[row]
            if fabs(value) < INT64_LIMIT and <int64_t>value == value:
                code = find_code(&self.codes.hash_table, CategoryKey(<int64_t>value, 0, INTEGER_KEY, 0), NULL)
            else:
                code = NULL_CODE if isnan(value) else UNSEEN_CODE
            out[row] = self.table[code + TABLE_OFFSET]
