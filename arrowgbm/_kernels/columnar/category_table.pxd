from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcmp, memcpy

# Also exported to Python, as plain ints.
cpdef enum:
    NULL_CODE = -1
    UNSEEN_CODE = -2
    TABLE_OFFSET = 2  # added to a code to index a per-category table

# Sentinel values of `CategoryKey.length` for numeric keys.
cdef enum:
    INTEGER_KEY = -1
    FLOAT_KEY = -2
    DECIMAL_KEY = -3  # minus `2 * scale + is_negative`; `head` and `tail` hold the 128-bit magnitude


# The first and last 8 bytes of a category. With `length`, they identify a string of up to 16 bytes.
cdef struct CategoryKey:
    uint64_t head
    uint64_t tail
    int32_t length
    int32_t code  # in a slot: code + 1, so that 0 marks an empty slot


# Open addressing with linear probing.
cdef struct CategoryHashTable:
    CategoryKey* slots
    int shift  # 64 - log2(slot count)
    int64_t count
    int64_t* offsets  # count + 1 offsets into `text`
    uint8_t* text
    int64_t text_capacity
    bint is_growing
    bint is_float32  # every category is a Float32 value
    bint truncates_floats  # an unknown float matches its integer part
    bint is_exhausted  # an allocation failed, or MAX_CATEGORIES was reached
    const CategoryHashTable* folded  # the trimmed and case-folded categories, or NULL
    const int32_t* unfolded_codes  # by code in `folded`; UNSEEN_CODE if several categories fold to it


cdef class CategoryTable:
    cdef CategoryHashTable hash_table
    cdef tuple folding  # owns `folded` and `unfolded_codes`


cdef int32_t insert_category(
    CategoryHashTable* table, CategoryKey* slot, CategoryKey key, const uint8_t* text
) noexcept nogil

cdef int32_t find_equivalent_code(const CategoryHashTable* table, CategoryKey key) noexcept nogil
cdef int32_t find_folded_code(
    const CategoryHashTable* table, const uint8_t* text, int32_t length
) noexcept nogil


cdef inline uint64_t load_word(const uint8_t* text) noexcept nogil:
    cdef uint64_t word
    memcpy(&word, text, 8)
    return word


cdef inline CategoryKey make_text_key(const uint8_t* text, int32_t length, bint is_padded) noexcept nogil:
    """Return the key of a string. `is_padded` means that 8 bytes are readable at `text` for any `length`."""
    cdef CategoryKey key = CategoryKey(0, 0, length, 0)
    cdef int i
    if length >= 8:
        key.head, key.tail = load_word(text), load_word(text + length - 8)
    elif is_padded:
        key.head = load_word(text) & ((<uint64_t>1 << 8 * length) - 1)
    else:
        for i in range(length):
            key.head |= <uint64_t>text[i] << 8 * i
    return key


cdef inline CategoryKey make_number_key(double value) noexcept nogil:
    if -9223372036854775808.0 <= value < 9223372036854775808.0 and <int64_t>value == value:
        return CategoryKey(<int64_t>value, 0, INTEGER_KEY, 0)
    return CategoryKey(load_word(<uint8_t*>&value), 0, FLOAT_KEY, 0)


cdef inline uint64_t mix_bits(uint64_t bits) noexcept nogil:
    return (bits ^ (bits >> 32)) * 0x9E3779B97F4A7C15ULL


cdef inline uint64_t hash_key(
    const CategoryHashTable* table, CategoryKey key, const uint8_t* text
) noexcept nogil:
    """Return the index of the first slot to probe."""
    cdef uint64_t bits = mix_bits(key.head + key.length)
    cdef Py_ssize_t offset = 8
    while offset < key.length - 8:
        bits = mix_bits(bits ^ load_word(text + offset))
        offset += 8
    return mix_bits(bits + key.tail * 0xBF58476D1CE4E5B9ULL) >> table.shift


cdef inline CategoryKey* find_slot(
    const CategoryHashTable* table, CategoryKey key, const uint8_t* text
) noexcept nogil:
    """Return the slot that holds `key`, or the empty slot in which to insert it."""
    cdef uint64_t index = hash_key(table, key, text), mask = <uint64_t>-1 >> table.shift
    cdef CategoryKey* slot
    while True:
        slot = &table.slots[index]
        if slot.code == 0:
            return slot
        if slot.head == key.head and slot.tail == key.tail and slot.length == key.length and (
            key.length <= 16 or memcmp(text, table.text + table.offsets[slot.code - 1], key.length) == 0
        ):
            return slot
        index = (index + 1) & mask


cdef inline int32_t find_code(CategoryHashTable* table, CategoryKey key, const uint8_t* text) noexcept nogil:
    cdef CategoryKey* slot = find_slot(table, key, text)
    if slot.code:
        return slot.code - 1
    if table.is_growing:
        return insert_category(table, slot, key, text)
    if key.length < 0:
        return find_equivalent_code(table, key)
    return find_folded_code(table, text, key.length) if table.folded else UNSEEN_CODE
