"""Durations, and schedules given as a duration or a cron line."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

_MILLISECONDS = {
    "w": 604_800_000,
    "d": 86_400_000,
    "h": 3_600_000,
    "m": 60_000,
    "min": 60_000,
    "s": 1000,
    "ms": 1,
}
_NUMBER = r"\d{1,12}(?:\.\d{1,9})?"
_PART = rf"({_NUMBER}) ?(ms|min|[wdhms]) ?"
_LONGEST = 100 * 365 * 86_400
_CRON_WORDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


def parse_duration(text: str) -> float:
    """Seconds from text such as `200ms` or `1h30m`. A bare number is seconds."""
    spelled = text + "s" if re.fullmatch(_NUMBER, text) else text
    if not re.fullmatch(f"(?:{_PART})+", spelled):
        raise ValueError("must be a duration such as 200ms, 5s, 10m, 1h30m or 7d")
    seconds = sum(float(number) * _MILLISECONDS[unit] for number, unit in re.findall(_PART, spelled)) / 1000
    if seconds > _LONGEST:
        raise ValueError("must be at most 100 years")
    return seconds


@dataclass(frozen=True)
class Interval:
    seconds: float

    def wait(self, now: float) -> float:
        return self.seconds


@dataclass(frozen=True)
class Cron:
    line: str
    zone: tzinfo = UTC

    def wait(self, now: float) -> float:
        """The seconds from `now`, counted since 1970, to the next time that the line names."""
        return next(CronSim(self.line, datetime.fromtimestamp(now, self.zone))).timestamp() - now


Schedule = Interval | Cron


def parse_schedule(text: str) -> Schedule:
    """A duration, or a cron line in UTC unless it starts with `CRON_TZ=Area/City`."""
    if len(text.split()) >= 5 or "@" in text or "*" in text:
        return _parse_cron(text.strip())
    seconds = parse_duration(text)
    if seconds == 0:
        raise ValueError("must be longer than 0")
    return Interval(seconds)


def _parse_cron(line: str) -> Cron:
    zone: tzinfo = UTC
    if prefixed := re.fullmatch(r"CRON_TZ=(\S+)\s+(.*)", line):
        zone, line = _zone(prefixed[1]), prefixed[2]
    cron = Cron(_CRON_WORDS.get(line, line), zone)
    try:
        cron.wait(0)
    except (CronSimError, StopIteration) as error:
        reason = str(error).lower() or "it never comes due"
        raise ValueError(f'must be a cron line such as "0 2 * * *" ({reason})') from None
    return cron


def _zone(name: str) -> tzinfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"names the unknown time zone {name!r}; write one such as Europe/Paris") from None
