"""Readers for per-row arguments: labels, weights, offsets, groups and times."""

import warnings
from collections.abc import Collection, Iterable
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
lazy from sklearn.exceptions import DataConversionWarning

from arrowgbm._kernels.columnar.batch import Batch, ColumnMapping, create_column_batch
from arrowgbm._kernels.columnar.category_table import CategoryTable
from arrowgbm._kernels.columnar.code_aggregation import gather_by_code
from arrowgbm._kernels.columnar.column_view import ColumnView, compute_rounding_errors
from arrowgbm.runtime.communicator import Communicator
from arrowgbm.tables.array_conversion import to_arrow
from arrowgbm.tables.categories import CATEGORY_TYPE_BY_KIND, categories_to_numpy, sort_categories
from arrowgbm.tables.containers import (
    MAX_EXACT_INTEGER,
    as_array,
    get_column,
    has_arrow_interface,
    is_instance,
    is_sparse,
    view_column,
    view_table,
)
from arrowgbm.tables.conversions import ColumnConverter, ConversionError
from arrowgbm.tables.reader import TEXT_KINDS, format_names, list_locations
from arrowgbm.tables.row_arguments import get_column_names
from arrowgbm.tables.schema import Column


class Argument:
    """Collects one argument: at once if it is an array, or batch by batch if it names columns of X."""

    holds_text = False

    def __init__(self, argument_name: str, value: Any, available_columns: Collection[str]) -> None:
        self.argument_name = argument_name
        self.column_names = get_column_names(value, self.holds_text, available_columns)
        if absent := [name for name in self.column_names if name not in available_columns]:
            raise ValueError(f"{argument_name} names columns that X does not have: {format_names(absent)}")
        self._values: np.ndarray = np.empty(0)

    def add_batch(self, table: Any, start: int, total_rows: int) -> None:
        """Read the named columns from `table`, which holds the rows of X from `start`."""
        if not self.column_names:
            return
        values = self._read_columns(table)
        if len(values) == total_rows:
            self._values = values
            return
        if not len(self._values):
            self._values = np.empty((total_rows, *values.shape[1:]), values.dtype)
        self._values[start : start + len(values)] = values

    def _read_columns(self, table: Any) -> np.ndarray:
        raise NotImplementedError

    def validate_length(self, length: int, n_rows: int) -> None:
        if length != n_rows:
            raise ValueError(
                f"{self.argument_name} has {length} rows, but X has {n_rows} "
                "(inconsistent numbers of samples)"
            )

    def validate_rows(
        self, is_invalid: np.ndarray, first_row: int, requirement: str, values: np.ndarray | None
    ) -> None:
        if is_invalid.any():
            index = np.unravel_index(is_invalid.argmax(), is_invalid.shape)
            value = np.nan if values is None else values[index]
            raise ValueError(
                f"{self.argument_name} must {requirement}, but row {first_row + index[0]} is "
                f"{'null or NaN' if np.isnan(value) else value}"
            )


class NumericArgument(Argument):
    """One or several finite numbers per row."""

    accepted_kinds: tuple[str, ...] = ("number", "missing")
    is_scalar = False  # one value applies to any number of rows

    def __init__(self, argument_name: str, value: Any, available_columns: Collection[str]) -> None:
        super().__init__(argument_name, value, available_columns)
        self.value_names = tuple(self.column_names)  # the names of the argument's own columns
        if self.column_names:
            return
        value = _as_column_or_table(value, argument_name)
        if _is_table(value):
            views = view_table(value)
            self.value_names = tuple(name for view in views if (name := view.field.name) is not None)
        else:
            views = [view_column(value, argument_name)]
        self._values = self._read_views(views)

    def _read_views(self, views: list[ColumnView]) -> np.ndarray:
        views = [self._parse_text(view) if view.field.kind == "string" else view for view in views]
        if any(view.field.kind not in self.accepted_kinds for view in views):
            raise ValueError(f"{self.argument_name} must hold numbers; convert its times or lists first")
        locations = list_locations(views)
        batch = Batch(views, ColumnMapping(locations, [None] * len(locations)))
        columns = [batch.get_numbers(index) for index in range(len(locations))]
        return columns[0] if len(columns) == 1 else np.column_stack(columns)

    def _parse_text(self, view: ColumnView) -> ColumnView:
        """Parse amounts such as "$1,200.50". Each string must have exactly one reading."""
        try:
            return ColumnConverter(Column(self.argument_name), "string", "X", warns=False).convert(view, 0)
        except ConversionError as error:
            raise ValueError(f"{self.argument_name} must hold numbers, but {error.reason}") from None

    def _read_columns(self, table: Any) -> np.ndarray:
        return self._read_views(
            [view_column(get_column(table, name), self.argument_name) for name in self.column_names]
        )

    def read_batch(self, table: Any, start: int, n_rows: int) -> np.ndarray:
        """Return the unvalidated values for `table`, which holds `n_rows` rows of X from `start`."""
        return self._read_columns(table) if self.column_names else self._values[start : start + n_rows]

    def finalize(self, n_rows: int, first_row: int) -> np.ndarray:
        """Return float64 values of shape (n_rows,), or (n_rows, k) with k > 1."""
        self.validate_length(len(self._values), n_rows)
        self.validate_rows(~np.isfinite(self._values), first_row, "be finite", self._values)
        return self._values


class TemporalArgument(NumericArgument):
    """One number or time per row."""

    accepted_kinds = (*NumericArgument.accepted_kinds, "instant", "time", "duration")

    @classmethod
    def can_read(cls, value: Any, table: Any, available_columns: Collection[str]) -> bool:
        if isinstance(value, str):
            if value not in available_columns:
                return False
            value = get_column(table, value)
        value = _as_column_or_table(value, "time_index")
        if _is_table(value):
            return False
        field = view_column(value, "time_index").field
        return field.kind in cls.accepted_kinds and not field.width

    def _read_views(self, views: list[ColumnView]) -> np.ndarray:
        return np.column_stack([super()._read_views(views), compute_rounding_errors(views[0])])

    def finalize(self, n_rows: int, first_row: int) -> np.ndarray:
        """Return float64 values of shape (n_rows,), or int64 for integers that float64 would round."""
        values, errors = super().finalize(n_rows, first_row).reshape(-1, 2).T
        # A worker without rows must not promote the other workers' integers.
        is_large = MAX_EXACT_INTEGER <= np.abs(values).max() < 2.0**63 if n_rows else True
        if is_large and (values == np.rint(values)).all():
            return values.astype(np.int64) + errors.astype(np.int64)
        return values.copy()


class CategoricalArgument(Argument):
    """One value per row, of any type with equality and order."""

    holds_text = True

    def __init__(self, argument_name: str, value: Any, available_columns: Collection[str]) -> None:
        super().__init__(argument_name, value, available_columns)
        self._category_table = CategoryTable()
        self.kind = "missing"
        self._dtype = np.dtype(object)
        # A list of strings is the values, unless its length shows that it was meant as several names.
        names = get_column_names(value)
        self._lists_columns = len(names) > 1 and all(name in available_columns for name in names)
        if not self.column_names:
            self._values = self._read_codes(self._squeeze_column(_as_column_or_table(value, argument_name)))

    def _squeeze_column(self, values: Any) -> Any:
        if not _is_table(values):
            return values
        if values.shape[1] != 1:
            raise ValueError(f"{self.argument_name} should be a 1d array, but has shape {values.shape}")
        if is_instance(values, "pandas", "DataFrame"):
            return values.iloc[:, 0]
        if not isinstance(values, np.ndarray):
            return values.to_series() if is_instance(values, "polars", "DataFrame") else values.column(0)
        if self.argument_name == "y":
            message = "A column-vector y was passed when a 1d array was expected; it is read as one."
            warnings.warn(message, DataConversionWarning, stacklevel=2)
        return values[:, 0]

    def _read_codes(self, column: Any) -> np.ndarray:
        view = view_column(column, self.argument_name)
        _, kind, width, _ = view.field
        if kind is None or width:
            raise ValueError(
                f"Unknown label type: {self.argument_name} must hold one number or string per row"
            )
        if self.kind == "missing" and view.n_rows:
            self.kind, self._dtype = kind, _infer_label_dtype(column, view)
        elif kind != "missing" and view.n_rows:
            self._validate_kinds([kind])
        return create_column_batch(view, self._category_table).get_codes(0)

    def _read_columns(self, table: Any) -> np.ndarray:
        return self._read_codes(get_column(table, self.column_names[0]))

    def finalize(
        self, n_rows: int, first_row: int, selection: np.ndarray | None, communicator: Communicator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the selected rows' int32 codes, and the sorted distinct labels over all workers."""
        codes, self._values = self._values, np.empty(0)
        if self._lists_columns and len(codes) != n_rows:
            raise ValueError(f"{self.argument_name} names {len(codes)} columns; combine them into one")
        self.validate_length(len(codes), n_rows)
        self.validate_rows(codes < 0, first_row, "have no missing values", None)
        types = [pair for pair in communicator.allgather((self.kind, self._dtype)) if pair[0] != "missing"]
        self.kind = types[0][0] if types else "number"
        self._validate_kinds(kind for kind, _ in types)
        category_type = CATEGORY_TYPE_BY_KIND.get(self.kind, pa.int64())
        categories, code_map = sort_categories(self._category_table, category_type, communicator)
        labels = categories_to_numpy(categories)
        codes = gather_by_code(code_map.view(np.uint32), codes.view(np.uint32)).view(np.int32)
        if labels.dtype.kind == "f" and np.isinf(labels).any():
            self.validate_rows(np.isinf(labels)[codes], first_row, "be finite", labels[codes])
        if selection is not None:
            codes, is_used = remove_unused_codes(codes[selection], len(labels), communicator)
            labels = labels[is_used]
        self._dtype = np.result_type(*(dtype for _, dtype in types)) if types else labels.dtype
        return codes, labels

    def _validate_kinds(self, kinds: Iterable[str]) -> None:
        if any((kind in TEXT_KINDS) != (self.kind in TEXT_KINDS) for kind in kinds):
            raise TypeError(f"{self.argument_name} holds text in some rows but not in others")

    def restore_dtype(self, labels: np.ndarray) -> np.ndarray:
        """Convert `labels` (text, seconds or numbers) to the type in which they were passed."""
        if self.kind in ("instant", "duration"):
            ticks = np.array([round(Decimal(str(seconds)).scaleb(9)) for seconds in labels.tolist()], object)
            ticks, unit = (ticks, "ns") if (ticks % 1000).any() else (ticks // 1000, "us")
            labels = ticks.astype(np.int64).astype(f"{'M' if self.kind == 'instant' else 'm'}8[{unit}]")
        return labels if self._dtype.kind == "O" else labels.astype(self._dtype)


def remove_unused_codes(
    codes: np.ndarray, n_codes: int, communicator: Communicator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the codes renumbered without those that no worker uses, and a mask of the used codes."""
    is_used = communicator.allreduce_sum(np.bincount(codes, minlength=n_codes)) > 0
    return (np.cumsum(is_used, dtype=np.int32) - 1)[codes], is_used


def _is_table(values: Any) -> bool:
    return len(getattr(values, "shape", ())) == 2


def _as_column_or_table(values: Any, argument_name: str) -> Any:
    if is_sparse(values):
        raise ValueError(f"{argument_name} must be dense; call its toarray()")
    if has_arrow_interface(values):
        if hasattr(values, "__getitem__"):
            return values
        return pa.array(values) if hasattr(values, "__arrow_c_array__") else pa.chunked_array(values)
    array = as_array(values)
    if array.ndim == 0:
        raise ValueError(
            f"{argument_name} must have one value per row or be a column's name, as a string, "
            f"but is {values!r:.60}"
        )
    if array.ndim > 2:
        raise ValueError(f"{argument_name} must have one value per row, but has shape {array.shape}")
    return array


def _infer_label_dtype(column: Any, view: ColumnView) -> np.dtype:
    if view.field.kind in TEXT_KINDS:
        return column.dtype if isinstance(column, np.ndarray) else np.dtype(object)
    if view.extension or str(getattr(column, "dtype", "")).endswith("Int128"):  # NumPy has no equivalent
        return np.dtype(object)
    head = np.asarray(column[:1])
    if head.dtype == object:
        head = np.asarray(to_arrow(head, "labels"))
    return head.dtype
