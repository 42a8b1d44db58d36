"""What an applier calls for events that Streamer did not write, or that carry a Connect schema."""

from base64 import b64encode
from collections.abc import Callable, Mapping
from hashlib import md5
from uuid import UUID

from streamer.core.errors import DataError
from streamer.core.inbound import described, guided
from streamer.core.inbound.readers import MISFITS, Reader, UnclearError
from streamer.core.inbound.values import json_text
from streamer.core.rows import Value
from streamer.core.schema import Column

Row = dict[str, Value]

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
    json_text(_HSTORE_MARK),
)


def columns_of(schema: bytes) -> tuple[Column, ...]:
    """The columns, in PostgreSQL's spelling, of an envelope's, a bare row's or a key's Connect schema."""
    return tuple(field.column for field in described.fields_of(schema))


def converter(
    schema: bytes | None, columns: Mapping[str, Column], decimals: str | None, timestamps: str | None
) -> Callable[[Row], Row]:
    """Turns a row into our forms, less the fields marked as unchanged. `columns` maps fields to the target's.

    Rows must be decoded with fractions as Decimal. A value that is unfit or in doubt raises DataError.
    """
    found: dict[str, Reader | None]
    if schema is None:
        found = {name: guided.reader(column, decimals, timestamps) for name, column in columns.items()}
    else:
        fields = described.fields_of(schema)
        found = {field.column.name: field.reader(columns.get(field.column.name)) for field in fields}
    readers = [(name, read) for name, read in found.items() if read]

    def convert(sent: Row) -> Row:
        row = {name: value for name, value in sent.items() if type(value) is int or value not in _UNCHANGED}
        for name, read in readers:
            if (value := row.get(name)) is not None:
                try:
                    row[name] = read(value)
                except UnclearError as error:
                    raise DataError(f"Field {name!r} {error}") from None
                except MISFITS:
                    raise DataError(f"Field {name!r} holds a value that does not fit its type.") from None
        return row

    return convert
