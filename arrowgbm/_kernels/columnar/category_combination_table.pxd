from libc.stdint cimport int32_t, uint64_t

from arrowgbm._kernels.columnar.batch cimport Batch
from arrowgbm._kernels.columnar.category_table cimport (
    INTEGER_KEY,
    TABLE_OFFSET,
    CategoryHashTable,
    CategoryKey,
    CategoryTable,
    find_code,
)

cdef enum:
    MAX_OTHER_INPUTS = 2
    CACHED_INPUTS = 16
    CACHED_ROWS = 512

cdef struct Combination:
    CategoryHashTable* table
    int n_other_inputs
    Py_ssize_t[MAX_OTHER_INPUTS] other_inputs

# The codes of recently read inputs for one row range, so that combinations share the category lookups.
cdef struct CodeCache:
    Py_ssize_t start, n_rows, n_reads
    Py_ssize_t[CACHED_INPUTS] inputs
    int32_t[CACHED_INPUTS][CACHED_ROWS] codes


cdef class CategoryCombinationTable(CategoryTable):
    cdef Combination combination


cdef inline void reset_code_cache(CodeCache* cache, Py_ssize_t start, Py_ssize_t n_rows) noexcept nogil:
    """Select the rows `[start, start + n_rows)`, with `n_rows <= CACHED_ROWS`."""
    cache.start, cache.n_rows, cache.n_reads = start, n_rows, 0


cdef inline const int32_t* read_cached_codes(CodeCache* cache, Batch batch, Py_ssize_t source) noexcept nogil:
    """Return the codes of the input `source`, which are valid until the next call."""
    cdef Py_ssize_t slot
    for slot in range(min(cache.n_reads, CACHED_INPUTS)):
        if cache.inputs[slot] == source:
            return cache.codes[slot]
    slot = cache.n_reads % CACHED_INPUTS
    cache.inputs[slot], cache.n_reads = source, cache.n_reads + 1
    batch.read_codes(source, cache.start, cache.n_rows, cache.codes[slot])
    return cache.codes[slot]


cdef inline void read_combination_codes(
    const Combination* combination, CodeCache* cache, Batch batch, Py_ssize_t source, int32_t* out
) noexcept nogil:
    """Write the code of each row's combination of `source` with the other inputs to `out[:cache.n_rows]`."""
    cdef uint64_t[CACHED_ROWS] keys
    cdef const int32_t* codes = read_cached_codes(cache, batch, source)
    cdef int index, code_bits = 64 // (1 + combination.n_other_inputs)
    cdef Py_ssize_t row
    for row in range(cache.n_rows):
        keys[row] = codes[row] + TABLE_OFFSET
    for index in range(combination.n_other_inputs):
        codes = read_cached_codes(cache, batch, combination.other_inputs[index])
        for row in range(cache.n_rows):
            keys[row] = keys[row] << code_bits | <uint64_t>(codes[row] + TABLE_OFFSET)
    for row in range(cache.n_rows):
        out[row] = find_code(combination.table, CategoryKey(keys[row], 0, INTEGER_KEY, 0), NULL)
