"""Events on their way to a program or a URL. They go as they are, so nothing is decoded."""

from bisect import bisect_left

import xxhash

from streamer.core.apply.bind import Change
from streamer.core.apply.decode import Page
from streamer.core.apply.table import Strictness, TargetTable
from streamer.core.names import TableName
from streamer.core.schema import SCHEMA_ID_HEADER, TableSchema

_LONGEST_KEY = 200


def table_of_topic(topic: str) -> TargetTable:
    schema = TableSchema("action", "", None, topic, (), ())
    return TargetTable(TableName(None, topic), schema, (), Strictness.FINAL, frozenset())


def event_id(topic: str, partition: int, offset: int, event: bytes) -> str:
    """Receivers store it, so it never changes. A topic that is created anew reuses offsets, but not ids."""
    return xxhash.xxh3_128_hexdigest(b"%b %d %d %b" % (topic.encode(), partition, offset, event))


def deliveries(page: Page, from_offset: int) -> list[Change]:
    """Each with its offset and its event as values."""
    changes = []
    for place in range(bisect_left(page.offsets, from_offset), len(page.offsets)):
        key, event = page.keys[place], page.values[place]
        if event is None:
            # A tombstone only follows its `d` event, but in the flat format it is all there is of a delete.
            if not (key and page.headers and SCHEMA_ID_HEADER in dict(page.headers[place])):
                continue
            event = b'{"op":"d","before":%b,"after":null}' % key
        changes.append(Change(place, "r", _row_key(key), (), (page.offsets[place], event)))
    return changes


def _row_key(key: bytes | None) -> str:
    """Only a JSON object names a row. A raw message's key may be shared by events that each count."""
    if not key or not key.startswith(b"{"):
        return ""
    return (
        key.decode("ascii", "backslashreplace")
        if len(key) <= _LONGEST_KEY
        else xxhash.xxh3_128_hexdigest(key)
    )
