"""A categorical input that trees split natively."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from arrowgbm._kernels.columnar.category_reader import CategoryReader
from arrowgbm._kernels.columnar.category_table import TABLE_OFFSET
from arrowgbm.features.expression import Expression, ExpressionBuilder
from arrowgbm.features.transform import FeatureTransform
from arrowgbm.tables.schema import Schema


@dataclass(frozen=True)
class CategoricalTransform(FeatureTransform):
    """The value is the category's code. Null and unseen categories are missing."""

    kind = "category"
    is_categorical = reads_codes = True

    def create_reader(self) -> CategoryReader:
        return CategoryReader(self.source)

    def create_expression(self, builder: ExpressionBuilder) -> Expression:
        code = builder.read_code(self.source)
        return builder.where(code < TABLE_OFFSET, np.nan, code)

    def mark_used_codes(self, is_used: Mapping[int, np.ndarray]) -> None:
        is_used[self.source][:] = True

    def validate(self, schema: Schema) -> None:
        super().validate(schema)
        self.validate_source_kinds(schema, is_categorical=True)
