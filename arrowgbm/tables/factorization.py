"""Factorization of query ids and times of any type into consecutive integers."""

from typing import Any

import numpy as np
import polars as pl

from arrowgbm.runtime.fork import check_polars_usable
from arrowgbm.tables.text_times import validate_chronological_order


def factorize_values(values: Any, argument_name: str, chronological: bool = False) -> np.ndarray:
    """Return each row's index among the sorted distinct values."""
    # NumPy input, which a fit may pass, avoids Polars: its thread pool does not survive a fork.
    if isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "biufMm":
        if (is_missing := values != values).any():
            raise ValueError(f"{argument_name} is missing at row {is_missing.argmax()}")
        return np.unique(values, return_inverse=True)[1]
    check_polars_usable(f"{argument_name} of type {type(values).__name__}")
    if isinstance(values, np.ndarray) and values.dtype == object:
        values = values.tolist()
    try:
        series = pl.Series(values=values)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{argument_name} must hold one value per row, all of one type: {error}") from error
    if series.dtype == pl.Object:  # such as UUIDs, which only Python can order
        return factorize_values(_rank_objects(series.to_list()), argument_name)
    if isinstance(series.dtype, pl.Array | pl.List):
        raise ValueError(f"{argument_name} must hold one value per row, but each row holds a list")
    is_null = (series.fill_nan(None) if series.dtype.is_float() else series).is_null()
    if is_null.any():
        raise ValueError(f"{argument_name} is missing at row {is_null.arg_max()}")
    if chronological and series.dtype in (pl.String, pl.Categorical, pl.Binary):
        validate_chronological_order(series.unique(maintain_order=True), argument_name)
    return series.rank("dense").to_numpy().astype(np.int64) - 1


def _rank_objects(values: list[Any]) -> np.ndarray:
    rank_by_value = {value: rank for rank, value in enumerate(sorted({*values} - {None}))}
    return np.array([rank_by_value.get(value, np.nan) for value in values])
