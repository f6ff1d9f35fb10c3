"""DeepGBoost's callbacks, and scikit-learn's metadata routing."""

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.model_selection import cross_val_score

import arrowgbm as ag

rng = np.random.default_rng(0)
X, NOISE = rng.normal(size=(300, 3)), rng.normal(size=300)
Y = X[:, 0] + 2 * NOISE


@pytest.fixture
def callbacks():
    return pytest.importorskip("deepgboost.callbacks")


def test_deepgboost_early_stopping_restores_the_best_layer(callbacks, capsys):
    forest = ag.DGBFRegressor(3, 40, learning_rate=0.2, random_state=0)
    used = [callbacks.EarlyStoppingCallback(patience=2), callbacks.EvaluationMonitorCallback()]
    forest.fit(X[:200], Y[:200], eval_set=(X[200:], Y[200:]), callbacks=used)
    losses = [*forest.evals_result_.values()][-1]["rmse"]
    assert len(forest.graph_) == np.argmin(losses) + 1 == len(losses) - 2
    assert np.sqrt(np.mean((forest.predict(X[200:]) - Y[200:]) ** 2)) == pytest.approx(min(losses))
    assert capsys.readouterr().out.startswith(f"[1]\teval_0-train_loss: {losses[0]:.6f}\n")


def test_deepgboost_callback_reads_the_forest_and_sets_the_rate(callbacks):
    seen = []

    class Recorder(callbacks.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            seen.append((evals_log, model.weights_[-1], model.graph_[epoch][1][2].predict(X)))

    one_hot = np.eye(2)[(Y > 0).astype(int)]
    scheduler = callbacks.LearningRateSchedulerCallback(lambda epoch: 0.3)
    forest = ag.DGBFMultiOutputModel(3, 2, random_state=0)
    forest.fit(X, one_hot, [Recorder(), scheduler], [(X, one_hot, "train")])
    evals_log, weights, predictions = seen[-1]
    assert evals_log == {"train": {"logloss": forest.evals_result_["train"]["logloss"][-1]}}
    assert_allclose(weights, forest.weights_[-1])
    assert_allclose(predictions, forest.graph_[1][1][2].predict(X))
    expected = ag.DGBFMultiOutputModel(3, 2, learning_rate=0.3, random_state=0).fit(X, one_hot)
    assert_allclose(forest.predict_raw(X), expected.predict_raw(X))


def test_tree_contributions_add_up_to_the_forests():
    forest = ag.DGBFRegressor(3, 1, random_state=0).fit(X, Y)
    total = 0
    for tree, weight in zip(forest.graph_[0][0], forest.weights_[0][0], strict=True):
        bias, contributions = tree.feature_contributions(X)
        assert_allclose(bias + contributions.sum(axis=1), tree.predict(X), atol=1e-9)
        total += weight * contributions
    assert_allclose(total, forest.feature_contributions(X)[1], atol=1e-9)


def test_model_input_is_routed_to_score():
    dose = rng.uniform(1, 5, 300)
    estimator = ag.FormulaBoost(lambda theta, x: theta[0] * x, 1, ["identity"], n_trees=30)
    with sklearn.config_context(enable_metadata_routing=True):
        estimator.set_fit_request(model_input=True).set_score_request(model_input=True)
        scores = cross_val_score(estimator, X, X[:, 0] * dose, params={"model_input": dose}, cv=2)
    assert scores.min() > 0.8
