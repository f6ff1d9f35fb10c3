"""Tables on which a single row, output, period or rare class could decide the search."""

import numpy as np
import polars as pl
import pytest

import arrowgbm as ag
from arrowgbm.evaluation import rmse
from arrowgbm.tuning import validation_splits

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
FAST = {"training_policy": "fast", "n_jobs": 1}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("objective", "rows"), [("squared_error", [7]), ("poisson", [7, 8]), ("gamma", [7, 90, 300, 411])]
)
def test_unexplained_extreme_targets_are_clipped(rng, objective, rows):
    X = rng.uniform(size=(600, 2))
    mean = 2 + 5 * X[:, 0]
    y = mean * rng.gamma(100, 0.01, 600)
    y[rows] = 1e9
    with pytest.warns(UserWarning, match="target_bounds"):
        fitted = ag.GBMRegressor(objective=objective, **FAST).fit(X, y)
    assert rmse(mean, fitted.predict(X)) < 0.5
    assert ag.GBMRegressor(**fitted.resolved_params_).fit(X, y).artifact_bytes == fitted.artifact_bytes


def test_extreme_targets_of_a_rare_segment_are_learned(rng):
    X = np.c_[rng.normal(size=800), np.arange(800) < 6]
    y = X[:, 0] + 1000 * X[:, 1] + 60 * X[:, 1] * rng.normal(size=800) + rng.normal(size=800)
    assert ag.GBMRegressor(**FAST).fit(X, y).predict([[0, 1.0]])[0] > 800


def test_row_of_extreme_weight_does_not_decide_the_search(rng):
    X = rng.normal(size=(1200, 2))
    y, weight = X[:, 0] + 0.5 * rng.normal(size=1200), np.ones(600)
    X[600, 0], y[600], weight[0] = 2, -2, 1e5
    fitted = ag.GBMRegressor(**FAST).fit(
        X[:600], y[:600], eval_set=(X[600:], y[600:]), eval_sample_weight=weight
    )
    assert fitted.score(X[601:], X[601:, 0]) > 0.9


def test_output_in_a_small_unit_is_learned(rng):
    X = rng.normal(size=(800, 2))
    y = np.c_[X[:, 0] + 0.3 * rng.normal(size=800), 1000 * rng.normal(size=800)]
    assert rmse(X[:, 0], ag.GBMRegressor(**FAST).fit(X, y).predict(X)[:, 0]) < 0.3


def test_level_shift_in_one_holdout_does_not_stop_learning(rng):
    day, x = np.arange(1200), rng.normal(size=1200)
    y = x + 10 * ((day >= 600) & (day < 900)) + rng.normal(0, 0.3, 1200)
    X = np.c_[day, x]
    fitted = ag.GBMRegressor(**FAST).fit(X[:1000], y[:1000], time_index=day[:1000])
    assert rmse(y[1000:], fitted.predict(X[1000:])) < 0.6


def test_rare_separable_class_is_learned_beside_noise(rng):
    flag = np.arange(20_000) % 2000 == 0
    X, y = np.c_[rng.normal(size=20_000), flag], np.where(flag, 2, rng.integers(2, size=20_000))
    assert ag.GBMClassifier(**FAST).fit(X, y).predict_proba([[0, 1.0]])[0, 2] > 0.5


def test_near_zero_length_is_checked_on_all_rows(rng, monkeypatch):
    monkeypatch.setattr(validation_splits, "MAX_SEARCH_ROWS", 60)
    X = rng.uniform(size=(6000, 2))
    is_segment = (np.abs(X - 0.5) < 0.08).all(axis=1)
    fitted = ag.GBMClassifier(**FAST).fit(X, is_segment | (rng.random(6000) < 0.4))
    assert fitted.predict_proba(X[is_segment])[:, 1].mean() > 0.55


def test_small_counts_are_unbiased_beside_large_ones(rng):
    X = rng.uniform(size=(1500, 2))
    mean = np.where(X[:, 0] > 0.95, 20_000, 1) * np.exp(3 * X[:, 1] - 1)
    predictions = ag.GBMRegressor(objective="poisson", **FAST).fit(X, rng.poisson(mean)).predict(X)
    assert predictions[X[:, 0] < 0.9].sum() == pytest.approx(mean[X[:, 0] < 0.9].sum(), rel=0.25)


def test_tweedie_total_equals_the_training_total(rng):
    X, weight = rng.normal(size=(800, 3)), rng.uniform(0.1, 1, 800)
    y = rng.poisson(0.3 * np.exp(X[:, 0])) * rng.lognormal(size=800)
    fitted = ag.GBMRegressor(objective="tweedie", **FAST).fit(X, y, sample_weight=weight)
    assert fitted.predict(X) @ weight == pytest.approx(y @ weight, rel=1e-4)


def test_quantiles_reach_their_coverage_on_new_rows(rng):
    X = rng.normal(size=(5000, 4))
    y = 5 * X[:, 0] + 3 * np.sin(2 * X[:, 1]) + rng.normal(size=5000)
    fitted = ag.GBMRegressor(objective="quantile", quantile_alpha=[0.05, 0.95], n_estimators=150, **FAST)
    lower, upper = fitted.fit(X[:1000], y[:1000]).predict(X[1000:]).T
    assert np.mean((lower <= y[1000:]) & (y[1000:] <= upper)) == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize("n_repeats", [3, 50])
def test_balanced_xor_is_learned(n_repeats):
    X = np.array([[a, b] for a in (0.0, 1.0) for b in (0.0, 1.0)] * n_repeats)
    assert ag.GBMClassifier(n_jobs=1).fit(X, X[:, 0] != X[:, 1]).score(X, X[:, 0] != X[:, 1]) == 1


@pytest.mark.parametrize("n_rows", [19, 20, 21])
def test_step_function_is_learned_from_few_rows(n_rows):
    x = np.arange(n_rows)[:, None]
    assert ag.GBMRegressor(n_jobs=1).fit(x, 10.0 * (x[:, 0] > 9)).score(x, 10.0 * (x[:, 0] > 9)) > 0.99


def test_column_that_alone_predicts_the_label_is_named(rng):
    frame = pl.DataFrame({"a": rng.normal(size=400), "b": rng.normal(size=400)})
    y = ((frame["a"] > 0) & (frame["b"] > 0)).to_numpy()
    ag.GBMClassifier(**FAST).fit(frame, y)  # two columns are needed, so there is no warning
    with pytest.warns(UserWarning, match="'refund'"):
        ag.GBMClassifier(**FAST).fit(frame.with_columns(refund=np.where(y, rng.random(400), np.nan)), y)


def test_extreme_count_with_an_extreme_exposure_is_kept(rng):
    X, exposure = rng.normal(size=(300, 2)), np.where(np.arange(300) == 5, 1e5, 1.0)
    fitted = ag.GBMRegressor(objective="poisson", **FAST).fit(X, rng.poisson(3 * exposure), exposure=exposure)
    assert fitted.resolved_params_["target_bounds"] is None
