"""Reading the embedded log, and waiting for other processes to add to it."""

import asyncio
import sqlite3
import time
from collections.abc import Mapping
from contextlib import suppress

import cramjam

from streamer.core.records import Extent, Fetched, Partition, offset_gone
from streamer.logs.embedded import pages
from streamer.logs.embedded.file import LogFile, damaged

_FETCH_BYTES = 4 << 20
_QUICKEST_LOOK = 0.002
_SLOWEST_LOOK = 0.1


class Arrivals:
    """Notices new pages. SQLite cannot signal another process, so one waiter looks for all the others."""

    def __init__(self, file: LogFile) -> None:
        self._file = file
        self._turn = asyncio.Lock()
        self._nudged = asyncio.Event()
        self._last_at = time.monotonic()
        self.newest = 0

    def nudge(self) -> None:
        """This process has committed, so there is no need to wait for the next look."""
        self._nudged.set()

    async def after(self, seen: int) -> None:
        async with self._turn:
            while self.newest == seen:
                # Often while pages are coming, and less often the longer the log has been quiet.
                pause = min(max((time.monotonic() - self._last_at) / 100, _QUICKEST_LOOK), _SLOWEST_LOOK)
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause):
                        await self._nudged.wait()
                self._nudged.clear()
                for (newest,) in await self._file.rows(
                    "SELECT seq FROM sqlite_sequence WHERE name = 'pages'"
                ):
                    if newest != self.newest:
                        self.newest, self._last_at = newest, time.monotonic()


class EmbeddedReader:
    def __init__(self, file: LogFile, arrivals: Arrivals, offsets: Mapping[Partition, int]) -> None:
        self._file = file
        self._arrivals = arrivals
        self._offsets = dict(offsets)

    async def fetch(self, wait: float) -> list[Fetched]:
        give_up_at = asyncio.get_running_loop().time() + wait
        while True:
            seen = self._arrivals.newest
            if found := await self._take():
                return found
            try:
                async with asyncio.timeout_at(give_up_at):
                    await self._arrivals.after(seen)
            except TimeoutError:
                return []

    async def close(self) -> None:
        """A reader holds nothing between fetches."""

    async def _take(self) -> list[Fetched]:
        offsets = dict(self._offsets)
        try:
            found = await self._file.read(lambda db: _load(db, offsets), None)
        except cramjam.DecompressionError:
            raise damaged(self._file.path, "a page fails its checksum") from None
        if found is None:
            for partition, offset in offsets.items():
                _require(partition, offset, Extent(0, 0))
            return []
        for fetched in found:
            # To the back of the line, so that one long backlog starves no other topic.
            del self._offsets[fetched.partition]
            self._offsets[fetched.partition] = fetched.next_offset
        return found


def _load(db: sqlite3.Connection, offsets: Mapping[Partition, int]) -> list[Fetched]:
    found = []
    room = _FETCH_BYTES
    for partition, offset in offsets.items():
        extent = pages.extent(db, partition)
        _require(partition, offset, extent)
        if offset < extent.end and room > 0:
            fetched, size = pages.load(db, partition, offset, room)
            found.append(fetched)
            room -= size
    return found


def _require(partition: Partition, offset: int, extent: Extent) -> None:
    if not extent.first <= offset <= extent.end:
        raise offset_gone(partition, offset, extent)
