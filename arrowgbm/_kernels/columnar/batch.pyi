import numpy as np

from arrowgbm._kernels.columnar.category_table import CategoryTable
from arrowgbm._kernels.columnar.column_view import ColumnView

class ColumnMapping:
    def __init__(
        self, locations: list[tuple[int, int] | None], tables: list[CategoryTable | None]
    ) -> None: ...

class ValueReader: ...

class Batch:
    n_rows: int
    n_features: int
    columns: list[ColumnView]
    mapping: ColumnMapping
    selection: np.ndarray | None
    def __init__(
        self, columns: list[ColumnView], mapping: ColumnMapping, selection: np.ndarray | None = None
    ) -> None: ...
    def with_readers(self, readers: tuple[ValueReader, ...]) -> Batch: ...
    def take(self, rows: np.ndarray) -> Batch: ...
    def get_numbers(self, feature: int) -> np.ndarray: ...
    def get_codes(self, feature: int, start: int = 0, stop: int | None = None) -> np.ndarray: ...

def create_column_batch(
    column: ColumnView, table: CategoryTable | None = None, element: int = 0
) -> Batch: ...
