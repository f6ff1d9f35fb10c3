"""Exports of a model that reads yyyymmdd integers as dates."""

import numpy as np
import polars as pl
import pytest

import arrowgbm as ag


@pytest.mark.filterwarnings("ignore:column 'day'")
def test_integer_dates_are_exported(assert_export_matches):
    days = np.arange("1999-01-01", "2001-04-01", dtype="M8[D]")
    table = pl.DataFrame({"day": days}).select(pl.col("day").dt.strftime("%Y%m%d").cast(pl.Int64))
    target = np.is_busday(days) + np.random.default_rng(0).normal(0, 0.3, len(days))
    estimator = ag.GBMRegressor(training_policy="manual", derive_features=True, n_estimators=5, n_jobs=1)
    model = estimator.fit(table, target).model_
    assert model.schema.kinds == ("instant",)
    unusual = pl.DataFrame({"day": [None, 0, 20001301, 20000132, 20000230, 99991231, 19000301]})
    assert_export_matches(model, pl.concat([table, unusual]))
