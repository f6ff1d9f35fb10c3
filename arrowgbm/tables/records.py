"""Reads a single record, as an online service receives it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from arrowgbm._kernels.columnar.batch import Batch
from arrowgbm._kernels.columnar.column_view import ColumnView, FieldInfo
from arrowgbm._kernels.columnar.record_view import view_record
from arrowgbm.tables.containers import as_array, is_instance, view_value
from arrowgbm.tables.labeled_table import attach_labels, detach_labels
from arrowgbm.tables.reader import TableReader
from arrowgbm.tables.schema import Column


class RecordReader:
    def __init__(self, reader: TableReader) -> None:
        self._reader = reader
        columns = reader.schema.used_columns or reader.schema.columns
        self._fields = {column.name: _create_fields(column) for column in columns}

    def read_batch(self, labeled_record: Any) -> Batch:
        """Return a one-row batch. A record maps names to values, or lists the values in input order."""
        record, labels = detach_labels(labeled_record)
        if type(record) is dict or isinstance(record, Mapping):
            views = view_record(record, self._fields, self._view_value)
            if not views:
                raise ValueError(
                    f"the record has none of the model's columns, such as {next(iter(self._fields))!r}"
                )
            return self._reader.match_columns(views, attach_labels([record], labels))
        if (mapping := self._convert_to_mapping(record)) is not None:
            return self.read_batch(attach_labels(mapping, labels))
        batch = self._reader.read_batch(attach_labels(_convert_to_table(record), labels))
        if batch.n_rows != 1:
            raise ValueError(f"predict_row takes one record, not {batch.n_rows}; use predict for a table")
        return batch

    def _convert_to_mapping(self, record: Any) -> Mapping[str, Any] | None:
        """Return the values by column name if possible, because a one-row array has one type for all."""
        if is_instance(record, "pandas", "Series"):
            is_named = self._reader.schema.named and record.index.inferred_type == "string"
            return record.to_dict() if is_named and record.index.is_unique else None
        if hasattr(record, "_asdict"):
            return record._asdict()
        columns = self._reader.schema.columns
        if isinstance(record, list | tuple) and self._reader.schema.named and len(record) == len(columns):
            return {column.name: value for column, value in zip(columns, record, strict=True)}
        return None

    def _view_value(self, value: Any, name: str) -> ColumnView:
        *_, null_field = self._fields[name]
        return view_value(value, name, is_text=null_field.kind == "string")


def _convert_to_table(record: Any) -> Any:
    if is_instance(record, "pandas", "Series"):
        return record.to_frame().T
    row = as_array(record) if isinstance(record, list | tuple) else record
    return row[None] if isinstance(row, np.ndarray) and row.ndim == 1 and not row.dtype.names else row


def _create_fields(column: Column) -> tuple[FieldInfo, FieldInfo, FieldInfo]:
    """Return the fields of a number, a string and a null. A null's kind keeps the cached mapping valid."""
    kinds = "number", "string", "missing" if column.width else column.storage_kind
    number, string, null = (FieldInfo(column.name, kind, None, False) for kind in kinds)
    return number, string, null
