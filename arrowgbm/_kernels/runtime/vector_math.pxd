"""Branch-free arithmetic that compilers vectorise and that rounds identically on every instruction set."""

from libc.stdint cimport int64_t, uint64_t


cdef inline int64_t double_to_bits(double x) noexcept nogil:
    return (<int64_t*>&x)[0]


cdef inline double bits_to_double(int64_t bits) noexcept nogil:
    return (<double*>&bits)[0]


cdef inline double maximum(double a, double b) noexcept nogil:
    return a if a > b else b


cdef inline double minimum(double a, double b) noexcept nogil:
    return a if a < b else b


cdef inline double clip(double x, double low, double high) noexcept nogil:
    return minimum(maximum(x, low), high)


cdef inline int64_t round_to_int64(double x) noexcept nogil:
    """Round |x| < 2^51 by adding 1.5 * 2^52, because AVX2 has no double-to-int64 conversion."""
    return double_to_bits(x + 6755399441055744.0) - 0x4338000000000000LL


cdef inline double int64_to_double(int64_t integer) noexcept nogil:
    """Convert |integer| < 2^51 to a double: the inverse of `round_to_int64`."""
    return bits_to_double(integer + 0x4338000000000000LL) - 6755399441055744.0


cdef inline double exp(double x) noexcept nogil:
    """Return e^x to a relative error of 1e-11, with x clipped to +-700."""
    x = clip(x, -700, 700)
    cdef int64_t exponent = round_to_int64(x * 1.4426950408889634)
    cdef double r = x - int64_to_double(exponent) * 0.6931471805599453, r2 = r * r
    cdef double even = 1 + r2 * (1 / 2.0 + r2 * (1 / 24.0 + r2 * (1 / 720.0 + r2 * (1 / 40320.0))))
    cdef double odd = 1 + r2 * (1 / 6.0 + r2 * (1 / 120.0 + r2 * (1 / 5040.0 + r2 * (1 / 362880.0))))
    return (even + r * odd) * bits_to_double((exponent + 1023) << 52)


cdef inline double log(double x) noexcept nogil:
    """Return ln(x) for x > 0, to an absolute error of 1e-10.

    Evaluates the series of 2 atanh((m - 1) / (m + 1)) for a mantissa m near 1.
    """
    cdef int64_t exponent = <int64_t>(<uint64_t>(double_to_bits(x) + 0x00095F619980C433LL) >> 52) - 1023
    cdef double mantissa = bits_to_double(double_to_bits(x) - <int64_t>(<uint64_t>exponent << 52))
    cdef double s = (mantissa - 1) / (mantissa + 1), z = s * s
    cdef double series = 2 + z * (2 / 3.0 + z * (2 / 5.0 + z * (2 / 7.0 + z * (2 / 9.0 + z * (2 / 11.0)))))
    return int64_to_double(exponent) * 0.6931471805599453 + s * series


cdef inline double sum_values(const double* values, Py_ssize_t n) noexcept nogil:
    """Sum `values[:n]` in eight explicit accumulators, because compilers may not reorder additions."""
    cdef double[8] sums
    cdef Py_ssize_t i, lane
    for lane in range(8):
        sums[lane] = 0
    for i in range(n // 8):
        for lane in range(8):
            sums[lane] += values[8 * i + lane]
    for i in range(n - n % 8, n):
        sums[0] += values[i]
    return ((sums[0] + sums[4]) + (sums[2] + sums[6])) + ((sums[1] + sums[5]) + (sums[3] + sums[7]))


cdef inline double dot(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    cdef double[8] sums
    cdef Py_ssize_t i, lane
    for lane in range(8):
        sums[lane] = 0
    for i in range(n // 8):
        for lane in range(8):
            sums[lane] += a[8 * i + lane] * b[8 * i + lane]
    for i in range(n - n % 8, n):
        sums[0] += a[i] * b[i]
    return sum_values(sums, 8)
