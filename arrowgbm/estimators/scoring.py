"""`score` for estimators whose targets and weights may name columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score

from arrowgbm.estimators.reading import find_permutation
from arrowgbm.evaluation.arrays import validate_weights
from arrowgbm.runtime.communicator import LOCAL_COMMUNICATOR
from arrowgbm.runtime.fork import check_polars_usable
from arrowgbm.tables.argument_cursor import ArgumentCursor
from arrowgbm.tables.arguments import CategoricalArgument, NumericArgument
from arrowgbm.tables.containers import get_column, is_instance
from arrowgbm.tables.reader import format_names, list_column_names
from arrowgbm.tables.row_arguments import ARGUMENT_SPECS, get_column_names
from arrowgbm.tables.row_order import validate_row_order
from arrowgbm.tables.streams import is_stream, iterate_batches


def collect_stream(X: Any, **row_arguments: Any) -> Any:
    """Collect a stream into one table, because `score` reads X more than once."""
    validate_row_order(X, **row_arguments)
    if not is_stream(X):
        return X
    if is_instance(X, "polars", "LazyFrame"):
        check_polars_usable("reading a LazyFrame")
        return X.collect()
    return pa.concat_tables(map(pa.table, iterate_batches(X)))


def read_row_argument(
    X: Any, argument_name: str, argument: Any, n_rows: int, output_names: Sequence[str] | None = None
) -> np.ndarray:
    """Return a per-row argument as an array, from X if it names columns, ordered like `output_names`."""
    available = list_column_names(X) if get_column_names(argument) else []
    if names := get_column_names(argument, ARGUMENT_SPECS[argument_name].kind != "numeric", available):
        if missing_names := [name for name in names if name not in available]:
            raise ValueError(
                f"{argument_name} names columns that X does not have: {format_names(missing_names)}"
            )
        values = np.column_stack([get_column(X, name) for name in names])
    else:
        names = list_column_names(argument) if hasattr(argument, "columns") else []
        values = np.asarray(argument)
    if values.shape[:1] != (n_rows,):
        raise ValueError(f"{argument_name} has the shape {values.shape}, but X has {n_rows} rows")
    if values.dtype.kind in "OUT" and ARGUMENT_SPECS[argument_name].kind == "numeric":  # parse as `fit` does
        values = NumericArgument(argument_name, values, ()).finalize(n_rows, 0).reshape(values.shape)
    if values.shape[1:] == (1,):
        return values[:, 0]
    order = find_permutation(names, output_names)
    return values if order is None else values[:, order]


def read_class_labels(X: Any, y: Any, n_rows: int, classes: np.ndarray) -> np.ndarray:
    """Read the labels as `fit` does, because scikit-learn's metrics support fewer label types."""
    labels = CategoricalArgument("y", y, list_column_names(X) if get_column_names(y) else ())
    labels.add_batch(X, 0, n_rows)
    codes, distinct_labels = labels.finalize(n_rows, 0, None, LOCAL_COMMUNICATOR)
    distinct_labels = labels.restore_dtype(distinct_labels)
    if _has_text_labels(distinct_labels) != _has_text_labels(classes):
        raise ValueError(
            f"y holds labels like {distinct_labels.item(0)!r}, but the classes are like {classes.item(0)!r}"
        )
    return distinct_labels[codes]


def read_sample_weight(X: Any, sample_weight: Any, n_rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    cursor = ArgumentCursor(sample_weight, "sample_weight", 1)
    weights = cursor.read_next(X, n_rows)[:, 0]
    cursor.validate_exhausted()
    return validate_weights(weights)


class _ScoreMixin:
    predict: Any
    _model: Any

    def _compute_score(self, y: np.ndarray, predictions: np.ndarray, weight: np.ndarray | None) -> float:
        raise NotImplementedError

    def score(self, X: Any, y: Any, sample_weight: Any = None, **predict_arguments: Any) -> float:
        """Return the accuracy, the R squared or, for several quantiles, the mean pinball D squared.

        `y` and the weights may name columns.
        """
        X = collect_stream(X, y=y, sample_weight=sample_weight, **predict_arguments)
        predictions = self.predict(X, **predict_arguments)
        if len(predictions) == 0:
            raise ValueError("X has no rows to score")
        weight = read_sample_weight(X, sample_weight, len(predictions))
        return self._compute_score(self._read_target(X, y, len(predictions)), predictions, weight)

    def _read_target(self, X: Any, y: Any, n_rows: int) -> np.ndarray:
        return read_row_argument(X, "y", y, n_rows, self._model.output_names)


class RegressorScoreMixin(_ScoreMixin, RegressorMixin):
    def _compute_score(self, y: np.ndarray, predictions: np.ndarray, weight: np.ndarray | None) -> float:
        return float(r2_score(y, predictions, sample_weight=weight))


class ClassifierScoreMixin(_ScoreMixin, ClassifierMixin):
    def _read_target(self, X: Any, y: Any, n_rows: int) -> np.ndarray:
        return read_class_labels(X, y, n_rows, self._model.classes)

    def _compute_score(self, y: np.ndarray, predictions: np.ndarray, weight: np.ndarray | None) -> float:
        return float(np.average(y == predictions, weights=weight))


def _has_text_labels(labels: np.ndarray) -> bool:
    return isinstance(labels[0], str | bytes)
