"""Tests whether rows that share a key have similar targets."""

import math
from collections.abc import Iterable

import numpy as np

from arrowgbm.dataset.bin_edges import sample_rows
from arrowgbm.dataset.dataset import Dataset

SMOOTHING = 5  # rows
MIN_Z_SCORE = 3


class TargetSample:
    """One sample of the training rows for all workers, with centered and weighted targets."""

    def __init__(self, train: Dataset, targets: Iterable[np.ndarray], seed: int) -> None:
        self._communicator = train.communicator
        self._rows = sample_rows(train.first_row, train.n_rows, train.total_rows, 1, 0, seed)
        residuals = np.array([self.gather_values(target) for target in targets], np.float64)
        weights = np.ones(residuals.shape[1]) if train.weight is None else self.gather_values(train.weight)
        self.weights = weights / weights.mean()
        residuals -= np.average(residuals, axis=1, weights=self.weights, keepdims=True)
        self.residuals = residuals * (self.weights / (np.abs(residuals).max() or 1))

    def gather_values(self, values: np.ndarray) -> np.ndarray:
        """Return the sample of per-row `values`. Every worker must call it."""
        local_values = values if self._rows is None else values.take(self._rows)
        return np.concatenate(self._communicator.allgather(local_values))

    def group_rows(self, keys: np.ndarray) -> RowGroups:
        return RowGroups(self.gather_values(keys), self.weights)


class RowGroups:
    """Rows that share a key. Residuals are (n_outputs, n_rows) and already weighted."""

    def __init__(self, keys: np.ndarray, weights: np.ndarray) -> None:
        distinct, self.index = np.unique(keys, return_inverse=True)
        self.count, self._weights = len(distinct), weights
        self._group_weights = np.bincount(self.index, weights)

    def sum_by_group(self, values: np.ndarray) -> np.ndarray:
        return np.array([np.bincount(self.index, row) for row in values])

    def compute_leverage(self) -> np.ndarray:
        """Return the share of a row of unit weight in each row's estimated group effect."""
        return 1 / (self._group_weights + 1)[self.index]

    def subtract_effects(self, residuals: np.ndarray) -> np.ndarray:
        """Return `residuals` without each group's slightly shrunk mean."""
        return residuals - self.sum_by_group(residuals)[:, self.index] * (
            self.compute_leverage() * self._weights
        )

    def compute_covariance(
        self, residuals: np.ndarray, leverage: np.ndarray | float = 0
    ) -> tuple[float, float]:
        """Return the within-group covariance of the residuals, and its standard error under independence.

        Removing a main effect lowers the covariance of its rows by `leverage` times the variance. That is
        added back, or no interaction of high-cardinality inputs would be significant.
        """
        sizes, squares = self._group_weights + SMOOTHING, residuals**2
        square_sums = self.sum_by_group(squares)
        other_weights = self._group_weights[self.index] - self._weights
        variance = 2 * ((square_sums**2 - self.sum_by_group(squares**2)) / sizes**2).sum()
        covariance = ((self.sum_by_group(residuals) ** 2 - square_sums) / sizes).sum()
        bias = (squares * (leverage * other_weights / sizes[self.index])).sum()
        return float(covariance + bias), math.sqrt(max(variance, 0))

    def compare_singletons(self, residuals: np.ndarray) -> bool:
        """Return whether the mean differs significantly between groups of one row and groups of two."""
        row_sizes = np.bincount(self.index)[self.index]
        first, second = (residuals[:, row_sizes == size] for size in (1, 2))
        if not first.size or not second.size:
            return False
        variance = first.var(axis=1) / first.shape[1] + 2 * second.var(axis=1) / second.shape[1]
        return bool(((first.mean(axis=1) - second.mean(axis=1)) ** 2 > MIN_Z_SCORE**2 * variance).any())
