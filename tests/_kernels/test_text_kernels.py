"""The tokenizer and the sparse ridge solver, against Python and NumPy references."""

import unicodedata
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm._kernels.text.corpus import count_token_frequencies
from arrowgbm._kernels.text.sparse_ridge import LANE_COUNT, multiply_matrix, solve_ridge, transpose_matrix
from arrowgbm.dataset.text_columns import Corpus
from arrowgbm.features.text import TextLengthTransform


def list_token_hashes(text):
    return Corpus(pa.array([text])).get_tokens().hashes.tolist()


def list_reference_tokens(text):
    words = text.split()
    ngrams = {
        f" {word} "[start : start + size]
        for word in words
        for size in (3, 4)
        for start in range(len(word) + 3 - size)
        if size < len(word) + 2
    }
    return {*((word,) for word in words), *pairwise(words), *ngrams}


def test_token_frequencies_match_reference():
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("abc"), rng.integers(1, 7))) for _ in range(60)]
    texts = [" ".join(rng.choice(words, rng.integers(12))) for _ in range(200)]
    row_counts, expected = rng.integers(4, size=200), {}
    for text, row_count in zip(texts, row_counts, strict=True):
        for token in list_reference_tokens(text):
            expected[token] = expected.get(token, 0) + np.array([row_count > 0, row_count])
    _, text_terms, term_tokens = Corpus(pa.array(texts)).get_tokens()
    actual = count_token_frequencies(text_terms, term_tokens, row_counts)
    reference = np.column_stack([*expected.values()])
    assert (np.sort(actual) >= np.sort(reference)).all()
    assert sorted(actual.T[actual[0] <= 4].tolist()) == sorted(reference.T[reference[0] <= 4].tolist())


def test_token_hashes_are_stable():
    """Model files store them."""
    hashes = list_token_hashes("abc 東")
    assert hashes[:2] + hashes[-2:] == [
        0x630F8F4AD183151C,
        0x383F03BFF3EE65F8,
        0x0410D78C26E2E7DA,
        0x912CAA314A22DCFF,
    ]


@pytest.mark.parametrize(
    "text", ["Crème brûlée", "Tiếng Việt", "한국어 문장", "がぎぐ パン", "Ёлка ΐ", "क़िला"]
)
@pytest.mark.parametrize("form", ["NFC", "NFD", "NFKC"])
def test_normalization_forms_have_equal_tokens(text, form):
    assert list_token_hashes(unicodedata.normalize(form, text)) == list_token_hashes(text)


@pytest.mark.parametrize(
    ("text", "folded"),
    [
        ("  CAFÉ,\tStraße. ", "cafe strasse"),
        ("ΟΔΟΣ", "οδος"),  # noqa: RUF001
        ("\N{FULLWIDTH LATIN CAPITAL LETTER A}\N{LATIN SMALL LIGATURE FI}", "afi"),
        ("東京タワー", "東 京 タ ワ ー"),
        ("ok👍\N{HEAVY BLACK HEART}\N{VARIATION SELECTOR-16}!", "ok 👍 \N{HEAVY BLACK HEART} !"),
        (b"caf\xe9 \xf0\x9f", "cafe ð"),
    ],
)
def test_folding_and_word_boundaries(text, folded):
    assert list_token_hashes(text) == list_token_hashes(folded)


def test_lengths_count_words_and_their_characters():
    corpus = Corpus(pa.array(["", " two  wörds ", "東京 👍", "x" * 70]))
    assert_array_equal(corpus.get_lengths(TextLengthTransform(0, "words")), [0, 2, 3, 3, np.nan])
    assert_array_equal(corpus.get_lengths(TextLengthTransform(0)), [0, 8, 3, 70, np.nan])


def test_long_and_invalid_texts_have_a_bounded_term_count():
    rng = np.random.default_rng(0)
    texts = [rng.bytes(size) for size in (*range(50), 1 << 20)] + [("a" + "\u0f73" * 10**5).encode()]
    term_counts = np.diff(Corpus(pa.array(texts)).get_tokens().text_terms[0])
    assert 4000 < term_counts.max() <= 4096


@pytest.mark.parametrize("thread_count", [1, 3])
def test_ridge_solution_matches_numpy(thread_count):
    rng, thread_pool = np.random.default_rng(0), ThreadPool(thread_count)
    design = rng.random((3000, 60)) < np.linspace(0, 0.6, 60)
    matrix = np.append(0, design.sum(axis=1).cumsum()), design.nonzero()[1].astype(np.int32)
    transposed = transpose_matrix(matrix, 60)
    row_weights, targets = rng.random((2, 3000, LANE_COUNT), np.float32)
    row_weights[:, -1], penalties = 0, 1 + rng.random(60, np.float32)

    def sum_by_column(values):
        return multiply_matrix(transposed, row_weights * values, None, thread_pool)

    def multiply_gram(weights):
        return sum_by_column(multiply_matrix(matrix, weights, None, thread_pool))

    solution = solve_ridge(multiply_gram, sum_by_column(1), penalties, sum_by_column(targets), 1e-6, 100)
    for lane in range(LANE_COUNT):
        weighted = design.T * row_weights[:, lane].astype(float)
        expected = np.linalg.solve(weighted @ design + np.diag(penalties), weighted @ targets[:, lane])
        assert_allclose(solution[:, lane], expected, atol=1e-4)
