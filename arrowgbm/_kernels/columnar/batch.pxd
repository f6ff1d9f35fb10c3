from libc.stdint cimport int32_t, int64_t, uint8_t

from arrowgbm._kernels.columnar.category_table cimport CategoryHashTable
from arrowgbm._kernels.columnar.chunk_view cimport ChunkView


cdef struct ColumnLocation:
    Py_ssize_t column_index  # negative if the feature is all missing
    Py_ssize_t element
    CategoryHashTable* categories


cdef struct ChunkList:
    const ChunkView* views
    Py_ssize_t count


# One feature's floats from a start row to the end of its chunk, readable in place.
cdef struct StridedSlice:
    const char* data  # NULL if the values need decoding
    Py_ssize_t n_rows
    Py_ssize_t step  # in bytes
    Py_ssize_t size  # bytes per value: 4 or 8


# The stored entries [first, end) of a sparse column within a row range. All other rows are zero.
cdef struct SparseSlice:
    const ChunkView* view  # NULL if the column is not sparse
    int64_t first
    int64_t end


cdef struct TextSlice:
    const uint8_t* data
    Py_ssize_t length  # in bytes; -1 if the value is null or is not text


cdef class ColumnMapping:
    cdef ColumnLocation* locations
    cdef Py_ssize_t size
    cdef list tables


# Computes a derived feature from a batch's inputs. Subclasses must be thread-safe.
cdef class ValueReader:
    # Writes rows [start, start + count) to `out`, with count <= STACK_BUFFER_ROWS. NaN is missing.
    cdef void read_chunk(self, Batch batch, Py_ssize_t start, Py_ssize_t count, double* out) noexcept nogil


cdef class Batch:
    cdef readonly Py_ssize_t n_rows
    cdef readonly Py_ssize_t n_features
    cdef readonly list columns
    cdef readonly ColumnMapping mapping
    cdef readonly object selection
    cdef Py_ssize_t block_rows  # rows to read from one feature before switching to the next
    cdef ChunkList* chunks
    cdef const int64_t* rows
    cdef tuple readers  # feature n_inputs + i is computed by readers[i]

    cdef StridedSlice get_strided_slice(self, Py_ssize_t feature, Py_ssize_t start) noexcept nogil
    cdef SparseSlice get_sparse_slice(
        self, Py_ssize_t feature, Py_ssize_t start, Py_ssize_t count
    ) noexcept nogil

    # Thread-safe. Each writes rows [start, start + count) of input feature `feature` to `out[:count]`.

    # For non-categorical and derived features. Missing values are NaN.
    cdef void read_numbers(
        self, Py_ssize_t feature, Py_ssize_t start, Py_ssize_t count, double* out
    ) noexcept nogil
    # For text features. The slices point into the column's buffers.
    cdef void read_texts(
        self, Py_ssize_t feature, Py_ssize_t start, Py_ssize_t count, TextSlice* out
    ) noexcept nogil
    # For categorical features. A code is an index into the schema's categories, NULL_CODE or UNSEEN_CODE.
    cdef void read_codes(
        self, Py_ssize_t feature, Py_ssize_t start, Py_ssize_t count, int32_t* out
    ) noexcept nogil
