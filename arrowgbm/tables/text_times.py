"""Strings that are used as times."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from arrowgbm.tables.parsing import parse_strings

_MASK_DIGITS = str.maketrans("123456789", "000000000")
_ISO_DATE = "0000-00-00"
_ONE_NUMBER_OR_YEAR_FIRST = re.compile(r"\D*(0*\D*|0000.*)")


def convert_text_times(times: np.ndarray, text_format: str | None, argument_name: str) -> np.ndarray:
    """Return seconds if the strings have a known format, or else the strings, which must be sortable."""
    if text_format is None:
        validate_chronological_order(times.tolist(), argument_name)
        return times
    seconds, _ = parse_strings(pa.array(times, pa.large_string()), text_format)
    if (is_missing := np.isnan(seconds)).any():
        raise ValueError(
            f"{argument_name} has the format {text_format!r}, but holds {times[is_missing.argmax()]!r:.60}"
        )
    return seconds


def validate_chronological_order(times: Iterable[str | bytes], argument_name: str) -> None:
    """Raise ValueError unless the format of `times` makes lexicographic order chronological."""
    texts = (time.decode("latin-1") if isinstance(time, bytes) else time for time in times)
    example_by_pattern = {text.translate(_MASK_DIGITS): text for text in texts}
    if all(pattern.startswith(_ISO_DATE) for pattern in example_by_pattern):
        return
    if len(example_by_pattern) > 1 or not _ONE_NUMBER_OR_YEAR_FIRST.fullmatch(next(iter(example_by_pattern))):
        examples = " and ".join(map(repr, list(example_by_pattern.values())[:2]))
        raise ValueError(
            f"{argument_name} holds text such as {examples}, whose alphabetical order may not be its order "
            "in time. Convert it to dates or numbers"
        )
