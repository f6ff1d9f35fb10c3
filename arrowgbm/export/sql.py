"""Renders an expression graph as one SELECT, in stages so that no expression is computed twice."""

import json
import math
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cache
from itertools import count
from typing import Any

import numpy as np
import sqlglot
from sqlglot import exp

from arrowgbm.export.graph import ModelGraph
from arrowgbm.export.inputs import Input
from arrowgbm.export.sql_trees import format_finite, format_non_finite, render_tree_sum
from arrowgbm.features.expression import ExportError, Expression
from arrowgbm.params.declaration import STRING, list_of

_INFINITY = "CAST('Infinity' AS DOUBLE)"
_DIVISION_BY_ZERO = f"a * CASE WHEN ATAN2(b, -1) < 0 THEN -{_INFINITY} ELSE {_INFINITY} END"
# The operands are a, b and c. NULL stands for NaN, which SQL orders above every number.
_TEMPLATES = {
    "add": "a + b",
    "subtract": "a - b",
    "multiply": "a * b",
    "divide": "a / b",
    "floor": "FLOOR(a)",
    "abs": "ABS(a)",
    "exp": f"CASE WHEN a < -708 THEN 0 WHEN a > 709.78 THEN {_INFINITY} ELSE EXP(a) END",
    "log": "LN(a)",
    "round_to_float32": "CASE WHEN ABS(a) < 1e-45 THEN 0 ELSE CAST(CAST(a AS FLOAT) AS DOUBLE) END",
    "fold_text": "LOWER(TRIM(a, ' \t\n\r'))",
    "less": "a < b",
    "less_equal": "a <= b",
    "equal": "a = b",
    "where": "CASE WHEN a THEN b ELSE c END",
    "ieee_multiply": "a * b",
    "ieee_divide": f"CASE WHEN b = 0 THEN {_DIVISION_BY_ZERO} ELSE a / b END",
    "nan_to_missing": "CASE WHEN a <> CAST('NaN' AS DOUBLE) THEN a END",
    "read number": "CAST(a AS DOUBLE)",
    "read integer": "CAST(CAST(a AS DECIMAL(38, 0)) - b AS DOUBLE)",
    "read text": "CAST(a AS TEXT)",
    "read microseconds": "CAST(UNIX_MICROS(CAST(a AS TIMESTAMP)) AS DOUBLE)",
}
# PostgreSQL raises an error where IEEE arithmetic gives 0 or infinity.
_RANGE_GUARD = (
    "CASE WHEN b = 0 THEN {if_zero} WHEN a = 0 THEN a {operator} b "
    "WHEN LN(ABS(a)) {log_operator} LN(ABS(b)) BETWEEN -2000 AND -745.13 THEN 0 "
    "WHEN LN(ABS(a)) {log_operator} LN(ABS(b)) BETWEEN 709.78 AND 2000 "
    f"THEN SIGN(a) * SIGN(b) * {_INFINITY} ELSE a {{operator}} b END"
)
_DIALECT_TEMPLATES = {
    "duckdb": {"read microseconds": "CAST(EPOCH_US(a) AS DOUBLE)"},
    "postgres": {
        "ieee_multiply": _RANGE_GUARD.format(operator="*", log_operator="+", if_zero="a * b"),
        "ieee_divide": _RANGE_GUARD.format(operator="/", log_operator="-", if_zero=_DIVISION_BY_ZERO),
        # Through text, because a boolean cannot be cast to a float and the column's type is unknown.
        "read number": "CASE CAST(PG_TYPEOF(a) AS TEXT) "
        "WHEN 'boolean' THEN CAST(CAST(CAST(a AS TEXT) AS BOOLEAN) AS INT) "
        "WHEN 'real' THEN CAST(CAST(a AS TEXT) AS FLOAT) ELSE CAST(CAST(a AS TEXT) AS DOUBLE) END",
        "read microseconds": "CAST(EXTRACT(EPOCH FROM a) * 1000000 AS DOUBLE)",
    },
}
_MAX_CASE_BRANCHES = 8  # of a lookup, in the dialects that have a faster form
_MAX_INLINE_DEPTH = 32
_MAX_POSTGRES_COLUMNS = 1664
# A LIMIT of NULL keeps all rows, and stops PostgreSQL from inlining each column at every use. As a subquery,
# it also divides the estimated cost by 10. Several keep that cost below `jit_above_cost`, which matters
# because compiling a thousand trees takes far longer than interpreting them.
_UNKNOWN_LIMIT = "(SELECT CAST(NULL AS BIGINT))"
_MIN_POSTGRES_STAGES = 9

type _Stages = dict[Expression, int]


def render_select(graph: ModelGraph, table: str | Sequence[str], dialect: str, keep: Sequence[str]) -> str:
    if not (STRING | list_of(STRING, min_length=1)).accepts(table):
        raise TypeError(f"table must be a table's name or a tuple of its parts, not a {type(table).__name__}")
    *qualifiers, name = table.split(".") if isinstance(table, str) else table
    if len(qualifiers) > 2:
        raise ValueError(f"table={table!r} has more than three parts: catalog, schema and name")
    catalog, schema = [None, None, *qualifiers][-2:]
    source = exp.table_(name, schema, catalog, quoted=True, alias="source")
    return _SelectRenderer(graph, dialect).create_select(source, keep).sql(dialect, copy=False)


@cache
def _parse_template(template: str) -> exp.Expr:
    return sqlglot.parse_one(template)


def _fill_template(template: str, *operands: exp.Expr) -> exp.Expr:
    def substitute(node: exp.Expr) -> exp.Expr:
        if not isinstance(node, exp.Column):
            return node
        operand = operands["abc".index(node.name)].copy()
        return exp.Paren(this=operand) if isinstance(operand, exp.Binary) else operand

    return _parse_template(template).transform(substitute)


def _convert_literal(value: Any) -> exp.Expr:
    if isinstance(value, str) and "\0" in value:
        raise ExportError(f"SQL cannot hold the NUL character of the category or class {value!r}; remove it")
    if not isinstance(value, float):
        return exp.convert(value)
    if value.is_integer() and abs(value) < 2**31:
        return exp.Paren(this=exp.Literal.number(int(value))) if value < 0 else exp.Literal.number(int(value))
    return exp.cast(
        exp.Var(this=(format_finite if math.isfinite(value) else format_non_finite)(value)), "double"
    )


def _create_case(subject: exp.Expr, keys: Sequence[Any], values: Sequence[Any]) -> exp.Case:
    pairs = zip(map(_convert_literal, keys), map(_convert_literal, values), strict=True)
    return exp.Case(this=subject, ifs=[exp.If(this=key, true=value) for key, value in pairs])


def _create_subscript(array: exp.Expr, index: exp.Expr, dialect: str) -> exp.Bracket:
    """`index` counts from 0. sqlglot shifts it only if it can infer that `array` is an array."""
    offset = sqlglot.Dialect.get_or_raise(dialect).INDEX_OFFSET
    return exp.Bracket(this=array, expressions=[index + offset if offset else index], offset=offset)


class _SelectRenderer:
    """An expression is inlined into its one consumer, or else stored as a column of the earliest stage."""

    def __init__(self, graph: ModelGraph, dialect: str) -> None:
        self._outputs, self._expressions, self._dialect = graph.outputs, graph.expressions, dialect
        self._templates = _TEMPLATES | _DIALECT_TEMPLATES.get(dialect, {})

    def create_select(self, source: exp.Table, keep: Sequence[str]) -> exp.Select:
        names = {item: f"v{index}" for index, item in enumerate(self._select_stored())}
        syntax: dict[Expression, exp.Expr] = {}
        for item in self._expressions:
            operands = [exp.column(names[x]) if x in names else syntax[x].copy() for x in item.operands]
            syntax[item] = self._render(item, operands)
        stages, last_stages = self._assign_stages(names)
        n_stages = max(max(stages.values()) + 1, _MIN_POSTGRES_STAGES if self._dialect == "postgres" else 1)
        last_stages |= dict.fromkeys(self._outputs.values(), n_stages - 1)

        kept = [f"k{index}" for index in range(len(keep))]
        select = exp.Select()
        for stage in range(n_stages):
            columns = [
                exp.column(alias) if stage else self._read_column(name).as_(alias)
                for name, alias in zip(keep, kept, strict=True)
            ]
            columns += [
                syntax[item].as_(name, copy=False) if stages[item] == stage else exp.column(name)
                for item, name in names.items()
                if stages[item] <= stage <= last_stages[item]
            ]
            select.with_(f"arrowgbm_{stage}", self._create_stage(columns, source), copy=False)
            source = exp.table_(f"arrowgbm_{stage}")
        results = [*zip(keep, kept, strict=True), *((name, names[x]) for name, x in self._outputs.items())]
        columns = [exp.column(column).as_(name, quoted=True) for name, column in results]
        return select.select(*columns, copy=False).from_(source, copy=False)

    def _assign_stages(self, stored: Collection[Expression]) -> tuple[_Stages, _Stages]:
        """Return the stage that computes each expression, and the last that must pass each column on."""
        # DuckDB's planning time is quadratic in the tree sums of one stage, so they are spread over several.
        n_sums = sum(item.operation == "sum_trees" for item in self._expressions)
        sums_per_stage = math.isqrt(n_sums) if self._dialect == "duckdb" else n_sums
        stages: _Stages = {}
        last_stages: _Stages = {}
        columns_read: dict[Expression, set[Expression]] = {}
        sum_indices = count()
        for item in self._expressions:
            columns_read[item] = {*({x} if x in stored else columns_read[x]) for x in item.operands}
            stages[item] = max((stages[column] + 1 for column in columns_read[item]), default=0)
            if item.operation == "sum_trees":
                stages[item] += next(sum_indices) // sums_per_stage
            if item in stored:
                last_stages |= {x: max(last_stages.get(x, 0), stages[item] - 1) for x in columns_read[item]}
        return stages, last_stages

    def _select_stored(self) -> list[Expression]:
        """Return the inputs, tree sums and results, and what is used twice or nested too deeply."""
        uses = Counter(2 * [*self._outputs.values()])
        for item in self._expressions:
            if template := self._templates.get(item.operation):
                columns = _parse_template(template).find_all(exp.Column)
                uses.update(item.operands["abc".index(column.name)] for column in columns)
            else:
                uses.update(2 * item.operands)
        depths: dict[Expression, int] = {}
        stored = []
        for item in self._expressions:
            depths[item] = 1 + max((depths[operand] for operand in item.operands), default=0)
            is_shared = uses[item] > 1 and (item.operation != "constant" or item in self._outputs.values())
            if is_shared or item.operation in ("input", "sum_trees") or depths[item] > _MAX_INLINE_DEPTH:
                stored.append(item)
                depths[item] = 0
        return stored

    def _create_stage(self, columns: list[exp.Expr], source: exp.Table) -> exp.Select:
        select = exp.Select(expressions=columns or [exp.Literal.number(1)]).from_(source, copy=False)
        if self._dialect != "postgres":
            return select
        if len(columns) > _MAX_POSTGRES_COLUMNS:
            raise ExportError(
                f"the query needs {len(columns):,} columns at once, but PostgreSQL allows "
                f"{_MAX_POSTGRES_COLUMNS:,}; fit on fewer columns, or use to_onnx"
            )
        return select.limit(_parse_template(_UNKNOWN_LIMIT).copy(), copy=False)

    def _render(self, item: Expression, operands: list[exp.Expr]) -> exp.Expr:
        if template := self._templates.get(item.operation):
            return _fill_template(template, *operands)
        match item.operation:
            case "input":
                return self._render_input(item.attribute)
            case "constant":
                literal = _convert_literal(item.attribute)
                return exp.cast(literal, "double") if item in self._outputs.values() else literal
            case "maximum":
                return exp.Greatest(this=operands[0], expressions=operands[1:], ignore_nulls=True)
            case "parse_number":
                template = "CASE WHEN REGEXP_LIKE(a, b) THEN CAST(a AS DOUBLE) END"
                return _fill_template(template, *operands, exp.convert(f"^{item.attribute}$"))
            case "find":
                index = self._render_find(operands[0], item.attribute.tolist())
                template = "CAST(CASE WHEN a IS NULL THEN 1 ELSE COALESCE(b, 0) END AS DOUBLE)"
                return _fill_template(template, operands[0], index)
            case "take":
                return self._render_take(operands[0], item.attribute)
        columns = [operand.sql(self._dialect) for operand in operands]
        return exp.Var(this=render_tree_sum(item.attribute, columns, self._dialect))

    def _read_column(self, name: str) -> exp.Column:
        return exp.column(name, "source", quoted=True)

    def _render_input(self, source: Input) -> exp.Expr:
        column: exp.Expr = self._read_column(source.name)
        if source.width is not None:
            column = _create_subscript(column, exp.Literal.number(source.element), self._dialect)
        kind = "microseconds" if source.kind == "days" else source.kind
        return _fill_template(self._templates[f"read {kind}"], column, exp.convert(source.offset))

    def _render_find(self, key: exp.Expr, keys: list[Any]) -> exp.Expr:
        """Return the index of `key` plus 2, or NULL. A join would reorder rows, and CASE is linear."""
        codes = range(2, len(keys) + 2)
        if not keys:
            return exp.Null()
        is_text = isinstance(keys[0], str)
        is_short = len(keys) <= _MAX_CASE_BRANCHES or self._dialect not in _DIALECT_TEMPLATES
        if is_short or not (is_text or all(value.is_integer() and abs(value) < 1e18 for value in keys)):
            return _create_case(key, keys, codes)
        if not is_text:
            template = "CASE WHEN a = FLOOR(a) AND ABS(a) < 1e18 THEN CAST(CAST(a AS BIGINT) AS TEXT) END"
            key, keys = _fill_template(template, key), [str(int(value)) for value in keys]
        literals = [*map(_convert_literal, keys)]
        if self._dialect == "duckdb":
            enum = exp.TryCast(this=key, to=exp.DataType(this=exp.DataType.Type.ENUM, expressions=literals))
            return _fill_template("CAST(ENUM_CODE(a) AS INT) + 2", enum)
        index_by_key = json.dumps(
            dict(zip(keys, codes, strict=True)), ensure_ascii=False, separators=(",", ":")
        )
        template = "CAST(JSONB_OBJECT_FIELD_TEXT(CAST(a AS JSONB), b) AS INT)"
        return _fill_template(template, exp.Literal.string(index_by_key), key)

    def _render_take(self, index: exp.Expr, values: np.ndarray) -> exp.Expr:
        is_short = len(values) <= _MAX_CASE_BRANCHES or self._dialect not in _DIALECT_TEMPLATES
        if values.dtype != float:
            return _create_case(index, range(len(values)), values.tolist())
        if is_short:
            return exp.cast(_create_case(index, range(len(values)), values.tolist()), "double", copy=False)
        items = ",".join("NULL" if math.isnan(value) else repr(value) for value in values.tolist())
        text = exp.Literal.string(f"[{items}]" if self._dialect == "duckdb" else f"{{{items}}}")
        array = exp.Paren(this=exp.cast(text, "array<double>"))
        return _create_subscript(array, exp.cast(index, "int"), self._dialect)
