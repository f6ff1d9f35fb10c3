"""The values that a table holds for a model's inputs, including those that the model does not distinguish."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
lazy import polars as pl

from arrowgbm.tables.array_conversion import convert_pandas_column, to_arrow
from arrowgbm.tables.containers import (
    as_array,
    get_column,
    has_arrow_interface,
    is_instance,
    is_sparse,
    view_table,
)
from arrowgbm.tables.labeled_table import detach_labels, select_label_columns
from arrowgbm.tables.reader import TableReader
from arrowgbm.tables.schema import Column, Schema


class InputTable:
    """Locates the inputs in an in-memory table that the model can score, by name or by position."""

    def __init__(self, X: Any, schema: Schema) -> None:
        table, labels = detach_labels(X)
        views = view_table(table)
        names = [view.field.name for view in views]
        self._table, self._schema, self.n_rows = table, schema, views[0].n_rows
        self._labels = {} if labels is None else select_label_columns(labels, schema.labeled_inputs, schema)
        # A location is the name of a column of the table, or None for a matrix, and an element within it.
        self._locations: list[tuple[str | None, int | None] | None]
        if None in names:
            self._locations = [(None, index) for index in range(len(schema.names))]
        elif schema.named or {column.name for column in schema.used_columns} <= {*names}:
            present = {*names}
            self._locations = [
                (column.name, element) if column.name in present else None
                for column in schema.columns
                for element in _list_elements(column.width)
            ]
        else:
            self._locations = [
                (view.field.name, element) for view in views for element in _list_elements(view.field.width)
            ]

    def get_series(self, index: int) -> pl.Series:
        """Return an input in its own type, or nulls if it is absent, as an unused column may be."""
        name, location = self._schema.names[index], self._locations[index]
        if index in self._labels:
            return convert_to_series(name, self._labels[index])
        if location is None:
            return pl.repeat(None, self.n_rows, eager=True).alias(name)
        column_name, element = location
        if column_name is None:
            return convert_to_series(name, self._get_matrix_column(index))
        series = convert_to_series(name, get_column(self._table, column_name))
        if element is None or not series.dtype.is_nested():
            return series
        return (series.arr if series.dtype == pl.Array else series.list).get(element, null_on_oob=True)

    def get_numbers(self, index: int) -> np.ndarray:
        return read_numbers(self._schema.get_column(index), self.get_series(index))

    def get_used_columns(self) -> dict[str, Any]:
        """Return the table as a mapping from the model's column names, in which a column can be replaced."""
        columns: dict[str, Any] = {}
        for column in self._schema.used_columns:
            inputs = self._schema.find_inputs(column.name, "column")
            if (location := self._locations[inputs[0]]) and location[0] == column.name and not self._labels:
                columns[column.name] = get_column(self._table, column.name)
            elif column.width:
                columns[column.name] = np.column_stack([*map(self.get_numbers, inputs)])
            else:
                columns[column.name] = self.get_series(inputs[0])
        return columns

    def _get_matrix_column(self, index: int) -> Any:
        if is_instance(self._table, "pandas", "DataFrame"):
            return self._table.iloc[:, index]
        column = self._matrix[:, [index]]
        column = column.toarray() if is_sparse(column) else column
        return column[:, 0].tolist() if np.ma.isMaskedArray(column) else np.asarray(column)[:, 0]

    @cached_property
    def _matrix(self) -> Any:
        if is_sparse(self._table):
            return self._table.tocsc()
        return self._table if isinstance(self._table, np.ndarray) else as_array(self._table)


def _list_elements(width: int | None) -> Any:
    return range(width) if width else [None]


def read_numbers(column: Column, series: pl.Series) -> np.ndarray:
    """Return a non-categorical input as numbers or seconds, with NaN for missing or unreadable values."""
    reader = TableReader(Schema((replace(column, width=None, is_used=True, offset=0),)), warns=False)
    with suppress(TypeError, ValueError):  # an unused column may have any type
        return reader.read_batch({column.name: series}).get_numbers(0)
    return np.full(len(series), np.nan)


def convert_to_series(name: str, values: Any) -> pl.Series:
    if is_instance(values, "pandas", "Series"):
        values = convert_pandas_column(values)
    if not has_arrow_interface(values) or (isinstance(values, pl.Series) and values.dtype == pl.Object):
        values = as_array(values)
        values = values if values.ndim > 1 else to_arrow(values, f"column {name!r}")
    return pl.Series(name, values)


def format_series(series: pl.Series) -> pl.Series:
    """Return the values as text, with null for missing ones."""
    if series.dtype == pl.Datetime:
        return series.dt.to_string("%F %T%.f%:z" if getattr(series.dtype, "time_zone", None) else "%F %T%.f")
    if series.dtype == pl.Duration:
        return series.dt.to_string("polars")
    if series.dtype == pl.Binary:
        texts = [value if value is None else value.decode(errors="backslashreplace") for value in series]
        return pl.Series(series.name, texts, pl.String)
    if series.dtype.is_nested():  # only an unused column has such a type
        return pl.Series(series.name, dtype=pl.String).clear(len(series))
    return (series.fill_nan(None) if series.dtype.is_float() else series).cast(pl.String)
