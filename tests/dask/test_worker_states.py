"""Clusters whose workers are renamed, paused or retired. The workers are in this process, on loopback."""

import socket
import subprocess
import sys
import time

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, get_worker
from distributed.core import Status
from numpy.testing import assert_array_equal

import arrowgbm as ag
from arrowgbm.dask import training
from arrowgbm.runtime.context import ExecutionContext

PARAMS = {"training_policy": "manual", "n_estimators": 3, "derive_features": True}
CLUSTER_OPTIONS = {
    "host": "127.0.0.1",
    "protocol": "tcp",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    "silence_logs": 100,
}
rng = np.random.default_rng(0)
WORDS = rng.integers(30, size=(2, 600, 3))
TABLE = pd.DataFrame(
    {
        "x": rng.normal(size=600),
        "title": [" ".join(f"title{word}" for word in row) for row in WORDS[0]],
        "note": [" ".join(f"note{word}" for word in row) for row in WORDS[1]],
        "y": (WORDS % 4).sum(axis=(0, 2)) + rng.normal(size=600),
    }
)
FRAME = dd.from_pandas(TABLE, npartitions=4)


@pytest.fixture
def cluster():
    options = {"n_workers": 2, "threads_per_worker": 3, "processes": False, "memory_limit": None}
    with LocalCluster(**options, **CLUSTER_OPTIONS) as cluster, Client(cluster):
        yield cluster


def assert_equals_local_fit(frame=FRAME, **arguments):
    fitted = ag.dask.fit(ag.GBMRegressor(**PARAMS), frame, "y", **arguments)
    assert fitted.artifact_bytes == ag.GBMRegressor(**PARAMS).fit(TABLE, "y").artifact_bytes
    return fitted


def pause_worker(worker):
    worker.loop.add_callback(setattr, worker, "status", Status.paused)


def wait_until(predicate):
    deadline = time.monotonic() + 20
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_text_model_equals_local_fit_with_an_empty_eval_set_list(cluster):
    fitted = assert_equals_local_fit(eval_set=[])
    assert any(len(feature.transform.sources) == 2 for feature in fitted.model_.ensemble.features)
    with pytest.raises(ValueError, match="eval_set must be a pair"):
        ag.dask.fit(ag.GBMRegressor(), FRAME, "y", eval_set=FRAME)


def test_worker_with_a_contact_hostname(cluster, monkeypatch):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    spec = cluster.worker_spec[0]
    options = spec["options"] | {"port": port, "contact_address": f"tcp://localhost:{port}"}
    cluster.worker_spec["named"] = spec | {"options": options}
    cluster.sync(cluster._correct_state)
    # A worker that listens on all interfaces has an address that the scheduler does not know.
    monkeypatch.setattr(cluster.workers["named"], "_address", f"tcp://localhost:{port}")
    assert cluster.workers["named"].address not in cluster.scheduler.workers
    assert_equals_local_fit()


def test_no_worker_can_be_retired_while_partitions_load(cluster, monkeypatch):
    wait_for_futures, candidates = training._wait_for_futures, []

    def wait_and_list_candidates(*arguments):
        wait_for_futures(*arguments)
        candidates.append(cluster.sync(cluster.scheduler_comm.workers_to_close, n=2))

    monkeypatch.setattr(training, "_wait_for_futures", wait_and_list_candidates)
    assert_equals_local_fit()
    assert not candidates[0]


def test_paused_worker_is_not_used(cluster):
    worker = cluster.workers[0]
    pause_worker(worker)
    wait_until(lambda: cluster.scheduler.workers[worker.address].status == Status.paused)
    assert_equals_local_fit()


def test_worker_that_pauses_while_loading_times_out(cluster, monkeypatch):
    def load_partition():
        pause_worker(worker := get_worker())
        wait_until(lambda: worker.status == Status.paused)
        return TABLE

    monkeypatch.setattr(training, "PAUSE_TIMEOUT_SECONDS", 0.2)
    frame = dd.from_delayed([dask.delayed(load_partition)()], meta=TABLE[:0])
    with pytest.raises(RuntimeError, match=r"worker tcp://127.0.0.1:\d+ has been paused"):
        ag.dask.fit(ag.GBMRegressor(**PARAMS), frame, "y")


@pytest.mark.parametrize(("n_jobs", "expected"), [(None, 3), (-1, 3), (-2, 2), (1, 1)])
def test_n_jobs_refers_to_the_workers_threads(cluster, n_jobs, expected, monkeypatch):
    create_context, sizes = ExecutionContext.from_n_jobs, []
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(
        ExecutionContext, "from_n_jobs", lambda n, *args: sizes.append(n) or create_context(n, *args)
    )
    ag.dask.fit(ag.GBMRegressor(**PARAMS, n_jobs=n_jobs), FRAME[["x", "y"]], "y")
    assert sizes == [expected] * 2


def test_local_cluster_does_not_limit_the_clients_threads(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    script = f"""
import os
from distributed import LocalCluster
from arrowgbm.runtime import threads
threads._get_cpu_count = lambda: 8
with LocalCluster(n_workers=1, **{CLUSTER_OPTIONS}):
    pass
print(os.environ["OMP_NUM_THREADS"], threads.get_thread_count(None))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["1", "8"]


@pytest.mark.parametrize("labels", [["no", "yes"], [False, True]])
def test_predictions_can_be_written_to_parquet(labels, tmp_path):
    y = np.take(labels, (TABLE["x"] > 0).astype(int))
    classifier = ag.GBMClassifier(**PARAMS).fit(TABLE[["x"]], y)
    with dask.config.set(scheduler="sync"):
        scored = ag.dask.predict_proba(classifier, FRAME).assign(label=ag.dask.predict(classifier, FRAME))
        scored.to_parquet(tmp_path)
    written = pd.read_parquet(tmp_path)
    assert written.columns.tolist() == [*map(str, labels), "label"]
    assert written["label"].tolist() == classifier.predict(TABLE).tolist()


def test_formula_boost_predicts_the_formulas_value():
    table = TABLE[["x", "y"]].assign(dose=np.linspace(1, 2, 600), other=3.0)
    estimator = ag.FormulaBoost(lambda theta, dose: theta[0] * dose, 1, ["identity"], n_trees=3)
    estimator.fit(table, "y", "dose")
    for model_input in (None, "other"):
        lazy = ag.dask.predict(estimator, dd.from_pandas(table, npartitions=3), model_input=model_input)
        assert_array_equal(lazy.compute(scheduler="sync"), estimator.predict(table, model_input))
