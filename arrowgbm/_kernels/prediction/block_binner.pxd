from libc.stdint cimport uint16_t

from arrowgbm._kernels.binning.bin_mapper cimport BinMapper
from arrowgbm._kernels.columnar.batch cimport Batch, StridedSlice
from arrowgbm._kernels.columnar.category_combination_table cimport Combination
from arrowgbm._kernels.runtime.intrinsics cimport F32_LANES
from arrowgbm._kernels.traversal.row_masks cimport BLOCK_ROWS

cdef enum:
    TILE_STRIDE = BLOCK_ROWS + F32_LANES  # padded, so that its columns fall in different cache sets

cdef struct ColumnSource:
    Py_ssize_t source
    const uint16_t* bin_of_code  # NULL for a numeric column
    const Combination* combination  # if not NULL, its codes replace those of `source`

# Up to F32_LANES adjacent columns of a row-major matrix, transposed to column-major float32.
cdef struct TransposedTile:
    float[F32_LANES * TILE_STRIDE] values
    StridedSlice first_column
    Py_ssize_t n_rows


cdef class BlockBinner:
    cdef Py_ssize_t n_columns, n_regressors
    cdef object owners  # keeps alive the arrays that `columns` points to
    cdef BinMapper bin_mapper
    cdef ColumnSource* columns
    cdef const Py_ssize_t[::1] regressor_slots

    cdef void read_row(self, const double* row, uint16_t** bins, double* regressors) noexcept nogil
    cdef Py_ssize_t _bin_in_place(
        self, Py_ssize_t column, StridedSlice strided, Py_ssize_t n_rows, TransposedTile* tile, uint16_t* bins
    ) noexcept nogil
    cdef void read_bins(
        self, Batch batch, Py_ssize_t start, Py_ssize_t n_rows, TransposedTile* tile, uint16_t** bins
    ) noexcept nogil
    cdef void read_regressors(
        self, Batch batch, Py_ssize_t start, Py_ssize_t n_rows, double* values
    ) noexcept nogil
