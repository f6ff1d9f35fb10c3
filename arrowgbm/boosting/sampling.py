"""Per-round row and feature sampling."""

import math

import numpy as np

from arrowgbm._kernels.gradients.row_sampling import BernoulliSampler, GossSortKeys
from arrowgbm._kernels.runtime.counter_rng import derive_seed, generate_uniform
from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm.dataset.dataset import Dataset
from arrowgbm.params.groups import Params

MAX_SORT_KEY, MAX_RANDOM_KEY = 2**64 - 1, 2**32 - 1
BRACKET_Z_SCORE = 3.5  # a bracket that misses the threshold costs a second pass but gives the same result


class RowSampler:
    def __init__(self, data: Dataset, params: Params, thread_pool: ThreadPool) -> None:
        self._seed, self._multiplier = params.seed, np.empty(data.n_rows, np.float32)
        self._goss = self.bernoulli = None
        if params.boosting_mode == "goss":
            self._goss = _GossSampler(data.n_rows, params, thread_pool)
        elif params.row_subsample < 1:
            self.bernoulli = BernoulliSampler(
                self._multiplier, data.first_row, params.row_subsample, thread_pool
            )

    def derive_round_seed(self, round_index: int) -> int:
        return derive_seed(self._seed, "rows", round_index)

    def sample_rows(self, gradients: np.ndarray, round_index: int) -> np.ndarray | None:
        """Return the multiplier of each row's gradient and hessian, or None if all are 1."""
        if self._goss:
            self._goss.fill_multiplier(self._multiplier, gradients, self.derive_round_seed(round_index))
        elif self.bernoulli:
            self.bernoulli.fill_mask(self.derive_round_seed(round_index))
        else:
            return None
        return self._multiplier


class _GossSampler:
    """Gradient-based one-side sampling with exact row counts.

    Instead of sorting all rows, it brackets each threshold from a sample and partitions the rows within it.
    """

    def __init__(self, n_rows: int, params: Params, thread_pool: ThreadPool) -> None:
        self._thread_pool = thread_pool
        self._n_top = _compute_row_count(n_rows, params.goss_top_rate)
        self._n_other = min(_compute_row_count(n_rows, params.goss_other_rate), n_rows - self._n_top)
        self._scratch_rows = np.empty(n_rows, np.uint32)
        sample_size = math.ceil(n_rows ** (2 / 3))
        self._sample_rows = np.sort(generate_uniform(0, 0, sample_size) * n_rows).astype(np.uint32)

    def fill_multiplier(self, multiplier: np.ndarray, gradients: np.ndarray, seed: int) -> None:
        n_rows, n_remaining = len(multiplier), len(multiplier) - self._n_top
        if self._n_other == n_remaining:
            multiplier[:] = 1
            return
        sort_keys = GossSortKeys(gradients, seed)
        sampled_keys = np.sort(
            np.append(sort_keys.compute_keys(self._sample_rows), np.array([0, MAX_SORT_KEY], np.uint64))
        )
        quantiles = _estimate_quantile_range(self._n_top / n_rows, len(sampled_keys))
        bracket = [sampled_keys[round(position * (len(sampled_keys) - 1))] for position in quantiles]
        top_threshold, _ = self._select_top_keys(sort_keys, self._n_top, bracket, MAX_SORT_KEY, None, 0)
        # The remaining rows' sort keys are uniformly distributed.
        quantiles = _estimate_quantile_range(self._n_other / n_remaining, n_remaining)
        bracket = [round(position * MAX_RANDOM_KEY) for position in quantiles]
        weight, count = n_remaining / self._n_other, self._n_top + self._n_other
        _, rows = self._select_top_keys(
            GossSortKeys(gradients, seed, top_threshold), count, bracket, MAX_RANDOM_KEY, multiplier, weight
        )
        multiplier[rows] = weight

    def _select_top_keys(
        self,
        sort_keys: GossSortKeys,
        count: int,
        bracket: list[int],
        max_key: int,
        out: np.ndarray | None,
        weight: float,
    ) -> tuple[int, np.ndarray]:
        """Return the `count`-th highest sort key, and the rows inside the bracket that reach it."""
        for low, high in bracket, (0, max_key):
            n_above, boundary_rows = sort_keys.filter_by_key_range(
                low, high, self._scratch_rows, out, weight, self._thread_pool
            )
            if n_above < count <= n_above + len(boundary_rows):
                break
        boundary_keys = sort_keys.compute_keys(boundary_rows)
        threshold = np.partition(boundary_keys, n_above - count)[n_above - count]
        return int(threshold), boundary_rows.compress(boundary_keys >= threshold)


def _estimate_quantile_range(fraction: float, n_draws: int) -> tuple[float, float]:
    """Return a confidence interval for the threshold of the top `fraction` of `n_draws` uniform values."""
    margin = BRACKET_Z_SCORE * math.sqrt(fraction * (1 - fraction) / n_draws)
    return max(1 - fraction - margin, 0), min(1 - fraction + margin, 1)


def _compute_row_count(n_rows: int, fraction: float) -> int:
    return max(math.ceil(round(fraction * n_rows, 9)), 1)


def sample_features(usable_features: np.ndarray, params: Params, round_index: int) -> np.ndarray:
    if (count := max(round(params.col_subsample * len(usable_features)), 1)) >= len(usable_features):
        return usable_features
    draws = generate_uniform(derive_seed(params.seed, "features", round_index), 0, len(usable_features))
    return usable_features[np.argpartition(draws, count)[:count]]
