"""Proposes the features that do not depend on the target, and drops those that the data cannot support."""

from collections.abc import Collection, Iterable, Sequence

from arrowgbm.features.feature import Feature
from arrowgbm.features.numeric import NumericTransform
from arrowgbm.features.numeric_text import NumericTextTransform
from arrowgbm.features.temporal import CALENDAR_FIELDS, CalendarTransform, DateDifferenceTransform
from arrowgbm.features.transform import FeatureTransform
from arrowgbm.tables.schema import Schema

_MAX_SUBTRAHENDS = 7  # keeps the number of differences linear in the number of date columns
_DAY = 86_400
_PERIOD_SECONDS = {
    "hour": _DAY,
    "minute_of_day": _DAY,
    "weekday": 7 * _DAY,
    "day_of_month": 31 * _DAY,
    "month": 365 * _DAY,
    "day_of_year": 365 * _DAY,
}


def propose_transforms(
    schema: Schema, inputs: Iterable[int], derived_inputs: Collection[int]
) -> list[FeatureTransform]:
    """Return the numeric ones of the ascending `inputs`, each followed by its derived features.

    The transforms compare by value.
    """
    transforms: list[FeatureTransform] = []
    instants: list[int] = []
    for index in inputs:
        if (kind := schema.kinds[index]) != "category":
            transforms.append(NumericTransform(index))
        elif schema.get_column(index).text_format and index in derived_inputs:
            transforms.append(NumericTextTransform(index))
        if kind == "instant" and index in derived_inputs:
            time_zone = schema.get_column(index).time_zone
            transforms += [CalendarTransform(index, field, time_zone) for field in CALENDAR_FIELDS]
            transforms += [DateDifferenceTransform(index, other) for other in instants[-_MAX_SUBTRAHENDS:]]
            instants.append(index)
    return transforms


def select_features(features: Sequence[Feature]) -> tuple[Feature, ...]:
    """Return `features` without those derived ones that are constant or redundant."""
    edges = {feature.transform: feature.edges for feature in features if feature.edges is not None}

    def is_informative(transform: FeatureTransform) -> bool:
        if not isinstance(transform, CalendarTransform):
            return not isinstance(transform, DateDifferenceTransform) or len(edges[transform]) > 0
        source, time_zone = transform.source, transform.time_zone
        counts = {field: len(edges[CalendarTransform(source, field, time_zone)]) for field in CALENDAR_FIELDS}
        instants = edges[NumericTransform(source)]
        if not counts[transform.field] or not len(instants):
            return False
        # Within one period a field only restates the instant, and it would wrap around in a forecast.
        if instants[-1] - instants[0] < _PERIOD_SECONDS[transform.field]:
            return False
        is_monthly = counts["day_of_month"] == 0 or counts["day_of_year"] <= counts["month"]
        match transform.field:
            case "minute_of_day":
                return counts["minute_of_day"] > counts["hour"]
            case "weekday" | "day_of_month" | "day_of_year":
                return not is_monthly
        return True

    return tuple(feature for feature in features if is_informative(feature.transform))
