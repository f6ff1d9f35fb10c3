import datetime as dt

import numpy as np
import pyarrow as pa
import pytest

from arrowgbm.tables.parsing import DATE_FORMATS, has_layout, parse_strings


def parse_values(strings, text_format):
    values, is_invalid = parse_strings(pa.array(strings, pa.large_string()), text_format)
    return values.tolist(), is_invalid.tolist()


@pytest.mark.parametrize(
    ("text_format", "expected"),
    [
        ("number", {" 12.5 ": 12.5, "$1,234.50": 1234.5, "-$3": -3, "$ -3": -3, "(1,200)": -1200, "7 %": 7}),
        ("number", {"1e-3": 0.001, "\u22124": -4, "+.5": 0.5, "1'234.5": 1234.5, "12,34,567": 1234567}),
        ("number", {"5.25-": -5.25, "USD 3": 3, "-inf": -np.inf, "2E3 EUR": 2000, "123,456": 123456}),
        ("decimal_comma", {"1.234,5": 1234.5, "1\u00a0234,56 €": 1234.56, "-0,25": -0.25, "R$ 12": 12}),
    ],
)
def test_number_spellings(text_format, expected):
    assert parse_values([*expected], text_format) == ([*expected.values()], [False] * len(expected))
    assert all(has_layout(string, text_format) for string in expected)


@pytest.mark.parametrize("text_format", ["number", "%Y-%m-%d", "%d/%m/%Y", "%H:%M"])
def test_null_markers_are_missing_but_other_text_is_invalid(text_format):
    markers = ["N/A", "NA", "null", "-", "?", "", "#N/A", " nan ", "\\N"]
    others = ["abc", "1,2", "0,123", "1-2", "31/02/2024", "01/02/24", "12 kg", "$", "1" * 100_000 + "x", "٣"]
    values, is_invalid = parse_values(markers + others, text_format)
    assert np.isnan(values).all()
    assert is_invalid == [False] * len(markers) + [True] * len(others)


@pytest.mark.parametrize("text_format", DATE_FORMATS)
@pytest.mark.parametrize(
    ("time_format", "seconds"),
    [
        ("", 0),
        (" %H:%M", 47_040),
        ("T%H:%M:%S.25", 47_045.25),
        (" %I:%M:%S %p", 47_045),
        (" %H:%M-00:30", 48_840),
    ],
)
def test_dates_with_any_time_of_day(text_format, time_format, seconds):
    time = dt.datetime(2024, 2, 29 if "%d" in text_format else 1, 13, 4, 5, tzinfo=dt.UTC)
    string = time.strftime(text_format + time_format)
    expected = time.replace(hour=0, minute=0, second=0).timestamp() + seconds
    assert has_layout(string, text_format)
    assert parse_values([string], text_format) == ([expected], [False])
    assert parse_values([string, "N/A"], text_format)[0][0] == expected


def test_iso_dates_are_accepted_in_any_date_format():
    assert parse_values(["02/01/1970", "1970-01-03", "1970-01-01T01:00Z"], "%d/%m/%Y")[0] == [
        86_400,
        172_800,
        3600,
    ]


def test_times_of_day():
    assert parse_values(["12:30 AM", "9:05", "23:59:59.5"], "%H:%M")[0] == [1800, 32_700, 86_399.5]
