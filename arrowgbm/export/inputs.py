"""Expressions that read a model's raw columns as `TableReader` does."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from arrowgbm._kernels.columnar.batch import create_column_batch
from arrowgbm._kernels.columnar.category_table import NULL_CODE, TABLE_OFFSET, UNSEEN_CODE
from arrowgbm._kernels.columnar.column_view import view_arrow_column
from arrowgbm.features.expression import ExportError, Expression, ExpressionBuilder
from arrowgbm.tables.categories import find_float32_aliases, has_float32_values
from arrowgbm.tables.containers import MAX_EXACT_INTEGER
from arrowgbm.tables.parsing import COMPACT_DATE_FORMAT
from arrowgbm.tables.reader import TableReader
from arrowgbm.tables.schema import Column

_MAX_FLOAT32_FRACTION = 2.0**23


class Input(NamedTuple):
    """A column of the scored table. An "input" expression of either temporal kind is in microseconds."""

    name: str
    kind: Literal["number", "integer", "text", "microseconds", "days"] = "number"
    width: int | None = None
    offset: int = 0  # subtracted from an integer before it is rounded to float64
    element: int = 0


def _has_wide_categories(column: Column) -> bool:
    """Return whether the categories are numbers that float64 could merge, so that they are read as text."""
    if column.categories is None or column.categories.type != pa.int64():
        return column.categories is not None and pa.types.is_decimal(column.categories.type)
    return bool((np.abs(np.from_dlpack(column.categories).astype(float)) >= MAX_EXACT_INTEGER).any())


class InputBuilder(ExpressionBuilder):
    """`can_fold_text` says whether the back end has "fold_text". `typed_columns` is that of `to_sql`."""

    def __init__(self, reader: TableReader, can_fold_text: bool, typed_columns: bool) -> None:
        super().__init__(reader.schema)
        self._category_tables = reader.category_tables
        self._can_fold_text, self._typed_columns = can_fold_text, typed_columns
        self._codes: dict[int, Expression] = {}

    def describe_input(self, column: Column) -> Input:
        if self._is_compact_date(column):
            return Input(column.name)
        if column.kind in ("instant", "time", "duration"):
            return Input(column.name, "days" if column.is_date else "microseconds")
        if column.offset:
            return Input(column.name, "integer", offset=column.offset)
        is_text = column.storage_kind == "string" or _has_wide_categories(column)
        return Input(column.name, "text" if is_text else "number", column.width)

    def _is_compact_date(self, column: Column) -> bool:
        return column.text_format == COMPACT_DATE_FORMAT and not self._typed_columns

    def read_input(self, source: Input) -> Expression:
        value = self.apply("input", attribute=source)
        return self.apply("nan_to_missing", value) if source.kind == "number" else value

    def read_number(self, source: int) -> Expression:
        column = self.schema.get_column(source)
        if column.kind == "missing":
            return self.convert_operand(np.nan)
        if self._is_compact_date(column):
            return self._convert_compact_date(self.read_input(self.describe_input(column)))
        if column.text_format and not self._typed_columns:
            raise ExportError(
                f"column {column.name!r} held text that the model parses, which an export cannot do; convert "
                "it before fitting, or pass typed_columns=True and score numbers or timestamps in its place"
            )
        element = source - self.schema.column_indices.index(self.schema.column_indices[source])
        value = self.read_input(self.describe_input(column)._replace(element=element))
        if column.kind == "number":
            return value
        # Whole seconds and their fraction are rounded separately, as in the kernel.
        whole = self.where(value < 0, 0 - (0 - value) // 10**6, value // 10**6)
        return whole + (value - whole * 10**6) / 10**6

    def _convert_compact_date(self, value: Expression) -> Expression:
        """Return the seconds of the number yyyymmdd, or missing if its month or day is out of range."""

        def count_days(months: Expression) -> Expression:
            """Return the days from 1970 to the month that starts `months` after 1 March of year 0."""
            year = months // 12
            return year * 365 + year // 4 - year // 100 + year // 400 + (months % 12 * 153 + 2) // 5 - 719_468

        month, day = value // 100 % 100, value % 100
        months = value // 10_000 * 12 + month - 3
        days = count_days(months) + day - 1
        seconds = days * 86_400
        for is_invalid in (month < 1, 12 - month < 0, day < 1, count_days(months + 1) <= days):
            seconds = self.where(is_invalid, np.nan, seconds)
        return seconds

    def read_text(self, source: int) -> Expression:
        return self.read_input(Input(self.schema.names[source], "text"))

    def read_code(self, source: int) -> Expression:
        if source not in self._codes:
            self._codes[source] = self._create_code(source)
        return self._codes[source]

    def _create_code(self, source: int) -> Expression:
        column = self.schema.get_column(source)
        assert column.categories is not None
        value, categories = self.read_input(self.describe_input(column)), column.categories
        if categories.type == pa.large_string():
            return self._find_text(value, categories.to_pylist(), source)
        if categories.type == pa.large_binary() or getattr(categories.type, "scale", 0):
            raise ExportError(
                f"column {column.name!r} has categories of type {categories.type}, which cannot be exported; "
                "cast it to String before fitting"
            )
        if _has_wide_categories(column):
            keys = [*map(int, categories.to_pylist())]
            # The categories of a UInt64 column wrap around to negative integers.
            codes = np.flatnonzero([key < 0 and categories.type == pa.int64() for key in keys])
            texts = np.array([*map(str, keys), *(str(keys[code] + 2**64) for code in codes)], object)
            return self._find_with_aliases(value, texts, codes)
        numbers = np.from_dlpack(categories).astype(float)
        if categories.type == pa.int64():
            return self.find(value, numbers)
        if has_float32_values(categories):
            fraction = self.where(abs(value) <= _MAX_FLOAT32_FRACTION, value, 0)
            rounded = self.apply("round_to_float32", fraction)
            return self.find(self.where(rounded // 1 < rounded, rounded, value), numbers)
        aliases, codes = find_float32_aliases(categories)
        return self._find_with_aliases(value, np.append(numbers, aliases), codes)

    def _find_text(self, value: Expression, categories: list[str], source: int) -> Expression:
        """Match other cases and padding too, or their common forms if the back end cannot fold text."""
        forms: list[Callable[[str], str]] = [str.lower]
        if not self._can_fold_text:
            forms += [str.strip, str.upper, str.title, str.capitalize]
        variants = sorted({form(text.strip()) for text in categories for form in forms})
        # Padding that no category has makes the table answer by its folded keys, if it has any.
        view = view_arrow_column(pa.array([f"\t \n{text}" for text in variants], pa.large_string()), None)
        codes = create_column_batch(view, self._category_tables[source]).get_codes(0)
        aliases = {text: code for text, code in zip(variants, codes.tolist(), strict=True) if code >= 0}
        if not (aliases and self._can_fold_text):
            aliases = {text: aliases[text] for text in sorted(aliases.keys() - categories)}
            keys = np.array([*categories, *aliases], object)
            return self._find_with_aliases(value, keys, np.array([*aliases.values()]))
        exact = self.find(value, np.array(categories, object))
        folded = self.find(self.apply("fold_text", value), np.array([*aliases], object))
        folded_codes = np.array([UNSEEN_CODE, NULL_CODE, *aliases.values()], float) + TABLE_OFFSET
        return self.where(exact.equals(UNSEEN_CODE + TABLE_OFFSET), self.take(folded_codes, folded), exact)

    def _find_with_aliases(self, value: Expression, keys: np.ndarray, alias_codes: np.ndarray) -> Expression:
        """The last keys are other forms of the categories with `alias_codes`."""
        if not len(alias_codes):
            return self.find(value, keys)
        own_codes = np.arange(len(keys) - len(alias_codes) + TABLE_OFFSET, dtype=float)
        return self.take(np.append(own_codes, alias_codes + TABLE_OFFSET), self.find(value, keys))
