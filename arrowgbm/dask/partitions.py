"""Assigns each worker a contiguous range of a frame's partitions, which it reads as a stream."""

from collections.abc import Iterable, Iterator, Sequence

import dask
import dask.dataframe as dd
import numpy as np
import pyarrow as pa
from dask.optimization import cull
from dask.typing import Key
from distributed import Client, Future, get_worker
from distributed.utils import sync

from arrowgbm.runtime.communicator import Communicator
from arrowgbm.tables.containers import pandas_to_arrow
from arrowgbm.tables.streams import RescannableStream

# Column name -> (has non-null values, has rows, type).
type _ColumnTypes = dict[str, tuple[bool, bool, pa.DataType]]


def assign_partitions(client: Client, frame: dd.DataFrame, addresses: Sequence[str]) -> list[list[Future]]:
    """Return each worker's partitions as futures of Arrow tables, computed on that worker."""
    partitions = frame.to_delayed()
    tables = [dask.delayed(pandas_to_arrow)(partition) for partition in partitions]
    index_ranges = np.array_split(np.arange(len(tables)), len(addresses))
    graph = dict(partitions[0].__dask_graph__())
    workers_by_key: dict[Key, list[str]] = {}  # empty for a task that several workers need
    for address, indices in zip(addresses, index_ranges, strict=True):
        dependencies, _ = cull(graph, [partitions[index].key for index in indices])
        workers_by_key |= {key: [] if key in workers_by_key else [address] for key in dependencies}
        workers_by_key |= {tables[index].key: [address] for index in indices}
    relocatable_keys = {key for key in graph if workers_by_key.get(key)}
    # One call computes them all, so that they share their inputs. Only the tables are pinned.
    with dask.annotate(
        workers=lambda key: workers_by_key.get(key, []),
        allow_other_workers=lambda key: key in relocatable_keys,
    ):
        futures = client.compute(tables, optimize_graph=False)
    return [[futures[index] for index in indices] for indices in index_ranges]


class PartitionStream(RescannableStream):
    """A stream over tables in this worker's store. It holds one at a time, so Dask can spill the others."""

    def __init__(self, keys: Sequence[Key], communicator: Communicator) -> None:
        self._keys = keys
        self._worker = get_worker()
        local_types = _merge_column_types(map(_get_column_types, self._iterate_tables()))
        types = _merge_column_types(communicator.allgather(local_types))
        self.schema = pa.schema([(name, column_type) for name, (_, _, column_type) in types.items()])

    def scan(self) -> Iterator[pa.Table]:
        return (table for table in self._iterate_tables() if len(table))

    def _iterate_tables(self) -> Iterator[pa.Table]:
        async def fetch_table(key: Key) -> pa.Table:  # the store belongs to the worker's event loop
            return self._worker.data[key]

        return (sync(self._worker.loop, fetch_table, key) for key in self._keys)


def _get_column_types(table: pa.Table) -> _ColumnTypes:
    return {
        name: (column.null_count < len(table), len(table) > 0, column.type)
        for name, column in zip(table.column_names, table.columns, strict=True)
    }


def _merge_column_types(candidates: Iterable[_ColumnTypes]) -> _ColumnTypes:
    """Select each column's type, preferring partitions with non-null values, then those with rows.

    Dask infers no reliable type for an empty partition, nor pandas for an all-null column.
    """
    merged: _ColumnTypes = {}
    for types in candidates:
        merged |= {
            name: new for name, new in types.items() if name not in merged or new[:2] > merged[name][:2]
        }
    return merged
