cimport cython
from libc.stdint cimport int32_t, uint8_t

from arrowgbm._kernels.runtime.thread_pool cimport ThreadPool

cpdef enum Loss:
    SQUARED
    PINBALL  # `parameter` is the quantile level
    HUBER  # `parameter` is delta; the reported loss is the absolute error
    POISSON
    GAMMA
    TWEEDIE  # `parameter` is the variance power
    LOGISTIC
    SOFTMAX
    CROSS_ENTROPY  # `LOGISTIC` for targets in [0, 1]

cdef struct LossContext:
    Loss loss
    double parameter
    Py_ssize_t n_rows
    Py_ssize_t n_outputs
    const double* scores
    const double* regression_targets
    const int32_t* classes
    const uint8_t* uint8_classes
    const double* weights
    float* gradients
    float* hessians
    double* chunk_losses
    double* exponentials  # (n_threads, n_outputs, STACK_BUFFER_ROWS)


@cython.final
cdef class LossKernel:
    cdef LossContext ctx
    cdef ThreadPool thread_pool
    cdef object arrays

    cpdef double evaluate(self) except? -1 nogil
