"""Numeric per-row arguments that a CSV reader returns as strings."""

import numpy as np
import polars as pl
import pytest

import arrowgbm as ag


def fit_model(table):
    estimator = ag.GBMRegressor(objective="gamma", training_policy="manual", n_estimators=3, n_jobs=1)
    return estimator.fit(table, "cost", exposure="years")


@pytest.mark.parametrize("template", ["{}", "${:,}", "{:,.2f} EUR"])
def test_text_target_and_exposure_equal_numbers(template):
    rng = np.random.default_rng(0)
    costs, years = rng.integers(1000, 90_000, 200), rng.integers(1, 9, 200) / 4
    typed = pl.DataFrame({"x": rng.normal(size=200), "cost": costs, "years": years})
    text = typed.with_columns(pl.col("years").cast(str), cost=pl.Series([*map(template.format, costs)]))
    assert np.array_equal(fit_model(text).predict(text), fit_model(typed).predict(typed))
    assert fit_model(text).score(text, "cost") == fit_model(typed).score(typed, "cost")


def test_yes_and_no_equal_booleans():
    rng = np.random.default_rng(0)
    is_annual, churned = rng.random((2, 200)) < 0.5
    typed = pl.DataFrame({"annual": is_annual, "months": rng.exponential(1 + is_annual), "churned": churned})
    text = typed.with_columns(annual=np.where(is_annual, "Yes", "no "), churned=np.where(churned, "Y", "N"))
    scores = set()
    for train in (typed, text):
        estimator = ag.GBMSurvival(training_policy="manual", n_estimators=3, n_jobs=1)
        estimator.fit(train, "months", event="churned")
        scores |= {estimator.score(table, "months", event="churned") for table in (typed, text)}
    assert len(scores) == 1


@pytest.mark.parametrize(
    ("costs", "message"),
    [
        (["1,234", "5,678"], "y must hold numbers, but '1,234' is ambiguous"),
        (["12", "high"], "y must hold numbers, but 'high'"),
        (["12", "N/A"], "y must be finite, but row 1 is null"),
    ],
)
def test_unreadable_target_is_named(costs, message):
    with pytest.raises(ValueError, match=message):
        fit_model(pl.DataFrame({"x": [1, 2], "cost": costs, "years": [1, 1]}))
