"""The policies' candidates and members, and the attributes that report them."""

import signal
import threading
import time

import numpy as np
import pytest
import scipy.sparse

import arrowgbm as ag
from arrowgbm.evaluation import rmse
from arrowgbm.runtime.context import ExecutionContext

RNG = np.random.default_rng(0)
X = RNG.uniform(-2, 2, size=(2400, 4))
Y = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + 0.5 * RNG.normal(size=2400)
TRAIN, TEST = (X[:400], Y[:400]), (X[400:], Y[400:])


@pytest.fixture(scope="module")
def fitted():
    return ag.GBMRegressor(n_jobs=1).fit(*TRAIN, eval_set=(X[400:410], Y[400:410]))


def test_blend_with_derived_features_beats_the_fast_policy(fitted):
    fast = ag.GBMRegressor(training_policy="fast", n_jobs=1).fit(*TRAIN)
    assert fast.resolved_params_["blend_members"] is None
    assert 1 < len(fitted.resolved_params_["blend_members"]) <= 4
    assert rmse(TEST[1], fitted.predict(TEST[0])) < 0.95 * rmse(TEST[1], fast.predict(TEST[0]))


def test_results_report_the_trials_and_estimate_the_test_loss(fitted):
    results = fitted.search_results_
    assert results["relative_loss"].is_sorted() and results["weight"].sum() == pytest.approx(1)
    assert "arithmetic" in results["candidate"][0]
    assert fitted.validation_score_ == pytest.approx(rmse(TEST[1], fitted.predict(TEST[0])), rel=0.15)
    history = fitted.evals_result_["validation"]["rmse"]
    assert len(history) == fitted.n_estimators_ == fitted.resolved_params_["n_estimators"]
    assert history[-1] == pytest.approx(rmse(Y[400:410], fitted.predict(X[400:410])))


def test_fit_without_a_search_has_no_results(fitted):
    repeated = ag.GBMRegressor(**fitted.resolved_params_).fit(*TRAIN)
    assert repeated.artifact_bytes == fitted.artifact_bytes
    assert repeated.search_results_.is_empty() and repeated.validation_score_ is None


@pytest.mark.parametrize(
    ("params", "arguments"),
    [
        ({"n_estimators": 30}, {}),
        ({"early_stopping_rounds": 5}, {"eval_set": TEST}),
        ({}, {"callbacks": [ag.Callback()]}),
    ],
)
def test_control_of_the_rounds_gives_one_tree_per_round(params, arguments):
    fitted = ag.GBMRegressor(n_jobs=1, **params).fit(X[:100], Y[:100], **arguments)
    assert fitted.model_.ensemble.trees.n_trees == fitted.n_estimators_


def test_best_policy_has_more_trees_and_is_reproducible():
    auto, best = (
        ag.GBMRegressor(training_policy=name, n_jobs=1).fit(X[:60], Y[:60]) for name in ("auto", "best")
    )
    assert best.model_.ensemble.trees.n_trees > auto.model_.ensemble.trees.n_trees
    assert ag.GBMRegressor(**best.resolved_params_).fit(X[:60], Y[:60]).artifact_bytes == best.artifact_bytes


def test_every_member_obeys_a_monotone_constraint():
    fitted = ag.GBMRegressor(monotone_constraints={3: 1}, n_jobs=1).fit(*TRAIN)
    assert fitted.resolved_params_["blend_members"]
    assert (fitted.predict(TEST[0] + [0, 0, 0, 0.5]) >= fitted.predict(TEST[0]) - 1e-12).all()


def test_wide_sparse_input_gets_one_trial_in_either_storage():
    matrix = scipy.sparse.random_array((400, 1100), density=0.02, rng=0, format="csr")
    y = matrix[:, :40].sum(axis=1) + 0.1 * Y[:400]
    sparse, dense = (ag.GBMRegressor(n_jobs=1).fit(table, y) for table in (matrix, matrix.toarray()))
    assert len(sparse.search_results_) == len(dense.search_results_) == 1


def test_interrupt_cancels_a_task_that_runs_on_another_thread():
    barrier, context = threading.Barrier(2), ExecutionContext.from_n_jobs(2)
    has_timed_out = []

    def run_task(_, subcontext):
        barrier.wait(30)
        if threading.current_thread() is not threading.main_thread():
            time.sleep(0.05)  # the main thread has finished its task, and waits
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            for _ in range(3000):
                subcontext.check_interrupted()
                time.sleep(0.01)
            has_timed_out.append(True)

    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            context.map_tasks(run_task, range(2))
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert not has_timed_out


def test_help_lists_the_common_parameters_first():
    common, other = ag.GBMClassifier.__doc__.split("Other Parameters")
    assert "\nclass_weight :" in common and "\nn_jobs :" in common and "\ndro_radius :" in other


def test_absolute_error_resolves_a_sparse_tail():
    x = np.random.default_rng(0).exponential(size=(3000, 1))
    y = x[:, 0] ** 3
    default, manual = (
        ag.GBMRegressor(objective="absolute_error", training_policy=name, continuous_binning_max_bins=1024)
        .fit(x[:600], y[:600])
        .predict(x[600:])
        for name in ("auto", "manual")
    )
    assert np.abs(default - y[600:]).mean() < 3.5 * np.abs(manual - y[600:]).mean()
