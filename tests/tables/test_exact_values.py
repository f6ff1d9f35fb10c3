"""Values that float64 cannot tell apart, and Arrow types whose storage is not their value."""

import datetime as dt
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import arrowgbm as ag
from arrowgbm.tables.arguments import TemporalArgument

ONE_TREE = {"training_policy": "manual", "n_estimators": 1, "learning_rate": 1.0, "lambda_l2": 0, "n_jobs": 1}
CODES = np.arange(120) % 3
NANOSECONDS = np.datetime64("2024-05-06", "ns") + np.arange(3).astype("m8[ns]")


def fit_categories(values):
    frame = pl.DataFrame({"id": values.gather(CODES), "x": 0.5})
    fitted = ag.GBMRegressor(**ONE_TREE, categorical_feature_indices=["id"]).fit(frame, CODES)
    return ag.load(fitted.artifact_bytes), frame[:3]


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([2**62, 2**62 + 1, -(2**63)], pl.Int64),
        ([2**64 - 1, 2**64 - 2, 1], pl.UInt64),
        ([2**64 - 1, -1, 2**64 - 2], pl.Int128),
        ([-(2**127), 2**127 - 1, 2**127 - 2], pl.Int128),
        ([2**128 - 1, 2**128 - 2, 0], pl.UInt128),
        ([Decimal(10**17 + code) for code in range(3)], pl.Decimal(38, 0)),
        ([Decimal(10**17), Decimal(10**17 + 1), Decimal("0.1")], pl.Decimal(38, 4)),
        (["-0.10000000000000000001", "-0.10000000000000000002", "-0.1"], pl.Decimal(38, 20)),
    ],
    ids=str,
)
def test_large_numeric_categories_stay_distinct(values, dtype):
    model, frame = fit_categories(pl.Series(values, dtype=dtype))
    assert_allclose(model.predict(frame), [0, 1, 2], atol=1e-6)
    for rows in frame.rows(), frame.to_dicts():
        assert_array_equal([model.predict_row(row) for row in rows], model.predict(frame))
    assert_array_equal(
        (table := model.transform_batches([frame]).read_all())["prediction"], model.predict(frame)
    )
    assert table["id"].to_pylist() == frame["id"].to_list()


def test_list_of_rows_keeps_64_bit_categories():
    model, frame = fit_categories(pl.Series([2**62, 2**62 + 1, 2**62 + 2]))
    assert_array_equal(model.predict(frame.rows()), model.predict(frame))


@pytest.mark.parametrize("dtype", [pl.Int128, pl.Decimal(30, 5)])
def test_integer_categories_match_across_types(dtype):
    values = pl.Series([2**63 + 1, 2**62 + 1, 7], dtype=pl.UInt64)
    for trained, scored in (values, values.cast(dtype)), (values.cast(dtype), values):
        model, frame = fit_categories(trained)
        assert_allclose(model.predict(frame.with_columns(id=scored)), [0, 1, 2], atol=1e-6)


@pytest.mark.parametrize(("trained", "scored"), [(pl.Float32, pl.Float64), (pl.Float64, pl.Float32)])
def test_float_categories_match_across_widths(trained, scored):
    values = pl.Series([0.1, 1 / 3, 2.0])
    model, frame = fit_categories(values.cast(trained))
    assert_allclose(model.predict(frame.with_columns(id=values.cast(scored))), [0, 1, 2], atol=1e-6)


def test_float64_categories_with_one_float32_rounding_stay_distinct():
    model, frame = fit_categories(pl.Series([0.1, 0.1 + 1e-12, 0.1 + 2e-12]))
    assert_allclose(model.predict(frame), [0, 1, 2], atol=1e-6)


def test_nanosecond_categories_stay_distinct():
    model, frame = fit_categories(pl.Series(NANOSECONDS))
    assert_allclose(model.predict(frame), [0, 1, 2], atol=1e-6)
    assert_array_equal(
        [model.predict_row(row) for _, row in frame.to_pandas().iterrows()], model.predict(frame)
    )


@pytest.mark.parametrize(
    "classes",
    [
        pl.Series(NANOSECONDS),
        pl.Series(np.arange(3).astype("m8[ns]")),
        pl.Series([10**30, 10**30 + 1, 5], dtype=pl.Int128),
    ],
)
def test_classes_are_returned_exactly(classes):
    fitted = ag.GBMClassifier(**ONE_TREE).fit(CODES[:, None], classes.gather(CODES))
    expected = classes.to_list() if classes.dtype == pl.Int128 else classes.to_numpy()
    assert_array_equal(ag.load(fitted.artifact_bytes).predict(CODES[:3, None]), expected)


def test_large_integer_time_index_is_exact():
    times = 1_700_000_000_000_000_000 + np.arange(50)[::-1]
    argument = TemporalArgument("time_index", "time", ["time"])
    for start in 0, 25:
        argument.add_batch(pa.table({"time": times[start : start + 25]}), start, 50)
    assert argument.finalize(50, 0).tolist() == times.tolist()


def assert_same_model(table, expected_table):
    expected = ag.GBMRegressor(**ONE_TREE).fit(expected_table, CODES)
    assert ag.GBMRegressor(**ONE_TREE).fit(table, CODES).artifact_bytes == expected.artifact_bytes
    assert_allclose(expected.predict(table), CODES, atol=1e-6)


@pytest.mark.parametrize("type_name", ["HUGEINT", "UHUGEINT"])
def test_duckdb_hugeint_is_a_number(type_name):
    connection = duckdb.connect(config={"arrow_lossless_conversion": True})
    table = connection.sql(f"SELECT (range % 3)::{type_name} AS a FROM range(120)").to_arrow_table()
    assert isinstance(table["a"].type, pa.OpaqueType)
    assert_same_model(table, pa.table({"a": CODES}))


@pytest.mark.parametrize("convert", [pa.table, pl.from_arrow])
def test_bool8_is_true_unless_zero(convert):
    storage = pa.array([0, -1, None, 0, 2, None] * 20, pa.int8())
    table = pa.table({"a": pa.ExtensionArray.from_storage(pa.bool8(), storage)})
    assert_same_model(convert(table), pa.table({"a": [False, True, None] * 40}))


@pytest.mark.parametrize("convert", [pa.table, pl.from_arrow, lambda table: pl.from_arrow(table).lazy()])
def test_pandas_period_extension_keeps_its_frequency(convert):
    frame = pd.DataFrame({"a": pd.PeriodIndex(["2024-01", "2024-02", None] * 40, freq="M")})
    assert_same_model(convert(pa.table(frame)), frame)


@pytest.mark.parametrize("intervals", [pd.cut(CODES, 3), pd.interval_range(0, 3)[CODES]])
def test_pandas_intervals_match_in_arrow(intervals):
    frame = pd.DataFrame({"a": intervals})
    assert_same_model(pa.table(frame), frame)


def test_day_time_interval_is_a_duration():
    days_and_ms = np.array([[0, 5], [1, -1], [1, 0]], np.int32)[CODES]
    array = pa.Array.from_buffers(pa.day_time_interval(), 120, [None, pa.py_buffer(days_and_ms)])
    durations = [dt.timedelta(days=days, milliseconds=ms) for days, ms in days_and_ms.tolist()]
    assert_same_model(pa.table({"a": array}), pa.table({"a": durations}))


def test_object_column_of_a_lazy_frame_is_read():
    frame = pl.DataFrame({"a": pl.Series([None, 1.5, 2.5] * 40, dtype=pl.Object)})
    assert_same_model(frame.lazy(), frame)


@pytest.mark.parametrize("convert", [pa.table, pl.from_arrow, pa.Table.to_reader])
def test_unknown_extension_type_is_rejected(convert):
    field = pa.field("a", pa.int64(), metadata={"ARROW:extension:name": "vendor.money"})
    with pytest.raises(TypeError, match=r"'a' has type .*vendor\.money"):
        ag.GBMRegressor(**ONE_TREE).fit(convert(pa.table([CODES], schema=pa.schema([field]))), CODES)
