"""Renders trees as CASE expressions.

They hold only numbers and generated names, so they are written as text: a syntax tree of a million nodes
would take sqlglot minutes.
"""

import math
from collections.abc import Sequence

import numpy as np
from sqlglot import exp

from arrowgbm.export.scalar_trees import ScalarTrees

_TERMS_PER_GROUP = 4
_MAX_BITS_PER_MEMBER = 16


def render_tree_sum(trees: ScalarTrees, columns: Sequence[str], dialect: str) -> str:
    """Return the sum of the trees over `columns`, the SQL names of their operands."""
    arrays, splits_before = trees.arrays, trees.split_counts
    cast_to_double = exp.cast(exp.Var(this="{}"), "double").sql(dialect).format

    def format_number(value: float) -> str:
        return format_finite(value) if math.isfinite(value) else cast_to_double(format_non_finite(value))

    def render_condition(node: int, goes_left: bool) -> str:
        column = columns[trees.operand[node]]
        if trees.is_categorical[node]:
            membership = _render_membership(column, trees.get_left_codes(node), dialect)
            condition = membership if goes_left else f"NOT {membership}"
        else:
            condition = f"{column}{'<=' if goes_left else '>'}{format_number(arrays.threshold[node])}"
        return f"{condition} OR {column} IS NULL" if arrays.missing_left[node] == goes_left else condition

    def render_subtree(node: int, end: int) -> str:
        """Only the smaller child is nested, so the depth is at most log2 of the number of leaves."""
        branches = []
        while trees.is_split[node]:
            right = int(trees.right[node])
            n_left = splits_before[right - 1] - splits_before[node]
            n_right = splits_before[end - 1] - splits_before[right - 1]
            goes_left = n_left < n_right if n_left != n_right else not arrays.missing_left[node]
            children = (node + 1, right), (right, end)
            condition = render_condition(node, goes_left)
            branches.append(f"WHEN {condition} THEN {render_subtree(*children[not goes_left])}")
            node, end = children[bool(goes_left)]
        value = format_finite(trees.value[node])
        if not branches:
            return value
        # One branch of type double gives the others that type. In DuckDB, the literals already have it.
        return f"CASE {' '.join(branches)} ELSE {value if dialect == 'duckdb' else cast_to_double(value)} END"

    ends = arrays.tree_offsets[np.searchsorted(arrays.tree_offsets, trees.roots) + 1]
    terms = [*map(render_subtree, trees.roots.tolist(), ends.tolist(), strict=True)]
    while len(terms) > 1:  # in groups, because engines limit the depth of an expression
        starts = range(0, len(terms), _TERMS_PER_GROUP)
        terms = ["(" + "\n+ ".join(terms[start : start + _TERMS_PER_GROUP]) + ")" for start in starts]
    return terms[0]


def _render_membership(column: str, codes: list[int], dialect: str) -> str:
    """DuckDB's time for IN lists grows faster than quadratically with their number, so use bit strings."""
    if dialect != "duckdb":
        return f"{column} IN ({','.join(map(str, codes))})"
    if len(codes) < 3 or codes[-1] > _MAX_BITS_PER_MEMBER * len(codes):
        return "(" + " OR ".join(f"{column}={code}" for code in codes) + ")"
    bits = "".join(np.where(np.bincount(codes), "1", "0"))
    index = f"IF({column}>{codes[-1]},0,{column})::INT"  # code 0 is never a member
    return f"GET_BIT('{bits}'::BIT,{index})=1"


def format_finite(value: float) -> str:
    """Return an exact literal. Without an exponent, an engine reads a decimal, and may round it."""
    text = repr(float(value))
    return text if "e" in text else f"{text.removesuffix('.0')}e0"


def format_non_finite(value: float) -> str:
    return "NULL" if math.isnan(value) else "'Infinity'" if value > 0 else "'-Infinity'"
