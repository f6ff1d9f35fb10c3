"""Views the values of one record as one-row columns, without allocating an array per value."""

from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.math cimport NAN
from libc.stdint cimport int64_t, uint8_t

from arrowgbm._kernels.columnar.chunk_view cimport ChunkView, Storage
from arrowgbm._kernels.columnar.column_view cimport ColumnView, to_field_info

import datetime as dt

import numpy as np

cdef uint8_t NO_VALID_ROWS = 0
cdef tuple FLOAT_TYPES = (float, np.float32, np.float16)
cdef tuple DATE_TYPES = (dt.date, dt.datetime)  # not their subclasses: pandas' Timestamp has nanoseconds
cdef object ABSENT = object()
cdef object EPOCH = dt.datetime(1970, 1, 1), UTC_EPOCH = EPOCH.replace(tzinfo=dt.UTC)
cdef object MICROSECOND = dt.timedelta(microseconds=1)


cdef class Scalar:
    """Backing storage for the view of one value."""

    cdef double number
    cdef int64_t[2] integers  # an integer, or the start and end offsets of a string
    cdef const void* characters
    cdef object text


cdef int64_t count_microseconds(instant) except? -1:
    """Return the time since 1970 of a date or datetime. One without a time zone is in UTC."""
    if type(instant) is dt.date:
        return (instant - EPOCH.date()) // MICROSECOND
    return (instant - (EPOCH if instant.utcoffset() is None else UTC_EPOCH)) // MICROSECOND


cdef ColumnView view_scalar(value, tuple fields):
    """Return a one-row view of `value`, or None unless it is None, a float, an int64, a string or a date."""
    cdef ColumnView column = ColumnView.__new__(ColumnView, 1)
    cdef Scalar scalar = Scalar.__new__(Scalar)
    cdef ChunkView* view = column.views
    cdef Py_ssize_t length
    cdef int overflowed
    field = fields[0]
    view.n_rows = view.step = column.n_rows = 1
    column.owner = scalar
    if value is None or isinstance(value, float) or isinstance(value, FLOAT_TYPES):
        scalar.number = NAN if value is None else value
        view.storage, view.data = Storage.FLOAT64, &scalar.number
        if scalar.number != scalar.number:
            view.validity, field = &NO_VALID_ROWS, fields[2]
    elif isinstance(value, int):
        scalar.integers[0] = PyLong_AsLongLongAndOverflow(value, &overflowed)
        view.storage, view.data = Storage.INT64, scalar.integers
        if overflowed:
            return None
    elif isinstance(value, str):
        scalar.text, scalar.characters = value, PyUnicode_AsUTF8AndSize(value, &length)
        scalar.integers[1] = length
        view.storage, view.data, view.text = Storage.TEXT64, scalar.integers, &scalar.characters
        field = fields[1]
    elif type(value) in DATE_TYPES and fields[2].kind == "instant":
        scalar.integers[0], field = count_microseconds(value), fields[2]
        view.storage, view.data = Storage.INT64, scalar.integers
        view.ticks_per_second, view.seconds_per_tick = 1_000_000, 1
    else:
        return None
    column.field = to_field_info(field)
    return column


def view_record(record, dict fields_by_name, view_column):
    """Return a ColumnView for each name in `fields_by_name` that `record` contains.

    `fields_by_name[name]` holds three FieldInfos: for a number, a string and a missing value, which has
    the column's own kind. `view_column(value, name)` is the fallback for other value types.
    """
    cdef list columns = []
    for name, fields in fields_by_name.items():
        value = record.get(name, ABSENT)
        if value is not ABSENT:
            column = view_scalar(value, fields)
            columns.append(view_column(value, name) if column is None else column)
    return columns
