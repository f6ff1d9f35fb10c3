"""Builds the training profile from a binned dataset."""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal

import numpy as np
import pyarrow as pa

from arrowgbm._kernels.binning.value_summary import compute_ranges
from arrowgbm._kernels.columnar.batch import Batch
from arrowgbm._kernels.columnar.category_table import NULL_CODE, TABLE_OFFSET
from arrowgbm._kernels.columnar.code_aggregation import count_by_code
from arrowgbm._kernels.runtime.parallel_map import parallel_map
from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm.dataset.dataset import Dataset
from arrowgbm.dataset.sparse_bins import compute_sparse_ranges
from arrowgbm.ensemble.profile import MAX_PROFILE_EDGES, TrainingProfile, find_null_markers
from arrowgbm.features.numeric import NumericTransform
from arrowgbm.tables.categories import find_categories, take_categories
from arrowgbm.tables.schema import Column, Schema

_DECILES = np.arange(1, 10) / 10
_RANGE_DIGITS = 4  # significant digits of the range's width, so that a bound is rarely one row's exact value
_TASK_ROWS = 1 << 15
# The profile names a category only if this many rows share it, and only in a column that is no identifier.
_MIN_CATEGORY_ROWS = 10
_MIN_BIN_FRACTION = 0.01
_MAX_LISTED_CATEGORIES = 256


class InputRanges:
    """Accumulates this worker's minimum and maximum of each numeric input, which the bins do not retain."""

    def __init__(self, schema: Schema, thread_pool: ThreadPool, is_sparse: bool = False) -> None:
        self.values = np.tile([np.inf, -np.inf], (len(schema.kinds), 1))
        self._kinds, self._thread_pool, self._is_sparse = schema.kinds, thread_pool, is_sparse

    def add_batch(self, batch: Batch, inputs: range) -> None:
        slots = np.array([index for index in inputs if self._kinds[index] != "category"], np.intp)
        if self._is_sparse:  # a single batch
            self.values[slots] = compute_sparse_ranges(batch, slots) + 0.0
            return
        starts = range(0, batch.n_rows, _TASK_ROWS)

        def compute_part(task: int) -> np.ndarray:
            return compute_ranges(batch, slots, starts[task], min(starts[task] + _TASK_ROWS, batch.n_rows))

        parts = parallel_map(self._thread_pool, compute_part, len(starts), 0.5 * batch.n_rows * len(slots))
        self.values[slots] = _merge_ranges([self.values[slots], *parts])


def build_profile(data: Dataset, model_schema: Schema, thread_pool: ThreadPool) -> TrainingProfile | None:
    """Profile the columns that `model_schema`, the pruned schema, uses. Every worker must call it."""
    schema, communicator = data.metadata.schema, data.communicator
    numeric = {
        item.transform.source: item
        for item in data.metadata.features
        if type(item.transform) is NumericTransform
    }
    sparse_columns = {
        item: column
        for column, item in enumerate(data.metadata.sparse_features)
        if model_schema.get_column(item.transform.source).is_used
    }
    numeric |= {item.transform.source: item for item in sparse_columns}
    inputs = [index for index in sorted({*numeric, *data.codes}) if model_schema.get_column(index).is_used]
    if not inputs or data.input_ranges is None:
        return None

    def count_rows(task: int) -> np.ndarray:
        if feature := numeric.get(index := inputs[task]):
            if data.sparse_bins and feature in sparse_columns:
                return data.sparse_bins.count_rows(sparse_columns[feature], feature.n_bins)
            return count_by_code(data.bins[feature], feature.n_bins)
        return count_by_code(data.codes[index], schema.count_categories(index) + TABLE_OFFSET)

    local_counts = parallel_map(thread_pool, count_rows, len(inputs), data.n_rows * len(inputs))
    boundaries = np.cumsum([*map(len, local_counts)])[:-1]
    all_counts = np.split(communicator.allreduce_sum(np.concatenate(local_counts)), boundaries)
    input_ranges = _merge_ranges(communicator.allgather(data.input_ranges[inputs])).tolist()
    null_counts, ranges, edges, bin_counts, categories = [], [], [], [], []
    for index, counts, input_range in zip(inputs, all_counts, input_ranges, strict=True):
        if (feature := numeric.get(index)) and feature.edges is not None:
            input_edges, input_counts = _merge_into_deciles(feature.edges, counts[1:])
            null_counts.append(counts[0])
            ranges.append(_round_outward(*input_range))
        else:
            columns = schema.get_column(index), model_schema.get_column(index)
            markers = find_null_markers(schema.get_column(index)) + TABLE_OFFSET
            null_counts.append(counts[NULL_CODE + TABLE_OFFSET] + counts[markers].sum())
            counts[markers] = 0
            listed, input_counts = _select_categories(*columns, counts[TABLE_OFFSET:])
            input_edges = np.arange(len(input_counts) - 1.0)
            ranges.append((np.nan, np.nan))
            categories.append(listed)
        edges.append(input_edges)
        bin_counts.append(input_counts)
    return TrainingProfile(
        n_rows=data.total_rows,
        inputs=np.array(inputs, np.int32),
        null_counts=np.array(null_counts, np.int64),
        ranges=np.array(ranges),
        n_edges=np.array([*map(len, edges)], np.int64),
        edges=np.concatenate(edges),
        bin_counts=np.concatenate(bin_counts),
        categories=tuple(categories),
    )


def _merge_ranges(parts: list[np.ndarray]) -> np.ndarray:
    stacked = np.array(parts)
    return np.column_stack([stacked[..., 0].min(axis=0), stacked[..., 1].max(axis=0)]) + 0.0  # no -0.0


def _merge_into_deciles(edges: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the edges nearest to the deciles, and the counts between them."""
    cumulative = counts.cumsum()
    if len(edges) == 0:
        return edges, counts
    kept = np.unique(np.abs(cumulative[:-1] - cumulative[-1] * _DECILES[:, None]).argmin(axis=1))
    return edges[kept], np.add.reduceat(counts, np.append(0, kept + 1))


def _round_outward(low: float, high: float) -> tuple[float, float]:
    if low > high:  # no values
        return low, high
    width = high - low if 0 < high - low < math.inf else min(abs(low), abs(high))
    if not 0 < width < math.inf:
        return low, high
    step = Decimal(1).scaleb(Decimal(width).adjusted() + 1 - _RANGE_DIGITS)

    def round_bound(value: float, rounding: str) -> float:
        return float((Decimal(repr(value)) / step).to_integral_value(rounding) * step)

    return round_bound(low, ROUND_FLOOR), round_bound(high, ROUND_CEILING)


def _select_categories(
    column: Column, model_column: Column, counts: np.ndarray
) -> tuple[pa.Array, np.ndarray]:
    """Return the categories to list, those with their own bin first, and the count of each bin.

    Pruning drops the categories that score as unseen ones. The common ones among them are listed too, so
    that `check` does not report them as new.
    """
    categories, model_categories = column.categories, model_column.categories
    assert categories is not None and model_categories is not None
    is_known = find_categories(categories, model_categories) >= 0
    is_known |= column.is_text  # free text has one bin, since new values are normal
    is_identifier = column.is_text or 2 * len(counts) > counts.sum()
    common = np.flatnonzero((counts >= _MIN_CATEGORY_ROWS) & (not is_identifier))
    common = common[np.argsort(-counts[common], kind="stable")]
    n_binned = min(np.count_nonzero(counts[common] >= _MIN_BIN_FRACTION * counts.sum()), MAX_PROFILE_EDGES)
    binned, others = common[:n_binned], common[n_binned:]
    listed = np.append(binned, others[~is_known[others] & (len(counts) <= _MAX_LISTED_CATEGORIES)])
    is_known[listed] = True
    bin_counts = np.append(counts[binned], counts[is_known].sum() - counts[binned].sum())
    return take_categories(categories, listed), bin_counts
