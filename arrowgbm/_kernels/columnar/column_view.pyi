from typing import Any, NamedTuple

import numpy as np

class FieldInfo(NamedTuple):
    name: str | None
    kind: str | None
    width: int | None
    is_dictionary: bool

class ColumnView:
    field: FieldInfo
    extension: tuple[str, str] | None
    time_zone: str | None
    is_date: bool
    n_rows: int
    def read_sparse_as_missing(self) -> None: ...

def compute_rounding_errors(column: ColumnView) -> np.ndarray: ...
def view_arrow_column(array: Any, name: str | None) -> ColumnView: ...
def view_arrow_table(table: Any) -> list[ColumnView]: ...
def view_numpy_array(array: np.ndarray, name: str | None) -> ColumnView: ...
def view_sparse_matrix(
    values: np.ndarray, rows: np.ndarray, starts: np.ndarray, n_rows: int
) -> ColumnView: ...
