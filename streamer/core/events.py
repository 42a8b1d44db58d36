"""Rows become the keys and values of events, in the format that the user chose."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Literal, Protocol

import msgspec

from streamer.core.records import Headers
from streamer.core.rows import Rows, fill, fixed
from streamer.core.schema import SCHEMA_ID_HEADER, TableSchema

Op = Literal["r", "c", "u", "d"]


@dataclass(frozen=True, slots=True)
class Change:
    """Rows that changed in the same way. `before` holds the old rows, or only their keys."""

    op: Op
    after: Rows | None
    before: Rows | None = None
    places: Sequence[int] | None = None  # of its events, where they are mixed with other changes' events

    @property
    def rows(self) -> Rows:
        """The side that names the rows."""
        rows = self.before if self.after is None else self.after
        assert rows is not None
        return rows


@dataclass(frozen=True, slots=True)
class Events:
    """One event a row. The tombstone that follows a `d` is added later."""

    keys: Sequence[bytes | None]
    values: Sequence[bytes | None]
    headers: Sequence[Headers] | None = None
    topics: Sequence[str | None] | None = None  # where rows choose their own. None is no valid name


@dataclass(frozen=True)
class Origin:
    deployment: str
    poller: str
    schema: TableSchema  # of the events: after `columns`, `exclude` and masks

    @property
    def schema_id(self) -> str:
        return f"{self.deployment}:{self.schema.digest()}"

    def source(self) -> dict[str, str]:
        """The fields of an event's `source` that never change."""
        schema = self.schema
        fields = {"connector": "streamer", "name": self.poller, "db": schema.database}
        namespace = {"schema": schema.namespace} if schema.namespace else {}
        return fields | namespace | {"table": schema.table, "schema_id": self.schema_id}


class Format(Protocol):
    def encode(self, change: Change, sequence: int, now_ms: int) -> Events:
        """`sequence` is the first event's number."""


def keys_of(rows: Rows, key: tuple[str, ...]) -> list[bytes] | list[None]:
    return rows.only(key).objects() if key else [None] * len(rows)


class Envelope:
    """Debezium's envelope without a schema."""

    def __init__(self, origin: Origin) -> None:
        self._key = origin.schema.key
        self._source = fixed(msgspec.json.encode(origin.source()))[:-1] + b',"sequence":%d}'

    def encode(self, change: Change, sequence: int, now_ms: int) -> Events:
        sides = (change.before, change.after)
        before, after = (b"null" if side is None else side.template() for side in sides)
        template = b'{"op":"%b","before":%b,"after":%b,"source":%b,"ts_ms":%d}' % (
            change.op.encode(),
            before,
            after,
            self._source,
            now_ms,
        )
        columns = [items for side in sides if side is not None for items in side.items()]
        numbers = map(sequence.__add__, change.places) if change.places else count(sequence)
        return Events(keys_of(change.rows, self._key), fill(template, *columns, numbers))


class Flat:
    """The bare row, and a tombstone alone for a delete. A header names the schema, as the value cannot."""

    def __init__(self, origin: Origin) -> None:
        self._key = origin.schema.key
        self._headers = [(SCHEMA_ID_HEADER, origin.schema_id.encode())]

    def encode(self, change: Change, sequence: int, now_ms: int) -> Events:
        rows = len(change.rows)
        values: list[bytes] | list[None] = [None] * rows if change.after is None else change.after.objects()
        return Events(keys_of(change.rows, self._key), values, [self._headers] * rows)
