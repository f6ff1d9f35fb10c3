"""Dates held as yyyymmdd integers."""

import numpy as np
import polars as pl
import pytest

import arrowgbm as ag

pytestmark = pytest.mark.filterwarnings("error")
DAYS = np.arange("2023-12-01", "2024-04-01", dtype="M8[D]").repeat(3)
SALES = pl.DataFrame({"day": DAYS, "store": np.arange(len(DAYS)) % 3, "units": np.is_busday(DAYS) * 9.0})


def fit_model(table, time_index=None, **params):
    params = {"training_policy": "manual", "derive_features": True, "n_estimators": 5, "n_jobs": 1} | params
    estimator = ag.GBMRegressor(**params).fit(
        table, "units", time_index=time_index, eval_set=(table, "units")
    )
    return ag.load(estimator.artifact_bytes)


def format_days(dtype):
    return SALES.with_columns(pl.col("day").dt.strftime("%Y%m%d").cast(dtype))


@pytest.mark.parametrize("time_index", [None, "day"])
@pytest.mark.parametrize("dtype", [pl.Int32, pl.Float64, pl.String])
def test_compact_dates_equal_typed_dates(dtype, time_index):
    table, expected = format_days(dtype), fit_model(SALES, time_index).predict(SALES)
    model = fit_model(table.lazy(), time_index)
    for scored in (table, SALES, format_days(pl.Int64), format_days(pl.String)):
        assert np.array_equal(model.predict(scored), expected)
        assert model.predict_row(scored.row(0, named=True)) == expected[0]


@pytest.mark.parametrize(
    "values", [20240101 + np.arange(200), 20240101 + np.arange(31), [20240101, 20240201]]
)
def test_identifiers_stay_numeric(values):
    table = SALES.with_columns(day=np.resize(values, len(SALES)))
    assert fit_model(table).schema.kinds[0] == "number"
    assert "day" not in fit_model(table, "day").schema.names


@pytest.mark.parametrize("params", [{"derive_features": False}, {"column_types": {"day": "number"}}])
def test_detection_can_be_disabled(params):
    assert fit_model(format_days(pl.Int64), **params).schema.kinds[0] == "number"
