"""Values in PostgreSQL's text forms.

A JSON array is nearly an array literal, and nearly a CSV line with backslash escapes, so msgspec encodes a
whole page and only the escapes that PostgreSQL reads differently are mended.
"""

import re
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate
from operator import itemgetter
from typing import Any

import msgspec

from streamer.core.apply.table import Values
from streamer.core.schema import Column, Kind

CSV_OPTIONS = {"format": "csv", "null": "null", "escape": "\\"}

_JSON = msgspec.json.Encoder()
_ESCAPES = {b"\\n": b"\n", b"\\t": b"\t", b"\\r": b"\r", b"\\b": b"\b", b"\\f": b"\f"}
_CONTROL = re.compile(rb"\\(?:[ntrbf]|u00([01][0-9a-f]))")
_INSIDE = itemgetter(slice(1, -1))
_NOT_PLAIN = frozenset({list, bytes})
_BACKSLASH = b"\xff"  # UTF-8 never has this byte


def spelled(rows: Sequence[Values], columns: Sequence[Column]) -> Sequence[Values]:
    """The rows, with bytes and arrays as text."""
    if not any(map(_needs_spelling, columns)):
        return rows
    cells = zip(zip(*rows, strict=True), columns, strict=True)
    texts = (map(_spelling, values) if _needs_spelling(column) else values for values, column in cells)
    return list(zip(*texts, strict=True))


def _needs_spelling(column: Column) -> bool:
    return column.array or column.kind is Kind.BYTES


def _spelling(value: Any) -> Any:
    if isinstance(value, bytes):
        return "\\x" + value.hex()
    if not isinstance(value, list):
        return value
    is_plain = _NOT_PLAIN.isdisjoint(map(type, value))
    return array_literal(value).decode() if is_plain else _nested_literal(value)


def _nested_literal(value: Any) -> str:
    if isinstance(value, list):
        return "{" + ",".join(map(_nested_literal, value)) + "}"
    if value is None:
        return "NULL"
    text = str(value).lower() if isinstance(value, bool) else str(_spelling(value))
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def array_literal(values: Sequence[Any]) -> bytes:
    return b"{%b}" % _unescaped(_JSON.encode(values)[1:-1])


def csv_lines(rows: Sequence[Values]) -> bytes:
    return _unescaped(b"\n".join(map(_INSIDE, _JSON.encode_lines(rows).split(b"\n")[:-1])))


def row_at_line(rows: Sequence[Values], line: int) -> int:
    """COPY counts the line breaks inside values too."""
    encoded = _JSON.encode_lines(rows[:line]).replace(b"\\\\", _BACKSLASH).splitlines()
    last_lines = list(accumulate(1 + row.count(b"\\n") for row in encoded))
    return min(bisect_left(last_lines, line), len(rows) - 1)


def _unescaped(json: bytes) -> bytes:
    r"""With only `\"` and `\\` left as escapes."""
    if b"\\" not in json:
        return json
    json = json.replace(b"\\\\", _BACKSLASH)
    start = 0
    while found := _CONTROL.search(json, start):  # one pass for each kind of escape, however many there are
        json = json.replace(found[0], _ESCAPES.get(found[0]) or bytes.fromhex(found[1].decode()))
        start = found.start()
    return json.replace(_BACKSLASH, b"\\\\")
