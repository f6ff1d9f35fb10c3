"""Products, ratios and linear combinations of numeric inputs."""

from dataclasses import dataclass

import numpy as np

from arrowgbm._kernels.columnar.arithmetic_reader import LinearCombinationReader, ProductReader
from arrowgbm.features.expression import Expression, ExpressionBuilder
from arrowgbm.features.transform import FeatureTransform
from arrowgbm.runtime.validation import require
from arrowgbm.tables.schema import Schema


@dataclass(frozen=True)
class _ArithmeticTransform(FeatureTransform):
    other_inputs: tuple[int, ...]

    @property
    def sources(self) -> tuple[int, ...]:
        return self.source, *self.other_inputs

    def validate(self, schema: Schema) -> None:
        super().validate(schema)
        self.validate_source_kinds(schema, is_categorical=False)


@dataclass(frozen=True)
class ProductTransform(_ArithmeticTransform):
    """The product of two inputs or, with `divides`, their ratio: x / 0 is infinite, and 0 / 0 is missing."""

    kind = "product"

    divides: bool = False

    def create_reader(self) -> ProductReader:
        return ProductReader(self.source, self.other_inputs[0], self.divides)

    def create_expression(self, builder: ExpressionBuilder) -> Expression:
        operands = map(builder.read_number, self.sources)
        result = builder.apply("ieee_divide" if self.divides else "ieee_multiply", *operands)
        return builder.apply("nan_to_missing", result)

    def validate(self, schema: Schema) -> None:
        super().validate(schema)
        require(len(self.other_inputs) == 1, f"a product has {len(self.sources)} inputs; expected 2")


@dataclass(frozen=True)
class LinearCombinationTransform(_ArithmeticTransform):
    """A weighted sum of inputs, added in order. A threshold on it is an oblique split."""

    kind = "linear_combination"

    coefficients: tuple[float, ...]

    def create_reader(self) -> LinearCombinationReader:
        return LinearCombinationReader(np.array(self.sources, np.intp), np.array(self.coefficients))

    def create_expression(self, builder: ExpressionBuilder) -> Expression:
        first, *others = (
            builder.apply("ieee_multiply", builder.read_number(source), coefficient)
            for source, coefficient in zip(self.sources, self.coefficients, strict=True)
        )
        return builder.apply("nan_to_missing", sum(others, first))

    def validate(self, schema: Schema) -> None:
        super().validate(schema)
        n_coefficients, n_inputs = len(self.coefficients), len(self.sources)
        require(n_coefficients == n_inputs, f"{n_inputs} inputs have {n_coefficients} coefficients")
