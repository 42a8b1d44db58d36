"""The Target port: tables to write, and the ledger of offsets and exceptions that commits with them.

Methods raise UnavailableError for the environment's faults.
"""

from collections.abc import Mapping, Sequence
from typing import Protocol

from streamer.core.apply.kept import Kept, Search, Status
from streamer.core.apply.policy import Tally
from streamer.core.apply.progress import Progress, Standing
from streamer.core.apply.shape import Provenance
from streamer.core.apply.table import TargetTable, Write
from streamer.core.findings import Finding
from streamer.core.names import TableName
from streamer.core.records import Partition
from streamer.core.schema import Column, TableSchema


class Transaction(Protocol):
    """One applier's part of the ledger, and the rows that commit with it."""

    async def claim(self, partition: Partition, progress: Progress) -> tuple[int, Progress]:
        """Fence the partition's earlier owners. Return the new epoch, and the stored progress or this one."""

    async def lock(self, partition: Partition) -> tuple[int, Progress] | None:
        """The partition's epoch and progress, which nobody else can change until this transaction ends."""

    async def advance(self, partition: Partition, progress: Progress) -> None: ...

    async def offsets(self) -> dict[Partition, Progress]: ...

    async def standings(self) -> dict[str, Standing]:
        """By stream, for those that have met a fault."""

    async def count(self, stream: str, table: str, more: Tally) -> None: ...

    async def halt(self, stream: str, table: str, reason: str) -> None: ...

    async def lift(self, stream: str) -> None:
        """End a halt."""

    async def keep(self, events: Sequence[Kept]) -> None:
        """Store them, with ids that rise in this order."""

    async def find(self, search: Search) -> list[Kept]: ...

    async def kept_keys(self, status: Status, topic: str, limit: int) -> list[str]:
        """The row keys, old ones too, of at most `limit` of a topic's parked events or open exceptions."""

    async def first_parked(self, stream: str, row_keys: Sequence[str]) -> dict[str, int]:
        """Those of the keys that parked events have or move from, each with the lowest id."""

    async def census(self) -> Mapping[tuple[Status, Partition], int]:
        """How many events are parked, and how many exceptions are open."""

    async def revise(self, exceptions: Sequence[Kept]) -> None:
        """Store their status, fault, message, and what later changes have superseded."""

    async def clear(self, stream: str) -> None:
        """The table was emptied: supersede its open exceptions, and drop its parked events."""

    async def unpark(self, ids: Sequence[int]) -> None: ...

    async def provenance(self, table: str) -> Provenance | None:
        """Whichever applier recorded it."""

    async def record_provenance(self, table: str, provenance: Provenance) -> None: ...

    async def savepoint(self) -> None:
        """Accept the writes so far."""

    async def undo(self) -> None:
        """Go back to the last savepoint, which stays in place."""

    async def write(self, table: TargetTable, write: Write) -> Sequence[int]:
        """Return the rising indexes of the rows that missed.

        After a DataError or a TableError the transaction goes on only by `undo`. A DataError's `suspect`
        only shortens the search for the bad row, so it may be wrong or None.
        """

    async def commit(self) -> None: ...

    async def close(self) -> None:
        """Drop what is not committed. It never raises or hangs."""


class Ledger(Protocol):
    lanes: int  # how many transactions are worth running at once

    async def open(self, create: bool) -> bool:
        """Whether the ledger exists, once created if so asked. One of a newer format raises a UserError."""

    async def begin(self, applier: str, writing: bool = True) -> Transaction: ...

    async def close(self) -> None: ...


class Target(Ledger, Protocol):
    """No method may be called by a task that holds a transaction, since there may be only one connection."""

    async def check(self) -> list[Finding]:
        """What the target is, and whether we may write to it and create tables. It changes nothing."""

    async def tables(self) -> list[TableName]:
        """The users' tables and views, without our own."""

    async def describe(self, table: TableName) -> TargetTable | None:
        """With its primary key as the key."""

    async def may_write(self, table: TargetTable) -> bool: ...

    async def create(self, table: TableName, like: TableSchema) -> None:
        """With the nearest types that hold every value, and no constraint but the key. It may exist."""

    async def alter(
        self, table: TargetTable, engine: str, added: Sequence[Column], widened: Sequence[Column]
    ) -> None:
        """`engine` says whose spelling the columns' native types are."""
