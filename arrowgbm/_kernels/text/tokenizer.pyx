"""Splits UTF-8 text into hashed tokens: words, pairs of words, and character n-grams within words.

    "Très bon!"  ->  words    tres, bon, !
                     pairs    (tres, bon), (bon, !)
                     n-grams  _tr, tre, _tre, res, tres, es_, res_, _bo, bon, _bon, on_, bon_

Characters are folded by compatibility decomposition, case folding and removal of diacritics, so all Unicode
normalization forms give the same tokens. An ideograph, a kana or a symbol such as an emoji is a word by
itself, so Chinese and Japanese get character unigrams and bigrams.
"""

from libc.stdint cimport uint16_t, uint32_t
from libc.string cimport memcpy, memset

import unicodedata

cdef enum:
    TABLE_SIZE = 0x20000  # later planes hold ideographs, tags and private use characters
    MAX_FOLDED_LENGTH = 3
    WORD_BOUNDARY = 0x20

cdef enum CharacterKind:
    STANDALONE  # a word by itself; the default, which covers ideographs and unassigned code points
    LETTER
    MARK  # continues any word
    SEPARATOR

cdef uint64_t HASH_MULTIPLIER = 0x9E3779B97F4A7C15ULL

cdef struct Character:
    uint32_t[MAX_FOLDED_LENGTH] folded
    uint8_t length  # of `folded`
    uint8_t kind

cdef struct Word:
    uint64_t hash
    const uint8_t* start
    Py_ssize_t length  # in folded characters; 0 at the end of the text

cdef Character[TABLE_SIZE] characters
cdef bint is_table_loaded = False

IGNORED_RANGES = [
    (0x0300, 0x036F),  # diacritics
    (0x0591, 0x05C7),  # Hebrew vowel points
    (0x064B, 0x065F),  # Arabic vowel signs
    (0xFE00, 0xFE0F),  # variation selectors
]
KANA_RANGES = [(0x3041, 0x30FF), (0x31F0, 0x31FF)]
IDEOGRAPH_RANGES = [(0x3400, 0x9FFF), (0x17000, 0x18DFF)]
STANDALONE_PUNCTUATION = "!?#%&@"


cdef set list_code_points(list ranges):
    return {code for first, last in ranges for code in range(first, last + 1)}


cdef CharacterKind classify_character(str character, set kana) except *:
    cdef str category = unicodedata.category(character)
    if category[0] == "M":
        return MARK
    if category[0] in "LN":
        return STANDALONE if ord(character) in kana else LETTER
    if (category[0] in "PZ" or category == "Cc") and character not in STANDALONE_PUNCTUATION:
        return SEPARATOR
    return STANDALONE


cdef int load_character_table() except -1:
    global is_table_loaded
    if is_table_loaded:
        return 0
    cdef set kana = list_code_points(KANA_RANGES), ideographs = list_code_points(IDEOGRAPH_RANGES)
    cdef set ignored = list_code_points(IGNORED_RANGES)
    cdef Character entry
    cdef str character, folded, category
    cdef Py_UCS4 part
    cdef uint32_t code
    get_category, normalize = unicodedata.category, unicodedata.normalize
    for code in range(TABLE_SIZE):
        character = chr(code)
        entry.folded[0], entry.length, entry.kind = code, 1, STANDALONE
        category = "Cn" if code in ideographs else get_category(character)
        if category == "Cf":
            entry.length, entry.kind = 0, SEPARATOR if character == "\N{ZERO WIDTH SPACE}" else MARK
        elif category not in ("Cn", "Co", "Cs"):
            folded = normalize("NFKD", normalize("NFKD", character).casefold())
            folded = folded if len(folded) <= MAX_FOLDED_LENGTH else character
            entry.length, entry.kind = 0, classify_character(folded[0], kana)
            for part in folded:
                if <uint32_t>part not in ignored:
                    entry.folded[entry.length] = part
                    entry.length += 1
        characters[code] = entry
    is_table_loaded = True
    return 0


cdef inline const Character* read_character(
    const uint8_t** position, const uint8_t* end, Character* scratch
) noexcept nogil:
    """Decode one character and advance `position`. A byte that is not valid UTF-8 is read as Latin-1."""
    cdef const uint8_t* text = position[0]
    cdef uint32_t code = text[0]
    cdef Py_ssize_t i, size = 2 + (code >= 0xE0) + (code >= 0xF0)
    position[0] += 1
    if code < 0xC2 or code > 0xF4 or size > end - text:
        return &characters[code]
    code &= 0x7F >> size
    for i in range(1, size):
        if text[i] & 0xC0 != 0x80:
            return &characters[text[0]]
        code = code << 6 | text[i] & 0x3F
    position[0] = text + size
    if code < TABLE_SIZE:
        return &characters[code]
    scratch.folded[0], scratch.length, scratch.kind = code, 1, STANDALONE
    return scratch


cdef inline Word read_word(const uint8_t** position, const uint8_t* end) noexcept nogil:
    """Return the next word and advance `position` to its end."""
    cdef const uint8_t* current = position[0]
    cdef const uint8_t* following = current
    cdef const Character* character
    cdef Character scratch
    cdef Word word = Word(hash=1, start=current, length=0)
    cdef uint8_t kind = LETTER
    cdef Py_ssize_t i
    while current < end and word.length < MAX_WORD_LENGTH:
        character = read_character(&following, end, &scratch)
        if word.length == 0:
            word.start, kind = current, character.kind
        elif not (character.kind == kind == LETTER or character.kind == MARK):
            break
        current = following
        if kind != SEPARATOR:
            for i in range(character.length):
                word.hash = (word.hash ^ character.folded[i]) * HASH_MULTIPLIER
            word.length += character.length
    position[0], word.hash = current, finalize_hash(word.hash)
    return word


cdef inline Py_ssize_t add_term(
    Term term, Term* terms, Py_ssize_t count, uint16_t* slots, size_t mask
) noexcept nogil:
    """Append `term` unless the hash set `slots`, of indices + 1, contains it. Return the new count."""
    cdef size_t slot = term.hash & mask
    while slots[slot]:
        if terms[slots[slot] - 1].hash == term.hash:
            return count
        slot = (slot + 1) & mask
    terms[count], slots[slot] = term, count + 1
    return count + 1


cdef Py_ssize_t extract_terms(TextSlice text, Term* terms) noexcept nogil:
    cdef const uint8_t* position = text.data
    cdef uint16_t[2 * MAX_TERMS] slots
    cdef Py_ssize_t count = 0, n_slots = 16
    cdef uint64_t previous_hash = 0
    cdef Word word
    cdef Term term
    while n_slots < min(4 * text.length, 2 * MAX_TERMS):  # a byte yields at most two terms
        n_slots *= 2
    memset(slots, 0, n_slots * sizeof(uint16_t))
    while count + 2 <= MAX_TERMS:
        word = read_word(&position, text.data + max(text.length, 0))
        if word.length == 0:
            break
        if count:
            term = Term(finalize_hash(previous_hash * HASH_MULTIPLIER + word.hash), 0, 0)
            count = add_term(term, terms, count, slots, n_slots - 1)
        term = Term(word.hash, word.start - text.data, position - word.start)
        count, previous_hash = add_term(term, terms, count, slots, n_slots - 1), word.hash
    return count


cdef Py_ssize_t extract_ngrams(const uint8_t* text, Term term, uint64_t* hashes) noexcept nogil:
    cdef const uint8_t* position = text + term.start
    cdef const uint8_t* end = position + term.length
    cdef uint32_t[MAX_WORD_LENGTH + 2 * MAX_FOLDED_LENGTH] padded
    cdef const Character* character
    cdef Character scratch
    cdef Py_ssize_t i, count = 0, length = 1
    cdef uint64_t trigram
    padded[0] = WORD_BOUNDARY
    while position < end and length <= MAX_WORD_LENGTH:
        character = read_character(&position, end, &scratch)
        memcpy(&padded[length], character.folded, sizeof(character.folded))
        length += character.length
    padded[length] = WORD_BOUNDARY
    length += 1
    # An n-gram that spans the whole padded word would duplicate the word.
    if length <= 3:
        return 0
    for i in range(length - 2):
        trigram = finalize_hash(<uint64_t>padded[i] << 42 | <uint64_t>padded[i + 1] << 21 | padded[i + 2])
        hashes[count] = trigram
        count += 1
        if i + 3 < length and length > 4:
            hashes[count] = finalize_hash(trigram + padded[i + 3])
            count += 1
    return count


cdef TextLengths measure_text(TextSlice text) noexcept nogil:
    cdef const uint8_t* position = text.data
    cdef TextLengths lengths = TextLengths(0, 0)
    cdef Word word
    while True:
        word = read_word(&position, text.data + max(text.length, 0))
        if word.length == 0:
            return lengths
        lengths.n_words += 1
        lengths.n_characters += word.length
