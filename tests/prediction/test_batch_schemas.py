"""`transform_batches` and `predict_row` accept what `predict` does, and never change a value."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import arrowgbm as ag

FEW_TREES = {"training_policy": "manual", "n_estimators": 3, "n_jobs": 1}
CODES = np.arange(60) % 3


@pytest.fixture(scope="module")
def model():
    return ag.GBMRegressor(**FEW_TREES).fit({"x": CODES}, CODES).model_


def read_extra_column(model, first, second):
    batches = [pa.table({"x": [0], "extra": first}), pa.table({"extra": second, "x": [2.0]})]
    result = pl.DataFrame(model.transform_batches(batches))
    assert_array_equal(result["prediction"], model.predict({"x": [0, 2]}))
    return result["extra"].to_list()


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (pa.array([1]), pa.array([2.0])),
        (pa.array([1.5]), pa.array([2])),
        (pa.array(["a"]), pa.array([None], pa.float64())),
        (pa.array(["a"]).dictionary_encode(), pa.array(["b"], pa.string_view())),
        (pa.array(["a"]), pa.array(["b"]).dictionary_encode()),
        (pa.array([[1]]), pa.array([[2.0]])),
    ],
)
def test_later_batch_is_matched_by_name_and_cast(model, first, second):
    assert read_extra_column(model, first, second) == [*first.to_pylist(), *second.to_pylist()]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (pa.array([1]), pa.array([30.5])),
        (pa.array([1.0], pa.float32()), pa.array([0.1])),
        (pa.array([1.0]), pa.array([2**60 + 1])),
        (pa.array([1]), pa.array(["007"])),
        (pa.array([None]), pa.array([1])),
        (pa.array([1], pa.date32()), pa.array([1], pa.timestamp("s"))),
        (pa.array([1], pa.timestamp("s")), pa.array([1])),
    ],
)
def test_lossy_cast_is_rejected(model, first, second):
    with pytest.raises(TypeError, match="'extra'"):
        model.transform_batches(
            [pa.table({"x": [0], "extra": values}) for values in (first, second)]
        ).read_all()


def test_batches_with_different_columns_are_rejected(model):
    with pytest.raises(ValueError, match="'extra'"):
        model.transform_batches([pa.table({"x": [0]}), pa.table({"x": [0], "extra": [1]})]).read_all()


def test_only_a_named_pandas_index_is_kept(model):
    frames = [pd.DataFrame({"x": [0, 1, 2]}, index) for index in (None, [7, 3, 4])]
    assert model.transform_batches(frames).read_all().column_names == ["x", "prediction"]
    named = model.transform_batches(frame.rename_axis("id") for frame in frames)
    assert named.read_all()["id"].to_pylist() == [0, 1, 2, 7, 3, 4]


def test_later_batch_may_have_more_categories(model):
    frames = [pd.DataFrame({"x": 0, "c": pd.Categorical(np.arange(size).astype(str))}) for size in (2, 300)]
    assert model.transform_batches(frames).read_all()["c"].to_pylist() == [*frames[0]["c"], *frames[1]["c"]]


PERIODS = pd.period_range("2024-01", periods=3, freq="M")[CODES]
PANDAS_COLUMNS = {
    "period": PERIODS,
    "period categories": pd.Categorical(PERIODS),
    "interval": pd.interval_range(0, 3)[CODES],
    "interval categories": pd.cut(CODES, 3),
    "sparse": pd.arrays.SparseArray(5 * CODES),
    "embedding": list(np.eye(3)[CODES]),
}


@pytest.mark.parametrize("name", PANDAS_COLUMNS)
def test_pandas_column_is_scored_by_every_method(name):
    frame = pd.DataFrame({"a": PANDAS_COLUMNS[name], "b": "text"})
    model = ag.GBMRegressor(**FEW_TREES).fit(frame, CODES).model_
    expected = model.predict(frame)
    assert len(set(expected)) == 3
    assert_array_equal(model.transform_batches([frame[:7], frame[7:]]).read_all()["prediction"], expected)
    rows = [row for _, row in frame[:3].iterrows()]
    for records in rows, map(dict, rows), map(tuple, rows):
        assert_array_equal([*map(model.predict_row, records)], expected[:3])


def test_unused_union_column_is_passed_through(model):
    union = pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([5])])
    table = pa.table({"x": [1], "union": union})
    assert model.transform_batches(table.to_reader()).read_all()["union"].to_pylist() == [5]


def test_object_column_is_passed_through_by_value(model):
    frame = pl.DataFrame({"x": [1], "object": pl.Series(["text"], dtype=pl.Object)})
    assert model.transform_batches([frame]).read_all()["object"].to_pylist() == ["text"]


class ArrayExporter:
    def __init__(self, values):
        self._values = values

    def __arrow_c_array__(self, requested_schema=None):
        return self._values.__arrow_c_array__(requested_schema)


def test_arrow_c_array_objects_are_read(model):
    X, y = ArrayExporter(pa.record_batch({"x": CODES})), ArrayExporter(pa.array(CODES))
    assert ag.GBMRegressor(**FEW_TREES).fit(X, y).artifact_bytes == model.to_bytes()
    assert_array_equal(ag.GBMClassifier(**FEW_TREES).fit(X, y).predict(X), CODES)
    for source in X, [X]:
        assert_array_equal(model.transform_batches(source).read_all()["prediction"], model.predict(X))
