"""Decodes the Arrow types that the kernels cannot read in place."""

import json
from typing import Any

import pyarrow as pa
lazy import pandas as pd
lazy import pyarrow.compute as pc


def decode_column(column: Any, extension: tuple[str, str] | None) -> Any:
    """Return an equivalent column of a readable type, or None. `extension` is that of its ColumnView."""
    try:
        array = pa.chunked_array([column] if hasattr(column, "__arrow_c_array__") else column)
    except pa.ArrowException:  # such as a Polars list of Int128
        return None
    if pa.types.is_run_end_encoded(array.type):
        return pc.run_end_decode(array)
    if pa.types.is_dictionary(array.type):
        is_pandas_type = getattr(array.type.value_type, "extension_name", "").startswith("pandas.")
        return _decode_pandas_categories(array) if is_pandas_type else None
    if isinstance(array.type, pa.BaseExtensionType):
        if array.type.extension_name == "pandas.interval":
            return array.to_pandas()
        array = pa.chunked_array([chunk.storage for chunk in array.chunks], array.type.storage_type)
    match extension:
        case "arrow.bool8", _:
            return pc.not_equal(array, 0)
        case "pandas.period", metadata:
            ordinals = array.fill_null(pd.NaT.value).to_numpy()
            return pd.PeriodIndex.from_ordinals(ordinals, freq=json.loads(metadata)["freq"])
    return None


def _decode_pandas_categories(array: pa.ChunkedArray) -> pa.ChunkedArray:
    """Label periods and intervals by their text, as the categories of a pandas column are."""
    chunks = [
        pa.array(map(str, chunk.dictionary.to_pandas()), pa.string()).take(chunk.indices)
        for chunk in array.chunks
    ]
    return pa.chunked_array(chunks, pa.string())
