"""Decodes a run of rows within one chunk as numbers or category codes."""

from libc.math cimport NAN
from libc.stdint cimport INT32_MAX, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memset

from arrowgbm._kernels.columnar.category_table cimport NULL_CODE, CategoryHashTable, mix_bits
from arrowgbm._kernels.columnar.chunk_view cimport ChunkView, Storage
from arrowgbm._kernels.columnar.value_decoding cimport (
    decode_code,
    decode_integer,
    decode_number,
    find_number_code,
    get_bit,
    is_null,
    prefetch_slot,
)
from arrowgbm._kernels.runtime.intrinsics cimport count_trailing_zeros
from arrowgbm._kernels.runtime.row_chunks cimport STACK_BUFFER_ROWS

cdef enum:
    CODE_CACHE_SIZE = 4096
    MIN_PREFETCH_CATEGORIES = 8192
    PREFETCH_DISTANCE = 16
    NOT_CACHED = -3

ctypedef fused stored_t:
    float
    double
    int8_t
    uint8_t
    int16_t
    uint16_t
    int32_t
    uint32_t
    int64_t


# `count` rows of one chunk: consecutive from chunk row `start`, or the table row indices `rows` if not NULL.
cdef struct RowRun:
    const ChunkView* view
    Py_ssize_t element
    Py_ssize_t start
    Py_ssize_t count
    const int64_t* rows


cdef inline int64_t get_row(RowRun run, Py_ssize_t i) noexcept nogil:
    return run.rows[i] - run.view.first_row if run.rows else run.start + i


cdef inline int64_t get_item(RowRun run, Py_ssize_t i) noexcept nogil:
    return run.view.offset + get_row(run, i) * run.view.step + run.element * run.view.element_step


cdef inline int64_t get_dictionary_index(const ChunkView* view, int64_t item) noexcept nogil:
    """Return the dictionary index that `item` refers to, or -1 if it is null."""
    cdef int64_t entry = -1 if is_null(view, item) else decode_integer(view, item)
    if not 0 <= entry < view.dictionary.n_rows or is_null(view.dictionary, view.dictionary.offset + entry):
        return -1
    return entry


cdef inline void convert_to_double(const stored_t* data, RowRun run, double* out) noexcept nogil:
    cdef Py_ssize_t i, step = run.view.step
    data += get_item(run, 0)
    if run.rows:
        for i in range(run.count):
            out[i] = data[(run.rows[i] - run.rows[0]) * step]
    elif step == 1:
        for i in range(run.count):
            out[i] = data[i]
    else:
        for i in range(run.count):
            out[i] = data[i * step]


cdef inline void fill_nulls(
    const uint8_t* validity, int64_t first, Py_ssize_t count, double* out
) noexcept nogil:
    """Write NaN to `out[i]` where bit `first + i` of `validity` is clear, scanning 56 bits at a time."""
    cdef uint64_t nulls
    cdef Py_ssize_t size, byte
    while count > 0:
        size = min(count, 56)
        nulls = 0
        for byte in range(((first & 7) + size + 7) >> 3):
            nulls |= <uint64_t>validity[(first >> 3) + byte] << 8 * byte
        nulls = ~nulls >> (first & 7) & ((<uint64_t>1 << size) - 1)
        while nulls:
            out[count_trailing_zeros(nulls)] = NAN
            nulls &= nulls - 1
        first += size
        out += size
        count -= size


cdef inline int64_t find_sparse_entry(const ChunkView* view, Py_ssize_t element, int64_t row) noexcept nogil:
    """Return the index of the first stored entry of sparse column `element` at or after `row`."""
    cdef int64_t low = view.sparse_starts[element], high = view.sparse_starts[element + 1], middle
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if view.sparse_rows[middle] < row else (low, middle)
    return low


cdef inline void read_sparse_numbers(RowRun run, double* out) noexcept nogil:
    cdef const ChunkView* view = run.view
    cdef int64_t first = get_row(run, 0), last = get_row(run, run.count - 1)
    cdef int64_t low = find_sparse_entry(view, run.element, first), end = view.sparse_starts[run.element + 1]
    cdef Py_ssize_t i = 0
    memset(out, 0xFF if view.sparse_is_missing else 0, run.count * sizeof(double))  # NaN or 0
    while low < end and view.sparse_rows[low] <= last:
        if run.rows == NULL:
            i = view.sparse_rows[low] - first
        while get_row(run, i) < view.sparse_rows[low]:
            i += 1
        if get_row(run, i) == view.sparse_rows[low]:
            out[i] = decode_number(view, low * view.step)
        low += 1


cdef inline void read_generic_numbers(RowRun run, double* out) noexcept nogil:
    cdef const ChunkView* values = run.view.dictionary if run.view.dictionary else run.view
    cdef Py_ssize_t i
    cdef int64_t item
    for i in range(run.count):
        item = get_item(run, i)
        if run.view.dictionary:
            item = get_dictionary_index(run.view, item)
            if item < 0:
                out[i] = NAN
                continue
            item += values.offset
        out[i] = NAN if is_null(values, item) else decode_number(values, item)


cdef inline void read_run_numbers(RowRun run, double* out) noexcept nogil:
    cdef const ChunkView* view = run.view
    cdef Storage storage = Storage.NULL_TYPE if view.dictionary or view.ticks_per_second else view.storage
    cdef Py_ssize_t i
    if view.sparse_starts:
        read_sparse_numbers(run, out)
    elif storage == Storage.FLOAT32:
        convert_to_double(<const float*>view.data, run, out)
    elif storage == Storage.FLOAT64:
        convert_to_double(<const double*>view.data, run, out)
    elif storage == Storage.INT64:
        convert_to_double(<const int64_t*>view.data, run, out)
    elif storage == Storage.INT32:
        convert_to_double(<const int32_t*>view.data, run, out)
    elif storage == Storage.UINT32:
        convert_to_double(<const uint32_t*>view.data, run, out)
    elif storage == Storage.INT16:
        convert_to_double(<const int16_t*>view.data, run, out)
    elif storage == Storage.UINT16:
        convert_to_double(<const uint16_t*>view.data, run, out)
    elif storage == Storage.INT8:
        convert_to_double(<const int8_t*>view.data, run, out)
    elif storage == Storage.UINT8:
        convert_to_double(<const uint8_t*>view.data, run, out)
    elif storage == Storage.BIT:
        for i in range(run.count):
            out[i] = get_bit(view.data, get_item(run, i))
    else:
        read_generic_numbers(run, out)

    if view.validity and view.step == 1 and run.rows == NULL:
        fill_nulls(view.validity, get_item(run, 0), run.count, out)
    elif view.validity:
        for i in range(run.count):
            out[i] = out[i] if get_bit(view.validity, get_item(run, i)) else NAN
    if view.row_validity:
        for i in range(run.count):
            out[i] = out[i] if get_bit(view.row_validity, view.row_offset + get_row(run, i)) else NAN


cdef inline void read_dictionary_codes(
    RowRun run, CategoryHashTable* categories, int32_t* out
) noexcept nogil:
    """Look up only the dictionary entries that rows refer to, and cache the codes of the first entries."""
    cdef ChunkView view = run.view[0], values = run.view.dictionary[0]
    cdef int32_t[CODE_CACHE_SIZE] cached_codes
    cdef Py_ssize_t i, n_cached = min(values.n_rows, CODE_CACHE_SIZE, 16 * run.count)
    cdef int64_t entry
    for i in range(n_cached):
        cached_codes[i] = NOT_CACHED
    view.dictionary = &values
    run.view = &view
    for i in range(run.count):
        entry = get_dictionary_index(&view, get_item(run, i))
        if entry < 0:
            out[i] = NULL_CODE
        elif entry < n_cached and cached_codes[entry] != NOT_CACHED:
            out[i] = cached_codes[entry]
        else:
            out[i] = decode_code(&values, values.offset + entry, categories)
            if entry < n_cached:
                cached_codes[entry] = out[i]


cdef inline Py_ssize_t read_string_view_codes(
    RowRun run, CategoryHashTable* categories, int32_t* out
) noexcept nogil:
    """Reuse the code of an earlier row with an identical 16-byte string view, without reading the text.

    Equal strings have equal views if they are inline or come from one dictionary. Returns the number of rows
    written, which is below `run.count` if the cache miss rate is too high.
    """
    cdef ChunkView view = run.view[0]
    cdef const uint64_t* words = <const uint64_t*>view.data + 2 * (view.offset + run.start)
    cdef int32_t[CODE_CACHE_SIZE] cached_rows
    cdef Py_ssize_t i, row, n_slots = 16, n_misses = 0
    cdef int32_t* slot
    while n_slots < min(run.count, CODE_CACHE_SIZE):
        n_slots *= 2
    memset(cached_rows, -1, n_slots * sizeof(int32_t))
    for i in range(min(run.count, INT32_MAX)):
        if is_null(&view, view.offset + run.start + i):
            out[i] = NULL_CODE
            continue
        slot = &cached_rows[mix_bits(mix_bits(words[2 * i]) + words[2 * i + 1]) >> 48 & (n_slots - 1)]
        row = slot[0]
        if row >= 0 and words[2 * row] == words[2 * i] and words[2 * row + 1] == words[2 * i + 1]:
            out[i] = out[row]
            continue
        n_misses += 1
        if 8 * n_misses > i + n_slots:
            return i
        out[i], slot[0] = decode_code(&view, view.offset + run.start + i, categories), i
    return min(run.count, INT32_MAX)


cdef inline void read_run_codes(RowRun run, CategoryHashTable* categories, int32_t* out) noexcept nogil:
    cdef ChunkView view = run.view[0]  # a copy, which stores to `out` cannot alias
    cdef double[STACK_BUFFER_ROWS] values
    cdef Py_ssize_t i, n_read = 0, n_remaining = run.count
    cdef int64_t item
    if view.dictionary:
        read_dictionary_codes(run, categories, out)
    elif view.sparse_starts or view.row_validity:
        while n_remaining:
            run.count = min(n_remaining, STACK_BUFFER_ROWS)
            read_run_numbers(run, values)
            for i in range(run.count):
                out[i] = find_number_code(categories, values[i])
            run.start += run.count
            run.rows += run.count if run.rows else 0
            out += run.count
            n_remaining -= run.count
    else:
        run.view = &view
        if view.storage == Storage.TEXT_VIEW and run.rows == NULL and run.count >= 64:
            n_read = read_string_view_codes(run, categories, out)
        for i in range(n_read, run.count):
            if categories.count > MIN_PREFETCH_CATEGORIES and i + PREFETCH_DISTANCE < run.count:
                item = get_item(run, i + PREFETCH_DISTANCE)
                if not is_null(&view, item):
                    prefetch_slot(&view, item, categories)
            item = get_item(run, i)
            out[i] = NULL_CODE if is_null(&view, item) else decode_code(&view, item, categories)
