"""A graph of row-wise operations, in which transforms describe their values for export to SQL and ONNX."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from arrowgbm._kernels.columnar.category_table import TABLE_OFFSET
from arrowgbm.tables.containers import MAX_EXACT_INTEGER
from arrowgbm.tables.schema import Schema

type Operand = Expression | float
# The operations that each back end implements. `ExpressionBuilder` composes all others from these.
type Operation = Literal[
    "input",  # attribute: an `Input`
    "constant",  # attribute: a float
    "add",
    "subtract",
    "multiply",  # of operands whose result cannot overflow or underflow
    "divide",  # likewise, and the divisor is not 0
    "ieee_multiply",  # of any operands; a database may need extra checks
    "ieee_divide",
    "floor",
    "abs",
    "exp",
    "log",
    "maximum",
    "round_to_float32",
    "nan_to_missing",  # marks an arithmetic result that may be NaN, for back ends with a separate null
    "fold_text",  # trims and lowers text; only SQL has it
    "parse_number",  # attribute: the regular expression of the text that is not missing
    "less",
    "less_equal",
    "equal",
    "where",
    "find",  # attribute: the keys
    "take",  # attribute: the values
    "sum_trees",  # attribute: a `ScalarTrees`
]


class ExportError(ValueError):
    """A part of the model has no SQL or ONNX equivalent."""


@dataclass(frozen=True, eq=False)
class Expression:
    """One float64 per row, with NaN as missing. Text inputs and class labels have their own types.

    A comparison is false if an operand is missing.
    """

    builder: ExpressionBuilder
    operation: Operation
    operands: tuple[Expression, ...]
    attribute: Any

    def __add__(self, other: Operand) -> Expression:
        return self.builder.apply("add", self, other)

    def __sub__(self, other: Operand) -> Expression:
        return self.builder.apply("subtract", self, other)

    def __rsub__(self, other: float) -> Expression:
        return self.builder.apply("subtract", other, self)

    def __mul__(self, other: Operand) -> Expression:
        return self.builder.apply("multiply", self, other)

    def __truediv__(self, other: Operand) -> Expression:
        return self.builder.apply("divide", self, other)

    def __rtruediv__(self, other: float) -> Expression:
        return self.builder.apply("divide", other, self)

    def __floordiv__(self, divisor: int) -> Expression:
        return self.builder.apply("floor", self / divisor)

    def __mod__(self, divisor: int) -> Expression:
        return self - self // divisor * divisor

    def __abs__(self) -> Expression:
        return self.builder.apply("abs", self)

    def __lt__(self, other: Operand) -> Expression:
        return self.builder.apply("less", self, other)

    def __le__(self, other: Operand) -> Expression:
        return self.builder.apply("less_equal", self, other)

    def equals(self, other: Operand) -> Expression:
        return self.builder.apply("equal", self, other)


class ExpressionBuilder:
    """Creates expressions over a schema's inputs. Equal expressions are one object."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self._expressions: dict[tuple[Any, ...], Expression] = {}

    def read_number(self, source: int) -> Expression:
        """Return the value of a numeric input, or the seconds of a temporal one."""
        raise NotImplementedError

    def read_code(self, source: int) -> Expression:
        """Return the code of a categorical input, plus TABLE_OFFSET."""
        raise NotImplementedError

    def read_text(self, source: int) -> Expression:
        raise NotImplementedError

    def apply(self, operation: Operation, *operands: Operand, attribute: Any = None) -> Expression:
        expressions = tuple(map(self.convert_operand, operands))
        is_array = isinstance(attribute, np.ndarray)
        key = operation, expressions, (attribute.dtype, *attribute.tolist()) if is_array else attribute
        return self._expressions.setdefault(key, Expression(self, operation, expressions, attribute))

    def convert_operand(self, value: Operand) -> Expression:
        return value if isinstance(value, Expression) else self.apply("constant", attribute=float(value))

    def where(self, condition: Expression, if_true: Operand, if_false: Operand) -> Expression:
        return self.apply("where", condition, if_true, if_false)

    def find(self, key: Expression, keys: np.ndarray) -> Expression:
        """Return the index of `key` in the distinct `keys` plus 2; or 0 if it is absent, and 1 if missing."""
        return self.apply("find", key, attribute=keys)

    def find_combination(self, sources: Sequence[int], codes: Sequence[np.ndarray]) -> Expression:
        """`find` the row's categories among distinct combinations. `codes` has one array per source."""
        sizes = [self.schema.count_categories(source) + TABLE_OFFSET for source in sources]
        if math.prod(sizes) > MAX_EXACT_INTEGER:
            names = [self.schema.names[source] for source in sources]
            raise ExportError(f"{names} have too many combinations to export; exclude one of them")
        key = self.read_code(sources[0])
        for source, size in zip(sources[1:], sizes[1:], strict=True):
            key = key * size + self.read_code(source)
        return self.find(key, np.ravel_multi_index(tuple(codes), sizes).astype(float))

    def take(self, values: np.ndarray, index: Operand) -> Expression:
        return self.apply("take", index, attribute=values)

    def add_all(self, terms: Sequence[Operand]) -> Expression:
        """Return the sum as a balanced tree, because SQL engines limit the depth of an expression."""
        if len(terms) < 2:
            return self.convert_operand(terms[0] if terms else 0)
        return self.add_all(terms[: len(terms) // 2]) + self.add_all(terms[len(terms) // 2 :])

    def evaluate_steps(self, value: Expression, thresholds: np.ndarray, values: np.ndarray) -> Expression:
        """Return `values[np.searchsorted(thresholds, value, "right")]`, by binary search."""
        depth, index = len(thresholds).bit_length(), self.convert_operand(0)
        padded = np.pad(thresholds.astype(float), (0, 2**depth - len(thresholds)), constant_values=np.nan)
        for level in reversed(range(depth)):
            midpoint = self.take(padded[2**level - 1 :: 2 ** (level + 1)], index)
            index = index * 2 + self.where(midpoint <= value, 1, 0)
        return self.take(values.astype(float), index)

    def list_dependencies(self, results: Sequence[Expression]) -> list[Expression]:
        """Return the expressions that `results` need, each after its operands."""
        required = set(results)
        for expression in reversed(self._expressions.values()):
            if expression in required:
                required.update(expression.operands)
        return [expression for expression in self._expressions.values() if expression in required]
