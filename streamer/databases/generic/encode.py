"""A driver's values in their JSON forms."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import msgspec

from streamer.core.rows import Cells, Rows, Value
from streamer.core.schema import Column, Kind
from streamer.databases.sql.numbers import shortest_single

_AS_THEY_ARE = {Kind.INTEGER: int, Kind.TEXT: str, Kind.BOOLEAN: bool, Kind.BYTES: bytes}


def decode(found: Sequence[Sequence[Any]], columns: Sequence[Column]) -> Rows:
    if not found:
        return Rows.of([column.name for column in columns], [])
    cells = {
        one.name: _cells(one, values) for one, values in zip(columns, zip(*found, strict=True), strict=True)
    }
    return Rows(cells, len(found), sum(sum(map(len, one.items)) for one in cells.values()))


def _cells(column: Column, values: Sequence[Any]) -> Cells:
    if set(map(type, values)) <= {type(None), _AS_THEY_ARE.get(column.kind)}:
        return Cells.of(values)
    return Cells.of([None if value is None else _json_form(column, value) for value in values])


def _json_form(column: Column, value: Any) -> Value:
    if column.kind in (Kind.INTEGER, Kind.DECIMAL) or isinstance(value, Decimal):
        return _exact(column, Decimal(str(value)))
    if isinstance(value, float):
        if not math.isfinite(value):
            return str(Decimal(value))
        return shortest_single(value) if column.size == 32 else value
    if column.kind is Kind.BOOLEAN:
        return bool(value)
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC).replace(tzinfo=None).isoformat() + "Z"
    if isinstance(value, dict | list):
        return msgspec.json.encode(value, enc_hook=str).decode()
    if hasattr(value, "isoformat"):
        return value.isoformat()
    return value if isinstance(value, int | str | bytes | bytearray | memoryview) else str(value)


def _exact(column: Column, number: Decimal) -> Value:
    """Some drivers drop a decimal's trailing zeros. Digits are only ever added here."""
    if not number.is_finite():
        return str(number)
    if column.kind is Kind.INTEGER and number == int(number):
        return int(number)
    return f"{number:.{max(column.scale or 0, -int(number.as_tuple().exponent), 0)}f}"
