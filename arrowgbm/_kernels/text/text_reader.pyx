"""Reads text inputs as numbers: linear scores of their tokens, and lengths."""

cimport cython
from cpython.ref cimport PyObject
from libc.math cimport NAN, sqrt
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memset

from arrowgbm._kernels.columnar.batch cimport Batch, TextSlice, ValueReader
from arrowgbm._kernels.columnar.category_table cimport load_word, make_text_key
from arrowgbm._kernels.runtime.intrinsics cimport atomic_load_i64, atomic_store_i64, prefetch
from arrowgbm._kernels.runtime.memory cimport allocate_zeros
from arrowgbm._kernels.runtime.row_chunks cimport STACK_BUFFER_ROWS
from arrowgbm._kernels.text.token_table cimport TokenTable, find_token_slot, rebuild_token_table
from arrowgbm._kernels.text.tokenizer cimport (
    MAX_NGRAMS,
    MAX_TERMS,
    Term,
    TextLengths,
    extract_ngrams,
    extract_terms,
    finalize_hash,
    load_character_table,
    measure_text,
)


cdef extern from "Python.h" nogil:
    PyObject* get_tuple_item "PyTuple_GET_ITEM"(PyObject* items, Py_ssize_t index)

cdef enum:
    OUTPUT_BLOCK = 32  # outputs that one tokenization scores
    MAX_CACHED_TEXTS = 1 << 14
    MAX_CACHED_SCORES = 1 << 20

# Threads share the cache without a lock. A torn entry fails the check, and is a miss.
cdef struct CacheEntry:
    int64_t checksum  # the text's hash XOR `score_bits`
    int64_t score_bits


cdef inline uint64_t hash_text(TextSlice text) noexcept nogil:
    cdef uint64_t bits = finalize_hash(text.length + 1)
    cdef Py_ssize_t offset
    for offset in range(0, text.length - 7, 8):
        bits = finalize_hash(bits ^ load_word(text.data + offset))
    return finalize_hash(bits ^ make_text_key(text.data + (text.length & ~7), text.length & 7, False).head)


@cython.final
cdef class TokenScorer:
    """Scores a text as the sum of its terms' weights, divided by the square root of their count.

    hashes : uint64 (n_tokens,)
    weights : float32 (n_tokens, n_outputs). A word's weight includes those of its n-grams, so only unknown
        words are split into n-grams.

    A cache of recent texts lets repeated strings, and the readers of all outputs, share one tokenization.
    """

    cdef const uint64_t[::1] hashes
    cdef const float[:, ::1] weights
    cdef TokenTable table
    cdef CacheEntry* cache  # (cache_mask + 1, n_outputs), direct-mapped
    cdef Py_ssize_t cache_mask

    def __cinit__(self, const uint64_t[::1] hashes not None, const float[:, ::1] weights not None):
        cdef Py_ssize_t n_tokens = hashes.shape[0], n_outputs = weights.shape[1]
        if not 0 < n_tokens == weights.shape[0]:
            raise ValueError(f"hashes has {n_tokens} rows and weights has {weights.shape[0]}")
        load_character_table()
        self.hashes, self.weights, self.table.hashes = hashes, weights, &hashes[0]
        rebuild_token_table(&self.table, n_tokens, 4 * n_tokens)
        self.cache_mask = MAX_CACHED_TEXTS - 1
        while self.cache_mask * n_outputs > MAX_CACHED_SCORES:
            self.cache_mask >>= 1
        self.cache = <CacheEntry*>allocate_zeros((self.cache_mask + 1) * n_outputs, sizeof(CacheEntry))

    def __dealloc__(self):
        free(self.table.slots)
        free(self.cache)

    cdef inline bint _add_weights(
        self, uint64_t token_hash, Py_ssize_t first, Py_ssize_t count, float* sums
    ) noexcept nogil:
        """Add the weights of outputs [first, first + count) to `sums`, and return whether any exist."""
        cdef int32_t token = find_token_slot(&self.table, token_hash)[0] - 1
        cdef Py_ssize_t i
        if token < 0:
            return False
        for i in range(count):
            sums[i] += self.weights[token, first + i]
        return True

    cdef void _compute_scores(
        self, TextSlice text, Py_ssize_t first, Py_ssize_t count, float* scores
    ) noexcept nogil:
        cdef Term[MAX_TERMS] terms
        cdef uint64_t[MAX_NGRAMS] ngrams
        cdef Py_ssize_t i, j, n_terms = extract_terms(text, terms)
        cdef float scale = 1 / sqrt(max(n_terms, 1))
        memset(scores, 0, count * sizeof(float))
        for i in range(n_terms):
            prefetch(self.table.slots + (terms[i].hash & self.table.mask))
        for i in range(n_terms):
            if not self._add_weights(terms[i].hash, first, count, scores) and terms[i].length:
                for j in range(extract_ngrams(text.data, terms[i], ngrams)):
                    self._add_weights(ngrams[j], first, count, scores)
        for i in range(count):
            scores[i] *= scale

    cdef float get_score(self, TextSlice text, Py_ssize_t output) noexcept nogil:
        cdef int64_t text_hash = hash_text(text)
        cdef CacheEntry* entries = self.cache + (text_hash & self.cache_mask) * self.weights.shape[1]
        cdef int64_t score_bits = atomic_load_i64(&entries[output].score_bits)
        cdef uint32_t narrow_bits = <uint32_t>score_bits
        cdef float[OUTPUT_BLOCK] scores
        if atomic_load_i64(&entries[output].checksum) ^ score_bits == text_hash:
            memcpy(scores, &narrow_bits, sizeof(float))
            return scores[0]
        cdef Py_ssize_t i, first = output - output % OUTPUT_BLOCK
        cdef Py_ssize_t count = min(self.weights.shape[1] - first, OUTPUT_BLOCK)
        self._compute_scores(text, first, count, scores)
        for i in range(count):
            memcpy(&narrow_bits, &scores[i], sizeof(float))
            atomic_store_i64(&entries[first + i].score_bits, narrow_bits)
            atomic_store_i64(&entries[first + i].checksum, text_hash ^ narrow_bits)
        return scores[output - first]


@cython.final
cdef class TextScoreReader(ValueReader):
    """Reads the sum of `scorers[i]`'s score of input `sources[i]`, or NaN if all those inputs are null."""

    cdef const Py_ssize_t[::1] sources
    cdef tuple scorers
    cdef Py_ssize_t output

    def __cinit__(self, const Py_ssize_t[::1] sources not None, tuple scorers not None, Py_ssize_t output):
        for _, scorer in zip(sources, scorers, strict=True):
            if not 0 <= output < (<TokenScorer?>scorer).weights.shape[1]:
                raise IndexError(f"output={output} is not a column of the token weights")
        self.sources, self.scorers, self.output = sources, scorers, output

    cdef void read_chunk(self, Batch batch, Py_ssize_t start, Py_ssize_t count, double* out) noexcept nogil:
        cdef TextSlice[STACK_BUFFER_ROWS] texts
        cdef PyObject* scorer
        cdef Py_ssize_t index, row
        cdef double score
        for row in range(count):
            out[row] = NAN
        for index in range(self.sources.shape[0]):
            scorer = get_tuple_item(<PyObject*>self.scorers, index)
            batch.read_texts(self.sources[index], start, count, texts)
            for row in range(count):
                if texts[row].length >= 0:
                    score = (<TokenScorer>scorer).get_score(texts[row], self.output)
                    out[row] = out[row] + score if out[row] == out[row] else score


@cython.final
cdef class TextLengthReader(ValueReader):
    """Reads the number of words in a text or, unless `counts_words`, of characters in those words."""

    cdef Py_ssize_t source
    cdef bint counts_words

    def __cinit__(self, Py_ssize_t source, bint counts_words):
        load_character_table()
        self.source, self.counts_words = source, counts_words

    cdef void read_chunk(self, Batch batch, Py_ssize_t start, Py_ssize_t count, double* out) noexcept nogil:
        cdef TextSlice[STACK_BUFFER_ROWS] texts
        cdef TextLengths lengths
        cdef Py_ssize_t row
        batch.read_texts(self.source, start, count, texts)
        for row in range(count):
            lengths = measure_text(texts[row])
            out[row] = lengths.n_words if self.counts_words else lengths.n_characters
            if texts[row].length < 0:
                out[row] = NAN
