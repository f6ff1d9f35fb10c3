"""Finds integer inputs whose values float64 cannot distinguish, and an offset that makes them exact."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from arrowgbm.dataset.dataset import Dataset
from arrowgbm.dataset.distinct_values import count_values
from arrowgbm.dataset.source import TrainingSource
from arrowgbm.tables.containers import MAX_EXACT_INTEGER
from arrowgbm.tables.schema import Column

_MAX_OFFSET = 2**126


def find_offset_columns(data: Dataset, source: TrainingSource) -> list[Column]:
    """Return the columns that need an offset, with that offset. Only those with large values are sampled."""
    schema, ranges = data.metadata.schema, data.input_ranges
    assert ranges is not None
    is_large = (ranges[:, 0] <= -MAX_EXACT_INTEGER) | (ranges[:, 1] >= MAX_EXACT_INTEGER)
    columns = {
        index: column
        for index in np.flatnonzero(np.any(data.communicator.allgather(is_large), axis=0)).tolist()
        if (column := schema.get_column(index)) == Column(column.name)
    }
    if not columns:
        return []
    # Categories are exact in every container.
    no_categories = pa.nulls(0, pa.int64())
    categorical_schema = schema.replace_columns(
        {index: Column(item.name, "category", categories=no_categories) for index, item in columns.items()}
    )
    return [
        replace(columns[index], offset=offset)
        for index, counts in count_values(source, categorical_schema, columns, data.communicator).items()
        if (offset := _select_offset(sorted(counts)))
    ]


def _select_offset(values: list[int]) -> int:
    """Return the median of the sorted `values`, rounded to float64, or 0 if it would not help."""
    if not any(MAX_EXACT_INTEGER < abs(value) < _MAX_OFFSET and value != float(value) for value in values):
        return 0
    median = values[len(values) // 2]
    # Values far from the offset lose precision, which is harmless for one sentinel.
    n_distant = sum(2 * abs(value - median) > abs(median) for value in values)
    return int(float(median)) if abs(median) < _MAX_OFFSET and n_distant <= 1 else 0
