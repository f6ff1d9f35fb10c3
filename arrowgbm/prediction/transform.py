"""Appends a model's outputs to tables, lazy queries and streams of batches."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
lazy import polars as pl

from arrowgbm.prediction.expressions import map_scores
from arrowgbm.prediction.outputs import Outputs
from arrowgbm.prediction.predictor import Predictor
from arrowgbm.tables.batch_conversion import conform_table, convert_to_arrow, widen_dictionaries
from arrowgbm.tables.containers import has_arrow_interface, is_instance
from arrowgbm.tables.labeled_table import detach_labels
from arrowgbm.tables.reader import format_names
from arrowgbm.tables.streams import create_empty_table, is_one_shot, is_stream, iterate_batches, open_reader


def transform_table(predictor: Predictor, X: Any, offset: Any, prefix: str, n_jobs: int | None) -> Any:
    table, _ = detach_labels(X)
    if is_instance(table, "polars", "LazyFrame"):
        return _transform_lazy_frame(predictor, table, offset, prefix, n_jobs)
    if is_stream(table):
        return transform_batches(predictor, table, offset, prefix, n_jobs)
    is_arrow = isinstance(table, pa.Table | pa.RecordBatch)
    is_polars = is_instance(table, "polars", "DataFrame")
    if not (is_arrow or is_polars or isinstance(table, Mapping) or is_instance(table, "pandas", "DataFrame")):
        raise TypeError(f"transform adds columns to a table, but X is a {type(table).__name__}; use predict")
    outputs = predictor.outputs
    existing_names = table.schema.names if is_arrow else getattr(table, "columns", table)
    names = _get_output_names(outputs, prefix, existing_names)
    scores = predictor.score_table(X, outputs.output_type, offset, n_jobs)
    if is_arrow:
        return _append_columns(table, names, outputs.to_arrow(scores))
    if is_polars:
        return table.hstack([*map(pl.Series, names, outputs.to_arrow(scores), strict=True)])
    columns = {
        name: output.to_numpy(scores) for name, output in zip(names, outputs.columns.values(), strict=True)
    }
    return {**table, **columns} if isinstance(table, Mapping) else table.assign(**columns)


def transform_batches(
    predictor: Predictor, source: Any, offset: Any, prefix: str, n_jobs: int | None
) -> pa.RecordBatchReader:
    outputs, offsets = predictor.outputs, predictor.open_offsets(offset)
    if offsets:
        offsets.validate_row_order(source)
    head, tables = _open_tables(source)
    schema = widen_dictionaries(convert_to_arrow(head).schema)
    names = _get_output_names(outputs, prefix, schema.names)
    types = [array.type for array in outputs.to_arrow(predictor.create_empty_scores(outputs.output_type))]
    result_schema = pa.schema([*schema, *zip(names, types, strict=True)], schema.metadata)
    predictor.reader.read_batch(head)  # reports an absent column before the result is read

    def generate_batches() -> Iterator[pa.RecordBatch]:
        for table, scores in predictor.score_stream(tables, outputs.output_type, offsets, n_jobs):
            # A consumer of the C stream would reinterpret the buffers of a batch with other types.
            columns = [*conform_table(convert_to_arrow(table), schema).columns, *outputs.to_arrow(scores)]
            yield from pa.table(columns, schema=result_schema).to_batches()

    return pa.RecordBatchReader.from_batches(result_schema, generate_batches())


def _transform_lazy_frame(
    predictor: Predictor, frame: pl.LazyFrame, offset: Any, prefix: str, n_jobs: int | None
) -> pl.LazyFrame:
    outputs = predictor.outputs
    names = _get_output_names(outputs, prefix, frame.collect_schema().names())

    def convert_scores(scores: np.ndarray) -> pl.Series:
        return pl.Series(pa.StructArray.from_arrays(outputs.to_arrow(scores), names))

    scored = map_scores(predictor, outputs.output_type, convert_scores, offset, None, n_jobs)
    return frame.with_columns(scored.alias(names[0])).unnest(pl.selectors.last())


def _append_columns(table: Any, names: list[str], arrays: list[pa.Array]) -> Any:
    for name, array in zip(names, arrays, strict=True):
        table = table.append_column(name, array)
    return table


def _open_tables(source: Any) -> tuple[Any, Iterable[Any]]:
    """Return a table that has the source's columns, and the source as in-memory tables."""
    if is_one_shot(source) or isinstance(source, pa.Table | pa.RecordBatch):
        reader = open_reader(source)
        return create_empty_table(reader.schema), reader
    parts = [source] if is_stream(source) or has_arrow_interface(source) else source
    tables = (*iterate_batches(part) for part in parts)
    if (first := next(tables, None)) is None:
        raise ValueError("there are no batches, so their columns are unknown; pass a RecordBatchReader")
    return first, chain([first], tables)


def _get_output_names(outputs: Outputs, prefix: str, existing_names: Iterable[Any]) -> list[str]:
    names = [prefix + name for name in outputs.columns]
    if duplicates := sorted(set(names).intersection(existing_names)):
        raise ValueError(
            f"X already has the column(s) {format_names(duplicates)}; pass prefix= to name the new ones"
        )
    return names
