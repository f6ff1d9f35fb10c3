"""`categorical_feature_values`: category labels that are passed beside a numeric table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from arrowgbm._kernels.columnar.column_view import ColumnView
from arrowgbm.tables.containers import view_column
from arrowgbm.tables.schema import Schema
from arrowgbm.tables.streams import is_stream

ARGUMENT_NAME = "categorical_feature_values"


@dataclass(frozen=True, slots=True)
class LabeledTable:
    """Public methods wrap X once, so that only the code that reads columns handles the labels."""

    table: Any
    labels: Any


def attach_labels(X: Any, labels: Any) -> Any:
    if labels is None:
        return X
    if is_stream(X):
        raise ValueError(f"{ARGUMENT_NAME} needs X in memory; in a stream, make the labels a column")
    return LabeledTable(X, labels)


def detach_labels(X: Any) -> tuple[Any, Any]:
    """Return the table and its labels, which are None for a plain table."""
    return (X.table, X.labels) if type(X) is LabeledTable else (X, None)


def select_label_columns(labels: Any, declared_inputs: Sequence[int], schema: Schema) -> dict[int, Any]:
    """Return a column per input. `labels` is a column, a list of them in declared order, or a mapping."""
    if isinstance(labels, Mapping):
        return {schema.find_input(key, ARGUMENT_NAME): column for key, column in labels.items()}
    first = labels[0] if isinstance(labels, list | tuple | np.ndarray) and len(labels) else ""
    is_nested = hasattr(first, "__len__") and not isinstance(first, str | bytes)
    columns = labels if is_nested else [labels]
    if len(columns) != len(declared_inputs):
        raise ValueError(
            f"{ARGUMENT_NAME} labels {len(columns)} column(s), "
            f"but {len(declared_inputs)} are declared categorical"
        )
    return dict(zip(declared_inputs, columns, strict=True))


def view_labels(labels: Any, declared_inputs: Sequence[int], schema: Schema) -> dict[int, ColumnView]:
    columns = select_label_columns(labels, declared_inputs, schema)
    views = {index: view_column(column, ARGUMENT_NAME) for index, column in columns.items()}
    if any(view.field.kind is None or view.field.width for view in views.values()):
        raise TypeError(f"{ARGUMENT_NAME} must give each row one string or number")
    return views
