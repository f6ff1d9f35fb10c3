"""Matches a table's columns to a schema, for training and scoring."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from arrowgbm._kernels.columnar.batch import Batch, ColumnMapping, create_column_batch
from arrowgbm._kernels.columnar.category_table import CategoryTable
from arrowgbm._kernels.columnar.column_view import ColumnView, FieldInfo
from arrowgbm.tables.categories import build_category_table, create_category_table
from arrowgbm.tables.containers import describe_column_type, is_instance, view_table
from arrowgbm.tables.conversions import ColumnConverter, create_kind_error
from arrowgbm.tables.labeled_table import detach_labels, view_labels
from arrowgbm.tables.schema import Column, Schema
from arrowgbm.tables.streams import iterate_batches

type ColumnLocation = tuple[int, int]  # the index of a view, and of an element within its rows
type Conversion = tuple[ColumnConverter, ColumnLocation]

TEXT_KINDS = ("string", "binary")


class TableReader:
    """Reads tables against one schema, from any number of threads, and caches the last column mapping.

    `table_name` is used in errors. With `learn_categories`, unseen values receive new codes, and each
    categorical input may be read by one thread at a time only. With `warns`, unparsable strings warn.
    """

    def __init__(
        self, schema: Schema, table_name: str = "X", learn_categories: bool = False, warns: bool = True
    ) -> None:
        self.schema = schema
        self.table_name = table_name
        self._learns_categories, self._warns = learn_categories, warns
        self._projection = schema.get_projection()
        self._required_columns = frozenset(self._projection) if self._projection else None
        self._converters: dict[tuple[int, str | None], ColumnConverter] = {}
        self.reset_categories()

    def reset_categories(self) -> None:
        """Forget the categories that were learned."""
        self.category_tables = [
            None if values is None else self._create_category_table(values)
            for values in self.schema.categories
        ]
        for index, table in enumerate(self.category_tables):
            if table is not None and index in self.schema.truncated_inputs:
                table.enable_truncation()
        self._cached_mapping: tuple[list[FieldInfo], ColumnMapping, list[Conversion]] | None = None

    def _create_category_table(self, categories: pa.Array) -> CategoryTable:
        if self._learns_categories:
            return create_category_table(categories)
        table = build_category_table(categories)
        if self.schema.folds_case and categories.type == pa.large_string():
            table.enable_case_folding()
        return table

    def read_batches(self, X: Any) -> Iterator[Batch]:
        """Yield one batch for an in-memory table, however it is chunked, and one or more for a stream."""
        return map(self.read_batch, iterate_batches(X, self._projection))

    def read_batch(self, X: Any) -> Batch:
        table, _ = detach_labels(X)
        return self.match_columns(view_table(table, self._required_columns), X)

    def match_columns(self, views: list[ColumnView], X: Any, optional: Collection[str] = ()) -> Batch:
        """Return a batch over `views`, the columns of X. Columns named in `optional` are not read."""
        table, labels = detach_labels(X)
        table_views = views
        if self.schema.sparse_is_missing and views:
            views[0].read_sparse_as_missing()
        if labels is not None:
            views = views + self._view_labels(labels, views[0].n_rows if views else 0)
        fields = [view.field for view in views]
        cached = self._cached_mapping
        if cached is not None and cached[0] == fields:
            return Batch(_append_converted(views, cached[2]) if cached[2] else views, cached[1])

        if is_instance(table, "pandas", "DataFrame"):
            self._validate_numbered_columns([*map(str, table.columns)])
        locations = self._locate_inputs(table_views, optional, has_labels=labels is not None)
        is_cacheable, conversions = not optional, list[Conversion]()
        for index, (column, location) in enumerate(zip(self.schema.input_columns, locations, strict=True)):
            if location is None or column.kind == "missing" or not column.is_used:
                locations[index] = None
                continue
            kind = fields[location[0]].kind
            if kind == column.storage_kind and not column.offset:
                continue
            if converter := self._get_converter(index, kind):
                locations[index] = len(views) + len(conversions), 0
                conversions.append((converter, location))
            elif not _accepts_kind(column, kind):
                self._validate_all_missing(index, views[location[0]], location[1], table)
                locations[index], is_cacheable = None, False
        mapping = ColumnMapping(locations, self.category_tables)
        if is_cacheable:
            self._cached_mapping = (fields, mapping, conversions)
        return Batch(_append_converted(views, conversions), mapping)

    def _get_converter(self, index: int, kind: str | None) -> ColumnConverter | None:
        if (converter := self._converters.get((index, kind))) is None:
            converter = ColumnConverter(self.schema.get_column(index), kind, self.table_name, self._warns)
            self._converters[index, kind] = converter
        return converter if converter.convert_values else None

    def _validate_numbered_columns(self, names: list[str]) -> None:
        """pandas' default labels 0, 1, ... count as unnamed, so a permutation would go unnoticed."""
        default_names = [*map(str, range(len(names)))]
        trained = list(self.schema.names) if self.schema.named else default_names
        if names != trained and default_names in (names, trained) and set(names) == set(trained):
            raise ValueError(
                f"{self.table_name} has its numbered columns in another order than in training; "
                "restore that order, or name the columns with strings"
            )

    def _locate_inputs(
        self, views: list[ColumnView], optional: Collection[str], has_labels: bool
    ) -> list[ColumnLocation | None]:
        names = {view.field.name for view in views}
        by_name = None not in names and (
            self.schema.named or names.issuperset(column.name for column in self.schema.used_columns)
        )
        locations = self._locate_by_name(views, optional) if by_name else self._locate_by_position(views)
        for label_index, index in enumerate(self.schema.labeled_inputs):
            if not self.schema.get_column(index).is_used:
                continue
            if has_labels:
                locations[index] = (len(views) + label_index, 0)
                continue
            location = locations[index]
            if location and views[location[0]].field.kind not in (*TEXT_KINDS, "missing"):
                raise ValueError(
                    f"the labels of {self.schema.names[index]!r} came from categorical_feature_values in "
                    f"training, so {self.table_name} needs them too, there or as text in that column"
                )
        return locations

    def _locate_by_name(
        self, views: list[ColumnView], optional: Collection[str]
    ) -> list[ColumnLocation | None]:
        counts = Counter(view.field.name for view in views)
        view_indices = {view.field.name: index for index, view in enumerate(views)}
        required = [column.name for column in self.schema.used_columns if column.name not in optional]
        if absent := [name for name in required if name not in view_indices]:
            raise ValueError(
                f"{self.table_name} lacks columns that the model was trained on: {format_names(absent)}"
            )
        locations: list[ColumnLocation | None] = []
        for column in self.schema.columns:
            if not column.is_used or column.name in optional:
                locations += [None] * (column.width or 1)
                continue
            if counts[column.name] > 1:
                raise ValueError(f"{self.table_name} has {counts[column.name]} columns named {column.name!r}")
            _, kind, width, _ = views[view_indices[column.name]].field
            if width != column.width and kind not in ("missing", None) and column.kind != "missing":
                raise ValueError(
                    f"column {column.name!r} of {self.table_name} has {width or 1} value(s) per row"
                    f"{' in a list' if width else ''}, but had {column.width or 1} in training"
                )
            locations += [(view_indices[column.name], element) for element in range(column.width or 1)]
        return locations

    def _locate_by_position(self, views: list[ColumnView]) -> list[ColumnLocation | None]:
        locations = list_locations(views)
        if len(locations) != len(self.schema.names):
            raise ValueError(
                f"{self.table_name} has {len(locations)} features, but arrowgbm is expecting "
                f"{len(self.schema.names)} features as input."
            )
        return locations

    def _validate_all_missing(self, index: int, view: ColumnView, element: int, table: Any) -> None:
        """Libraries guess the type of an all-null column, so such a column is accepted for any input."""
        name, kind, _, _ = view.field
        if kind is None:
            raise create_unsupported_type_error(table, name, self.schema.names[index])
        batch = create_column_batch(view, CategoryTable(), element)
        if not np.all(batch.get_codes(0) < 0 if kind in TEXT_KINDS else np.isnan(batch.get_numbers(0))):
            raise create_kind_error(self.schema.get_column(index), kind, self.table_name)

    def _view_labels(self, labels: Any, n_rows: int) -> list[ColumnView]:
        inputs = self.schema.labeled_inputs
        if not inputs:
            raise ValueError("categorical_feature_values is given, but the model was trained without it")
        views = view_labels(labels, inputs, self.schema)
        if set(views) != set(inputs):
            names = format_names([self.schema.names[index] for index in inputs])
            raise ValueError(f"categorical_feature_values must label {names}")
        for view in views.values():
            if view.n_rows != n_rows:
                raise ValueError(f"categorical_feature_values has {view.n_rows} labels for {n_rows} rows")
        return [views[index] for index in inputs]


def _accepts_kind(column: Column, kind: str | None) -> bool:
    if kind in ("missing", column.storage_kind):
        return True
    if kind is None or column.categories is None:
        return False
    return (kind in TEXT_KINDS) == (column.storage_kind == "string")


def _append_converted(views: list[ColumnView], conversions: list[Conversion]) -> list[ColumnView]:
    return views + [converter.convert(views[index], element) for converter, (index, element) in conversions]


def list_locations(views: Sequence[ColumnView]) -> list[ColumnLocation | None]:
    return [(index, element) for index, view in enumerate(views) for element in range(view.field.width or 1)]


def list_column_names(table: Any) -> list[str]:
    return [name for view in view_table(table) if (name := view.field.name) is not None]


def create_unsupported_type_error(table: Any, name: str | None, display_name: str) -> TypeError:
    data_type = "nested objects" if name is None else describe_column_type(table, name)
    if data_type.startswith("month"):
        return TypeError(
            f"column {display_name!r} has intervals that count months, which have no fixed length. "
            "Drop it, or convert it to days or seconds."
        )
    return TypeError(
        f"column {display_name!r} has type {data_type}, which cannot be a feature. Drop it, or convert it to "
        "numbers, times, strings or fixed-size lists of numbers (unnest a struct; give a list a fixed size)."
    )


def format_names(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:10])) + (f" and {len(names) - 10} more" if len(names) > 10 else "")
