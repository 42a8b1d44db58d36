"""What an applier calls for events that Streamer did not write, or that carry a Connect schema."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from hashlib import md5
from uuid import UUID

from streamer.core.errors import DataError
from streamer.core.inbound import described, guided
from streamer.core.inbound.readers import MISFITS, Reader, UnclearError
from streamer.core.inbound.values import json_text
from streamer.core.names import match_name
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


def marks_unchanged(values: Sequence[Value]) -> bool:
    """Whether any of them stands for a value that was not sent."""
    types = set(map(type, values))
    return any(mark in values for mark in _UNCHANGED if type(mark) in types)


def without_unchanged(row: Row) -> Row:
    return {name: value for name, value in row.items() if type(value) is int or value not in _UNCHANGED}


class Converter:
    """Turns values into our forms. They must be decoded with fractions as Decimal."""

    def __init__(
        self,
        schema: bytes | None,
        columns: Mapping[str, Column],
        decimals: str | None,
        timestamps: str | None,
    ) -> None:
        """`columns` are the target's, whose names the fields may spell in another case."""
        self._columns = columns
        self._readers: dict[str | None, Reader | None]
        self._is_described = schema is not None
        if schema is None:
            self._readers = {name: guided.reader(one, decimals, timestamps) for name, one in columns.items()}
        else:
            self._readers = {
                field.column.name: field.reader(columns.get(match_name(field.column.name, columns) or ""))
                for field in described.fields_of(schema)
            }

    def reader(self, field: str) -> Reader | None:
        """None where the field's values are in our form already."""
        return self._readers.get(field if self._is_described else match_name(field, self._columns))

    def column(self, field: str, values: Sequence[Value]) -> tuple[Sequence[Value], dict[int, DataError]]:
        """One field's values, with None for each that is unfit or in doubt, and their errors by index."""
        read = self.reader(field)
        if read is None:
            return values, {}
        converted: list[Value] = []
        errors = {}
        for value in values:
            try:
                converted.append(None if value is None else read(value))
            except (UnclearError, *MISFITS) as error:
                why = (
                    error if isinstance(error, UnclearError) else "holds a value that does not fit its type."
                )
                errors[len(converted)] = DataError(f"Field {field!r} {why}")
                converted.append(None)
        return converted, errors

    def row(self, sent: Row) -> Row:
        """Without the fields marked as unchanged. A value that is unfit or in doubt raises DataError."""
        row = without_unchanged(sent)
        for field, value in row.items():
            [row[field]], errors = self.column(field, [value])
            if errors:
                raise errors[0]
        return row
