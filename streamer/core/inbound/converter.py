"""Rewrites the fields of a row that need it, and passes the others on byte for byte."""

import re
from base64 import b64encode
from collections.abc import Callable, Collection
from decimal import Decimal
from functools import lru_cache
from hashlib import md5
from uuid import UUID

import msgspec

from streamer.core.errors import DataError
from streamer.core.rows import Value

# Takes a value that is not null. Raises UnclearError, or one of MISFITS for a value of the wrong shape.
Reader = Callable[[Value], Value]
MISFITS = (ValueError, TypeError, KeyError, AttributeError, ArithmeticError, RecursionError)

decode_exactly = msgspec.json.Decoder(float_hook=Decimal).decode
encode_exactly = msgspec.json.Encoder(decimal_format="number").encode
_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode

# What Debezium sends in place of a large value that an update left alone, in each type's form.
_MARK = b"__debezium_unavailable_value"
_MARK_UUID = str(UUID(bytes=md5(_MARK, usedforsecurity=False).digest(), version=3))
_MARK_TEXTS = (_MARK.decode(), b64encode(_MARK).decode())
_HSTORE_MARK = {_MARK.decode(): _MARK.decode()}
_UNCHANGED = (
    *_MARK_TEXTS,
    *([text] for text in (*_MARK_TEXTS, _MARK_UUID)),
    list(_MARK),
    _HSTORE_MARK,
    msgspec.json.encode(_HSTORE_MARK).decode(),
)
_may_hold_mark = re.compile("|".join((*_MARK_TEXTS, _MARK_UUID, r"\[\s*95,\s*95,")).encode()).search


class UnclearError(Exception):
    """A value has several readings. The message says what would settle it."""


class Converter:
    def __init__(self, reader_of: Callable[[str], Reader | None]) -> None:
        self._reader_of = lru_cache(4096)(reader_of)

    def convert(self, row: bytes | msgspec.Raw, only: Collection[str] | None = None) -> bytes:
        """`row` in our forms, without the fields that are marked as unchanged or are not among `only`."""
        fields: dict[str, Value] = fields_of(row)
        if only is not None:
            fields = {name: value for name, value in fields.items() if name in only}
        name = ""
        try:
            if _may_hold_mark(memoryview(row)):
                fields = {name: raw for name, raw in fields.items() if decode_exactly(raw) not in _UNCHANGED}
            for name, raw in fields.items():
                if (read := self._reader_of(name)) and (value := decode_exactly(raw)) is not None:
                    fields[name] = read(value)
        except UnclearError as error:
            raise DataError(f"Field {name!r} {error}") from None
        except MISFITS:
            raise DataError(f"Field {name!r} holds a value that does not fit its type.") from None
        return encode_exactly(fields)


def fields_of(row: bytes | msgspec.Raw) -> dict[str, msgspec.Raw]:
    try:
        return _decode_fields(row)
    except MISFITS as error:
        raise DataError(f"A row is not a JSON object ({error}).") from None


def each(read: Reader | None) -> Reader | None:
    """The reader of an array, of any depth, whose elements `read` takes."""
    if read is None:
        return None

    def read_array(value: Value) -> Value:
        if isinstance(value, list):
            return list(map(read_array, value))
        return None if value is None else read(value)

    return read_array
