"""Detects the text columns of a table, and keeps their strings for the text features."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from arrowgbm._kernels.columnar.batch import Batch, ColumnMapping, create_column_batch
from arrowgbm._kernels.columnar.category_table import NULL_CODE, TABLE_OFFSET, CategoryTable
from arrowgbm._kernels.columnar.column_view import ColumnView, view_arrow_column
from arrowgbm._kernels.text.corpus import CorpusBuilder, read_text_codes
from arrowgbm.features.text import TextLengthTransform
from arrowgbm.runtime.communicator import LOCAL_COMMUNICATOR
from arrowgbm.runtime.once_cache import OnceCache
from arrowgbm.tables.categories import sort_categories
from arrowgbm.tables.schema import Schema

if TYPE_CHECKING:
    from arrowgbm._kernels.text.sparse_ridge import SparseMatrix

MAX_PLAIN_CATEGORIES = 40  # a column with at most this many distinct values is not detected as text
MIN_MULTIWORD_FRACTION = 0.2
# Single words are text if they meet one of these: (minimum mean length, maximum rows per distinct value).
SINGLE_WORD_LIMITS = ((4, 2), (10, 20))
_DETECTION_SAMPLE_SIZE = 1000
_TOKENIZED_ROWS = 1 << 14  # per call, which bounds the latency of KeyboardInterrupt


class Tokens(NamedTuple):
    """See `CorpusBuilder.finish`."""

    hashes: np.ndarray
    text_terms: SparseMatrix
    term_tokens: SparseMatrix


class Corpus:
    """The distinct strings of a column. All subsets of a dataset share it, so each string is read once."""

    def __init__(self, strings: pa.Array) -> None:
        self.strings = strings
        self._batch = create_column_batch(view_arrow_column(strings, None))
        self._cache = OnceCache()

    def get_tokens(self) -> Tokens:
        return self._cache.get_or_compute("tokens", self._tokenize)

    def get_lengths(self, transform: TextLengthTransform) -> np.ndarray:
        """Return each string's length, followed by NaN, the value at index NULL_CODE."""
        return self._cache.get_or_compute(
            transform, lambda: np.append(_measure_lengths(self._batch, transform), np.nan)
        )

    def _tokenize(self) -> Tokens:
        builder, count = CorpusBuilder(), len(self.strings)
        for start in range(0, count, _TOKENIZED_ROWS):
            builder.add_texts(self._batch.take(np.arange(start, min(start + _TOKENIZED_ROWS, count))))
        return Tokens(*builder.finish())

    def is_free_text(self, n_rows: int) -> bool:
        """Return whether values can share tokens: they have several words, or are rare and not short."""
        if (count := len(self.strings)) <= MAX_PLAIN_CATEGORIES:
            return False
        sample = self._batch.take(np.arange(0, count, -(-count // _DETECTION_SAMPLE_SIZE)))
        if (_measure_lengths(sample, TextLengthTransform(0, "words")) > 1).mean() >= MIN_MULTIWORD_FRACTION:
            return True
        length = _measure_lengths(sample, TextLengthTransform(0)).mean()
        return any(length >= min_length and n_rows <= rows * count for min_length, rows in SINGLE_WORD_LIMITS)


def _measure_lengths(batch: Batch, transform: TextLengthTransform) -> np.ndarray:
    return batch.with_readers((replace(transform, source=0).create_reader(),)).get_numbers(1)


@dataclass(frozen=True, eq=False)
class TextColumns:
    """The text inputs of a dataset. Unlike `Dataset.codes`, they cover values that are unseen in training."""

    corpora: dict[int, Corpus] = field(default_factory=dict)
    codes: dict[int, np.ndarray] = field(default_factory=dict)  # int32 indices into a corpus, or NULL_CODE
    cache: OnceCache = field(default_factory=OnceCache)  # features, for the trials that share these rows

    def take(self, indices: np.ndarray) -> TextColumns:
        return TextColumns(
            self.corpora, {source: codes.take(indices) for source, codes in self.codes.items()}
        )

    def get_lengths(self, transform: TextLengthTransform) -> np.ndarray:
        return self.corpora[transform.source].get_lengths(transform)[self.codes[transform.source]]

    def create_batch(self, n_inputs: int) -> Batch:
        """Return a view of the rows in which all other inputs are missing."""
        views: list[ColumnView] = []
        locations = dict.fromkeys(range(n_inputs))
        for source, codes in self.codes.items():
            # The kernels read an index outside the dictionary, such as NULL_CODE, as null.
            indices = pa.Array.from_buffers(pa.int32(), len(codes), [None, pa.py_buffer(codes)])
            column = pa.DictionaryArray.from_arrays(indices, self.corpora[source].strings, safe=False)
            locations[source] = len(views), 0
            views.append(view_arrow_column(column, None))
        return Batch(views, ColumnMapping([*locations.values()], [None] * n_inputs))


def detect_text_columns(schema: Schema, n_rows: int, inputs: Iterable[int]) -> Schema:
    """Set `is_text` on those of `inputs` that hold free text, names or titles."""
    columns = {}
    for source in inputs:
        strings = schema.categories[source]
        if strings is not None and strings.type == pa.large_string() and Corpus(strings).is_free_text(n_rows):
            columns[source] = replace(schema.get_column(source), is_text=True)
    return schema.replace_columns(columns)


class TextCollector:
    """Copies the strings of an evaluation set. Those of a training set are its categories."""

    def __init__(self, schema: Schema, n_rows: int, is_eval_set: bool) -> None:
        self._tables = {source: CategoryTable() for source in _list_text_inputs(schema) if is_eval_set}
        self._codes = {source: np.empty(n_rows, np.int32) for source in self._tables}

    def add_batch(self, batch: Batch, row_offset: int, inputs: range) -> None:
        rows = slice(row_offset, row_offset + batch.n_rows)
        for source, table in self._tables.items():
            if source in inputs:
                self._codes[source][rows] = read_text_codes(batch, source, table)

    def finalize(self, schema: Schema, category_codes: Mapping[int, np.ndarray]) -> TextColumns:
        texts = TextColumns()
        for source in _list_text_inputs(schema):
            if source in self._tables:
                strings, code_map = sort_categories(
                    self._tables[source], pa.large_binary(), LOCAL_COMMUNICATOR
                )
                codes = np.append(code_map, np.int32(NULL_CODE))[self._codes[source]]
            else:
                strings = schema.categories[source]
                codes = category_codes[source].astype(np.int32) - TABLE_OFFSET
            texts.corpora[source], texts.codes[source] = Corpus(strings), codes
        return texts


def _list_text_inputs(schema: Schema) -> list[int]:
    return [source for source, column in enumerate(schema.input_columns) if column.is_text]
