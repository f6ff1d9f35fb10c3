from arrowgbm._kernels.columnar.chunk_view cimport ChunkView


cdef class ColumnView:
    cdef readonly object field  # FieldInfo
    cdef readonly object extension  # (name, serialized metadata) of an Arrow extension type, or None
    cdef readonly object time_zone  # of a timestamp, or None
    cdef readonly bint is_date  # as opposed to a timestamp
    cdef readonly Py_ssize_t n_rows
    cdef ChunkView* views
    cdef Py_ssize_t n_views
    cdef object owner  # keeps the viewed buffers alive


cdef object to_field_info(values)
