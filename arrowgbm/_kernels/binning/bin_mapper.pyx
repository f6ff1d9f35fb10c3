"""Maps values to bins, with the same result as a binary search over the float64 edges."""

from libc.math cimport INFINITY, NAN, fabs
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memcpy, memset

from arrowgbm._kernels.binning.binned_matrix cimport bin_t
from arrowgbm._kernels.binning.simd_bin_search cimport (
    SIMD_SEARCH_ROWS,
    build_eytzinger_tree,
    search_bins_simd,
)
from arrowgbm._kernels.runtime.row_chunks cimport STACK_BUFFER_ROWS

import numpy as np

cpdef enum:
    MAX_EDGES = 65534  # with the missing bin, bins fit in uint16

cdef enum:
    MIN_SIMD_ROWS = SIMD_SEARCH_ROWS // 2
    CELLS_PER_EDGE = 4


cdef inline uint32_t float_to_bits(float value) noexcept nogil:
    cdef uint32_t bits
    memcpy(&bits, &value, 4)
    return bits


cdef inline uint32_t compute_cell(BinLookupTable table, double value) noexcept nogil:
    """Return the cell of `value`, or 0 for NaN.

    Cells are the high bits of a float32, so they are linear for `floor` = 1 and logarithmic for a tiny one.
    """
    cdef float scaled = <float>((value - table.origin) * table.scale), zero = 0, one = 1
    cdef float clamped = scaled if scaled > zero else zero
    clamped = clamped if clamped < one else one
    cdef uint32_t offset = float_to_bits(clamped + table.floor) - float_to_bits(table.floor)
    cdef uint32_t cell = (offset >> table.shift) + 1
    return cell if scaled == scaled else 0


cdef int fit_cells(
    BinLookupTable* table, float floor, const double* edges, Py_ssize_t n_edges
) noexcept nogil:
    """Configure the cells for `floor`, and return the number of search steps in the fullest cell."""
    cdef uint32_t bit_range = float_to_bits(<float>1 + floor) - float_to_bits(floor), cell, previous = 0
    cdef Py_ssize_t edge, cell_edges = 0
    table.floor = floor
    table.shift = 0
    while bit_range >> table.shift > 2 * CELLS_PER_EDGE * (n_edges + 1):
        table.shift += 1
    table.n_cells = (bit_range >> table.shift) + 2
    table.n_steps = 1
    for edge in range(n_edges):
        cell = compute_cell(table[0], edges[edge])
        cell_edges = cell_edges + 1 if cell == previous else 1
        previous = cell
        table.n_steps += cell_edges >> table.n_steps
    return table.n_steps


cdef int build_lookup_table(BinLookupTable* table, const double* edges, Py_ssize_t n_edges) except -1:
    cdef Py_ssize_t edge, n_bounds
    cdef double low = edges[0] if n_edges else 0, high = edges[n_edges - 1] if n_edges else 0
    if n_edges > 4:
        # The outermost edges often border sentinels or infinities, and would stretch the cells.
        low = max(low, 2 * edges[1] - edges[2])
        high = min(high, 2 * edges[n_edges - 2] - edges[n_edges - 3])
    table.origin = low if fabs(low) < INFINITY else 0
    table.scale = 1 / (high - low) if 1e-300 < high - low < 1e300 else 1

    cdef float floor = 1, best_floor = 1
    cdef int min_steps = fit_cells(table, floor, edges, n_edges)
    while min_steps > 1 and floor > 1e-7:
        floor /= 64
        if fit_cells(table, floor, edges, n_edges) < min_steps:
            min_steps, best_floor = table.n_steps, floor
    if floor != best_floor:
        fit_cells(table, best_floor, edges, n_edges)

    n_bounds = n_edges + 1 + (1 << table.n_steps)
    table.upper_bounds = <double*>malloc(n_bounds * sizeof(double) + (table.n_cells + 1) * sizeof(uint16_t))
    if table.upper_bounds == NULL:
        raise MemoryError
    table.first_bin = <uint16_t*>(table.upper_bounds + n_bounds)
    for edge in range(n_bounds):
        table.upper_bounds[edge] = edges[edge - 1] if 0 < edge <= n_edges else INFINITY
    memset(table.first_bin, 0, (table.n_cells + 1) * sizeof(uint16_t))
    for edge in range(n_edges):
        table.first_bin[compute_cell(table[0], edges[edge]) + 1] += 1
    cdef uint32_t cell, first = 1
    for cell in range(1, table.n_cells):
        first += table.first_bin[cell]
        table.first_bin[cell] = first
    return build_eytzinger_tree(&table.tree, edges, n_edges)


cdef inline void search_bins_scalar(
    BinLookupTable table, const double* values, Py_ssize_t size, bin_t* out
) noexcept nogil:
    """Bin up to STACK_BUFFER_ROWS values. Each step loops over all values, so that loads are independent."""
    cdef uint32_t[STACK_BUFFER_ROWS] positions
    cdef Py_ssize_t i, bin
    cdef int step = table.n_steps - 1
    for i in range(size):
        positions[i] = compute_cell(table, values[i])
    if table.n_steps == 1:
        for i in range(size):
            bin = table.first_bin[positions[i]]
            out[i] = bin + (table.upper_bounds[bin] < values[i])
        return
    for i in range(size):
        bin = table.first_bin[positions[i]]
        positions[i] = bin + (<int>(table.upper_bounds[bin + (1 << step) - 1] < values[i]) << step)
    for step in range(table.n_steps - 2, 0, -1):
        for i in range(size):
            bin = positions[i]
            positions[i] += <int>(table.upper_bounds[bin + (1 << step) - 1] < values[i]) << step
    for i in range(size):
        out[i] = positions[i] + (table.upper_bounds[positions[i]] < values[i])


cdef inline bint search_rounded_bins_simd(
    BinLookupTable table, const double* values, Py_ssize_t size, bin_t* out
) noexcept nogil:
    cdef float[STACK_BUFFER_ROWS] rounded
    cdef uint16_t[STACK_BUFFER_ROWS] wide_bins
    cdef Py_ssize_t i, padded_size = size + -size % <size_t>SIMD_SEARCH_ROWS
    for i in range(size):
        rounded[i] = <float>values[i]
    for i in range(size, padded_size):
        rounded[i] = NAN
    cdef bint is_exact = search_bins_simd(table.tree, rounded, padded_size, True, wide_bins)
    for i in range(size):
        out[i] = wide_bins[i]
    return is_exact


cdef inline void search_bins(
    BinLookupTable table, const double* values, Py_ssize_t count, bin_t* out
) noexcept nogil:
    cdef Py_ssize_t size
    while count > 0:
        size = min(count, STACK_BUFFER_ROWS)
        if (
            size < MIN_SIMD_ROWS
            or not table.tree.n_levels
            or not search_rounded_bins_simd(table, values, size, out)
        ):
            search_bins_scalar(table, values, size, out)
        values += size
        out += size
        count -= size


cdef class BinMapper:
    """Maps values to bins, given one ascending float64 edge array per feature. None means no edges."""

    def __cinit__(self, edge_lists):
        cdef const double[::1] edges
        cdef Py_ssize_t feature_index, edge
        edge_lists = list(edge_lists)
        self.tables = <BinLookupTable*>calloc(len(edge_lists) + 1, sizeof(BinLookupTable))
        if self.tables == NULL:
            raise MemoryError
        self.size = len(edge_lists)
        for feature_index in range(self.size):
            if edge_lists[feature_index] is None or len(edge_lists[feature_index]) == 0:
                build_lookup_table(&self.tables[feature_index], NULL, 0)
                continue
            edges = edge_lists[feature_index]
            if edges.shape[0] > MAX_EDGES:
                raise ValueError(
                    f"edge_lists[{feature_index}] has {edges.shape[0]} edges; the maximum is {MAX_EDGES}"
                )
            for edge in range(edges.shape[0]):
                if not edges[max(edge - 1, 0)] <= edges[edge]:
                    raise ValueError(f"edges in edge_lists[{feature_index}] must be ascending and not NaN")
            build_lookup_table(&self.tables[feature_index], &edges[0], edges.shape[0])

    def __dealloc__(self):
        cdef Py_ssize_t feature_index
        for feature_index in range(self.size):
            free(self.tables[feature_index].upper_bounds)
            free(self.tables[feature_index].tree.memory)
        free(self.tables)

    cdef void map_to_uint8(
        self, Py_ssize_t feature_index, const double* values, Py_ssize_t count, uint8_t* out
    ) noexcept nogil:
        search_bins(self.tables[feature_index], values, count, out)

    cdef void map_to_uint16(
        self, Py_ssize_t feature_index, const double* values, Py_ssize_t count, uint16_t* out
    ) noexcept nogil:
        search_bins(self.tables[feature_index], values, count, out)

    cdef bint map_floats_to_uint16(
        self, Py_ssize_t feature_index, const float* values, Py_ssize_t count, bint were_rounded,
        uint16_t* out,
    ) noexcept nogil:
        if were_rounded:
            return search_bins_simd(self.tables[feature_index].tree, values, count, True, out)
        return search_bins_simd(self.tables[feature_index].tree, values, count, False, out)

    def compute_bins(self, Py_ssize_t feature_index, const double[::1] values):
        """Return the uint16 bins of the float64 `values` of shape (n_rows,), for one feature's edges."""
        if not 0 <= feature_index < self.size:
            raise IndexError(f"feature_index={feature_index} is outside [0, {self.size})")
        result = np.empty(values.shape[0], np.uint16)
        cdef uint16_t[::1] out = result
        if values.shape[0]:
            with nogil:
                self.map_to_uint16(feature_index, &values[0], values.shape[0], &out[0])
        return result
