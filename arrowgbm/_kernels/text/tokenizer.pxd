from libc.stdint cimport int32_t, uint8_t, uint64_t

from arrowgbm._kernels.columnar.batch cimport TextSlice

cdef enum:
    MAX_TERMS = 4096  # per text; the remainder of a longer text is ignored
    MAX_WORD_LENGTH = 32  # in folded characters; a longer word is split
    MAX_NGRAMS = 2 * MAX_WORD_LENGTH + 8


# A word, or a pair of consecutive words.
cdef struct Term:
    uint64_t hash
    int32_t start  # the byte range of a word in its text
    int32_t length  # 0 for a pair


cdef struct TextLengths:
    Py_ssize_t n_words
    Py_ssize_t n_characters  # in words


# Call it before any function below.
cdef int load_character_table() except -1

# Writes the distinct terms of `text`, in order of appearance, and returns their count, at most MAX_TERMS.
cdef Py_ssize_t extract_terms(TextSlice text, Term* terms) noexcept nogil
# Writes the hashes of the term's character 3-grams and 4-grams, and returns their count, at most MAX_NGRAMS.
cdef Py_ssize_t extract_ngrams(const uint8_t* text, Term term, uint64_t* hashes) noexcept nogil
cdef TextLengths measure_text(TextSlice text) noexcept nogil


cdef inline uint64_t finalize_hash(uint64_t bits) noexcept nogil:
    """The SplitMix64 finalizer. Model files store token hashes, so it must never change."""
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL
    return bits ^ (bits >> 31)
