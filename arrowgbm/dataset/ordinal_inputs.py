"""Ordered categorical inputs under a monotone constraint. Each is one feature: its category's rank."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from arrowgbm._kernels.binning.bin_mapper import MAX_EDGES
from arrowgbm._kernels.columnar.category_table import TABLE_OFFSET
from arrowgbm.dataset.source import TrainingSource
from arrowgbm.features.encoded import EncodedTransform
from arrowgbm.features.feature import Feature
from arrowgbm.params.by_feature import expand_per_feature
from arrowgbm.runtime.communicator import Communicator
from arrowgbm.tables.array_conversion import to_arrow
from arrowgbm.tables.categories import find_categories
from arrowgbm.tables.containers import get_column, is_instance
from arrowgbm.tables.schema import Schema
from arrowgbm.tables.streams import iterate_batches


def read_declared_orders(
    source: TrainingSource, schema: Schema, monotone_constraints: Any, communicator: Communicator
) -> dict[int, pa.Array]:
    """Return the categories, in their declared order, of each constrained categorical input."""
    orders = {}
    directions = expand_per_feature("monotone_constraints", monotone_constraints, 0, schema)
    for index in np.flatnonzero(directions).tolist():
        if schema.kinds[index] != "category":
            continue
        name, is_labeled = schema.names[index], index in schema.labeled_inputs
        local = _read_dictionaries(source, name) if schema.named and not is_labeled else []
        first, *others = [*dictionaries for dictionaries in communicator.allgather(local)] or [None]
        if first is None or len(first) > MAX_EDGES or not all(first.equals(other) for other in others):
            raise ValueError(
                f"monotone_constraints cannot apply to the categorical column {name!r}, which has no single "
                "declared order. Make it a Polars Enum, an ordered pandas Categorical or a number"
            )
        orders[index] = first
    return orders


def _read_dictionaries(source: TrainingSource, name: str) -> list[pa.Array]:
    """Return the distinct ordered dictionaries of a column's batches."""
    dictionaries: list[pa.Array] = []
    for table in iterate_batches(source.table, [name]):
        for dictionary in _list_ordered_dictionaries(get_column(table, name), name):
            if not any(map(dictionary.equals, dictionaries)):
                dictionaries.append(dictionary)
    return dictionaries


def _list_ordered_dictionaries(column: Any, name: str) -> list[pa.Array]:
    if isinstance(column, pa.Array | pa.ChunkedArray):
        is_ordered = pa.types.is_dictionary(column.type) and column.type.ordered
        return [
            chunk.dictionary for chunk in getattr(column, "chunks", [column]) if is_ordered and len(chunk)
        ]
    dtype: Any = getattr(column, "dtype", None)
    if is_instance(dtype, "polars", "Enum") or getattr(dtype, "ordered", False):
        return [to_arrow(np.asarray(dtype.categories.to_numpy()), f"column {name!r}")]
    return []


def declare_categories(schema: Schema, orders: Mapping[int, pa.Array]) -> Schema:
    """Start each ordered input with all its categories, so that those absent from training have a rank."""
    columns = {}
    for index, order in orders.items():
        column = schema.get_column(index)
        assert column.categories is not None
        if not len(column.categories):  # a continued model's codes must not change
            categories = order.cast(column.categories.type) if column.storage_kind == "string" else order
            columns[index] = replace(column, categories=categories)
    return schema.replace_columns(columns)


def create_ordinal_features(schema: Schema, orders: Mapping[int, pa.Array]) -> tuple[Feature, ...]:
    """Null and undeclared values are missing."""
    features = []
    for index, order in orders.items():
        table = np.full(schema.count_categories(index) + TABLE_OFFSET, np.nan)
        codes = find_categories(order, schema.categories[index])
        table[codes[codes >= 0] + TABLE_OFFSET] = np.flatnonzero(codes >= 0)
        features.append(Feature.from_edges(EncodedTransform(index, table), np.arange(len(order) - 1) + 0.5))
    return tuple(features)
