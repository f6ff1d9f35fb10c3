"""Runs an attribution over a table in chunks, with a memory check and a progress bar."""

import math
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

import numpy as np

from arrowgbm._kernels.columnar.batch import Batch
from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm.explain.explainer import Attribution, Explainer
from arrowgbm.runtime.memory import check_memory_limit
from arrowgbm.runtime.progress import DelayedProgressBar
from arrowgbm.runtime.threads import get_thread_count

CHUNK_COST_NS = 3e8
MAX_CHUNK_VALUES = 1 << 21
BLOCK_ROWS = 64  # a multiple of the kernel's block size on every instruction set
PROGRESS_DELAY_SECONDS = 2


class AttributionRunner:
    def __init__(self, explainer: Explainer, attribution: Attribution, n_jobs: int | None) -> None:
        self._explainer, self._attribution, self._n_jobs = explainer, attribution, n_jobs

    def read_batches(self, X: Any) -> list[Batch]:
        """Read all of X. Raise MemoryError as soon as its result would exceed the memory limit."""
        batches, n_rows = [], 0
        for batch in self._explainer.reader.read_batches(X):
            batches.append(batch)
            self.check_memory(n_rows := n_rows + batch.n_rows)
        return batches

    def check_memory(self, n_rows: int) -> None:
        attribution, shape = self._attribution, (n_rows, *self._attribution.row_shape)
        description = f"{attribution.description} of shape {' x '.join(f'{length:,}' for length in shape)}"
        check_memory_limit(
            description, 8 * math.prod(shape), attribution.working_bytes, "Explain fewer rows at a time."
        )

    def explain_table(self, X: Any) -> np.ndarray:
        return self.explain_batches(self.read_batches(X))

    def explain_batches(self, batches: list[Batch]) -> np.ndarray:
        out = np.zeros((sum(batch.n_rows for batch in batches), *self._attribution.row_shape))
        for _ in self.iterate_chunks(batches, len(out), out):
            pass
        return out

    def iterate_chunks(
        self, batches: Iterable[Batch], n_rows: int | None = None, out: np.ndarray | None = None
    ) -> Iterator[np.ndarray]:
        """Yield the results of successive rows, as views of `out` if it is given."""
        attribution = self._attribution
        read_values = attribution.read_values or self._explainer.read_features
        thread_pool = ThreadPool(1 if n_rows == 1 else get_thread_count(self._n_jobs))
        chunk_rows, position = self.compute_chunk_rows(), 0
        progress = DelayedProgressBar(
            attribution.description, unit="rows", total=n_rows, delay=PROGRESS_DELAY_SECONDS
        )
        with closing(progress):
            for batch in batches:
                for start in range(0, batch.n_rows, chunk_rows):
                    count = min(chunk_rows, batch.n_rows - start)
                    if out is None:
                        chunk = np.zeros((count, *attribution.row_shape))
                    else:
                        chunk = out[position : position + count]
                    attribution.accumulate(read_values(batch, start, start + count), chunk, thread_pool)
                    position += count
                    progress.advance(count)
                    yield chunk

    def compute_chunk_rows(self) -> int:
        """Return the number of rows that take about CHUNK_COST_NS."""
        n_threads = get_thread_count(self._n_jobs)
        n_inputs, *_, n_outputs = self._attribution.row_shape
        memory_bound = MAX_CHUNK_VALUES // (len(self._explainer.ensemble.features) + n_inputs * n_outputs)
        thread_rows = max(
            CHUNK_COST_NS / (self._attribution.row_cost_ns + 1), self._attribution.min_thread_rows
        )
        granularity = BLOCK_ROWS * n_threads
        return max(int(min(memory_bound, n_threads * thread_rows)) // granularity, 1) * granularity
