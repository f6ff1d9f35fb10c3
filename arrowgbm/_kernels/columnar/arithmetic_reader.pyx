"""Reads arithmetic combinations of numeric inputs. A missing operand gives a missing result."""

cimport cython

from arrowgbm._kernels.columnar.batch cimport Batch, ValueReader
from arrowgbm._kernels.runtime.row_chunks cimport STACK_BUFFER_ROWS


@cython.final
cdef class ProductReader(ValueReader):
    """Reads `first * second` or, with `divides`, `first / second` by IEEE rules."""

    cdef Py_ssize_t first, second
    cdef bint divides

    def __cinit__(self, Py_ssize_t first, Py_ssize_t second, bint divides):
        self.first, self.second, self.divides = first, second, divides

    cdef void read_chunk(self, Batch batch, Py_ssize_t start, Py_ssize_t count, double* out) noexcept nogil:
        cdef double[STACK_BUFFER_ROWS] operand
        cdef Py_ssize_t row
        batch.read_numbers(self.first, start, count, out)
        batch.read_numbers(self.second, start, count, operand)
        if self.divides:
            for row in range(count):
                out[row] /= operand[row]
        else:
            for row in range(count):
                out[row] *= operand[row]


@cython.final
cdef class LinearCombinationReader(ValueReader):
    """Reads the sum of `coefficients[i] * input sources[i]`, added in order."""

    cdef const Py_ssize_t[::1] sources
    cdef const double[::1] coefficients

    def __cinit__(self, const Py_ssize_t[::1] sources, const double[::1] coefficients):
        self.sources, self.coefficients = sources, coefficients

    cdef void read_chunk(self, Batch batch, Py_ssize_t start, Py_ssize_t count, double* out) noexcept nogil:
        cdef double[STACK_BUFFER_ROWS] operand
        cdef Py_ssize_t term, row
        cdef double coefficient
        for row in range(count):
            out[row] = 0
        for term in range(self.sources.shape[0]):
            batch.read_numbers(self.sources[term], start, count, operand)
            coefficient = self.coefficients[term]
            for row in range(count):
                out[row] += coefficient * operand[row]
