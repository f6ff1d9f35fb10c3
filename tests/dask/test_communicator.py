"""Distributed fits with threads as workers, which is fast enough to cover many option combinations."""

from concurrent.futures import ThreadPoolExecutor
from queue import Queue

import numpy as np
import pyarrow as pa
import pytest
from sklearn.base import clone

import arrowgbm as ag
from arrowgbm.dask.communicator import DaskCommunicator

N_ROWS = 1500
OPTIONS = {
    "max_depth": [2, 9, None],
    "tree_growth": ["leaf"],
    "max_leaves": [5, 100],
    "min_data_in_leaf": [15],
    "min_split_gain": [0.5],
    "lambda_l1": [2.0],
    "path_smoothing": [10.0],
    "row_subsample": [0.5],
    "col_subsample": [0.6],
    "col_subsample_per_node": [0.5],
    "random_thresholds": [True],
    "multi_strategy": ["multi_output_tree"],
    "boosting_mode": ["dart"],
    "training_mode": ["morph"],
    "leaf_solver": ["dro"],
    "store_node_stats": [True],
    "interaction_constraints": [[["x", "few"], ["many", "sparse"]]],
    "continuous_binning_strategy": ["linear", "rank"],
    "continuous_binning_max_bins": [8, 1000],
    "max_cat_threshold": [0, 100],
    "categorical_extras": [True],
    "categorical_pairs": [2],
    "categorical_time_aware": [True],
    "categorical_feature_indices": [["count"]],
    "early_stopping_rounds": [1],
}


class QueueConnections:
    def __init__(self, queues, rank):
        self.queues, self.size, self.rank = queues, len(queues), rank

    def send(self, rank, payload):
        self.queues[rank][self.rank].put(payload)

    def receive(self, rank):
        return self.queues[self.rank][rank].get(timeout=60)


def make_sorted_table(rng, task):
    x, many = np.sort(rng.normal(size=N_ROWS)), rng.integers(0, 60, N_ROWS)
    few = np.where(x > 1.5, "late", rng.choice(["p", "q"], N_ROWS))
    y = x + many % 3 + 3 * (many % 2 == (few == "p")) + rng.normal(size=N_ROWS)
    targets = {"number": y, "outlier": np.r_[y[:-1], 1e7], "binary": y > 1, "classes": np.digitize(y, [0, 2])}
    return pa.table(
        {
            "x": np.where(x > 2, np.nan, x),
            "count": rng.poisson(1, N_ROWS),
            "few": few,
            "many": many.astype(str),
            "sparse": rng.normal(size=N_ROWS) * (x < -1),
            "w": rng.integers(0, 4, N_ROWS) / 3,
            "t": np.arange(N_ROWS) // 70,
            "y": targets[task],
        }
    )


@pytest.mark.parametrize("seed", range(40))
def test_random_options_match_local_fit(seed):
    rng = np.random.default_rng(seed)
    task = ["number", "outlier", "binary", "classes"][seed % 4]
    options = {
        name: values[rng.integers(len(values))] for name, values in OPTIONS.items() if rng.random() < 0.3
    }
    estimator_class = ag.GBMClassifier if task in ("binary", "classes") else ag.GBMRegressor
    estimator = estimator_class(training_policy="manual", n_estimators=3, n_jobs=1, **options)
    arguments = {"time_index": "t"} | {name: "w" for name in ["sample_weight"] if rng.random() < 0.5}
    tables = make_sorted_table(rng, task), make_sorted_table(rng, task)
    n_workers = rng.integers(2, 5)
    row_bounds = [
        np.r_[0, np.sort(rng.choice([0, 1, 400, 1100, N_ROWS], n_workers - 1)), N_ROWS] for _ in tables
    ]
    queues = [[Queue() for _ in range(n_workers)] for _ in range(n_workers)]

    def fit_artifact(worker, train, validation):
        return worker.fit(train, "y", eval_set=(validation, "y"), **arguments).artifact_bytes

    def fit_on_worker(rank):
        worker = clone(estimator).set_params(n_jobs=1 + rank % 2)
        worker._communicator = DaskCommunicator(QueueConnections(queues, rank))
        return fit_artifact(
            worker,
            *(
                table[bounds[rank] : bounds[rank + 1]]
                for table, bounds in zip(tables, row_bounds, strict=True)
            ),
        )

    expected = fit_artifact(clone(estimator), *tables)
    with ThreadPoolExecutor(n_workers) as pool:
        assert set(pool.map(fit_on_worker, range(n_workers))) == {expected}, options
