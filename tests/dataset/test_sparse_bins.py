"""Sparse storage of SciPy input gives the model of the dense input, in memory that follows the non-zeros."""

import tracemalloc
from functools import cache

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import arrowgbm as ag
from arrowgbm.dataset.reading import BinningConfig, read_dataset
from arrowgbm.runtime.context import ExecutionContext
from arrowgbm.tables.row_arguments import RowArguments
from arrowgbm.tree import layout
from arrowgbm.tuning.search_sample import sample_search_rows

N_ROWS, N_COLUMNS = 1500, 300
SETTINGS = {
    "exact": {},
    "random": {"random_thresholds": True, "col_subsample": 0.6, "col_subsample_per_node": 0.6},
    "leaf-wise": {"max_depth": None, "tree_growth": "leaf", "max_leaves": 120, "row_subsample": 0.7},
    "min_data": {"min_data_in_leaf": 9},
    "l1": {"lambda_l1": 0.2, "random_thresholds": True, "col_subsample_per_node": 0.3},
    "constraints": {"monotone_constraints": {200: 1, 210: -1}, "feature_weights": {205: 0.5, 215: 2}},
    "categorical": {"categorical_feature_indices": [3]},
    "few_bins": {"continuous_binning_max_bins": 8, "continuous_binning_strategy": "linear"},
    "wide_bins": {"continuous_binning_max_bins": 1000},
    "dart": {"boosting_mode": "dart", "dart_drop_rate": 0.9},
}


@cache
def make_table():
    """Return columns of falling density with positive, signed, repeated or missing values, and a target."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(N_ROWS, N_COLUMNS))
    values[:, ::2] = np.abs(values[:, ::2])
    values[:, 3::6] = np.ceil(np.abs(values[:, 3::6]))
    values[:, 5::30][rng.random((N_ROWS, 10)) < 0.3] = np.nan
    density = np.append(np.geomspace(0.9, 0.03, 70), np.geomspace(0.03, 0.0003, N_COLUMNS - 70))
    X = np.where(rng.random(values.shape) < density, values, 0)
    y = np.nan_to_num(X[:, 60:], nan=3) @ rng.normal(size=N_COLUMNS - 60) + 0.1 * rng.normal(size=N_ROWS)
    return X, y


def fit_model(X, y, estimator_class=ag.GBMRegressor, fit_arguments=None, **settings):
    settings = {"training_policy": "manual", "n_estimators": 4, "n_jobs": 2} | settings
    return estimator_class(**settings).fit(X, y, **fit_arguments or {})


@pytest.mark.parametrize("name", SETTINGS)
def test_sparse_input_matches_dense_layout(name, monkeypatch):
    X, y = make_table()
    actual = fit_model(sparse.csr_array(X), y, **SETTINGS[name])
    monkeypatch.setattr(layout, "MIN_SAVED_UPDATES", np.inf)
    assert actual.artifact_bytes == fit_model(X, y, **SETTINGS[name]).artifact_bytes
    assert actual.feature_importances_[100:].any()


def test_multi_output_trees_match_dense_layout(monkeypatch):
    X, y = make_table()
    arguments = np.digitize(y, [-1, 0, 1]), ag.GBMClassifier
    actual = fit_model(sparse.csc_array(X), *arguments, multi_strategy="multi_output_tree")
    monkeypatch.setattr(layout, "MIN_SAVED_UPDATES", np.inf)
    assert (
        actual.artifact_bytes == fit_model(X, *arguments, multi_strategy="multi_output_tree").artifact_bytes
    )


@pytest.mark.parametrize("container", ["sparse", "dense", "stream"])
def test_zero_weights_and_evaluation_sets_match_dense_input(container):
    X, y = make_table()
    table = pa.table({f"f{index}": column for index, column in enumerate(X[:400].T)})
    X_eval = {"sparse": sparse.csr_array(X[:400]), "dense": X[:400], "stream": table.to_reader(150)}[
        container
    ]
    weights = {"sample_weight": np.arange(N_ROWS) % 3}
    actual = fit_model(sparse.csr_array(X), y, fit_arguments=weights | {"eval_set": (X_eval, y[:400])})
    expected = fit_model(X, y, fit_arguments=weights | {"eval_set": (X[:400], y[:400])})
    assert actual.artifact_bytes == expected.artifact_bytes
    assert actual.evals_result_ == expected.evals_result_


def test_forest_matches_dense_input():
    X, y = make_table()
    forest = ag.DGBFRegressor(n_layers=2, n_trees=2, max_depth=8, max_features="sqrt", random_state=0)
    assert_array_equal(forest.fit(sparse.csr_array(X), y).predict(X), forest.fit(X, y).predict(X))


def test_take_matches_dense_bins():
    X, y = make_table()
    arguments = RowArguments(y=y), BinningConfig("numbers"), ExecutionContext.from_n_jobs(1)
    rows = np.random.default_rng(0).integers(N_ROWS, size=500)
    actual, expected = (read_dataset(table, *arguments).take(rows) for table in (sparse.csr_array(X), X))
    entries = actual.sparse_bins.matrix.tocoo()
    expanded = np.repeat(actual.sparse_bins.zero_bins[:, None], 500, axis=1)
    expanded[entries.col, entries.row] = entries.data
    bins = {feature.transform: column for feature, column in expected.bins.items()}
    assert_array_equal(expanded, [bins[feature.transform] for feature in actual.metadata.sparse_features])
    n_distinct_rows = len(np.unique(np.transpose(expanded), axis=0))
    assert len(np.unique(actual.sparse_bins.hash_rows())) == n_distinct_rows < 500


def test_search_sample_matches_dense_input():
    X, y = make_table()
    arguments = RowArguments(y=y), BinningConfig("numbers"), ExecutionContext.from_n_jobs(1)
    actual, expected = (
        sample_search_rows(read_dataset(table, *arguments), 500, 0) for table in (sparse.csr_array(X), X)
    )
    assert_array_equal(actual.target, expected.target)


def test_memory_follows_stored_values():
    n_rows, n_columns = 100_000, 20_000
    X = sparse.random_array((n_rows, n_columns), density=1e-4, format="csr", rng=0)
    y = X[:, :500].sum(axis=1)
    tracemalloc.start()
    model = fit_model(X, y, n_estimators=2)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < n_rows * n_columns / 4  # mostly the histogram pool, whose pages stay untouched
    assert model.feature_importances_[:500].sum() > 0.9  # 0.025 by chance
