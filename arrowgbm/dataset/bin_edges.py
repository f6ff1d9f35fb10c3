"""Bin edges of numeric features, independent of chunking, thread count and worker count."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Literal

import numpy as np

from arrowgbm._kernels.binning.batch_binning import read_numbers
from arrowgbm._kernels.binning.bin_edges import (
    compute_edges_from_counts,
    compute_edges_from_nonzeros,
    compute_edges_from_samples,
)
from arrowgbm._kernels.binning.sparse_binning import count_nonzeros, extract_nonzeros
from arrowgbm._kernels.binning.value_counter import ValueCounter
from arrowgbm._kernels.columnar.batch import Batch
from arrowgbm._kernels.runtime.counter_rng import derive_seed, generate_uniform
from arrowgbm._kernels.runtime.parallel_map import parallel_map
from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm.runtime.communicator import Communicator

type BinningStrategy = Literal["quantile", "linear", "rank"]
type Scan = Callable[[np.ndarray], Iterator[tuple[int, Batch]]]

_BLOCK_FEATURES = 16  # features that share a cache line in a row-major float32 matrix
_SAMPLE_ROWS = 1 << 15
_SAMPLE_VALUES = 1 << 22
_MIN_SAMPLES_PER_BIN = 16
_COUNT_ROWS_PER_TASK = 1 << 20  # bounds the latency of KeyboardInterrupt


def sample_rows(
    first_row: int, n_rows: int, total_rows: int, n_features: int, max_bins: int, seed: int
) -> np.ndarray | None:
    """Return this worker's rows of a sample stratified by row index, or None if all rows are sampled.

    The table is divided into equal row ranges, and one random row is drawn from each.
    """
    sample_size = max(min(_SAMPLE_ROWS, _SAMPLE_VALUES // n_features), _MIN_SAMPLES_PER_BIN * max_bins)
    if total_rows <= sample_size:
        return None
    bounds = np.arange(sample_size + 1) * total_rows // sample_size
    offsets = generate_uniform(derive_seed(seed, "binning"), 0, sample_size) * np.diff(bounds)
    rows = bounds[:-1] + offsets.astype(np.int64)
    start, stop = np.searchsorted(rows, [first_row, first_row + n_rows])
    return rows[start:stop] - first_row


class BinEdgeFinder:
    """Computes edges from a row sample, or from exact value counts for low-cardinality features."""

    def __init__(
        self,
        scan: Scan,
        n_rows: int,
        sample: np.ndarray | None,
        strategy: BinningStrategy,
        max_bins: int,
        thread_pool: ThreadPool,
        communicator: Communicator,
        is_sparse: bool = False,
    ) -> None:
        """With `is_sparse`, a scan yields all rows as one batch of a sparse matrix."""
        self._scan = scan
        self._is_sparse = is_sparse
        self._n_rows = n_rows
        self._sample = sample
        self._strategy = strategy
        self._n_bins = max_bins - 1  # one bin is reserved for missing values
        self._thread_pool = thread_pool
        self._communicator = communicator
        # All workers must partition the features into the same blocks.
        self._n_threads = max(communicator.allgather(thread_pool.size))

    def find(self, features: np.ndarray, sample_bytes: int) -> list[np.ndarray]:
        """Return each feature's edges. Each scan samples as many features as fit in `sample_bytes`."""
        if not self._is_sparse:
            return self._find_by_sampling(features, sample_bytes)
        [(_, batch)] = self._scan(features)
        is_rare = count_nonzeros(batch, features) < self._n_bins  # so each distinct value gets a bin
        values, _, offsets = extract_nonzeros(batch, features[is_rare])
        rare = iter(compute_edges_from_nonzeros(values, offsets, self._n_rows))
        others = iter(self._find_by_sampling(features[~is_rare], sample_bytes))
        return [next(rare if flag else others) for flag in is_rare.tolist()]

    def _find_by_sampling(self, features: np.ndarray, sample_bytes: int) -> list[np.ndarray]:
        sample_size = self._n_rows if self._sample is None else len(self._sample)
        bytes_per_feature = 8 * max(1, sum(self._communicator.allgather(sample_size)))
        features_per_scan = max(sample_bytes // bytes_per_feature, 1)
        samples = np.empty((min(features_per_scan, len(features)), sample_size))
        edges_by_feature: dict[int, np.ndarray | None] = {}
        for start in range(0, len(features), features_per_scan):
            group = features[start : start + features_per_scan]
            sampled_edges = self._find_from_samples(group, samples[: len(group)])
            edges_by_feature.update(zip(group.tolist(), sampled_edges, strict=True))
        if low_cardinality := [feature for feature, edges in edges_by_feature.items() if edges is None]:
            exact_edges = self._find_from_counts(np.array(low_cardinality, np.intp))
            edges_by_feature.update(zip(low_cardinality, exact_edges, strict=True))
        return [edges for edges in edges_by_feature.values() if edges is not None]

    def _partition_features(self, n_features: int) -> list[slice]:
        n_blocks = -(-n_features // (_BLOCK_FEATURES * self._n_threads)) * self._n_threads
        width = -(-n_features // n_blocks)
        return [slice(start, start + width) for start in range(0, n_features, width)]

    def _find_from_samples(self, features: np.ndarray, samples: np.ndarray) -> list[np.ndarray | None]:
        """Return each feature's edges, or None if its cardinality is so low that it needs exact counts."""
        value_ranges = np.full((len(features), 2), [np.inf, -np.inf])
        for start, batch in self._scan(features):
            if self._strategy == "linear":
                _update_ranges(value_ranges, batch, features)
            self._read_sample(batch, start, features, samples)
        if self._communicator.size > 1:
            all_samples, all_ranges = zip(*self._communicator.allgather((samples, value_ranges)), strict=True)
            samples = np.hstack(all_samples)
            stacked = np.stack(all_ranges)
            value_ranges[:, 0], value_ranges[:, 1] = stacked[..., 0].min(axis=0), stacked[..., 1].max(axis=0)

        blocks = self._partition_features(len(features))
        results = parallel_map(
            self._thread_pool,
            lambda block: compute_edges_from_samples(
                samples[blocks[block]], self._n_bins, self._strategy == "rank"
            ),
            len(blocks),
            6 * samples.size,
        )
        min_distinct_values = 0 if self._sample is None else 2 * (self._n_bins + 1)
        return [
            None if n_values < min_distinct_values else self._apply_strategy(edges, n_values, value_range)
            for (edges, n_values), value_range in zip(chain.from_iterable(results), value_ranges, strict=True)
        ]

    def _apply_strategy(self, edges: np.ndarray, n_values: int, value_range: np.ndarray) -> np.ndarray:
        """Return equal-width edges over `value_range` if the strategy is linear and values outnumber bins."""
        if self._strategy != "linear" or n_values <= self._n_bins or not value_range[0] < value_range[1]:
            return edges
        fractions = np.arange(1, self._n_bins) / self._n_bins
        return np.unique(value_range[0] * (1 - fractions) + value_range[1] * fractions) + 0.0  # -0.0 -> 0.0

    def _read_sample(self, batch: Batch, start: int, features: np.ndarray, samples: np.ndarray) -> None:
        if self._sample is not None:
            first, stop = np.searchsorted(self._sample, [start, start + batch.n_rows])
            batch, start = batch.take(self._sample[first:stop] - start), int(first)
        blocks = self._partition_features(len(features))
        parallel_map(
            self._thread_pool,
            lambda block: read_numbers(batch, features[blocks[block]], samples[blocks[block]], start),
            len(blocks),
            2 * batch.n_rows * len(features),
        )

    def _find_from_counts(self, features: np.ndarray) -> list[np.ndarray]:
        counters = [ValueCounter(features[block]) for block in self._partition_features(len(features))]

        def count_values(batch: Batch, start: int, block: int) -> None:
            counters[block].add(batch, start, start + _COUNT_ROWS_PER_TASK)

        for _, batch in self._scan(features):
            estimated_cost_ns = 2 * min(batch.n_rows, _COUNT_ROWS_PER_TASK) * len(features)
            for start in range(0, batch.n_rows, _COUNT_ROWS_PER_TASK):
                task = partial(count_values, batch, start)
                parallel_map(self._thread_pool, task, len(counters), estimated_cost_ns)
        gathered = self._communicator.allgather([counter.get_value_counts() for counter in counters])

        def compute_block_edges(block: int) -> list[np.ndarray]:
            values, counts = map(np.hstack, zip(*(blocks[block] for blocks in gathered), strict=True))
            results = compute_edges_from_counts(values, counts, self._n_bins, self._strategy == "rank")
            if self._strategy != "linear":
                return [edges for edges, _ in results]
            return [
                self._apply_strategy(edges, n_values, _compute_finite_range(row))
                for (edges, n_values), row in zip(results, values, strict=True)
            ]

        estimated_cost_ns = 30 * sum(values.size for worker_counts in gathered for values, _ in worker_counts)
        block_edges = parallel_map(self._thread_pool, compute_block_edges, len(counters), estimated_cost_ns)
        return [*edges for edges in block_edges]


def _compute_finite_range(values: np.ndarray) -> np.ndarray:
    finite = np.isfinite(values)
    return np.array([values.min(initial=np.inf, where=finite), values.max(initial=-np.inf, where=finite)])


def _update_ranges(value_ranges: np.ndarray, batch: Batch, features: np.ndarray) -> None:
    for value_range, feature in zip(value_ranges, features, strict=True):
        low, high = _compute_finite_range(batch.get_numbers(feature))
        value_range[:] = min(value_range[0], low), max(value_range[1], high)
