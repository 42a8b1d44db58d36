"""A run counts only if its output holds every row once, and the right values in a sample of them."""

import json
import re
from base64 import b64decode
from datetime import UTC, datetime, timedelta
from decimal import Decimal, InvalidOperation
from uuid import UUID

SAMPLE_SIZE = 1000
_ID = re.compile(rb'"id": ?"?(\d+)')
_EPOCH = datetime(1970, 1, 1)


class RunError(Exception):
    """A run did not finish, or its output is wrong."""


def expect(what, found, wanted):
    if found != wanted:
        raise RunError(f"{what}: expected {wanted!r}, found {found!r}")


def id_in(event):
    return int(_ID.search(event)[1])


def with_id(event, number):
    return _ID.sub(b'"id":%d' % number, event)


def spread(rows, count):
    """About `count` ids from the first to the last. The step shares no factor with the generators' cycles."""
    step = max(rows // count // 10 * 10 + 1, 1)
    return sorted({*range(1, rows + 1, step), rows})


async def check_events(batches, rows, expected, coarse_times=False):
    """`batches` yields lists of event values. `expected` holds the sampled rows by id."""
    seen = bytearray(rows + 1)
    events = 0
    async for batch in batches:
        events += len(batch)
        for event in batch:
            number = id_in(event)
            seen[number] = 1
            if number in expected:
                check_row(_row_in(event), expected[number], coarse_times)
    expect("Rows in the log", sum(seen), rows)
    expect("Events in the log", events, rows)


def check_row(found, expected, coarse_times=False):
    """`coarse_times` allows for Kafka Connect's timestamp type, which ends at milliseconds."""
    for name, value in expected.items():
        if name not in found or not _same(found[name], value, coarse_times):
            raise RunError(
                f"Row {expected['id']}, {name}: expected {value!r:.80}, found {found.get(name)!r:.80}"
            )


def _row_in(event):
    row = json.loads(event)
    row = row.get("payload", row)
    return row.get("after", row)


def _same(found, expected, coarse_times):
    """Each tool may encode a value in its own way."""
    if found is None or expected is None:
        return found is expected
    match expected:
        case datetime():
            lost = timedelta(microseconds=expected.microsecond % 1000 if coarse_times else 0)
            return _moment(found) in (_moment(expected), _moment(expected) - lost)
        case Decimal():
            return _decimal(found, expected.as_tuple().exponent) == expected
        case bool():
            return str(found).lower() in (("true", "1") if expected else ("false", "0"))
        case int() | float():
            return float(found) == expected
        case UUID():
            return str(found) == str(expected)
        case str() if isinstance(found, dict):
            return found == json.loads(expected)
    return found == expected


def _moment(value):
    if isinstance(value, int):
        return _EPOCH + timedelta(microseconds=value if value > 10**14 else value * 1000)
    moment = datetime.fromisoformat(value) if isinstance(value, str) else value
    return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment


def _decimal(value, exponent):
    """Digits, or Kafka Connect's unscaled integer in base64, which never holds a point."""
    if isinstance(value, str) and "." not in value and len(value) % 4 == 0:
        return Decimal(int.from_bytes(b64decode(value), signed=True)).scaleb(exponent)
    try:
        return Decimal(str(value))
    except InvalidOperation:
        return None
