"""A category, or a combination of categories, mapped to a number by a lookup table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from arrowgbm._kernels.columnar.category_combination_table import CategoryCombinationTable
from arrowgbm._kernels.columnar.category_reader import CategoryReader
from arrowgbm._kernels.columnar.category_table import TABLE_OFFSET
from arrowgbm.features.expression import Expression, ExpressionBuilder
from arrowgbm.features.transform import CodeMap, FeatureTransform, validate_array
from arrowgbm.runtime.validation import require
from arrowgbm.tables.schema import Schema


@dataclass(frozen=True, eq=False)
class CategoryCombination:
    """The known value combinations of a categorical input with one or two others. The rest are unseen.

    A combination's code is the index of its key.
    """

    other_inputs: tuple[int, ...]
    keys: np.ndarray  # int64, ascending; see `pack_keys`

    @cached_property
    def hash_table(self) -> CategoryCombinationTable:
        return CategoryCombinationTable(self.other_inputs, self.keys)


@dataclass(frozen=True, eq=False)
class EncodedTransform(FeatureTransform):
    kind = "encoded"
    reads_codes = True

    table: np.ndarray  # float64, indexed by code + TABLE_OFFSET: unseen, null, then each category
    combination: CategoryCombination | None = None

    @property
    def sources(self) -> tuple[int, ...]:
        return (self.source, *self.combination.other_inputs) if self.combination else (self.source,)

    def create_reader(self) -> CategoryReader:
        return CategoryReader(
            self.source, self.table, self.combination.hash_table if self.combination else None
        )

    def create_expression(self, builder: ExpressionBuilder) -> Expression:
        if not self.combination:
            return builder.take(self.table, builder.read_code(self.source))
        codes = unpack_keys(self.combination.keys, len(self.sources))
        return builder.take(self.table, builder.find_combination(self.sources, codes))

    def mark_used_codes(self, is_used: Mapping[int, np.ndarray]) -> None:
        if not self.combination:
            is_unseen = np.isclose(self.table[TABLE_OFFSET:], self.table[0], rtol=0, atol=0, equal_nan=True)
            is_used[self.source][~is_unseen] = True
            return
        for source, codes in zip(
            self.sources, unpack_keys(self.combination.keys, len(self.sources)), strict=True
        ):
            is_used[source][codes[codes >= TABLE_OFFSET] - TABLE_OFFSET] = True

    def recode(self, code_maps: Mapping[int, CodeMap], shared: dict[Any, Any]) -> Self:
        if not self.combination:
            values = self.table[code_maps[self.source].old_codes + TABLE_OFFSET]
            return replace(self, table=np.concatenate([self.table[:TABLE_OFFSET], values]))
        if (combination := self.combination) not in shared:
            codes = unpack_keys(combination.keys, len(self.sources))
            for index, source in enumerate(self.sources):
                if source in code_maps:
                    new_codes = (
                        np.append(np.arange(-TABLE_OFFSET, 0), code_maps[source].new_codes) + TABLE_OFFSET
                    )
                    require(
                        new_codes.max() >> 64 // len(codes) == 0, f"input {source} has too many categories"
                    )
                    codes[index] = new_codes[codes[index]]
            shared[combination] = replace(combination, keys=pack_keys(codes))
        return replace(self, combination=shared[combination])

    def validate(self, schema: Schema) -> None:
        super().validate(schema)
        self.validate_source_kinds(schema, is_categorical=True)
        if self.combination:
            n_inputs = len(self.sources)
            require(n_inputs in (2, 3), f"a combination has {n_inputs} inputs; expected 2 or 3")
            validate_keys(self.combination.keys, "a combination")
        validate_table(self.table, count_codes(schema, self.source, self.combination))


def validate_keys(keys: np.ndarray, owner_name: str) -> None:
    validate_array(keys, "keys", np.int64)
    require((keys[:-1] < keys[1:]).all(), f"{owner_name}'s keys do not ascend")


def validate_table(table: np.ndarray, n_codes: int) -> None:
    validate_array(table, "table", np.float64)
    size = n_codes + TABLE_OFFSET
    require(len(table) == size, f"the encoding has {len(table)} values; expected {size}")


def count_codes(schema: Schema, source: int, combination: CategoryCombination | None) -> int:
    return len(combination.keys) if combination else schema.count_categories(source)


def pack_keys(codes: Sequence[np.ndarray]) -> np.ndarray:
    """Return int64 keys that hold each input's code + TABLE_OFFSET, the last input's in the lowest bits.

    A pair has 32 bits per input, and a triple 21.
    """
    keys = codes[0].astype(np.int64)
    for other_codes in codes[1:]:
        keys <<= 64 // len(codes)
        keys |= other_codes.astype(np.int64, copy=False)
    return keys


def unpack_keys(keys: np.ndarray, n_inputs: int) -> list[np.ndarray]:
    """Invert `pack_keys`."""
    code_bits = 64 // n_inputs
    return [keys >> code_bits * index & (1 << code_bits) - 1 for index in reversed(range(n_inputs))]
