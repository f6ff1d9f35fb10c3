from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport int32_t, uint8_t, uint16_t

ctypedef fused bin_t:
    uint8_t
    uint16_t

# Mirrors NODE_DTYPE.
cdef packed struct BinnedNode:
    int32_t feature
    int32_t right
    int32_t category_set
    uint16_t bin_threshold
    uint8_t missing_left
    uint8_t padding


cdef class BinnedMatrix:
    cdef readonly list arrays
    cdef readonly Py_ssize_t n_rows
    cdef readonly bint wide
    cdef const void** data


cdef inline BinnedNode* get_node_pointer(array) except NULL:
    """Return the data of a NODE_DTYPE array. Much faster than a memoryview, which validates each field."""
    cdef Py_buffer buffer
    PyObject_GetBuffer(array, &buffer, PyBUF_SIMPLE)
    cdef void* nodes = buffer.buf
    PyBuffer_Release(&buffer)
    return <BinnedNode*>nodes
