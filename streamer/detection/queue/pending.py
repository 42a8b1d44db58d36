"""Rows that are in the log but not yet acknowledged in the source. They commit with the position."""

import asyncio
import logging
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import aclosing
from itertools import chain

import msgspec

from streamer.core.queues import Acknowledgement
from streamer.core.rows import Cells, Rows
from streamer.core.stored import Stored
from streamer.detection.memory import Memory
from streamer.detection.stream import Stream

logger = logging.getLogger(__name__)

PART = "pending"
_ENTRY_BYTES = 450_000


class Receipts(Stored, frozen=True):
    write: str | None  # what is owed to the rows, or None if they may only have to be sent again
    columns: dict[str, bytes]  # each one's JSON, a cell to a line, compressed

    @classmethod
    def of(cls, rows: Rows, write: str | None) -> "Receipts":
        lines = {name: b"\n".join(cells.json()) for name, cells in rows.columns.items()}
        return cls(write, {name: zlib.compress(text, 1) for name, text in lines.items()})

    def rows(self) -> Rows:
        cells = {name: Cells(zlib.decompress(data).split(b"\n")) for name, data in self.columns.items()}
        return Rows(cells, len(next(iter(cells.values())).items))


class Pending:
    """Receipts are added with their events, then written to the source while the next are sent."""

    def __init__(self, stream: Stream, how: Acknowledgement) -> None:
        self._stream = stream
        self._how = how
        self._write = msgspec.json.encode([how.write.flag, how.finders]).decode()
        self._last = 0
        self._owed: dict[int, Rows] = {}
        self._writing: tuple[list[int], asyncio.Task[Sequence[int] | None]] | None = None
        self.doubts: dict[int, list[bytes]] = {}  # by entry, the keys of sent rows that may be read again
        self.unwritten_bytes = 0

    @property
    def rows(self) -> int:
        return sum(map(len, self._owed.values()))

    async def load(self) -> None:
        async with aclosing(self._stream.remembered(PART)) as entries:
            async for self._last, entry in entries:
                receipts = Receipts.from_bytes(entry, "The list of a queue's sent rows")
                # Without a version, a row that looks the same may be a new one.
                if receipts.write == self._write and self._how.versioned:
                    self._owed[self._last] = receipts.rows()
                else:
                    self._doubt(receipts.rows(), self._last)

    def _doubt(self, receipts: Rows, entry: int) -> None:
        self.doubts[entry] = receipts.only(self._how.write.key).objects()

    def add(self, receipts: Rows) -> Memory:
        """What is returned must be sent with the rows' events."""
        memory: Memory = {}
        self.unwritten_bytes += receipts.size
        for number, rows, entry in self._entries(receipts, self._write):
            self._owed[number], memory[PART, number] = rows, entry
        return memory

    def _entries(self, receipts: Rows, write: str | None) -> Iterator[tuple[int, Rows, bytes]]:
        if not (count := len(receipts)):
            return
        entry = Receipts.of(receipts, write).to_bytes()
        if len(entry) <= _ENTRY_BYTES or count == 1:
            self._last += 1
            yield self._last, receipts, entry
        else:
            yield from self._entries(receipts.take(range(count // 2)), write)
            yield from self._entries(receipts.take(range(count // 2, count)), write)

    async def start_writing(self) -> bool:
        """Commit the log, then begin to acknowledge all that is owed. False if a lock is in the way."""
        if not await self._finish_writing():
            return False
        if self._owed:
            await self._stream.flush()
            self._writing = (
                list(self._owed),
                asyncio.create_task(self._acknowledge(list(self._owed.values()))),
            )
            self.unwritten_bytes = 0
        return True

    async def settle(self) -> bool:
        """Acknowledge all that is owed. False if a lock is in the way."""
        return await self.start_writing() and await self._finish_writing()

    async def _acknowledge(self, parts: Sequence[Rows]) -> Sequence[int] | None:
        writer = await self._stream.view.source.writer()
        return await writer.acknowledge(self._how, _joined(parts))

    async def _finish_writing(self) -> bool:
        if self._writing is None:
            return True
        numbers, task = self._writing
        missed = await task
        self._writing = None
        if missed is None:
            return False
        logger.debug("source_written", extra={"table": self._how.write.table.qualified_name})
        parts = [self._owed.pop(number) for number in numbers]
        memory: Memory = {(PART, number): None for number in numbers}
        for number, rows, entry in self._entries(_joined(parts).take(missed), None) if missed else ():
            self._doubt(rows, number)
            memory[PART, number] = entry
        await self._stream.send(memory=memory)
        return True

    async def abandon(self) -> None:
        """After an error. The log still has the receipts."""
        if self._writing:
            self._writing[1].cancel()
            await asyncio.gather(self._writing[1], return_exceptions=True)

    async def end_doubts(self, entries: Collection[int]) -> None:
        """Their rows have since been read again and sent as repeats, or are gone."""
        if entries:
            await self._stream.send(memory={(PART, number): None for number in entries})
            self.doubts = {number: keys for number, keys in self.doubts.items() if number not in entries}


def _joined(parts: Sequence[Rows]) -> Rows:
    columns = {
        name: Cells(list(chain.from_iterable(rows.columns[name].json() for rows in parts)))
        for name in parts[0].columns
    }
    return Rows(columns, sum(map(len, parts)))
