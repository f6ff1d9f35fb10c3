import numpy as np
import polars as pl
import pytest

import arrowgbm as ag


def fit_with_time_index(times):
    ag.GBMRegressor(n_estimators=1).fit(np.eye(3), [1, 2, 3], time_index=times)


def create_splits(times):
    return ag.validation.walk_forward_splits(times, n_splits=2)


@pytest.mark.parametrize("consume_times", [fit_with_time_index, create_splits])
@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
@pytest.mark.parametrize(
    "times",
    [
        ["Jan", "Feb", "Mar"],
        ["31/12/2019", "01/01/2020", "02/01/2020"],
        ["9", "10", "11"],
        ["2020-9", "2020-10", "2020-11"],
    ],
)
def test_time_index_text_with_ambiguous_order_is_rejected(consume_times, dtype, times):
    with pytest.raises(ValueError, match="time_index holds text such as .* dates or numbers"):
        consume_times(pl.Series(times, dtype=dtype))


@pytest.mark.parametrize(
    "times",
    [
        ["2019-12-31", "2020-01-01T10:00:00", "2020-01-01T10:00:00.5"],
        ["2019Q4", "2020Q1", "2020Q2"],
        ["era09", "era10", "era11"],
    ],
)
def test_chronologically_sortable_text_is_accepted(times):
    fit_with_time_index(times)
    assert [test.tolist() for _, test in create_splits(times)] == [[1], [2]]


def test_splits_follow_the_declared_enum_order():
    months = pl.Series(["Mar", "Feb", "Jan"], dtype=pl.Enum(["Jan", "Feb", "Mar"]))
    assert [test.tolist() for _, test in create_splits(months)] == [[1], [0]]
