"""Compact summaries of a dataset's rows, for finding equal and similar ones. Workers obtain equal results."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from arrowgbm._kernels.columnar.code_aggregation import gather_by_code
from arrowgbm._kernels.columnar.row_similarity import SIGNATURE_BYTES
from arrowgbm._kernels.runtime.counter_rng import derive_seed, generate_uniform
from arrowgbm._kernels.runtime.parallel_map import parallel_map
from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm.dataset.dataset import Dataset
from arrowgbm.dataset.row_hashes import HASH_MULTIPLIER, hash_columns, list_hashed_columns

SAMPLE_ROWS, CHUNK_ROWS = 4096, 30_000
BYTE_LIMIT = 32  # signature bytes that differ by more, an eighth of the rows, are simply different
MIN_STABILITY = 0.5  # of a column that describes an entity


class RowProfile:
    """Every worker must use it in the same way. `sample` has ascending global row indices."""

    def __init__(self, data: Dataset, thread_pool: ThreadPool | None = None) -> None:
        self.data, self._thread_pool = data, thread_pool or ThreadPool(1)
        self.sample = np.arange(data.total_rows)
        if data.total_rows > SAMPLE_ROWS:
            self.sample = np.unique(draw_integers("profile sample", data.total_rows, SAMPLE_ROWS))
        self.sample_targets = self.gather_rows(data.target, self.sample)

    def gather_rows(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the entries of the per-row `values` at the global indices `rows`, which have any shape."""
        if self.data.communicator.size == 1:
            return values[rows]
        distinct, inverse = np.unique(rows, return_inverse=True)
        local = distinct - self.data.first_row
        return self.gather_all(values[local[(local >= 0) & (local < self.data.n_rows)]])[inverse]

    def gather_all(self, values: np.ndarray) -> np.ndarray:
        return np.concatenate(self.data.communicator.allgather(values))

    def map_chunks[Result](
        self, function: Callable[[slice], Result], per_thread: bool = False
    ) -> list[Result]:
        """Apply `function` in parallel to ranges of the local rows: cache-sized, or one per thread."""
        size = max(CHUNK_ROWS, -(-self.data.n_rows // self._thread_pool.size) if per_thread else 0)
        chunks = [slice(start, start + size) for start in range(0, self.data.n_rows or 1, size)]
        return parallel_map(
            self._thread_pool, lambda index: function(chunks[index]), len(chunks), 50 * self.data.n_rows
        )

    def get_local_rows(self, values: np.ndarray) -> np.ndarray:
        return values[self.data.first_row : self.data.first_row + self.data.n_rows]

    @cached_property
    def hashes(self) -> np.ndarray:
        columns = list_hashed_columns(self.data, self.data.total_rows)
        return np.concatenate(
            self.map_chunks(lambda rows: hash_columns([column[rows] for column in columns]))
        )

    @cached_property
    def _sample_counts(self) -> list[np.ndarray]:
        return [np.bincount(self.gather_rows(column, self.sample)) for column in _list_columns(self.data)]

    @cached_property
    def collision_probabilities(self) -> list[float]:
        """For each column, the probability that two random rows have the same bin or category."""
        return [int(counts @ counts) / len(self.sample) ** 2 for counts in self._sample_counts]

    def count_chance_copies(self) -> float:
        """Return the expected number of rows that equal a given one, if the columns are independent."""
        probability = math.prod(self.collision_probabilities)
        if self.data.sparse_bins:
            hashes = self.gather_rows(self.data.sparse_bins.hash_rows(), self.sample)
            counts = np.unique_counts(hashes).counts
            probability *= int(counts @ counts) / len(self.sample) ** 2
        return probability * self.data.total_rows

    @cached_property
    def signature_columns(self) -> list[int]:
        """The most diverse of the columns of `_list_columns`, with one per input: the rest derive from it."""
        _, columns = np.unique(list_sources(self.data), return_index=True)
        order = np.argsort(np.take(self.collision_probabilities, columns), kind="stable")
        return sorted(columns[order[:SIGNATURE_BYTES]].tolist())

    @cached_property
    def signatures(self) -> np.ndarray:
        """uint8 (n_rows, SIGNATURE_BYTES): the quantile of each number, and a hash of each category."""
        columns, lookups = _list_columns(self.data), []
        for index in self.signature_columns:
            codes = np.arange(int(columns[index].max(initial=0)) + 1)
            if index < len(self.data.bins):
                ranks = np.cumsum([0, *self._sample_counts[index]])
                first, end = ranks.take([codes, codes + 1], mode="clip")
                table = (first + end) * 127.5 // ranks[-1]  # the bin's middle rank, scaled to a byte
            else:
                table = codes.astype(np.uint64) * HASH_MULTIPLIER >> np.uint64(56)
            lookups.append((table.astype(np.uint8), np.ascontiguousarray(columns[index])))
        signatures = np.zeros((self.data.n_rows, SIGNATURE_BYTES), np.uint8)

        def fill_rows(rows: slice) -> None:
            values = np.array([gather_by_code(table, column[rows]) for table, column in lookups])
            signatures[rows, : len(lookups)] = values.T

        self.map_chunks(fill_rows)
        return signatures

    def compare_targets(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return each pair of targets' distance: 0 or 1 for classes, else the squared rank difference."""
        if self.data.metadata.classes is not None:
            return (first != second).astype(np.float64)
        n_outputs = math.prod(self.data.target.shape[1:])
        outputs = zip(
            *(item.reshape(-1, n_outputs).T for item in (self.sample_targets, first, second)), strict=True
        )
        return sum(
            (_compute_ranks(sample, left) - _compute_ranks(sample, right)) ** 2.0
            for sample, left, right in outputs
        )

    def compute_stability(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return, per signature byte, how much closer the pairs are than random ones: 1 if equal."""
        sample = self.gather_rows(self.signatures, self.sample)
        random = sample[draw_integers("random pairs", len(sample), len(first))]
        paired, unpaired = (
            np.abs(first.astype(np.int64) - other).clip(max=BYTE_LIMIT).sum(axis=0)
            for other in (second, random)
        )
        return (unpaired - paired) / np.maximum(unpaired, len(first))


def _list_columns(data: Dataset) -> list[np.ndarray]:
    return [*data.bins.values(), *data.codes.values()]


def list_sources(data: Dataset) -> np.ndarray:
    """Return the input that each of `_list_columns` comes from."""
    return np.array([*(feature.transform.source for feature in data.bins), *data.codes])


def compute_correlation(paired_distances: np.ndarray, other_distances: np.ndarray) -> float:
    """Return 1 if paired rows are equal, and 0 if they are on average as distant as other rows."""
    baseline = other_distances.mean()
    return float(1 - paired_distances.mean() / baseline) if baseline else 0.0


def draw_integers(purpose: str, limit: int, count: int) -> np.ndarray:
    """Return integers in `[0, limit)`. Clusters are a property of the data, so the seed is fixed."""
    return (generate_uniform(derive_seed(0, purpose), 0, count) * limit).astype(np.intp)


def _compute_ranks(sample: np.ndarray, values: np.ndarray) -> np.ndarray:
    sample = np.sort(sample)
    return sample.searchsorted(values) + sample.searchsorted(values, "right")
