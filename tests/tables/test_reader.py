"""`TableReader` output compared with Python values."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from arrowgbm._kernels.columnar.category_table import NULL_CODE, UNSEEN_CODE
from arrowgbm.tables.reader import TableReader
from arrowgbm.tables.schema import Column, Schema

NUMBER_TYPES = [
    *(pa.type_for_alias(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *(pa.float16(), pa.float32(), pa.float64()),
    *(pa.decimal32(7, 2), pa.decimal64(12, 3), pa.decimal128(38, 30), pa.decimal256(70, 30)),
    pa.dictionary(pa.int16(), pa.int32()),
]
TEXT_TYPES = [
    pa.string(),
    pa.large_string(),
    pa.string_view(),
    pa.binary(),
    pa.large_binary(),
    pa.binary_view(),
]
TEXT_TYPES += [
    pa.dictionary(index, pa.string()) for index in (pa.int8(), pa.uint16(), pa.int32(), pa.int64())
]
# Lengths around each size threshold of the hash key, and long strings that differ only in the middle.
WORDS = [
    "",
    "\0",
    "nan",
    "é",
    "è",
    *("x" * n for n in (1, 7, 8, 9, 12, 13, 16, 17)),
    *(f"{'p' * 9}{c}{'q' * 9}" for c in "ab"),
]


def read_column(X, column, rows=None):
    (batch,) = TableReader(Schema((column,))).read_batches(X)
    batch = batch if rows is None else batch.take(rows)
    return batch.get_codes(0) if column.kind == "category" else batch.get_numbers(0)


def create_category_column(categories, category_type=None):
    return Column("a", "category", categories=pa.array(categories, category_type or pa.large_string()))


@st.composite
def draw_chunked_table(draw, values, types):
    """Return Python values, a table of them whose chunks are slices of longer arrays, and row indices."""
    arrow_type = draw(st.sampled_from(types))
    optional_values = st.none() | values
    python_values, chunks = [], []
    for padding, chunk_values in draw(
        st.lists(
            st.tuples(st.lists(optional_values, max_size=9), st.lists(optional_values, max_size=70)),
            max_size=4,
        )
    ):
        chunks.append(
            pa.array(padding + chunk_values + padding, arrow_type).slice(len(padding), len(chunk_values))
        )
        python_values += chunk_values
    rows = [row for row in range(len(python_values)) if draw(st.booleans())]
    return python_values, pa.table({"a": pa.chunked_array(chunks, arrow_type)}), np.array(rows, int)


@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(
    draw_chunked_table(st.integers(0, 127), NUMBER_TYPES) | draw_chunked_table(st.booleans(), [pa.bool_()])
)
def test_numbers_are_read_from_any_type_chunking_and_slice(case):
    python_values, table, rows = case
    expected = np.array(python_values, float)
    assert_array_equal(read_column(table, Column("a")), expected)
    assert_array_equal(read_column(table, Column("a"), rows), expected[rows])
    codes = [NULL_CODE if value is None else {1: 0, 5: 1}.get(value, UNSEEN_CODE) for value in python_values]
    assert read_column(table, create_category_column([1, 5], pa.int64())).tolist() == codes


@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(draw_chunked_table(st.sampled_from(WORDS), TEXT_TYPES))
def test_text_is_read_from_any_layout_chunking_and_slice(case):
    python_values, table, rows = case
    known = WORDS[:-1]
    codes = {word: code for code, word in enumerate(known)} | {None: NULL_CODE}
    expected = np.array([codes.get(word, UNSEEN_CODE) for word in python_values])
    assert_array_equal(read_column(table, create_category_column(known)), expected)
    assert_array_equal(read_column(table, create_category_column(known), rows), expected[rows])


def test_dictionary_nulls_and_fixed_size_binary_are_read():
    column = pa.DictionaryArray.from_arrays([1, 0, None, 2], pa.array(["pad", "ab", None, "cd"])[1:])
    assert read_column(pa.table({"a": column}), create_category_column(["ab", "cd"])).tolist() == [
        -1,
        0,
        -1,
        1,
    ]
    fixed = pa.array([b"zz", b"cd", None, b"ab"], pa.binary(2))[1:]
    assert read_column(pa.table({"a": fixed}), create_category_column(["ab", "cd"])).tolist() == [1, -1, 0]


@pytest.mark.parametrize("arrow_type", [pa.decimal64(18, 3), pa.decimal128(38, 18), pa.decimal256(76, 28)])
def test_decimals_convert_to_the_nearest_float_at_any_scale(arrow_type):
    texts = ["1.1", "-0.007", "123456.789", "0"]
    table = pa.table({"a": pa.array(map(Decimal, texts), arrow_type)})
    assert read_column(table, Column("a")).tolist() == list(map(float, texts))


def test_float16_and_wide_integers_convert_to_float64():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    assert_array_equal(read_column(halves[:, None], Column("a")), halves.astype(float))
    for dtype, value in [(pl.UInt64, 2**64 - 1), (pl.Int128, -(2**100)), (pl.UInt128, 2**127 + 2**90)]:
        assert_array_equal(
            read_column(pl.DataFrame({"a": [value, None]}, {"a": dtype}), Column("a")), [float(value), np.nan]
        )
    huge = pa.table({"a": pa.array([Decimal(-(2**200))], pa.decimal256(76, 0))})
    assert read_column(huge, Column("a")).tolist() == [-(2.0**200)]


def test_integer_categories_above_53_bits_stay_distinct():
    ids = [2**60, 2**60 + 1]
    assert read_column(pl.DataFrame({"a": ids[::-1]}), create_category_column(ids, pa.int64())).tolist() == [
        1,
        0,
    ]


@pytest.mark.parametrize(
    ("kind", "value", "seconds", "types"),
    [
        ("instant", dt.date(1969, 12, 30), -172800, [pa.date32(), pa.date64()]),
        (
            "instant",
            dt.datetime(1969, 12, 30),
            -172800,
            [pa.timestamp("s"), pa.timestamp("ns", "Asia/Tokyo")],
        ),
        (
            "instant",
            dt.datetime(2020, 1, 1, 0, 0, 0, 123000),
            1577836800.123,
            [pa.timestamp(u) for u in ("ms", "us", "ns")],
        ),
        ("time", dt.time(1, 0, 1), 3601, [pa.time32("s"), pa.time32("ms"), pa.time64("us"), pa.time64("ns")]),
        ("duration", dt.timedelta(seconds=-1.5), -1.5, [pa.duration(unit) for unit in ("ms", "us", "ns")]),
    ],
)
def test_temporal_values_are_read_as_seconds(kind, value, seconds, types):
    for arrow_type in types:
        table = pa.table({"a": pa.array([None, value], arrow_type)})
        assert_array_equal(read_column(table, Column("a", kind)), [np.nan, seconds])


@pytest.mark.parametrize("unit", ["D", "h", "s", "ns"])
def test_numpy_datetimes_are_read_as_seconds(unit):
    days = np.array([["1970-01-02"], ["NaT"]], f"M8[{unit}]")
    assert_array_equal(read_column(days, Column("a", "instant")), [86400, np.nan])


def test_fixed_size_lists_handle_nulls_and_offsets():
    rows = [[9, 9], [1, 2], None, [3, None]]
    table = pa.table({"a": pa.array(rows, pa.list_(pa.float32(), 2))}).slice(1)
    for X in table, pl.from_arrow(table), table.to_pandas():
        batch = TableReader(Schema((Column("a", width=2),))).read_batch(X)
        assert_array_equal(
            [batch.get_numbers(0), batch.get_numbers(1)], [[1, np.nan, 3], [2, np.nan, np.nan]]
        )


def to_csc_with_duplicates(X):
    coo = sp.coo_array(X)
    order = np.argsort(np.tile(coo.col, 2), kind="stable")
    starts = np.r_[0, np.cumsum(2 * np.bincount(coo.col, minlength=X.shape[1]))]
    return sp.csc_array((np.tile(coo.data / 2, 2)[order], np.tile(coo.row, 2)[order], starts), X.shape)


def to_unaligned(X):
    records = np.zeros(X.shape, "u1,f8")
    records["f1"] = X
    return records["f1"]


MATRICES = {
    "fortran": np.asfortranarray,
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "big-endian": lambda X: X.astype(">f4"),
    "unaligned": to_unaligned,
    "long double": lambda X: X.astype(np.longdouble),
    "objects": lambda X: X.astype(object),
    "lists": np.ndarray.tolist,
    "masked": np.ma.masked_invalid,
    "pandas": pd.DataFrame,
    "nullable pandas": lambda X: pd.DataFrame(X).astype("Float64"),
    "csr": sp.csr_matrix,
    "coo": sp.coo_array,
    "duplicates": to_csc_with_duplicates,
}


@pytest.mark.parametrize("layout", MATRICES)
def test_matrices_are_read_from_any_layout(layout):
    rng = np.random.default_rng(0)
    X = rng.choice([0, 0, 0, 1.5, -2, np.nan], (700, 3))
    rows = np.flatnonzero(rng.random(700) < 0.3)
    columns = (Column("f0"), Column("f1"), Column("f2", "category", categories=pa.array([-2, 0, 1.5])))
    batch = TableReader(Schema(columns, named=False)).read_batch(MATRICES[layout](X))
    codes = np.where(np.isnan(X[:, 2]), NULL_CODE, np.searchsorted([-2, 0, 1.5], X[:, 2]))
    assert_array_equal(batch.get_numbers(1), X[:, 1])
    assert_array_equal(batch.take(rows).get_numbers(0), X[rows, 0])
    assert_array_equal(batch.get_codes(2), codes)
    assert_array_equal(batch.take(rows).get_codes(2), codes[rows])


@pytest.mark.parametrize("n_rows", [3, 5000])
def test_reading_does_not_rechunk_a_polars_frame(n_rows):
    frame = pl.concat([pl.DataFrame({"a": np.arange(n_rows)})] * 2, rechunk=False)
    assert_array_equal(read_column(frame, Column("a")), np.tile(np.arange(n_rows), 2))
    assert frame.n_chunks() == 2


def test_numeric_columns_are_read_without_copying():
    values = np.zeros(5000)
    for X in (
        values[:, None],
        pa.table({"a": values}),
        pl.DataFrame({"a": values}),
        pd.DataFrame({"a": values}, copy=False),
    ):
        batch = TableReader(Schema((Column("a"),))).read_batch(X)
        values[0] += 1
        assert batch.get_numbers(0)[0] == values[0]


def test_single_polars_row_matches_the_batch_result():
    frame = pl.DataFrame(
        {"a": ["é", None], "u": [2**64 - 1, None], "f": [0.1, np.nan], "b": [None, True]},
        {"a": pl.Categorical, "u": pl.UInt64, "f": pl.Float32, "b": pl.Boolean},
    )
    reader = TableReader(Schema((create_category_column(["é"]), Column("u"), Column("f"), Column("b"))))

    def read_values(X):
        batch = reader.read_batch(X)
        return np.column_stack([batch.get_codes(0), *map(batch.get_numbers, (1, 2, 3))])

    assert_array_equal(np.vstack([read_values(frame[:1]), read_values(frame[1:])]), read_values(frame))


def test_polars_objects_are_read_by_value():
    assert read_column(
        pl.DataFrame({"a": pl.Series(["y", "x"], dtype=pl.Object)}), create_category_column(["x", "y"])
    ).tolist() == [1, 0]


def test_all_null_column_is_accepted_without_caching_its_type():
    reader = TableReader(Schema((create_category_column(["x"]),)))
    assert reader.read_batch(pd.DataFrame({"a": [np.nan]})).get_codes(0).tolist() == [NULL_CODE]
    with pytest.raises(TypeError, match="'a'.*holds numbers, but held text"):
        reader.read_batch(pd.DataFrame({"a": [1.0]}))


@pytest.mark.parametrize(
    ("column", "X", "error", "message"),
    [
        (Column("a"), pl.DataFrame({"a": ["one"]}), TypeError, "'a'.*holds text, but held numbers"),
        (Column("a", "instant"), pl.DataFrame({"a": [1]}), TypeError, "'a'.*held dates"),
        (Column("a"), pl.DataFrame({"a": [{"x": 1}]}), TypeError, "'a' has type Struct"),
        (Column("a", width=2), pl.DataFrame({"a": np.zeros((1, 3))}), ValueError, "'a'.*3 value.*had 2"),
        (Column("a"), pa.table([[1], [2]], ["a", "a"]), ValueError, "2 columns named 'a'"),
        (Column("a"), np.zeros((1, 2)), ValueError, "2 features, but arrowgbm is expecting 1"),
        (Column("a"), np.zeros(3), ValueError, "Reshape your data"),
        (Column("a"), pl.Series([1.0]), ValueError, "Reshape your data"),
        (Column("a"), pl.DataFrame(), ValueError, "lacks.*'a'"),
        (Column("a"), {"a": [1], "b": [1, 2]}, ValueError, "differ in length"),
        (Column("a"), np.array([[1], ["x"]], object), TypeError, "column 0 mixes types"),
    ],
)
def test_schema_mismatch_errors_state_the_cause(column, X, error, message):
    with pytest.raises(error, match=message):
        read_column(X, column)


def test_schema_is_read_from_its_description():
    schema = Schema(
        (create_category_column(["x"]), Column("e", width=2), Column("t", "instant")), labeled_inputs=(0,)
    )
    columns = [["a", "category", None], ["e", "number", 2], ["t", "instant", None]]
    description = {"columns": columns, "named": True, "labelled": [0]}
    assert Schema.from_json(description, [schema.categories[0]]) == schema
    assert schema.names == ("a", "e[0]", "e[1]", "t")


@pytest.mark.parametrize(
    "change",
    [
        {"columns": [["a", "text", None]]},
        {"columns": [["a", "number", 10**9]]},
        {"columns": [["a", "category", None]]},
        {"columns": [["a"]]},
        {"columns": 3},
        {"labelled": [1]},
        {"named": "yes"},
    ],
)
def test_malformed_schema_description_is_rejected(change):
    with pytest.raises(ValueError, match="malformed"):
        Schema.from_json({"columns": [["a", "number", None]], "named": False, "labelled": []} | change, [])


@pytest.mark.parametrize("n_categories", [3, 300, 3000])
@pytest.mark.parametrize("prefix", ["", "a prefix that is not inlined "])
def test_string_views_with_shared_buffers_are_coded_correctly(n_categories, prefix):
    rng = np.random.default_rng(0)
    categories = pl.Series([f"{prefix}{index:04}" for index in range(n_categories)])
    indices = pl.Series(rng.integers(0, n_categories, 20_000)).scatter(range(0, 20_000, 11), None)
    schema = Schema((Column("a", "category", categories=categories[:-1].to_arrow()),))
    codes = TableReader(schema).read_batch(pl.DataFrame({"a": categories.gather(indices)})[5:]).get_codes(0)
    assert codes.tolist() == indices[5:].replace(n_categories - 1, -2).fill_null(-1).to_list()
