"""Declarations only: the memory layout of one chunk of a column."""

from libc.stdint cimport int32_t, int64_t, uint8_t

cdef enum Storage:
    NULL_TYPE
    INT8
    UINT8
    INT16
    UINT16
    INT32
    UINT32
    INT64
    UINT64
    BIT
    FLOAT16
    FLOAT32
    FLOAT64
    UINT128
    DECIMAL
    INTERVAL
    TEXT32
    TEXT64
    TEXT_VIEW
    TEXT_FIXED


cdef struct Interval:
    int32_t months
    int32_t days
    int64_t nanoseconds


# Element e of row r is item `offset + r * step + e * element_step` of `data`.
cdef struct ChunkView:
    Storage storage
    int size  # bytes per item, for decimals, intervals and fixed-size text
    int scale  # decimal digits after the point
    int64_t ticks_per_second  # 0 unless the values are temporal
    double seconds_per_tick  # 1 unless the unit is days
    int64_t first_row
    int64_t n_rows
    int64_t offset
    int64_t step
    int64_t element_step
    const void* data
    const void** text  # the buffers that text items point into
    const uint8_t* validity  # indexed by item
    const uint8_t* row_validity  # of a fixed-size list, indexed by row_offset + row
    int64_t row_offset
    const ChunkView* dictionary  # if set, the items are indices into it
    const int64_t* sparse_starts  # CSC column pointers, indexed by element; NULL if dense
    const int32_t* sparse_rows  # CSC row indices
    bint sparse_is_missing  # an entry that is not stored is missing, not zero
