"""Conversion between arrays of categories and the hash tables that map categories to codes."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc

from arrowgbm._kernels.columnar.batch import create_column_batch
from arrowgbm._kernels.columnar.category_table import CategoryTable
from arrowgbm._kernels.columnar.column_view import view_arrow_column
from arrowgbm.runtime.communicator import LOCAL_COMMUNICATOR, Communicator
from arrowgbm.tables.schema import TEXT_CATEGORY_TYPES

CATEGORY_TYPE_BY_KIND = {"string": pa.large_string(), "binary": pa.large_binary()}


def _insert_categories(categories: pa.Array, table: CategoryTable) -> np.ndarray:
    """Insert `categories` into `table` and return their codes."""
    return create_column_batch(view_arrow_column(categories, None), table).get_codes(0)


def build_category_table(categories: pa.Array) -> CategoryTable:
    """Return a frozen table that maps each of `categories` to its index."""
    table = create_category_table(categories)
    if len(table) != len(categories):
        raise ValueError("categories must be distinct and non-null")
    if categories.type != pa.float64():
        table.freeze()
        return table
    aliases, alias_codes = find_float32_aliases(categories)
    _insert_categories(_wrap_numpy(aliases), table)
    table.freeze(alias_codes, has_float32_values(categories))
    return table


def create_category_table(categories: pa.Array) -> CategoryTable:
    """Return a table that maps each of `categories` to its index, and gives further values new codes."""
    table = CategoryTable()
    _insert_categories(categories, table)
    return table


def find_categories(values: pa.Array, categories: pa.Array) -> np.ndarray:
    """Return the index of each value in `categories`, or UNSEEN_CODE."""
    return _insert_categories(values, build_category_table(categories))


def take_categories(categories: pa.Array, indices: np.ndarray) -> pa.Array:
    is_identity = len(indices) == len(categories) and (indices[:-1] < indices[1:]).all()
    return categories if is_identity else categories.take(_wrap_numpy(indices))


@np.errstate(over="ignore")
def find_float32_aliases(categories: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the fractional Float32 roundings that identify exactly one float64 category, and its code."""
    values = np.from_dlpack(categories)
    rounded, codes, counts = np.unique(values.astype(np.float32), return_index=True, return_counts=True)
    is_alias = (counts == 1) & (rounded != values[codes]) & (rounded != np.rint(rounded))
    return rounded[is_alias].astype(np.float64), codes[is_alias]


@np.errstate(over="ignore")
def has_float32_values(categories: pa.Array) -> bool:
    values = np.from_dlpack(categories)
    return bool((values.astype(np.float32) == values).all())


def sort_categories(
    table: CategoryTable, category_type: pa.DataType, communicator: Communicator
) -> tuple[pa.Array, np.ndarray]:
    """Return the sorted union of all workers' categories, and the index there of each code in `table`.

    Strings are sorted by their bytes.
    """
    local_categories = extract_categories(table, category_type)
    gathered = communicator.allgather(local_categories)
    if len(gathered) > 1:
        table = CategoryTable()
        codes = [_insert_categories(part, table) for part in gathered]
        categories, code_mapping = sort_categories(table, category_type, LOCAL_COMMUNICATOR)
        return categories, code_mapping[codes[communicator.rank]]
    if local_categories.type in TEXT_CATEGORY_TYPES:
        order = _argsort_strings(local_categories, table.compute_sort_keys())
        categories = local_categories.take(_wrap_numpy(order))
    elif pa.types.is_decimal(local_categories.type):
        order = np.from_dlpack(pc.sort_indices(local_categories))
        categories = local_categories.take(_wrap_numpy(order))
    else:
        order = np.from_dlpack(local_categories).argsort()
        categories = _wrap_numpy(np.from_dlpack(local_categories)[order])
    code_mapping = np.empty(len(local_categories), np.int32)
    code_mapping[order] = np.arange(len(local_categories))
    return categories, code_mapping


def _argsort_strings(categories: pa.Array, keys: np.ndarray) -> np.ndarray:
    """Argsort by the integer `keys`, which is ten times faster, and compare strings only to break ties."""
    order = keys.argsort()
    keys, is_tied = keys[order], np.zeros(len(keys), bool)
    is_tied[1:] = keys[1:] == keys[:-1]
    is_tied[:-1] |= is_tied[1:]
    if is_tied.any():
        tie_order: np.ndarray = np.from_dlpack(pc.sort_indices(categories.take(_wrap_numpy(order[is_tied]))))
        order[is_tied] = order[is_tied][tie_order]
    return order


def categories_to_numpy(categories: pa.Array) -> np.ndarray:
    if categories.type in TEXT_CATEGORY_TYPES or pa.types.is_decimal(categories.type):
        return np.array(categories.to_pylist(), object)
    return np.from_dlpack(categories)


def extract_categories(table: CategoryTable, category_type: pa.DataType) -> pa.Array:
    """Return the categories in code order. Numbers are int64, float64 or, if needed, decimal256."""
    if category_type in TEXT_CATEGORY_TYPES:
        return pa.Array.from_buffers(
            category_type, len(table), [None, *map(pa.py_buffer, table.get_text_buffers())]
        )
    if (numbers := table.get_numbers()).dtype != object:
        return _wrap_numpy(numbers)
    decimals = [Decimal(str(number)) for number in numbers]
    scale = max(0, *(-int(number.as_tuple().exponent) for number in decimals))
    return pa.array(decimals, pa.decimal256(76, scale))


def _wrap_numpy(numbers: np.ndarray) -> pa.Array:
    """Wrap `numbers` without `pa.array`, whose import of pandas takes longer than a small fit."""
    return pa.Array.from_buffers(
        pa.from_numpy_dtype(numbers.dtype), len(numbers), [None, pa.py_buffer(numbers)]
    )
