"""A temporary SQLite file that a poller's tables share. It is made on first use, and vanishes when closed."""

import asyncio
import sqlite3
from itertools import count
from typing import Any

import aiosqlite

from streamer.core.errors import UnavailableError


class Scratch:
    def __init__(self) -> None:
        self._opening: asyncio.Future[aiosqlite.Connection] | None = None
        self._numbers = count()

    def new_name(self) -> str:
        return f"t{next(self._numbers)}"

    async def run(self, sql: str, *parameters: object) -> list[Any]:
        self._opening = self._opening or asyncio.ensure_future(aiosqlite.Connection(_connect, 64))
        try:
            connection = await asyncio.shield(self._opening)
            return list(await connection.execute_fetchall(sql, parameters))
        except sqlite3.OperationalError as error:
            raise UnavailableError(
                f"The temporary file of the row memory failed: {error}.",
                "Free some space in the temporary folder, or point TMPDIR at another.",
            ) from None

    async def close(self) -> None:
        if self._opening:
            connection = await self._opening
            await connection.interrupt()
            await connection.close()


def _connect() -> sqlite3.Connection:
    connection = sqlite3.connect("", isolation_level=None)
    connection.executescript("PRAGMA journal_mode = OFF; PRAGMA cache_size = -6000")
    return connection
