"""Masked arrays, and lists that are not tables."""

import datetime as dt

import numpy as np
import pyarrow as pa
import pytest

import arrowgbm as ag

VALUES = np.random.default_rng(0).normal(size=200)
MASK = VALUES > 1
X = {"x": VALUES, "site": np.arange(200) % 5, "day": np.arange(200) % 7}
TIMES = np.datetime64("2024-01-01T00:00:00") + (VALUES * 1e6).astype(int).astype("m8[s]")


def fit_model(X, y=VALUES, estimator_class=ag.GBMRegressor, **arguments):
    return estimator_class(n_estimators=3, n_jobs=1).fit(X, y, **arguments)


@pytest.mark.parametrize("values", [VALUES, VALUES.astype(int), np.where(VALUES > 0, "a", "b"), TIMES])
def test_masked_values_are_missing(values):
    expected = fit_model({"x": pa.array(values, mask=MASK)}).artifact_bytes
    assert fit_model({"x": np.ma.array(values, mask=MASK)}).artifact_bytes == expected
    records = np.ma.array(values.view([("x", values.dtype)]), mask=MASK)
    assert fit_model(records).artifact_bytes == expected


@pytest.mark.parametrize(
    ("name", "estimator_class"),
    [("y", ag.GBMRegressor), ("y", ag.GBMClassifier), ("sample_weight", ag.GBMRegressor)],
)
def test_masked_argument_is_rejected(name, estimator_class):
    with pytest.raises(ValueError, match=f"{name} must .* row {MASK.argmax()} is null"):
        fit_model(X, estimator_class=estimator_class, **{name: np.ma.array(X["site"] + 1, mask=MASK)})


@pytest.mark.parametrize(
    ("rows", "message"), [([[1, 2], [3]], "same length"), ([{"x": 1}, [2]], "dicts, but row 1 is a list")]
)
def test_irregular_rows_are_rejected(rows, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit_model(rows, [1, 2])


def test_list_of_text_in_a_record_is_rejected():
    with pytest.raises(TypeError, match="column 'x' holds a list"):
        fit_model({"x": VALUES}).model_.predict_row({"x": ["a"]})


@pytest.mark.parametrize("name", ["group", "time_index"])
def test_several_columns_are_rejected_for_a_scalar_argument(name):
    with pytest.raises(ValueError, match=f"{name} names 2 columns"):
        fit_model(X, **{name: ["site", "day"]})


@pytest.mark.parametrize("text_format", ["%Y%m%dT%H%M%S", "%Y%m%dT%H%M%SZ"])
def test_basic_iso_timestamps_are_detected(text_format):
    strings = {"x": [time.strftime(text_format) for time in TIMES.astype(dt.datetime)]}
    expected = fit_model({"x": TIMES}).predict({"x": TIMES})
    np.testing.assert_array_equal(fit_model(strings).predict(strings), expected)
