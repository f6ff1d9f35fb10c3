"""The input columns of a model: names, kinds and categories."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self, get_args

import numpy as np
import pyarrow as pa

from arrowgbm.tables.parsing import get_parsed_kind
from arrowgbm.tables.time_zones import TimeZone

# Temporal kinds are read as seconds: since 1970 in UTC ("instant": dates and timestamps), since midnight
# ("time"), or elapsed ("duration"). A "missing" column had the null type in training and is never read.
Kind = Literal["number", "instant", "time", "duration", "category", "missing"]
_KINDS = get_args(Kind)

TEXT_CATEGORY_TYPES = (pa.large_string(), pa.large_binary())
CATEGORY_TYPES = (*TEXT_CATEGORY_TYPES, pa.int64(), pa.float64())
MAX_FEATURES = 1 << 24
MAX_OUTPUTS = 65_535


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind = "number"
    width: int | None = None  # the length of an embedding
    categories: pa.Array | None = None  # distinct values; a value's code is its index
    is_text: bool = False  # a categorical column of free text, names or titles
    is_used: bool = True  # if False, no feature reads the column, and scoring does not require it
    time_zone: TimeZone | None = None  # of a timestamp column in training; None for UTC or no zone
    is_date: bool = False  # it held dates rather than timestamps, so its ONNX input is in days
    # How strings are parsed (see tables/parsing.py). A categorical column with it also has a numeric feature.
    text_format: str | None = None
    offset: int = 0  # subtracted on reading, so that float64 holds integers above 2**53 exactly

    @property
    def input_names(self) -> list[str]:
        if self.width is None:
            return [self.name]
        return [f"{self.name}[{element}]" for element in range(self.width)]

    @property
    def storage_kind(self) -> str:
        """The `FieldInfo.kind` of the values that the column held in training."""
        if self.categories is None:
            return self.kind
        return "string" if self.categories.type in TEXT_CATEGORY_TYPES else "number"

    def copy(self, **changes: Any) -> Self:
        """Like `dataclasses.replace`, but four times faster: a sparse matrix can have a million columns."""
        column = object.__new__(type(self))
        vars(column).update(vars(self), **changes)
        return column

    def is_valid(self) -> bool:
        if not isinstance(self.name, str) or self.kind not in _KINDS:
            return False
        if self.time_zone is not None and not self.time_zone.is_valid():
            return False
        if self.text_format is not None and self.kind not in (get_parsed_kind(self.text_format), "category"):
            return False
        if self.width is not None:
            return type(self.width) is int and self.width > 0 and self.kind == "number"
        categories = self.categories
        if categories is None:
            return True
        is_supported = categories.type in CATEGORY_TYPES or pa.types.is_decimal256(categories.type)
        return is_supported and categories.null_count == 0


@dataclass(frozen=True)
class Schema:
    """Each column is one *input*, except an embedding, which is one input per element.

    `names`, `kinds`, `categories`, `column_indices` and `input_columns` have one entry per input.
    """

    columns: tuple[Column, ...]
    named: bool = True
    labeled_inputs: tuple[int, ...] = ()  # those labeled by `categorical_feature_values`, in its order
    sparse_is_missing: bool = False  # as in XGBoost, an entry that a sparse matrix does not store is missing
    truncated_inputs: tuple[int, ...] = ()  # imported category codes, of which 2.7 is read as 2
    folds_case: bool = False  # an unseen string matches the one category that differs only in case or padding

    @classmethod
    def from_numeric_names(cls, names: Iterable[str] | int) -> Self:
        """Return a schema of numeric columns with these names, or of this many unnamed columns."""
        if isinstance(names, int):
            return cls(tuple(Column(f"f{index}") for index in range(names)), named=False)
        return cls(tuple(map(Column, names)))

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(name for column in self.columns for name in column.input_names)

    @cached_property
    def column_indices(self) -> tuple[int, ...]:
        widths = [column.width or 1 for column in self.columns]
        return tuple(np.repeat(np.arange(len(widths)), widths).tolist())

    @cached_property
    def input_columns(self) -> tuple[Column, ...]:
        return tuple(map(self.columns.__getitem__, self.column_indices))

    @cached_property
    def kinds(self) -> tuple[Kind, ...]:
        return tuple(column.kind for column in self.input_columns)

    @cached_property
    def categories(self) -> tuple[pa.Array | None, ...]:
        return tuple(column.categories for column in self.input_columns)

    @cached_property
    def used_columns(self) -> tuple[Column, ...]:
        return tuple(column for column in self.columns if column.is_used)

    def get_column(self, input_index: int) -> Column:
        return self.input_columns[input_index]

    def replace_columns(self, columns_by_input: Mapping[int, Column]) -> Self:
        """Return a copy with the columns of these inputs replaced, or this schema if there are none."""
        columns = list(self.columns)
        for index, column in columns_by_input.items():
            columns[self.column_indices[index]] = column
        return replace(self, columns=tuple(columns)) if columns_by_input else self

    def count_categories(self, input_index: int) -> int:
        return len(self.categories[input_index] or ())

    def get_projection(self, *extra_names: str) -> list[str] | None:
        """Return the column names that a scan must read, or None to read all, as positional matching does."""
        names = [*(column.name for column in self.used_columns), *extra_names]
        return list(dict.fromkeys(names)) if self.named and self.used_columns else None

    def find_inputs(self, key: Any, argument_name: str) -> list[int]:
        """Return the inputs that an index or a name refers to. An embedding's name selects its elements."""
        if isinstance(key, str):
            if key not in self._inputs_by_name:
                raise ValueError(f"{argument_name} names {key!r}, which is not a feature")
            return self._inputs_by_name[key]
        if not isinstance(key, int | np.integer) or isinstance(key, bool) or not 0 <= key < len(self.names):
            raise ValueError(
                f"{argument_name} has the index {key!r}, but there are {len(self.names)} features"
            )
        return [int(key)]

    def find_input(self, key: Any, argument_name: str) -> int:
        first, *others = self.find_inputs(key, argument_name)
        if others:
            raise ValueError(f"{argument_name} names the embedding {key!r}; expected a single feature")
        return first

    @cached_property
    def _inputs_by_name(self) -> dict[str, list[int]]:
        inputs: dict[str, list[int]] = {}
        for index, name in enumerate(self.names):
            for key in {name, self.get_column(index).name}:
                inputs.setdefault(key, []).append(index)
        return inputs

    @classmethod
    def from_json(cls, description: Mapping[str, Any], categories: Sequence[pa.Array]) -> Self:
        """Read a version 1 file's schema, given each categorical column's categories. Both are untrusted."""
        remaining = list(reversed(categories))
        try:
            columns = tuple(
                Column(name, kind, width, remaining.pop() if kind == "category" else None)
                for name, kind, width in description["columns"]
            )
            schema = cls(columns, description["named"], tuple(description["labelled"]))
        except (LookupError, TypeError, ValueError) as error:
            raise ValueError("the input schema is malformed") from error
        if remaining or not schema.is_valid():
            raise ValueError("the input schema is malformed")
        return schema

    def is_valid(self) -> bool:
        return (
            isinstance(self.named, bool)
            and all(column.is_valid() for column in self.columns)
            and len({column.name for column in self.columns}) == len(self.columns)
            and sum(column.width or 1 for column in self.columns) <= MAX_FEATURES
            and all(type(index) is int and 0 <= index < len(self.kinds) for index in self.labeled_inputs)
        )
