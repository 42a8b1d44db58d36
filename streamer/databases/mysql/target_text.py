"""Rows as SQL literals. MySQL reads JSON's scalars as they are, so a JSON encoder spells a whole page.

What MySQL would change without a warning is refused here.
"""

import re
from collections.abc import Callable, Sequence
from datetime import UTC
from decimal import Decimal
from typing import Any

import msgspec

from streamer.core.apply.table import Values
from streamer.core.clock import parse_time
from streamer.core.errors import ConfigError, DataError
from streamer.core.schema import TIME_KINDS, Column, Kind
from streamer.databases.mysql.catalog import base_type, labels
from streamer.databases.sql.numbers import number_literal

_ENCODER = msgspec.json.Encoder()
_TIMES = TIME_KINDS | {Kind.TIME}
_NULL = type(None)
_UNKNOWN_ESCAPE = re.compile(rb"\\[uf]")
_ESCAPE = re.compile(rb"\\(?:u00(..)|(f)|.)")
_ZONE = re.compile(r"(?<=:\d\d)(\.\d+)? ?(Z|[+-]\d\d(?::?\d\d)?)$")
_DIGITS = re.compile(r"\w+\((\d+)(?:,(\d+))?\)")


def lines(rows: Sequence[Values]) -> list[bytes]:
    """Each row's literals, between commas. The rows are `spelled`."""
    return _escaped(_ENCODER.encode_lines(rows))[1:-2].split(b"]\n[")


def literals(row: Values) -> list[bytes]:
    return _escaped(_ENCODER.encode_lines(row)).split(b"\n")[:-1]


def _escaped(text: bytes) -> bytes:
    """MySQL lacks two of JSON's escapes, and takes those characters bare."""
    return _ESCAPE.sub(_bare, text) if _UNKNOWN_ESCAPE.search(text) else text


def _bare(escape: re.Match[bytes]) -> bytes:
    return bytes([int(escape[1], 16)]) if escape[1] else b"\f" if escape[2] else escape[0]


def spelled(rows: Sequence[Values], columns: Sequence[Column], key: Sequence[str]) -> Sequence[Values]:
    """The rows with values whose JSON is the right literal."""
    given = list(zip(*rows, strict=True))
    mended = [_column(values, one, one.name in key) for values, one in zip(given, columns, strict=True)]
    is_same = all(new is old for new, old in zip(mended, given, strict=True))
    return rows if is_same else list(zip(*mended, strict=True))


def _column(values: Sequence[Any], column: Column, is_key: bool) -> Sequence[Any]:
    if column.kind in _TIMES and isinstance(values[0], str) and values[0].endswith("Z"):
        values = [value.removesuffix("Z") if isinstance(value, str) else value for value in values]
    if _are_ready(values, column, is_key):
        return values
    spell, mended = _speller(column), []
    for index, value in enumerate(values):
        try:
            mended.append(None if value is None else spell(value))
        except (ValueError, OverflowError, ConfigError):
            shown = "those bytes" if isinstance(value, bytes) else str(value)[:100]
            error = DataError(
                f"Column {column.name!r}, {column.native[:100]}, cannot hold {shown} exactly.", "22003"
            )
            error.suspect = index
            raise error from None
    return mended


def _are_ready(values: Sequence[Any], column: Column, is_key: bool) -> bool:
    types, kind = set(map(type, values)) - {_NULL}, column.kind
    if kind in (Kind.INTEGER, Kind.BOOLEAN):
        return (
            types <= ({bool} if kind is Kind.BOOLEAN else {int, bool}) and base_type(column.native) != "year"
        )
    if kind is Kind.FLOAT:
        return types <= {float} and column.native == "double"
    if not types <= {str} or base_type(column.native) in ("enum", "set"):
        return False
    if kind in _TIMES:
        present = list(filter(None, values))
        joined = "".join(present)
        hyphens = 0 if kind is Kind.TIME else 2 * len(present)
        return "Z" not in joined and "+" not in joined and joined.count("-") == hyphens
    return not (is_key and kind is Kind.DECIMAL)  # a string would be compared as a double


def _speller(column: Column) -> Callable[[Any], Any]:
    base, declared = base_type(column.native), _DIGITS.match(column.native)
    if base in ("enum", "set"):
        known = set(labels(column.native))
        return lambda value: _label(_text(value), known, base == "set")
    if column.kind is Kind.BYTES:
        return lambda value: _bytes(value, int(declared[1]) if declared and base == "binary" else None)
    if column.kind in (Kind.INTEGER, Kind.BOOLEAN, Kind.DECIMAL, Kind.FLOAT):
        return lambda value: _number(value, column, int(declared[2]) if declared and declared[2] else None)
    if column.kind in _TIMES:
        return lambda value: _zoneless(_text(value))
    return _text


def _text(value: Any) -> str:
    return value if isinstance(value, str) else str(value).lower()


def _label(text: str, known: set[str], is_set: bool) -> str:
    """MySQL would take a number as a label's place. Its catalog shows an emoji as a question mark."""
    parts = filter(None, text.split(",")) if is_set else [text]
    if any(part not in known and re.sub("[^\0-\uffff]", "?", part) not in known for part in parts):
        raise ValueError
    return text


def _bytes(value: Any, length: int | None) -> msgspec.Raw:
    if not isinstance(value, bytes) or length not in (None, len(value)):  # BINARY pads with zeros
        raise ValueError
    return msgspec.Raw(f"x'{value.hex()}'")


def _number(value: Any, column: Column, scale: int | None) -> Any:
    if isinstance(value, str) and len(value) > 400:
        raise ValueError
    literal = number_literal(column, value)
    number = Decimal(str(int(value) if isinstance(value, bool) else value))
    if column.kind in (Kind.INTEGER, Kind.BOOLEAN):
        if number != int(number) or (base_type(column.native) == "year" and 0 < number < 100):
            raise ValueError
        return int(number)
    if scale is not None and number.scaleb(scale) != number.scaleb(scale).to_integral_value():
        raise ValueError
    return msgspec.Raw(literal)


def _zoneless(text: str) -> str:
    """In UTC, which is the session's zone."""
    if text.endswith("Z"):
        return text[:-1]
    if not (zone := _ZONE.search(text)):
        return text
    if not zone[2].strip("+-0:"):
        return text[: zone.start(2)].rstrip()
    if (moment := parse_time(text)) is None:
        raise ValueError
    return moment.astimezone(UTC).replace(tzinfo=None).isoformat()
