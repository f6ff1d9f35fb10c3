"""Shared layouts, concurrent trees, and the thread count of a job."""

import copy
import os

import numpy as np
import psutil
import pytest

import arrowgbm as ag
from arrowgbm._kernels.growth.leaf_values import add_leaf_values
from arrowgbm._kernels.runtime.thread_pool import ThreadPool, set_job_tracer
from arrowgbm.boosting.booster import Booster
from arrowgbm.runtime.context import ExecutionContext

RNG = np.random.default_rng(0)
X = RNG.normal(size=(3000, 12))
Y = np.digitize(X[:, 0] + X[:, 1] * X[:, 2], [-1, 0, 1])


def fit_booster(**settings):
    class Recorder:
        def after_training(self, booster):
            self.booster = booster

    estimator = ag.GBMClassifier(training_policy="manual", n_estimators=5, **settings)
    estimator.fit(X, Y, callbacks=[recorder := Recorder()])
    return recorder.booster


def test_concurrent_boosters_share_one_layout_and_sample_columns_independently():
    first = fit_booster(n_jobs=1)

    def train(col_subsample, context):
        task = copy.replace(first.task, context=context)
        booster = Booster(task, first.params.replace(col_subsample=col_subsample), first.matrices)
        for _ in range(10):
            booster.step()
        return booster

    fractions = [1.0, 0.3, 1.0, 0.6]
    concurrent = ExecutionContext.from_n_jobs(4).map_tasks(train, fractions)
    for fraction, booster in zip(fractions, concurrent, strict=True):
        assert booster.evals_log == train(fraction, ExecutionContext.from_n_jobs(1)).evals_log
        is_shared = booster.updater.learner.matrix.bin_matrix is first.updater.learner.matrix.bin_matrix
        assert is_shared == (fraction == 1)


def test_class_trees_grow_concurrently_with_the_same_result():
    concurrent, sequential = (fit_booster(n_jobs=n_jobs, col_subsample=0.7) for n_jobs in (3, 1))
    assert len(concurrent.updater.concurrent_learners) == 3
    assert concurrent.evals_log == sequential.evals_log
    assert concurrent.diagnostics == sequential.diagnostics


@pytest.mark.parametrize(
    ("n_rows", "n_cpus", "expected"), [(5000, 16, 1), (30_000, 16, 4), (500_000, 16, 16), (500_000, 3, 3)]
)
def test_thread_count_follows_cost_and_cpu_count(n_rows, n_cpus, expected, monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: n_cpus)
    scores, thread_counts = np.zeros((1, n_rows)), []
    set_job_tracer(lambda n_threads, held_gil, timestamps: thread_counts.append(n_threads))
    try:
        add_leaf_values(scores, 0, np.zeros(n_rows, np.uint32), np.ones((1, 1)), 1.0, ThreadPool(16))
    finally:
        set_job_tracer(None)
    assert thread_counts == [expected]
    assert (scores == 1).all()


def test_workers_start_as_the_work_accumulates(monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 16)
    scores, leaves, thread_pool = np.zeros((1, 500_000)), np.zeros(500_000, np.uint32), ThreadPool(16)

    def list_thread_ids():
        return {thread.id for thread in psutil.Process().threads()}

    initial_ids = list_thread_ids()
    add_leaf_values(scores, 0, leaves, np.ones((1, 1)), 1.0, thread_pool)
    assert len(list_thread_ids() - initial_ids) == 2
    for _ in range(200):
        add_leaf_values(scores, 0, leaves, np.ones((1, 1)), 1.0, thread_pool)
    assert len(list_thread_ids() - initial_ids) > 6
    assert (scores == 201).all()
