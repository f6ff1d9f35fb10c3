"""The export methods of `Model` and the estimators."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

lazy import onnx

from arrowgbm.export.graph import create_graph
from arrowgbm.export.inputs import InputBuilder
from arrowgbm.params.declaration import parse_column_names
from arrowgbm.prediction.predictor import Predictor
from arrowgbm.tables.offsets import select_offset
from arrowgbm.tables.reader import format_names
lazy from arrowgbm.export.onnx_graph import render_model
lazy from arrowgbm.export.sql import render_select

_TREES_PER_COLUMN = {"duckdb": 16}  # its planning time is superlinear in the size of one expression

type OffsetColumns = str | Sequence[str] | float | None


class ExportMixin:
    _predictor: Predictor

    def to_sql(
        self,
        table: str | Sequence[str],
        dialect: str = "duckdb",
        keep: str | Sequence[str] = (),
        *,
        offset: OffsetColumns = None,
        exposure: OffsetColumns = None,
        prefix: str = "",
        typed_columns: bool = False,
    ) -> str:
        """Return one SELECT over `table` that gives the `keep` columns and the outputs of `transform`.

        `table` is a name with optional qualifiers, as "schema.name" or a tuple. `dialect` is sqlglot's.
        `typed_columns` declares that the columns which the model parses from text arrive already converted.
        A model with a part that SQL cannot compute raises ValueError, which names the part.
        """
        _require_package("sqlglot", "sql")
        builder = InputBuilder(self._predictor.reader, can_fold_text=True, typed_columns=typed_columns)
        graph = create_graph(
            self._predictor, builder, select_offset(offset, exposure), prefix, _TREES_PER_COLUMN.get(dialect)
        )
        keep = parse_column_names("keep", keep)
        _validate_output_names(graph.outputs, keep)
        return render_select(graph, table, dialect, keep)

    def to_onnx(
        self,
        *,
        offset: OffsetColumns = None,
        exposure: OffsetColumns = None,
        prefix: str = "",
        typed_columns: bool = False,
        null_string: str = "<NULL>",
    ) -> onnx.ModelProto:
        """Return an ONNX model with one [n, 1] input per required column, and the outputs of `transform`.

        An input is double, string, or int64 (days for dates, otherwise microseconds), and its null is NaN,
        `null_string` or the lowest int64. A model with a part that ONNX cannot compute raises ValueError.

        `predict` matches a category in any case and padding. ONNX matches only its exact, trimmed, lower,
        upper, title and capitalized forms, and scores any other form as an unseen category.
        """
        _require_package("onnx", "onnx")
        builder = InputBuilder(self._predictor.reader, can_fold_text=False, typed_columns=typed_columns)
        graph = create_graph(self._predictor, builder, select_offset(offset, exposure), prefix)
        _validate_output_names(graph.outputs, [source.name for source in graph.inputs])
        return render_model(graph, null_string)


def _require_package(package: str, extra: str) -> None:
    if find_spec(package) is None:
        raise ImportError(f"to_{extra} needs {package}: pip install 'arrowgbm[{extra}]'")


def _validate_output_names(outputs: dict[str, Any], columns: Sequence[str]) -> None:
    if duplicates := [name for name in columns if name in outputs]:
        raise ValueError(f"a column is named {format_names(duplicates)}; pass prefix= to name the outputs")
