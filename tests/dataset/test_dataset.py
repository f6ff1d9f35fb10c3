"""Bin edges, categories and per-row arguments."""

import datetime as dt
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from arrowgbm._kernels.binning.bin_edges import compute_edges_from_counts
from arrowgbm._kernels.binning.value_counter import ValueCounter
from arrowgbm._kernels.columnar.category_table import TABLE_OFFSET
from arrowgbm._kernels.runtime.thread_pool import ThreadPool
from arrowgbm.dataset.reading import BinningConfig, read_dataset
from arrowgbm.runtime.context import ExecutionContext
from arrowgbm.tables.reader import TableReader
from arrowgbm.tables.row_arguments import RowArguments
from arrowgbm.tables.schema import Schema

LARGE_ROW_COUNT = 50_000  # more rows than the binning sample


def build_dataset(X, y=None, target="numbers", reference=None, binning_options=(), **arguments):
    y = np.zeros(X.shape[0]) if y is None else y
    return read_dataset(
        X,
        RowArguments(y, **arguments),
        BinningConfig(target, **dict(binning_options)),
        ExecutionContext(ThreadPool(2)),
        reference=reference,
        is_eval_set=reference is not None,
    )


def bin_values(values, **binning_options):
    dataset = build_dataset(np.asarray(values, float)[:, None], binning_options=binning_options)
    return dataset.metadata.features[0].edges, next(iter(dataset.bins.values()))


def test_edges_are_midpoints_and_bin_zero_is_missing():
    edges, bins = bin_values([4, 1, np.nan, 2, 20180131, 20180132, 0.0, -0.0])
    assert edges.tolist() == [0.5, 1.5, 3, 10090067.5, 20180131.5]
    assert bins.tolist() == [4, 2, 0, 3, 5, 6, 1, 1]


def test_infinities_and_adjacent_floats_get_distinct_bins():
    largest = np.finfo(float).max
    values = [-np.inf, -largest, 0, 5e-324, 1, 1 + 2**-52, largest, np.inf]
    assert bin_values(values)[1].tolist() == list(range(1, 9))


@pytest.mark.parametrize("strategy", ["quantile", "linear", "rank"])
def test_rare_values_outside_the_sample_get_distinct_bins(strategy):
    values = np.zeros(4 * LARGE_ROW_COUNT)
    values[1000:201_000:1000] = np.arange(1, 200) ** 2
    assert_array_equal(bin_values(values, strategy=strategy)[1], np.sqrt(values) + 1)


@pytest.mark.parametrize("zero_fraction", [0.5, 0.99])
def test_dominant_value_occupies_exactly_one_bin(zero_fraction):
    rng = np.random.default_rng(0)
    values = rng.normal(size=2 * LARGE_ROW_COUNT) * (rng.random(2 * LARGE_ROW_COUNT) > zero_fraction)
    edges, bins = bin_values(values, max_bins=32)
    assert len(edges) == 30
    assert np.count_nonzero(values[bins == bins[values == 0][0]]) < 10  # neighbours that the sample missed
    assert np.bincount(bins[values != 0]).max() < 1.6 * np.count_nonzero(values) / 30


def test_quantile_rank_and_linear_strategies_give_expected_bins():
    values = np.r_[np.arange(100.0) ** 2, np.arange(10.0).repeat(10) ** 2]
    assert_array_equal(np.bincount(bin_values(values, max_bins=5)[1])[1:], [55, 44, 51, 50])
    assert_array_equal(np.bincount(bin_values(values, max_bins=5, strategy="rank")[1][:100])[1:], [25] * 4)
    wide = np.r_[np.random.default_rng(0).random(2 * LARGE_ROW_COUNT), -4, 12, np.inf]
    assert_allclose(bin_values(wide, max_bins=5, strategy="linear")[0], [0, 4, 8])


@pytest.mark.parametrize(
    ("max_bins", "dtype"), [(2, np.uint8), (256, np.uint8), (257, np.uint16), (65535, np.uint16)]
)
def test_all_max_bins_are_used(max_bins, dtype):
    values = np.random.default_rng(0).normal(size=70_000)
    edges, bins = bin_values(values, max_bins=max_bins)
    assert len(edges) == max_bins - 2
    assert bins.dtype == dtype
    assert_array_equal(bins, np.searchsorted(edges, values) + 1)


@settings(max_examples=200, derandomize=True, database=None)
@given(st.lists(st.sampled_from([1, 1, 2, 7, 1000]), min_size=1, max_size=40), st.integers(1, 20))
def test_edges_from_counts_use_every_available_bin(counts, n_bins):
    [(edges, _)] = compute_edges_from_counts(
        np.arange(len(counts), dtype=float)[None], np.array([counts]), n_bins, False
    )
    assert len(edges) == min(len(counts), n_bins) - 1
    assert np.all(np.diff(edges) > 0)
    assert np.all(edges % 1 == 0.5)


@pytest.mark.parametrize("weights", [None, np.arange(LARGE_ROW_COUNT) % 7])
@pytest.mark.parametrize("max_bins", [256, 2000])
def test_sparse_and_dense_inputs_give_equal_bins(weights, max_bins):
    rng = np.random.default_rng(0)
    values = rng.choice([np.nan, -np.inf, np.inf, *rng.normal(size=997)], (LARGE_ROW_COUNT, 5))
    X = np.where(rng.random(values.shape) < [0, 0.001, 0.02, 0.3, 1], values, 0)
    X[:, 4] = np.sign(X[:, 4])
    sparse, dense = (
        build_dataset(data, sample_weight=weights, binning_options={"max_bins": max_bins})
        for data in (sp.csr_array(X), X)
    )
    assert_array_equal(list(sparse.bins.values()), list(dense.bins.values()))


def test_exact_counting_separates_infinities_from_nan():
    values = np.resize([np.nan, np.inf, 1, -np.nan, -np.inf], LARGE_ROW_COUNT)
    assert bin_values(values)[1][:5].tolist() == [0, 3, 2, 0, 1]


def test_categories_are_the_sorted_observed_values():
    frame = pl.DataFrame(
        {"a": ["é", None, "b", "", "gone"]}, {"a": pl.Enum(["unused", "é", "b", "gone", ""])}
    )
    dataset = build_dataset(frame, sample_weight=[1, 1, 1, 1, 0])
    assert dataset.metadata.schema.categories[0].to_pylist() == ["", "b", "é"]
    assert (dataset.codes[0].astype(int) - TABLE_OFFSET).tolist() == [2, -1, 1, 0]


@settings(max_examples=50, derandomize=True, database=None, deadline=None)
@given(
    st.text("ab", max_size=9), st.lists(st.lists(st.sampled_from(["\0", "a", "é", "12345678"])), min_size=1)
)
def test_categories_are_sorted_bytewise(prefix, suffixes):
    values = [prefix + "".join(suffix) for suffix in suffixes]
    dataset = build_dataset(pa.table({"a": values}))
    assert dataset.metadata.schema.categories[0].to_pylist() == sorted(set(values), key=str.encode)


def test_one_million_categories_are_coded_in_sorted_order():
    ids = np.random.default_rng(0).permutation(1_000_000)
    dataset = build_dataset(pl.DataFrame({"a": ids}).select(pl.col("a").cast(str).str.zfill(6)))
    assert_array_equal(dataset.codes[0] - TABLE_OFFSET, ids)


def test_declared_categorical_columns_have_dtype_independent_categories():
    for X in np.array([[7.0], [-1], [np.nan]]), pa.table({"f0": pa.array([7, -1, None], pa.int8())}):
        assert build_dataset(X, binning_options={"categorical": [0]}).metadata.schema.categories[
            0
        ] == pa.array([-1, 7])
    assert build_dataset(
        np.array([[7], [0.5]]), binning_options={"categorical": ["f0"]}
    ).metadata.schema.categories[0] == pa.array([0.5, 7])
    with pytest.raises(ValueError, match="categorical_feature_indices has the index 1"):
        build_dataset(np.zeros((2, 1)), binning_options={"categorical": [1]})


def test_zero_weight_rows_are_equivalent_to_removed_rows():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(
        {"x": rng.normal(size=2 * LARGE_ROW_COUNT), "w": rng.integers(0, 3, 2 * LARGE_ROW_COUNT)}
    )
    frame = frame.with_columns(y=pl.col("w") * 5, g=pl.col("w") + 10, o=pl.col("x"))
    weighted, filtered = (
        build_dataset(data, "y", "classes", sample_weight="w", group="g", offset="o")
        for data in (frame, frame.filter(pl.col("w") > 0))
    )
    assert weighted.metadata.schema.names == ("x",)
    assert weighted.metadata.classes.tolist() == [5, 10]
    assert_array_equal(next(iter(weighted.bins.values())), next(iter(filtered.bins.values())))
    for name in "target", "weight", "group", "offset":
        assert_array_equal(getattr(weighted, name), getattr(filtered, name))


@pytest.mark.parametrize(
    "labels",
    [
        np.array([5, 0, 2], np.int8),
        np.array([2.0, -1.0, 2.0], np.float32),
        np.array(["b", "é", "a"]),
        np.array([True, False, True], object),
        [True, False, True],
        ["b", "a", "b"],
        pl.Series(["b", "a", "b"], dtype=pl.Enum(["b", "a"])),
        pl.Series([dt.date(2020, 1, 2), dt.date(1960, 1, 1), dt.date(2020, 1, 2)]),
        pa.chunked_array([[], [True], [False, True]], pa.bool_()),
        pa.array([None, b"x", b"\xff", b"x"])[1:],
        pd.Series([7, 3, 7], dtype="category"),
        pd.Series([7, 3, 7], [2, 1, 0], dtype="Int32"),
        pd.DataFrame({"y": ["b", "a", "b"]}),
    ],
    ids=lambda labels: type(labels).__name__,
)
def test_class_labels_keep_their_values_and_types(labels):
    dataset = build_dataset(np.zeros((3, 1)), labels, "classes")
    expected, decoded = np.asarray(labels).ravel().tolist(), dataset.metadata.classes[dataset.target].tolist()
    assert decoded == expected
    assert type(decoded[0]) is type(expected[0])
    assert dataset.metadata.classes.tolist() == sorted(set(expected))


def test_row_arguments_accept_column_names_or_values():
    frame = pl.DataFrame({"x": [1, 2], "p": [1, 2], "q": [3.0, 4], "day": [dt.date(1970, 1, 2)] * 2})
    dataset = build_dataset(frame, ["p", "q"], time_index="day", factor_exposures=[5, 6], group=["z", "k"])
    assert dataset.metadata.schema.names == ("x", "day")
    assert (dataset.target.tolist(), dataset.target_names) == ([[1, 3], [2, 4]], ("p", "q"))
    assert (dataset.time.tolist(), dataset.exposures.tolist(), dataset.group.tolist()) == (
        [86400] * 2,
        [[5], [6]],
        [1, 0],
    )
    assert build_dataset(frame, time_index=["2020-02", "2020-01"]).time.tolist() == ["2020-02", "2020-01"]
    subset = dataset.take(np.array([0]))
    assert (
        subset.n_rows,
        subset.target.tolist(),
        subset.group.tolist(),
        next(iter(subset.bins.values())).tolist(),
    ) == (
        1,
        [[1, 3]],
        [0],
        [1],
    )


def test_second_dataset_reuses_the_first_datasets_metadata():
    first = build_dataset(pl.DataFrame({"x": [0, 10], "c": ["a", "b"]}), ["no", "yes"], "classes")
    second = build_dataset(
        pl.DataFrame({"c": ["new", "b"], "x": [6, 7]}), ["yes", "yes"], "classes", first.metadata
    )
    assert (next(iter(second.bins.values())).tolist(), second.codes[1].tolist(), second.target.tolist()) == (
        [2, 2],
        [0, 3],
        [1, 1],
    )
    with pytest.raises(ValueError, match="not trained on.*maybe"):
        build_dataset(pl.DataFrame({"c": ["a"], "x": [6]}), ["maybe"], "classes", first.metadata)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": [1, 2]}, "y has 2 rows, but X has 3"),
        ({"y": "absent"}, "y names columns.*'absent'"),
        ({"y": pl.Series(["a", "b", "c"])}, "y must hold numbers"),
        ({"y": [0.5, 1, 2], "target": "classes"}, "continuous"),
        ({"y": [0, 1, np.inf], "target": "classes"}, "y must be finite, but row 2 is inf"),
        ({"y": ["a", None, "b"], "target": "classes"}, "y .* row 1"),
        ({"y": [0, 1, 1], "target": "classes", "sample_weight": [0, 1, 1]}, "only one class"),
        ({"y": np.eye(3), "target": "classes"}, "y should be a 1d array"),
        ({"sample_weight": [0, 0, 0]}, "every weight is zero"),
        ({"sample_weight": [1, 0]}, "sample_weight has 2 rows"),
        ({"sample_weight": [1, 1, 0, 1]}, "sample_weight has 4 rows"),
        ({"sample_weight": 2.0}, "sample_weight must have one value per row"),
        ({"group": [1, np.nan, 1]}, "group .* row 1"),
        ({"factor_exposures": [[0, 0], [0, 0], [0, np.inf]]}, "factor_exposures must be finite, but row 2"),
    ],
)
def test_invalid_row_argument_errors_name_the_argument(arguments, message):
    with pytest.raises(ValueError, match=message):
        build_dataset(pl.DataFrame({"x": [1, 2, 3]}), **arguments)


@pytest.mark.parametrize("n_values", [2, 8, 17, 300])
@pytest.mark.parametrize("skew", [1, 3, 30])
def test_value_counter_counts_every_row(n_values, skew):
    values = np.floor(n_values * np.random.default_rng(0).random(5000) ** skew)
    counter = ValueCounter(np.zeros(1, np.intp))
    counter.add(TableReader(Schema.from_numeric_names(1)).read_batch(values[:, None]), 0, len(values))
    assert dict(zip(*(part[0, :-1] for part in counter.get_value_counts()), strict=True)) == Counter(values)
