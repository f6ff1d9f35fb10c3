"""Monotone constraints on ordered categories, and random splits of unordered ones."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import arrowgbm as ag

GRADES = ["low", "absent", "mid", "high", "top"]
CODES = np.tile([0, 2, 3, 4], 100)
Y = np.array([0, 0, 2, 1, 3.0])[CODES] + np.random.default_rng(0).normal(0, 0.1, 400)
OTHER = (np.arange(400) // 4 % 20).astype(str)


def create_polars_frame(codes):
    grades = pl.Series(np.array(GRADES)[codes], dtype=pl.Enum(GRADES))
    return pl.DataFrame({"grade": grades, "other": OTHER[: len(codes)]})


def create_pandas_frame(codes, categories=GRADES):
    grades = pd.Categorical.from_codes(codes, categories, ordered=True)
    return pd.DataFrame({"grade": grades, "other": OTHER[: len(codes)]})


def fit_monotone(X, **parameters):
    settings = {"training_policy": "manual", "n_estimators": 30, "learning_rate": 0.3}
    settings |= {"categorical_pairs": 2, "categorical_extras": True, "feature_weights": {"other": 0.01}}
    return ag.GBMRegressor(monotone_constraints={"grade": 1}, **settings | parameters).fit(X, Y)


@pytest.mark.parametrize(
    "create_table",
    [
        create_polars_frame,
        create_pandas_frame,
        lambda codes: create_polars_frame(codes).lazy(),
        lambda codes: create_pandas_frame(codes, [30, 5, 20, 1, 7]),
        lambda codes: create_pandas_frame(codes, pd.interval_range(7, 12)),
        lambda codes: pa.table(create_pandas_frame(codes)),
        lambda codes: pa.table(create_pandas_frame(codes)).to_reader(70),
    ],
)
def test_monotone_constraint_follows_the_declared_order(create_table):
    model = ag.load(fit_monotone(create_table(CODES)).artifact_bytes)
    grid = np.arange(20).reshape(5, 4) // 4  # the four rows of one grade have the same `other`
    predictions = [model.predict(create_table(codes))[0] for codes in grid]
    assert (np.diff(predictions) >= 0).all()
    numbers = create_polars_frame(CODES).with_columns(grade=CODES)
    assert model.predict(create_table(CODES)) == pytest.approx(fit_monotone(numbers).predict(numbers))


def test_ordered_category_is_scored_by_value_and_can_be_continued():
    frame = create_polars_frame(CODES)
    fitted = fit_monotone(frame)
    assert_array_equal(fitted.predict(frame.cast(pl.String)), fitted.predict(frame))
    continued = fit_monotone(frame, n_estimators=15, warm_start=True).fit(frame, Y)
    assert continued.predict(frame) == pytest.approx(fitted.predict(frame), abs=0.02)


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_monotone_constraint_rejects_an_unordered_category(dtype):
    with pytest.raises(ValueError, match="'grade', which has no single declared order"):
        fit_monotone(create_polars_frame(CODES).with_columns(pl.col("grade").cast(pl.String).cast(dtype)))


def test_random_thresholds_do_not_favor_a_noise_category():
    rng = np.random.default_rng(0)
    x, (noise, signal) = rng.normal(size=(4000, 2)), rng.integers(8, size=(2, 4000))
    X = pl.DataFrame(
        {"x": x[:, 0], "number": x[:, 1], "noise": noise.astype(str), "signal": signal.astype(str)}
    )
    expected = x[:, 0] + signal % 3
    model = ag.GBMRegressor(training_policy="manual", random_thresholds=True, max_depth=4)
    _, number_gain, noise_gain, _ = model.fit(X, expected + rng.normal(size=4000)).feature_importances_
    assert noise_gain < 1.5 * number_gain  # the best subset gets three times as much
    assert model.score(X, expected) > 0.97


def test_noise_factor_applies_only_to_a_category_without_an_effect():
    rng = np.random.default_rng(0)
    noise, signal = rng.integers(8, size=(2, 2000))
    X = pl.DataFrame({"x": rng.normal(size=2000), "noise": noise.astype(str), "signal": signal.astype(str)})
    y = signal % 3 + rng.normal(size=2000)
    screened, weighted = (
        ag.GBMRegressor(training_policy="manual", n_estimators=10, **parameters).fit(X, y).predict(X)
        for parameters in ({"categorical_noise_factor": 0.5}, {"feature_weights": {"noise": 0.5}})
    )
    assert_array_equal(screened, weighted)
