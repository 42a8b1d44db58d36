"""Counts since 1970 or since midnight, and Java's ISO spellings, as our dates and times."""

import re
from datetime import date
from functools import lru_cache

from streamer.core.rows import Value

PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}
DAY_SECONDS = 86_400
EPOCH_ORDINAL = date(1970, 1, 1).toordinal()
CYCLE_DAYS = 146_097  # the calendar repeats every 400 years, which reaches years that `date` cannot hold

# Debezium has no infinity. It sends the JDBC driver's two far instants, cut or clamped to fit each encoding.
INFINITE_COUNTS = {
    2**63 - 1: "infinity",
    -(2**63): "-infinity",
    9223372036825200000: "infinity",
    -9223372036832400000: "-infinity",
}
_INFINITE_DAYS = {2146033979: "infinity", -2147472692: "infinity", -2147472691: "-infinity"}
_INFINITE_YEARS = {"+292278994": "infinity", "-292275055": "-infinity"}
_INFINITE_DATES = {"+5877611-06-21": "infinity", "-5877611-06-21": "infinity", "-5877611-06-22": "-infinity"}
_INFINITE_WORDS = {"POSITIVE_INFINITY": "infinity", "NEGATIVE_INFINITY": "-infinity"}
_TWO_DIGITS = [f"{number:02}" for number in range(100)]
_PAST_THE_HOUR = [f":{minute}:{second}" for minute in _TWO_DIGITS[:60] for second in _TWO_DIGITS[:60]]
_SIGNED_YEAR = re.compile(r"([+-]\d{4,9}|0000)(-\d\d-\d\d)(.*)")


def whole(value: Value) -> int:
    if type(value) is not int:
        raise TypeError
    return value


def _dated(year: int, rest: str) -> str:
    return f"{year:04}{rest}" if year > 0 else f"{1 - year:04}{rest} BC"


@lru_cache(16_384)
def _day(days: int) -> tuple[str, str]:
    """The date, and the era that follows any time of day."""
    cycles, ordinal = divmod(days + EPOCH_ORDINAL - 1, CYCLE_DAYS)
    day = date.fromordinal(ordinal + 1)
    text, space, era = _dated(day.year + 400 * cycles, day.isoformat()[4:]).partition(" ")
    return text, space + era


def date_of(days: Value) -> str:
    return _INFINITE_DAYS.get(whole(days)) or "".join(_day(days))


def _clock(count: int, per_second: int) -> str:
    """Of a count that is not negative. It runs for every timestamp, and look-ups beat format specs."""
    seconds, part = divmod(count, per_second)
    hours = seconds // 3600
    clock = f"{_TWO_DIGITS[hours] if hours < 100 else hours}{_PAST_THE_HOUR[seconds % 3600]}"
    # Adding a second gives the fraction its leading zeros.
    return f"{clock}.{str(per_second + part)[1:].rstrip('0')}" if part else clock


def clock_of(count: Value, unit: str) -> str:
    """A time of day or a duration: the hours may pass 23, and there may be a sign."""
    return "-" * (whole(count) < 0) + _clock(abs(count), PER_SECOND[unit])


def timestamp_of(count: Value, unit: str, zone: str = "") -> str:
    if whole(count) in INFINITE_COUNTS:
        return INFINITE_COUNTS[count]
    per_second = PER_SECOND[unit]
    days, rest = divmod(count, DAY_SECONDS * per_second)
    day, era = _day(days)
    return f"{day}T{_clock(rest, per_second)}{zone}{era}"


def zoned(text: Value) -> str:
    """Java signs the years outside 1 to 9999, and has a year zero."""
    if not (match := _SIGNED_YEAR.fullmatch(text)):
        return str(text)
    year, day, rest = match.groups()
    return _INFINITE_YEARS.get(year) or _INFINITE_DATES.get(year + day) or _dated(int(year), day + rest)


def zoneless(text: Value) -> str:
    """Debezium's `isostring` mode puts a Z even on values that have no zone."""
    return zoned(text.removesuffix("Z"))


def structured(parts: Value) -> str:
    """A date, a time or both, from the calendar fields of Debezium's `structured` mode."""
    if special := parts.get("specialValue"):
        return _INFINITE_WORDS[special]
    clock = _structured_clock(parts, "hour", "minute", "second") if "hour" in parts else ""
    if (offset := parts.get("offsetSeconds")) is not None:
        clock += ("+" * (offset > 0) + clock_of(offset * 1000, "ms").removesuffix(":00")) if offset else "Z"
    if "year" not in parts:
        return clock
    return _dated(whole(parts["year"]), f"-{parts['month']:02d}-{parts['day']:02d}{clock and 'T'}{clock}")


def structured_duration(parts: Value) -> str:
    years, months, days = (whole(parts.get(name) or 0) for name in ("years", "months", "days"))
    return (
        f"{years} years {months} mons {days} days {_structured_clock(parts, 'hours', 'minutes', 'seconds')}"
    )


def _structured_clock(parts: Value, *names: str) -> str:
    hours, minutes, seconds, nanos = (whole(parts.get(name) or 0) for name in (*names, "nanos"))
    return clock_of(((hours * 60 + minutes) * 60 + seconds) * 10**9 + nanos, "ns")
