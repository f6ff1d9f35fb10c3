"""Converts a column that the kernels cannot read in place to the type that the model expects.

Each conversion is computed once per distinct value.
"""

import datetime as dt
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc

from arrowgbm._kernels.columnar.batch import create_column_batch
from arrowgbm._kernels.columnar.category_table import CategoryTable
from arrowgbm._kernels.columnar.column_view import ColumnView, view_arrow_column, view_numpy_array
from arrowgbm.runtime.progress import warn_user
from arrowgbm.tables.categories import CATEGORY_TYPE_BY_KIND, extract_categories
from arrowgbm.tables.parsing import (
    DATE_FORMATS,
    ISO_FORMAT,
    NUMBER_FORMATS,
    TIME_FORMAT,
    get_parsed_kind,
    has_layout,
    is_compact_date_format,
    match_pattern,
    parse_strings,
    read_array,
    split_unit,
)
from arrowgbm.tables.schema import Column

KIND_DESCRIPTIONS = {
    "number": "numbers",
    "instant": "dates or timestamps",
    "time": "times of day",
    "duration": "durations",
    "string": "text",
    "binary": "text",
}
_NUMBER_BY_BOOLEAN = dict.fromkeys(["false", "no", "n"], "0") | dict.fromkeys(["true", "yes", "y"], "1")
_DECIMAL_POINT_EVIDENCE = r"-?\d+|[-(]?[$£].*"  # 567 or $1,234: the comma separates thousands


def describe_format(text_format: str) -> str:
    text_format, unit = split_unit(text_format)
    if unit:
        return f"{describe_format(text_format)} in {unit!r}"
    return {
        "number": "numbers",
        "decimal_comma": "numbers with a decimal comma",
        TIME_FORMAT: "times of day",
    }.get(text_format, f"dates in the format {text_format!r}")


class ConversionError(TypeError):
    reason = ""  # the value that cannot be converted, and why


def create_kind_error(column: Column, kind: str, table_name: str, reason: str = "") -> TypeError:
    expected = KIND_DESCRIPTIONS[column.storage_kind]
    error = ConversionError(
        f"column {column.name!r} of {table_name} holds {KIND_DESCRIPTIONS[kind]}, but held {expected} in "
        f"training{reason and f', and {reason}'}; convert it to match"
    )
    error.reason = reason
    return error


@dataclass
class ColumnConverter:
    """Converts values of the `FieldInfo.kind` `kind` for `column`.

    With `warns`, strings that do not have the column's format raise a warning.
    """

    column: Column
    kind: str | None
    table_name: str
    warns: bool

    @cached_property
    def convert_values(self) -> Callable[[pa.Array], np.ndarray | pa.Array] | None:
        """The function of the distinct values, or None if no conversion is needed or possible."""
        column, kind = self.column, self.kind
        if column.width:
            return None
        if column.storage_kind == "string":
            is_string = column.categories is not None and column.categories.type == pa.large_string()
            return self._format_values if is_string and kind in ("number", "instant") else None
        if kind == "string" and column.text_format:
            return self._parse_stored_format
        if kind == "string" and column.storage_kind in ("number", "instant", "time"):
            return self._parse_losslessly
        if kind == "number" and column.offset:
            return self._subtract_offset
        if kind == "number" and column.text_format and is_compact_date_format(column.text_format):
            return self._parse_compact_dates
        return None

    def convert(self, view: ColumnView, element: int) -> ColumnView:
        assert self.convert_values is not None
        table = CategoryTable()
        codes = create_column_batch(view, table, element).get_codes(0)
        if not len(table):
            return view_arrow_column(pa.nulls(len(codes)), None)
        values = self.convert_values(
            extract_categories(table, CATEGORY_TYPE_BY_KIND.get(self.kind or "", pa.int64()))
        )
        if isinstance(values, np.ndarray):
            return view_numpy_array(np.append(values, np.nan)[codes], None)  # a null's code is -1
        return view_arrow_column(pa.DictionaryArray.from_arrays(codes, values, mask=codes < 0), None)

    def _create_error(self, reason: str = "") -> TypeError:
        return create_kind_error(self.column, self.kind or "", self.table_name, reason)

    def _parse_stored_format(self, strings: pa.Array) -> np.ndarray | pa.Array:
        assert self.column.text_format is not None
        values, is_invalid = parse_strings(strings, self.column.text_format)
        if self.warns and is_invalid.any():
            if np.isnan(values).all():
                with suppress(TypeError):  # the whole column may have another format
                    return self._parse_losslessly(strings)
            warn_user(
                f"column {self.column.name!r} of {self.table_name} held "
                f"{describe_format(self.column.text_format)} in training, but has "
                f"{strings[is_invalid.argmax()].as_py()!r:.60}. Such values are read as missing."
            )
        return values

    def _parse_compact_dates(self, numbers: pa.Array) -> np.ndarray | pa.Array:
        n_digits = len(dt.datetime(2000, 1, 1).strftime(self.column.text_format or ""))
        return self._parse_stored_format(pc.utf8_lpad(numbers.cast(pa.string()), n_digits, "0"))

    def _parse_losslessly(self, strings: pa.Array) -> np.ndarray | pa.Array:
        """Parse strings of no known format. Every string must have exactly one reading."""
        if self.column.storage_kind != "number":
            return self._parse_unambiguously(
                strings, DATE_FORMATS if self.column.kind == "instant" else (TIME_FORMAT,)
            )
        if self.column.categories is not None or self.column.offset:
            with suppress(pa.ArrowInvalid):  # float64 would round large integers
                is_null = np.isnan(self._parse_unambiguously(strings, ("number",)))
                integers = pc.if_else(is_null, None, pc.utf8_trim_whitespace(strings)).cast(pa.int64())
                return self._subtract_offset(integers) if self.column.offset else integers
        if (is_percentage := match_pattern(strings, ".*%.*")).any():
            raise self._create_error(f"{strings[is_percentage.argmax()].as_py()!r:.60} is ambiguous")
        if match_pattern(strings, f"(?i:{'|'.join(_NUMBER_BY_BOOLEAN)})").any():
            numbers = [_NUMBER_BY_BOOLEAN.get(text.strip().lower(), text) for text in strings.to_pylist()]
            booleans, is_invalid = parse_strings(pa.array(numbers, strings.type), "number")
            if not is_invalid.any() and np.isin(booleans[~np.isnan(booleans)], (0, 1)).all():
                return booleans
        # 1.234 is read as Python reads it. 1,234 is ambiguous, unless another string settles it.
        formats: tuple[str, ...] = NUMBER_FORMATS
        has_comma, implies_point = (
            match_pattern(strings, pattern).any() for pattern in (".*,.*", _DECIMAL_POINT_EVIDENCE)
        )
        if not has_comma or (implies_point and not parse_strings(strings, "number")[1].any()):
            formats = ("number",)
        return self._parse_unambiguously(strings, formats) - float(self.column.offset)

    def _parse_unambiguously(self, strings: pa.Array, formats: tuple[str, ...]) -> np.ndarray:
        sample = strings[:16].to_pylist()
        formats = (
            tuple(item for item in formats if any(has_layout(value, item) for value in sample)) or formats
        )
        results = [parse_strings(strings, text_format) for text_format in formats]
        values, is_invalid = min(results, key=lambda result: result[1].sum())
        if is_invalid.any():
            raise self._create_error(f"{strings[is_invalid.argmax()].as_py()!r:.60} is not one of those")
        for other_values, is_invalid in results:
            if not is_invalid.any() and (differs := np.abs(other_values - values) > 0).any():
                raise self._create_error(f"{strings[differs.argmax()].as_py()!r:.60} is ambiguous")
        return values

    def _subtract_offset(self, numbers: pa.Array) -> np.ndarray:
        offset = self.column.offset
        if pa.types.is_floating(numbers.type):
            return read_array(numbers) - float(offset)
        # The offset is a float64 value, so both differences are exact near it.
        if numbers.type == pa.int64():
            low_bits = pc.bit_wise_and(numbers, 0xFFFF)
            return read_array(pc.subtract(numbers, low_bits)) - float(offset) + read_array(low_bits)
        return np.array([float(number - offset) for number in numbers.to_pylist()])

    def _format_values(self, values: pa.Array) -> pa.Array:
        """Return the known category that each number or instant equals, or else its plain spelling."""
        strings = []
        for value in values.to_pylist():
            key = Decimal(str(value))
            category, *others = self._categories_by_value.get(key) or [self._spell_value(key)]
            if others:
                raise self._create_error(f"{value} could be {category!r} or {others[0]!r}")
            strings.append(category)
        return pa.array(strings, pa.large_string())

    def _spell_value(self, value: Decimal) -> str:
        if self.kind == "instant":
            return str(np.datetime64(int(value), "s")).removesuffix("T00:00:00")
        return str(int(value)) if value.is_finite() and value == int(value) else str(value)

    @cached_property
    def _categories_by_value(self) -> dict[Decimal, list[str]]:
        assert self.column.categories is not None
        categories: list[str] = self.column.categories.to_pylist()
        keys: list[Any] = [
            _NUMBER_BY_BOOLEAN.get(category.strip().lower(), category) for category in categories
        ]
        if self.kind == "instant":
            keys = [*map(str, parse_strings(self.column.categories, ISO_FORMAT)[0].tolist())]
        result: dict[Decimal, list[str]] = {}
        for key, category in zip(keys, categories, strict=True):
            with suppress(InvalidOperation):
                if (value := Decimal(key)).is_finite():
                    result.setdefault(value, []).append(category)
        has_format = (
            self.column.text_format is not None and get_parsed_kind(self.column.text_format) == self.kind
        )
        if not has_format and 2 * sum(map(len, result.values())) <= len(categories):
            raise self._create_error()
        return result
