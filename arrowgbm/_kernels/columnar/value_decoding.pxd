"""Decodes one item of a ChunkView as a number or a category code."""

from libc.math cimport INFINITY, NAN, fabs, ldexp, pow
from libc.stdint cimport INT64_MAX, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from arrowgbm._kernels.columnar.category_table cimport (
    DECIMAL_KEY,
    INTEGER_KEY,
    NULL_CODE,
    CategoryHashTable,
    CategoryKey,
    find_code,
    hash_key,
    make_number_key,
    make_text_key,
)
from arrowgbm._kernels.columnar.chunk_view cimport ChunkView, Interval, Storage
from arrowgbm._kernels.runtime.intrinsics cimport prefetch


cdef extern from *:
    ctypedef long long int128 "__int128"
    ctypedef unsigned long long uint128 "unsigned __int128"


cdef struct TextView:
    int32_t length
    int32_t prefix  # strings of up to 12 bytes are stored inline from here
    int32_t buffer
    int32_t offset


cdef inline bint get_bit(const void* bits, int64_t index) noexcept nogil:
    return (<const uint8_t*>bits)[index >> 3] >> (index & 7) & 1


cdef inline bint is_null(const ChunkView* view, int64_t item) noexcept nogil:
    return view.storage == Storage.NULL_TYPE or (view.validity != NULL and not get_bit(view.validity, item))


cdef inline int64_t decode_integer(const ChunkView* view, int64_t item) noexcept nogil:
    if view.storage == Storage.INT64 or view.storage == Storage.UINT64:
        return (<const int64_t*>view.data)[item]
    if view.storage == Storage.INT32:
        return (<const int32_t*>view.data)[item]
    if view.storage == Storage.UINT32:
        return (<const uint32_t*>view.data)[item]
    if view.storage == Storage.INT16:
        return (<const int16_t*>view.data)[item]
    if view.storage == Storage.UINT16:
        return (<const uint16_t*>view.data)[item]
    if view.storage == Storage.INT8:
        return (<const int8_t*>view.data)[item]
    if view.storage == Storage.UINT8:
        return (<const uint8_t*>view.data)[item]
    return get_bit(view.data, item)


cdef inline double ticks_to_seconds(const ChunkView* view, int64_t ticks) noexcept nogil:
    """Convert whole seconds and the fraction separately, so that every time unit gives the same result."""
    cdef int64_t whole_units = ticks // view.ticks_per_second, remainder = ticks % view.ticks_per_second
    return whole_units * view.seconds_per_tick + <double>remainder / view.ticks_per_second


cdef inline int128 decode_interval_ns(const ChunkView* view, int64_t item) noexcept nogil:
    cdef const int32_t* days_and_ms = <const int32_t*>view.data + 2 * item
    cdef const Interval* interval = <const Interval*>view.data + item
    if view.size == 8:
        return (<int128>days_and_ms[0] * 86400000 + days_and_ms[1]) * 1000000
    return <int128>interval.days * 86400 * 1000000000 + interval.nanoseconds


cdef inline double nanoseconds_to_seconds(int128 total_ns) noexcept nogil:
    """Convert with the same rounding as `ticks_to_seconds`."""
    cdef int64_t billion = 1000000000
    return <double>(total_ns // billion) + <double>(total_ns % billion) / billion


cdef inline double half_to_double(uint16_t bits) noexcept nogil:
    cdef int exponent = bits >> 10 & 31, fraction = bits & 1023
    cdef double magnitude = ldexp(fraction + 1024, exponent - 25) if exponent else ldexp(fraction, -24)
    if exponent == 31:
        magnitude = NAN if fraction else INFINITY
    return -magnitude if bits >> 15 else magnitude


cdef inline void load_digits(const ChunkView* view, int64_t item, int128* halves) noexcept nogil:
    """Write the low and high halves of a decimal's unscaled value, as a signed 256-bit integer."""
    cdef const uint8_t* address = <const uint8_t*>view.data + item * view.size
    if view.size >= 16:
        memcpy(halves, address, view.size)
    else:
        halves[0] = (<const int64_t*>address)[0] if view.size == 8 else (<const int32_t*>address)[0]
    if view.size < 32:
        halves[1] = -1 if halves[0] < 0 and view.storage != Storage.UINT128 else 0


cdef inline double decode_decimal(const ChunkView* view, int64_t item) noexcept nogil:
    cdef int128[2] halves
    load_digits(view, item, halves)
    cdef int128 digits = halves[0]
    cdef int scale = view.scale
    cdef double high_part = 0 if halves[1] == -(digits < 0) else ldexp(<double>halves[1] + (digits < 0), 128)
    # Strip trailing zeros, so that equal values round identically at every scale.
    while high_part == 0 and scale > 0 and (scale > 22 or fabs(<double>digits) > 9e15) and digits % 10 == 0:
        digits //= 10
        scale -= 1
    cdef double value = high_part + <double>digits
    return value / pow(10, scale) if scale > 0 else value * pow(10, -scale)


cdef inline double decode_number(const ChunkView* view, int64_t item) noexcept nogil:
    if view.storage == Storage.FLOAT32:
        return (<const float*>view.data)[item]
    if view.storage == Storage.FLOAT64:
        return (<const double*>view.data)[item]
    if view.storage == Storage.UINT64:
        return (<const uint64_t*>view.data)[item]
    if view.storage <= Storage.BIT:
        if view.ticks_per_second:
            return ticks_to_seconds(view, decode_integer(view, item))
        return decode_integer(view, item)
    if view.storage == Storage.FLOAT16:
        return half_to_double((<const uint16_t*>view.data)[item])
    if view.storage == Storage.INTERVAL:
        return nanoseconds_to_seconds(decode_interval_ns(view, item))
    return decode_decimal(view, item) if view.storage <= Storage.DECIMAL else NAN


cdef inline int32_t find_number_code(CategoryHashTable* table, double value) noexcept nogil:
    return find_code(table, make_number_key(value), NULL) if value == value else NULL_CODE


cdef inline CategoryKey decode_scaled_key(const ChunkView* view, int64_t item) noexcept nogil:
    """Return the key of a decimal, or of a time in seconds. Distinct values have distinct keys."""
    cdef int128[2] halves
    cdef int scale = 9
    if view.storage in (Storage.DECIMAL, Storage.UINT128):
        load_digits(view, item, halves)
        scale = view.scale
    else:
        halves[0] = (
            decode_interval_ns(view, item) if view.storage == Storage.INTERVAL
            else <int128>decode_integer(view, item) * (1000000000 // view.ticks_per_second)
        )
        halves[1] = -(halves[0] < 0)
    cdef bint is_negative = halves[1] == -1 and halves[0] < 0
    cdef uint128 magnitude = -<uint128>halves[0] if is_negative else <uint128>halves[0]
    if scale >= 0 and (is_negative or halves[1] == 0):
        while scale and magnitude % 10 == 0:
            magnitude //= 10
            scale -= 1
        if scale == 0 and magnitude <= <uint128>INT64_MAX + is_negative:
            return CategoryKey(-<uint64_t>magnitude if is_negative else magnitude, 0, INTEGER_KEY, 0)
        if magnitude >> 52 or scale > 22:  # float64 could merge it with a neighbor
            return CategoryKey(magnitude, magnitude >> 64, DECIMAL_KEY - 2 * scale - is_negative, 0)
    return make_number_key(decode_number(view, item))


cdef inline CategoryKey decode_key(const ChunkView* view, int64_t item, const uint8_t** text) noexcept nogil:
    """Return the item's hash key, and set `text[0]` to its bytes or NULL. For NaN, `code` is NULL_CODE."""
    cdef const TextView* text_view
    cdef int64_t start, end, limit
    cdef double value
    if view.storage == Storage.TEXT_VIEW:
        text_view = <const TextView*>view.data + item
        text[0] = <const uint8_t*>&text_view.prefix
        if text_view.length > 12:
            text[0] = <const uint8_t*>view.text[text_view.buffer] + text_view.offset
        return make_text_key(text[0], text_view.length, True)
    if view.storage == Storage.TEXT32:
        start, end = (<const int32_t*>view.data)[item], (<const int32_t*>view.data)[item + 1]
        limit = (<const int32_t*>view.data)[view.offset + view.n_rows]
        text[0] = <const uint8_t*>view.text[0] + start
    elif view.storage == Storage.TEXT64:
        start, end = (<const int64_t*>view.data)[item], (<const int64_t*>view.data)[item + 1]
        limit = (<const int64_t*>view.data)[view.offset + view.n_rows]
        text[0] = <const uint8_t*>view.text[0] + start
    elif view.storage == Storage.TEXT_FIXED:
        start, end, limit = item * view.size, (item + 1) * view.size, 0
        text[0] = <const uint8_t*>view.data + start
    else:
        text[0] = NULL
        if view.storage <= Storage.BIT and not view.ticks_per_second:
            return CategoryKey(decode_integer(view, item), 0, INTEGER_KEY, 0)  # IDs can exceed 53 bits
        if view.ticks_per_second > 1 or view.storage >= Storage.UINT128:
            return decode_scaled_key(view, item)
        value = decode_number(view, item)
        return make_number_key(value) if value == value else CategoryKey(0, 0, INTEGER_KEY, NULL_CODE)
    return make_text_key(text[0], end - start, start + 8 <= limit)


cdef inline int32_t decode_code(const ChunkView* view, int64_t item, CategoryHashTable* table) noexcept nogil:
    cdef const uint8_t* text
    cdef CategoryKey key = decode_key(view, item, &text)
    return NULL_CODE if key.code else find_code(table, key, text)


cdef inline void prefetch_slot(
    const ChunkView* view, int64_t item, const CategoryHashTable* table
) noexcept nogil:
    cdef const uint8_t* text
    cdef CategoryKey key = decode_key(view, item, &text)
    prefetch(table.slots + hash_key(table, key, text))
