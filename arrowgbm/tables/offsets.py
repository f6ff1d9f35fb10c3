"""`offset=` and `exposure=`: an array, column names, a scalar or a Polars expression."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
lazy import polars as pl

from arrowgbm._kernels.runtime.elementwise import compute_log
from arrowgbm.tables.arguments import NumericArgument
from arrowgbm.tables.containers import get_column, is_instance
from arrowgbm.tables.row_arguments import get_column_names

OFFSET_ARGUMENTS = ("offset", "exposure")


@dataclass(frozen=True, slots=True)
class Offset:
    """The offset of one scoring call: `value` or, for an exposure, its logarithm."""

    value: Any
    argument_name: str = "offset"

    @property
    def is_exposure(self) -> bool:
        return "exposure" in self.argument_name

    def create_argument(self) -> OffsetArgument:
        return OffsetArgument(self.argument_name, self.value, list_offset_columns(self.value))


def select_offset(offset: Any, exposure: Any) -> Any:
    """Combine the two arguments of a public method into the `offset` that `Predictor` takes."""
    if exposure is None:
        return offset
    if offset is not None:
        raise ValueError("pass offset or exposure, not both: exposure is the offset log(exposure)")
    return Offset(exposure, "exposure")


def validate_exposure_link(link: str | tuple[str, ...]) -> None:
    if (link if isinstance(link, str) else link[0]) != "log":
        raise ValueError(
            f"exposure needs an objective with the log link, such as 'poisson', but the link is {link!r}; "
            "use offset to add to the raw score"
        )


def is_expression(value: Any) -> bool:
    return is_instance(value, "polars", "Expr")


def is_portable_offset(value: Any) -> bool:
    """Return whether `value` applies to any table, as an array with one table's rows does not."""
    return isinstance(value, Real) or is_expression(value) or bool(get_column_names(value))


def list_offset_columns(value: Any) -> list[str]:
    """Return the columns that `value` names, or that the expression `value` reads."""
    return list(dict.fromkeys(value.meta.root_names())) if is_expression(value) else get_column_names(value)


def get_plain_columns(value: Any) -> tuple[str, ...]:
    """Return the columns whose unchanged values `value` is, which a model can remember by name."""
    return () if is_expression(value) and not value.meta.is_column() else tuple(list_offset_columns(value))


def evaluate_on_record(value: Any, record: Any) -> Any:
    """Return the numbers of an expression for the mapping `record`. Other values are returned unchanged."""
    if not is_expression(value):
        return value
    names = list_offset_columns(value)
    if not isinstance(record, Mapping) or not all(name in record for name in names):
        return names  # the caller reports the absent name
    return pl.DataFrame({name: [record[name]] for name in names}).select(value).row(0)


class OffsetArgument(NumericArgument):
    """Reads raw-score offsets. An argument whose name contains "exposure" is converted by the logarithm."""

    def __init__(self, argument_name: str, value: Any, available_columns: Collection[str]) -> None:
        self._expression = self._scalar = None
        if is_expression(value):
            if not value.meta.is_row_separable() and not value.meta.is_literal():
                raise ValueError(
                    f"{argument_name}={value} depends on other rows, and so on the batch; "
                    "add it to X as a column"
                )
            self._expression, value = value, list_offset_columns(value) or pl.select(value).item()
        if isinstance(value, Real):
            self.is_scalar, self._scalar, value = True, float(value), np.empty(0)
        super().__init__(argument_name, value, available_columns)

    def _read_columns(self, table: Any) -> np.ndarray:
        if self._expression is None:
            return super()._read_columns(table)
        frame = pl.DataFrame([pl.Series(name, get_column(table, name)) for name in self.column_names])
        return NumericArgument(self.argument_name, frame.select(self._expression), ())._values

    def read_batch(self, table: Any, start: int, n_rows: int) -> np.ndarray:
        values = np.full(n_rows, self._scalar) if self.is_scalar else super().read_batch(table, start, n_rows)
        return self.convert_values(values, start)

    def finalize(self, n_rows: int, first_row: int) -> np.ndarray:
        if self.is_scalar:
            self._values = np.full(n_rows, self._scalar)
        return self.convert_values(super().finalize(n_rows, first_row), first_row)

    def convert_values(self, values: np.ndarray, first_row: int) -> np.ndarray:
        if "exposure" not in self.argument_name:
            return values
        self.validate_rows(values <= 0, first_row, "be positive", values)
        return compute_log(values)
