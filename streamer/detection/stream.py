"""One table's way into the log: its changes become events, which commit with its position."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from enum import Enum, auto
from itertools import chain, repeat
from typing import Any, Protocol, TypeVar

import msgspec

from streamer.core.connect import Connect
from streamer.core.events import Change, Envelope, Events, Flat, Format, Origin
from streamer.core.position import Position
from streamer.core.probe import Probe
from streamer.core.records import Records
from streamer.detection.plan import Plan
from streamer.ports.log import Entries, Shelf, Topic

logger = logging.getLogger(__name__)
T = TypeVar("T")

_FORMATS: dict[str, type[Envelope | Flat | Connect]] = {
    "envelope": Envelope,
    "flat": Flat,
    "connect": Connect,
}


class Outlet(Protocol):
    """A poller's open transaction in the log, shared by its tables."""

    async def topic(self, name: str) -> Topic: ...

    async def send(self, records: Sequence[Records], entries: Entries) -> None:
        """These commit together, by the next `flush` at the latest."""

    async def flush(self) -> None: ...

    def stored(self, shelf: Shelf, prefix: str) -> AsyncGenerator[tuple[str, bytes], None]: ...


class Progress(Enum):
    CAUGHT_UP = auto()
    MORE = auto()  # poll again at once
    BLOCKED = auto()  # there is more, but it must wait


@dataclass(frozen=True)
class Round:
    """What one poll is given."""

    once: bool  # leave nothing for later, however it is paced
    probe_age: float  # how old a shared probe may be
    stopping: asyncio.Event
    asked: int = 0  # how often a fresh look was asked for. A pass begun before the last is too old


class Detector(Protocol):
    """A mechanism of detection on one stream. After an error it is spent."""

    blocker: str | None

    @property
    def window_rows(self) -> int: ...

    async def load(self) -> None:
        """Take up the stream's stored state."""

    async def begin(self, start: str, by_hand: bool = False) -> None:
        """Start over from `beginning`, `now` or a value."""

    async def resend(self) -> None:
        """Send the rows anew, because their columns changed."""

    async def poll(self, round: Round) -> Progress: ...


class Stream:
    def __init__(
        self, address: str, origin: Origin, topic: str, plan: Plan, outlet: Outlet, position: Position
    ) -> None:
        self.address = address  # the key of its position, and the start of its other entries' keys
        self.plan = plan
        self.view = plan.view
        self.position = position
        self.silent = False  # rows are being skipped on purpose, and the position is not yet valid
        self._origin = origin
        self._topic = topic
        self._outlet = outlet
        self._format: Format = _FORMATS[plan.settings.format](origin)
        self._unsent_schema: Entries = {(Shelf.SCHEMAS, origin.schema.digest()): origin.schema.to_bytes()}

    def update(self, **fields: Any) -> None:
        """Change the position that the next `send` stores."""
        self.position = msgspec.structs.replace(self.position, **fields)

    async def probe(self, max_age: float) -> Probe:
        order = self.plan.order if self.view.cursor else ()
        return await self.view.source.probe(self.plan.relation, order, max_age)

    def commits(self, probe: Probe) -> str | None:
        return probe.commits if self.view.changes_by_commit else None

    async def remembered(self, part: str) -> AsyncGenerator[tuple[int, bytes], None]:
        """The numbered entries that `send` stored under `part`, in order."""
        prefix = f"{self.address}{part}/"
        async with aclosing(self._outlet.stored(Shelf.MEMORY, prefix)) as entries:
            async for key, value in entries:
                yield int(key.removeprefix(prefix)), value

    async def send(
        self, changes: Sequence[Change] = (), memory: Mapping[tuple[str, int], bytes | None] | None = None
    ) -> set[bytes | None]:
        """The changes, the position and `memory` commit together. Return the keys of oversized rows."""
        records: list[Records] = []
        refused: set[bytes | None] = set()
        if changes := [change for change in changes if len(change.rows) and not self.silent]:
            logger.debug("page_read", extra={"poller": self._origin.poller})
        for change in changes:
            records += await self._records(change, refused)
        entries: dict[tuple[Shelf, str], bytes | None] = {
            (Shelf.MEMORY, f"{self.address}{part}/{number:012}"): value
            for (part, number), value in (memory or {}).items()
        }
        # A crash while skipping leaves no position, rather than one that would go on to skip newer rows.
        entries[Shelf.POSITIONS, self.address] = None if self.silent else self.position.to_bytes()
        if records:
            entries.update(self._unsent_schema)
            self._unsent_schema = {}
        await self._outlet.send(records, entries)
        return refused

    async def flush(self) -> None:
        await self._outlet.flush()

    async def _records(self, change: Change, refused: set[bytes | None]) -> list[Records]:
        events = self._format.encode(change, self.position.sequence + 1, time.time_ns() // 1_000_000)
        self.update(sequence=self.position.sequence + len(change.rows))
        records = _with_tombstones(self._topic, events) if change.op == "d" else _plain(self._topic, events)
        limit = (await self._outlet.topic(self._topic)).max_record_bytes
        if _longest(records.keys) + _longest(records.values) + _header_bytes(records) <= limit:
            return [records]
        return await self._without_oversized(records, limit, refused)

    async def _without_oversized(
        self, records: Records, limit: int, refused: set[bytes | None]
    ) -> list[Records]:
        extra = _header_bytes(records)
        pairs = zip(records.keys, records.values, strict=True)
        sizes = [len(key or b"") + len(value or b"") + extra for key, value in pairs]
        kept = [index for index, size in enumerate(sizes) if size <= limit]
        oversized = [(records.keys[index], size) for index, size in enumerate(sizes) if size > limit]
        refused.update(key for key, _ in oversized)
        self.update(dead_letters=self.position.dead_letters + len(oversized))
        topic = dead_letter_topic(self._origin.deployment)
        await self._outlet.topic(topic)
        letters = [self._dead_letter(records.topic, key, size, limit) for key, size in oversized]
        keys, values = _at(records.keys, kept), _at(records.values, kept)
        return [
            Records(records.topic, keys, values, records.headers and _at(records.headers, kept)),
            Records(topic, [self._origin.poller.encode()] * len(letters), letters),
        ]

    def _dead_letter(self, topic: str, key: bytes | None, size: int, limit: int) -> bytes:
        facts = {
            "poller": self._origin.poller,
            "table": self.view.schema.qualified_name,
            "topic": topic,
            "reason": f"The event has {size} bytes, but the topic takes at most {limit}.",
        }
        logger.warning("row_too_large", extra=facts)
        return msgspec.json.encode(facts | {"key": key and key[:4096].decode(errors="replace")})


def dead_letter_topic(deployment: str) -> str:
    return f"{deployment}.dead-letters"


def _plain(topic: str, events: Events) -> Records:
    return Records(topic, events.keys, events.values, events.headers)


def _with_tombstones(topic: str, events: Events) -> Records:
    if events.values[0] is None or events.keys[0] is None:
        return _plain(topic, events)
    values = list(chain.from_iterable(zip(events.values, repeat(None))))
    return Records(topic, _doubled(events.keys), values, events.headers and _doubled(events.headers))


def _doubled(items: Sequence[T]) -> list[T]:
    return list(chain.from_iterable(zip(items, items, strict=True)))


def _at(items: Sequence[T], indexes: Sequence[int]) -> list[T]:
    return [items[index] for index in indexes]


def _longest(items: Sequence[bytes | None]) -> int:
    return max(map(len, filter(None, items)), default=0)


def _header_bytes(records: Records) -> int:
    return sum(len(name) + len(value) for name, value in records.headers[0]) if records.headers else 0
