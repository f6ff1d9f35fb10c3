"""Finds the string columns that hold numbers, dates or times, and selects the format of each.

A sample of rows shortlists the formats, so a plain category costs no scan. All rows then select one. Both
steps only sum row counts, so the result does not depend on batches or workers.
"""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from arrowgbm.dataset.distinct_values import DistinctValues, count_values, scan_distinct_values
from arrowgbm.dataset.source import TrainingSource
from arrowgbm.runtime.communicator import Communicator
from arrowgbm.runtime.progress import warn_user
from arrowgbm.tables.conversions import describe_format
from arrowgbm.tables.parsing import (
    DATE_FORMATS,
    ISO_FORMAT,
    NULL_MARKERS,
    NUMBER_FORMATS,
    TIME_FORMAT,
    get_parsed_kind,
    has_layout,
    match_pattern,
    parse_strings,
    split_unit,
)
from arrowgbm.tables.schema import Column, Schema

_DATE_FORMATS = (*DATE_FORMATS, "%Y%m%dT%H%M%S", "%Y%m%dT%H%M%SZ")  # and the basic forms of ISO 8601
_DETECTED_FORMATS = (*NUMBER_FORMATS, *_DATE_FORMATS, TIME_FORMAT)
_MAX_LENGTH = 64
_DIGIT = re.compile("[0-9]")
_QUANTITY = re.compile(r"\s*(.*\d)\s*([^\W\d_][^\d]{0,15}?|°[CF]?)\s*")  # a number, then a unit
_MIN_QUANTITIES = 20  # fewer distinct values, such as 36 and 60 months, work as categories
_INTEGER_PATTERN = r"[+-]?\d+"
_DECIMAL_PATTERN = r"[+-]?(?:\d+\.?\d*|\.\d+)"  # what a NumericTextTransform reads


@dataclass
class _ParseCounts:
    """The number of rows by outcome, for one format. Nulls and null markers are not counted."""

    rows: Counter[str] = field(default_factory=Counter)  # "valid", "invalid", "integer" and "decimal"
    invalid_examples: list[tuple[int, str]] = field(default_factory=list)  # (row, value), by batch

    def add_batch(self, batch: DistinctValues, text_format: str) -> None:
        strings, counts = batch.values.cast(pa.large_string()), batch.count_rows()
        values, is_invalid = parse_strings(strings, text_format)
        masks = {"valid": ~np.isnan(values), "invalid": is_invalid}
        if text_format == "number":
            masks["integer"] = match_pattern(strings, _INTEGER_PATTERN)
            masks["decimal"] = match_pattern(strings, _DECIMAL_PATTERN)
        self.rows.update({name: int(counts[mask].sum()) for name, mask in masks.items()})
        if is_invalid.any():
            code = is_invalid.argmax()
            row = batch.first_row + int((batch.codes == code).argmax())
            self.invalid_examples.append((row, strings[code].as_py()[:_MAX_LENGTH]))

    def __add__(self, other: _ParseCounts) -> _ParseCounts:
        return _ParseCounts(self.rows + other.rows, self.invalid_examples + other.invalid_examples)

    def describe_invalid_rows(self) -> str:
        row, value = min(self.invalid_examples)
        return f"{self.rows['invalid']:,} of its rows do not (the first is row {row}: {value!r})"


def detect_formats(
    source: TrainingSource,
    schema: Schema,
    declared_types: Mapping[int, str | None],
    communicator: Communicator,
) -> Schema:
    """Set the format of each input in `declared_types`, which gives a format, "date", or None."""
    shortlists = _shortlist_formats(source, schema, declared_types, communicator)
    if not shortlists:
        return schema
    counts = {index: {item: _ParseCounts() for item in formats} for index, formats in shortlists.items()}
    for batch in scan_distinct_values(source, schema, shortlists):
        for text_format, format_counts in counts[batch.input_index].items():
            format_counts.add_batch(batch, text_format)
    gathered, columns = communicator.allgather(counts), {}
    for index, formats in shortlists.items():
        totals = {item: sum((part[index][item] for part in gathered), _ParseCounts()) for item in formats}
        columns[index] = _select_format(schema.get_column(index), totals, declared_types[index] is not None)
    return schema.replace_columns(columns)


def _shortlist_formats(
    source: TrainingSource,
    schema: Schema,
    declared_types: Mapping[int, str | None],
    communicator: Communicator,
) -> dict[int, list[str]]:
    def count_strings(inputs: list[int], **options: int) -> dict[int, Counter[str]]:
        counts = count_values(source, schema, inputs, communicator, **options) if inputs else {}
        return {
            index: Counter({value: count for value, count in items.items() if not _is_null_marker(value)})
            for index, items in counts.items()
        }

    samples = count_strings(
        [index for index, declared in declared_types.items() if declared in (None, "date")]
    )
    samples |= count_strings(
        [index for index, sample in samples.items() if not sample], max_rows=source.total_rows
    )
    shortlists = {}
    for index, declared in declared_types.items():
        if declared == "date":
            shortlists[index] = _match_layouts(samples[index], _DATE_FORMATS) or [ISO_FORMAT]
        elif declared:
            shortlists[index] = [declared]
        elif formats := _match_layouts(samples[index], _DETECTED_FORMATS) or _match_quantities(
            samples[index]
        ):
            shortlists[index] = formats
    return shortlists


def _match_quantities(sample: Counter[str]) -> list[str]:
    """Return the formats of a column such as "1,200 sq ft", if its values have one unit."""
    if len(sample) < _MIN_QUANTITIES or max(map(len, sample)) > _MAX_LENGTH:
        return []
    matches = [*filter(None, map(_QUANTITY.fullmatch, sample))]
    if len(units := {match[2] for match in matches}) != 1 or len(matches) < 0.9 * len(sample):
        return []
    numbers = Counter(match[1] for match in matches)
    return [f"{item} {unit}" for unit in units for item in _match_layouts(numbers, NUMBER_FORMATS)]


def _is_null_marker(value: str) -> bool:
    return len(value) <= _MAX_LENGTH and value.strip().lower() in NULL_MARKERS


def _match_layouts(sample: Counter[str], formats: tuple[str, ...]) -> list[str]:
    """Return the formats that some value looks like, or none unless a third of the rows look like one."""
    values = [value for value in sample if len(value) <= _MAX_LENGTH and _DIGIT.search(value)]
    if 3 * sum(sample[value] for value in values) < sample.total():
        return []
    # Values that differ only in their non-zero digits have the same layout.
    layouts = Counter[str]()
    for value in values:
        layouts[re.sub("[1-9]", "1", value) if value[0] == "0" else _DIGIT.sub("1", value)] += sample[value]
    matches = {item: {layout for layout in layouts if has_layout(layout, item)} for item in formats}
    n_matched = sum(layouts[layout] for layout in set().union(*matches.values()))
    return [item for item in formats if matches[item]] if 3 * n_matched >= sample.total() else []


def _select_format(column: Column, counts: Mapping[str, _ParseCounts], is_declared: bool) -> Column:
    n_valid = max(item.rows["valid"] for item in counts.values())
    text_format, *tied_formats = [name for name, item in counts.items() if item.rows["valid"] == n_valid]
    best, kind = counts[text_format], get_parsed_kind(text_format)
    rows, description = best.rows, f"column {column.name!r} holds {describe_format(text_format)}"
    if is_declared and rows["invalid"] > n_valid:
        raise ValueError(f"column_types says that {description}, but {best.describe_invalid_rows()}")
    if not is_declared:
        if rows["invalid"] > n_valid or not n_valid:
            return column
        has_few_invalid = rows["invalid"] <= max(n_valid / 100, min(5, n_valid / 10))
        if split_unit(text_format)[1] and not has_few_invalid:
            return column
        if rows["integer"] == n_valid or (rows["decimal"] == n_valid and not has_few_invalid):
            return replace(column, text_format="number")  # codes: a category, with the number beside it
        if kind != "number" and "%d" not in text_format and not has_few_invalid:
            return column  # such as the seasons 2011-12 and 2012-13
    # 1.234 beside 567 may have a thousands separator. Without such integers, only the scale is in doubt.
    if tied_formats and (kind == "instant" or 0 < rows["integer"] < rows["decimal"]):
        warn_user(
            f"{description} or {describe_format(tied_formats[0])}. Its values fit both, and the first is "
            f"assumed. Declare it with column_types={{{column.name!r}: {text_format!r}}} or "
            f"{tied_formats[0]!r}."
        )
    if rows["invalid"]:
        warn_user(
            f"{description}, but {best.describe_invalid_rows()}. They are read as missing; "
            f"column_types={{{column.name!r}: 'category'}} keeps the column as categories."
        )
    return Column(column.name, kind, text_format=text_format)
