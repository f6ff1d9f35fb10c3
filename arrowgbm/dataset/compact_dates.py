"""Finds the integer columns that hold dates as yyyymmdd, so that they get calendar features."""

from collections.abc import Collection, Iterable

import numpy as np
import pyarrow as pa

from arrowgbm.dataset.dataset import Dataset
from arrowgbm.dataset.distinct_values import SAMPLE_ROWS, count_values
from arrowgbm.dataset.source import TrainingSource
from arrowgbm.runtime.communicator import Communicator
from arrowgbm.tables.parsing import COMPACT_DATE_FORMAT, match_pattern, parse_strings
from arrowgbm.tables.schema import Column, Schema

_MIN_DATE, _MAX_DATE = 19000101, 21001231
_MIN_DATES = 20  # a few codes can be valid dates by chance


def list_date_candidates(data: Dataset) -> list[int]:
    """Return the integer text inputs, and the numeric ones whose minimum could be a date, without a scan."""
    schema, ranges = data.metadata.schema, data.input_ranges
    assert ranges is not None
    if not schema.named:
        return []
    minimums = np.min(data.communicator.allgather(ranges[:, 0]), axis=0)
    is_in_range = (minimums >= _MIN_DATE) & (minimums <= _MAX_DATE)
    return [
        index
        for index, column in enumerate(schema.input_columns)
        if (is_in_range[index] and column.kind == "number" and not column.width and not column.text_format)
        or (
            column.categories is not None
            and column.text_format
            and match_pattern(column.categories, r"\d{8}").sum() >= _MIN_DATES
        )
    ]


def find_compact_dates(
    source: TrainingSource, schema: Schema, inputs: Collection[int], communicator: Communicator
) -> dict[int, Column]:
    """Return the date column that replaces each of `inputs` whose values are all dates."""
    empty_columns = {
        index: Column(
            schema.names[index],
            "category",
            categories=pa.nulls(0, pa.int64())
            if (values := schema.categories[index]) is None
            else values[:0],
        )
        for index in inputs
    }
    categorical_schema = schema.replace_columns(empty_columns)
    for max_rows, min_dates in ((SAMPLE_ROWS, 0), (source.total_rows, _MIN_DATES)):
        counts = count_values(source, categorical_schema, inputs, communicator, max_rows) if inputs else {}
        inputs = [index for index, values in counts.items() if _are_dates(values, min_dates)]
    return {
        index: Column(schema.names[index], "instant", text_format=COMPACT_DATE_FORMAT) for index in inputs
    }


def _are_dates(values: Iterable[float | str], min_dates: int) -> bool:
    """Consecutive identifiers can be the days of one month, so the dates must span two."""
    strings = pa.array([*map(str, values)], pa.large_string())
    if (match_pattern(strings, r".*\d.*") != match_pattern(strings, r"(?:19|20|21|99)\d{6}")).any():
        return False
    seconds, is_invalid = parse_strings(strings, COMPACT_DATE_FORMAT)
    months = seconds[~np.isnan(seconds)].astype("M8[s]").astype("M8[M]")
    return not is_invalid.any() and len(months) >= min_dates and len(np.unique(months)) >= min(min_dates, 2)
