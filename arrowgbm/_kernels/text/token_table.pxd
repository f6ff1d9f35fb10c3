"""A hash table from token hashes to their indices in an array."""

from libc.stdint cimport int32_t, uint64_t
from libc.stdlib cimport calloc, free


# Open addressing with linear probing.
cdef struct TokenTable:
    const uint64_t* hashes
    int32_t* slots  # index + 1, so that 0 marks an empty slot
    size_t mask  # the slot count - 1


cdef inline int32_t* find_token_slot(const TokenTable* table, uint64_t token_hash) noexcept nogil:
    """Return the slot that holds the token, or the empty slot in which to insert it."""
    cdef size_t slot = token_hash & table.mask
    while table.slots[slot] and table.hashes[table.slots[slot] - 1] != token_hash:
        slot = (slot + 1) & table.mask
    return &table.slots[slot]


cdef inline int rebuild_token_table(TokenTable* table, Py_ssize_t count, size_t min_slots) except -1 nogil:
    """Index `table.hashes[:count]` in at least `min_slots > count` slots. The caller frees `table.slots`."""
    cdef Py_ssize_t index
    table.mask = 1
    while table.mask < min_slots - 1:
        table.mask = 2 * table.mask + 1
    free(table.slots)
    table.slots = <int32_t*>calloc(table.mask + 1, sizeof(int32_t))
    if table.slots == NULL:
        with gil:
            raise MemoryError
    for index in range(count):
        find_token_slot(table, table.hashes[index])[0] = index + 1
    return 0
