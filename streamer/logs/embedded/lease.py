"""Writing to the embedded log as one owner."""

import sqlite3
from collections.abc import Awaitable, Callable

from streamer.core.records import Records
from streamer.logs.embedded import pages
from streamer.logs.errors import fenced, spent
from streamer.ports.log import Entries

Write = Callable[[Callable[[sqlite3.Connection], None]], Awaitable[None]]


class EmbeddedLease:
    """Pages wait in memory, compressed, so that an open transaction blocks no other writer."""

    def __init__(self, write: Write, deployment: str, owner: str, epoch: int) -> None:
        self._write = write
        self._deployment = deployment
        self._owner = owner
        self._epoch = epoch
        self._pages: list[pages.Page] = []
        self._is_spent = False

    async def append(self, records: Records) -> None:
        self._pages += pages.pack(records)

    async def commit(self, entries: Entries) -> None:
        if self._is_spent:
            raise spent(self._owner)
        appended, self._pages = self._pages, []
        changes = dict(entries)

        def store(db: sqlite3.Connection) -> None:
            if _epoch(db, self._deployment, self._owner) != self._epoch:
                raise fenced(self._owner)
            for page in appended:
                pages.store(db, page)
            store_entries(db, self._deployment, changes)

        self._is_spent = True
        await self._write(store)
        self._is_spent = False

    async def close(self) -> None:
        self._is_spent = True
        self._pages = []


def raise_epoch(db: sqlite3.Connection, deployment: str, owner: str) -> int:
    epoch = _epoch(db, deployment, owner) + 1
    db.execute("REPLACE INTO owners VALUES (?, ?, ?)", (deployment, owner, epoch))
    return epoch


def store_entries(db: sqlite3.Connection, deployment: str, entries: Entries) -> None:
    for (shelf, key), value in entries.items():
        if value is None:
            db.execute(
                "DELETE FROM entries WHERE (deployment, shelf, key) = (?, ?, ?)", (deployment, shelf, key)
            )
        else:
            db.execute("REPLACE INTO entries VALUES (?, ?, ?, ?)", (deployment, shelf, key, value))


def _epoch(db: sqlite3.Connection, deployment: str, owner: str) -> int:
    row = db.execute(
        "SELECT epoch FROM owners WHERE (deployment, name) = (?, ?)", (deployment, owner)
    ).fetchone()
    return row[0] if row else 0
