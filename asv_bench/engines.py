"""Scores a frame with an exported model in each engine. The export tests and benchmark share these."""

from time import perf_counter
from typing import Any, NamedTuple

import duckdb
import numpy as np
import onnx
import polars as pl
from onnx.reference import ReferenceEvaluator
lazy import psycopg
lazy from psycopg import sql

from asv_bench.peer_process import call_in_peer

POSTGRES_VARIABLE = "ARROWGBM_POSTGRES"  # a connection string
ONNXRUNTIME_VARIABLE = "ARROWGBM_ONNXRUNTIME_PYTHON"  # an interpreter with onnxruntime
TABLE, ROW_COLUMN = 'scored "rows"; é', "row index"
_POSTGRES_TYPES = {
    pl.Boolean: "boolean",
    pl.Float32: "real",
    pl.Float64: "double precision",
    pl.Date: "date",
    pl.Time: "time",
    pl.Duration: "interval",
    pl.Array: "double precision[]",
    pl.UInt64: "numeric",
    pl.Decimal: "numeric",
}


class Result(NamedTuple):
    columns: dict[str, Any]
    seconds: float  # in the engine, including the planning of a query
    size_bytes: int


def run_duckdb(model: Any, frame: pl.DataFrame, **options: Any) -> Result:
    query = model.to_sql(TABLE, keep=[ROW_COLUMN], **options)
    with duckdb.connect() as connection:
        connection.register(TABLE, frame.with_row_index(ROW_COLUMN).to_arrow())
        start = perf_counter()
        result = connection.sql(query).to_arrow_table()
        return _collect_result(pl.DataFrame(result), perf_counter() - start, query)


def run_postgres(model: Any, frame: pl.DataFrame, connection_string: str, **options: Any) -> Result:
    query, table = model.to_sql(TABLE, "postgres", [ROW_COLUMN], **options), sql.Identifier(TABLE)
    frame = frame.with_row_index(ROW_COLUMN)
    columns = sql.SQL(", ").join(
        sql.SQL("{} {}").format(sql.Identifier(name), sql.SQL(_get_postgres_type(dtype)))
        for name, dtype in frame.schema.items()
    )
    with psycopg.connect(connection_string) as connection, connection.cursor() as cursor:
        cursor.execute("SET TIME ZONE 'Asia/Tokyo'")
        cursor.execute(sql.SQL("CREATE TEMPORARY TABLE {} ({})").format(table, columns))
        with cursor.copy(sql.SQL("COPY {} FROM STDIN").format(table)) as copy:
            for row in frame.iter_rows():
                copy.write_row(row)
        start = perf_counter()
        rows = cursor.execute(query).fetchall()
        seconds, names = perf_counter() - start, [column.name for column in cursor.description]
    return _collect_result(pl.DataFrame(rows, names, orient="row"), seconds, query)


def _get_postgres_type(dtype: pl.DataType) -> str:
    if dtype == pl.Datetime:
        return "timestamptz" if dtype.time_zone else "timestamp"
    return _POSTGRES_TYPES.get(dtype.base_type(), "bigint" if dtype.is_integer() else "text")


def _collect_result(frame: pl.DataFrame, seconds: float, query: str) -> Result:
    columns = {series.name: series.to_numpy() for series in frame.sort(ROW_COLUMN).drop(ROW_COLUMN)}
    return Result(columns, seconds, len(query.encode()))


def run_onnx(model: Any, frame: pl.DataFrame, python: str | None = None, **options: Any) -> Result:
    """Use onnxruntime in the interpreter `python`, or else onnx's reference evaluator."""
    exported = model.to_onnx(**options)
    onnx.checker.check_model(exported, full_check=True)
    inputs = {item.name: _convert_input(frame[item.name], item) for item in exported.graph.input}
    if python:
        function = "asv_bench.onnx_runtime:run_session"
        outputs, seconds = call_in_peer(python, function, exported.SerializeToString(), inputs)
    else:
        with np.errstate(all="ignore"):
            outputs, seconds = ReferenceEvaluator(exported).run(None, inputs), np.nan
    columns = {item.name: values[:, 0] for item, values in zip(exported.graph.output, outputs, strict=True)}
    return Result(columns, seconds, exported.ByteSize())


def _convert_input(series: pl.Series, description: onnx.ValueInfoProto) -> np.ndarray:
    match description.type.tensor_type.elem_type:
        case onnx.TensorProto.STRING:
            return series.cast(pl.String).fill_null("<NULL>").to_numpy()[:, None]
        case onnx.TensorProto.INT64:
            ticks = series.to_physical() // 1000 if series.dtype == pl.Time else series.to_physical()
            return ticks.cast(pl.Int64).fill_null(-(2**63)).to_numpy()[:, None]
    values = series.to_numpy() if series.dtype == pl.Array else series.cast(pl.Float64).to_numpy()[:, None]
    return values.astype(float)
