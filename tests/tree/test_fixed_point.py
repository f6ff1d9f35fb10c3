"""Fixed-point histograms are independent of the thread count, and lose no accuracy to their range."""

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor

import arrowgbm as ag
from arrowgbm._kernels.gradients.gradient_quantizer import GradientQuantizer
from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm.runtime.communicator import LOCAL_COMMUNICATOR


def make_regression_data(n_rows, n_features=6, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 200, (n_rows, n_features)) / 100
    return X, np.sin(3 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.1 * rng.normal(size=n_rows)


@pytest.mark.parametrize(
    "params",
    [
        {"row_subsample": 0.7, "col_subsample": 0.8, "col_subsample_per_node": 0.5},
        {"tree_growth": "leaf", "max_leaves": 90, "max_depth": None, "min_data_in_leaf": 5},
        {"max_depth": 12, "random_thresholds": True},
        {"max_leaves": 40, "multi_strategy": "multi_output_tree"},
    ],
)
def test_tree_growth_is_independent_of_thread_count(params):
    X, y = make_regression_data(40_000, 20)
    X[::7, 3] = np.nan
    labels = np.digitize(y, [0.5, 1.5])
    fits = [
        ag.GBMClassifier(training_policy="manual", n_estimators=3, n_jobs=n_jobs, **params).fit(X, labels)
        for n_jobs in (1, 2, 8)
    ]
    assert len({fit.artifact_bytes for fit in fits}) == 1


@pytest.mark.parametrize("scale", [1e-9, 3e11])
def test_quantization_is_equivariant_to_target_scale(scale):
    X, y = make_regression_data(5000)
    model = ag.GBMRegressor(training_policy="manual", n_estimators=30, lambda_l2=1.0)
    np.testing.assert_allclose(
        model.fit(X, y * scale).predict(X) / scale, model.fit(X, y).predict(X), atol=1e-5
    )


@pytest.mark.parametrize("outlier", [1e6, 1e10])
def test_extreme_label_keeps_accuracy_of_float64_sums(outlier):
    X, y = make_regression_data(20_000)
    X[0, 5], y[0] = 5, outlier
    shared_params = {"learning_rate": 0.5, "max_depth": 5}
    model = ag.GBMRegressor(training_policy="manual", n_estimators=80, **shared_params)
    baseline = HistGradientBoostingRegressor(
        max_iter=80, min_samples_leaf=1, max_leaf_nodes=None, early_stopping=False, **shared_params
    )
    X_test, y_test = make_regression_data(5000, seed=1)
    errors = [np.std(estimator.fit(X, y).predict(X_test) - y_test) for estimator in (model, baseline)]
    assert errors[0] < 1.02 * errors[1] < 0.15


def test_quantizer_uses_wide_bins_for_extreme_gradient():
    gradients = np.random.default_rng(0).normal(size=(1, 10_000)).astype(np.float32)
    assert not GradientQuantizer(gradients, None, ThreadPool(1), LOCAL_COMMUNICATOR).wide
    gradients[0, 0] = 1e10
    assert GradientQuantizer(gradients, None, ThreadPool(1), LOCAL_COMMUNICATOR).wide


def test_leaf_sums_match_numpy():
    rng = np.random.default_rng(1)
    gradients, hessians = rng.normal(size=(2, 9001)).astype(np.float32), rng.random((2, 9001), np.float32)
    multiplier, leaves = rng.integers(0, 3, 9001).astype(np.float32), rng.integers(0, 7, 9001, np.uint32)
    quantizer = GradientQuantizer(gradients, hessians, ThreadPool(2), LOCAL_COMMUNICATOR, multiplier)
    columns = [*(hessians * multiplier), *(gradients * multiplier), multiplier > 0]
    expected = np.column_stack([np.bincount(leaves, column) for column in columns])
    np.testing.assert_allclose(quantizer.sum_by_leaf(leaves, 7), expected, atol=1e-9)
