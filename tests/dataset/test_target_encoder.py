"""Estimated smoothing, what an encoding table can reveal, and encodings of many outputs."""

import numpy as np
import polars as pl
import pytest

import arrowgbm as ag
from arrowgbm.dataset.encoding import MAX_VISIBLE_OUTPUTS, OutputSelector
from arrowgbm.dataset.encoding_schemes import OutOfFoldScheme
from arrowgbm.dataset.target_encoder import MAX_SMOOTHING, estimate_smoothing

MANUAL = {"training_policy": "manual", "n_estimators": 60, "learning_rate": 0.2, "max_depth": 4}


@pytest.mark.parametrize(("effect_scale", "expected"), [(10, 0.01), (1, 1), (0.25, 16), (0, MAX_SMOOTHING)])
def test_smoothing_is_the_ratio_of_noise_variance_to_effect_variance(effect_scale, expected):
    rng = np.random.default_rng(0)
    codes, folds = rng.integers(2000, size=40_000), rng.integers(5, size=40_000)
    y = effect_scale * rng.normal(size=2000)[codes] + rng.normal(size=40_000)
    scheme = OutOfFoldScheme([codes], 2000, folds)
    sums, counts = (np.bincount(scheme.cells[0], values, scheme.n_cells) for values in (y - y.mean(), None))
    assert estimate_smoothing(scheme, sums, counts) == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize(("smoothing", "tolerance"), [("auto", 0.01), (20, 0.01)])
def test_strong_category_effects_do_not_overshoot(smoothing, tolerance):
    rng = np.random.default_rng(0)
    store, effects = np.arange(5000) % 500, rng.normal(0, 10, 500)
    X = pl.DataFrame({"store": store.astype(str)})
    model = ag.GBMRegressor(categorical_smoothing=smoothing, **MANUAL).fit(
        X, effects[store] + rng.normal(size=5000)
    )
    assert np.polyfit(effects, model.predict(X[:500]), 1)[0] == pytest.approx(1, abs=tolerance)


@pytest.mark.parametrize("n_copies", [1, 3])
def test_category_of_one_row_scores_as_unseen_and_is_not_stored(n_copies):
    rng = np.random.default_rng(0)
    names = [f"private{index}" for index in range(300)] + [f"shared{index % 50}" for index in range(700)]
    y = np.r_[rng.normal(size=300), rng.normal(size=50)[np.arange(700) % 50] + rng.normal(size=700)]
    frame = pl.DataFrame({"name": names, "x": rng.normal(size=1000), "y": y})
    model = ag.GBMRegressor(categorical_extras=True, **MANUAL).fit(pl.concat([frame] * n_copies), "y")
    unseen = frame.with_columns(name=pl.lit("new"))
    is_like_unseen = model.predict(frame) == model.predict(unseen)
    assert is_like_unseen[:300].all()
    assert is_like_unseen[300:].mean() < 0.1
    assert b"shared" in model.artifact_bytes
    assert b"private" not in model.artifact_bytes


@pytest.mark.parametrize("columns", [["email"], ["email", "x"]])
def test_mostly_unique_column_is_not_encoded_but_its_nulls_are(columns):
    rng, rows = np.random.default_rng(0), np.arange(1000)
    frame = pl.DataFrame({"email": [f"user{index % 950}" for index in rows], "x": rng.normal(size=1000)})[
        columns
    ]
    parameters = MANUAL | {"derive_features": False}
    assert b"user" not in ag.GBMRegressor(**parameters).fit(frame, rows % 950 < 50).artifact_bytes
    with_nulls = frame.with_columns(pl.when(pl.Series(rows % 5 > 0)).then("email"))
    assert (
        ag.GBMRegressor(**parameters).fit(with_nulls, rows % 5 == 0).score(with_nulls, rows % 5 == 0) > 0.99
    )


def test_combination_of_one_row_has_the_prior_as_its_mean():
    rng = np.random.default_rng(0)
    first, second = rng.integers(40, size=(2, 3000))
    X = pl.DataFrame({"a": first.astype(str), "b": second.astype(str)})
    is_single = ~X.is_duplicated().to_numpy()
    y = rng.normal(size=(40, 40))[first, second] + is_single  # so that their count is kept
    features = ag.GBMRegressor(categorical_pairs=1, **MANUAL).fit(X, y).model_.ensemble.features
    means, frequencies = (item.transform.table for item in features if len(item.transform.sources) == 2)
    assert np.count_nonzero(frequencies == 1 / 3000) == is_single.sum()
    assert set(means[frequencies == 1 / 3000]) == {means[0]}


def test_each_tree_reads_a_bounded_number_of_encodings():
    selector, features = OutputSelector(np.r_[-1, np.arange(100)]), np.arange(101)
    assert selector.select_features(features, 7, 1, 0).tolist() == [0, 8]
    rounds = [selector.select_features(features, 0, 100, index) for index in range(4)]
    assert {len(selected) for selected in rounds} == {1 + MAX_VISIBLE_OUTPUTS}
    assert set(np.concatenate(rounds)) == set(features)


@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
def test_many_classes_are_learned_from_their_own_encodings(strategy):
    rng = np.random.default_rng(0)
    y = rng.integers(40, size=1200)
    X = pl.DataFrame({"indicator": (2 * y + rng.integers(2, size=1200)).astype(str)})
    parameters = MANUAL | {"n_estimators": 20, "max_depth": 6, "lambda_l2": 1.0, "multi_strategy": strategy}
    model = ag.GBMClassifier(**parameters).fit(X[:1000], y[:1000])
    assert model.score(X[1000:], y[1000:]) > 0.9
    assert model.diagnostics_per_round_[0]["n_active_features"] <= MAX_VISIBLE_OUTPUTS
