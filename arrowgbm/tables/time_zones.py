"""Time zones as tables of UTC offsets, so that scores do not depend on the installed time zone database."""

import datetime as dt
from bisect import bisect_left
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
lazy from zoneinfo import ZoneInfo

import numpy as np

_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
_PROBE_SECONDS = range(-2_208_988_800, 4_102_444_800, 7 * 86_400)  # weekly, from 1900 to 2100


@dataclass(frozen=True, eq=False)
class TimeZone:
    """`offsets[i]` applies from `transitions[i - 1]` until `transitions[i]`. Both are int64 seconds."""

    name: str
    transitions: np.ndarray
    offsets: np.ndarray

    def is_valid(self) -> bool:
        return (
            self.transitions.dtype == self.offsets.dtype == np.int64
            and self.transitions.ndim == 1
            and self.offsets.shape == (len(self.transitions) + 1,)
            and bool(((self.offsets > -86_400) & (self.offsets < 86_400)).all())
        )


@cache
def load_time_zone(name: str) -> TimeZone | None:
    """Return the zone with an IANA name or a fixed offset such as "+05:30", or None if it equals UTC.

    A name that the database lacks is read as UTC, which only shifts the calendar features.
    """
    try:
        zone = dt.datetime.strptime(name, "%z").tzinfo if name[0] in "+-" else ZoneInfo(name)
    except KeyError, ValueError:
        return None

    def get_offset(seconds: int) -> int:
        offset = (_EPOCH + dt.timedelta(seconds=seconds)).astimezone(zone).utcoffset()
        return int(offset.total_seconds()) if offset else 0

    probes = {seconds: get_offset(seconds) for seconds in _PROBE_SECONDS}
    transitions = [
        start
        + bisect_left(range(start, stop), True, key=lambda seconds: get_offset(seconds) != probes[start])
        for start, stop in pairwise(probes)
        if probes[start] != probes[stop]
    ]
    offsets = [*map(get_offset, [_PROBE_SECONDS.start, *transitions])]
    return (
        TimeZone(name, np.array(transitions, np.int64), np.array(offsets, np.int64)) if any(offsets) else None
    )
