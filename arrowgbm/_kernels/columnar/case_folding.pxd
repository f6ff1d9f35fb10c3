"""Trims and case-folds UTF-8 text, without the GIL."""

from libc.stdint cimport uint8_t, uint32_t


cdef extern from "Python.h" nogil:
    bint is_space "Py_UNICODE_ISSPACE"(uint32_t character)
    uint32_t to_lower "Py_UNICODE_TOLOWER"(uint32_t character)
    uint32_t to_upper "Py_UNICODE_TOUPPER"(uint32_t character)

cdef enum:
    MAX_FOLDED_LENGTH = 256  # in code points


cdef inline Py_ssize_t fold_text(const uint8_t* text, Py_ssize_t length, uint32_t* out) noexcept nogil:
    """Write the folded code points to `out[:MAX_FOLDED_LENGTH]`. Return their count, or -1 if too many."""
    cdef Py_ssize_t index = 0, count = 0, trimmed_count = 0
    cdef uint32_t character
    while index < length:
        character = text[index]
        index += 1
        if character >= 0xC0:
            character &= 0x1F if character < 0xE0 else 0x0F if character < 0xF0 else 0x07
            while index < length and text[index] & 0xC0 == 0x80:
                character = character << 6 | text[index] & 0x3F
                index += 1
        if count + 2 > MAX_FOLDED_LENGTH:
            return -1
        if is_space(character):
            out[count] = character
            count += count > 0
            continue
        if character == 0xDF or character == 0x1E9E:  # the upper case of a sharp s is SS
            character = out[count] = 0x73
            count += 1
        out[count] = to_lower(to_upper(character))
        count += 1
        trimmed_count = count
    return trimmed_count
