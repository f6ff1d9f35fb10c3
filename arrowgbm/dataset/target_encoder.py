"""Smoothed target means and frequencies per category; for a training row, those of other rows.

Two properties keep a row's target out of its own encoding. The prior is one constant, since a per-fold prior
is negatively correlated with the fold's targets. And all sums are integers, so subtracting a fold from a
total leaves no rounding error that depends on the fold.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from arrowgbm._kernels.columnar.code_aggregation import sum_by_code
from arrowgbm._kernels.runtime.counter_rng import derive_seed, generate_uniform
from arrowgbm._kernels.runtime.parallel_map import parallel_map
from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm.dataset.clusters import get_cluster_ids
from arrowgbm.dataset.dataset import Dataset
from arrowgbm.dataset.encoder_inputs import MIN_CATEGORY_ROWS, EncoderInput
from arrowgbm.dataset.encoding_schemes import OutOfFoldScheme, Scheme, TimeOrderedScheme
from arrowgbm.dataset.folds import FOLD_COUNT, assign_cross_fitting_folds, assign_row_folds

MASKED_FRACTION = 0.5  # of the rows, whose entity is encoded as unseen
MAX_SMOOTHING = 100.0
_MIN_ROWS_PER_CELL = 8  # below this, a per-thread table costs more than it saves


@dataclass(frozen=True)
class EncodedValues:
    """In the training set and each evaluation set, a row's value is values[indices[row]]."""

    table: np.ndarray  # by code + TABLE_OFFSET, from all training rows
    values: list[np.ndarray]
    indices: list[np.ndarray]


@dataclass(frozen=True)
class _InputStatistics:
    """The part of an encoding that all targets share. The lists follow `aggregate_sums`."""

    scheme: Scheme
    indices: list[np.ndarray]  # the scheme's cells, except for masked rows
    cell_weights: np.ndarray
    weights: list[np.ndarray]
    counts: list[np.ndarray]
    total_weight: float


class TargetEncoder:
    """Encodes categorical inputs. The first of `datasets` is the training set, with its clusters attached.

    `smoothing` is the prior's weight in rows, or None to estimate it for each input and target.

    An entity's encoding must use the entity's other rows, so its folds ignore clusters. Then no row would be
    of an unseen entity, so MASKED_FRACTION of them are encoded as one: as missing, which trees can isolate.
    """

    def __init__(
        self,
        datasets: Sequence[Dataset],
        inputs: Sequence[EncoderInput],
        smoothing: float | None,
        min_rows: int,
        time_aware: bool,
        seed: int,
        thread_pool: ThreadPool,
    ) -> None:
        self._datasets, self._inputs, self._thread_pool = datasets, inputs, thread_pool
        self._train = train = datasets[0]
        self._smoothing, self._min_rows = smoothing, max(min_rows, MIN_CATEGORY_ROWS)
        self._max_weight = 1.0 if train.weight is None else self._compute_range(train.weight)[1]
        self._folds = {False: assign_cross_fitting_folds(train, seed)}
        if any(item.has_entity for item in inputs):
            self._folds[True] = assign_row_folds(train, derive_seed(seed, "entity folds"))
            draws = generate_uniform(derive_seed(seed, "entity mask"), train.first_row, train.n_rows)
            self._is_unmasked = draws >= MASKED_FRACTION
        self._times = self._compute_time_ranks() if time_aware else None
        self._statistics = [self._compute_statistics(item, self._times) for item in inputs]

    def encode_target(self, target: np.ndarray) -> Iterator[EncodedValues]:
        """Yield each input's smoothed means of `target`."""
        target = np.ascontiguousarray(target, np.float64)
        low, high = self._compute_range(target)
        center = min(max(low, 0.0), high)  # a large constant offset would cost precision
        max_value = max(high - center, center - low)
        scale = self._compute_scale(max_value)
        for item, statistics in zip(self._inputs, self._statistics, strict=True):
            scheme = statistics.scheme
            sums = self._sum_by_cell(scheme, target, self._train.weight, center, scale)
            shift = sums.sum() / scale / statistics.total_weight
            # Smoothing counts rows of mean weight, so it is invariant to the weights' scale.
            row_weight = statistics.total_weight / self._train.total_rows
            if self._smoothing is None:
                residuals = (sums / scale - shift * statistics.cell_weights) / ((max_value or 1) * row_weight)
                # The result is a posterior mean, which is calibrated for any number of visible rows.
                estimate = estimate_smoothing(scheme, residuals, statistics.cell_weights / row_weight)
                smoothings: Sequence[np.ndarray | float] = [estimate] * len(statistics.weights)
            else:
                smoothings = scheme.scale_smoothing(self._smoothing, statistics.weights)
            table, *visible = means = [total * (1 / scale) for total in scheme.aggregate_sums(sums)]
            for mean, weight, count, smoothing in zip(
                means, statistics.weights, statistics.counts, smoothings, strict=True
            ):
                divisor = weight + row_weight * smoothing
                is_unseen = (count < self._min_rows) | (divisor == 0)
                mean -= shift * weight
                mean /= np.where(is_unseen, np.inf, divisor)  # leaves exactly the prior
                mean += center + shift
                if item.has_entity:
                    mean[is_unseen] = np.nan
            values = visible + [table] * (len(self._datasets) - len(visible))
            yield EncodedValues(table, values, statistics.indices)

    def encode_frequency(self, index: int) -> EncodedValues:
        """Return an input's category frequencies. A training row excludes its cluster, like a new row."""
        item, statistics, n_rows = self._inputs[index], self._statistics[index], self._train.total_rows
        if get_cluster_ids(self._train) is None:
            counts = statistics.counts[0]
            others, indices = (counts - 1).clip(0), item.codes
        else:
            # Frequencies hold no labels, so later rows count even if the means are time-aware.
            statistics = self._compute_statistics(item, None) if self._times else statistics
            counts, others = statistics.counts
            others, indices = others * (FOLD_COUNT / (FOLD_COUNT - 1)), statistics.indices
        if not item.combination:  # its categories of one row are unseen
            others = others * (others >= MIN_CATEGORY_ROWS)
        table = counts / n_rows
        return EncodedValues(table, [others / n_rows] + [table] * (len(self._datasets) - 1), indices)

    def _compute_statistics(
        self, item: EncoderInput, times: tuple[list[np.ndarray], int] | None
    ) -> _InputStatistics:
        train, n_codes = self._train, item.n_codes
        scheme = (
            TimeOrderedScheme(item.codes, n_codes, *times, train.communicator)
            if times
            else OutOfFoldScheme(item.codes, n_codes, self._folds[item.has_entity])
        )
        indices = list(scheme.cells)
        if item.has_entity and not times:
            indices[0] = indices[0] * self._is_unmasked  # cell 0 is of the unseen category
        by_cell = self._sum_by_cell(scheme, None, None, 0, 1)
        by_cell[scheme.unseen_cells] = 0  # unseen values are not one category
        counts = weights = scheme.aggregate_sums(by_cell)
        total_weight = float(train.total_rows)
        if train.weight is not None:
            scale = self._compute_scale(1)
            by_cell = self._sum_by_cell(scheme, None, train.weight, 0, scale)
            total_weight = by_cell.sum() / scale
            by_cell[scheme.unseen_cells] = 0
            weights = [visible / scale for visible in scheme.aggregate_sums(by_cell)]
            by_cell = by_cell / scale
        return _InputStatistics(scheme, indices, by_cell, weights, counts, total_weight)

    def _compute_range(self, values: np.ndarray) -> tuple[float, float]:
        ranges = self._train.communicator.allgather((values.min(initial=np.inf), values.max(initial=-np.inf)))
        return float(min(low for low, _ in ranges)), float(max(high for _, high in ranges))

    def _compute_scale(self, max_value: float) -> float:
        """Return a power of two that scales the weighted sum of values up to `max_value` into an int64."""
        bits = (
            math.frexp(max_value)[1] + math.frexp(self._max_weight)[1] + self._train.total_rows.bit_length()
        )
        return math.ldexp(1, min(62 - bits, 1000))

    def _sum_by_cell(
        self,
        scheme: Scheme,
        values: np.ndarray | None,
        weights: np.ndarray | None,
        center: float,
        scale: float,
    ) -> np.ndarray:
        n_rows = self._train.n_rows
        n_tasks = max(min(self._thread_pool.thread_limit, n_rows // (_MIN_ROWS_PER_CELL * scheme.n_cells)), 1)

        def sum_rows(task: int) -> np.ndarray:
            rows = slice(n_rows * task // n_tasks, n_rows * (task + 1) // n_tasks)
            terms = [
                None if factors is None else np.ascontiguousarray(factors[rows])
                for factors in (values, weights)
            ]
            return sum_by_code(scheme.cells[0][rows], scheme.n_cells, terms[0], terms[1], center, scale)

        first, *others = parallel_map(self._thread_pool, sum_rows, n_tasks, n_rows)
        return self._train.communicator.allreduce_sum(sum(others, first))

    def _compute_time_ranks(self) -> tuple[list[np.ndarray], int]:
        """Return each row's number of distinct earlier training times, and the number of distinct times."""
        times = [data.time for data in self._datasets if data.time is not None]
        if len(times) < len(self._datasets):
            raise ValueError("categorical_time_aware needs time_index, and eval_time_index with an eval_set")
        if len({time.dtype == object for time in times}) > 1:
            raise ValueError("time_index and eval_time_index must both be text, or neither")
        distinct = np.unique(np.concatenate(self._train.communicator.allgather(np.unique(times[0]))))
        return [np.searchsorted(distinct, time) for time in times], len(distinct)


def estimate_smoothing(scheme: Scheme, sums: np.ndarray, weights: np.ndarray) -> float:
    """Return the empirical Bayes smoothing: the variance within categories over the variance between them.

    `sums`, of the centered target, and `weights` are by cell. Both variances compare different cells of a
    category, so the correlated rows of a cluster, which share a cell, are not mistaken for a category effect.
    """
    is_filled = weights > 0
    sums = sums * is_filled
    total, weight = scheme.sum_by_category(sums), scheme.sum_by_category(weights)
    inverse_weight = 1 / np.where(weight > 0, weight, np.inf)
    covariance = ((total**2 - scheme.sum_by_category(sums**2)) * inverse_weight).sum()
    if covariance <= 0:
        return MAX_SMOOTHING
    pair_weight = ((weight**2 - scheme.sum_by_category(weights**2)) * inverse_weight).sum()
    within_squares = (sums[is_filled] ** 2 / weights[is_filled]).sum() - (total**2 * inverse_weight).sum()
    degrees_of_freedom = max(int(np.count_nonzero(is_filled) - np.count_nonzero(weight)), 1)
    smoothing = max(within_squares, 0) / degrees_of_freedom * pair_weight / covariance
    return float(f"{min(smoothing, MAX_SMOOTHING):.2g}")
