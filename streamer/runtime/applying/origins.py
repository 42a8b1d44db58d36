"""What events say about the table that they came from."""

import re
from contextlib import aclosing
from dataclasses import dataclass

from streamer.core.apply.decode import Page, Source, Stretch, key_of
from streamer.core.apply.progress import stream_name
from streamer.core.apply.shape import INFERRED, Provenance
from streamer.core.inbound.debezium import columns_of
from streamer.core.schema import TableSchema
from streamer.ports.log import Log, Shelf

_SCHEMA_ID = re.compile(r"([\w.-]{1,200}):([0-9a-f]{16})", re.ASCII)
_OURS = "streamer"


@dataclass(frozen=True)
class Origin:
    topic: str
    schema: TableSchema  # with no columns where the events carry none
    is_named: bool  # False where only the topic hints at a table
    is_polled: bool
    needs_converting: bool

    @property
    def stream(self) -> str:
        return stream_name(self.topic, self.schema.namespace, self.schema.table if self.is_named else None)

    @property
    def provenance(self) -> Provenance:
        return Provenance(self.topic, self.is_polled, self.schema)


async def origin_of(log: Log, topic: str, source: Source, connect_schema: bytes | None) -> Origin:
    """A Connect schema that cannot be read raises DataError."""
    is_ours = source.connector == _OURS
    needs_converting = connect_schema is not None or not is_ours
    stored = await _stored_schema(log, source.schema_id)
    if stored and source.table in (None, stored.table):
        return Origin(topic, stored, True, is_ours, needs_converting)
    columns = columns_of(connect_schema) if connect_schema else ()
    table = source.table or topic.rpartition(".")[2]
    engine = "postgresql" if columns else INFERRED
    schema = TableSchema(engine, source.db or "", source.schema, table, columns, ())
    return Origin(topic, schema, bool(source.table), is_ours, needs_converting)


async def _stored_schema(log: Log, schema_id: str | None) -> TableSchema | None:
    named = _SCHEMA_ID.fullmatch(schema_id or "")
    if named is None:
        return None
    async with aclosing(log.entries(Shelf.SCHEMAS, named[2], named[1])) as entries:
        async for _, value in entries:
            return TableSchema.from_bytes(value, f"The schema {schema_id}")
    return None


def key_sent(origin: Origin, page: Page, stretch: Stretch) -> tuple[str, ...]:
    """The key's fields, from the schema or from the first record that has a key."""
    keys = (key_of(page.keys[place])[0] for place in stretch.places)
    return origin.schema.key or tuple(next(filter(None, keys), ()))
