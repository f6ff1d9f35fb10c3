"""Compares the inputs of new rows with the training profile."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
lazy import polars as pl

from arrowgbm._kernels.binning.value_summary import count_at_most
from arrowgbm._kernels.columnar.batch import Batch
from arrowgbm._kernels.columnar.category_table import NULL_CODE, TABLE_OFFSET, UNSEEN_CODE
from arrowgbm._kernels.runtime.parallel_map import parallel_map
from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm.ensemble.ensemble import Ensemble
from arrowgbm.ensemble.profile import TrainingProfile, find_null_markers
from arrowgbm.ensemble.tree_arrays import counts_to_offsets
from arrowgbm.features.encoded import EncodedTransform
from arrowgbm.features.feature import FeatureSlots
from arrowgbm.features.numeric import NumericTransform
from arrowgbm.runtime.threads import get_thread_count
from arrowgbm.tables.categories import find_categories, take_categories
from arrowgbm.tables.parsing import NULL_MARKERS
from arrowgbm.tables.reader import TableReader
from arrowgbm.tables.schema import Column, Schema
from arrowgbm.tables.streams import iterate_batches

MIN_PSI_FRACTION = 1e-4  # replaces the fraction of an empty bin, whose logarithm is infinite
_TASK_ROWS = 1 << 14


class Monitor:
    """Counts each input's values at or below a list of thresholds, from which every statistic follows.

    An input's thresholds are: the largest value below its range, its edges, its maximum, and infinity. A
    category is read as its index in the profile's list, and an unseen one as a value below the range.
    """

    def __init__(self, ensemble: Ensemble) -> None:
        self._has_profile = ensemble.profile is not None
        profile = ensemble.profile or _create_empty_profile(ensemble.schema)
        inputs = profile.inputs.tolist()
        self._schema = schema = _create_reading_schema(ensemble.schema, profile)
        self._reader = TableReader(schema, warns=False)
        self._slots = FeatureSlots((_create_transform(schema, index) for index in inputs), len(schema.kinds))
        self._is_category = np.array([schema.kinds[index] == "category" for index in inputs], bool)
        self._thresholds, self._offsets = _list_thresholds(profile, self._is_category)
        input_columns = np.array(schema.column_indices)[profile.inputs]
        self._columns, self._starts, self._widths = np.unique(
            input_columns, return_index=True, return_counts=True
        )

        # The PSI's bins are the nulls of all inputs, their unseen values, and then the profile's bins.
        bin_inputs, indices = np.arange(len(inputs)).repeat(profile.n_edges + 1), np.arange(len(inputs))
        self._bin_inputs = np.concatenate([indices, indices, bin_inputs])
        self._bin_starts = np.arange(len(bin_inputs)) + 2 * bin_inputs  # each bin's lower threshold
        n_binned = np.bincount(bin_inputs, profile.bin_counts, len(inputs))
        n_unseen = profile.n_rows - profile.null_counts - n_binned
        self._expected = np.concatenate([profile.null_counts, n_unseen, profile.bin_counts]) / profile.n_rows
        self._names = pl.Series("column", [column.name for column in schema.columns])
        self._training_columns = self._describe_training(profile, n_unseen)

    def check_table(self, X: Any, n_jobs: int | None) -> pl.DataFrame:
        thread_pool, reader = ThreadPool(get_thread_count(n_jobs)), self._reader
        counts, n_rows = np.zeros(len(self._thresholds), np.int64), 0
        problems: dict[int, str] = {}
        for table in iterate_batches(X, self._schema.get_projection()):
            try:
                batch = reader.read_batch(table)
            except TypeError, ValueError:
                self._create_reader(()).read_batch(table)  # raises unless particular columns are the cause
                readable = {index for index, column in enumerate(reader.schema.columns) if column.is_used}
                problems |= self._find_problems(table, sorted(readable))
                reader = self._create_reader(readable - problems.keys())
                batch = reader.read_batch(table)
            counts += self._count_batch(self._slots.bind(batch), thread_pool)
            n_rows += batch.n_rows
        statistics = self._compute_statistics(counts, n_rows)
        columns = [self._create_column(name, values, [*problems]) for name, values in statistics.items()]
        messages = pl.Series("problem", [*map(problems.get, range(len(self._names)))], pl.String)
        return pl.DataFrame([self._names, *columns, *self._training_columns, messages])

    def _describe_training(self, profile: TrainingProfile, n_unseen: np.ndarray) -> list[pl.Series]:
        offsets = [self._schema.get_column(index).offset for index in profile.inputs]
        ranges = np.where(profile.ranges[:, :1] <= profile.ranges[:, 1:], profile.ranges, np.nan)
        ranges += np.array(offsets, np.float64)[:, None]
        statistics = {
            "training_null_fraction": profile.null_counts / profile.n_rows,
            "training_unseen_fraction": n_unseen / profile.n_rows,
            "training_min": ranges[:, 0],
            "training_max": ranges[:, 1],
        }
        columns = [self._create_column(name, values) for name, values in statistics.items()]
        return [*columns, pl.Series("is_used", [column.is_used for column in self._schema.columns])]

    def _create_reader(self, column_indices: Collection[int]) -> TableReader:
        """Return a reader that ignores all other columns."""
        columns = (
            column
            if index in column_indices
            else replace(column, is_used=False, categories=column.categories and column.categories[:0])
            for index, column in enumerate(self._schema.columns)
        )
        return TableReader(replace(self._schema, columns=tuple(columns)), warns=False)

    def _find_problems(self, table: Any, column_indices: Sequence[int]) -> dict[int, str]:
        """Return the error that scoring would raise for each column, by bisection."""
        try:
            self._create_reader({*column_indices}).read_batch(table)
        except (TypeError, ValueError) as error:
            if not (middle := len(column_indices) // 2):
                return dict.fromkeys(column_indices, str(error))
            halves = column_indices[:middle], column_indices[middle:]
            return {**self._find_problems(table, half) for half in halves}
        return {}

    def _count_batch(self, batch: Batch, thread_pool: ThreadPool) -> Any:
        starts = range(0, batch.n_rows, _TASK_ROWS)

        def count_part(task: int) -> np.ndarray:
            rows = starts[task], min(starts[task] + _TASK_ROWS, batch.n_rows)
            return count_at_most(batch, self._slots.indices, self._thresholds, self._offsets, *rows)

        cost_ns = 0.2 * batch.n_rows * len(self._thresholds)
        return sum(parallel_map(thread_pool, count_part, len(starts), cost_ns))

    def _compute_statistics(self, counts: np.ndarray, n_rows: int) -> dict[str, np.ndarray]:
        """Return each statistic by input, NaN where it is undefined."""
        first, last, divisor = self._offsets[:-1], self._offsets[1:] - 1, n_rows or np.nan
        n_below, n_above, n_present = counts[first], counts[last] - counts[last - 1], counts[last]
        n_null, n_unseen = n_rows - n_present, n_below * self._is_category
        counts[first], counts[last - 1] = n_unseen, n_present  # a number out of range is in an outer bin
        bin_counts = counts[self._bin_starts + 1] - counts[self._bin_starts]
        actual = np.maximum(np.concatenate([n_null, n_unseen, bin_counts]) / divisor, MIN_PSI_FRACTION)
        expected = np.maximum(self._expected, MIN_PSI_FRACTION)
        return {
            "null_fraction": n_null / divisor,
            "unseen_fraction": n_unseen / divisor,
            "out_of_range_fraction": (n_below - n_unseen + n_above) / divisor,
            "psi": np.bincount(self._bin_inputs, (actual - expected) * np.log(actual / expected), len(first)),
        }

    def _create_column(self, name: str, by_input: np.ndarray, problems: Sequence[int] = ()) -> pl.Series:
        """An embedding has the mean fractions of its elements, their joint range and their largest PSI."""
        values = np.full(len(self._schema.columns), np.nan)
        if name.endswith("fraction"):
            values[self._columns] = np.add.reduceat(by_input, self._starts) / self._widths
        else:
            extremum = np.fmin if name == "training_min" else np.fmax
            values[self._columns] = extremum.reduceat(by_input, self._starts)
        if not self._has_profile and name not in ("null_fraction", "unseen_fraction"):
            values[:] = np.nan
        if problems:  # so that an alert on the PSI alone also covers them
            values[problems] = np.inf if name == "psi" else np.nan
        return pl.Series(name, values, nan_to_null=True)


def _list_thresholds(profile: TrainingProfile, is_category: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the thresholds of all inputs, and each input's range of them."""
    low, high = np.where(is_category[:, None], [0, np.inf], profile.ranges).T
    high = np.maximum(low, high)  # without training values, both are infinite
    below = np.where(low == -np.inf, np.nan, np.nextafter(low, -np.inf))
    parts = (
        (below[index], *profile.edges[start:stop], high[index], np.inf)
        for index, (start, stop) in enumerate(pairwise(profile.edge_offsets))
    )
    return np.array([*part for part in parts], np.float64), counts_to_offsets(profile.n_edges + 3)


def _create_transform(schema: Schema, index: int) -> NumericTransform | EncodedTransform:
    if schema.kinds[index] != "category":
        return NumericTransform(index)
    table = np.arange(-TABLE_OFFSET, schema.count_categories(index), dtype=np.float64)
    column = schema.get_column(index)
    table[np.append(NULL_CODE, find_null_markers(column)) + TABLE_OFFSET] = np.nan
    table[UNSEEN_CODE + TABLE_OFFSET] = 0 if column.is_text else -1  # new text is normal
    return EncodedTransform(index, table)


def _create_reading_schema(schema: Schema, profile: TrainingProfile) -> Schema:
    """Return the schema with the profile's categories first, so that a code is an index into them."""
    inputs = [index for index in profile.inputs.tolist() if schema.kinds[index] == "category"]
    columns = {}
    for index, listed in zip(inputs, profile.categories, strict=True):
        known = schema.categories[index]
        others = take_categories(known, np.flatnonzero(find_categories(known, listed) < 0))
        column = replace(schema.get_column(index), categories=pa.concat_arrays([listed, others]))
        columns[index] = _add_null_markers(column) if column.text_format else column
    return schema.replace_columns(columns)


def _add_null_markers(column: Column) -> Column:
    """Append the markers that the column lacks. The reader matches their other cases."""
    assert column.categories is not None
    present = {text.strip().lower() for text in column.categories.take(find_null_markers(column)).to_pylist()}
    added = pa.array(sorted(NULL_MARKERS - present), column.categories.type)
    return replace(column, categories=pa.concat_arrays([column.categories, added]))


def _create_empty_profile(schema: Schema) -> TrainingProfile:
    """For an imported model or an older file, of which only null and unseen fractions can be reported."""
    inputs = [index for index in range(len(schema.kinds)) if schema.get_column(index).is_used]
    zeros, ranges = np.zeros(len(inputs), np.int64), np.full((len(inputs), 2), np.nan)
    categories = tuple(values[:0] for index in inputs if (values := schema.categories[index]) is not None)
    return TrainingProfile(
        1, np.array(inputs, np.int32), zeros, ranges, zeros, np.empty(0), zeros, categories
    )
