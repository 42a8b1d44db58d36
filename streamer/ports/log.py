"""The Log port. Every method may raise UnavailableError, and returns promptly when cancelled."""

from collections.abc import AsyncGenerator, Collection, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from streamer.core.findings import Finding
from streamer.core.records import Extent, Fetched, Partition, Records


class Shelf(StrEnum):
    """The log's key-value stores. Values stay under 512 KiB."""

    POSITIONS = "positions"  # small state that commits with events
    MEMORY = "memory"  # bulky state that commits with events, apart so that positions stay quick to read
    SCHEMAS = "schemas"  # table schemas by digest, never changed or removed
    EXCEPTIONS = "exceptions"  # the events that a program or a URL refused
    NOTES = "notes"  # written outside any lease: status reports, and requests to a running task


# A value of None removes the entry.
Entries = Mapping[tuple[Shelf, str], bytes | None]


@dataclass(frozen=True)
class Topic:
    partitions: int
    max_record_bytes: int  # a record whose key, value and headers fit in this is never refused


class Lease(Protocol):
    """The sole right to write as one owner. After any error it is spent: close it and claim again."""

    async def append(self, records: Records) -> None:
        """Add to the open transaction, opening one if need be. Equal keys keep their order.

        It may return before the records are sent. The topic must have been through `Log.ensure_topic`.
        """

    async def commit(self, entries: Entries) -> None:
        """Store the appended records and `entries`, all or nothing. Raise FencedError if replaced."""

    async def close(self) -> None:
        """Drop what is not committed. It never raises or hangs."""


class Reader(Protocol):
    async def fetch(self, wait: float) -> list[Fetched]:
        """The next few megabytes of committed records, or [] after `wait` seconds with no progress.

        Raise OffsetGoneError rather than jump when an offset is outside its partition.
        """

    async def close(self) -> None: ...


class Log(Protocol):
    async def ensure_topic(self, name: str) -> Topic:
        """Create the topic if it is missing and we may, else raise a UserError that says how to."""

    async def topics(self) -> dict[str, int]:
        """Every topic but the state topics, with its partition count. It creates nothing."""

    async def extents(self, partitions: Collection[Partition]) -> dict[Partition, Extent]:
        """A partition that does not exist has Extent(0, 0)."""

    async def retention_left(self, offsets: Mapping[Partition, int]) -> float | None:
        """Seconds until age may remove a record from one of these offsets on, or None if it never will."""

    async def claim(self, owner: str) -> Lease:
        """Fence every earlier lease of this owner. `entries` then shows all that they committed."""

    def entries(
        self, shelf: Shelf, prefix: str, deployment: str | None = None, start: str = ""
    ) -> AsyncGenerator[tuple[str, bytes], None]:
        """The live entries whose key starts with `prefix`, in key order, in flat memory.

        It shows all that was committed or posted before the call, and creates nothing. `deployment` reads
        the shelf of a config with another `name`. Keys before `start` are passed over.
        """

    async def post(self, key: str, value: bytes | None) -> None:
        """Write or remove one note, with no fencing."""

    def watch(self, prefix: str) -> AsyncGenerator[dict[str, bytes], None]:
        """All notes under `prefix`: at once, then within a second of each change. Waiting is nearly free."""

    async def read(self, offsets: Mapping[Partition, int]) -> Reader:
        """Read these partitions from these offsets, outside any group."""

    def share_partitions(
        self, group: str, patterns: Collection[str]
    ) -> AsyncGenerator[frozenset[Partition], None]:
        """Join a group, and yield this process's share of the matching topics each time that it changes.

        Patterns are names or globs; topics that appear later are picked up. Closing the generator leaves.
        """

    def share_tasks(self, group: str, tasks: Collection[str]) -> AsyncGenerator[frozenset[str], None]:
        """Likewise for named tasks. A dead member's share moves to another within ten seconds."""

    async def record_progress(self, group: str, offsets: Mapping[Partition, int]) -> None:
        """Say how far a group has applied, for lag monitors and trimming. Never the place to resume from."""

    async def group_offsets(self, group_id: str) -> dict[Partition, int]:
        """The committed offsets of another tool's consumer group, by its full id."""

    async def check(
        self, writes: Collection[str], reads: Collection[str], groups: Collection[str], claims: bool = False
    ) -> list[Finding]:
        """What writing these topics, and reading those (or globs) in these groups, needs and lacks.

        It changes nothing. `claims` says that leases are needed even with no topic to write.
        """

    async def close(self) -> None: ...
