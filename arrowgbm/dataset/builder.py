"""Fills the bins of numeric features and the codes of categorical inputs, batch by batch."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from arrowgbm._kernels.binning.batch_binning import read_bins, read_numbers
from arrowgbm._kernels.binning.bin_mapper import BinMapper
from arrowgbm._kernels.columnar.batch import Batch
from arrowgbm._kernels.columnar.category_table import NULL_CODE, TABLE_OFFSET, UNSEEN_CODE
from arrowgbm._kernels.columnar.code_aggregation import gather_by_code
from arrowgbm._kernels.runtime.parallel_map import parallel_map
from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm.features.feature import Feature, FeatureSlots
from arrowgbm.runtime.communicator import Communicator
from arrowgbm.tables.categories import sort_categories
from arrowgbm.tables.reader import TableReader
from arrowgbm.tables.schema import Schema

_TASK_FEATURES = 32
_TASK_ROWS = 1 << 14
_CODE_CHUNK_ROWS = 1 << 18


def get_bin_dtype(features: Sequence[Feature]) -> type[np.unsignedinteger]:
    return np.uint16 if any(feature.n_bins > 256 for feature in features) else np.uint8


class BinnedDatasetBuilder:
    """`features` are ordered by source. `bins`, `codes` and `values` become those of a `Dataset`."""

    def __init__(
        self,
        reader: TableReader,
        features: Sequence[Feature],
        n_rows: int,
        keep_values: bool,
        thread_pool: ThreadPool,
    ) -> None:
        self._reader = reader
        self._thread_pool = thread_pool
        self._sources = np.array([feature.transform.source for feature in features], np.intp)
        self._slots = FeatureSlots((feature.transform for feature in features), len(reader.schema.kinds))
        self._bin_mapper = BinMapper(feature.edges for feature in features)
        self._bins = np.empty((len(features), n_rows), get_bin_dtype(features))
        self._values = np.empty((len(features), n_rows)) if keep_values else None
        self.bins = dict(zip(features, self._bins, strict=True))
        self.values = None if self._values is None else dict(zip(features, self._values, strict=True))
        self._category_tables = {
            index: table for index, table in enumerate(reader.category_tables) if table is not None
        }
        self.codes: dict[int, np.ndarray] = {
            index: np.zeros(n_rows, np.uint8) for index in self._category_tables
        }

    def add_batch(self, batch: Batch, row_offset: int, inputs: range) -> None:
        """Store the batch's rows, from `row_offset`, for the features whose source is in `inputs`."""
        first, end = np.searchsorted(self._sources, [inputs.start, inputs.stop]).tolist()
        self._add_bins(self._slots.bind(batch), row_offset, first, end)
        if categorical := [index for index in self.codes if index in inputs]:
            for start in range(0, batch.n_rows, _CODE_CHUNK_ROWS):
                self._add_codes(
                    batch, row_offset, categorical, start, min(start + _CODE_CHUNK_ROWS, batch.n_rows)
                )

    def _add_bins(self, batch: Batch, row_offset: int, first: int, end: int) -> None:
        slots = self._slots.indices
        task_rows = max(min(_TASK_ROWS, -(-batch.n_rows // self._thread_pool.size)), 1)
        tasks = [
            ((row, min(row + task_rows, batch.n_rows)), (feature, min(feature + _TASK_FEATURES, end)))
            for row in range(0, batch.n_rows, task_rows)
            for feature in range(first, end, _TASK_FEATURES)
        ]
        parallel_map(
            self._thread_pool,
            lambda task: read_bins(batch, slots, self._bin_mapper, self._bins, row_offset, *tasks[task]),
            len(tasks),
            1.5 * batch.n_rows * (end - first),
        )
        if self._values is not None:
            read_numbers(batch, slots[first:end], self._values[first:end], row_offset)

    def _add_codes(self, batch: Batch, row_offset: int, inputs: list[int], start: int, stop: int) -> None:
        def read_codes(task: int) -> None:
            index = inputs[task]
            codes = batch.get_codes(index, start, stop) + TABLE_OFFSET
            dtype = np.min_scalar_type(len(self._category_tables[index]) + TABLE_OFFSET - 1)
            self.codes[index] = self.codes[index].astype(dtype, copy=False)
            self.codes[index][row_offset + start : row_offset + stop] = codes

        parallel_map(self._thread_pool, read_codes, len(inputs), 8 * (stop - start) * len(inputs))

    def finalize_categories(self, communicator: Communicator) -> Schema:
        """Sort the learned categories, renumber the codes, and return the schema with those categories."""
        schema = self._reader.schema
        columns = {}
        for index, table in self._category_tables.items():
            column = schema.get_column(index)
            assert column.categories is not None
            categories, code_map = sort_categories(table, column.categories.type, communicator)
            columns[index] = replace(column, categories=categories)
            code_map = np.concatenate([[UNSEEN_CODE, NULL_CODE], code_map]) + TABLE_OFFSET
            code_map = code_map.astype(np.min_scalar_type(len(categories) + TABLE_OFFSET - 1))
            self.codes[index] = gather_by_code(code_map, self.codes[index])
        return schema.replace_columns(columns)
