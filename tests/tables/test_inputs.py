"""End-to-end fitting and scoring with every supported container and column type."""

import datetime as dt
import multiprocessing
import os
import signal
import subprocess
import sys
import time

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import arrowgbm as ag

TARGETS = np.tile([0.0, 10.0], 50)
ONE_TREE = {"training_policy": "manual", "n_estimators": 1, "learning_rate": 1.0}
FEW_TREES = {"training_policy": "manual", "n_estimators": 4, "max_depth": 4}


def create_column_table(values, dtype=None):
    if isinstance(dtype, pa.DataType):
        return pa.table({"a": pa.array(values, dtype)})
    return pl.DataFrame({"a": pl.Series(values, dtype=dtype)})


def fit_on_value_pair(pair, dtype=None, **parameters):
    return ag.GBMRegressor(**ONE_TREE | parameters).fit(create_column_table(list(pair) * 50, dtype), TARGETS)


def create_regressor(**parameters):
    return ag.GBMRegressor(**FEW_TREES | parameters)


TIMESTAMP = dt.datetime(2024, 5, 6, 7, 8, 9)
VALUE_PAIRS = [
    *(
        (pair, None)
        for pair in [("a", None), ("", None), ("nan", None), ("", "nan"), ("é", "è"), ("a", "a\0")]
    ),
    *((pair, None) for pair in [(b"\xff", b"\xfe"), (False, None), (True, False), (0, None), (0.0, np.nan)]),
    *((pair, None) for pair in [(20180131, 20180132), (2**53 - 1, 2**53), (1e-300, 2e-300), (1e300, np.inf)]),
    *((pair, None) for pair in [(-np.inf, np.inf), (np.inf, None), (-np.inf, None)]),
    ((TIMESTAMP, TIMESTAMP + dt.timedelta(microseconds=1)), None),
    ((TIMESTAMP.date(), None), None),
    ((dt.time(1), dt.time(1, 0, 0, 1)), None),
    ((dt.timedelta(0), dt.timedelta(microseconds=-1)), None),
    (("a", None), pl.Categorical),
    (("1.01", "1.02"), pl.Decimal(10, 2)),
    (([0, 1], [0, 2]), pl.Array(pl.Float32, 2)),
    (([0, 1], None), pl.Array(pl.Int8, 2)),
    ((2**62, 2**62 + 1), pa.dictionary(pa.int8(), pa.int64())),
]


@pytest.mark.parametrize(("pair", "dtype"), VALUE_PAIRS, ids=ascii)
def test_distinct_values_are_separable_before_and_after_loading(pair, dtype):
    fitted = fit_on_value_pair(pair, dtype)
    for model in fitted, ag.load(fitted.artifact_bytes):
        assert_allclose(model.predict(create_column_table(list(pair), dtype)), [0, 10], atol=1e-6)


TEXT_TYPES = [pl.Enum(["a", "b"]), pl.Enum(["unused", "b", "a"]), pl.Categorical, pl.String, pa.string()]


@pytest.mark.parametrize("max_cat_threshold", [0, 32])
def test_categories_match_by_value(max_cat_threshold):
    models = [
        fit_on_value_pair("ab", dtype, max_cat_threshold=max_cat_threshold, categorical_smoothing=0)
        for dtype in TEXT_TYPES
    ]
    assert len({model.artifact_bytes for model in models}) == 1
    for dtype in [*TEXT_TYPES, pa.binary()]:
        assert_allclose(models[0].predict(create_column_table(["a", "b"], dtype)), [0, 10], atol=1e-6)


def test_unseen_category_maps_to_missing_or_the_prior_mean():
    assert_allclose(
        fit_on_value_pair(["a", None]).predict(create_column_table(["new", "a"])), [10, 0], atol=1e-6
    )
    frame = create_column_table(["low", "middle", "high"] * 100)
    encoded = ag.GBMRegressor(**ONE_TREE, max_cat_threshold=0).fit(frame, [0, 5, 10] * 100)
    assert_allclose(encoded.predict(create_column_table(["new", None])), [5, 5], atol=1e-6)


def test_null_typed_column_is_all_missing():
    frame = pl.DataFrame({"a": [0, 1] * 50, "nothing": None})
    model = ag.GBMRegressor(**ONE_TREE).fit(frame, TARGETS)
    assert_allclose(model.predict(frame.with_columns(nothing=pl.lit("text"))), TARGETS, atol=1e-6)
    for pair in ("a", None), (1, None), (TIMESTAMP, None):
        assert_allclose(fit_on_value_pair(pair).predict(create_column_table([None])), [10], atol=1e-6)


def test_timestamps_match_across_units_and_time_zones():
    days = [dt.datetime(2024, 1, 1), dt.datetime(2024, 1, 2)]
    model = fit_on_value_pair(days, pl.Datetime("us"))
    tokyo = create_column_table(days).select(
        pl.col("a").dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Tokyo")
    )
    others = [
        create_column_table(days).cast(dtype) for dtype in (pl.Datetime("ns"), pl.Datetime("ms"), pl.Date)
    ]
    for X in *others, tokyo, pd.DataFrame({"a": days}), np.array(days, "M8[h]")[:, None]:
        assert_allclose(model.predict(X), [0, 10], atol=1e-6)
    with pytest.raises(TypeError, match="'a'"):
        model.predict(create_column_table(days).cast(pl.Int64))


def test_datetime_objects_and_picosecond_units_keep_precision():
    model = fit_on_value_pair([dt.datetime(1970, 1, 1), dt.datetime(1970, 1, 1, 0, 0, 0, 10)])
    day, later = dt.date(1970, 1, 1), dt.datetime(1970, 1, 1, 5)
    for values in [day, later], np.array([0, 10**7], "M8[ps]"):
        assert_allclose(model.predict({"a": values}), [0, 10], atol=1e-6)
    assert_allclose(model.predict({"a": [later, None, day]})[::2], [10, 0], atol=1e-6)


def test_unsupported_containers_are_rejected():
    class UnsupportedTable:
        columns = ["a"]

        def __array__(self, dtype=None, copy=None):
            return np.zeros((1, 1))

    for X in UnsupportedTable(), create_column_table([0]).to_struct():
        with pytest.raises(TypeError, match="cannot be read directly"):
            fit_on_value_pair([0, 1]).predict(X)
    with pytest.raises(ValueError, match="must be a table .* not str"):
        fit_on_value_pair([0, 1]).predict("rows.parquet")


def test_intervals_are_read_as_durations_and_month_intervals_are_rejected():
    model = fit_on_value_pair([dt.timedelta(days=1, microseconds=-1), dt.timedelta(days=1)])
    values = "(INTERVAL 1 DAY - INTERVAL 1 MICROSECOND), (INTERVAL 24 HOUR), (INTERVAL 1 DAY)"
    assert_allclose(model.predict(duckdb.sql(f"FROM (VALUES {values}) t(a)")), [0, 10, 10], atol=1e-6)
    months = pa.table({"a": pa.array([(0, 1, 0), None, (1, 0, 0)], pa.month_day_nano_interval())})
    assert create_regressor().fit(months[:2], [0, 1]).model_.schema.kinds == ("duration",)
    for X in months, months.to_reader(max_chunksize=2):
        with pytest.raises(TypeError, match="'a' has intervals that count months"):
            create_regressor().fit(X, [0, 1, 2])


def create_mixed_table(n_rows=100, seed=0):
    rng = np.random.default_rng(seed)

    def add_nulls(values):
        return pa.array(values, mask=rng.random(n_rows) < 0.15)

    values = {
        "number": rng.integers(0, 100, n_rows),
        "flag": rng.random(n_rows) < 0.5,
        "few": rng.choice(["a", "", "a rather long level name"], n_rows),
        "many": rng.integers(0, 60, n_rows).astype(str),
        "when": rng.integers(0, 10**9, n_rows).astype("M8[s]"),
    }
    y = sum(np.unique(array, return_inverse=True)[1] % 7 for array in values.values())
    return pa.table({name: add_nulls(array) for name, array in values.items()} | {"y": y})


CONTAINERS = {
    "record batch": lambda table: table.combine_chunks().to_batches()[0],
    "reader": lambda table: table.to_reader(max_chunksize=7),
    "dataset": pyarrow.dataset.dataset,
    "scanner": lambda table: pyarrow.dataset.dataset(table).scanner(),
    "polars": lambda table: pl.from_arrow(table, rechunk=False),
    "lazy": lambda table: pl.from_arrow(table, rechunk=False).lazy(),
    "duckdb": lambda table: duckdb.from_arrow(table),
    "pandas": lambda table: table.to_pandas(),
    "pandas categories": lambda table: table.to_pandas(strings_to_categorical=True),
    "pandas on arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "columns": lambda table: table.to_pydict(),
    "records": lambda table: table.to_pylist(),
    "named tuples": lambda table: list(table.to_pandas().itertuples(index=False)),
    "pandas rows": lambda table: [row for _, row in table.to_pandas().iterrows()],
    "run ends": lambda table: pa.table([*map(pc.run_end_encode, table.columns)], table.column_names),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_gives_the_same_model_and_scores(container):
    table, convert = create_mixed_table(), CONTAINERS[container]
    expected = create_regressor().fit(table, "y")
    assert create_regressor().fit(convert(table), "y").artifact_bytes == expected.artifact_bytes
    assert_array_equal(expected.predict(convert(table)), expected.predict(table))


@pytest.mark.parametrize(
    "convert",
    [np.asfortranarray, np.float32, np.int8, np.ndarray.tolist, pd.DataFrame, sp.csr_array, sp.csc_matrix],
)
def test_every_matrix_type_gives_the_same_model_and_scores(convert):
    X = np.random.default_rng(0).choice([0.0, 0, 1, -3, 7], (100, 4))
    y = X @ [1, 2, 3, 4]
    expected = create_regressor().fit(X, y)
    assert create_regressor().fit(convert(X), y).artifact_bytes == expected.artifact_bytes
    assert_array_equal(expected.predict(convert(X)), expected.predict(X))


TEXT_LAYOUTS = [pa.string(), pa.large_string(), pa.string_view(), "dictionary"]
LAYOUTS = {
    "number": [
        pa.int8(),
        pa.uint16(),
        pa.int64(),
        pa.float16(),
        pa.float32(),
        pa.float64(),
        pa.decimal128(30, 4),
    ],
    "flag": [pa.bool_(), pa.uint8(), pa.float64()],
    "few": TEXT_LAYOUTS,
    "many": TEXT_LAYOUTS,
    "when": [pa.timestamp("s"), pa.timestamp("us", "Europe/Oslo"), pa.timestamp("ns")],
    "y": [pa.int8(), pa.float32(), pa.int64()],
}


def draw_equivalent_table(draw, table):
    """Return the values of `table` with random Arrow types, per-column chunking and slice offsets."""
    columns = {}
    for name, layouts in LAYOUTS.items():
        layout, array = draw(st.sampled_from(layouts)), table[name].combine_chunks()
        boundaries = [0, *sorted(draw(st.lists(st.integers(0, len(table)), max_size=4))), len(table)]
        chunks = []
        for start, stop in zip(boundaries, boundaries[1:], strict=False):
            padding = array[: draw(st.integers(0, 11))]
            padded = pa.concat_arrays([padding, array[start:stop], padding])
            padded = padded.dictionary_encode() if layout == "dictionary" else padded.cast(layout)
            chunks.append(padded.slice(len(padding), stop - start))
        columns[name] = pa.chunked_array(chunks)
    container = draw(st.sampled_from(["table", "polars", "lazy", "reader"]))
    return CONTAINERS.get(container, lambda table: table)(pa.table(columns))


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.data(), st.integers(0, 1000), st.sampled_from([ag.GBMRegressor, ag.GBMClassifier]))
def test_model_is_invariant_to_arrow_type_chunking_and_slicing(data, seed, estimator):
    table = create_mixed_table(seed=seed)
    expected = estimator(**FEW_TREES).fit(table, "y")
    fitted = estimator(**FEW_TREES).fit(draw_equivalent_table(data.draw, table), "y")
    assert_array_equal(
        fitted.model_.predict_raw(draw_equivalent_table(data.draw, table)), expected.model_.predict_raw(table)
    )
    # The file records the type of the classes and a column's time zone.
    is_recorded = estimator is ag.GBMClassifier or b"Europe/Oslo" in fitted.artifact_bytes
    assert is_recorded or fitted.artifact_bytes == expected.artifact_bytes


def test_features_and_labels_may_be_chunked_differently():
    table = create_mixed_table()
    X, y = table.drop_columns("y"), table["y"].combine_chunks()
    chunked = pa.concat_tables([X.slice(0, 0), X.slice(0, 3), X.slice(3, 0), X.slice(3)])
    labels = pa.chunked_array([y[:50], pa.concat_arrays([pa.nulls(3, y.type), y[50:]])[3:]])
    assert (
        create_regressor().fit(chunked, labels).artifact_bytes == create_regressor().fit(X, y).artifact_bytes
    )


def test_fit_and_predict_do_not_modify_inputs():
    frame = pl.concat([pl.from_arrow(create_mixed_table())] * 2, rechunk=False)
    X, y, weights = np.array([[3.0], [np.nan], [1]]), np.array([3.0, 1, 2]), np.array([2.0, 0, 1])
    create_regressor().fit(frame, "y").predict(frame)
    create_regressor().fit(X, y, sample_weight=weights).predict(X)
    assert set(frame.n_chunks("all")) == {2}
    assert_array_equal([X[:, 0], y, weights], [[3, np.nan, 1], [3, 1, 2], [2, 0, 1]])


@pytest.mark.parametrize("container", ["polars", "lazy", "reader", "pandas", "records"])
def test_columns_match_by_name(container):
    table, convert = create_mixed_table(), CONTAINERS[container]
    model = create_regressor().fit(table, "y")
    shuffled = table.select(table.column_names[::-1]).add_column(1, "id", pa.array([{"nested": [1]}] * 100))
    assert_array_equal(model.predict(convert(shuffled)), model.predict(table))
    with pytest.raises(ValueError, match="'flag'"):
        model.predict(convert(shuffled.drop_columns("flag")))
    with pytest.raises(TypeError, match="'number'.*text"):
        model.predict(convert(table.set_column(0, "number", pa.repeat("one", len(table)))))
    retyped = table.set_column(3, "many", table["many"].cast(pa.int64()))
    assert_array_equal(model.predict(convert(retyped)), model.predict(table))


@pytest.mark.parametrize("values", [[{"x": 1}] * 2, [[1], [1, 2]], [["a"], ["b"]]])
@pytest.mark.parametrize("container", ["polars", "lazy", "reader", "pandas"])
def test_unsupported_type_error_names_the_column(values, container):
    with pytest.raises(TypeError, match="'odd' has type .* Drop it"):
        create_regressor().fit(CONTAINERS[container](pa.table({"fine": [1, 2], "odd": values})), [0, 1])


@pytest.mark.parametrize("container", ["polars", "lazy", "dataset", "pandas"])
def test_special_characters_in_column_names_are_preserved(container):
    names = ["d, km [x]", "a b", "a_b", "цена", "^a.*$", "*", " ", "a.b"]
    X = np.random.default_rng(0).random((100, len(names)))
    frame = CONTAINERS[container](pa.table([*X.T, X.sum(axis=1)], [*names, "y"]))
    model = ag.load(create_regressor().fit(frame, "y").artifact_bytes)
    assert list(model.schema.names) == names
    assert {name for name, _ in model.feature_importances(frame)} == set(names)
    assert_array_equal(model.predict(frame), model.predict(X))


@pytest.mark.parametrize("invalid_value", [None, np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("argument", ["y", "sample_weight", "offset"])
@pytest.mark.parametrize("passed_as", ["value", "name", "stream"])
def test_non_finite_argument_error_names_the_row(argument, invalid_value, passed_as):
    values = pa.array([1.0] * 77 + [invalid_value] + [1.0] * 22)
    table = pa.table({"x": TARGETS, "given": values})
    X = table.to_reader(max_chunksize=10) if passed_as == "stream" else table
    with pytest.raises(ValueError, match=f"^{argument} .*row 77"):
        create_regressor().fit(X, **{"y": TARGETS, argument: values if passed_as == "value" else "given"})


def test_eval_set_errors_name_the_eval_argument():
    X, weights = TARGETS[:, None], np.r_[1, 1, -1, np.ones(97)]
    with pytest.raises(ValueError, match="^sample_weight .*negative.*row 2"):
        create_regressor().fit(X, TARGETS, sample_weight=weights)
    with pytest.raises(ValueError, match="^eval_sample_weight .*negative.*row 2"):
        create_regressor().fit(X, TARGETS, eval_set=(X, TARGETS), eval_sample_weight=weights)
    with pytest.raises(ValueError, match="^eval_set has 2 features"):
        create_regressor().fit(X, TARGETS, eval_set=(np.hstack([X, X]), TARGETS))


@pytest.mark.parametrize("classes", [[0, 2, 5], ["é", "b", ""], [True, False], [-1.0, 1.0]])
def test_class_labels_keep_their_type_before_and_after_loading(classes):
    frame = pl.DataFrame({"x": list(range(len(classes))) * 30, "y": classes * 30})
    fitted = ag.GBMClassifier(**FEW_TREES).fit(frame, "y")
    for model in fitted, ag.load(fitted.artifact_bytes):
        predicted = model.predict(frame).tolist()
        assert predicted == classes * 30
        assert type(predicted[0]) is type(classes[0])


@pytest.mark.parametrize("n_classes", [255, 257])
def test_class_counts_around_256_are_supported(n_classes):
    y = np.arange(n_classes).repeat(4)
    fitted = ag.GBMClassifier(
        **ONE_TREE, min_child_hessian=0, lambda_l2=0, continuous_binning_max_bins=300
    ).fit(y[:, None], y)
    assert_array_equal(fitted.predict(y[:, None]), y)


def test_offset_is_applied_in_prediction():
    frame = pl.DataFrame({"x": [0, 0], "claims": [1, 2], "log_years": np.log([1, 2])})
    model = create_regressor(objective="poisson").fit(frame, "claims", offset="log_years")
    assert_allclose(model.predict(frame[:1], offset=np.log([4])), [4], rtol=1e-6)


@pytest.mark.parametrize("container", ["polars", "lazy", "reader", "dataset", "pandas"])
def test_empty_table_is_accepted_by_predict_and_rejected_by_fit(container):
    table, convert = create_mixed_table(), CONTAINERS[container]
    assert create_regressor().fit(table, "y").predict(convert(table.slice(0, 0))).shape == (0,)
    with pytest.raises(ValueError, match="no rows"):
        create_regressor().fit(convert(table.slice(0, 0)), "y")


def test_table_exceeding_size_limits_is_rejected():
    for shape, error, message in [
        ((2**31, 1), ValueError, "2,147,483,648 rows, but the limit"),
        ((1, 2**24 + 1), ValueError, "16,777,217 features, but the limit"),
        ((10**9, 10**4), MemoryError, "10,000.0 GB"),
    ]:
        X = np.broadcast_to(0.0, shape)
        with pytest.raises(error, match=message):
            create_regressor().fit(X, X[:, 0])


def test_excessive_class_count_is_rejected(monkeypatch):
    ids = np.arange(65_536)
    with pytest.raises(ValueError, match="65,536 classes, but the limit"):
        ag.GBMClassifier().fit(ids[:, None], ids)
    monkeypatch.setattr("arrowgbm.runtime.memory.get_total_memory", lambda: 32e9)
    with pytest.raises(MemoryError, match="50,000 classes take 40.0 GB"):
        ag.GBMClassifier().fit(ids[:50_000, None], ids[:50_000])


def test_single_class_target_is_rejected():
    with pytest.raises(ValueError, match="one class"):
        ag.GBMClassifier().fit(TARGETS[:, None], ["same"] * 100)


def test_categorical_feature_values_supply_labels_for_a_numeric_array():
    X, labels = np.zeros((100, 2)), ["a", "b"] * 50
    model = ag.GBMRegressor(**ONE_TREE, categorical_feature_indices=[1, 0])
    evaluation = np.array([["z", "a"], ["z", "b"]], object), [0, 10]
    model.fit(X, TARGETS, categorical_feature_values=[labels, ["z"] * 100], eval_set=evaluation)
    for label_values in [["b", "a"], ["z", "z"]], {"f0": ["z", "z"], 1: pl.Series(["b", "a"])}:
        assert_allclose(model.predict(X[:2], categorical_feature_values=label_values), [10, 0], atol=1e-6)
    with pytest.raises(ValueError, match="categorical_feature_values"):
        model.predict(X)
    with pytest.raises(ValueError, match="100 labels for 2 rows"):
        model.predict(X[:2], categorical_feature_values=[labels, labels])


def test_high_cardinality_noise_column_is_not_overfitted():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"id": rng.integers(0, 3000, 6000).astype(str), "y": rng.normal(size=6000)})
    fitted = create_regressor(n_estimators=50, min_data_in_leaf=20).fit(frame, "y", eval_set=(frame, "y"))
    assert fitted.evals_result_["train"]["rmse"][-1] > 0.97 * frame["y"].std()


def fit_and_serialize(n_jobs, tables):
    fits = [create_regressor(row_subsample=0.5, col_subsample=0.8, n_jobs=n_jobs).fit(X, "y") for X in tables]
    return [
        (fitted.artifact_bytes, fitted.predict(X).tobytes()) for fitted, X in zip(fits, tables, strict=True)
    ]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_model_bytes_are_invariant_to_thread_count_and_fork():
    table = create_mixed_table(40_000)
    frames = [pl.concat([pl.from_arrow(table[:n_rows])] * 2, rechunk=False) for n_rows in (100, 5000)]
    tables = [table, *frames]
    expected = fit_and_serialize(2, tables)
    assert fit_and_serialize(1, tables) == fit_and_serialize(8, tables) == expected
    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(fit_and_serialize(2, tables) != expected), daemon=True
    )
    child.start()
    child.join(120)
    assert child.exitcode == 0


@pytest.mark.parametrize(("shape", "n_estimators"), [((500_000, 2000), 1), ((1000, 2), 10**7)])
def test_keyboard_interrupt_stops_binning_and_boosting(shape, n_estimators):
    values = np.random.default_rng(0).normal(size=shape[0])
    estimator = create_regressor(n_estimators=n_estimators, n_jobs=2)
    handler = signal.signal(signal.SIGPROF, signal.default_int_handler)
    start_time = time.process_time()
    signal.setitimer(signal.ITIMER_PROF, 0.15)
    try:
        with pytest.raises(KeyboardInterrupt):
            estimator.fit(np.broadcast_to(values[:, None], shape), values)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
    assert time.process_time() - start_time < 1.5
    assert not hasattr(estimator, "model_")


def test_reading_does_not_import_unneeded_libraries():
    script = """
import sys, numpy as np
from arrowgbm.tables.schema import Schema
from arrowgbm.tables.reader import TableReader
list(TableReader(Schema.from_numeric_names(2)).read_batches(np.zeros((1, 2))))
assert not {"pandas", "polars", "scipy", "sklearn"} & set(sys.modules)

import arrowgbm, polars, sklearn.base
pandas_was_imported = "pandas" in sys.modules  # scikit-learn imports it before 1.10
frame = polars.DataFrame({"c": ["a long level 1", "a long level 2", "b"] * 2, "y": [0, 1] * 3})
arrowgbm.GBMClassifier(n_estimators=1).fit(frame, "y").predict(frame)
assert pandas_was_imported or "pandas" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
