"""Tuning of the parameters that are left on "auto"."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import arrowgbm as ag
from arrowgbm.boosting.booster import Booster
from arrowgbm.evaluation import log_loss, rmse
from arrowgbm.params.groups import Params
from arrowgbm.runtime.communicator import Communicator
from arrowgbm.tuning import search, search_sample, validation_splits


def make_table(n_rows=500, seed=0):
    rng = np.random.default_rng(seed)
    a, b, c = rng.normal(size=(3, n_rows))
    shop, item = rng.integers(12, size=n_rows), rng.integers(90, size=n_rows)
    signal = a + np.sin(2 * b) + shop % 3 / 2
    X = pl.DataFrame({"a": a, "b": b, "c": c, "shop": shop.astype(str), "item": item.astype(str)})
    return X, signal + 0.7 * rng.normal(size=n_rows), signal


X, Y, _ = make_table()
X_TEST, Y_TEST, SIGNAL_TEST = make_table(2000, seed=1)
RELEVANCE = np.digitize(Y, [0, 1, 2])
QUERIES = np.arange(len(Y)) // 10


def get_tuned_params(estimator):
    return {name: estimator.resolved_params_[name] for name in Params().get_auto_names()}


def get_total_shrinkage(estimator):
    return estimator.resolved_params_["n_estimators"] * estimator.resolved_params_["learning_rate"]


@pytest.fixture
def recorded_splits(monkeypatch):
    """Record the (training, validation) datasets of every split that later fits create."""
    splits = []

    def record_splits(*arguments, **keywords):
        tasks = validation_splits.create_validation_splits(*arguments, **keywords)
        splits.extend((task.data, task.evals["holdout"]) for task in tasks)
        return tasks

    monkeypatch.setattr(search, "create_validation_splits", record_splits)
    return splits


@pytest.mark.parametrize(
    ("estimator", "y", "arguments"),
    [
        (ag.GBMRegressor(), Y, {}),
        (ag.GBMRegressor(objective="quantile", quantile_alpha=[0.2, 0.8]), Y, {}),
        (ag.GBMRegressor(objective="tweedie"), Y.clip(0), {"offset": np.cos(Y) / 9}),
        (ag.GBMRegressor(boosting_mode="dart"), Y, {}),
        (ag.GBMRegressor(leaf_model="linear", lr_schedule="warmup_cosine"), Y, {}),
        (ag.GBMRegressor(neutralization="split_penalty"), Y, {"factor_exposures": X["c"].to_numpy()}),
        (ag.GBMRegressor(categorical_time_aware=True, training_mode="morph"), Y, {"time_index": QUERIES}),
        (ag.GBMRegressor(deterministic=False, early_stopping_rounds=9), Y, {"eval_set": (X_TEST, Y_TEST)}),
        (ag.GBMClassifier(boosting_mode="goss", tree_growth="leaf"), Y > 0, {}),
        (ag.GBMClassifier(class_weight="balanced"), RELEVANCE, {}),
        (ag.GBMRanker(), RELEVANCE, {"group": QUERIES}),
        (ag.MultiLabelGBMRanker(), np.c_[RELEVANCE, RELEVANCE > 1], {"group": QUERIES}),
    ],
)
def test_resolved_parameters_give_the_same_model_in_a_manual_fit(estimator, y, arguments):
    resolved = estimator.fit(X, y, **arguments).resolved_params_
    assert resolved["training_policy"] == "manual"
    assert "auto" not in get_tuned_params(estimator).values()
    assert type(estimator)(**resolved).fit(X, y, **arguments).artifact_bytes == estimator.artifact_bytes


@pytest.mark.parametrize(
    "params",
    [
        {"n_estimators": 37},
        {"learning_rate": 0.33, "max_depth": None, "lambda_l2": 0.0, "path_smoothing": 0.0},
        {"max_depth": 2, "random_thresholds": False, "col_subsample": 0.9, "row_subsample": 0.7},
        {"n_estimators": 50, "learning_rate": 0.01, "max_cat_threshold": 0, "min_data_in_leaf": 7},
    ],
)
def test_explicit_values_are_not_tuned(params):
    assert get_tuned_params(ag.GBMRegressor(**params).fit(X, Y)).items() >= params.items()


def test_auto_policy_has_lower_error_than_manual_policy():
    automatic, manual = (
        rmse(SIGNAL_TEST, ag.GBMRegressor(training_policy=policy).fit(X, Y).predict(X_TEST))
        for policy in ("auto", "manual")
    )
    assert automatic < 0.75 * manual


@pytest.mark.parametrize("params", [{"n_estimators": 40}, {"n_estimators": 900}, {"learning_rate": 0.01}])
def test_n_estimators_and_learning_rate_compensate(params):
    fitted, default = (ag.GBMRegressor(training_policy="fast", **item).fit(X, Y) for item in (params, {}))
    assert 0.5 < get_total_shrinkage(fitted) / get_total_shrinkage(default) < 1.5


def test_large_n_estimators_with_early_stopping_does_not_lower_learning_rate():
    fitted = ag.GBMRegressor(n_estimators=100_000, early_stopping_rounds=20)
    assert fitted.fit(X, Y, eval_set=(X_TEST, Y_TEST)).rounds_completed_ < 2000


def test_tuned_n_estimators_allows_early_stopping():
    fitted = ag.GBMRegressor(early_stopping_rounds=20).fit(X, Y, eval_set=(X_TEST, Y_TEST))
    assert fitted.stop_reason_ == "early_stopping"


def test_search_adapts_to_step_functions_and_deep_interactions():
    x = np.random.default_rng(0).normal(size=(4000, 8))
    steps = (np.floor(3 * x[:, 0]) % 2) + (np.abs(x[:, 1] - 0.3) < 0.05)
    assert not get_tuned_params(ag.GBMRegressor().fit(x, steps))["random_thresholds"]
    bits = x > 0
    lookup = np.random.default_rng(1).normal(size=256)[bits @ 2 ** np.arange(8)]
    assert get_tuned_params(ag.GBMRegressor().fit(bits, lookup))["max_depth"] >= 8


@pytest.mark.parametrize("seed", range(3))
def test_pure_noise_gives_a_near_constant_model(seed):
    """The high-cardinality `id` column would expose target leakage in the encodings."""
    features, noise = make_table(2000, seed)[0], np.random.default_rng(seed + 9).normal(size=2000)
    features = features.with_columns(id=(pl.int_range(2000) % 700).cast(pl.String))
    assert ag.GBMRegressor().fit(features, noise).predict(features).std() < 0.08
    assert ag.GBMClassifier().fit(features, noise > 0).predict_proba(features).std() < 0.04


def test_short_fit_skips_search(recorded_splits):
    x, y = [[0], [1], [2], [3]] * 30, [0, 0, 10, 10] * 30
    assert_array_equal(ag.GBMRegressor(n_estimators=1, learning_rate=1).fit(x, y).predict(x), y)
    assert_allclose(ag.GBMRegressor(n_estimators=5).fit(x, y).predict(x), y, atol=0.6)
    ag.GBMRegressor(training_policy="manual").fit(x, y)
    assert not recorded_splits


@pytest.mark.parametrize("n_rows", [2, 10, 20, 33])
def test_tiny_tables(n_rows):
    x = np.arange(n_rows)[:, None]
    y = x[:, 0] >= n_rows / 2
    assert ag.GBMClassifier().fit(x, y).score(x, y) > 0.9
    assert ag.GBMRegressor().fit(x, 2.0 * x[:, 0]).score(x, 2.0 * x[:, 0]) > 0.9
    assert ag.GBMRanker().fit(x, y * 1, group=np.zeros(n_rows)).predict(x).argmax() >= n_rows / 2


def test_tiny_table_is_not_overconfident():
    probabilities = ag.GBMClassifier().fit(X[:15], Y[:15] > 0.5).predict_proba(X_TEST)[:, 1]
    assert log_loss(Y_TEST > 0.5, probabilities) < 0.9


def test_many_classes_are_learned_from_indicator_categories():
    rng = np.random.default_rng(0)
    y = rng.integers(70, size=1000)
    x = pl.DataFrame({"indicator": (2 * y + rng.integers(2, size=1000)).astype(str)})
    assert ag.GBMClassifier(n_estimators=30).fit(x[:800], y[:800]).score(x[800:], y[800:]) > 0.9


def test_singleton_class_does_not_degrade_other_classes():
    x, y = X.select("a", "b", "c"), np.where(np.arange(len(Y)) == 7, 2, Y > 0.5)
    with_rare = ag.GBMClassifier().fit(x, y).predict_proba(X_TEST)
    without = ag.GBMClassifier().fit(x, Y > 0.5).predict_proba(X_TEST)
    assert log_loss(Y_TEST > 0.5, with_rare[:, 1]) < 1.05 * log_loss(Y_TEST > 0.5, without[:, 1])


@pytest.mark.parametrize("estimator", [ag.GBMClassifier(), ag.GBMRegressor(objective="poisson")])
@pytest.mark.parametrize("arguments", [{}, {"time_index": QUERIES}, {"group": QUERIES}])
def test_one_positive_row_among_zeros(estimator, arguments):
    y = np.arange(len(Y)) == len(Y) - 1
    assert estimator.fit(X, y * 1, **arguments).predict(X_TEST).mean() < 0.02


@pytest.mark.parametrize("rows", [slice(None), slice(3)])
def test_search_ignores_eval_set_that_is_tiny_or_equals_training_data(rows):
    with_eval_set = ag.GBMRegressor().fit(X, Y, eval_set=(X[rows], Y[rows]))
    assert get_tuned_params(with_eval_set) == get_tuned_params(ag.GBMRegressor().fit(X, Y))


def test_equal_rows_with_different_targets_are_not_duplicates():
    """Each of 250 shops has its own mean target, and features that identify it."""
    rng, shop = np.random.default_rng(0), np.arange(2000) % 250
    x, shop_effect = rng.normal(size=(250, 6))[shop], rng.normal(size=250)[shop]
    assert ag.GBMRegressor().fit(x, shop_effect + 0.3 * rng.normal(size=2000)).score(x, shop_effect) > 0.9


def test_last_eval_set_is_the_holdout():
    fitted = ag.GBMRegressor().fit(X, Y, eval_set=[(X_TEST, Y_TEST), (X_TEST, -Y_TEST)])
    assert get_total_shrinkage(fitted) < 0.05
    assert get_total_shrinkage(fitted.fit(X, Y, eval_set=[(X_TEST, -Y_TEST), (X_TEST, Y_TEST)])) > 2


@pytest.mark.parametrize("objective", ["squared_error", "tweedie", "absolute_error"])
def test_search_is_invariant_to_target_and_weight_scale(objective):
    x, y, weight = X.select("a", "b"), np.exp(Y / 2), 1.0 + QUERIES % 3
    unscaled = ag.GBMRegressor(objective=objective).fit(x, y, sample_weight=weight).predict(x)
    scaled = ag.GBMRegressor(objective=objective).fit(x, y * 1e6, sample_weight=weight / 1e4).predict(x)
    assert rmse(unscaled, scaled / 1e6) < 0.1 * unscaled.std()


def test_tuned_quantile_model_keeps_coverage():
    predicted = ag.GBMRegressor(objective="quantile", quantile_alpha=0.9).fit(X_TEST, Y_TEST).predict(X)
    assert 0.84 < np.mean(predicted > Y) < 0.95


def test_custom_objective_is_tuned_on_its_own_loss():
    def logistic_objective(scores, y):
        p = 1 / (1 + np.exp(-scores))
        return p - y, p * (1 - p)

    scores = ag.GBMRegressor(objective=logistic_objective).fit(X, 1.0 * (Y > 0.5)).predict(X_TEST)
    built_in = ag.GBMClassifier().fit(X, Y > 0.5).predict_proba(X_TEST)[:, 1]
    assert log_loss(Y_TEST > 0.5, 1 / (1 + np.exp(-scores))) < 1.03 * log_loss(Y_TEST > 0.5, built_in)


def test_custom_objective_fits_target_far_from_zero():
    fitted = ag.GBMRegressor(objective=lambda scores, y: (scores - y, np.ones_like(y))).fit(X, Y + 3000)
    assert fitted.score(X_TEST, SIGNAL_TEST + 3000) > 0.85


def test_error_during_search_has_explanatory_note():
    def compute_derivatives(scores, y):
        return scores - (Y if scores.std() > 1e-9 else y), np.ones(len(y))

    with pytest.raises(ValueError, match="trains on parts of the rows"):
        ag.GBMRegressor(objective=compute_derivatives).fit(X, Y)


def test_search_is_independent_of_thread_count_and_streaming():
    frame = X_TEST.with_columns(y=Y_TEST)
    expected = ag.GBMRegressor(n_jobs=1).fit(frame, "y").artifact_bytes
    assert ag.GBMRegressor(n_jobs=3).fit(frame, "y").artifact_bytes == expected
    assert ag.GBMRegressor(n_jobs=1).fit(frame.to_arrow().to_reader(170), "y").artifact_bytes == expected


@pytest.mark.parametrize("arguments", [{}, {"group": "query"}, {"time_index": "query"}])
def test_distributed_search_matches_local_search(arguments, monkeypatch, communicators):
    monkeypatch.setattr(validation_splits, "MAX_SEARCH_ROWS", 200)
    monkeypatch.setattr(validation_splits, "MIN_VALIDATION_ROWS", 50)
    monkeypatch.setattr(search_sample, "MIN_SAMPLED_CLUSTERS", 10)
    frame = X.with_columns(y=RELEVANCE, query=QUERIES).sort("y")
    partitions = [frame[:77], frame[:0], frame[77:]]

    def fit_partition(rows, communicator):
        estimator = ag.GBMClassifier(n_jobs=1, learning_rate=0.3)
        estimator._communicator = communicator
        return estimator.fit(rows, "y", **arguments).artifact_bytes

    with ThreadPoolExecutor(3) as pool:
        models = set(pool.map(fit_partition, partitions, communicators))
    assert models == {fit_partition(frame, Communicator())}


def test_search_shows_progress_and_can_be_interrupted(capsys, monkeypatch):
    fit_rounds = Booster.fit_rounds

    def interrupt_rounds(booster, count):
        if len(booster.rounds) == 5:
            raise KeyboardInterrupt
        fit_rounds(booster, count)

    monkeypatch.setattr(Booster, "fit_rounds", interrupt_rounds)
    estimator = ag.GBMRegressor(verbose=True, n_jobs=1)
    with pytest.raises(KeyboardInterrupt):
        estimator.fit(X, Y)
    assert "searching: 5 rounds" in capsys.readouterr().err
    assert not hasattr(estimator, "model_")


def test_numeric_features_do_not_depend_on_the_workers(communicators):
    rng = np.random.default_rng(0)
    code, (a, b) = rng.integers(60, size=900), rng.normal(size=(2, 900))
    frame = pl.DataFrame({"code": code, "a": a, "b": a + 0.2 * b, "y": b + rng.normal(size=60)[code]})

    def fit_partition(rows, communicator):
        options = {"integer_encodings": 1, "decorrelated_features": 3, "n_estimators": 5, "n_jobs": 1}
        estimator = ag.GBMRegressor(training_policy="manual", **options)
        estimator._communicator = communicator
        return estimator.fit(rows, "y").artifact_bytes

    with ThreadPoolExecutor(3) as pool:
        [model] = set(pool.map(fit_partition, [frame[:77], frame[:0], frame[77:]], communicators))
    assert model == fit_partition(frame, Communicator())
    kinds = {feature.transform.kind for feature in ag.load(model).ensemble.features}
    assert kinds >= {"encoded_integer", "linear_combination"}
