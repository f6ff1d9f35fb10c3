from libc.stdint cimport uint8_t, uint16_t, uint32_t

from arrowgbm._kernels.binning.simd_bin_search cimport EytzingerTree


# A monotone map from values to cells, and the first bin of each cell, reduce the search to one or two steps.
cdef struct BinLookupTable:
    double origin
    double scale
    float floor
    int shift
    int n_steps
    uint32_t n_cells
    uint16_t* first_bin
    double* upper_bounds  # each bin's upper edge, padded with infinity
    EytzingerTree tree  # for the SIMD search, which is tried first


cdef class BinMapper:
    cdef BinLookupTable* tables
    cdef readonly Py_ssize_t size

    # Each writes `out[:count]`: 0 for NaN, otherwise 1 + the number of edges of `feature_index` below the
    # value. `map_to_uint8` requires at most 254 edges.
    cdef void map_to_uint8(
        self, Py_ssize_t feature_index, const double* values, Py_ssize_t count, uint8_t* out
    ) noexcept nogil
    cdef void map_to_uint16(
        self, Py_ssize_t feature_index, const double* values, Py_ssize_t count, uint16_t* out
    ) noexcept nogil
    # Requires an Eytzinger tree and a `count` that is a multiple of SIMD_SEARCH_ROWS. Returns False if a
    # rounded value ties with an edge, which invalidates `out`.
    cdef bint map_floats_to_uint16(
        self, Py_ssize_t feature_index, const float* values, Py_ssize_t count, bint were_rounded,
        uint16_t* out,
    ) noexcept nogil
