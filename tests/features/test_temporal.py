from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import arrowgbm as ag
from arrowgbm.features.feature import FeatureSlots
from arrowgbm.features.temporal import CALENDAR_FIELDS, CalendarTransform, DateDifferenceTransform
from arrowgbm.tables.reader import TableReader
from arrowgbm.tables.schema import Column, Schema
from arrowgbm.tables.time_zones import load_time_zone

SCHEMA = Schema((Column("time", "instant"),))


def create_regressor(**params):
    return ag.GBMRegressor(
        training_policy="manual", derive_features=True, n_estimators=40, n_jobs=1, **params
    )


def list_fields(estimator):
    transforms = [feature.transform for feature in estimator.model_.ensemble.features]
    return {transform.field for transform in transforms if isinstance(transform, CalendarTransform)}


def create_series(n_rows, step, zone=None):
    times = pl.Series("time", np.datetime64("2021-01-01", "us") + np.arange(n_rows) * step)
    time = pl.col("time").dt
    frame = times.dt.replace_time_zone("UTC").dt.convert_time_zone(zone) if zone else times
    noise = np.random.default_rng(0).normal(0, 0.1, n_rows)
    return frame.to_frame().with_columns(
        y=3 * (time.hour() == 8) + 2 * (time.weekday() == 6) + pl.Series(noise)
    )


@pytest.mark.parametrize("zone", ["UTC", "Europe/Oslo", "Australia/Lord_Howe", "America/St_Johns"])
def test_calendar_fields_match_polars(zone):
    limits = (-6e10, 2e11) if zone == "UTC" else (0, 4e9)
    milliseconds = (np.random.default_rng(0).uniform(*limits, 20_000) * 1000).astype(np.int64)
    times = pl.Series("time", [*milliseconds.tolist(), None]).cast(pl.Datetime("ms", "UTC"))
    local = times.dt.convert_time_zone(zone).dt
    expected = [
        local.hour(),
        local.hour().cast(int) * 60 + local.minute(),
        local.weekday(),
        local.day(),
        local.month(),
        local.ordinal_day() + (~local.is_leap_year() & (local.month() > 2)),
    ]
    slots = FeatureSlots([CalendarTransform(0, field, load_time_zone(zone)) for field in CALENDAR_FIELDS], 1)
    batch = slots.bind(TableReader(SCHEMA).read_batch(times.to_frame()))
    for slot, values in zip(slots.indices, expected, strict=True):
        np.testing.assert_array_equal(batch.get_numbers(slot), values.cast(float))


def test_fixed_offset_zone_has_no_transitions():
    zone = load_time_zone("+05:30")
    assert (zone.transitions.tolist(), zone.offsets.tolist()) == ([], [19_800])


@pytest.mark.parametrize("zone", [None, "America/New_York"])
def test_forecast_uses_the_training_zone_on_every_route(zone):
    frame = create_series(9000, np.timedelta64(1, "h"), zone)
    train, test = frame[:7000], frame[7000:]
    model = ag.load(create_regressor().fit(train, "y", time_index="time").artifact_bytes)
    predictions = model.predict(test)
    assert np.abs(predictions - test["y"].to_numpy()).mean() < 0.15
    if zone:
        test = test.with_columns(pl.col("time").dt.convert_time_zone("Asia/Tokyo"))
    np.testing.assert_array_equal(model.predict(test.lazy()), predictions)
    np.testing.assert_array_equal(test.select(model.expr()).to_series(), predictions)
    assert model.predict_row(test.row(8, named=True)) == predictions[8]
    assert create_regressor().fit(train.lazy(), "y", time_index="time").artifact_bytes == model.to_bytes()


@pytest.mark.parametrize(
    ("n_rows", "step", "expected"),
    [
        (20, np.timedelta64(1, "h"), set()),
        (400, np.timedelta64(1, "h"), {"hour", "weekday"}),
        (400, np.timedelta64(10, "m"), {"hour", "minute_of_day"}),
        (800, np.timedelta64(1, "D"), {"weekday", "day_of_month", "month", "day_of_year"}),
        (200, np.timedelta64(7, "D"), {"day_of_month", "month", "day_of_year"}),
    ],
)
def test_only_fields_that_vary_and_repeat_are_derived(n_rows, step, expected):
    frame = create_series(n_rows, step).with_columns(y=np.random.default_rng(0).normal(size=n_rows))
    assert list_fields(create_regressor().fit(frame, "y")) == expected


def test_monotone_constraint_on_a_date_holds():
    frame = create_series(2000, np.timedelta64(1, "h")).with_columns(pl.col("y") + pl.row_index() / 500)
    predictions = create_regressor(monotone_constraints={"time": 1}).fit(frame, "y").predict(frame)
    assert (np.diff(predictions) >= 0).all() and predictions[-1] > predictions[0] + 2


def test_difference_of_two_dates_is_learned():
    rng = np.random.default_rng(0)
    start, delay = rng.integers(0, 5000, 1000).astype("M8[D]"), rng.integers(0, 10, 1000)
    frame = pl.DataFrame({"ordered": start, "shipped": start + delay.astype("m8[D]"), "y": delay})
    estimator = create_regressor().fit(frame[:800], "y")
    assert np.abs(estimator.predict(frame[800:]) - delay[800:]).max() < 0.2
    assert estimator.feature_importances_ == pytest.approx([0.5, 0.5], abs=0.01)


def test_derive_features_follows_the_policy_and_is_resolved():
    frame = create_series(400, np.timedelta64(1, "h"))
    automatic = ag.GBMRegressor(n_estimators=5, n_jobs=1).fit(frame, "y")
    assert automatic.resolved_params_["derive_features"] is True and list_fields(automatic)
    refitted = ag.GBMRegressor(**automatic.resolved_params_).fit(frame, "y")
    assert refitted.artifact_bytes == automatic.artifact_bytes
    assert not list_fields(ag.GBMRegressor(training_policy="manual", n_estimators=5).fit(frame, "y"))


def test_continued_fit_reuses_the_calendar_features():
    frame = create_series(2000, np.timedelta64(1, "h"), "Europe/Oslo")
    first = create_regressor().fit(frame, "y")
    second = create_regressor().fit(frame, "y", init_model=first.artifact_bytes)
    assert second.score(frame, frame["y"]) > first.score(frame, frame["y"])


def test_malformed_transforms_are_rejected():
    zone = load_time_zone("Europe/Oslo")
    with pytest.raises(ValueError, match="time zone"):
        CalendarTransform(0, "hour", replace(zone, offsets=zone.offsets[:-1])).validate(SCHEMA)
    with pytest.raises(ValueError, match="not a date"):
        DateDifferenceTransform(0, 1).validate(Schema((*SCHEMA.columns, Column("x"))))
