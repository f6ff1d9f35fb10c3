"""Calendar fields of a date or timestamp input, and the difference of two such inputs."""

from dataclasses import dataclass
from typing import Literal, get_args

from arrowgbm._kernels.columnar.temporal_reader import CalendarReader, DifferenceReader
from arrowgbm.features.expression import Expression, ExpressionBuilder
from arrowgbm.features.transform import FeatureTransform
from arrowgbm.runtime.validation import require
from arrowgbm.tables.schema import Schema
from arrowgbm.tables.time_zones import TimeZone

# Weekdays count from Monday as 1. The day of the year is that of a leap year: 1 March is always 61.
CalendarField = Literal["hour", "minute_of_day", "weekday", "day_of_month", "month", "day_of_year"]
CALENDAR_FIELDS: tuple[CalendarField, ...] = get_args(CalendarField)


@dataclass(frozen=True)
class CalendarTransform(FeatureTransform):
    kind = "calendar"

    field: CalendarField
    time_zone: TimeZone | None = None  # that of the source column

    def create_reader(self) -> CalendarReader:
        return CalendarReader(self.source, CALENDAR_FIELDS.index(self.field), self.time_zone)

    def create_expression(self, builder: ExpressionBuilder) -> Expression:
        """Follows `compute_field` in temporal_reader.pyx, whose years start on 1 March."""
        seconds = builder.read_number(self.source) // 1
        if zone := self.time_zone:
            seconds += builder.evaluate_steps(seconds, zone.transitions, zone.offsets)
        day_of_era = (seconds // 86_400 + 719_468) % 146_097
        year = (day_of_era - day_of_era // 1460 + day_of_era // 36_524 - day_of_era // 146_096) // 365
        day = day_of_era - (year * 365 + year // 4 - year // 100)
        month = (day * 5 + 2) // 153
        return {
            "hour": seconds % 86_400 // 3600,
            "minute_of_day": seconds % 86_400 // 60,
            "weekday": (day_of_era + 2) % 7 + 1,
            "day_of_month": day - (month * 153 + 2) // 5 + 1,
            "month": month + builder.where(month < 10, 3, -9),
            "day_of_year": day + builder.where(month < 10, 61, -305),
        }[self.field]

    def validate(self, schema: Schema) -> None:
        super().validate(schema)
        _validate_instants(self, schema)
        require(self.time_zone is None or self.time_zone.is_valid(), "the time zone is malformed")


@dataclass(frozen=True)
class DateDifferenceTransform(FeatureTransform):
    """The seconds from `subtrahend` to `source`."""

    kind = "date_difference"

    subtrahend: int

    @property
    def sources(self) -> tuple[int, ...]:
        return self.source, self.subtrahend

    def create_reader(self) -> DifferenceReader:
        return DifferenceReader(self.source, self.subtrahend)

    def create_expression(self, builder: ExpressionBuilder) -> Expression:
        return builder.read_number(self.source) - builder.read_number(self.subtrahend)

    def validate(self, schema: Schema) -> None:
        super().validate(schema)
        _validate_instants(self, schema)


def _validate_instants(transform: FeatureTransform, schema: Schema) -> None:
    for source in transform.sources:
        is_instant = schema.kinds[source] == "instant"
        require(is_instant, f"kind={transform.kind!r} reads {schema.names[source]!r}, which is not a date")
