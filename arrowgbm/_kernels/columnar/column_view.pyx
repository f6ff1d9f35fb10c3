"""Zero-copy views of columns, through Arrow's C data interface or NumPy's buffers."""

from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.object cimport PyObject, PyTypeObject
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.stdlib cimport atoi
from libc.string cimport memcpy, memset, strchr, strcmp, strncmp

from arrowgbm._kernels.columnar.chunk_view cimport Interval, Storage
from arrowgbm._kernels.columnar.value_decoding cimport decode_integer, int128, is_null

import re
from typing import NamedTuple

import numpy as np


cdef struct ArrowSchema:
    const char* format
    const char* name
    const char* metadata
    int64_t flags
    int64_t n_children
    ArrowSchema** children
    ArrowSchema* dictionary
    void (*release)(ArrowSchema*) noexcept nogil
    void* private_data

cdef struct ArrowArray:
    int64_t length
    int64_t null_count
    int64_t offset
    int64_t n_buffers
    int64_t n_children
    const void** buffers
    ArrowArray** children
    ArrowArray* dictionary
    void (*release)(ArrowArray*) noexcept nogil
    void* private_data

cdef struct ArrowArrayStream:
    int (*get_schema)(ArrowArrayStream*, ArrowSchema*) noexcept nogil
    int (*get_next)(ArrowArrayStream*, ArrowArray*) noexcept nogil
    const char* (*get_last_error)(ArrowArrayStream*) noexcept nogil
    void (*release)(ArrowArrayStream*) noexcept nogil
    void* private_data

cdef const char* NUMBER_FORMATS = "cCsSiIlLbefg"  # in the order of Storage, from INT8
cdef const char* TIME_UNITS = "smun"
cdef int64_t[4] TICKS_PER_SECOND = [1, 1000, 1000000, 1000000000]
cdef dict NUMPY_STORAGE = {
    ("b", 1): Storage.UINT8, ("u", 1): Storage.UINT8, ("u", 2): Storage.UINT16, ("u", 4): Storage.UINT32,
    ("u", 8): Storage.UINT64, ("i", 1): Storage.INT8, ("i", 2): Storage.INT16, ("i", 4): Storage.INT32,
    ("i", 8): Storage.INT64, ("f", 2): Storage.FLOAT16, ("f", 4): Storage.FLOAT32, ("f", 8): Storage.FLOAT64,
}
# Extension types whose storage holds the values.
cdef set TRANSPARENT_EXTENSIONS = {"arrow.uuid", "arrow.json", "arrow.fixed_shape_tensor"}
cdef object HUGEINT_PATTERN = re.compile(r'"type_name":\s*"(u?)hugeint"')


class FieldInfo(NamedTuple):
    """The name and logical type of a column.

    `kind` is "number", "instant", "time", "duration", "string", "binary", "missing", or None if unsupported.
    `width` is the number of elements per row of an embedding or a matrix, and None for a scalar column.
    """

    name: str | None
    kind: str | None
    width: int | None
    is_dictionary: bool


cdef object to_field_info(values):
    """Return the 4-tuple `values` as a FieldInfo, bypassing the slow Python-level `FieldInfo.__new__`."""
    if type(values) is FieldInfo:
        return values
    cdef tuple arguments = (values,)
    return (<PyTypeObject*>tuple).tp_new(<type>FieldInfo, <PyObject*>arguments, NULL)


cdef class ColumnView:
    """All chunks of one column, described by the FieldInfo `field`."""

    def __cinit__(self, Py_ssize_t n_views):
        # The second half is for the chunks' dictionaries.
        self.views = <ChunkView*>PyMem_Calloc(2 * n_views + 1, sizeof(ChunkView))
        if self.views == NULL:
            raise MemoryError
        self.n_views = n_views

    def __dealloc__(self):
        PyMem_Free(self.views)

    def read_sparse_as_missing(self):
        """If this is a sparse matrix, read the entries that it does not store as missing."""
        self.views.sparse_is_missing = True


cdef class ArrowChunk:
    cdef ArrowArray array

    def __dealloc__(self):
        if self.array.release != NULL:
            self.array.release(&self.array)


cdef class ArrowExport:
    """Owns the schema and chunks of exported Arrow data, until the last view of them is released."""

    cdef ArrowSchema schema
    cdef list chunks

    def __cinit__(self, source):
        self.chunks = []
        if hasattr(type(source), "__arrow_c_array__"):
            self._import_array(source.__arrow_c_array__())
        else:
            self._import_stream(source.__arrow_c_stream__())

    def __dealloc__(self):
        if self.schema.release != NULL:
            self.schema.release(&self.schema)

    cdef _import_array(self, capsules):
        cdef ArrowSchema* schema = <ArrowSchema*>PyCapsule_GetPointer(capsules[0], "arrow_schema")
        cdef ArrowArray* array = <ArrowArray*>PyCapsule_GetPointer(capsules[1], "arrow_array")
        cdef ArrowChunk chunk = ArrowChunk.__new__(ArrowChunk)
        self.schema, chunk.array = schema[0], array[0]
        schema.release = NULL
        array.release = NULL
        self.chunks.append(chunk)

    cdef _import_stream(self, capsule):
        cdef ArrowArrayStream* stream = <ArrowArrayStream*>PyCapsule_GetPointer(capsule, "arrow_array_stream")
        cdef ArrowChunk chunk
        cdef bint failed = stream.get_schema(stream, &self.schema)
        while not failed:
            chunk = ArrowChunk.__new__(ArrowChunk)
            failed = stream.get_next(stream, &chunk.array)
            if not failed and chunk.array.release == NULL:
                return
            self.chunks.append(chunk)
        cdef const char* message = stream.get_last_error(stream)
        raise OSError(message.decode(errors="replace") if message else "the Arrow stream failed")


cdef str parse_time_format(const char* format, ChunkView* view):
    if format[1] == b"d":
        view.storage = Storage.INT32 if format[2] == b"D" else Storage.INT64
        view.ticks_per_second, view.seconds_per_tick = (1, 86400) if format[2] == b"D" else (1000, 1)
        return "instant"
    if format[1] == b"i":
        view.storage, view.size = Storage.INTERVAL, 8 if format[2] == b"D" else sizeof(Interval)
        return None if format[2] == b"M" else "duration"
    cdef int unit = strchr(TIME_UNITS, format[2]) - TIME_UNITS
    view.storage = Storage.INT32 if format[1] == b"t" and unit < 2 else Storage.INT64
    view.ticks_per_second, view.seconds_per_tick = TICKS_PER_SECOND[unit], 1
    return "instant" if format[1] == b"s" else "time" if format[1] == b"t" else "duration"


cdef str parse_format(const char* format, ChunkView* view):
    """Set the storage fields of `view` from an Arrow format string, and return the FieldInfo kind."""
    cdef const char* match = strchr(NUMBER_FORMATS, format[0])
    cdef char type_code = format[1] if format[0] == b"v" else format[0]
    if match:
        view.storage = <Storage>(<int>Storage.INT8 + (match - NUMBER_FORMATS))
        return "number"
    if type_code in b"uUzZ":
        view.storage = (
            Storage.TEXT_VIEW if format[0] == b"v"
            else Storage.TEXT32 if type_code in b"uz"
            else Storage.TEXT64
        )
        return "string" if type_code in b"uU" else "binary"
    if type_code == b"t":
        return parse_time_format(format, view)
    if type_code == b"w":
        view.storage, view.size = Storage.TEXT_FIXED, atoi(format + 2)
        return "binary"
    if type_code == b"d":
        match = strchr(format, b",") + 1
        view.storage, view.scale = Storage.DECIMAL, atoi(match)
        match = strchr(match, b",")
        view.size = atoi(match + 1) // 8 if match else 16
        return "number"
    # Polars-specific formats for 128-bit integers.
    if strcmp(format, "_pli128") == 0 or strcmp(format, "_plu128") == 0:
        view.storage, view.size = Storage.DECIMAL if format[3] == b"i" else Storage.UINT128, 16
        return "number"
    return "missing" if type_code == b"n" else None


cdef tuple read_extension(const ArrowSchema* schema):
    """Return the name and metadata of the schema's extension type, or None."""
    cdef const char* cursor = schema.metadata
    cdef int32_t n_pairs, length
    if cursor == NULL:
        return None
    memcpy(&n_pairs, cursor, 4)
    cursor += 4
    strings = []
    for _ in range(2 * n_pairs):
        memcpy(&length, cursor, 4)
        strings.append(cursor[4:4 + length].decode(errors="replace"))
        cursor += 4 + length
    metadata = dict(zip(strings[::2], strings[1::2]))
    name = metadata.get("ARROW:extension:name")
    return (name, metadata.get("ARROW:extension:metadata", "")) if name else None


cdef str parse_type(const ArrowSchema* schema, ChunkView* view):
    """Call `parse_format`, but return None for an extension type whose storage has another meaning."""
    extension = read_extension(schema)
    if extension is None or extension[0] in TRANSPARENT_EXTENSIONS:
        return parse_format(schema.format, view)
    match = HUGEINT_PATTERN.search(extension[1]) if extension[0] == "arrow.opaque" else None
    if match and strcmp(schema.format, "w:16") == 0:
        view.storage, view.size = Storage.UINT128 if match[1] else Storage.DECIMAL, 16
        return "number"
    return None


cdef inline const uint8_t* get_validity(const ArrowArray* array) noexcept:
    return <const uint8_t*>array.buffers[0] if array.null_count else NULL


cdef void set_buffers(ChunkView* view, const ArrowArray* array) noexcept:
    view.n_rows, view.offset, view.step = array.length, array.offset, 1
    if view.storage != Storage.NULL_TYPE and array.length:
        view.validity, view.data, view.text = get_validity(array), array.buffers[1], array.buffers + 2


cdef bint has_months(const ChunkView* view) noexcept:
    """Return whether any interval has a month component. Months vary in length, so it is not a duration."""
    cdef int64_t item
    if view.storage != Storage.INTERVAL or view.size != sizeof(Interval):
        return False
    for item in range(view.offset, view.offset + view.n_rows):
        if (<const Interval*>view.data)[item].months and not is_null(view, item):
            return True
    return False


cdef ColumnView view_column(ArrowExport export, Py_ssize_t child, name):
    """View column `child` of an exported table, or the exported array itself if `child` is negative."""
    cdef ArrowSchema* schema = export.schema.children[child] if child >= 0 else &export.schema
    cdef ColumnView column = ColumnView.__new__(ColumnView, len(export.chunks))
    cdef ChunkView item_template, dictionary_template
    cdef int64_t width = atoi(schema.format + 3) if strncmp(schema.format, "+w:", 3) == 0 else 0
    memset(&item_template, 0, sizeof(ChunkView))
    dictionary_template = item_template
    column.extension = read_extension(schema)
    if column.extension and column.extension[0] not in TRANSPARENT_EXTENSIONS:
        width = 0
    kind = parse_type(schema.children[0] if width else schema, &item_template)
    if width and (kind != "number" or schema.children[0].dictionary != NULL):
        kind = None
    if schema.dictionary and kind is not None:
        kind = None if schema.dictionary.dictionary else parse_type(schema.dictionary, &dictionary_template)
    cdef const char* value_format = schema.dictionary.format if schema.dictionary else schema.format
    if strncmp(value_format, "ts", 2) == 0:
        column.time_zone = value_format[4:].decode() or None
    column.is_date = strncmp(value_format, "td", 2) == 0
    column.owner = export

    cdef ChunkView* view = column.views
    cdef ArrowArray* array
    cdef int64_t parent_offset
    cdef ArrowChunk chunk
    for chunk in export.chunks:
        array = chunk.array.children[child] if child >= 0 else &chunk.array
        parent_offset = chunk.array.offset if child >= 0 else 0
        if kind is not None:
            view[0] = item_template
            set_buffers(view, array.children[0] if width else array)
            if width:
                view.row_validity, view.row_offset = get_validity(array), array.offset + parent_offset
                view.offset += view.row_offset * width
                view.step, view.element_step = width, 1
            else:
                view.offset += parent_offset
            if schema.dictionary:
                view.dictionary = view + column.n_views
                view[column.n_views] = dictionary_template
                set_buffers(view + column.n_views, array.dictionary)
        view.first_row, view.n_rows = column.n_rows, chunk.array.length
        column.n_rows += view.n_rows
        if kind == "duration" and has_months(view.dictionary if view.dictionary else view):
            kind = None
        view += 1
    column.field = to_field_info((name, kind, width or None, schema.dictionary != NULL))
    return column


def compute_rounding_errors(ColumnView column not None):
    """Return each value minus its float64 rounding: zeros, except in a scalar column of 64-bit integers."""
    result = np.zeros(column.n_rows)
    cdef double[::1] errors = result
    cdef ChunkView view
    cdef int64_t row, bits
    cdef int128 value
    for view in column.views[:column.n_views]:
        if view.storage in (Storage.INT64, Storage.UINT64) and not (view.ticks_per_second or view.dictionary):
            for row in range(view.n_rows):
                bits = decode_integer(&view, view.offset + row * view.step)
                value = <int128><uint64_t>bits if view.storage == Storage.UINT64 else <int128>bits
                errors[view.first_row + row] = value - <int128><double>value
    return result


def view_arrow_column(array, name):
    """View an Arrow array, a chunked array or a Polars Series."""
    return view_column(ArrowExport.__new__(ArrowExport, array), -1, name)


def view_arrow_table(table):
    """View each column of an in-memory table."""
    cdef ArrowExport export = ArrowExport.__new__(ArrowExport, table)
    cdef ArrowChunk chunk
    if strcmp(export.schema.format, "+s"):
        raise TypeError("X must be a table, but this Arrow data is a single column")
    for chunk in export.chunks:
        if chunk.array.null_count > 0:
            raise ValueError("X must be a table, but this Arrow data has whole rows that are null")
    return [
        view_column(export, child, export.schema.children[child].name.decode())
        for child in range(export.schema.n_children)
    ]


def view_numpy_array(array, name):
    """View a 1-D or 2-D real array with any strides. Copies unaligned, byte-swapped or unsupported dtypes."""
    dtype = array.dtype
    storage = NUMPY_STORAGE.get((dtype.kind, dtype.itemsize))
    if storage is None or not dtype.isnative or not array.flags.aligned:
        return view_numpy_array(array.astype(float if storage is None else dtype.newbyteorder("=")), name)
    cdef ColumnView column = ColumnView.__new__(ColumnView, 1)
    cdef ChunkView* view = column.views
    cdef Py_buffer buffer
    PyObject_GetBuffer(array, &buffer, PyBUF_STRIDES)
    view.storage, view.data = storage, buffer.buf
    view.n_rows = column.n_rows = buffer.shape[0]
    view.step = buffer.strides[0] // buffer.itemsize
    view.element_step = buffer.strides[buffer.ndim - 1] // buffer.itemsize
    column.field = to_field_info((name, "number", buffer.shape[1] if buffer.ndim == 2 else None, False))
    column.owner = array
    PyBuffer_Release(&buffer)
    return column


def view_sparse_matrix(values, const int32_t[::1] rows, const int64_t[::1] starts, Py_ssize_t n_rows):
    """View a CSC matrix whose row indices ascend within each column."""
    cdef ColumnView column = view_numpy_array(values, None)
    column.views.sparse_rows = &rows[0] if rows.shape[0] else NULL
    column.views.sparse_starts = &starts[0]
    column.views.n_rows = column.n_rows = n_rows
    column.field = to_field_info((None, "number", starts.shape[0] - 1, False))
    column.owner = (column.owner, rows.base, starts.base)
    return column
