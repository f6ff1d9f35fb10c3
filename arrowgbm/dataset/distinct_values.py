"""Reads the distinct values of some training columns, for decisions that precede binning."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from arrowgbm.dataset.source import TrainingSource
from arrowgbm.runtime.communicator import Communicator
from arrowgbm.tables.categories import extract_categories
from arrowgbm.tables.reader import TableReader
from arrowgbm.tables.schema import Schema

SAMPLE_ROWS = 256


class DistinctValues(NamedTuple):
    """One categorical input in one batch."""

    input_index: int
    first_row: int
    values: pa.Array  # in order of first appearance
    codes: np.ndarray  # by row: an index into `values`, or negative for null

    def count_rows(self) -> np.ndarray:
        return np.bincount(self.codes + 1, minlength=len(self.values) + 1)[1:]


def scan_distinct_values(
    source: TrainingSource, schema: Schema, inputs: Collection[int], rows: np.ndarray | None = None
) -> Iterator[DistinctValues]:
    """Read the categorical `inputs` in this worker's `rows`, which ascend. None means all rows."""
    reader = TableReader(schema, source.table_name, learn_categories=True)
    for scan in source.plan_scans(len(schema.names)):
        if not (scanned_inputs := [index for index in inputs if index in scan]):
            continue
        for start, batch in source.scan_batches(reader, scanned_inputs):
            if rows is not None:
                batch = batch.take(rows[slice(*np.searchsorted(rows, [start, start + batch.n_rows]))] - start)
            for index in scanned_inputs:
                table, categories = reader.category_tables[index], schema.categories[index]
                assert table is not None and categories is not None
                codes = batch.get_codes(index)  # fills the table
                values = extract_categories(table, categories.type)
                yield DistinctValues(index, source.first_row + start, values, codes)
            reader.reset_categories()


def count_values(
    source: TrainingSource,
    schema: Schema,
    inputs: Collection[int],
    communicator: Communicator,
    max_rows: int = SAMPLE_ROWS,
) -> dict[int, Counter[Any]]:
    """Return each categorical input's value counts in evenly spaced rows of all workers."""
    rows = None
    if source.total_rows > max_rows:
        rows = np.arange(max_rows) * source.total_rows // max_rows - source.first_row
        rows = rows[(rows >= 0) & (rows < source.n_rows)]
    counts: dict[int, Counter[Any]] = {index: Counter() for index in inputs}
    for item in scan_distinct_values(source, schema, inputs, rows):
        counts[item.input_index].update(
            dict(zip(item.values.to_pylist(), item.count_rows().tolist(), strict=True))
        )
    gathered = communicator.allgather(counts)
    return {index: sum((part[index] for part in gathered[1:]), gathered[0][index]) for index in inputs}
