"""Converts data frames to Arrow tables, and the batches of a stream to one schema."""

from typing import Any

import numpy as np
import pyarrow as pa
lazy import pandas as pd
lazy import polars as pl

from arrowgbm.tables.array_conversion import convert_pandas_column, to_arrow
from arrowgbm.tables.containers import has_arrow_interface, is_instance
from arrowgbm.tables.reader import format_names
from arrowgbm.tables.streams import open_reader

_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())


def convert_to_arrow(table: Any) -> pa.Table:
    """Return all columns of an in-memory table. An unnamed pandas index is not a column."""
    if is_instance(table, "polars", "DataFrame"):
        # Exporting a whole frame would copy it to merge its chunks.
        return pa.table({series.name: _convert_polars_series(series) for series in table})
    if is_instance(table, "pandas", "DataFrame"):
        return _convert_pandas_frame(table)
    if not has_arrow_interface(table):
        raise TypeError(f"transform_batches needs Arrow batches or data frames, not {type(table).__name__}")
    return open_reader(table).read_all()


def _convert_polars_series(series: pl.Series) -> pa.Array | pa.ChunkedArray:
    if series.dtype == pl.Object:  # Polars exports the objects' addresses
        return to_arrow(np.fromiter(series, object, len(series)), f"column {series.name!r}")
    if series.dtype in (pl.Int128, pl.UInt128):  # Arrow has no such type
        decimals = series.cast(pl.Decimal(38, 0), strict=False)
        if decimals.null_count() == series.null_count():
            return pa.chunked_array(decimals)
        return pa.chunked_array(series.cast(pl.String)).cast(pa.decimal256(39, 0))
    return pa.chunked_array(series)


def _convert_pandas_frame(frame: pd.DataFrame) -> pa.Table:
    frame = frame.rename(columns=str)
    for index, dtype in enumerate(frame.dtypes):
        is_mixed = isinstance(dtype, pd.CategoricalDtype) and "mixed" in dtype.categories.inferred_type
        if is_mixed or isinstance(dtype, pd.SparseDtype):  # Arrow has no equivalent
            values = convert_pandas_column(frame.iloc[:, index])
            frame.isetitem(index, values.to_pandas().array if is_mixed else values)
    return pa.Table.from_pandas(frame, preserve_index=any(name is not None for name in frame.index.names))


def widen_dictionaries(schema: pa.Schema) -> pa.Schema:
    """Return `schema` with 32-bit signed dictionary indices for narrower ones, so more categories fit."""
    for index, field in enumerate(schema):
        if pa.types.is_dictionary(field.type) and field.type.index_type in (pa.int8(), pa.int16()):
            wide_type = pa.dictionary(pa.int32(), field.type.value_type, field.type.ordered)
            schema = schema.set(index, field.with_type(wide_type))
    return schema


def conform_table(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Return the table's columns in the order and types of `schema`, or raise if a value would change."""
    if table.schema.equals(schema):
        return table
    if table.column_names != schema.names:
        if different := sorted(set(table.column_names) ^ set(schema.names)):
            raise ValueError(
                f"all batches must have the same columns, but only some have {format_names(different)}"
            )
        table = table.select(schema.names)
    return pa.table([*map(_cast_without_loss, table.columns, schema, strict=True)], schema=schema)


def _cast_without_loss(column: pa.ChunkedArray, field: pa.Field) -> pa.Array | pa.ChunkedArray:
    if column.type == field.type:
        return column
    if column.null_count == len(column):  # libraries guess the type of such a column
        return pa.nulls(len(column), field.type)
    source_type, target_type = _get_value_type(column.type), _get_value_type(field.type)
    try:
        if source_type == target_type and column.type != source_type and field.type != target_type:
            return column.cast(field.type)
        if _get_type_family(source_type) == _get_type_family(target_type):
            values = column.cast(source_type)
            result = values.cast(target_type)
            if _are_equal(result.cast(source_type), values):  # even a safe cast rounds floats and dates
                return result if field.type == target_type else result.dictionary_encode().cast(field.type)
    except pa.ArrowException:
        pass
    raise TypeError(
        f"column {field.name!r} has type {field.type} in the first batch, but a later batch has "
        f"{column.type} values that this type cannot hold; read every batch with the same explicit types"
    )


def _get_value_type(data_type: pa.DataType) -> pa.DataType:
    return data_type.value_type if pa.types.is_dictionary(data_type) else data_type


def _get_type_family(data_type: pa.DataType) -> object:
    """Return a key that is equal for types between which a cast keeps the meaning of a value."""
    if pa.types.is_integer(data_type) or pa.types.is_floating(data_type) or pa.types.is_decimal(data_type):
        return "number"
    if pa.types.is_timestamp(data_type) or pa.types.is_date(data_type):
        return "instant"
    if isinstance(data_type, pa.BaseExtensionType):
        return str(data_type), repr(getattr(data_type, "__arrow_ext_serialize__", str)())
    return "text" if data_type in _TEXT_TYPES else "nested" if data_type.num_fields else data_type.id


def _are_equal(left: pa.ChunkedArray, right: pa.ChunkedArray) -> bool:
    if pa.types.is_floating(left.type):
        return np.array_equal(left, right, equal_nan=True)
    return left.equals(right)
