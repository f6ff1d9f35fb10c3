"""A single record is read as its row of a table is."""

import datetime as dt
from itertools import product
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest

from arrowgbm.tables.parsing import NUMBER_FORMATS, parse_strings
from arrowgbm.tables.reader import TableReader
from arrowgbm.tables.records import RecordReader
from arrowgbm.tables.schema import Column, Schema


@pytest.mark.parametrize(
    "value",
    [
        dt.date(2024, 2, 29),
        dt.date(1, 1, 1),
        dt.datetime(1969, 12, 31, 23, 59, 59, 999_999),
        dt.datetime(9999, 12, 31, 1, 2, 3, 456),
        dt.datetime(2024, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Oslo"), fold=1),
    ],
)
def test_date_in_a_record_equals_date_in_a_table(value):
    reader = TableReader(Schema((Column("day", "instant"),)))
    expected = reader.read_batch(pa.table({"day": [value]})).get_numbers(0)
    assert RecordReader(reader).read_batch({"day": value}).get_numbers(0) == expected


@pytest.mark.parametrize("text_format", NUMBER_FORMATS)
def test_single_string_is_parsed_as_in_a_long_column(text_format):
    prefixes = ["", "-", "(", "+", "$", "-US$ ", "EUR -", "\u2212", "\f", "x"]
    digits = [
        "0",
        "12.",
        ".5",
        ",5",
        "1,234.5",
        "1.234,5",
        "1'234",
        "12,34,567",
        "1e-3",
        "9E999",
        "Inf",
        "٣",
        "",
    ]
    suffixes = ["", ")", "-", " %", " zł", "\n", "\f", "\v", "E"]
    strings = pa.array([None, *map("".join, product(prefixes, digits, suffixes))])
    results = [parse_strings(strings[index : index + 1], text_format) for index in range(len(strings))]
    for actual, expected in zip(np.hstack(results), parse_strings(strings, text_format), strict=True):
        np.testing.assert_array_equal(actual, expected)
