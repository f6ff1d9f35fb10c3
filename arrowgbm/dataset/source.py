"""The training rows, which can be scanned repeatedly without being held in memory."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from arrowgbm._kernels.columnar.batch import Batch
from arrowgbm._kernels.columnar.column_view import ColumnView
from arrowgbm.runtime.communicator import Communicator
from arrowgbm.runtime.memory import check_memory_limit
from arrowgbm.tables.arguments import Argument, CategoricalArgument, NumericArgument, TemporalArgument
from arrowgbm.tables.containers import MAX_ROWS, is_sparse, view_table
from arrowgbm.tables.labeled_table import attach_labels, detach_labels
from arrowgbm.tables.offsets import OFFSET_ARGUMENTS, OffsetArgument
from arrowgbm.tables.reader import TableReader, format_names
from arrowgbm.tables.row_arguments import ARGUMENT_SPECS, RowArguments
from arrowgbm.tables.streams import get_empty_table, is_columnar_scan, is_stream, iterate_batches

_MAX_SINGLE_SCAN_VALUES = 1 << 24
_MAX_SCANS = 10
_MIN_ROW_BYTES = 32  # the label, score, gradients and leaf index of each training row


class TrainingSource:
    """X and its per-row arguments. Rows of zero weight are omitted from every batch.

    `n_input_rows`, `first_input_row` and `total_input_rows` count those rows; `n_rows`, `first_row` and
    `total_rows` do not. The totals are over all workers.
    """

    def __init__(
        self,
        X: Any,
        arguments: RowArguments,
        has_classes: bool,
        is_eval_set: bool,
        communicator: Communicator,
        exclude: Sequence[str] = (),
    ) -> None:
        self.table, self.labels = detach_labels(X)
        self.table_name = "eval_set" if is_eval_set else "X"
        self.is_eval_set = is_eval_set
        self.is_stream = is_stream(self.table)
        self.is_sparse = is_sparse(self.table) and communicator.size == 1  # see sparse_reading.py
        self.head = get_empty_table(self.table) if self.is_stream else self.table
        views = view_table(self.head)
        names = Counter(name for view in views if (name := view.field.name) is not None)
        if duplicates := [name for name, count in names.items() if count > 1]:
            raise ValueError(f"{self.table_name} has several columns named {format_names(duplicates)}")
        if not is_eval_set and (absent := [name for name in exclude if name not in names]):
            raise ValueError(f"exclude names {format_names(absent)}, but X has no such column")
        if not self.is_stream and views:  # before the equally long arguments are read
            self._check_size(views[0].n_rows, views)

        self.numeric_arguments: dict[str, NumericArgument] = {}
        self.categorical_arguments: dict[str, CategoricalArgument] = {}
        self._create_arguments(arguments, has_classes, names)
        self._arguments: list[Argument] = [
            *self.numeric_arguments.values(),
            *self.categorical_arguments.values(),
        ]
        self._weights = self.numeric_arguments.get("sample_weight")
        self._argument_columns = list(
            dict.fromkeys(name for item in self._arguments for name in item.column_names)
        )
        time = (self.numeric_arguments | self.categorical_arguments).get("time_index")
        self._excluded_columns = {
            *exclude,
            *(*item.column_names for item in self._arguments if item is not time),
        }
        self.untyped_time_column: str | None = None
        if time:
            self._exclude_time_columns(time.column_names, views)
        self._cached_batch: tuple[TableReader, Batch] | None = None
        self.views = self._select_features(views)
        if not self.views:
            raise ValueError(f"{self.table_name} has no columns to use as features")

        self._selection = None if self.is_stream else self._select_rows(self.table, 0, views[0].n_rows)
        self.n_input_rows, self.n_rows = self._count_rows()
        counts = np.array(communicator.allgather((self.n_input_rows, self.n_rows)))
        self.first_input_row, self.first_row = counts[: communicator.rank].sum(axis=0).tolist()
        self.total_input_rows, self.total_rows = counts.sum(axis=0).tolist()
        if self.total_input_rows == 0:
            raise ValueError(f"{self.table_name} has no rows (0 samples), and at least one is needed")
        self._check_row_count(self.total_rows)
        if self.is_stream:
            self._check_size(self.n_rows, self.views)
        if self.total_rows == 0 and self._weights:
            raise ValueError(
                f"{self._weights.argument_name} must be positive somewhere, but every weight is zero"
            )

    def _create_arguments(self, arguments: RowArguments, has_classes: bool, names: Collection[str]) -> None:
        for name, value in arguments.to_dict().items():
            display_name = arguments.get_display_name(name, self.is_eval_set)
            kind = "categorical" if name == "y" and has_classes else ARGUMENT_SPECS[name].kind
            if name in OFFSET_ARGUMENTS:
                self.numeric_arguments[name] = OffsetArgument(display_name, value, names)
            elif kind == "numeric":
                self.numeric_arguments[name] = NumericArgument(display_name, value, names)
            elif kind == "temporal" and TemporalArgument.can_read(value, self.head, names):
                self.numeric_arguments[name] = TemporalArgument(display_name, value, names)
            else:
                self.categorical_arguments[name] = CategoricalArgument(display_name, value, names)

    def _exclude_time_columns(self, names: list[str], views: list[ColumnView]) -> None:
        """A time_index column is a feature if it holds dates. `infer_schema` checks strings and numbers."""
        kinds = {view.field.name: view.field.kind for view in views}
        for name in names:
            if kinds[name] in ("string", "number") and name not in self._excluded_columns:
                self.untyped_time_column = name
            elif kinds[name] != "instant":
                self._excluded_columns.add(name)

    def _check_row_count(self, n_rows: int) -> None:
        if n_rows > MAX_ROWS:
            raise ValueError(f"{self.table_name} has {n_rows:,} rows, but the limit is {MAX_ROWS:,}")

    def _check_size(self, n_rows: int, views: list[ColumnView]) -> None:
        """A fit holds the bins twice: column-major and row-major."""
        self._check_row_count(n_rows)
        width = 0 if self.is_sparse else sum(view.field.width or 1 for view in views)
        check_memory_limit(
            f"the bins of {self.table_name}'s {n_rows:,} rows x {width:,} dense columns",
            n_rows * width,
            0 if self.is_eval_set else n_rows * (width + _MIN_ROW_BYTES),
            "Use fewer rows or columns, or a Dask cluster.",
        )

    def _select_features(self, views: list[ColumnView]) -> list[ColumnView]:
        return [view for view in views if view.field.name not in self._excluded_columns]

    def _select_rows(self, table: Any, start: int, n_rows: int) -> np.ndarray | None:
        """Return the indices of the rows of non-zero weight, or None for all rows."""
        if not self._weights:
            return None
        values, name = self._weights.read_batch(table, start, n_rows), self._weights.argument_name
        if values.ndim != 1:
            raise ValueError(f"{name} must have one value per row, but has shape {values.shape}")
        if len(values) < n_rows:
            raise ValueError(f"{name} has {start + len(values)} rows, but X has more")
        return None if values.all() else np.flatnonzero(values)

    def _count_rows(self) -> tuple[int, int]:
        if not self.is_stream:
            n_input_rows = self.views[0].n_rows
            return n_input_rows, n_input_rows if self._selection is None else len(self._selection)
        projection = (self._weights and self._weights.column_names) or [str(self.views[0].field.name)]
        n_input_rows = n_rows = 0
        for table in iterate_batches(self.table, projection):
            selection = self._select_rows(table, n_input_rows, len(table))
            n_input_rows += len(table)
            n_rows += len(table) if selection is None else len(selection)
        return n_input_rows, n_rows

    def plan_scans(self, n_inputs: int) -> list[range]:
        """Return the range of inputs that each scan reads.

        Parquet is decoded by whole row groups, with read-ahead, so only fewer columns reduce a scan's memory.
        """
        is_large = self.is_stream and self.n_input_rows * n_inputs > _MAX_SINGLE_SCAN_VALUES
        step = -(-n_inputs // _MAX_SCANS) if is_large and is_columnar_scan(self.table) else n_inputs
        return [range(start, min(start + step, n_inputs)) for start in range(0, n_inputs, step)]

    def scan_batches(
        self, reader: TableReader, inputs: Iterable[int], read_arguments: bool = False
    ) -> Iterator[tuple[int, Batch]]:
        """Yield (index of the first row, batch). Only `inputs` are guaranteed to be readable.

        With `read_arguments`, the arguments are read from the same scan, so they match its rows even if a
        stream's order changes between scans.
        """
        arguments = self._arguments if read_arguments else []
        if not self.is_stream:
            for argument in arguments:
                argument.add_batch(self.table, 0, self.n_input_rows)
            if self._cached_batch is None or self._cached_batch[0] is not reader:  # parse strings only once
                X = attach_labels(self.table, self.labels)
                self._cached_batch = reader, reader.match_columns(self.views, X)
            _, batch = self._cached_batch
            yield 0, batch if self._selection is None else batch.take(self._selection)
            return

        schema, weight_columns = reader.schema, self._weights.column_names if self._weights else []
        required = dict.fromkeys(schema.get_column(index).name for index in inputs)
        optional = {column.name for column in schema.columns} - required.keys()
        projection = dict.fromkeys(
            [*required, *(self._argument_columns if read_arguments else weight_columns)]
        )
        n_input_rows = n_rows = 0
        for table in iterate_batches(self.table, list(projection) if schema.named else None):
            batch = reader.match_columns(self._select_features(view_table(table)), table, optional)
            selection = self._select_rows(table, n_input_rows, batch.n_rows)
            start, n_input_rows = n_input_rows, n_input_rows + batch.n_rows
            batch = batch if selection is None else batch.take(selection)
            if n_input_rows > self.n_input_rows or n_rows + batch.n_rows > self.n_rows:
                break
            for argument in arguments:
                argument.add_batch(table, start, self.n_input_rows)
            yield n_rows, batch
            n_rows += batch.n_rows
        else:
            pa.default_memory_pool().release_unused()
            if (n_input_rows, n_rows) == (self.n_input_rows, self.n_rows):
                return
        raise ValueError(
            f"{self.table_name} gave different rows when scanned again; "
            "collect it, or write it to a file first"
        )
