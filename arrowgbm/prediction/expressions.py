"""A model as a Polars expression."""

from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa
lazy import polars as pl

from arrowgbm._kernels.prediction.predictor import OutputType
from arrowgbm.prediction.predictor import Predictor
from arrowgbm.tables.offsets import Offset
from arrowgbm.tables.row_arguments import get_column_names


def create_expression(
    predictor: Predictor, name: str, offset: Any, columns: Sequence[str] | None, n_jobs: int | None
) -> pl.Expr:
    output = predictor.outputs[name]

    def convert_scores(scores: np.ndarray) -> pl.Series:
        return pl.Series(pa.StructArray.from_arrays([output.to_arrow(scores)], [name]))

    # A struct's field names the result, because Polars rejects an alias in a join key.
    return map_scores(predictor, output.output_type, convert_scores, offset, columns, n_jobs).struct[0]


def map_scores(
    predictor: Predictor,
    output_type: OutputType,
    convert_scores: Callable[[np.ndarray], pl.Series],
    offset: Any,
    columns: Sequence[str] | None,
    n_jobs: int | None,
) -> pl.Expr:
    """Polars serializes the function with cloudpickle, so it may close over picklable objects only."""
    resolved, schema = predictor.resolve_offset(offset), predictor.ensemble.schema
    offsets = _select_offsets(resolved) if resolved else []
    argument_name, n_offsets = resolved.argument_name if resolved else "", len(offsets)
    if columns is None:
        names = schema.get_projection()
    elif schema.named:
        raise ValueError("columns= is for a model trained on unnamed columns; this one finds its own by name")
    else:
        columns = [columns] if isinstance(columns, str) else list(columns)
        # Names that are not the model's own, so that the reader matches the columns by position.
        names = [f"columns[{index}]" for index in range(len(columns))]
    inputs = [*map(_select_column, columns or names)] if names else [pl.struct(pl.all())]

    def score_series(series: Sequence[pl.Series]) -> pl.Series:
        # A literal offset arrives as one row.
        offset_columns = {
            str(index): column.new_from_index(0, len(series[-1])) if len(column) == 1 else column
            for index, column in enumerate(series[:n_offsets])
        }
        table = dict(zip(names, series[n_offsets:], strict=True)) if names else series[-1].struct.unnest()
        batch_offset = Offset(pl.DataFrame(offset_columns), argument_name) if n_offsets else None
        return convert_scores(predictor.score_table(table, output_type, batch_offset, n_jobs))

    dtype = convert_scores(predictor.create_empty_scores(output_type)).dtype
    return pl.map_batches([*offsets, *inputs], score_series, return_dtype=dtype, is_elementwise=True)


def _select_offsets(offset: Offset) -> list[pl.Expr]:
    if isinstance(offset.value, pl.Expr):
        return [offset.value]
    if isinstance(offset.value, Real):
        return [pl.lit(float(offset.value))]
    if names := get_column_names(offset.value):
        return [*map(_select_column, names)]
    raise TypeError(
        f"in a lazy query, {offset.argument_name} must be a column name, a list of them, a number or an "
        "expression"
    )


def _select_column(name: str) -> pl.Expr:
    is_pattern = name == "*" or (name.startswith("^") and name.endswith("$"))
    return pl.col(f"^{pl.escape_regex(name)}$" if is_pattern else name)
