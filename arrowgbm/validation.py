"""Cross-validation splits for rows that are ordered in time.

A *period* is one distinct value of `time_index`, and its rows always stay together. Each function returns a
list of (training rows, test rows), which scikit-learn takes as `cv=`. Rows may come in any order.
"""

import numpy as np
from numpy.typing import ArrayLike

from arrowgbm.params.declaration import NONE, integer
from arrowgbm.tables.factorization import factorize_values

__all__ = ["purged_panel_splits", "purged_time_series_splits", "walk_forward_splits"]

type Split = tuple[np.ndarray, np.ndarray]


def purged_time_series_splits(
    time_index: ArrayLike, *, n_splits: int = 5, purge_gap: int = 0, embargo: int = 0
) -> list[Split]:
    """Split the periods into `n_splits` contiguous blocks and use each once as the test set.

    Training uses the earlier and the later periods, except the `purge_gap` just before the block and the
    `embargo` just after it.
    """
    integer(2).check("n_splits", n_splits)
    integer(0).check("purge_gap", purge_gap)
    integer(0).check("embargo", embargo)
    period = factorize_values(time_index, "time_index", chronological=True)
    return [
        _build_split(period, (period < start - purge_gap) | (period >= stop + embargo), start, stop)
        for start, stop in _partition_periods(period, n_splits)
    ]


def purged_panel_splits(
    time_index: ArrayLike, group_index: ArrayLike, *, n_splits: int = 5, purge_gap: int = 0, embargo: int = 0
) -> list[Split]:
    """Apply `purged_time_series_splits` to a panel; `group_index` identifies each row's asset or subject.

    All groups share the split boundaries, so no period is in both the training set and the test set.
    """
    period = factorize_values(time_index, "time_index", chronological=True)
    group = factorize_values(group_index, "group_index")
    if len(period) != len(group):
        raise ValueError(f"time_index has {len(period)} rows but group_index has {len(group)}")
    return purged_time_series_splits(period, n_splits=n_splits, purge_gap=purge_gap, embargo=embargo)


def walk_forward_splits(
    time_index: ArrayLike, *, n_splits: int = 5, purge_gap: int = 0, max_train_periods: int | None = None
) -> list[Split]:
    """Split the periods into `n_splits` + 1 blocks; test on each but the first, training on earlier periods.

    Training ends `purge_gap` periods before the block, and spans at most `max_train_periods`.
    """
    integer(1).check("n_splits", n_splits)
    integer(0).check("purge_gap", purge_gap)
    (integer(1) | NONE).check("max_train_periods", max_train_periods)
    period = factorize_values(time_index, "time_index", chronological=True)
    splits = []
    for start, stop in _partition_periods(period, n_splits + 1)[1:]:
        lag = start - purge_gap - period
        splits.append(_build_split(period, (lag > 0) & (lag <= (max_train_periods or np.inf)), start, stop))
    return splits


def _partition_periods(period: np.ndarray, n_blocks: int) -> list[tuple[int, int]]:
    n_periods = period.max(initial=-1) + 1
    if n_periods < n_blocks:
        raise ValueError(f"n_splits needs {n_blocks} distinct times, but time_index has {n_periods}")
    return [(block[0], block[-1] + 1) for block in np.array_split(np.arange(n_periods), n_blocks)]


def _build_split(period: np.ndarray, train_mask: np.ndarray, start: int, stop: int) -> Split:
    if not train_mask.any():
        raise ValueError(
            f"testing on periods {start} to {stop - 1} leaves no rows to train on; "
            "lower purge_gap or embargo, which count distinct times, or change n_splits"
        )
    return np.flatnonzero(train_mask), np.flatnonzero((period >= start) & (period < stop))
