"""Declaration, validation, documentation and JSON encoding of parameters."""

import dataclasses
import inspect
import math
import textwrap
from collections.abc import Callable, Collection, Mapping, Set
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, dataclass_transform

import numpy as np

from arrowgbm.params.spellings import suggest_value

AUTO = "auto"
# Documented first, in this order, after any positional parameters.
COMMON_PARAMETERS = (
    "objective",
    "ranking_objective",
    "class_weight",
    "training_policy",
    "n_estimators",
    "learning_rate",
    "max_depth",
    "early_stopping_rounds",
    "monotone_constraints",
    "column_types",
    "categorical_feature_indices",
    "seed",
    "n_jobs",
    "verbose",
)


@dataclass(frozen=True)
class Validator:
    """A predicate on a parameter's value, with the description used in errors and docstrings."""

    description: str
    accepts: Callable[[Any], bool]

    def __or__(self, other: Validator) -> Validator:
        return Validator(
            f"{self.description} or {other.description}", lambda x: self.accepts(x) or other.accepts(x)
        )

    def check(self, name: str, value: Any) -> None:
        if not self.accepts(value):
            raise ValueError(f"{name} must be {self.description}, not {value!r}{suggest_value(name, value)}")


def one_of(*options: str | None) -> Validator:
    names = [*map(repr, options)]
    description = " or ".join(names) if len(names) <= 2 else f"one of {', '.join(names)}"
    return Validator(description, lambda x: isinstance(x, str | None) and x in options)


def integer(low: float, high: float = 2**31 - 1) -> Validator:
    description = f"an integer from {low:,}" + (f" to {high:,}" if high < 2**31 - 1 else " up")
    return Validator(description, lambda x: _is_number(x, Integral) and low <= x <= high)


def number(low: float, high: float = math.inf, brackets: str = "[)") -> Validator:
    """Accept a real number in an interval. `brackets` uses interval notation: "[" is closed, "(" is open."""

    def accepts(x: Any) -> bool:
        return _is_number(x, Real) and (
            low < x < high or (x == low and "[" in brackets) or (x == high and "]" in brackets)
        )

    return Validator(f"a number in {brackets[0]}{low}, {high}{brackets[1]}", accepts)


def list_of(item: Validator, min_length: int = 0, ordered: bool = True) -> Validator:
    """Accept a list-like of at least `min_length` valid items. A set is accepted only if not `ordered`."""

    def accepts(x: Any) -> bool:
        return (
            _is_list_like(x)
            and not (ordered and isinstance(x, Set))
            and len(x) >= min_length
            and all(map(item.accepts, x))
        )

    return Validator(f"a list whose items are each {item.description}", accepts)


def dict_of(item: Validator) -> Validator:
    return Validator(
        f"a dict whose values are each {item.description}",
        lambda x: isinstance(x, Mapping) and all(map(item.accepts, x.values())),
    )


def _is_list_like(value: Any) -> bool:
    """Return True for collections such as a pandas Index or Polars Series, but not for keyed ones."""
    is_string_or_keyed = isinstance(value, str | bytes) or hasattr(value, "keys")
    return isinstance(value, Collection) and not is_string_or_keyed and getattr(value, "ndim", 1) > 0


def _is_number(value: Any, number_type: type) -> bool:
    return isinstance(value, number_type) and not isinstance(value, bool)


NONE = one_of(None)
BOOLEAN = Validator("True or False", lambda x: isinstance(x, bool | np.bool_))
CALLABLE = Validator("a function", callable)
STRING = Validator("a string", lambda x: isinstance(x, str))
FEATURE = Validator("a feature's index or name", lambda x: _is_number(x, Integral) or isinstance(x, str))
FRACTION = number(0, 1, "(]")
OPEN_FRACTION = number(0, 1, "()")
CLOSED_FRACTION = number(0, 1, "[]")
NON_NEGATIVE = number(0)


@dataclass_transform(kw_only_default=True, eq_default=False)
def param_group[T: type](cls: T) -> T:
    """Declare a keyword-only parameter group. `__eq__` and `__repr__` are left to scikit-learn."""
    dataclass(kw_only=True, eq=False, repr=False)(cls)
    return cls


@dataclass_transform(eq_default=False)
def positional_param_group[T: type](cls: T) -> T:
    """Declare a parameter group whose fields are positional, up to a KW_ONLY field."""
    dataclass(eq=False, repr=False)(cls)
    return cls


def parameter(default: Any, validator: Validator, doc: str) -> Any:
    """Declare a parameter as a dataclass field."""
    return dataclasses.field(default=default, metadata={"validator": validator, "doc": doc})


def auto_parameter(manual_value: Any, validator: Validator, doc: str) -> Any:
    """Declare a parameter that defaults to "auto", which the manual policy resolves to `manual_value`."""
    metadata = {"validator": one_of(AUTO) | validator, "doc": doc, "manual": manual_value}
    return dataclasses.field(default=AUTO, metadata=metadata)


def inherit_parameter(group: type, name: str, default: Any) -> Any:
    """Declare the parameter `name` of `group` again, with a different `default`."""
    (declared,) = (field for field in dataclasses.fields(group) if field.name == name)
    return dataclasses.field(default=default, metadata=declared.metadata)


def validate_params(params: Any) -> None:
    for field in dataclasses.fields(params):
        field.metadata["validator"].check(field.name, getattr(params, field.name))


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == AUTO


def document_parameters[T: type](cls: T) -> T:
    """List the fields of the dataclass `cls` in its docstring and its signature, the common ones first."""
    fields = {field.name: field for field in dataclasses.fields(cls)}
    common = [name for name, field in fields.items() if not field.kw_only]
    common += [name for name in COMMON_PARAMETERS if name in fields and name not in common]
    others = [name for name in fields if name not in common]

    lines = [inspect.cleandoc(cls.__doc__ or "")]
    for title, names in ("Parameters", common), ("Other Parameters", others):
        lines += ["", title, "-" * len(title), *(_describe_parameter(fields[name]) for name in names)]
    cls.__doc__ = "\n".join(lines)

    initializer = vars(cls)["__init__"]
    signature = inspect.signature(initializer)
    ordered = [signature.parameters[name] for name in ("self", *common, *others)]
    initializer.__signature__ = signature.replace(parameters=ordered)
    return cls


def _describe_parameter(field: dataclasses.Field[Any]) -> str:
    """Return the field's numpydoc entry."""
    heading, doc = f"{field.name} : {field.metadata['validator'].description}", field.metadata["doc"]
    if field.default is not dataclasses.MISSING:
        heading += f", default={field.default!r}"
    if is_auto(field.default) and "manual" in field.metadata:
        doc += f' Under the manual policy, "auto" is {field.metadata["manual"]}.'
    return f"{heading}\n{textwrap.fill(doc, 100, initial_indent='    ', subsequent_indent='    ')}"


def parse_column_names(name: str, value: Any) -> list[str]:
    """Return the distinct column names of an argument that is one name, a list of them or None."""
    (STRING | list_of(STRING, ordered=False) | NONE).check(name, value)
    return [] if value is None else [value] if isinstance(value, str) else list(dict.fromkeys(value))


def to_python_scalar(value: Any) -> Any:
    """Convert a NumPy scalar, such as a search grid yields, to Python's. Return other values unchanged."""
    return value.item() if isinstance(value, np.generic) else value


def to_json(value: Any) -> Any:
    """Encode a parameter value for the model file. Dicts become pairs, because JSON keys must be strings."""
    if isinstance(value, Mapping):
        return {"pairs": [[to_json(key), to_json(item)] for key, item in value.items()]}
    if _is_list_like(value):
        return [to_json(item) for item in (sorted(value, key=str) if isinstance(value, Set) else value)]
    value = to_python_scalar(value)
    if isinstance(value, str | int | float | None):
        return value
    return "callable" if callable(value) else str(value)


def from_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: from_json(item) for key, item in value["pairs"]}
    return [from_json(item) for item in value] if isinstance(value, list | tuple) else value
