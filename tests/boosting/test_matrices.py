"""Boosters that share one PreparedMatrices."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import arrowgbm as ag
from arrowgbm.boosting.booster import Booster
from arrowgbm.boosting.loop import train_booster
from arrowgbm.boosting.matrices import prepare_matrices
from arrowgbm.runtime.context import ExecutionContext


@pytest.fixture(scope="module")
def booster():
    rng = np.random.default_rng(0)
    x, shop = rng.normal(size=3000), rng.integers(100, size=3000)
    frame = pl.DataFrame({"x": x, "shop": shop.astype(str), "y": x + shop % 3 + rng.normal(size=3000)})
    boosters = []
    ag.GBMRegressor(training_policy="manual", n_estimators=5, n_jobs=1).fit(
        frame[:2000],
        "y",
        eval_set=(frame[2000:], "y"),
        callbacks=[SimpleNamespace(after_training=boosters.append)],
    )
    return boosters[0]


def train_model(task, params, matrices=None):
    train_booster(booster := Booster(task, params, matrices))
    return ag.Model(booster.build_ensemble({}, None)).to_bytes(), booster.evals_log


def test_concurrent_boosters_with_shared_matrices_match_separate_fits(booster):
    matrices = prepare_matrices(booster.task, booster.params)
    changes = [{}, {"max_depth": 2}, {"col_subsample": 0.5}, {"boosting_mode": "goss"}]
    candidates = [booster.params.replace(**change) for change in changes]
    results = ExecutionContext.from_n_jobs(2).map_tasks(
        lambda params, context: train_model(replace(booster.task, context=context), params, matrices),
        candidates,
    )
    assert results == [train_model(booster.task, params) for params in candidates]


def test_incompatible_matrices_are_rejected(booster):
    with pytest.raises(ValueError, match="matrices was prepared for other"):
        Booster(booster.task, booster.params.replace(categorical_smoothing=1.0), booster.matrices)
    with pytest.raises(ValueError, match="matrices was prepared for other"):
        Booster(replace(booster.task, evals={}), booster.params, booster.matrices)
