"""Runs the predictor kernel over any supported container."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from arrowgbm._kernels.columnar.batch import Batch
from arrowgbm._kernels.prediction.predictor import OutputType, PredictorKernel
from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm.ensemble.ensemble import Ensemble
from arrowgbm.ensemble.links import allows_shared_offset
from arrowgbm.prediction.compiler import compile_ensemble
from arrowgbm.prediction.monitoring import Monitor
from arrowgbm.prediction.outputs import Output, Outputs
from arrowgbm.prediction.unknown_values import MIN_CHECKED_ROWS, UnknownValueCheck
from arrowgbm.runtime.threads import get_thread_count
from arrowgbm.serialization import model_file
from arrowgbm.tables.argument_cursor import ArgumentCursor, read_record_argument
from arrowgbm.tables.labeled_table import detach_labels
from arrowgbm.tables.offsets import Offset, evaluate_on_record, validate_exposure_link
from arrowgbm.tables.reader import TableReader
from arrowgbm.tables.records import RecordReader
from arrowgbm.tables.streams import is_stream, iterate_batches

_MIN_PARALLEL_COST_NS = 4e4
# At most one pool per size, shared by all models. A caller that finds it busy runs single-threaded, so the
# threads of a server or of Polars do not multiply ours. A forked child has no workers, and starts empty.
_idle_pools: dict[int, list[ThreadPool]] = {}
os.register_at_fork(after_in_child=_idle_pools.clear)


class Predictor:
    def __init__(self, ensemble: Ensemble) -> None:
        self.ensemble = ensemble
        self.reader = TableReader(ensemble.schema)
        self.outputs = Outputs(ensemble)
        compiled = compile_ensemble(ensemble)
        self._slots, self._kernel = compiled.slots, PredictorKernel(compiled)
        self._broadcasts_offset = allows_shared_offset(ensemble.output.link)
        self._offset_width = 1 if ensemble.output.has_dispersion else ensemble.n_outputs
        # For one row of floats, the table reader would take longer than the trees.
        self._accepts_dense_row = (
            set(ensemble.schema.kinds) == {"number"}
            and self._slots.n_slots == len(ensemble.schema.kinds)
            and not ensemble.output.needs_offset
            and not any(column.offset for column in ensemble.schema.columns)
        )
        self._truncated: Predictor | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_predictor, (model_file.encode_ensemble(self.ensemble),)

    def replace_columns(self, columns: dict[str, Output]) -> Predictor:
        """Return a predictor with other output columns, which shares the compiled trees."""
        predictor = object.__new__(Predictor)
        vars(predictor).update(vars(self), outputs=self.outputs.replace_columns(columns))
        return predictor

    def truncate_rounds(self, n_rounds: int) -> Predictor:
        """Return a predictor of the first `n_rounds` rounds. The last one is kept for the next call."""
        ensemble, truncated = self.ensemble, self._truncated
        is_integer = isinstance(n_rounds, Integral) and not isinstance(n_rounds, bool)
        if not is_integer or not 0 <= n_rounds <= ensemble.n_rounds:
            raise ValueError(f"n_rounds must be an integer from 0 to {ensemble.n_rounds:,}, not {n_rounds!r}")
        if truncated is None or truncated.ensemble.n_rounds != n_rounds:
            offsets = ensemble.round_offsets[: n_rounds + 1]
            trees = ensemble.trees.slice_trees(0, offsets[-1])
            truncated = self._truncated = Predictor(replace(ensemble, trees=trees, round_offsets=offsets))
        return truncated

    @cached_property
    def _unknown_value_check(self) -> UnknownValueCheck:
        return UnknownValueCheck(self.ensemble)

    @cached_property
    def _record_reader(self) -> RecordReader:
        return RecordReader(self.reader)

    @cached_property
    def monitor(self) -> Monitor:
        return Monitor(self.ensemble)

    def score_table(self, X: Any, output_type: OutputType, offset: Any, n_jobs: int | None) -> np.ndarray:
        if self._accepts_dense_row and type(X) is np.ndarray and offset is None and X.ndim == 2:
            scores = self._kernel.predict_row(X, output_type) if len(X) == 1 else None
            if scores is not None:
                return scores
        offsets = self.open_offsets(offset)
        if offsets is None and (type(X) is np.ndarray or not is_stream(X)):
            return self.score_batch(self.reader.read_batch(X), None, output_type, n_jobs)
        tables = self.scan_table(X, offsets)
        parts = [scores for _, scores in self.score_stream(tables, output_type, offsets, n_jobs)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def score_record(self, record: Any, output_type: OutputType, offset: Any) -> np.ndarray:
        if self._accepts_dense_row and type(record) is np.ndarray and offset is None:
            scores = self._kernel.predict_row(record, output_type)
            if scores is not None:
                return scores
        batch = self._slots.bind(self._record_reader.read_batch(record))
        if resolved := self.resolve_offset(offset):
            value = evaluate_on_record(resolved.value, detach_labels(record)[0])
            offset = read_record_argument(
                record, value, resolved.argument_name, self._offset_width, self._broadcasts_offset
            )
            if resolved.is_exposure:
                offset = Offset(offset, "exposure").create_argument().read_batch(None, 0, 1).reshape(1, -1)
        return self._kernel.predict_batch(batch, self._pad_offset(offset), output_type, None)

    def _pad_offset(self, offset: np.ndarray | None) -> np.ndarray | None:
        """Add a column of zeros for a dispersion, to which no offset applies."""
        if offset is None or offset.shape[1] == self.ensemble.n_outputs:
            return offset
        return np.hstack([offset, np.zeros_like(offset)])

    def scan_table(self, X: Any, *cursors: ArgumentCursor | None) -> Iterator[Any]:
        """Yield X as in-memory tables, projected to the columns that the model and `cursors` read."""
        for cursor in filter(None, cursors):
            cursor.validate_row_order(X)
        extra_names = [name for cursor in cursors if cursor for name in cursor.column_names]
        return iterate_batches(X, self.ensemble.schema.get_projection(*extra_names))

    def score_stream(
        self,
        tables: Iterable[Any],
        output_type: OutputType,
        offsets: ArgumentCursor | None,
        n_jobs: int | None,
    ) -> Iterator[tuple[Any, np.ndarray]]:
        """Yield each in-memory table with its scores."""
        for table in tables:
            batch = self.reader.read_batch(table)
            offset = offsets.read_next(table, batch.n_rows) if offsets else None
            yield table, self.score_batch(batch, offset, output_type, n_jobs)
        if offsets:
            offsets.validate_exhausted()

    def resolve_offset(self, offset: Any) -> Offset | None:
        """Return the caller's offset, or else the column that the model remembers from `fit`."""
        output = self.ensemble.output
        if isinstance(offset, Offset):
            if offset.is_exposure and not output.offset_is_exposure:
                validate_exposure_link(output.link)
            return offset
        if offset is not None:
            return Offset(offset)
        if not output.needs_offset:
            return None
        name = "exposure" if output.offset_is_exposure else "offset"
        if not output.offset_columns:
            raise ValueError(f"the model was fitted with an {name}, so pass {name}= to score with it")
        return Offset(list(output.offset_columns), f"{name} (by default the column given to fit)")

    def open_offsets(self, offset: Any) -> ArgumentCursor | None:
        if (resolved := self.resolve_offset(offset)) is None:
            return None
        shape = self._offset_width, self._broadcasts_offset
        return ArgumentCursor(resolved.value, resolved.argument_name, *shape, resolved.create_argument())

    def create_empty_scores(self, output_type: OutputType) -> np.ndarray:
        """Return the scores of zero rows, from which a result's type is derived in advance."""
        n_outputs = self.ensemble.n_outputs
        width = max(n_outputs, 2) if output_type == OutputType.PROBABILITIES else n_outputs
        return np.empty((0, width) if width > 1 else 0)

    def score_batch(
        self,
        batch: Batch,
        offset: np.ndarray | None,
        output_type: OutputType,
        n_jobs: int | None,
        warns: bool = True,
    ) -> np.ndarray:
        """`warns` is False for synthetic rows, in which a column may be null on purpose."""
        if warns and batch.n_rows >= MIN_CHECKED_ROWS:
            self._unknown_value_check.check_batch(batch)
        kernel, batch, offset = self._kernel, self._slots.bind(batch), self._pad_offset(offset)
        if batch.n_rows < 2 or kernel.estimate_cost_ns(batch.n_rows) < _MIN_PARALLEL_COST_NS:
            return kernel.predict_batch(batch, offset, output_type, None)
        n_threads = get_thread_count(n_jobs)
        idle = _idle_pools.get(n_threads)
        if idle is None:
            idle = _idle_pools.setdefault(n_threads, [ThreadPool(n_threads)])
        try:
            thread_pool = idle.pop()
        except IndexError:
            return kernel.predict_batch(batch, offset, output_type, ThreadPool(1))
        try:
            return kernel.predict_batch(batch, offset, output_type, thread_pool)
        finally:
            idle.append(thread_pool)


def _load_predictor(data: bytes) -> Predictor:
    return Predictor(model_file.decode_ensemble(data))
