"""Reads a block of rows for prediction: bins of the model's own thresholds, and linear-leaf regressors."""

cimport cython
from libc.stdint cimport int32_t
from libc.stdlib cimport free

from arrowgbm._kernels.binning.batch_binning cimport read_feature_bins
from arrowgbm._kernels.binning.simd_bin_search cimport SIMD_SEARCH_ROWS
from arrowgbm._kernels.columnar.category_combination_table cimport (
    CACHED_ROWS,
    CategoryCombinationTable,
    CodeCache,
    read_cached_codes,
    read_combination_codes,
    reset_code_cache,
)
from arrowgbm._kernels.columnar.category_table cimport TABLE_OFFSET
from arrowgbm._kernels.runtime.intrinsics cimport (
    count_trailing_zeros,
    get_i32_lane_indices,
    i32v,
    permute_i32,
    prefetch,
)
from arrowgbm._kernels.runtime.memory cimport CACHE_LINE_BYTES, allocate_zeros

cdef enum:
    MIN_TILED_COLUMNS = 5

ctypedef fused float_t:
    float
    double


cdef inline void transpose_square(const float_t* rows, Py_ssize_t step, float* columns) noexcept nogil:
    """Transpose an F32_LANES x F32_LANES submatrix with log2(F32_LANES) perfect shuffles."""
    cdef i32v[F32_LANES] vectors, shuffled
    cdef i32v low_order = (get_i32_lane_indices() >> 1) + (get_i32_lane_indices() & 1) * F32_LANES
    cdef i32v high_order = low_order + F32_LANES // 2
    cdef Py_ssize_t index, lane, half = F32_LANES // 2
    for index in range(F32_LANES):
        prefetch(rows + index * step + 2 * F32_LANES)  # for a later tile
        if float_t is float:
            vectors[index] = (<const i32v*>(rows + index * step))[0]
        else:
            for lane in range(F32_LANES):
                (<float*>&vectors[index])[lane] = <float>rows[index * step + lane]
    for _ in range(count_trailing_zeros(F32_LANES)):
        for index in range(half):
            shuffled[2 * index] = permute_i32(vectors[index], vectors[half + index], low_order)
            shuffled[2 * index + 1] = permute_i32(vectors[index], vectors[half + index], high_order)
        for index in range(F32_LANES):
            vectors[index] = shuffled[index]
    for index in range(F32_LANES):
        (<i32v*>(columns + index * TILE_STRIDE))[0] = vectors[index]


cdef inline void fill_tile(
    const float_t* rows, StridedSlice strided, Py_ssize_t n_rows, TransposedTile* tile
) noexcept nogil:
    cdef Py_ssize_t step = strided.step // sizeof(float_t)
    tile.first_column, tile.n_rows = strided, 0
    # A vector load can extend into the following rows, so the last rows of the matrix are excluded.
    while tile.n_rows + F32_LANES <= min(n_rows, strided.n_rows - F32_LANES // step - 1):
        transpose_square(rows + tile.n_rows * step, step, tile.values + tile.n_rows)
        tile.n_rows += F32_LANES


cdef float* read_tile_column(
    const float_t* rows, StridedSlice strided, Py_ssize_t n_rows, TransposedTile* tile
) noexcept nogil:
    """Return the first `n_rows` values of `strided` as a column of `tile`, which is refilled on a miss."""
    cdef size_t offset = <size_t>strided.data - <size_t>tile.first_column.data
    cdef StridedSlice first = tile.first_column
    cdef bint has_same_layout = strided.step == first.step and strided.size == first.size
    cdef bint is_in_tile = offset < F32_LANES * sizeof(float_t) and offset % sizeof(float_t) == 0
    if not (has_same_layout and is_in_tile and strided.n_rows == first.n_rows):
        fill_tile(rows, strided, n_rows, tile)
        offset = 0
    cdef float* values = tile.values + offset // sizeof(float_t) * TILE_STRIDE
    cdef Py_ssize_t row
    for row in range(tile.n_rows, n_rows):
        values[row] = <float>rows[row * strided.step // sizeof(float_t)]
    return values


@cython.final
cdef class BlockBinner:
    """Computes the binned columns and linear-leaf regressors of a `CompiledEnsemble`."""

    def __cinit__(self, compiled):
        cdef const uint16_t[::1] bin_of_code
        cdef CategoryCombinationTable combinations
        cdef Py_ssize_t index
        assert <int>BLOCK_ROWS <= <int>CACHED_ROWS
        self.owners, self.n_columns = compiled.columns, len(compiled.columns)
        self.bin_mapper = BinMapper([column.edges for column in compiled.columns])
        self.columns = <ColumnSource*>allocate_zeros(self.n_columns, sizeof(ColumnSource))
        for index, column in enumerate(compiled.columns):
            self.columns[index].source = column.source
            if column.bin_of_code is not None:
                bin_of_code = column.bin_of_code
                self.columns[index].bin_of_code = &bin_of_code[0] + TABLE_OFFSET
            if column.combination is not None:
                combinations = column.combination.hash_table
                self.columns[index].combination = &combinations.combination
        if compiled.terms is not None:
            self.regressor_slots, self.n_regressors = compiled.terms.slots, len(compiled.terms.slots)

    def __dealloc__(self):
        free(self.columns)

    cdef void read_row(self, const double* row, uint16_t** bins, double* regressors) noexcept nogil:
        """Write the `bins` and `regressors` of one `row`. Every input of the model must be numeric."""
        cdef Py_ssize_t index
        for index in range(self.n_columns):
            self.bin_mapper.map_to_uint16(index, row + self.columns[index].source, 1, bins[index])
        for index in range(self.n_regressors):
            regressors[index] = row[self.regressor_slots[index]]

    cdef Py_ssize_t _bin_in_place(
        self, Py_ssize_t column, StridedSlice strided, Py_ssize_t n_rows, TransposedTile* tile, uint16_t* bins
    ) noexcept nogil:
        """Bin as many leading rows as possible without a conversion to float64, and return their count."""
        cdef const float* values = <const float*>strided.data
        cdef Py_ssize_t line
        n_rows = min(n_rows, strided.n_rows) // SIMD_SEARCH_ROWS * SIMD_SEARCH_ROWS
        if strided.step == strided.size:
            # Prefetch the next block: the hardware prefetcher cannot track one stream per column.
            for line in range(n_rows * strided.size // CACHE_LINE_BYTES):
                prefetch(strided.data + n_rows * strided.size + line * CACHE_LINE_BYTES)
        if n_rows == 0 or self.bin_mapper.tables[column].tree.n_levels == 0:
            return 0
        if strided.step < MIN_TILED_COLUMNS * strided.size:
            if not strided.step == strided.size == sizeof(float):
                return 0
        elif strided.size == sizeof(float):
            values = read_tile_column(values, strided, n_rows, tile)
        else:
            values = read_tile_column(<const double*>strided.data, strided, n_rows, tile)
        cdef bint is_rounded = strided.size != sizeof(float)
        return n_rows if self.bin_mapper.map_floats_to_uint16(column, values, n_rows, is_rounded, bins) else 0

    cdef void read_bins(
        self, Batch batch, Py_ssize_t start, Py_ssize_t n_rows, TransposedTile* tile, uint16_t** bins
    ) noexcept nogil:
        """Bin the `n_rows <= BLOCK_ROWS` rows of `batch` from `start`.

        tile : scratch space
        bins : uint16 (n_columns, n_rows), output; one pointer per column
        """
        cdef int32_t[BLOCK_ROWS] combination_codes
        cdef const int32_t* codes = NULL
        cdef CodeCache cache
        cdef Py_ssize_t index, row, n_binned = 0
        cdef ColumnSource column
        cdef uint16_t* out
        tile.first_column.size = 0
        reset_code_cache(&cache, start, n_rows)
        for index in range(self.n_columns):
            column, out = self.columns[index], bins[index]
            if column.bin_of_code:
                # The encodings of one combination are adjacent, so they share one lookup.
                if column.combination == NULL:
                    codes = read_cached_codes(&cache, batch, column.source)
                elif (
                    index == 0
                    or self.columns[index - 1].combination != column.combination
                    or self.columns[index - 1].source != column.source
                ):
                    read_combination_codes(
                        column.combination, &cache, batch, column.source, combination_codes
                    )
                    codes = combination_codes
                for row in range(n_rows):
                    out[row] = column.bin_of_code[codes[row]]
                continue
            if n_rows >= SIMD_SEARCH_ROWS:
                n_binned = self._bin_in_place(
                    index, batch.get_strided_slice(column.source, start), n_rows, tile, out
                )
            read_feature_bins(
                batch, column.source, start + n_binned, n_rows - n_binned, self.bin_mapper, index,
                out + n_binned,
            )

    cdef void read_regressors(
        self, Batch batch, Py_ssize_t start, Py_ssize_t n_rows, double* values
    ) noexcept nogil:
        """Write `values`, float64 (n_regressors, n_rows), for the rows of `batch` from `start`."""
        cdef Py_ssize_t index
        for index in range(self.n_regressors):
            batch.read_numbers(self.regressor_slots[index], start, n_rows, values + index * n_rows)
