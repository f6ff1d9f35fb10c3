"""An integer input, such as a product code, mapped to a number by a lookup table."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from arrowgbm._kernels.columnar.category_combination_table import CategoryCombinationTable
from arrowgbm._kernels.columnar.integer_reader import IntegerReader
from arrowgbm.features.encoded import validate_keys, validate_table
from arrowgbm.features.expression import Expression, ExpressionBuilder
from arrowgbm.features.transform import FeatureTransform
from arrowgbm.tables.schema import Schema


@dataclass(frozen=True, eq=False)
class EncodedIntegerTransform(FeatureTransform):
    kind = "encoded_integer"

    keys: np.ndarray  # int64, ascending; a value's code is its index
    table: np.ndarray  # float64, indexed by code + TABLE_OFFSET: unseen, null, then each key

    @cached_property
    def hash_table(self) -> CategoryCombinationTable:
        return CategoryCombinationTable((), self.keys)

    def create_reader(self) -> IntegerReader:
        return IntegerReader(self.source, self.hash_table, self.table)

    def create_expression(self, builder: ExpressionBuilder) -> Expression:
        value = builder.read_number(self.source) + 0.0  # turns -0.0 into the key 0
        return builder.take(self.table, builder.find(value, self.keys.astype(float)))

    def validate(self, schema: Schema) -> None:
        super().validate(schema)
        self.validate_source_kinds(schema, is_categorical=False)
        validate_keys(self.keys, "an integer encoding")
        validate_table(self.table, len(self.keys))
