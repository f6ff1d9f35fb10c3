from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_score

from arrowgbm.validation import purged_panel_splits, purged_time_series_splits, walk_forward_splits

PERIOD = np.random.default_rng(0).permutation(np.repeat(np.arange(10), 3))
DATES = [date(2020, 1, 1 + 2 * period) for period in PERIOD]


def format_periods(splits):
    """Assert that no period is divided, and return each split's train and test periods as digit strings."""
    assert all(len(rows) == 3 * len(set(PERIOD[rows])) for split in splits for rows in split)
    return [tuple("".join(map(str, np.unique(PERIOD[rows]))) for rows in split) for split in splits]


@pytest.mark.parametrize(
    "times",
    [
        PERIOD * 0.1,
        DATES,
        np.array(DATES),
        np.array(DATES, "datetime64[s]"),
        [day.isoformat() for day in DATES],
        pl.Series(DATES),
        pl.Series([day.isoformat() for day in DATES], dtype=pl.Categorical),
        pa.chunked_array([DATES[:4], DATES[4:]]),
        pd.Series(pd.to_datetime(DATES, utc=True)),
    ],
)
def test_purged_splits(times):
    splits = purged_time_series_splits(times, n_splits=3, purge_gap=1, embargo=2)
    assert format_periods(splits) == [("6789", "0123"), ("0129", "456"), ("012345", "789")]


def test_panel_splits_share_boundaries_across_groups():
    splits = purged_panel_splits(DATES, ["a", "b"] * 15, n_splits=2, purge_gap=2, embargo=1)
    assert format_periods(splits) == [("6789", "01234"), ("012", "56789")]
    with pytest.raises(ValueError, match="group_index has 2"):
        purged_panel_splits(DATES, ["a", "b"])


def test_walk_forward_trains_only_on_earlier_periods():
    assert format_periods(walk_forward_splits(DATES, n_splits=2)) == [("0123", "456"), ("0123456", "789")]
    rolling = walk_forward_splits(DATES, n_splits=2, purge_gap=1, max_train_periods=4)
    assert format_periods(rolling) == [("012", "456"), ("2345", "789")]


@pytest.mark.parametrize("splitter", [purged_time_series_splits, walk_forward_splits])
def test_splits_are_accepted_as_cv(splitter):
    scores = cross_val_score(LinearRegression(), PERIOD[:, None], 2 * PERIOD, cv=splitter(DATES, n_splits=3))
    assert scores == pytest.approx([1, 1, 1])


@pytest.mark.parametrize("splitter", [purged_time_series_splits, walk_forward_splits])
@pytest.mark.parametrize(
    ("times", "options", "message"),
    [
        (PERIOD, {"n_splits": 11}, "time_index has 10"),
        ([], {}, "time_index has 0"),
        (PERIOD, {"n_splits": 0}, "n_splits must be"),
        (PERIOD, {"purge_gap": 0.5}, "purge_gap must be"),
        (PERIOD, {"purge_gap": 10}, "no rows to train on"),
        ([1.0, np.nan], {}, "time_index is missing at row 1"),
        (np.array(["2020", "NaT"], "datetime64[Y]"), {}, "time_index is missing at row 1"),
        (np.ones((9, 2)), {}, "one value per row"),
    ],
)
def test_invalid_arguments_raise(splitter, times, options, message):
    with pytest.raises(ValueError, match=message):
        splitter(times, **options)
