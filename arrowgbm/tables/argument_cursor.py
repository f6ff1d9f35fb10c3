"""Numeric per-row arguments at scoring time, such as offsets and calibration targets."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from arrowgbm.tables.arguments import NumericArgument
from arrowgbm.tables.containers import view_table
from arrowgbm.tables.labeled_table import detach_labels
from arrowgbm.tables.row_arguments import get_column_names
from arrowgbm.tables.row_order import validate_row_order


class ArgumentCursor:
    """Returns `width` finite numbers per row, batch by batch. With `broadcast`, one number may fill a row."""

    def __init__(
        self,
        value: Any,
        argument_name: str,
        width: int,
        broadcast: bool = False,
        argument: NumericArgument | None = None,
    ) -> None:
        """`argument` reads `value`, if a plain NumericArgument cannot."""
        argument = argument or NumericArgument(argument_name, value, get_column_names(value))
        self._argument, self.column_names, self._value = argument, argument.column_names, value
        self._name, self._width, self._broadcast, self._position = argument_name, width, broadcast, 0
        has_length = not (self.column_names or argument.is_scalar)
        self._length = len(argument.read_batch(None, 0, sys.maxsize)) if has_length else None

    def validate_row_order(self, X: Any) -> None:
        validate_row_order(X, **{self._name: self._value})

    def read_next(self, X: Any, n_rows: int) -> np.ndarray:
        """Return the (n_rows, width) values for X, the next batch."""
        table, _ = detach_labels(X)
        if self.column_names and self._position == 0:
            available = {view.field.name for view in view_table(table, frozenset(self.column_names))}
            if absent := [name for name in self.column_names if name not in available]:
                raise ValueError(f"{self._name} names the column {absent[0]!r}, which X lacks")
        values = self._argument.read_batch(table, self._position, n_rows)
        values = values[:, None] if values.ndim == 1 else values
        if len(values) < n_rows:
            raise ValueError(f"{self._name} has {self._length} rows, but X has more")
        if self._broadcast and values.shape[1] == 1 < self._width:
            values = values.repeat(self._width, axis=1)
        if values.shape[1] != self._width:
            raise ValueError(f"{self._name} has {values.shape[1]} value(s) per row, but needs {self._width}")
        self._argument.validate_rows(~np.isfinite(values), self._position, "be finite", values)
        self._position += n_rows
        return values

    def validate_exhausted(self) -> None:
        if self._length is not None:
            self._argument.validate_length(self._length, self._position)


def read_record_argument(
    record: Any, value: Any, argument_name: str, width: int, broadcast: bool
) -> np.ndarray:
    """Return a (1, width) array from `value`, which is numbers or keys of `record`."""
    if names := get_column_names(value):
        record, _ = detach_labels(record)
        if absent := [name for name in names if not isinstance(record, Mapping) or name not in record]:
            raise ValueError(f"{argument_name} names {absent[0]!r}, which the record lacks")
        value = [record[name] for name in names]
    values = np.array(value, float).reshape(1, -1)
    if broadcast and values.size == 1:
        values = values.repeat(width, axis=1)
    if values.size != width or not np.isfinite(values).all():
        raise ValueError(f"{argument_name} must be {width} finite number(s), not {value!r}")
    return values
