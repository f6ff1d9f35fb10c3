"""With `time_index`, a distribution's dispersion includes the error of extrapolating in time."""

import numpy as np
import polars as pl
import pytest

import arrowgbm as ag


def fit_mean_scale(daily_drift, **fit_arguments):
    rng = np.random.default_rng(0)
    shape = (300, 4)
    level = rng.normal(0, daily_drift, shape).cumsum(axis=0)
    sales = pl.DataFrame(
        {
            "date": np.arange(300).astype("datetime64[D]").repeat(4),
            "store": np.tile(list("ABCD"), 300),
            "units": (level + rng.normal(size=shape)).ravel(),
        }
    )
    model = ag.GBMRegressor(objective="normal", training_policy="manual", min_data_in_leaf=10, n_jobs=1)
    return model.fit(sales, "units", **fit_arguments).transform(sales)["scale"].mean()


def test_time_index_widens_scale_of_drifting_series():
    assert fit_mean_scale(0.5, time_index="date") > 1.5 * fit_mean_scale(0.5)


def test_time_index_keeps_scale_of_stationary_series():
    assert fit_mean_scale(0, time_index="date") == pytest.approx(1, abs=0.15)


def test_group_does_not_hide_drift():
    assert fit_mean_scale(0.5, time_index="date", group=np.arange(1200) % 7) > 1.5 * fit_mean_scale(0.5)
