"""Reads a text input as plain decimal numbers."""

cimport cython
from libc.math cimport NAN

from arrowgbm._kernels.columnar.batch cimport Batch, TextSlice, ValueReader
from arrowgbm._kernels.runtime.row_chunks cimport STACK_BUFFER_ROWS


cdef inline double parse_decimal(TextSlice text) noexcept nogil:
    """Return the value of a padded, signed decimal, or NaN. It is correctly rounded up to 15 digits."""
    cdef Py_ssize_t index, start = 0, end = text.length
    cdef double digits = 0, divisor = 1
    cdef bint has_point = False, is_negative
    while start < end and text.data[start] <= c" ":
        start += 1
    while start < end and text.data[end - 1] <= c" ":
        end -= 1
    if start >= end:
        return NAN
    is_negative = text.data[start] == c"-"
    start += is_negative or text.data[start] == c"+"
    for index in range(start, end):
        if c"0" <= text.data[index] <= c"9":
            digits = 10 * digits + (text.data[index] - c"0")
            divisor *= 10 if has_point else 1
        elif text.data[index] == c"." and not has_point:
            has_point = True
        else:
            return NAN
    if end - start == has_point:
        return NAN
    return -digits / divisor if is_negative else digits / divisor


@cython.final
cdef class NumericTextReader(ValueReader):
    cdef Py_ssize_t source

    def __cinit__(self, Py_ssize_t source):
        self.source = source

    cdef void read_chunk(self, Batch batch, Py_ssize_t start, Py_ssize_t count, double* out) noexcept nogil:
        cdef TextSlice[STACK_BUFFER_ROWS] texts
        cdef Py_ssize_t row
        batch.read_texts(self.source, start, count, texts)
        for row in range(count):
            out[row] = parse_decimal(texts[row])
