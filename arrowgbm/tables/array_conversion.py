"""Converts NumPy and pandas columns of strings, times and objects to Arrow arrays."""

import datetime as dt
import sys
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
lazy import pandas as pd


def to_arrow(values: np.ndarray, description: str) -> pa.Array | pa.ChunkedArray:
    """Convert a NumPy column of strings, times or objects to Arrow. `description` names it in errors."""
    if values.dtype.kind in "mM" and (unit := np.datetime_data(values.dtype)[0]) not in ("s", "ms", "us"):
        values = values.astype(f"{values.dtype.kind}8[{'ns' if unit.endswith('s') else 's'}]", copy=False)
    elif values.dtype == object and not (len(values) and isinstance(values[0], str)):
        values = _normalize_objects(values)
    elif values.dtype.kind == "T":
        values = values.astype(object)
    try:
        array = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError) as error:
        if not any(isinstance(value, str | bytes) for value in values):
            with suppress(TypeError, ValueError):
                return pa.array(values.astype(float))
        raise TypeError(
            f"{description} mixes types, or has unknown ones: each argument must be all strings, all numbers "
            f"or all times ({error})"
        ) from None
    if pa.types.is_timestamp(array.type) or pa.types.is_duration(array.type):
        if values.dtype == object and any(_has_nanoseconds(value) for value in values):
            return pa.array(pd.Series(values).infer_objects())  # Arrow infers microseconds for objects
    elif pa.types.is_list(array.type):
        widths = {len(row) for row in values if np.ndim(row)}
        if len(widths) == 1 and 0 not in widths:
            return array.cast(pa.list_(array.type.value_type, widths.pop()))
    return array


def _normalize_objects(values: np.ndarray) -> np.ndarray:
    """Replace the objects that Arrow would reject or truncate."""
    types = set(map(type, values))
    converters: dict[type, Callable[[Any], Any]] = {}
    if dt.date in types and any(issubclass(value_type, dt.datetime) for value_type in types):
        converters[dt.date] = lambda day: dt.datetime(day.year, day.month, day.day)
    if "pandas" in sys.modules:
        converters |= {pd.Period: pd.Period.to_timestamp, pd.Interval: str}
    if int in types and types <= {int, type(None)} and any(value and abs(value) >> 63 for value in values):
        converters[int] = Decimal
    if types.isdisjoint(converters):
        return values
    converted = (converters[type(value)](value) if type(value) in converters else value for value in values)
    return np.fromiter(converted, object, len(values))


def _has_nanoseconds(value: Any) -> bool:
    return getattr(value, "nanosecond", getattr(value, "nanoseconds", 0)) > 0


def convert_pandas_column(column: Any) -> Any:
    """Return a NumPy or Arrow array with the values that a model reads."""
    if isinstance(column.dtype, np.dtype | pd.SparseDtype):
        return np.asarray(column.values)
    values = pd.Categorical(column) if isinstance(column.dtype, pd.IntervalDtype) else column.array
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.to_timestamp()
    elif isinstance(values.dtype, pd.CategoricalDtype):
        categories = values.categories
        # Arrow has no type for intervals or for mixed-type categories.
        is_mixed = categories.inferred_type.startswith("mixed")
        if is_mixed or isinstance(categories, pd.IntervalIndex | pd.PeriodIndex):
            return pa.DictionaryArray.from_arrays(
                values.codes, pa.array(map(str, categories), pa.string()), mask=values.codes < 0
            )
    return pa.array(values, from_pandas=True)
