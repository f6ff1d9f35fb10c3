"""Which training rows a row's target encoding may use.

A scheme assigns each row to a *cell* of its category. All rows of a cell have the same encoding.
"""

import numpy as np

from arrowgbm.dataset.folds import FOLD_COUNT
from arrowgbm.runtime.communicator import Communicator


class OutOfFoldScheme:
    """Assigns each training row to a (category, fold) cell, which is encoded from the other folds."""

    def __init__(self, codes: list[np.ndarray], n_codes: int, folds: np.ndarray) -> None:
        self.n_cells = FOLD_COUNT * n_codes
        self.cells = [folds * np.array(n_codes, np.min_scalar_type(self.n_cells)) + codes[0], *codes[1:]]
        self.unseen_cells = slice(None, None, n_codes)

    def sum_by_category(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(FOLD_COUNT, -1).sum(axis=0)

    def aggregate_sums(self, sums: np.ndarray) -> list[np.ndarray]:
        """Return the sums by category, and the out-of-fold sums by cell."""
        totals = self.sum_by_category(sums)
        return [totals, (totals - sums.reshape(FOLD_COUNT, -1)).ravel()]

    def scale_smoothing(self, smoothing: float, weights: list[np.ndarray]) -> list[np.ndarray | float]:
        """Return the smoothing for each of the aggregated `weights`, so that all shrink equally."""
        totals, visible = weights
        fractions = visible.reshape(FOLD_COUNT, -1) / np.where(totals > 0, totals, 1)
        return [smoothing, smoothing * fractions.ravel()]


class TimeOrderedScheme:
    """Assigns each row to a (category, time) cell, which is encoded from strictly earlier cells."""

    def __init__(
        self,
        codes: list[np.ndarray],
        n_codes: int,
        ranks: list[np.ndarray],
        n_times: int,
        communicator: Communicator,
    ) -> None:
        stride = np.int64(n_times + 1)
        keys = [
            set_codes.astype(np.int64) * stride + set_ranks
            for set_codes, set_ranks in zip(codes, ranks, strict=True)
        ]
        local_cells, position = np.unique(keys[0], return_inverse=True)
        cells = np.unique(np.concatenate(communicator.allgather(local_cells)))
        self.n_cells = len(cells)
        self.cells = [np.searchsorted(cells, local_cells).astype(np.uint32)[position]]
        self.cells += [np.arange(len(key), dtype=np.uint32) for key in keys[1:]]
        self._n_codes, self._code_by_cell = n_codes, cells // stride
        starts = np.searchsorted(cells, np.arange(n_codes + 1) * stride)
        self.unseen_cells = slice(starts[1])
        self._ranges = [(starts[:-1], starts[1:]), (starts[self._code_by_cell], np.arange(len(cells)))]
        self._ranges += [(starts[key // stride], np.searchsorted(cells, key)) for key in keys[1:]]

    def sum_by_category(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._code_by_cell, values, self._n_codes)

    def aggregate_sums(self, sums: np.ndarray) -> list[np.ndarray]:
        """Return the sums by category, and the earlier sums by cell and by row of each evaluation set."""
        cumulative = np.concatenate([[0], np.cumsum(sums)])
        return [cumulative[stop] - cumulative[start] for start, stop in self._ranges]

    def scale_smoothing(self, smoothing: float, weights: list[np.ndarray]) -> list[np.ndarray | float]:
        """Return `smoothing` unchanged: each row already sees what a model fitted at its time would."""
        return [smoothing] * len(weights)


type Scheme = OutOfFoldScheme | TimeOrderedScheme
