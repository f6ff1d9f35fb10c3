"""Errors for other libraries' spellings, and warnings for parameters that have no effect."""

import warnings

import numpy as np
import pytest

import arrowgbm as ag

X = np.random.default_rng(0).normal(size=(60, 2))
SETTINGS = {"training_policy": "manual", "n_estimators": 2, "n_jobs": 1}


@pytest.mark.parametrize(
    ("estimator_class", "name", "advice"),
    [
        (ag.GBMRegressor, "random_state", "use seed"),
        (ag.GBMRegressor, "colsample_bytree", "use col_subsample"),
        (ag.GBMClassifier, "objective", "omit it"),
        (ag.GBMRanker, "objective", "use ranking_objective"),
        (ag.DGBFRegressor, "seed", "use random_state"),
    ],
)
def test_foreign_name_gives_ours(estimator_class, name, advice):
    with pytest.raises(TypeError, match=f"no parameter '{name}': .*{advice}"):
        estimator_class(**{name: 1})
    with pytest.raises(ValueError, match=advice):
        estimator_class().set_params(**{name: 1})


def test_lambdarank_parameters_warn_without_pairs():
    ranker = ag.GBMRanker(**SETTINGS, ranking_objective="queryrmse", lambdarank_norm=False)
    with pytest.warns(UserWarning, match="lambdarank_norm has no effect without a pairwise"):
        ranker.fit(X, X[:, 0] > 0, group=np.arange(60) // 10)


def test_minimum_improvement_warns_without_eval_set():
    with pytest.warns(UserWarning, match="min_validation_improvement has no effect without eval_set"):
        ag.GBMRegressor(**SETTINGS, min_validation_improvement=0.1).fit(X, X.sum(axis=1))


def test_subclass_may_declare_a_foreign_name():
    class Seeded(ag.GBMRegressor):
        def __init__(self, random_state=0):
            super().__init__(seed=random_state)
            self.random_state = random_state

    assert Seeded(random_state=3).set_params(random_state=4).random_state == 4


@pytest.mark.parametrize(
    ("params", "arguments", "advice"),
    [
        ({"max_depth": -1}, {}, "use max_depth=None"),
        ({"objective": "regression"}, {}, "use objective='squared_error'"),
        ({"objective": "binary:logistic"}, {}, "use GBMClassifier"),
        ({}, {"eval_set": (X, X[:, 0]), "eval_metric": "l1"}, "use eval_metric='mae'"),
    ],
)
def test_foreign_value_gives_ours(params, arguments, advice):
    with pytest.raises(ValueError, match=advice):
        ag.GBMRegressor(**SETTINGS | params).fit(X, X.sum(axis=1), **arguments)


@pytest.mark.parametrize(
    ("params", "mode"),
    [
        ({"dart_drop_rate": 0.3}, {"boosting_mode": "dart"}),
        ({"goss_top_rate": 0.3}, {"boosting_mode": "goss"}),
        ({"dro_radius": 0.3}, {"leaf_solver": "dro"}),
        ({"balance_penalty": False}, {"training_mode": "morph"}),
        ({"tweedie_variance_power": 1.2}, {"objective": "tweedie"}),
        ({"row_subsample": 0.5, "boosting_mode": "goss"}, {"boosting_mode": "standard"}),
    ],
)
def test_parameter_without_its_mode_warns(params, mode):
    with pytest.warns(UserWarning, match=f"{next(iter(params))} has no effect") as records:
        ag.GBMRegressor(**SETTINGS | params).fit(X, abs(X[:, 0]))
    assert records[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        ag.GBMRegressor(**SETTINGS | params | mode).fit(X, abs(X[:, 0]))
