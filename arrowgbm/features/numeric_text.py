"""The number that a categorical input's text spells."""

from dataclasses import dataclass

from arrowgbm._kernels.columnar.numeric_text_reader import NumericTextReader
from arrowgbm.features.expression import Expression, ExpressionBuilder
from arrowgbm.features.transform import FeatureTransform
from arrowgbm.tables.schema import Schema

_DECIMAL_PATTERN = "[ \t\n\r]*[+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)[ \t\n\r]*"


@dataclass(frozen=True)
class NumericTextTransform(FeatureTransform):
    """Reads the text, not its code, so unseen categories have a value too. Other text is missing."""

    kind = "numeric_text"

    def create_reader(self) -> NumericTextReader:
        return NumericTextReader(self.source)

    def create_expression(self, builder: ExpressionBuilder) -> Expression:
        return builder.apply("parse_number", builder.read_text(self.source), attribute=_DECIMAL_PATTERN)

    def validate(self, schema: Schema) -> None:
        super().validate(schema)
        self.validate_source_kinds(schema, is_categorical=True)
