"""Reads row ranges of a table's input features, for any storage type and chunk layout."""

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.ref cimport PyObject
from libc.math cimport NAN

from arrowgbm._kernels.columnar.category_table cimport NULL_CODE, CategoryTable
from arrowgbm._kernels.columnar.chunk_view cimport Storage
from arrowgbm._kernels.columnar.column_view cimport ColumnView
from arrowgbm._kernels.columnar.run_decoding cimport (
    RowRun,
    find_sparse_entry,
    get_dictionary_index,
    get_item,
    read_run_codes,
    read_run_numbers,
)
from arrowgbm._kernels.columnar.value_decoding cimport decode_key, is_null
from arrowgbm._kernels.runtime.row_chunks cimport STACK_BUFFER_ROWS

import numpy as np


cdef extern from "Python.h" nogil:
    PyObject* get_tuple_item "PyTuple_GET_ITEM"(PyObject* items, Py_ssize_t index)

cdef enum:
    COLUMN_MAJOR_BLOCK_ROWS = 16384


cdef void read_run_texts(RowRun run, TextSlice* out) noexcept nogil:
    cdef const ChunkView* values = run.view.dictionary if run.view.dictionary else run.view
    cdef Py_ssize_t i
    cdef int64_t item
    if values.storage < Storage.TEXT32:
        return
    for i in range(run.count):
        item = get_item(run, i)
        if run.view.dictionary:
            item = get_dictionary_index(run.view, item)
            if item < 0:
                continue
            item += values.offset
        if not is_null(values, item):
            out[i].length = decode_key(values, item, &out[i].data).length


cdef inline RowRun find_run(
    ChunkList chunks, Py_ssize_t element, const int64_t* rows, Py_ssize_t start, Py_ssize_t count
) noexcept nogil:
    """Return the longest prefix of rows [start, start + count) that is within one chunk."""
    cdef int64_t row = rows[start] if rows else start
    cdef Py_ssize_t low = 0, high = chunks.count - 1, middle, run_length = 1
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if chunks.views[middle].first_row <= row else (low, middle - 1)
    cdef const ChunkView* view = chunks.views + low
    cdef int64_t end = view.first_row + view.n_rows
    if rows == NULL:
        return RowRun(
            view=view, element=element, start=row - view.first_row, count=min(count, end - row), rows=NULL
        )
    if rows[start + count - 1] < end:
        run_length = count
    while run_length < count and rows[start + run_length] < end:
        run_length += 1
    return RowRun(view=view, element=element, start=0, count=run_length, rows=rows + start)


cdef class ColumnMapping:
    """Maps input features to columns.

    `locations[feature]` is (column index, element), or None if the feature is all missing.
    `tables[feature]` is the CategoryTable of a categorical feature, and otherwise None.
    """

    def __cinit__(self, list locations, list tables):
        cdef Py_ssize_t feature
        cdef ColumnLocation* location
        self.size = len(locations)
        self.tables = tables[:]
        self.locations = <ColumnLocation*>PyMem_Malloc((self.size + 1) * sizeof(ColumnLocation))
        if self.locations == NULL:
            raise MemoryError
        self.locations[self.size] = ColumnLocation(-1, 0, NULL)  # shared by all derived features
        for feature, (column_and_element, table) in enumerate(zip(locations, tables, strict=True)):
            location = &self.locations[feature]
            location.column_index, location.element = column_and_element or (-1, 0)
            location.categories = NULL if table is None else &(<CategoryTable?>table).hash_table

    def __dealloc__(self):
        PyMem_Free(self.locations)


cdef class ValueReader:
    cdef void read_chunk(self, Batch batch, Py_ssize_t start, Py_ssize_t count, double* out) noexcept nogil:
        cdef Py_ssize_t row
        for row in range(count):
            out[row] = NAN


cdef class Batch:
    """In-memory rows viewed as input features. `selection` holds ascending int64 row indices, or None."""

    def __cinit__(self, list columns, ColumnMapping mapping not None, selection=None, tuple readers=()):
        cdef const int64_t[::1] rows = selection
        cdef ColumnView column
        cdef Py_ssize_t index
        self.columns, self.mapping = columns, mapping
        self.selection, self.readers, self.n_features = selection, readers, mapping.size + len(readers)
        self.n_rows = (<ColumnView?>columns[0]).n_rows
        self.chunks = <ChunkList*>PyMem_Malloc(len(columns) * sizeof(ChunkList))
        if self.chunks == NULL:
            raise MemoryError
        self.block_rows = COLUMN_MAJOR_BLOCK_ROWS
        for index, column in enumerate(columns):
            if column.n_views and column.views.step > column.views.element_step > 0:
                self.block_rows = STACK_BUFFER_ROWS  # row-major: adjacent features share cache lines
            if column.n_rows != self.n_rows:
                raise ValueError(f"the columns differ in length: {self.n_rows} and {column.n_rows} rows")
            self.chunks[index] = ChunkList(column.views, column.n_views)
        if selection is not None:
            if rows.shape[0] and not 0 <= rows[0] <= rows[rows.shape[0] - 1] < self.n_rows:
                raise IndexError(f"selection has row indices outside [0, {self.n_rows})")
            self.n_rows = rows.shape[0]
            self.rows = &rows[0] if self.n_rows else NULL

    def __dealloc__(self):
        PyMem_Free(self.chunks)

    cdef StridedSlice get_strided_slice(self, Py_ssize_t feature, Py_ssize_t start) noexcept nogil:
        cdef ColumnLocation location = self.mapping.locations[min(feature, self.mapping.size)]
        if location.column_index < 0 or self.rows:
            return StridedSlice(NULL, 0, 0, 0)
        cdef RowRun run = find_run(
            self.chunks[location.column_index], location.element, NULL, start, self.n_rows - start
        )
        cdef const ChunkView* view = run.view
        cdef Py_ssize_t size = 4 * (view.storage == Storage.FLOAT32) + 8 * (view.storage == Storage.FLOAT64)
        if size == 0 or view.validity or view.row_validity or view.sparse_starts:
            return StridedSlice(NULL, 0, 0, 0)
        return StridedSlice(
            data=<const char*>view.data + get_item(run, 0) * size,
            n_rows=run.count,
            step=view.step * size,
            size=size,
        )

    cdef SparseSlice get_sparse_slice(
        self, Py_ssize_t feature, Py_ssize_t start, Py_ssize_t count
    ) noexcept nogil:
        cdef ColumnLocation location = self.mapping.locations[min(feature, self.mapping.size)]
        if location.column_index < 0 or self.rows:
            return SparseSlice(NULL, 0, 0)
        cdef const ChunkView* view = self.chunks[location.column_index].views
        if view.sparse_starts == NULL or view.sparse_is_missing:
            return SparseSlice(NULL, 0, 0)
        return SparseSlice(
            view=view,
            first=find_sparse_entry(view, location.element, start),
            end=find_sparse_entry(view, location.element, start + count),
        )

    cdef void read_numbers(
        self, Py_ssize_t feature, Py_ssize_t start, Py_ssize_t count, double* out
    ) noexcept nogil:
        cdef ColumnLocation location = self.mapping.locations[min(feature, self.mapping.size)]
        cdef Py_ssize_t n_read = 0
        cdef RowRun run
        cdef PyObject* reader
        if feature >= self.mapping.size:
            reader = get_tuple_item(<PyObject*>self.readers, feature - self.mapping.size)
            while n_read < count:
                (<ValueReader>reader).read_chunk(
                    self, start + n_read, min(count - n_read, STACK_BUFFER_ROWS), out + n_read
                )
                n_read += STACK_BUFFER_ROWS
            return
        if location.column_index < 0:
            for n_read in range(count):
                out[n_read] = NAN
            return
        cdef ChunkList chunks = self.chunks[location.column_index]
        while n_read < count:
            run = find_run(chunks, location.element, self.rows, start + n_read, count - n_read)
            read_run_numbers(run, out + n_read)
            n_read += run.count

    cdef void read_codes(
        self, Py_ssize_t feature, Py_ssize_t start, Py_ssize_t count, int32_t* out
    ) noexcept nogil:
        cdef ColumnLocation location = self.mapping.locations[min(feature, self.mapping.size)]
        cdef Py_ssize_t n_read = 0
        cdef RowRun run
        if location.column_index < 0 or location.categories == NULL:
            for n_read in range(count):
                out[n_read] = NULL_CODE
            return
        cdef ChunkList chunks = self.chunks[location.column_index]
        while n_read < count:
            run = find_run(chunks, location.element, self.rows, start + n_read, count - n_read)
            read_run_codes(run, location.categories, out + n_read)
            n_read += run.count

    cdef void read_texts(
        self, Py_ssize_t feature, Py_ssize_t start, Py_ssize_t count, TextSlice* out
    ) noexcept nogil:
        cdef ColumnLocation location = self.mapping.locations[min(feature, self.mapping.size)]
        cdef Py_ssize_t row, n_read = 0
        cdef RowRun run
        for row in range(count):
            out[row] = TextSlice(NULL, -1)
        while location.column_index >= 0 and n_read < count:
            run = find_run(
                self.chunks[location.column_index], location.element, self.rows, start + n_read,
                count - n_read,
            )
            read_run_texts(run, out + n_read)
            n_read += run.count

    def take(self, rows):
        """Return a batch restricted to the ascending row indices `rows`."""
        rows = np.ascontiguousarray(rows, np.int64) if self.selection is None else self.selection[rows]
        return Batch(self.columns, self.mapping, rows, self.readers)

    def with_readers(self, tuple readers not None):
        """Return a batch whose features are the inputs, followed by the values of each ValueReader."""
        return Batch(self.columns, self.mapping, self.selection, readers)

    def get_numbers(self, Py_ssize_t feature):
        """Return one input feature as float64, of shape (n_rows,)."""
        result = np.empty(self.n_rows)
        cdef double[::1] out = result
        if not 0 <= feature < self.n_features:
            raise IndexError(f"feature={feature} is outside [0, {self.n_features})")
        if self.n_rows:
            with nogil:
                self.read_numbers(feature, 0, self.n_rows, &out[0])
        return result

    def get_codes(self, Py_ssize_t feature, Py_ssize_t start=0, stop=None):
        """Return the int32 codes of rows [start, stop) of one categorical feature."""
        cdef Py_ssize_t count = (self.n_rows if stop is None else stop) - start
        if not (0 <= feature < self.n_features and 0 <= start <= start + count <= self.n_rows):
            raise IndexError(f"feature={feature}, start={start} or stop={stop} is out of range")
        result = np.empty(count, np.int32)
        cdef int32_t[::1] out = result
        if count:
            with nogil:
                self.read_codes(feature, start, count, &out[0])
        return result


def create_column_batch(ColumnView column not None, CategoryTable table=None, Py_ssize_t element=0):
    """Return a batch whose only feature is one element of `column`, with category codes from `table`."""
    return Batch([column], ColumnMapping([(0, element)], [table]))
