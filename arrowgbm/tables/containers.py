"""Zero-copy column views of in-memory tables: NumPy, Arrow, Polars, pandas, SciPy and records."""

import sys
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from arrowgbm._kernels.columnar.column_view import (
    ColumnView,
    FieldInfo,
    view_arrow_column,
    view_arrow_table,
    view_numpy_array,
    view_sparse_matrix,
)
from arrowgbm._kernels.columnar.record_view import view_record
from arrowgbm.tables.array_conversion import convert_pandas_column, to_arrow
from arrowgbm.tables.extensions import decode_column

MAX_ROWS = 2**31 - 1
MAX_EXACT_INTEGER = 2.0**53
_ARROW_TABLES = (pa.RecordBatch, pa.Table)
_EXTENSION_KEY = b"ARROW:extension:name"
_MAX_FRAME_EXPORT_ROWS = 4096
_POLARS_SCALAR_KINDS = {
    **{f"{sign}Int{bits}": "number" for sign in ("", "U") for bits in (8, 16, 32, 64)},
    **dict.fromkeys(["Float32", "Float64", "Boolean"], "number"),
    **dict.fromkeys(["String", "Categorical", "Enum"], "string"),
}


def is_instance(value: Any, module: str, name: str) -> bool:
    """Return `isinstance(value, module.name)` without importing `module`."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def has_arrow_interface(value: Any) -> bool:
    return hasattr(type(value), "__arrow_c_stream__") or hasattr(type(value), "__arrow_c_array__")


def is_sparse(value: Any) -> bool:
    return is_instance(value, "scipy.sparse", "sparray") or is_instance(value, "scipy.sparse", "spmatrix")


def view_table(X: Any, required_columns: frozenset[str] | None = None) -> list[ColumnView]:
    """Return views of an in-memory table's columns, named None if the table has no column names.

    Columns outside `required_columns` may be omitted.
    """
    if type(X) is np.ndarray:
        return _view_array(X)
    if isinstance(X, _ARROW_TABLES):
        views = view_arrow_table(X)
        for index, view in enumerate(views):
            if view.field.kind is None:
                views[index] = _decode_view(view, X.column(index))
        return views
    if is_instance(X, "polars", "DataFrame"):
        return _view_polars_frame(X, required_columns)
    if is_instance(X, "pandas", "DataFrame"):
        return _view_pandas_frame(X, required_columns)
    if is_sparse(X):
        return [_view_sparse(X)]
    if isinstance(X, Mapping):
        return [view_column(values, str(name)) for name, values in X.items()]
    if records := _extract_records(X):
        names = dict.fromkeys(name for record in records for name in record)
        return view_table({name: [record.get(name) for record in records] for name in names})
    # Converting an unsupported table to an array would drop its column names.
    if hasattr(X, "columns") or (is_instance(X, "polars", "Series") and hasattr(X.dtype, "fields")):
        type_name = f"{type(X).__module__.partition('.')[0]} {type(X).__name__}"
        hint = "use arrowgbm.dask" if type_name.startswith("dask") else "pass a Polars, Arrow or pandas table"
        raise TypeError(f"X is a {type_name}, which cannot be read directly; {hint}")
    if (array := as_array(X)).ndim == 0:
        raise ValueError(f"X must be a table or a 2D array, not {type(X).__name__}")
    return _view_array(array)


def _extract_records(X: Any) -> Sequence[Mapping[Any, Any]]:
    """Return X's rows as mappings if X is a list of records, otherwise an empty sequence."""
    first_row = X[0] if isinstance(X, list | tuple) and X else None
    if hasattr(first_row, "_asdict"):
        return [row._asdict() for row in X]
    if is_instance(first_row, "pandas", "Series") and X[0].index.inferred_type == "string":
        return [row.to_dict() for row in X]
    if not isinstance(first_row, Mapping):
        return ()
    if others := [index for index, row in enumerate(X) if not isinstance(row, Mapping)]:
        raise TypeError(f"X is a list of dicts, but row {others[0]} is a {type(X[others[0]]).__name__}")
    return X


def get_column(X: Any, name: str) -> Any:
    """Return the column `name` of an in-memory table, in the table's native column type."""
    if isinstance(X, list | tuple):
        return [record.get(name) for record in _extract_records(X)]
    if isinstance(X, Mapping) or is_instance(X, "pandas", "DataFrame"):
        return X[next(label for label in X if str(label) == name)]
    return X[name]


def describe_column_type(X: Any, name: str) -> str:
    """Return the type of column `name`, for an error message."""
    if isinstance(X, _ARROW_TABLES) and (
        extension := (X.schema.field(name).metadata or {}).get(_EXTENSION_KEY)
    ):
        return f"extension<{extension.decode(errors='replace')}>"  # not registered with pyarrow
    column = get_column(X, name)
    attribute = "type" if isinstance(column, pa.Array | pa.ChunkedArray) else "dtype"
    return str(getattr(column, attribute, "nested objects"))


def as_array(values: Any) -> np.ndarray:
    """Convert as `np.asarray` does, but keep a list's numbers exact, and a masked value missing."""
    if isinstance(values, np.ma.MaskedArray):
        return _fill_masked(values)
    if not isinstance(values, list | tuple):
        return np.asarray(values)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"all rows of a list must have the same length: {error}") from None
    if array.dtype.kind in "US":
        return np.asarray(values, object)
    if array.dtype.kind == "f" and (is_large := np.abs(array) >= MAX_EXACT_INTEGER).any():
        objects = np.asarray(values, object)
        return objects if any(isinstance(value, int | np.integer) for value in objects[is_large]) else array
    return array


def _fill_masked(values: np.ma.MaskedArray) -> np.ndarray:
    if values.dtype.names:
        return values  # each field is filled when it is read
    if not values.mask.any():
        return values.data
    if values.dtype.kind in "biuf":
        return np.where(values.mask, np.nan, values.data)
    if values.dtype.kind in "mM":
        return values.filled(np.array("NaT", values.dtype))
    return np.array(values.tolist(), object)


def view_value(value: Any, name: str, is_text: bool) -> ColumnView:
    """Return a one-row view of a record's value. `is_text` means that the model's categories are text."""
    if isinstance(value, list | tuple | np.ndarray) or is_instance(value, "polars", "Series"):
        try:
            return view_column(np.array([value], float), name)
        except (TypeError, ValueError) as error:
            raise TypeError(f"column {name!r} holds a list, so its items must be numbers: {error}") from None
    if is_text and is_instance(value, "pandas", "Period"):
        value = str(value)
    return view_column(np.array([value], None if isinstance(value, np.generic) else object), name)


def view_column(values: Any, name: str | None) -> ColumnView:
    """Return a view of one column of any supported container."""
    if is_instance(values, "polars", "Series"):
        return _view_polars_series(values, name)
    if is_instance(values, "pandas", "Series") or is_instance(values, "pandas", "Index"):
        values = convert_pandas_column(values)
    if has_arrow_interface(values):
        return _decode_view(view_arrow_column(values, name), values)
    values = as_array(values)
    _validate_not_complex(values)
    if values.dtype.kind in "biuf" and values.ndim in (1, 2):
        return view_numpy_array(values, name)
    if values.ndim != 1:
        raise ValueError(f"column {name!r} must have one value per row, but has shape {values.shape}")
    return view_arrow_column(to_arrow(values, "a column" if name is None else f"column {name!r}"), name)


def _decode_view(view: ColumnView, column: Any) -> ColumnView:
    """Return `view`, or a view of the decoded `column` if the kernels cannot read it in place."""
    if view.field.kind is not None or (decoded := decode_column(column, view.extension)) is None:
        return view
    return view_column(decoded, view.field.name)


def _validate_not_complex(array: Any) -> None:
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported: pass the real and imaginary parts as two columns")


def _validate_matrix(X: Any) -> None:
    _validate_not_complex(X)
    if X.ndim != 2:
        raise ValueError(
            f"X must be a table or a 2D array, but this has {X.ndim} dimension(s). Reshape your data with "
            "X.reshape(-1, 1) if it is one feature, or X.reshape(1, -1) if it is one row."
        )
    if X.shape[1] == 0:
        raise ValueError(f"X has 0 feature(s) (shape={X.shape}) while a minimum of 1 is required.")


def _view_array(X: np.ndarray) -> list[ColumnView]:
    if X.dtype.names and X.ndim == 1:
        return [view_column(X[name], name) for name in X.dtype.names]
    _validate_matrix(X)
    if X.dtype.kind in "biuf":
        return [view_numpy_array(X, None)]
    return [view_arrow_column(to_arrow(column, f"column {index}"), None) for index, column in enumerate(X.T)]


def _view_sparse(X: Any) -> ColumnView:
    _validate_matrix(X)
    if X.shape[0] > MAX_ROWS:
        raise ValueError(f"X has {X.shape[0]:,} rows, but the limit is {MAX_ROWS:,}")
    csc = X.tocsc()
    if not csc.has_canonical_format:
        csc = csc.copy()
        csc.sum_duplicates()
    row_indices = np.ascontiguousarray(csc.indices, np.int32)
    return view_sparse_matrix(csc.data, row_indices, np.ascontiguousarray(csc.indptr, np.int64), X.shape[0])


def _view_polars_frame(X: Any, required_columns: frozenset[str] | None) -> list[ColumnView]:
    n_rows = X.height
    if n_rows == 1 and (fields := _get_scalar_fields(tuple(X.columns), tuple(map(type, X.dtypes)))):
        # For one row, `DataFrame.row` is ten times faster than an Arrow export.
        return view_record(dict(zip(fields, X.row(0), strict=True)), fields, _view_uint64_scalar)
    # A whole-frame export is much faster per column, but it rechunks: that copies, and uses Polars'
    # thread pool, which does not survive a fork.
    if n_rows <= _MAX_FRAME_EXPORT_ROWS and max(X.n_chunks("all"), default=1) == 1:
        views = view_arrow_table(X.clone())
        if all(view.field.kind not in ("binary", None) for view in views):  # Object columns export as binary
            return views
    names = X.columns
    if required_columns and required_columns.issubset(names):
        names = [name for name in names if name in required_columns]
    return [_view_polars_series(X.get_column(name), name) for name in names]


@lru_cache(maxsize=16)
def _get_scalar_fields(names: tuple[str, ...], dtypes: tuple[type, ...]) -> dict[str, Any] | None:
    """Return the `fields` of `view_record`, or None unless Python scalars represent all `dtypes` exactly."""
    kinds = [_POLARS_SCALAR_KINDS.get(dtype.__name__) for dtype in dtypes]
    if None in kinds:
        return None
    return {name: (FieldInfo(name, kind, None, False),) * 3 for name, kind in zip(names, kinds, strict=True)}


def _view_uint64_scalar(value: int, name: str) -> ColumnView:
    return view_numpy_array(np.array([value], np.uint64), name)


def _view_polars_series(series: Any, name: str | None) -> ColumnView:
    view = view_arrow_column(series, name)
    if view.field.kind in ("binary", None) and series.dtype.is_object():  # Polars exports their addresses
        return view_column(np.fromiter(series, object, len(series)), name)
    return _decode_view(view, series)


def _view_pandas_frame(X: Any, required_columns: frozenset[str] | None) -> list[ColumnView]:
    labels = X.columns.tolist()
    if labels == list(range(len(labels))):
        return [view_column(column, None) for _, column in X.items()]
    if required_columns and required_columns.issubset(map(str, labels)):
        return [view_column(column, str(name)) for name, column in X.items() if str(name) in required_columns]
    return [view_column(column, str(label)) for label, column in X.items()]


def pandas_to_arrow(frame: Any) -> pa.Table:
    """Convert a pandas DataFrame to an equivalent Arrow table without copying its numeric columns."""
    columns = []
    for label, column in frame.items():
        values = convert_pandas_column(column)
        columns.append(to_arrow(values, f"column {label!r}") if isinstance(values, np.ndarray) else values)
    return pa.table(columns, [str(label) for label in frame.columns])
