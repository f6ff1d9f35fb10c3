"""Gradient-based one-side sampling (GOSS)."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm.boosting import sampling
from arrowgbm.params.groups import Params


def sample_goss_rows(gradients, top, other, n_threads=1):
    params = Params(boosting_mode="goss", goss_top_rate=top, goss_other_rate=other)
    data = SimpleNamespace(n_rows=gradients.shape[1])
    return sampling.RowSampler(data, params, ThreadPool(n_threads)).sample_rows(gradients, 0)


@pytest.mark.parametrize("n_rows", [1, 2, 7, 257, 2049, 100_003])
@pytest.mark.parametrize(("top", "other"), [(0.2, 0.1), (0.001, 0.99), (0.9, 0.001), (0.5, 0.5)])
@pytest.mark.parametrize(("n_outputs", "decimals"), [(1, 6), (1, 0), (3, 1), (1, -2)])
def test_row_counts_are_exact_for_any_bracket(n_rows, top, other, n_outputs, decimals, monkeypatch):
    gradients = np.random.default_rng(0).normal(size=(n_outputs, n_rows)).round(decimals).astype(np.float32)
    multiplier, magnitudes = sample_goss_rows(gradients, top, other), np.abs(gradients).sum(axis=0)
    n_top = math.ceil(top * n_rows)
    n_other = min(math.ceil(other * n_rows), n_rows - n_top)
    assert np.count_nonzero(multiplier) == n_top + n_other
    if n_top + n_other < n_rows:
        assert np.count_nonzero(multiplier == 1) == n_top
        assert magnitudes[multiplier == 1].min() >= magnitudes[multiplier != 1].max()
    assert multiplier.sum(dtype=float) == pytest.approx(n_rows)
    monkeypatch.setattr(sampling, "BRACKET_Z_SCORE", 0)
    np.testing.assert_array_equal(sample_goss_rows(gradients, top, other, n_threads=2), multiplier)


def test_tie_breaking_and_sampling_are_uniform():
    blocks = sample_goss_rows(np.ones((1, 100_000), np.float32), 0.2, 0.1).reshape(10, -1)
    np.testing.assert_allclose((blocks == 1).mean(axis=1), 0.2, atol=0.015)
    np.testing.assert_allclose((blocks > 1).mean(axis=1), 0.1, atol=0.012)
