from collections.abc import Callable, Mapping
from typing import Any

from arrowgbm._kernels.columnar.column_view import ColumnView

def view_record(
    record: Mapping[str, Any],
    fields_by_name: dict[str, tuple[Any, Any, Any]],
    view_column: Callable[[Any, str], ColumnView],
) -> list[ColumnView]: ...
