"""Parses strings as numbers, dates or times of day, with pyarrow's kernels.

A *format* is "number", "decimal_comma", or a strptime pattern. A date may be followed by any time of day.
"""

import re
from contextlib import suppress
from functools import cache
from typing import Literal

import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc

from arrowgbm._kernels.columnar.batch import create_column_batch
from arrowgbm._kernels.columnar.column_view import view_arrow_column

NUMBER_FORMATS = ("number", "decimal_comma")
TIME_FORMAT = "%H:%M"
ISO_FORMAT, COMPACT_DATE_FORMAT = "%Y-%m-%d", "%Y%m%d"
# Of the formats that parse the same values, the first is preferred.
DATE_FORMATS = (
    *(ISO_FORMAT, "%Y/%m/%d", "%Y.%m.%d"),
    *("%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%m/%d/%y", "%d/%m/%y", "%d.%m.%y", "%d-%m-%y", "%m-%d-%y", "%y-%m-%d"),
    *("%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%d%b%Y", "%b %d, %Y", "%b %d %Y"),
    *("%a, %d %b %Y", "%a, %b %d, %Y", "%Y-%m", "%m/%Y", "%b %Y"),
)
NULL_MARKERS = frozenset(
    ["", "-", "--", "—", "?", "n/a", "#n/a", "na", "<na>", "nan", "nat", "none", "null", "\\n"]
)

# The patterns are valid in both RE2 and Python's `re`.
_NULL_PATTERN = f"(?i:{'|'.join(map(re.escape, sorted(NULL_MARKERS)))})"
_SPACES = " \t\r\n\f\u00a0\u202f"
_UNITS = (*"$€£¥₹₩₽₺₪₫%", "US$", "R$", "USD", "EUR", "GBP", "CHF", "kr", "zł")
_MINUS_SIGNS = "-\u2212("  # accountants put negative amounts in parentheses
_GROUP_SEPARATORS = "'\u2019 \u00a0\u202f"
_SEPARATOR_PATTERNS = {"number": f"[,{_GROUP_SEPARATORS}]", "decimal_comma": f"[.{_GROUP_SEPARATORS}]"}
_NEGATIVE_PATTERN = rf"^\D*[{_MINUS_SIGNS}]|-$"
_AFFIXES = "".join([*_UNITS, _SPACES, _MINUS_SIGNS, "+)"])
_TIME_PATTERN = (
    r"(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-6]\d)(?P<fraction>\.\d+)?)?"
    "[ \u202f]?(?P<meridiem>[AaPp][Mm])? ?(?:Z|UTC|GMT)?"
    r"(?:(?P<zone_hour>[+-]\d\d):?(?P<zone_minute>\d\d)?)?"
)
_TIME_SUFFIX_PATTERN = rf"(?:(?:^|[T ,]+){_TIME_PATTERN})?"
_PATTERN_BY_DIRECTIVE = {"%Y": r"\d{4}", "%y": r"\d\d", "%a": "[A-Za-z]+", "%b": "[A-Za-z]+"}
_YEAR_1000_SECONDS = -30_610_224_000
_MAX_PYTHON_STRINGS = 32


def get_parsed_kind(text_format: str) -> Literal["number", "instant", "time"]:
    if split_unit(text_format)[0] in NUMBER_FORMATS:
        return "number"
    return "time" if text_format == TIME_FORMAT else "instant"


def split_unit(text_format: str) -> tuple[str, str]:
    """Split a format such as "number sq ft" into a format and a unit, which is otherwise empty."""
    number_format, _, unit = text_format.partition(" ")
    return (number_format, unit) if number_format in NUMBER_FORMATS else (text_format, "")


def is_compact_date_format(text_format: str) -> bool:
    """Return whether the dates have only digits, as 20240131 does, so that integers can hold them."""
    return re.fullmatch("(%[YymdHMSj])+", text_format) is not None


def parse_strings(strings: pa.Array, text_format: str) -> tuple[np.ndarray, np.ndarray]:
    """Return each string's number or seconds, or NaN, and whether it is neither valid nor a null marker."""
    strings, (text_format, unit) = pc.utf8_trim(strings, _SPACES), split_unit(text_format)
    if unit:
        unit_pattern = "".join(rf"\x{{{ord(character):x}}}" for character in unit)
        # A non-zero number without the unit becomes invalid: beside 1.2k, 900 has another scale.
        strings = pc.replace_substring_regex(strings, r"[1-9][\d.,]*$", "x")
        strings = pc.replace_substring_regex(strings, rf"(\d)[{_SPACES}]*{unit_pattern}$", r"\1")
    if text_format in NUMBER_FORMATS:
        values = _parse_numbers(strings, text_format)
    else:
        values = _parse_times(strings, text_format)
    if (is_invalid := np.isnan(values)).any():
        is_invalid[is_invalid] = ~match_pattern(strings.filter(is_invalid), _NULL_PATTERN)
    if is_invalid.any() and text_format != ISO_FORMAT and get_parsed_kind(text_format) == "instant":
        is_iso = is_invalid & match_pattern(strings, r"\d{4}-.*")  # never ambiguous
        values[is_iso] = _parse_times(strings.filter(is_iso), ISO_FORMAT)
        is_invalid &= np.isnan(values)
    return values, is_invalid


def match_pattern(strings: pa.Array, pattern: str) -> np.ndarray:
    return read_array(pc.match_substring_regex(strings, rf"^\s*(?:{pattern})\s*$")) == 1


def read_array(array: pa.Array) -> np.ndarray:
    """Return float64 values as a typed column would give them. Null is NaN."""
    return create_column_batch(view_arrow_column(array, None)).get_numbers(0)


def has_layout(string: str, text_format: str) -> bool:
    """Return whether `string` looks like a value of a built-in format. It does not need pyarrow."""
    return _compile_layout(text_format).fullmatch(string.strip(_SPACES)) is not None


@cache
def _compile_layout(text_format: str) -> re.Pattern[str]:
    if text_format in NUMBER_FORMATS:
        return re.compile(_get_number_pattern(text_format), re.ASCII)
    if text_format == TIME_FORMAT:
        return re.compile(_TIME_PATTERN, re.ASCII)
    field = r"\d\d" if text_format == "%d.%m.%y" else r"\d\d?"  # 3.9.12 is a version
    pattern = re.sub("%.", lambda match: _PATTERN_BY_DIRECTIVE.get(match[0], field), re.escape(text_format))
    return re.compile(pattern + _TIME_SUFFIX_PATTERN, re.ASCII)


@cache
def _get_number_pattern(text_format: str) -> str:
    point = r"\." if text_format == "number" else ","
    separator, space = _SEPARATOR_PATTERNS[text_format], f"[{_SPACES}]*"
    # The Indian system groups all but the last three digits in pairs.
    grouped = rf"[1-9]\d?\d?(?:{separator}\d\d\d)+|[1-9]\d?(?:{separator}\d\d)+{separator}\d\d\d"
    digits = rf"(?:(?:\d+|{grouped})(?:{point}\d*)?|{point}\d+)(?:[eE][+-]?\d{{1,3}})?|[iI]nf(?:inity)?"
    unit, sign = f"(?:{'|'.join(map(re.escape, _UNITS))})", f"[{_MINUS_SIGNS}+]"
    return rf"(?:{sign}?{space}{unit}?|{unit}{space}{sign}){space}(?:{digits}){space}{unit}?[)-]?"


def _parse_numbers(strings: pa.Array, text_format: str) -> np.ndarray:
    if len(strings) <= _MAX_PYTHON_STRINGS:
        return np.array([_parse_number(string, text_format) for string in strings.to_pylist()], float)
    values = np.full(len(strings), np.nan)
    is_valid = match_pattern(strings, _get_number_pattern(text_format))
    strings = _filter_strings(strings, is_valid)
    digits = pc.replace_substring_regex(pc.utf8_trim(strings, _AFFIXES), _SEPARATOR_PATTERNS[text_format], "")
    digits = digits if text_format == "number" else pc.replace_substring(digits, ",", ".")
    is_negative = read_array(pc.match_substring_regex(strings, _NEGATIVE_PATTERN))
    values[is_valid] = read_array(digits.cast(pa.float64())) * (1 - 2 * is_negative)
    return values


def _parse_number(string: str | None, text_format: str) -> float:
    """The same steps in Python, which is faster for a few strings, since pyarrow caches no patterns."""
    if string is None or not has_layout(string, text_format):
        return np.nan
    value = float(re.sub(_SEPARATOR_PATTERNS[text_format], "", string.strip(_AFFIXES)).replace(",", "."))
    return -value if re.search(_NEGATIVE_PATTERN, string) else value


def _parse_times(strings: pa.Array, text_format: str) -> np.ndarray:
    if text_format == ISO_FORMAT:
        for zone in (None, "UTC"):  # a cast is 20 times faster than the pattern, but needs uniform values
            with suppress(pa.ArrowInvalid):
                return read_array(strings.cast(pa.timestamp("us", zone)))
    seconds, date_format = np.full(len(strings), np.nan), re.sub(r"[T ,]*%[HIT].*", "", text_format)
    # strptime is several times faster than the pattern, so it takes the common forms.
    for item in (text_format, f"{date_format} %H:%M", f"{date_format} %H:%M:%S") if date_format else ():
        if (is_unparsed := np.isnan(seconds)).any():
            seconds[is_unparsed] = _parse_dates(_filter_strings(strings, is_unparsed), item)
    if (is_unparsed := np.isnan(seconds)).any():
        is_unparsed &= match_pattern(strings, ".*:.*")
    if is_unparsed.any():
        seconds[is_unparsed] = _parse_timestamps(strings.filter(is_unparsed), date_format)
    return seconds


def _filter_strings(strings: pa.Array, mask: np.ndarray) -> pa.Array:
    return strings if mask.all() else strings.filter(mask)


def _parse_dates(strings: pa.Array, date_format: str) -> np.ndarray:
    seconds = read_array(pc.strptime(strings, date_format, "s", error_is_null=True))
    if (is_ancient := seconds < _YEAR_1000_SECONDS).any():  # strptime accepts two digits for %Y
        seconds[is_ancient & ~match_pattern(strings, r".*\d{4}.*")] = np.nan
    return seconds


def _parse_timestamps(strings: pa.Array, date_format: str) -> np.ndarray:
    """Return the seconds of a date in `date_format`, which may be empty, followed by a time of day."""
    groups = pc.extract_regex(strings, rf"^(?P<date>.*?){_TIME_SUFFIX_PATTERN}$")
    parts = {field.name: part for field, part in zip(groups.type, groups.flatten(), strict=True)}

    def read_part(name: str) -> np.ndarray:
        return read_array(pc.utf8_lpad(parts[name], 1, "0").cast(pa.float64()))

    hour, is_valid = read_part("hour"), ~match_pattern(parts["hour"], "")
    is_am, is_pm = (match_pattern(parts["meridiem"], f"(?i:{name})") for name in ("am", "pm"))
    hour = np.where(is_am | is_pm, hour % 12 + 12 * is_pm, hour)
    if date_format:
        seconds, is_valid = _parse_dates(parts["date"], date_format), is_valid & (hour <= 24)
    else:
        seconds, is_valid = np.zeros(len(strings)), is_valid & match_pattern(parts["date"], "")
    zone_hour = read_part("zone_hour")
    minutes = 60 * (hour - zone_hour) + read_part("minute") - np.copysign(read_part("zone_minute"), zone_hour)
    return np.where(is_valid, seconds + 60 * minutes + read_part("second") + read_part("fraction"), np.nan)
