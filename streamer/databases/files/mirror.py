"""One version of a file's tables in SQLite, which the SQLite source then reads."""

import sqlite3
import tempfile
import threading
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

import aiosqlite

from streamer.core.rows import Cells, Rows
from streamer.core.schema import Kind
from streamer.core.selection import Select
from streamer.databases.sqlite.connection import classified
from streamer.databases.sqlite.source import SqliteSource

_BOOLEANS = {b"0": b"false", b"1": b"true"}


def temporary_folder() -> Path:
    return Path(tempfile.gettempdir())


class Mirror(SqliteSource):
    """Its database has no name by which to open it again, so all reads share one connection."""

    def __init__(self, database: sqlite3.Connection) -> None:
        super().__init__(temporary_folder())
        self._shared = aiosqlite.Connection(lambda: database, iter_chunk_size=64)
        self._readers = 0
        self._is_retired = False

    async def open(self) -> None:
        await self._shared

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator[aiosqlite.Connection]:
        self._readers += 1
        try:
            with classified(temporary_folder()):
                yield self._shared
        finally:
            self._readers -= 1
            if self._is_retired:
                self.retire()

    async def read(self, select: Select) -> AsyncGenerator[Rows, None]:
        columns = select.relation.schema.columns
        booleans = [one.name for one in columns if one.kind is Kind.BOOLEAN and one.name in select.columns]
        async with aclosing(super().read(select)) as pages:
            async for rows in pages:
                yield rows.replacing({name: _as_booleans(rows.columns[name]) for name in booleans})

    def retire(self) -> None:
        """The reads that are under way may finish."""
        self._is_retired = True
        if not self._readers:
            # Asked on our event loop, aiosqlite would answer there. A large database outlasts the loop.
            threading.Thread(target=self._shared.stop).start()

    async def close(self) -> None:
        """Its thread would keep the process from exiting until a slow query had ended."""
        if not self._is_retired:
            await self._shared.interrupt()
            self.retire()


def _as_booleans(cells: Cells) -> Cells:
    return Cells([_BOOLEANS.get(item, item) for item in cells.items])
