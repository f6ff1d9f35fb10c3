"""Partial dependence: the mean prediction when every row is given the same value of one column."""

from collections.abc import Sequence
from typing import Any

import numpy as np
lazy import polars as pl

from arrowgbm._kernels.prediction.predictor import OutputType
from arrowgbm.explain.inputs import InputTable, convert_to_series
from arrowgbm.params.declaration import integer
from arrowgbm.prediction.outputs import Output
from arrowgbm.prediction.predictor import Predictor
from arrowgbm.tables.argument_cursor import ArgumentCursor
from arrowgbm.tables.streams import iterate_batches


def compute_partial_dependence(
    predictor: Predictor,
    X: Any,
    column: str | int,
    values: Sequence[Any] | None,
    n_points: int,
    raw: bool,
    sample_weight: Any,
    offset: Any,
    n_jobs: int | None,
) -> pl.DataFrame:
    schema = predictor.ensemble.schema
    index = schema.find_input(column, "column")
    if schema.get_column(index).width:
        raise ValueError(f"column={column!r} is an element of an embedding, which cannot be varied alone")
    integer(1).check("n_points", n_points)
    name, outputs = schema.names[index], _select_outputs(predictor, raw)
    parts = _read_parts(predictor, X, name, sample_weight, offset)
    if not (total_weight := sum(weight.sum() for *_, weight in parts)) > 0:
        raise ValueError("partial dependence needs at least one row of positive weight in X")
    tables = [table for table, *_ in parts]
    if values is None:
        grid = _select_grid(tables, index, schema.kinds[index] == "category", n_points)
    else:
        grid = convert_to_series(name, values)
    output_type, sums = next(iter(outputs.values())).output_type, np.zeros((len(outputs), len(grid)))
    for table, offsets, weight in parts:
        columns = table.get_used_columns()
        for point in range(len(grid)):
            batch = predictor.reader.read_batch(columns | {name: grid.new_from_index(point, table.n_rows)})
            scores = predictor.score_batch(batch, offsets, output_type, n_jobs, warns=False)
            sums[:, point] += [(weight * output.to_numpy(scores)).sum() for output in outputs.values()]
    names = [f"{output}_" if output == name else output for output in outputs]
    return pl.DataFrame([grid, *map(pl.Series, names, sums / total_weight, strict=True)])


def _select_outputs(predictor: Predictor, raw: bool) -> dict[str, Output]:
    """Return the numeric columns of `transform`, or the raw scores."""
    outputs = {name: output for name, output in predictor.outputs.columns.items() if output.classes is None}
    if outputs and not raw:
        return outputs
    if len(labels := predictor.ensemble.output_labels) == 1:
        return {"raw": Output(OutputType.RAW)}
    return {f"raw_{label}": Output(OutputType.RAW, index) for index, label in enumerate(labels)}


def _read_parts(
    predictor: Predictor, X: Any, name: str, sample_weight: Any, offset: Any
) -> list[tuple[InputTable, np.ndarray | None, np.ndarray]]:
    """Return each batch with its offsets and weights, which stay fixed while the column varies."""
    schema, offsets = predictor.ensemble.schema, predictor.open_offsets(offset)
    weights = None if sample_weight is None else ArgumentCursor(sample_weight, "sample_weight", 1)
    cursors, parts = [cursor for cursor in (offsets, weights) if cursor], []
    for cursor in cursors:
        cursor.validate_row_order(X)
    for table in iterate_batches(X, schema.get_projection(name, *(*item.column_names for item in cursors))):
        n_rows = predictor.reader.read_batch(table).n_rows
        weight = weights.read_next(table, n_rows)[:, 0] if weights else np.ones(n_rows)
        if (weight < 0).any():
            raise ValueError(f"sample_weight must not be negative, but has {weight.min()}")
        row_offsets = offsets.read_next(table, n_rows) if offsets else None
        parts.append((InputTable(table, schema), row_offsets, weight))
    for cursor in cursors:
        cursor.validate_exhausted()
    return parts


def _select_grid(tables: list[InputTable], index: int, is_category: bool, n_points: int) -> pl.Series:
    """Return values that X holds: the most frequent categories or evenly spaced quantiles, then any null."""
    series = pl.concat([table.get_series(index) for table in tables])
    series = series.fill_nan(None) if series.dtype.is_float() else series
    if is_category:
        present = series.drop_nulls()
        order = np.argsort(-present.unique_counts().to_numpy().astype(np.int64), kind="stable")
        grid, has_null = present.unique(maintain_order=True).gather(order[:n_points]), series.has_nulls()
    else:
        numbers = np.concatenate([table.get_numbers(index) for table in tables])
        present_rows = np.flatnonzero(~np.isnan(numbers))
        _, first_rows, counts = np.unique(numbers[present_rows], return_index=True, return_counts=True)
        if len(counts) > n_points:
            ranks = (np.arange(n_points) + 0.5) / n_points * len(present_rows)
            first_rows = first_rows[np.unique(np.searchsorted(counts.cumsum(), ranks))]
        grid, has_null = series.gather(present_rows[first_rows]), len(present_rows) < len(numbers)
    return grid.extend_constant(None, 1) if has_null else grid
