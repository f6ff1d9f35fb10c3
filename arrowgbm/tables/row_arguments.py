"""The table of per-row arguments, and the rule for when a value names columns."""

from collections.abc import Collection
from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple


class ArgumentSpec(NamedTuple):
    dataset_field: str
    kind: Literal["numeric", "categorical", "temporal"] = "numeric"


def _declare(spec: ArgumentSpec) -> Any:
    return field(default=None, metadata={"spec": spec})


@dataclass(frozen=True)
class RowArguments:
    """Each field is None, an array-like, or the name(s) of columns of X, which are then not features."""

    y: Any = _declare(ArgumentSpec("target"))  # categorical for classifiers
    sample_weight: Any = _declare(ArgumentSpec("weight"))
    offset: Any = _declare(ArgumentSpec("offset"))
    group: Any = _declare(ArgumentSpec("group", "categorical"))
    time_index: Any = _declare(ArgumentSpec("time", "temporal"))
    factor_exposures: Any = _declare(ArgumentSpec("exposures"))
    model_input: Any = _declare(ArgumentSpec("model_input"))
    exposure: Any = _declare(ArgumentSpec("offset"))  # read as its logarithm; excludes `offset`
    event: Any = _declare(ArgumentSpec("event"))  # makes `y` a right-censored time

    def get_display_name(self, name: str, is_eval_set: bool) -> str:
        """Return the name that error messages use for the field `name`."""
        if name != "y":
            return f"eval_{name}" if is_eval_set else name
        name = "y" if self.event is None else "time"
        return f"eval_set's {name}" if is_eval_set else name

    def to_dict(self) -> dict[str, Any]:
        """Return the arguments that are not None."""
        return {name: value for name, value in vars(self).items() if value is not None}


ARGUMENT_SPECS: dict[str, ArgumentSpec] = {item.name: item.metadata["spec"] for item in fields(RowArguments)}


def get_column_names(
    value: Any, holds_text: bool = False, available: Collection[str] | None = None
) -> list[str]:
    """Return the columns that an argument's value names, if any.

    A string is a name, and so is each item of a list of strings. For an argument that `holds_text`, such a
    list is the values themselves, unless its only item is among the `available` columns (None: any).
    """
    if isinstance(value, str):
        return [value]
    if not isinstance(value, list | tuple) or not all(isinstance(name, str) for name in value):
        return []
    if holds_text and (len(value) != 1 or (available is not None and value[0] not in available)):
        return []
    return list(value)
