"""How pages of records are stored, read and trimmed. A topic has one partition, and its offsets no gaps."""

import sqlite3
import time
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

import cramjam
import msgspec

from streamer.core.records import Extent, Fetched, Headers, Partition, Records

_PAGE_BYTES = 1 << 20
_TRIMMED_AT_ONCE = 200  # pages, so that a trim never holds the write lock for long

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


def trim(db: sqlite3.Connection, before: float) -> bool:
    """Remove old pages that every applier has consumed. Return whether more may be due."""
    allowance = _TRIMMED_AT_ONCE
    consumed = db.execute(
        "SELECT name, coalesce((SELECT min(next_offset) FROM progress WHERE topic = name), end_offset)"
        " FROM topics WHERE first_offset < end_offset"
    )
    for topic, up_to in consumed.fetchall():
        oldest = db.execute(
            "SELECT end_offset, appended_at FROM pages WHERE topic = ? AND end_offset <= ?"
            " ORDER BY end_offset LIMIT ?",
            (topic, up_to, allowance),
        )
        # Only an unbroken run from the start, even if the clock was once set back.
        ends = [end for end, _ in takewhile(lambda page: page[1] < before, oldest.fetchall())]
        if ends:
            db.execute("DELETE FROM pages WHERE topic = ? AND end_offset <= ?", (topic, ends[-1]))
            db.execute("UPDATE topics SET first_offset = ? WHERE name = ?", (ends[-1], topic))
            allowance -= len(ends)
    return allowance == 0
