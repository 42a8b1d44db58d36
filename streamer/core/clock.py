"""Cursor values as times: the bounds that we pass must be in the column's own terms."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal, InvalidOperation
from typing import Protocol

from streamer.core.errors import ConfigError
from streamer.core.rows import Value
from streamer.core.schema import Column, Kind

DAY = 86_400
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_JULIAN_EPOCH = 2_440_587.5
ISO_TIME = re.compile(
    r"\d{4}-\d\d-\d\d(?:(?P<separator>[T ])\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?P<zone>Z| ?[+-]\d\d(?::?\d\d)?)?)?"
)
# How each type of time spells its values. It also is the first value of %%EIO_LAST_POLL%%.
SAMPLES = {
    Kind.DATE: "1970-01-01",
    Kind.TIMESTAMP: "1970-01-01T00:00:00",
    Kind.TIMESTAMPTZ: "1970-01-01T00:00:00Z",
}
# The type and first value of %%EIO_LAST_POLL%% in a query with no column.
RUN_TIME = Column("last run", Kind.TIMESTAMPTZ, "")
FIRST_RUN = "1970-01-01 00:00:00.000"
_NUMBERS = (Kind.INTEGER, Kind.FLOAT, Kind.DECIMAL)


class Clock(Protocol):
    """Converts between a column's values and seconds since 1970. `utc_offset` places zoneless values."""

    def seconds(self, value: Value, utc_offset: float) -> float | None: ...

    def value(self, moment: datetime, utc_offset: float) -> Value: ...

    def tick(self, value: Value) -> float:
        """For how many seconds a writer may go on stamping this value, judged by how round it is."""


@dataclass(frozen=True)
class _TextClock:
    separator: str | None  # None for dates
    zone: str

    def seconds(self, value: Value, utc_offset: float) -> float | None:
        moment = parse_time(value)
        if moment is None:
            return None
        return moment.timestamp() if moment.tzinfo else moment.replace(tzinfo=UTC).timestamp() - utc_offset

    def value(self, moment: datetime, utc_offset: float) -> Value:
        if moment.tzinfo:
            zone = datetime.fromisoformat("1970-01-01T00:00" + self.zone.strip()).tzinfo
            moment = moment.astimezone(zone or timezone(timedelta(seconds=utc_offset))).replace(tzinfo=None)
        if self.separator is None:
            return moment.date().isoformat()
        # With no trailing zeros, so that as text it sorts at or before every spelling of the same instant.
        return moment.isoformat(self.separator, "microseconds").rstrip("0").rstrip(".") + self.zone

    def tick(self, value: Value) -> float:
        moment = parse_time(value)
        return 1 if moment is None else _roundness(moment.replace(tzinfo=UTC).timestamp())


@dataclass(frozen=True)
class _NumberClock:
    per_second: float
    origin: float = 0.0

    def seconds(self, value: Value, utc_offset: float) -> float | None:
        return (float(value) - self.origin) / self.per_second

    def value(self, moment: datetime, utc_offset: float) -> Value:
        elapsed = moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH
        if self.origin:
            return self.origin + elapsed.total_seconds() * self.per_second
        return elapsed // timedelta(microseconds=1) * int(self.per_second) // 1_000_000

    def tick(self, value: Value) -> float:
        return _roundness((float(value) - self.origin) / self.per_second)


def _roundness(seconds: float) -> float:
    return next((width for width in (DAY, 3600, 60) if seconds % width == 0), 1)


def at(seconds: float) -> datetime:
    return _EPOCH + timedelta(seconds=seconds)


def parse_time(value: Value) -> datetime | None:
    if not isinstance(value, str) or not ISO_TIME.fullmatch(value):
        return None
    try:
        return datetime.fromisoformat(re.sub(r" (?=[+-])", "", value))
    except ValueError:
        return None


def clock_like(sample: Value) -> Clock | None:
    """The clock of a column that holds values like `sample`: ISO text, a Unix time or a Julian day."""
    if parse_time(sample) and (spelling := ISO_TIME.fullmatch(sample)):
        return _TextClock(spelling["separator"], spelling["zone"] or "")
    number = _number(sample)
    if number is None:
        return None
    if isinstance(sample, float) and 2_400_000 < number < 2_500_000:
        return _NumberClock(1 / DAY, _JULIAN_EPOCH)
    units = (1, 10**3, 10**6, 10**9)
    return next((_NumberClock(unit) for unit in units if 10**8 * unit <= number < 10**10 * unit), None)


def _number(value: Value) -> Decimal | None:
    try:
        number = Decimal(str(value))
    except InvalidOperation:
        return None
    return number if number.is_finite() else None


def just_below(column: Column, value: Value) -> Value | None:
    """A value that a user's `>` lets `value` through with. None where we know of none."""
    if (moment := parse_time(value)) and (clock := clock_like(value)) and moment.year > 1:
        return clock.value(moment - timedelta(milliseconds=1), 0)
    if isinstance(value, int | float):
        return value - max(1, abs(value) * 1e-6) if isinstance(value, float) else value - 1
    if column.kind is Kind.DECIMAL and (number := _number(value)) is not None:
        return str(int(number) - 1)
    return value[:-1] if isinstance(value, str) and column.kind in (Kind.TEXT, Kind.ANY) else None


def lowest(column: Column, sample: Value) -> Value:
    """What %%EIO_LAST_POLL%% is before any row was polled."""
    if parse_time(sample) and (clock := clock_like(sample)):
        return clock.value(_EPOCH.replace(tzinfo=None), 0)
    if column.kind is Kind.UUID:
        return "00000000-0000-0000-0000-000000000000"
    is_text = column.kind is Kind.TEXT or (column.kind not in _NUMBERS and isinstance(sample, str))
    return "" if is_text else -(2**63)


def typed_value(text: str, column: Column, sample: Value, clock: Clock | None, utc_offset: float) -> Value:
    """A value that a person typed for `start` or `position set`, as the column would hold it."""
    text = text.strip()
    if clock and (moment := parse_time(text)):
        return clock.value(moment, utc_offset)
    if isinstance(clock, _TextClock):
        raise ConfigError(
            f"{text!r} is not a time, which column {column.name!r} needs.",
            "Write it like 2018-08-01 00:00:00.000 or 2018-08-01T00:00:00.000Z.",
        )
    if not isinstance(sample, int | float) and column.kind not in _NUMBERS:
        return text
    number = _number(text)
    if number is None or abs(number.adjusted()) > 400:
        raise ConfigError(f"{text!r} is not a number, which column {column.name!r} needs.", "Write digits.")
    if column.kind is Kind.DECIMAL and not isinstance(sample, int | float):
        return format(number, "f")
    if column.kind is Kind.INTEGER or number == number.to_integral_value():
        return int(number.to_integral_value("ROUND_CEILING"))
    return float(number)


def run_time(moment: datetime, utc_offset: float) -> str:
    """A time as the database's wall clock shows it, with no zone, as the first value has none."""
    if moment.tzinfo:
        moment = moment.astimezone(timezone(timedelta(seconds=utc_offset))).replace(tzinfo=None)
    return moment.isoformat(" ", "microseconds")
