"""Infers a schema from the columns of a training table."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import pyarrow as pa

from arrowgbm.dataset.compact_dates import find_compact_dates
from arrowgbm.dataset.format_detection import detect_formats
from arrowgbm.dataset.source import TrainingSource
from arrowgbm.runtime.communicator import Communicator
from arrowgbm.tables.categories import CATEGORY_TYPE_BY_KIND
from arrowgbm.tables.conversions import KIND_DESCRIPTIONS
from arrowgbm.tables.labeled_table import view_labels
from arrowgbm.tables.parsing import get_parsed_kind, is_compact_date_format
from arrowgbm.tables.reader import TEXT_KINDS, create_unsupported_type_error
from arrowgbm.tables.schema import MAX_FEATURES, Column, Kind, Schema
from arrowgbm.tables.time_zones import load_time_zone


def infer_schema(
    source: TrainingSource,
    categorical_keys: Sequence[int | str],
    column_types: Mapping[int | str, str],
    derive_features: bool,
    communicator: Communicator,
) -> Schema:
    """Return a schema whose `categories` are still empty arrays of the right type."""
    schema, dictionary_names = _read_column_types(source, communicator)
    if time_name := source.untyped_time_column:
        schema = _resolve_time_column(
            source, schema, column_types.get(time_name), derive_features, communicator
        )
    if len(categorical_keys) or source.labels is not None:
        schema = _declare_categorical(schema, categorical_keys, source.labels)
    declared_types = {
        schema.find_input(key, "categorical_feature_indices"): "category" for key in categorical_keys
    }
    declared_types |= {
        schema.find_input(key, "column_types"): value
        for key, value in column_types.items()
        if key != time_name
    }
    declared_types |= dict.fromkeys(schema.labeled_inputs, "category")
    schema = schema.replace_columns(
        {index: _declare_type(schema.get_column(index), value) for index, value in declared_types.items()}
    )
    # A dictionary type, such as Polars' Categorical, declares categories too.
    formats = {
        index: declared_types.get(index)
        for index, categories in enumerate(schema.categories)
        if categories is not None
        and categories.type == pa.large_string()
        and declared_types.get(index) not in ("category", "text")
        and (index in declared_types or (derive_features and schema.names[index] not in dictionary_names))
    }
    return detect_formats(source, schema, formats, communicator)


def _read_column_types(source: TrainingSource, communicator: Communicator) -> tuple[Schema, set[str]]:
    """Return the schema of the stored types, and the names of the dictionary-encoded columns."""
    # A worker with no rows, or only nulls, may not know a column's type.
    local_types = [(view.field, view.time_zone, view.is_date) for view in source.views]
    types = [
        next((item for item in candidates if item[0].kind != "missing"), candidates[0])
        for candidates in zip(*communicator.allgather(local_types), strict=True)
    ]
    fields = [field for field, *_ in types]
    if (n_inputs := sum(field.width or 1 for field in fields)) > MAX_FEATURES:
        raise ValueError(f"X has {n_inputs:,} features, but the limit is {MAX_FEATURES:,}")
    named = fields[0].name is not None
    columns: list[Column] = []
    dictionary_names: set[str] = set()
    for (name, kind, width, is_dictionary), zone_name, is_date in types:
        if kind is None:
            raise create_unsupported_type_error(
                source.head, name, f"f{len(columns)}" if name is None else name
            )
        names = [f"f{len(columns) + element}" for element in range(width or 1)] if name is None else [name]
        if kind in TEXT_KINDS or (is_dictionary and kind != "missing"):
            columns += [_create_categorical_column(name, kind) for name in names]
            dictionary_names.update(names if is_dictionary else ())
        else:
            zone = load_time_zone(zone_name) if zone_name else None
            column = Column("", cast(Kind, kind), width if named else None, time_zone=zone, is_date=is_date)
            columns += [column.copy(name=name) for name in names]
    return Schema(tuple(columns), named, folds_case=True), dictionary_names


def _resolve_time_column(
    source: TrainingSource,
    schema: Schema,
    declared_type: str | None,
    derive_features: bool,
    communicator: Communicator,
) -> Schema:
    """Keep a string or numeric column named as `time_index` only if it holds dates."""
    index = schema.find_input(source.untyped_time_column, "time_index")
    if declared_type not in ("category", "text") and (declared_type or derive_features):
        if schema.get_column(index).storage_kind == "string":
            schema = detect_formats(source, schema, {index: declared_type}, communicator)
        elif declared_type:
            schema = schema.replace_columns({index: _declare_type(schema.get_column(index), declared_type)})
        if not declared_type and schema.kinds[index] != "instant":
            schema = schema.replace_columns(find_compact_dates(source, schema, [index], communicator))
    if (column := schema.get_column(index)).kind == "instant":
        return schema
    if len(schema.columns) == 1:
        raise ValueError(f"X has no columns to use as features, because {column.name!r} does not hold dates")
    return replace(schema, columns=tuple(item for item in schema.columns if item is not column))


def _declare_type(column: Column, declared_type: str) -> Column:
    """Apply an entry of `column_types`, except for the format of a string column."""
    if column.kind == "missing":
        return column
    if declared_type == "category" and not column.width:
        return column if column.kind == "category" else _create_categorical_column(column.name, column.kind)
    if column.storage_kind == "string":
        return replace(column, is_text=declared_type == "text")
    kind = "instant" if declared_type == "date" else get_parsed_kind(declared_type)
    if declared_type not in ("category", "text") and kind == column.storage_kind:
        return Column(column.name) if column.kind == "category" else column
    if column.storage_kind == "number" and not column.width and is_compact_date_format(declared_type):
        return Column(column.name, "instant", text_format=declared_type)
    description = "an embedding" if column.width else KIND_DESCRIPTIONS[column.storage_kind]
    raise ValueError(
        f"column_types gives {column.name!r} the type {declared_type!r}, but it holds {description}"
    )


def _create_categorical_column(name: str, kind: str | None) -> Column:
    return Column(name, "category", categories=pa.nulls(0, CATEGORY_TYPE_BY_KIND.get(kind or "", pa.int64())))


def _declare_categorical(schema: Schema, keys: Sequence[int | str], labels: Any) -> Schema:
    inputs = list(dict.fromkeys(schema.find_input(key, "categorical_feature_indices") for key in keys))
    label_views = {} if labels is None else view_labels(labels, inputs, schema)
    columns = {}
    for index in [*inputs, *label_views]:
        column = schema.get_column(index)
        if column.width:
            raise ValueError(f"{schema.names[index]!r} is part of an embedding, so it cannot be categorical")
        if index in label_views:
            columns[index] = _create_categorical_column(column.name, label_views[index].field.kind)
        elif column.kind not in ("category", "missing"):
            columns[index] = _create_categorical_column(column.name, column.kind)
    return replace(schema.replace_columns(columns), labeled_inputs=tuple(label_views))
