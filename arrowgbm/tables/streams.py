"""Tables that are read batch by batch: lazy frames, datasets and record batch readers."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import IO, Any

import numpy as np
import pyarrow as pa
lazy import polars as pl

from arrowgbm.runtime.fork import check_polars_usable
from arrowgbm.tables.array_conversion import to_arrow
from arrowgbm.tables.containers import is_instance

_VALUES_PER_BATCH = 1 << 21
_OBJECT_SAMPLE_ROWS = 1024
_OFFSET_TYPE_BY_VIEW_TYPE = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


class RescannableStream:
    """A stream that can be read any number of times."""

    schema: pa.Schema

    def scan(self) -> Iterable[pa.RecordBatch | pa.Table]:
        raise NotImplementedError


class SpooledStream(RescannableStream):
    """A one-shot stream spooled to `file`, so that it can be scanned repeatedly."""

    def __init__(self, reader: pa.RecordBatchReader, file: IO[bytes]) -> None:
        self.schema = pa.schema(map(_replace_view_types, reader.schema), reader.schema.metadata)
        self._file = file
        with pa.ipc.new_stream(file, self.schema) as writer:
            for batch in reader:
                writer.write_batch(batch if batch.schema == self.schema else batch.cast(self.schema))

    def scan(self) -> pa.RecordBatchReader:
        self._file.seek(0)
        return pa.ipc.open_stream(self._file)


def _replace_view_types(field: pa.Field) -> pa.Field:
    """IPC writes all text buffers of a string view array, however few of its rows a slice keeps."""
    data_type = field.type
    if pa.types.is_dictionary(data_type):
        values = _replace_view_types(field.with_type(data_type.value_type))
        return field.with_type(pa.dictionary(data_type.index_type, values.type, data_type.ordered))
    if pa.types.is_struct(data_type):
        return field.with_type(pa.struct(map(_replace_view_types, data_type)))
    if pa.types.is_list(data_type) or pa.types.is_large_list(data_type):
        return field.with_type(pa.large_list(_replace_view_types(data_type.value_field)))
    if isinstance(data_type, pa.JsonType):
        return field.with_type(pa.large_string())
    if isinstance(data_type, pa.BaseExtensionType):  # not hashable
        return field
    return field.with_type(_OFFSET_TYPE_BY_VIEW_TYPE.get(data_type, data_type))


def is_stream(X: Any) -> bool:
    return _is_stream_type(X.__class__)


@lru_cache(maxsize=64)
def _is_stream_type(container_type: type) -> bool:
    def is_subclass_of(*paths: str) -> bool:
        parts = (path.rpartition(".") for path in paths)
        classes = tuple(getattr(sys.modules.get(module), name, ()) for module, _, name in parts)
        return issubclass(container_type, classes)

    scan_types = ("polars.LazyFrame", "pyarrow.dataset.Dataset", "pyarrow.dataset.Scanner")
    if issubclass(container_type, RescannableStream) or is_subclass_of(*scan_types):
        return True
    table_types = ("polars.DataFrame", "pandas.DataFrame", "pyarrow.Table", "pyarrow.RecordBatch")
    column_types = ("polars.Series", "pandas.Series", "pyarrow.ChunkedArray", "pyarrow.Array")
    is_arrow = hasattr(container_type, "__arrow_c_stream__") or hasattr(container_type, "__arrow_c_array__")
    return is_arrow and not is_subclass_of(*table_types, *column_types)


def is_one_shot(X: Any) -> bool:
    return is_stream(X) and not (
        isinstance(X, RescannableStream) or _is_lazy_frame(X) or is_instance(X, "pyarrow.dataset", "Dataset")
    )


def is_columnar_scan(X: Any) -> bool:
    """Return whether X only scans Parquet files, so that projection is cheap and row order is stable."""
    if _is_lazy_frame(X):
        plan_nodes = [line.strip() for line in X.explain().splitlines()]
        return next(node for node in plan_nodes if not node.startswith("simple π")).startswith("Parquet SCAN")
    return is_instance(X, "pyarrow.dataset", "FileSystemDataset") and is_instance(
        X.format, "pyarrow.dataset", "ParquetFileFormat"
    )


def open_reader(X: Any) -> pa.RecordBatchReader:
    """Return a RecordBatchReader for a one-shot stream."""
    if isinstance(X, pa.RecordBatchReader):
        return X
    if is_instance(X, "pyarrow.dataset", "Scanner"):
        return X.to_reader()
    return pa.RecordBatchReader.from_stream(X if hasattr(X, "__arrow_c_stream__") else pa.record_batch(X))


def get_empty_table(stream: Any) -> Any:
    """Return an empty table with the stream's schema."""
    if not _is_lazy_frame(stream):
        return create_empty_table(stream.schema)
    check_polars_usable("reading a LazyFrame")
    table = pl.DataFrame(schema=stream.collect_schema())
    for index, (name, dtype) in enumerate(table.schema.items()):
        if dtype == pl.Object:  # only its values tell its type
            sample = stream.select(pl.nth(index)).drop_nulls().head(_OBJECT_SAMPLE_ROWS).collect().to_series()
            values = to_arrow(np.fromiter(sample, object, len(sample)), f"column {name!r}")
            table.replace_column(index, pl.Series(name, values[:0]))
    return table


def create_empty_table(schema: pa.Schema) -> pa.Table:
    return pa.Table.from_batches([], schema)  # `Schema.empty_table` fails for unions


def iterate_batches(X: Any, required_columns: Sequence[str] | None = None) -> Iterator[Any]:
    """Yield a stream's rows as one or more in-memory tables. Any other X is yielded unchanged.

    Columns outside `required_columns` may be omitted.
    """
    if not is_stream(X):
        yield X
        return
    if is_one_shot(X):
        X = scan = open_reader(X)
    elif isinstance(X, RescannableStream):
        scan = X.scan()
    else:
        names = X.collect_schema().names() if _is_lazy_frame(X) else X.schema.names
        selected = list(required_columns if required_columns and {*required_columns} <= {*names} else names)
        scan = _scan_lazy_frame(X, names, selected) if _is_lazy_frame(X) else _scan_dataset(X, selected)
    is_empty = True
    for batch in scan:
        is_empty = False
        yield batch
    if is_empty:
        yield get_empty_table(X)


def _is_lazy_frame(X: Any) -> bool:
    return is_instance(X, "polars", "LazyFrame")


def _scan_lazy_frame(X: Any, names: list[str], selected: list[str]) -> Iterator[Any]:
    check_polars_usable("reading a LazyFrame")
    # Select by index, because Polars interprets some names as patterns.
    index_by_name = {name: index for index, name in enumerate(names)}
    return X.select(pl.nth([index_by_name[name] for name in selected])).collect_batches()


def _scan_dataset(X: Any, names: list[str]) -> Iterator[pa.RecordBatch]:
    batch_size = max(_VALUES_PER_BATCH // max(len(names), 1), 1024)
    try:
        fragments = X.get_fragments() if is_columnar_scan(X) else None
    except ValueError:  # a filtered dataset does not expose its fragments
        fragments = None
    if fragments is None:
        yield from X.to_batches(columns=names, batch_size=batch_size, batch_readahead=1, fragment_readahead=1)
        return
    # One row group at a time, because a scanner prefetches up to a gigabyte.
    for fragment in fragments:
        for row_group in fragment.split_by_row_group():
            yield from row_group.to_batches(schema=X.schema, columns=names, batch_size=batch_size)
