"""Special functions on top of `vector_math`: branch-free, and identical on every instruction set."""

from libc.math cimport fabs

from arrowgbm._kernels.runtime.vector_math cimport exp, log

cdef enum:
    GAMMA_SHIFT = 6  # the recurrence raises the argument by this much, to where Stirling's series converges


cdef inline double log1p(double x) noexcept nogil:
    """Return ln(1 + x) for x >= 0. The second term corrects the rounding of 1 + x."""
    cdef double rounded = 1 + x
    return log(rounded) + (x - (rounded - 1)) / rounded


cdef inline double expm1(double x) noexcept nogil:
    return x + x * x * (0.5 + x / 6) if fabs(x) < 1e-4 else exp(x) - 1


cdef inline double compute_log_normal_tail_ratio(double z) noexcept nogil:
    """Return ln P(Z > z) + z^2 / 2 for a standard normal Z and z >= 0, to an absolute error of 1.2e-7.

    Uses the Chebyshev fit of erfc in Press et al., Numerical Recipes, 2nd edition, section 6.2.
    """
    cdef double t = 1 / (1 + z * 0.3535533905932738)
    cdef double series = -1.13520398 + t * (1.48851587 + t * (-0.82215223 + t * 0.17087277))
    series = 0.09678418 + t * (-0.18628806 + t * (0.27886807 + t * series))
    series = 1.00002368 + t * (0.37409196 + t * series)
    return log(0.5 * t) - 1.26551223 + t * series


cdef inline double compute_rising_factorial(double x) noexcept nogil:
    """Return x (x + 1) ... (x + 5)."""
    cdef double paired = x * (x + 5)
    return paired * (paired + 4) * (paired + 6)


cdef inline double compute_rising_factorial_derivative(double x) noexcept nogil:
    cdef double paired = x * (x + 5)
    return (2 * x + 5) * (24 + paired * (20 + 3 * paired))


cdef inline double compute_log_gamma_remainder(double inverse) noexcept nogil:
    """Return ln Gamma(x) minus Stirling's approximation, given 1 / x."""
    cdef double square = inverse * inverse
    return inverse * (1 / 12.0 - square * (1 / 360.0 - square * (1 / 1260.0)))


cdef inline double compute_digamma_remainder(double inverse) noexcept nogil:
    """Return digamma(x) - ln(x), given 1 / x."""
    cdef double square = inverse * inverse
    return -0.5 * inverse - square * (1 / 12.0 - square * (1 / 120.0 - square * (1 / 252.0)))


cdef inline void compute_gamma_differences(
    double x, double step, double* log_gamma, double* digamma
) noexcept nogil:
    """Write f(x + step) - f(x) for ln Gamma and for digamma, without cancellation when x >> step."""
    cdef double low = x + GAMMA_SHIFT, inverse_low = 1 / low, inverse_high = 1 / (low + step)
    cdef double log_ratio = log1p(step * inverse_low)
    cdef double inverse_factorial = 1 / compute_rising_factorial(x)
    cdef double high_factorial = compute_rising_factorial(x + step)
    log_gamma[0] = (
        (low - 0.5) * log_ratio + step * (log(low + step) - 1) - log(high_factorial * inverse_factorial)
        + (compute_log_gamma_remainder(inverse_high) - compute_log_gamma_remainder(inverse_low))
    )
    digamma[0] = (
        log_ratio + (compute_digamma_remainder(inverse_high) - compute_digamma_remainder(inverse_low))
        + compute_rising_factorial_derivative(x) * inverse_factorial
        - compute_rising_factorial_derivative(x + step) / high_factorial
    )
