"""Tokenizes the distinct strings of a training column."""

cimport cython
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy

from arrowgbm._kernels.columnar.batch cimport Batch, TextSlice
from arrowgbm._kernels.columnar.category_table cimport NULL_CODE, CategoryTable, find_code, make_text_key
from arrowgbm._kernels.runtime.intrinsics cimport prefetch
from arrowgbm._kernels.runtime.memory cimport Buffer, reserve
from arrowgbm._kernels.text.token_table cimport TokenTable, find_token_slot, rebuild_token_table
from arrowgbm._kernels.text.tokenizer cimport (
    MAX_NGRAMS,
    MAX_TERMS,
    Term,
    extract_ngrams,
    extract_terms,
    load_character_table,
)

import numpy as np

cdef enum:
    EXACT_TEXTS = 4
    PREFETCH_DISTANCE = 16

cdef struct TokenCount:
    int32_t n_texts
    int32_t n_rows
    int32_t n_deferred_rows  # of a word: those not yet added to its n-grams
    int32_t next_text  # of an n-gram: earlier texts have been counted

# A binary matrix in CSR format, under construction.
cdef struct GrowingMatrix:
    Buffer row_ends  # int64
    Buffer columns  # int32
    Py_ssize_t n_rows
    Py_ssize_t n_entries


cdef inline int append_entry(GrowingMatrix* matrix, int32_t column) except -1 nogil:
    (<int32_t*>reserve(&matrix.columns, (matrix.n_entries + 1) * sizeof(int32_t)))[matrix.n_entries] = column
    matrix.n_entries += 1
    return 0


cdef inline int finish_row(GrowingMatrix* matrix) except -1 nogil:
    cdef int64_t* row_ends = <int64_t*>reserve(&matrix.row_ends, (matrix.n_rows + 1) * sizeof(int64_t))
    row_ends[matrix.n_rows] = matrix.n_entries
    matrix.n_rows += 1
    return 0


cdef object move_to_array(Buffer* buffer, Py_ssize_t count, dtype):
    result = np.empty(count, dtype)
    cdef uint8_t[::1] out = result.view(np.uint8)
    if count:
        memcpy(&out[0], buffer.data, out.shape[0])
    free(buffer.data)
    buffer[0] = Buffer(NULL, 0)
    return result


cdef tuple move_to_arrays(GrowingMatrix* matrix):
    row_offsets = np.concatenate([[0], move_to_array(&matrix.row_ends, matrix.n_rows, np.int64)])
    return row_offsets, move_to_array(&matrix.columns, matrix.n_entries, np.int32)


@cython.final
cdef class CorpusBuilder:
    """Numbers tokens in order of first appearance, and expands each distinct word into n-grams only once."""

    cdef TokenTable table
    cdef Buffer hashes
    cdef Py_ssize_t n_tokens
    cdef GrowingMatrix text_terms, term_tokens

    def __cinit__(self):
        load_character_table()
        rebuild_token_table(&self.table, 0, 1024)

    def __dealloc__(self):
        free(self.table.slots)
        free(self.hashes.data)
        free(self.text_terms.row_ends.data)
        free(self.text_terms.columns.data)
        free(self.term_tokens.row_ends.data)
        free(self.term_tokens.columns.data)

    cdef inline int32_t _insert_token(self, uint64_t token_hash) except -1 nogil:
        cdef int32_t* slot = find_token_slot(&self.table, token_hash)
        if slot[0]:
            return slot[0] - 1
        if self.n_tokens == INT32_MAX:
            with gil:
                raise MemoryError(f"a text column has more than {INT32_MAX:,} distinct tokens")
        self.table.hashes = <uint64_t*>reserve(&self.hashes, (self.n_tokens + 1) * sizeof(uint64_t))
        (<uint64_t*>self.hashes.data)[self.n_tokens] = token_hash
        self.n_tokens += 1
        slot[0] = self.n_tokens
        if 2 * <size_t>self.n_tokens > self.table.mask:
            rebuild_token_table(&self.table, self.n_tokens, 4 * self.n_tokens)
        return self.n_tokens - 1

    cdef int _add_text(self, TextSlice text) except -1 nogil:
        cdef Term[MAX_TERMS] terms
        cdef uint64_t[MAX_NGRAMS] ngrams
        cdef Py_ssize_t i, j, n_terms = extract_terms(text, terms)
        cdef int32_t token
        for i in range(n_terms):
            prefetch(self.table.slots + (terms[i].hash & self.table.mask))
        for i in range(n_terms):
            token = self._insert_token(terms[i].hash)
            append_entry(&self.text_terms, token)
            if token == self.term_tokens.n_rows:
                append_entry(&self.term_tokens, token)
                for j in range(extract_ngrams(text.data, terms[i], ngrams)):
                    append_entry(&self.term_tokens, self._insert_token(ngrams[j]))
                while self.term_tokens.n_rows < self.n_tokens:
                    finish_row(&self.term_tokens)
        return finish_row(&self.text_terms)

    def add_texts(self, Batch batch not None):
        """Tokenize the first input of `batch`."""
        cdef TextSlice text
        cdef Py_ssize_t row
        with nogil:
            for row in range(batch.n_rows):
                batch.read_texts(0, row, 1, &text)
                self._add_text(text)

    def finish(self):
        """Return the uint64 hash of each token, and two binary matrices as (row offsets, columns).

        The first lists the terms of each text. The second has a row per token: for a term, the term itself
        and then its n-grams; for an n-gram, nothing. The builder cannot be used afterwards.
        """
        rebuild_token_table(&self.table, 0, 2)
        hashes = move_to_array(&self.hashes, self.n_tokens, np.uint64)
        return hashes, move_to_arrays(&self.text_terms), move_to_arrays(&self.term_tokens)


def count_token_frequencies(text_terms, term_tokens, const int64_t[::1] row_counts):
    """Return the number of texts and of rows that contain each token, as int32 (2, n_tokens).

    The matrices are those of `CorpusBuilder.finish`. Text i occurs in `row_counts[i]` rows. For speed, an
    n-gram of a word that is in over EXACT_TEXTS texts counts once per word, not once per text.
    """
    cdef const int64_t[::1] text_offsets = text_terms[0], term_offsets = term_tokens[0]
    cdef const int32_t[::1] terms = text_terms[1], tokens = term_tokens[1]
    result = np.zeros((term_offsets.shape[0] - 1, sizeof(TokenCount) // sizeof(int32_t)), np.int32)
    cdef int32_t[:, ::1] result_view = result
    cdef TokenCount* counts = <TokenCount*>&result_view[0, 0] if len(result) else NULL
    cdef TokenCount* term
    cdef TokenCount* ngram
    cdef Py_ssize_t text, i, j
    with nogil:
        for text in range(row_counts.shape[0]):
            if row_counts[text] == 0:
                continue
            for i in range(text_offsets[text], text_offsets[text + 1]):
                prefetch(&counts[terms[min(i + PREFETCH_DISTANCE, terms.shape[0] - 1)]])
                term = &counts[terms[i]]
                term.n_texts += 1
                term.n_rows += row_counts[text]
                if term.n_texts > EXACT_TEXTS:
                    term.n_deferred_rows += row_counts[text]
                    continue
                for j in range(term_offsets[terms[i]] + 1, term_offsets[terms[i] + 1]):
                    ngram = &counts[tokens[j]]
                    if ngram.next_text <= text:
                        ngram.n_texts += 1
                        ngram.n_rows += row_counts[text]
                        ngram.next_text = text + 1
        for i in range(result_view.shape[0]):
            if counts[i].n_deferred_rows == 0:
                continue
            for j in range(term_offsets[i] + 1, term_offsets[i + 1]):
                ngram = &counts[tokens[j]]
                ngram.n_texts = min(<int64_t>ngram.n_texts + counts[i].n_texts - EXACT_TEXTS, INT32_MAX)
                ngram.n_rows = min(<int64_t>ngram.n_rows + counts[i].n_deferred_rows, INT32_MAX)
    return result.T[:2]


def read_text_codes(Batch batch not None, Py_ssize_t source, CategoryTable table not None):
    """Insert the strings of input `source` into `table`, and return each row's int32 code there."""
    result = np.full(batch.n_rows, NULL_CODE, np.int32)
    cdef int32_t[::1] codes = result
    cdef TextSlice text
    cdef Py_ssize_t row
    with nogil:
        for row in range(batch.n_rows):
            batch.read_texts(source, row, 1, &text)
            if text.length >= 0:
                codes[row] = find_code(
                    &table.hash_table, make_text_key(text.data, text.length, False), text.data
                )
    return result
