"""A hash table from the categories of one column to their codes."""

from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.math cimport trunc
from libc.stdint cimport uint32_t
from libc.stdlib cimport calloc, free, realloc

from arrowgbm._kernels.columnar.case_folding cimport MAX_FOLDED_LENGTH, fold_text

from decimal import Decimal

import numpy as np

cdef int64_t MAX_CATEGORIES = 1 << 30
# Smaller tables use a load factor of 1/8 instead of 1/2, since each collision is a branch misprediction.
cdef int SMALL_TABLE_SLOTS = 1 << 16


cdef inline int64_t count_slots(const CategoryHashTable* table) noexcept nogil:
    return <int64_t>1 << (64 - table.shift)


cdef inline bint exceeds_load_factor(const CategoryHashTable* table) noexcept nogil:
    return table.count * (8 if count_slots(table) < SMALL_TABLE_SLOTS else 2) >= count_slots(table)


cdef bint grow_table(CategoryHashTable* table) noexcept nogil:
    cdef int64_t n_old_slots = count_slots(table)
    cdef CategoryKey slot
    cdef CategoryKey* old_slots = table.slots
    cdef int64_t* offsets = <int64_t*>realloc(table.offsets, (n_old_slots + 2) * sizeof(int64_t))
    if offsets == NULL:
        return False
    table.offsets = offsets
    cdef CategoryKey* slots = <CategoryKey*>calloc(2 * n_old_slots, sizeof(CategoryKey))
    if slots == NULL:
        return False
    table.slots = slots
    table.shift -= 1
    for slot in old_slots[:n_old_slots]:
        if slot.code:
            find_slot(table, slot, table.text + offsets[slot.code - 1])[0] = slot
    free(old_slots)
    return True


cdef bint reserve_text(CategoryHashTable* table, int64_t size) noexcept nogil:
    cdef uint8_t* text
    if size > table.text_capacity:
        text = <uint8_t*>realloc(table.text, 2 * size)
        if text == NULL:
            return False
        table.text, table.text_capacity = text, 2 * size
    return True


cdef int32_t insert_category(
    CategoryHashTable* table, CategoryKey* slot, CategoryKey key, const uint8_t* text
) noexcept nogil:
    cdef int64_t start = table.offsets[table.count], end = start + max(key.length, 0)
    if table.is_exhausted or table.count == MAX_CATEGORIES or not reserve_text(table, end):
        table.is_exhausted = True
        return UNSEEN_CODE
    if end > start:
        memcpy(table.text + start, text, end - start)
    table.count += 1
    table.offsets[table.count] = end
    slot[0] = key
    slot.code = table.count
    if exceeds_load_factor(table) and not grow_table(table):
        table.is_exhausted = True
    return table.count - 1


cdef int32_t find_equivalent_code(const CategoryHashTable* table, CategoryKey key) noexcept nogil:
    """Look up a number that is not in `table` by the key that it has in another storage type."""
    cdef double value
    if key.length == FLOAT_KEY and table.truncates_floats:
        memcpy(&value, &key.head, 8)
        key = make_number_key(trunc(value))
    elif key.length == FLOAT_KEY and table.is_float32:
        memcpy(&value, &key.head, 8)
        key = make_number_key(<float>value)
        if key.length != FLOAT_KEY or abs(value) > 1 << 23:  # larger values round to integers or infinity
            return UNSEEN_CODE
    elif key.length in (INTEGER_KEY, DECIMAL_KEY) and key.head >> 63 and key.tail == 0:
        key.length = INTEGER_KEY + DECIMAL_KEY - key.length  # UInt64 values wrap around to negative integers
    else:
        return UNSEEN_CODE
    cdef int32_t code = find_slot(table, key, NULL).code
    return code - 1 if code else UNSEEN_CODE


cdef object convert_key_to_number(CategoryKey key):
    cdef double value
    if key.length == INTEGER_KEY:
        return <int64_t>key.head
    if key.length == FLOAT_KEY:
        memcpy(&value, &key.head, 8)
        return value
    scale, is_negative = divmod(<object>(DECIMAL_KEY - key.length), 2)
    return Decimal(f"{'-' * is_negative}{<object>key.tail << 64 | key.head}e-{scale}")


cdef inline int32_t find_folded_text(
    CategoryHashTable* folded, const uint8_t* text, int32_t length
) noexcept nogil:
    cdef uint32_t[MAX_FOLDED_LENGTH] characters
    cdef Py_ssize_t count = fold_text(text, length, characters)
    if count < 0:
        return UNSEEN_CODE
    return find_code(folded, make_text_key(<uint8_t*>characters, 4 * count, False), <uint8_t*>characters)


cdef int32_t find_folded_code(
    const CategoryHashTable* table, const uint8_t* text, int32_t length
) noexcept nogil:
    cdef int32_t code = find_folded_text(<CategoryHashTable*>table.folded, text, length)
    return table.unfolded_codes[code] if code >= 0 else UNSEEN_CODE


cdef class CategoryTable:
    """Assigns codes in order of first appearance. Thread-safe only once frozen."""

    def __cinit__(self):
        self.hash_table.shift = 56
        self.hash_table.is_growing = True
        self.hash_table.slots = <CategoryKey*>calloc(count_slots(&self.hash_table), sizeof(CategoryKey))
        self.hash_table.offsets = <int64_t*>calloc(count_slots(&self.hash_table), sizeof(int64_t))
        if not (self.hash_table.slots and self.hash_table.offsets and reserve_text(&self.hash_table, 64)):
            raise MemoryError

    def __dealloc__(self):
        free(self.hash_table.slots)
        free(self.hash_table.offsets)
        free(self.hash_table.text)

    def __len__(self):
        if self.hash_table.is_exhausted:
            raise MemoryError(f"cannot store more than {self.hash_table.count:,} categories for one column")
        return self.hash_table.count

    def freeze(self, alias_codes=(), bint is_float32=False):
        """Stop inserting: unknown categories map to UNSEEN_CODE from now on.

        The last `len(alias_codes)` categories become aliases that map to those codes. With `is_float32`, an
        unknown fraction is looked up again after rounding to Float32.
        """
        cdef Py_ssize_t index, count = len(self) - len(alias_codes)
        cdef CategoryKey* slots = self.hash_table.slots
        if len(alias_codes):
            for index in range(count_slots(&self.hash_table)):
                if slots[index].code > count:
                    slots[index].code = alias_codes[slots[index].code - 1 - count] + 1
        self.hash_table.count = count
        self.hash_table.is_growing, self.hash_table.is_float32 = False, is_float32

    def enable_truncation(self):
        """Map an unknown float to the category that equals its integer part."""
        self.hash_table.truncates_floats = True

    def enable_case_folding(self):
        """Map an unknown string to the one category that it equals after trimming and case folding."""
        cdef CategoryTable folded = CategoryTable()
        cdef int32_t[::1] unfolded_codes = np.full(len(self) + 1, NULL_CODE, np.int32)
        cdef const int64_t* offsets = self.hash_table.offsets
        cdef int32_t code, folded_code
        for code in range(self.hash_table.count):
            folded_code = find_folded_text(
                &folded.hash_table, self.hash_table.text + offsets[code], offsets[code + 1] - offsets[code]
            )
            if folded_code >= 0:
                unfolded_codes[folded_code] = (
                    code if unfolded_codes[folded_code] == NULL_CODE else <int32_t>UNSEEN_CODE
                )
        folded.freeze()
        self.folding = folded, unfolded_codes
        self.hash_table.folded, self.hash_table.unfolded_codes = &folded.hash_table, &unfolded_codes[0]

    def get_text_buffers(self):
        """Return the string categories in code order, as Arrow large-binary offset and data buffers."""
        cdef Py_ssize_t count = len(self)
        return (
            PyBytes_FromStringAndSize(<char*>self.hash_table.offsets, (count + 1) * sizeof(int64_t)),
            PyBytes_FromStringAndSize(<char*>self.hash_table.text, self.hash_table.offsets[count]),
        )

    def compute_sort_keys(self):
        """Return a uint64 sort key per string category: the 8 bytes after the common prefix of all."""
        result = np.zeros(len(self), np.uint64)
        cdef uint64_t[::1] keys = result
        cdef const int64_t* offsets = self.hash_table.offsets
        cdef const uint8_t* text = self.hash_table.text
        cdef int64_t code, i, prefix_length = offsets[1] if keys.shape[0] else 0
        with nogil:
            for code in range(1, keys.shape[0]):
                i, prefix_length = 0, min(prefix_length, offsets[code + 1] - offsets[code])
                while i < prefix_length and text[offsets[code] + i] == text[i]:
                    i += 1
                prefix_length = i
            for code in range(keys.shape[0]):
                for i in range(offsets[code] + prefix_length, offsets[code] + prefix_length + 8):
                    keys[code] = keys[code] << 8 | (text[i] if i < offsets[code + 1] else 0)
        return result

    def get_numbers(self):
        """Return the numeric categories in code order, as the first exact type: int64, float64 or object."""
        bits, is_integer = np.empty(len(self), np.int64), np.empty(len(self), bool)
        cdef int64_t[::1] bits_out = bits
        cdef uint8_t[::1] is_integer_out = is_integer.view(np.uint8)
        cdef CategoryKey key
        cdef bint fits_float64 = True, has_decimals = False
        for key in self.hash_table.slots[:count_slots(&self.hash_table)]:
            if key.code:
                has_decimals |= key.length <= DECIMAL_KEY
                if key.length == INTEGER_KEY:
                    fits_float64 &= make_number_key(<double><int64_t>key.head).head == key.head
                bits_out[key.code - 1] = key.head
                is_integer_out[key.code - 1] = key.length == INTEGER_KEY
        if is_integer.all():
            return bits
        if fits_float64 and not has_decimals:
            return np.where(is_integer, bits, bits.view(np.float64))
        numbers = np.empty(len(self), object)
        for key in self.hash_table.slots[:count_slots(&self.hash_table)]:
            if key.code:
                numbers[key.code - 1] = convert_key_to_number(key)
        return numbers
