"""How pages of records are stored and read. A topic has one partition, and its offsets no gaps."""

import sqlite3
import time
from collections.abc import Iterator
from typing import NamedTuple

import cramjam
import msgspec

from streamer.core.records import Extent, Fetched, Headers, Partition, Records

_PAGE_BYTES = 1 << 20

_decoder = msgspec.msgpack.Decoder(tuple[list[bytes | None], list[bytes | None], list[Headers] | None])


class Page(NamedTuple):
    topic: str
    length: int
    size: int
    packed: bytes


def pack(records: Records) -> Iterator[Page]:
    """A reader unpacks whole pages, so a large append is stored as several."""
    size = sum(map(len, filter(None, records.values)))
    step = max(len(records.values) * _PAGE_BYTES // (size or 1), 1)
    for start in range(0, len(records.values), step):
        part = slice(start, start + step)
        values = records.values[part]
        headers = records.headers[part] if records.headers else ()
        plain = msgspec.msgpack.encode((records.keys[part], values, headers if any(headers) else None))
        # Snappy's framed form carries checksums, which SQLite itself lacks.
        yield Page(records.topic, len(values), len(plain), bytes(cramjam.snappy.compress(plain)))


def store(db: sqlite3.Connection, page: Page) -> None:
    db.execute("UPDATE topics SET end_offset = end_offset + ? WHERE name = ?", (page.length, page.topic))
    db.execute(
        "INSERT INTO pages (topic, end_offset, appended_at, size, records) VALUES (?, ?, ?, ?, ?)",
        (page.topic, extent(db, Partition(page.topic, 0)).end, time.time(), page.size, page.packed),
    )


def extent(db: sqlite3.Connection, partition: Partition) -> Extent:
    row = db.execute(
        "SELECT first_offset, end_offset FROM topics WHERE name = ?", (partition.topic,)
    ).fetchone()
    return Extent(*row) if row and partition.number == 0 else Extent(0, 0)


def load(db: sqlite3.Connection, partition: Partition, offset: int, room: int) -> tuple[Fetched, int]:
    """Whole pages from `offset`, which the topic must hold, until they fill `room` bytes; and their size."""
    keys: list[bytes | None] = []
    values: list[bytes | None] = []
    headers: list[Headers] = []
    used = 0
    pages = db.execute(
        "SELECT end_offset, appended_at, size, records FROM pages"
        " WHERE topic = ? AND end_offset > ? ORDER BY end_offset",
        (partition.topic, offset),
    )
    while used < room and (row := pages.fetchone()):
        end, appended_at, size, packed = row
        page_keys, page_values, page_headers = _decoder.decode(cramjam.snappy.decompress(packed))
        wanted = end - offset - len(values)
        keys += page_keys[-wanted:]
        values += page_values[-wanted:]
        headers += page_headers[-wanted:] if page_headers else [[]] * wanted
        used += size
    pages.close()
    fetched = Fetched(
        partition, range(offset, end), keys, values, headers if any(headers) else None, end, appended_at
    )
    return fetched, used
