"""`exp` and `log` of arrays, to within one unit in the last place.

The results of NumPy and libm depend on the instruction set, so nothing that reaches a model may use them.
"""

from libc.stdint cimport int64_t, uint64_t

from arrowgbm._kernels.runtime.vector_math cimport (
    bits_to_double,
    clip,
    double_to_bits,
    int64_to_double,
    round_to_int64,
)

import numpy as np

# The high part has 21 trailing zero bits, so its product with an exponent is exact.
cdef double LOG_2_HIGH = 0.6931471803691238, LOG_2_LOW = 1.9082149292705877e-10


cdef inline double exp(double x) noexcept nogil:
    """Return 2^k e^r for |r| <= log(2) / 2, from the Taylor series of e^r."""
    cdef double clipped = clip(x, -708, 709), series = 0, coefficient = 1 / 6227020800.0  # 1 / 13!
    cdef int64_t k = round_to_int64(clipped * 1.4426950408889634)
    cdef double r = (clipped - int64_to_double(k) * LOG_2_HIGH) - int64_to_double(k) * LOG_2_LOW
    cdef int degree
    for degree in range(13, 1, -1):
        series = series * r + coefficient
        coefficient *= degree
    return (1 + (r + r * r * series)) * bits_to_double((k + 1023) << 52) if x == x else x


cdef inline double log(double x) noexcept nogil:
    """Return k log(2) + log(1 + f) for 1 + f in [1 / sqrt(2), sqrt(2)), from the series of 2 atanh(s)."""
    cdef int64_t k = <int64_t>(<uint64_t>(double_to_bits(x) + 0x00095F619980C433LL) >> 52) - 1023
    cdef double f = bits_to_double(double_to_bits(x) - <int64_t>(<uint64_t>k << 52)) - 1
    cdef double s = f / (2 + f), series = 0
    cdef int degree
    for degree in range(21, 1, -2):
        series = (series + 2.0 / degree) * (s * s)
    return int64_to_double(k) * LOG_2_HIGH + (f - (s * (f - series) - int64_to_double(k) * LOG_2_LOW))


def compute_exp(values):
    """Return an array of the shape of `values`, which are clipped so that it is positive and finite."""
    result = np.array(values, np.float64, order="C")
    cdef double[::1] flat = result.reshape(-1)
    cdef Py_ssize_t index
    with nogil:
        for index in range(flat.shape[0]):
            flat[index] = exp(flat[index])
    return result


def compute_log(values):
    """Return an array of the shape of `values`, which must be positive and finite."""
    result = np.array(values, np.float64, order="C")
    cdef double[::1] flat = result.reshape(-1)
    cdef Py_ssize_t index
    with nogil:
        for index in range(flat.shape[0]):
            flat[index] = log(flat[index])
    return result
