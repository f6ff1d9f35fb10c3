"""The extension point for features. A new kind of feature is one subclass of `FeatureTransform`."""

import importlib
import pkgutil
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from arrowgbm._kernels.columnar.batch import ValueReader
from arrowgbm.features.expression import ExportError, Expression, ExpressionBuilder
from arrowgbm.runtime.validation import require
from arrowgbm.tables.schema import Schema

_CLASS_BY_KIND: dict[str, type[FeatureTransform]] = {}


class CodeMap(NamedTuple):
    """Two numberings of an input's categories. A category that the other numbering lacks has UNSEEN_CODE."""

    old_codes: np.ndarray  # by new code
    new_codes: np.ndarray  # by old code; ascending where non-negative


@dataclass(frozen=True, eq=False)
class FeatureTransform:
    """Computes one float64 value per row from a schema's inputs. NaN is missing.

    Subclasses are frozen dataclasses. Their fields are their whole state, which the model file stores.
    """

    kind: ClassVar[str]
    is_categorical: ClassVar[bool] = False  # values are category codes, and splits test set membership
    reads_codes: ClassVar[bool] = False  # if so, implement `mark_used_codes` and `recode`

    source: int  # the first input that the transform reads

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            _CLASS_BY_KIND[cls.kind] = cls

    @property
    def sources(self) -> tuple[int, ...]:
        """The inputs that the value depends on. They share the feature's importance equally."""
        return (self.source,)

    @property
    def attribution_key(self) -> Hashable:
        """Features of several sources that have equal keys are one player in Shapley values."""
        return self.sources

    def is_equivalent(self, other: FeatureTransform) -> bool:
        """Compare the whole state. `==` compares a transform that has fitted arrays by identity."""
        return _are_equal(self, other)

    def create_reader(self) -> ValueReader | None:
        """Return the kernel that computes the values, or None if they are the source's own."""
        raise NotImplementedError

    def create_expression(self, builder: ExpressionBuilder) -> Expression:
        """Return the same values for export to SQL and ONNX. Category codes include TABLE_OFFSET."""
        names = ", ".join(repr(builder.schema.names[source]) for source in self.sources)
        raise ExportError(
            f"the {self.kind!r} feature of {names} cannot be exported; fit with derive_features=False, "
            "or give the column the type 'category' in column_types"
        )

    def mark_used_codes(self, is_used: Mapping[int, np.ndarray]) -> None:
        """Set `is_used[source][code]` for each category whose value may differ from an unseen one's."""

    def recode(self, code_maps: Mapping[int, CodeMap], shared: dict[Any, Any]) -> Self:
        """Return the transform for renumbered inputs. `shared` memoizes parts that transforms share."""
        return self

    def validate(self, schema: Schema) -> None:
        """Raise ValueError unless a kernel can safely evaluate the transform on `schema`."""
        for source in self.sources:
            is_input = type(source) is int and 0 <= source < len(schema.kinds)
            require(is_input, f"source={source!r} is not one of the {len(schema.kinds)} inputs")

    def validate_source_kinds(self, schema: Schema, is_categorical: bool) -> None:
        for source in self.sources:
            require(
                (schema.kinds[source] == "category") == is_categorical,
                f"kind={self.kind!r} cannot read {schema.names[source]!r}, of kind {schema.kinds[source]!r}",
            )


def get_transform_class(kind: str) -> type[FeatureTransform]:
    if kind not in _CLASS_BY_KIND:
        package = importlib.import_module(__name__.rpartition(".")[0])
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    require(kind in _CLASS_BY_KIND, f"a feature has the unknown kind {kind!r:.40}")
    return _CLASS_BY_KIND[kind]


def validate_array(values: np.ndarray, name: str, dtype: type, ndim: int = 1) -> None:
    """A file chooses the dtype and shape of each array, so check them before a kernel reads it."""
    is_valid = values.dtype == dtype and values.ndim == ndim
    require(
        is_valid, f"{name} is {values.dtype} of shape {values.shape}; expected {ndim}-D {np.dtype(dtype)}"
    )


def _are_equal(first: Any, second: Any) -> bool:
    if first is second or type(first) is not type(second):
        return first is second
    if is_dataclass(first):
        return all(
            _are_equal(getattr(first, item.name), getattr(second, item.name)) for item in fields(first)
        )
    if isinstance(first, tuple):
        return len(first) == len(second) and all(map(_are_equal, first, second, strict=True))
    return np.array_equal(first, second, equal_nan=True) if isinstance(first, np.ndarray) else first == second
