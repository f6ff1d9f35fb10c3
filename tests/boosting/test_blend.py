"""Explicit blends, score shifts and target bounds."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import arrowgbm as ag
from arrowgbm.evaluation import rmse

RNG = np.random.default_rng(0)
X = pl.DataFrame({"a": RNG.normal(size=900), "b": RNG.normal(size=900), "c": RNG.choice(list("pqrstu"), 900)})
Y = (X["a"] * X["b"] + (X["c"] < "r")).to_numpy() + RNG.normal(size=900)
MEMBERS = [
    {"weight": 3},
    {"weight": 1, "steps": 2, "max_depth": 2, "learning_rate": 0.3, "arithmetic_features": 2},
    {"weight": 4, "max_cat_threshold": 0, "random_thresholds": True, "seed": 5},
]


def create_regressor(**params):
    return ag.GBMRegressor(**{"training_policy": "manual", "n_estimators": 12, "n_jobs": 1} | params)


def test_blend_is_the_weighted_mean_of_its_members_after_any_round():
    blend = create_regressor(blend_members=MEMBERS).fit(X, Y)
    for n_rounds in 5, 12:
        expected = 0
        for member in map(dict, MEMBERS):
            weight, steps = member.pop("weight"), member.pop("steps", 1)
            expected += (
                weight / 8 * create_regressor(n_estimators=n_rounds * steps, **member).fit(X, Y).predict(X)
            )
        assert_allclose(blend.predict(X, n_rounds=n_rounds), expected, atol=1e-9)
    assert blend.n_estimators_ == len(blend.diagnostics_per_round_) == 12


def test_blend_does_not_depend_on_threads_and_survives_its_file():
    fitted = create_regressor(blend_members=MEMBERS).fit(X, Y)
    loaded = ag.GBMRegressor.load_model(fitted.artifact_bytes)
    for n_jobs in 2, 7:
        assert loaded.set_params(n_jobs=n_jobs).fit(X, Y).artifact_bytes == fitted.artifact_bytes


@pytest.mark.parametrize("mode", ["standard", "dart"])
def test_early_stopping_follows_the_metric_of_the_shifted_blend(mode):
    fitted = create_regressor(
        blend_members=MEMBERS,
        score_shift=[0.2],
        n_estimators=300,
        early_stopping_rounds=4,
        boosting_mode=mode,
    ).fit(X[:600], Y[:600], eval_set=(X[600:], Y[600:]))
    assert fitted.n_estimators_ == fitted.best_iteration_ + 1 == fitted.rounds_completed_ - 4
    assert rmse(Y[600:], fitted.predict(X[600:])) == pytest.approx(fitted.best_score_)


def test_balanced_total_holds_at_the_restored_round():
    y = np.exp(Y)
    fitted = create_regressor(
        objective="gamma", score_shift="balance", n_estimators=200, early_stopping_rounds=9
    )
    fitted.fit(X[:600], y[:600], eval_set=(X[600:], y[600:]))
    assert fitted.stop_reason_ == "early_stopping"
    assert fitted.predict(X[:600]).sum() == pytest.approx(y[:600].sum(), rel=1e-5)


def test_learning_rate_callback_scales_every_member():
    scheduled = create_regressor(blend_members=MEMBERS[:2])
    scheduled.fit(X, Y, callbacks=[ag.LearningRateScheduler(lambda _: 0.05)])
    halved = create_regressor(
        learning_rate=0.05, blend_members=[MEMBERS[0], MEMBERS[1] | {"learning_rate": 0.15}]
    )
    assert_allclose(scheduled.predict(X), halved.fit(X, Y).predict(X), atol=1e-6)


def test_continued_blend_keeps_its_rounds_and_adds_one_tree_per_round():
    fitted = create_regressor(blend_members=MEMBERS, score_shift=[1.0], warm_start=True).fit(X, Y)
    before = fitted.predict(X)
    fitted.set_params(n_estimators=3).fit(X, Y)
    assert_allclose(fitted.predict(X, n_rounds=12), before)
    assert fitted.model_.ensemble.trees.n_trees == 12 * 4 + 3
    assert fitted.evals_result_["train"]["rmse"][-1] == pytest.approx(rmse(Y, fitted.predict(X)))


def test_target_bounds_clip_the_training_targets():
    clipped = create_regressor(target_bounds=[[-1, 2]]).fit(X, Y).predict(X)
    assert_array_equal(clipped, create_regressor().fit(X, Y.clip(-1, 2)).predict(X))


@pytest.mark.parametrize(
    "params",
    [
        {"blend_members": []},
        {"blend_members": [{"weight": 0}]},
        {"blend_members": [{"n_estimators": 5}]},
        {"blend_members": [{"max_depth": "auto"}]},
        {"score_shift": [1, 2]},
        {"score_shift": "balance"},
        {"target_bounds": [[2, 1]]},
        {"target_bounds": [[0, 1], [0, 1]]},
    ],
)
def test_invalid_value_names_the_parameter(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        create_regressor(**params).fit(X, Y)


def test_members_share_equal_encodings():
    members = [{}, {"arithmetic_features": 2}, {"seed": 5, "categorical_extras": True}]
    model = create_regressor(blend_members=members, max_cat_threshold=0).fit(X, Y).model_
    transforms = [feature.transform for feature in model.ensemble.features]
    tables = [transform.table.tobytes() for transform in transforms if transform.kind == "encoded"]
    assert len(tables) == len(set(tables)) > 0
