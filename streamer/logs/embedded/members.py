"""Groups on one machine: the newest live member has all the work, so a killed one delays no successor."""

import asyncio
import sqlite3
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from streamer.core.errors import StreamerError
from streamer.logs.embedded.file import LogFile

_HEARTBEAT_SECONDS = 2.0
_SILENCE_SECONDS = 7.0
_FORGOTTEN_SECONDS = 3600.0


class Member:
    def __init__(self, file: LogFile, group_id: str, number: int) -> None:
        self._file = file
        self._group_id = group_id
        self._number = number

    async def is_newest(self) -> bool:
        return not await self._file.rows(
            "SELECT 1 FROM members WHERE group_id = ? AND id > ? AND abs(seen_at - ?) < ?",
            self._group_id,
            self._number,
            time.time(),
            _SILENCE_SECONDS,
        )

    async def keep_alive(self) -> None:
        while True:
            await asyncio.sleep(_HEARTBEAT_SECONDS)
            await self._try(
                "REPLACE INTO members VALUES (?, ?, ?)", self._number, self._group_id, time.time()
            )

    async def leave(self) -> None:
        await self._try("DELETE FROM members WHERE id = ?", self._number)

    async def _try(self, statement: str, *parameters: object) -> None:
        # A member that cannot write falls silent, and its share moves on.
        with suppress(StreamerError):
            await self._file.write(lambda db: db.execute(statement, parameters).rowcount, durable=False)


@asynccontextmanager
async def membership(file: LogFile, group_id: str) -> AsyncIterator[Member]:
    def join(db: sqlite3.Connection) -> int:
        db.execute("DELETE FROM members WHERE seen_at < ?", (time.time() - _FORGOTTEN_SECONDS,))
        return db.execute("INSERT INTO members VALUES (NULL, ?, ?)", (group_id, time.time())).lastrowid or 0

    member = Member(file, group_id, await file.write(join, durable=False))
    heartbeat = asyncio.create_task(member.keep_alive())
    try:
        yield member
    finally:
        heartbeat.cancel()
        await member.leave()
