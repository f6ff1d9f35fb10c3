"""Checks that an argument which is paired with X by position is in X's row order."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
lazy import polars as pl

from arrowgbm.tables.containers import has_arrow_interface, is_instance
from arrowgbm.tables.labeled_table import detach_labels
from arrowgbm.tables.row_arguments import get_column_names
from arrowgbm.tables.streams import iterate_batches

# Operations whose row order depends on the data (ties in a sort) or is not described by the plan's nodes.
_POLARS_UNKNOWN_ORDER = re.compile(r"SORT|PYTHON|\.(unique|shuffle|sample|value_counts|mode|top_k|bottom_k)")
_DUCKDB_ORDERING_OPERATOR = re.compile(
    r"─ [\w ]*?(Order By|Top N|Group By|(?<!Positional )Join|(?<!Streaming )Window) ─"
)
# Parallel sums differ in their last bits between executions, which can change a few rows' hashes.
_MAX_CHANGED_FRACTION = 1e-3


def validate_row_order(X: Any, **arguments: Any) -> None:
    """Raise ValueError if pairing X's rows with those of an array in `arguments` could mismatch them."""
    table, _ = detach_labels(X)
    if is_instance(table, "pandas", "DataFrame"):
        for name, value in arguments.items():
            _validate_index(table.index, value, name)
        return
    if is_instance(table, "polars", "LazyFrame"):
        columns, has_fixed_order = table.collect_schema().names(), _has_fixed_polars_order
    elif is_instance(table, "duckdb", "DuckDBPyRelation"):
        columns, has_fixed_order = table.columns, _has_fixed_duckdb_order
    else:
        return
    names = [name for name, value in arguments.items() if _is_array(value, columns)]
    if names and not has_fixed_order(table):
        raise ValueError(
            f"{names[0]} is paired with X by position, but X is a query whose row order can change between "
            "executions (group_by, join, unique, or a sort with ties). Keep it as a column of X and pass the "
            "column name, or collect X first"
        )


def _is_array(value: Any, columns: list[str]) -> bool:
    """Return False for None, scalars, expressions and column names."""
    if names := get_column_names(value):
        return len(names) > 1 and not {*names} <= {*columns}  # a list of text labels
    return hasattr(value, "__len__") or has_arrow_interface(value)


def _validate_index(index: Any, value: Any, argument_name: str) -> None:
    if not (is_instance(value, "pandas", "Series") or is_instance(value, "pandas", "DataFrame")):
        return
    if len(value) != len(index) or value.index.nlevels != index.nlevels or value.index.equals(index):
        return
    codes, _ = index.append(value.index).factorize(use_na_sentinel=False)
    table_codes, value_codes = codes.reshape(2, -1)
    if (table_codes != value_codes).any() and np.array_equal(np.sort(table_codes), np.sort(value_codes)):
        raise ValueError(
            f"the index of {argument_name} has the same labels as the index of X, in another order. Align it "
            "with .loc[X.index], or pass .to_numpy() to pair the rows by position"
        )


def _has_fixed_duckdb_order(X: Any) -> bool:
    operator = _DUCKDB_ORDERING_OPERATOR.search(X.explain())  # the last to run is printed first
    return operator is None or operator[1] in ("Order By", "Top N")


def _has_fixed_polars_order(X: Any) -> bool:
    # No public API shows a join's `maintain_order`. If the private one changes, two executions decide.
    with suppress(AttributeError, LookupError, TypeError, ValueError):
        if _reorders_rows(X._ldf.visit()):
            return False
        if not _POLARS_UNKNOWN_ORDER.search(X.explain()):
            return True
    first, second = _hash_rows(X), _hash_rows(X)
    return len(first) == len(second) and (first != second).sum() <= _MAX_CHANGED_FRACTION * len(first)


def _reorders_rows(plan: Any) -> bool:
    """Return whether the plan has a node with an arbitrary output order, and no sort after it."""
    pending = [plan.get_node()]
    while pending:
        plan.set_node(pending.pop())
        try:
            node = plan.view_current_node()
        except NotImplementedError:  # such as a Python function
            node = None
        match type(node).__name__:
            case "Sort":
                continue
            case "GroupBy" if not (node.maintain_order or node.options.dynamic or node.options.rolling):
                return True
            case "Union" if not node.maintain_order:
                return True
            case "Distinct" if not node.options[2]:
                return True
            case "Join":
                method, *_, maintain_order = node.options
                if maintain_order == "none" and method[0] != "AsOf":
                    return True
                pending.append(plan.get_inputs()[maintain_order.startswith("right")])
            case _:
                pending += plan.get_inputs()
    return False


def _hash_rows(query: pl.LazyFrame) -> np.ndarray:
    columns = query.select(pl.selectors.exclude(pl.Object)).cast({pl.Float64: pl.Float32})
    return np.concatenate([batch.hash_rows().to_numpy() for batch in iterate_batches(columns)])
