"""Ridge regression of a target on the tokens of text inputs.

The design matrix is never formed. It is a product of sparse binary matrices, so a repeated text is stored
once, and a word's n-grams are stored once and not in each text that contains the word:

    rows x tokens  =  (rows x texts) @ diag(1 / sqrt(term count)) @ (texts x terms) @ (terms x tokens)

Scaling a token's column by its inverse document frequency equals dividing its penalty by the square.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm._kernels.text.corpus import count_token_frequencies
from arrowgbm._kernels.text.sparse_ridge import (
    mark_used_columns,
    multiply_matrix,
    select_submatrix,
    solve_ridge,
    transpose_matrix,
)
from arrowgbm.dataset.text_columns import Tokens

if TYPE_CHECKING:
    from arrowgbm._kernels.text.sparse_ridge import SparseMatrix

MIN_TOKEN_TEXTS, MIN_TOKEN_ROWS = 2, 3  # a rarer token gets no weight, and is not stored
RIDGE_PENALTY = 2.0
TOLERANCE, MAX_ITERATIONS = 0.02, 30


class Vocabulary(NamedTuple):
    tokens: Tokens
    indices: np.ndarray  # of the tokens that get a weight, ascending
    penalties: np.ndarray


def select_vocabulary(tokens: Tokens, codes: np.ndarray, max_size: int) -> Vocabulary:
    """Return the at most `max_size` tokens that are most frequent in the rows that have these codes."""
    row_counts = np.bincount(codes[codes >= 0], minlength=len(tokens.text_terms[0]) - 1)
    text_counts, counts = count_token_frequencies(tokens.text_terms, tokens.term_tokens, row_counts)
    indices = np.flatnonzero((text_counts >= MIN_TOKEN_TEXTS) & (counts >= MIN_TOKEN_ROWS))
    if len(indices) > max_size:
        indices = np.sort(indices[np.argsort(-counts[indices], kind="stable")[:max_size]])
    counts, term_offsets = counts[indices].clip(max=row_counts.sum()), tokens.term_tokens[0]
    # Rounding hides last-bit differences between the logarithms of different instruction sets.
    squared_idf = np.square(np.round(1 + np.log(row_counts.sum() / counts), 3))
    is_term = term_offsets[indices] < term_offsets[indices + 1]
    # The terms of an average row have unit norm, and so do its n-grams.
    n_terms = int(row_counts @ np.diff(tokens.text_terms[0]))
    norms = np.bincount(is_term, counts * squared_idf, minlength=2) / max(n_terms, 1)
    return Vocabulary(tokens, indices, RIDGE_PENALTY * norms[is_term.astype(int)] / squared_idf)


class TokenDesign:
    """The design matrix of the rows whose texts are `codes[i]` in the corpus of `vocabularies[i]`.

    A dense matrix has one column per SIMD lane. With one input, rows of equal text are one design row.
    """

    def __init__(
        self, vocabularies: Sequence[Vocabulary], codes: Sequence[np.ndarray], thread_pool: ThreadPool
    ) -> None:
        self._vocabularies, self._thread_pool = vocabularies, thread_pool
        self.is_null = np.all([column < 0 for column in codes], axis=0)
        self.design_rows = np.arange(len(codes[0]))
        if len(codes) == 1:
            distinct, self.design_rows = _factorize_codes(codes[0])
            codes = [distinct]
        self.n_rows = len(codes[0])
        term_blocks, text_blocks, text_indices, scales = [], [], [], []
        self._terms, n_texts = [], 0
        for (tokens, indices, _), column in zip(vocabularies, codes, strict=True):
            n_tokens = len(tokens.hashes)
            texts = np.flatnonzero(np.bincount(column[column >= 0]))
            terms, term_tokens = _select_terms(tokens, texts, _invert_indices(indices, n_tokens))
            self._terms.append(terms)
            term_blocks.append((term_tokens, len(indices)))
            text_blocks.append(
                (select_submatrix(tokens.text_terms, texts, _invert_indices(terms, n_tokens)), len(terms))
            )
            offsets = tokens.text_terms[0]
            scales.append(1 / np.sqrt(np.maximum(offsets[texts + 1] - offsets[texts], 1)))
            text_indices.append(_invert_indices(texts, len(offsets))[column] + n_texts)
            n_texts += len(texts)
        is_present = np.column_stack(codes) >= 0
        row_texts = np.append(0, is_present.sum(axis=1).cumsum()), np.column_stack(text_indices)[is_present]
        self._term_tokens, self._text_terms = _stack_diagonally(term_blocks), _stack_diagonally(text_blocks)
        self._row_texts, self._scales = row_texts, np.concatenate(scales).astype(np.float32)
        self._penalties = np.concatenate([item.penalties for item in vocabularies]).astype(np.float32)

    def multiply(self, weights: np.ndarray) -> np.ndarray:
        """Return the score of each design row."""
        by_term = multiply_matrix(self._term_tokens, weights, None, self._thread_pool)
        by_text = multiply_matrix(self._text_terms, by_term, self._scales, self._thread_pool)
        return multiply_matrix(self._row_texts, by_text, None, self._thread_pool)

    def fit_weights(self, row_weights: np.ndarray, target_sums: np.ndarray) -> np.ndarray:
        """Return the token weights, given each design row's total weight and weighted sum of targets."""
        return solve_ridge(
            lambda weights: self._multiply_transposed(row_weights * self.multiply(weights), self._scales),
            self._multiply_transposed(row_weights, np.square(self._scales)),
            self._penalties,
            self._multiply_transposed(target_sums, self._scales),
            TOLERANCE,
            MAX_ITERATIONS,
        )

    def fold_ngram_weights(self, weights: np.ndarray) -> list[np.ndarray]:
        """Split the weights by input, and add to each word's weight those of its n-grams."""
        by_term = multiply_matrix(self._term_tokens, weights, None, self._thread_pool)
        result = []
        for (_, indices, _), terms in zip(self._vocabularies, self._terms, strict=True):
            result.append(weights[: len(indices)].copy())
            is_term = np.isin(indices, terms, kind="table")
            result[-1][is_term] = by_term[np.searchsorted(terms, indices[is_term])]
            weights, by_term = weights[len(indices) :], by_term[len(terms) :]
        return result

    @cached_property
    def _transposes(self) -> list[SparseMatrix]:
        return [
            transpose_matrix(self._row_texts, len(self._scales)),
            transpose_matrix(self._text_terms, len(self._term_tokens[0]) - 1),
            transpose_matrix(self._term_tokens, len(self._penalties)),
        ]

    def _multiply_transposed(self, values: np.ndarray, text_scales: np.ndarray) -> np.ndarray:
        for matrix, scales in zip(self._transposes, [text_scales, None, None], strict=True):
            values = multiply_matrix(matrix, values, scales, self._thread_pool)
        return values


def _factorize_codes(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `np.unique(codes, return_inverse=True)` in linear time, for codes from -1."""
    is_used = np.bincount(codes + 1) > 0
    return np.flatnonzero(is_used) - 1, (is_used.cumsum() - 1)[codes + 1]


def _invert_indices(indices: np.ndarray, size: int) -> np.ndarray:
    """Return the position in `indices` of each integer below `size`, or -1."""
    positions = np.full(size, -1, np.int32)
    positions[indices] = np.arange(len(indices))
    return positions


def _select_terms(
    tokens: Tokens, texts: np.ndarray, token_map: np.ndarray
) -> tuple[np.ndarray, SparseMatrix]:
    """Return the terms of `texts` that have a token in the vocabulary, and those tokens."""
    terms = np.flatnonzero(mark_used_columns(tokens.text_terms, texts, len(token_map)))
    offsets, columns = select_submatrix(tokens.term_tokens, terms, token_map)
    is_nonempty = offsets[:-1] < offsets[1:]
    return terms[is_nonempty], (np.append(0, offsets[1:][is_nonempty]), columns)


def _stack_diagonally(blocks: list[tuple[SparseMatrix, int]]) -> SparseMatrix:
    """Return the block diagonal matrix of (matrix, column count) pairs, whose arrays it overwrites."""
    if len(blocks) == 1:
        return blocks[0][0]
    all_offsets, n_entries, n_columns = [np.zeros(1, np.int64)], 0, 0
    for (offsets, columns), width in blocks:
        all_offsets.append(offsets[1:] + n_entries)
        columns += n_columns
        n_entries, n_columns = n_entries + len(columns), n_columns + width
    return np.concatenate(all_offsets), np.concatenate([columns for (_, columns), _ in blocks])
