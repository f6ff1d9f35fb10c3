"""A numeric or temporal input, unchanged."""

from dataclasses import dataclass

from arrowgbm.features.expression import Expression, ExpressionBuilder
from arrowgbm.features.transform import FeatureTransform
from arrowgbm.tables.schema import Schema


@dataclass(frozen=True)
class NumericTransform(FeatureTransform):
    kind = "number"

    def create_reader(self) -> None:
        return None

    def create_expression(self, builder: ExpressionBuilder) -> Expression:
        return builder.read_number(self.source)

    def validate(self, schema: Schema) -> None:
        super().validate(schema)
        self.validate_source_kinds(schema, is_categorical=False)
