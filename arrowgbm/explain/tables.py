"""SHAP values or reason codes as a table of the same kind as the input."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
lazy import pandas as pd
lazy import polars as pl
lazy from polars.io.plugins import register_io_source

from arrowgbm.explain.explainer import Attribution, Explainer
from arrowgbm.explain.inputs import InputTable
from arrowgbm.explain.reasons import Direction, ReasonCodes
from arrowgbm.explain.runner import AttributionRunner
from arrowgbm.params.declaration import parse_column_names
from arrowgbm.tables.containers import get_column, is_instance
from arrowgbm.tables.labeled_table import detach_labels
from arrowgbm.tables.reader import format_names, list_column_names
from arrowgbm.tables.streams import get_empty_table, is_one_shot, is_stream, iterate_batches, open_reader

EXPECTED_VALUE_COLUMN = "expected_value"


def create_shap_table(
    explainer: Explainer,
    n_jobs: int | None,
    X: Any,
    background: Any,
    keep: str | Sequence[str],
    top_k: int | None,
    direction: Direction,
) -> Any:
    ensemble, keep = explainer.ensemble, parse_column_names("keep", keep)
    if top_k is None and direction != "both":
        raise ValueError(f"direction={direction!r} selects reason codes, so it needs top_k")
    # The usual attribution is looked up on demand, so that a lazy query can be pickled.
    interventional = None if background is None else explainer.select_shap_attribution(background, n_jobs)

    def get_attribution() -> Attribution:
        return interventional or explainer.shap_values

    def compute_columns(rows: Any) -> dict[str, Any]:
        table, attribution = detach_labels(rows)[0], get_attribution()
        if absent := [name for name in keep if name not in list_column_names(table)]:
            raise ValueError(f"keep names columns that X does not have: {format_names(absent)}")
        runner, batch = AttributionRunner(explainer, attribution, n_jobs), explainer.reader.read_batch(rows)
        chunks = runner.iterate_chunks([batch], batch.n_rows)
        if top_k is None:
            runner.check_memory(batch.n_rows)
            columns = _create_value_columns(explainer, attribution.expected_value, chunks, batch.n_rows)
        else:
            reasons = ReasonCodes(ensemble, attribution.expected_value, top_k, direction)
            for values in chunks:
                reasons.add_chunk(values)
            columns = reasons.create_columns(InputTable(rows, ensemble.schema))
        result = {name: get_column(table, name) for name in keep}
        for name, column in columns:
            while name in result:
                name += "_"
            result[name] = column
        return result

    projection = ensemble.schema.get_projection(*keep)
    if is_instance(X, "polars", "LazyFrame"):
        slice_rows = AttributionRunner(explainer, get_attribution(), n_jobs).compute_chunk_rows() // 4
        return _map_lazy_frame(X, compute_columns, projection, slice_rows)
    if is_stream(X):
        stream = open_reader(X) if is_one_shot(X) else X
        schema = pa.table(compute_columns(get_empty_table(stream))).schema  # reports an absent column now
        tables = (pa.table(compute_columns(rows), schema) for rows in iterate_batches(stream, projection))
        return pa.RecordBatchReader.from_batches(schema, (*table.to_batches() for table in tables))
    table, columns = detach_labels(X)[0], compute_columns(X)
    if isinstance(table, pa.Table | pa.RecordBatch):
        return type(table).from_pydict(columns)
    if is_instance(table, "pandas", "DataFrame"):
        arrays = {name: _convert_for_pandas(column) for name, column in columns.items()}
        return pd.DataFrame(arrays, index=table.index, copy=False)
    if isinstance(table, Mapping):
        return {name: column if name in keep else np.asarray(column) for name, column in columns.items()}
    return _create_polars_frame(columns)


def _create_value_columns(
    explainer: Explainer, expected_value: np.ndarray, chunks: Iterator[np.ndarray], n_rows: int
) -> list[tuple[str, Any]]:
    """Return the inputs and then the expected value, per output."""
    stems = (*explainer.ensemble.schema.names, EXPECTED_VALUE_COLUMN)
    labels = explainer.ensemble.output_labels
    columns, position = np.empty((len(labels), len(stems), n_rows)), 0
    columns[:, -1] = expected_value[:, None]
    for values in chunks:
        columns[:, :-1, position : position + len(values)] = values.T
        position += len(values)
    names = [f"{stem}:{label}" if len(labels) > 1 else stem for label in labels for stem in stems]
    return list(zip(names, columns.reshape(len(names), n_rows), strict=True))


def _map_lazy_frame(
    X: pl.LazyFrame,
    compute_columns: Callable[[Any], dict[str, Any]],
    projection: list[str] | None,
    slice_rows: int,
) -> pl.LazyFrame:
    def scan(columns: list[str] | None, predicate: Any, n_rows: int | None, _: int | None) -> Iterator[Any]:
        for batch in iterate_batches(X if n_rows is None else X.head(n_rows), projection):
            for rows in batch.iter_slices(slice_rows):
                frame = _create_polars_frame(compute_columns(rows))
                frame = frame if predicate is None else frame.filter(predicate)
                yield frame if columns is None else frame[columns]

    # Polars checks for Ctrl-C between a source's frames. It would not during a function of 100,000 rows.
    return register_io_source(scan, schema=_create_polars_frame(compute_columns(get_empty_table(X))).schema)


def _create_polars_frame(columns: dict[str, Any]) -> pl.DataFrame:
    return pl.DataFrame([pl.Series(name, column) for name, column in columns.items()])


def _convert_for_pandas(column: Any) -> Any:
    """Return an array without an index, which pandas would align."""
    column = column.to_pandas() if isinstance(column, pa.Array) else column
    return getattr(column, "array", column)
