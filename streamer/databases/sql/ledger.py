"""Our own tables in a SQL target. An engine adds its connection, its spelling and its row writes."""

import json
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import accumulate, product
from typing import Any, ClassVar, get_args

import msgspec

from streamer.core.apply.decode import Source
from streamer.core.apply.kept import Half, Kept, Search, Status
from streamer.core.apply.policy import Group, Tally
from streamer.core.apply.progress import Progress, Standing
from streamer.core.apply.shape import Provenance
from streamer.core.errors import newer_format
from streamer.core.records import Headers, Partition

FORMAT = 1
_KEYS_AT_ONCE = 500
_GROUPS: tuple[Group, ...] = get_args(Group)

_KEPT = """(
    id {serial}, applier {name} NOT NULL, status {name} NOT NULL, logged_at {name} NOT NULL,
    stream {name} NOT NULL, table_name {text} NOT NULL, topic {name} NOT NULL,
    topic_partition integer NOT NULL, topic_offset bigint NOT NULL, row_key {name} NOT NULL,
    old_key {name} NOT NULL, error_class {name} NOT NULL, sql_state {name} NOT NULL,
    message {text} NOT NULL, detail {text} NOT NULL, event_key {bytes}, event {bytes})"""
_TABLES = (
    """CREATE TABLE IF NOT EXISTS streamer_offsets (
    applier {name} NOT NULL, topic {name} NOT NULL, topic_partition integer NOT NULL,
    epoch bigint NOT NULL, next_offset bigint NOT NULL, progress {text} NOT NULL,
    PRIMARY KEY (applier, topic, topic_partition))""",
    """CREATE TABLE IF NOT EXISTS streamer_tables (
    applier {name} NOT NULL, stream {name} NOT NULL, table_name {text} NOT NULL,
    conflicts bigint NOT NULL DEFAULT 0, data_errors bigint NOT NULL DEFAULT 0,
    table_errors bigint NOT NULL DEFAULT 0, halted {text}, PRIMARY KEY (applier, stream))""",
    "CREATE TABLE IF NOT EXISTS streamer_sources (table_name {name} PRIMARY KEY, provenance {text} NOT NULL)",
    "CREATE TABLE IF NOT EXISTS streamer_exceptions " + _KEPT,
    "CREATE TABLE IF NOT EXISTS streamer_parked " + _KEPT,
    "CREATE INDEX IF NOT EXISTS streamer_exceptions_key ON streamer_exceptions (row_key, stream)",
    "CREATE INDEX IF NOT EXISTS streamer_parked_key ON streamer_parked (row_key, stream)",
    "CREATE INDEX IF NOT EXISTS streamer_exceptions_old_key ON streamer_exceptions (old_key, stream)",
    "CREATE INDEX IF NOT EXISTS streamer_parked_old_key ON streamer_parked (old_key, stream)",
    # Last, so that it is missing after a crash where DDL does not roll back.
    "CREATE TABLE IF NOT EXISTS streamer_format (version integer PRIMARY KEY)",
)
_KEPT_COLUMNS = (
    "status, logged_at, stream, table_name, topic, topic_partition, topic_offset, row_key, "
    "old_key, error_class, sql_state, message, detail"
)
_KEY_COLUMNS = ("row_key", "old_key")
_OF_PARTITION = "applier = ? AND topic = ? AND topic_partition = ?"


@dataclass(frozen=True)
class Spelling:
    serial: str  # a primary key that counts up and never reuses a value
    name: str  # indexable text of up to 380 characters, compared exactly
    text: str
    bytes: str
    unless_present: str = "ON CONFLICT DO NOTHING"  # `{column}` is any column of the table
    for_update: str = "FOR UPDATE"


class _Detail(msgspec.Struct):
    source: Source
    columns: tuple[str, ...]
    overwritten: tuple[str, ...]
    headers: Headers
    superseded_half: Half | None


class SqlTransaction(ABC):
    """The ledger's half of a Transaction. Statements mark their parameters with `?`."""

    SPELLING: ClassVar[Spelling]

    def __init__(self, applier: str) -> None:
        self._applier = applier
        self._has_savepoint = False

    @abstractmethod
    async def fetch(self, sql: str, *values: object) -> Sequence[Sequence[Any]]: ...

    @abstractmethod
    async def run_many(self, sql: str, rows: Sequence[Sequence[object]]) -> None: ...

    @abstractmethod
    async def has_ledger(self) -> bool:
        """Whether the table streamer_format exists."""

    async def run(self, *statements: str) -> None:
        for statement in statements:
            await self.fetch(statement)

    async def open_ledger(self, create: bool) -> bool:
        if await self.has_ledger():
            ((version,),) = await self.fetch("SELECT max(version) FROM streamer_format")
            if version and version > FORMAT:
                raise newer_format("The target's set of streamer_* tables", version, FORMAT)
            if version:
                return True
        if create:
            await self.run(*(statement.format(**vars(self.SPELLING)) for statement in _TABLES))
            await self._add("streamer_format", version=FORMAT)
        return create

    async def _add(self, table: str, **row: object) -> None:
        """Insert the row unless its key exists."""
        unless_present = self.SPELLING.unless_present.format(column=next(iter(row)))
        sql = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({_marks(row)}) {unless_present}"
        await self.fetch(sql, *row.values())

    async def savepoint(self) -> None:
        release = ["RELEASE SAVEPOINT streamer"] if self._has_savepoint else []
        await self.run(*release, "SAVEPOINT streamer")
        self._has_savepoint = True

    async def undo(self) -> None:
        await self.run("ROLLBACK TO SAVEPOINT streamer")

    async def claim(self, partition: Partition, progress: Progress) -> tuple[int, Progress]:
        place = {"applier": self._applier, "topic": partition.topic, "topic_partition": partition.number}
        await self._add(
            "streamer_offsets", **place, epoch=0, next_offset=progress.next_offset, progress=_text(progress)
        )
        await self.fetch(
            f"UPDATE streamer_offsets SET epoch = epoch + 1 WHERE {_OF_PARTITION}", *place.values()
        )
        claimed = await self.lock(partition)
        assert claimed is not None
        return claimed

    async def lock(self, partition: Partition) -> tuple[int, Progress] | None:
        sql = f"SELECT epoch, progress FROM streamer_offsets WHERE {_OF_PARTITION} {self.SPELLING.for_update}"
        found = await self.fetch(sql, self._applier, *partition)
        return (found[0][0], _progress(found[0][1])) if found else None

    async def advance(self, partition: Partition, progress: Progress) -> None:
        if self._has_savepoint:
            # Outside any savepoint, so that the row names this transaction to an owner that must end it.
            await self.run("RELEASE SAVEPOINT streamer")
            self._has_savepoint = False
        sql = f"UPDATE streamer_offsets SET next_offset = ?, progress = ? WHERE {_OF_PARTITION}"
        await self.fetch(sql, progress.next_offset, _text(progress), self._applier, *partition)

    async def offsets(self) -> dict[Partition, Progress]:
        sql = "SELECT topic, topic_partition, progress FROM streamer_offsets WHERE applier = ?"
        found = await self.fetch(sql, self._applier)
        return {Partition(topic, number): _progress(progress) for topic, number, progress in found}

    async def standings(self) -> dict[str, Standing]:
        sql = (
            f"SELECT stream, table_name, halted, {', '.join(_GROUPS)} FROM streamer_tables WHERE applier = ?"
        )
        return {
            stream: Standing(table, dict(zip(_GROUPS, counts, strict=True)), halted)
            for stream, table, halted, *counts in await self.fetch(sql, self._applier)
        }

    async def count(self, stream: str, table: str, more: Tally) -> None:
        sums = ", ".join(f"{group} = {group} + ?" for group in more)
        await self._set_standing(stream, table, sums, *more.values())

    async def halt(self, stream: str, table: str, reason: str) -> None:
        await self._set_standing(stream, table, "halted = ?", self.storable(reason))

    async def _set_standing(self, stream: str, table: str, assignments: str, *values: object) -> None:
        table = self.storable(table)
        await self._add("streamer_tables", applier=self._applier, stream=stream, table_name=table)
        sql = f"UPDATE streamer_tables SET table_name = ?, {assignments} WHERE applier = ? AND stream = ?"
        await self.fetch(sql, table, *values, self._applier, stream)

    async def lift(self, stream: str) -> None:
        sql = "UPDATE streamer_tables SET halted = NULL WHERE applier = ? AND stream = ?"
        await self.fetch(sql, self._applier, stream)

    async def keep(self, events: Sequence[Kept]) -> None:
        for table in ("streamer_parked", "streamer_exceptions"):
            if rows := [self._row(event) for event in events if _table_for(event.status) == table]:
                columns = f"applier, {_KEPT_COLUMNS}, event_key, event"
                await self.run_many(f"INSERT INTO {table} ({columns}) VALUES ({_marks(rows[0])})", rows)

    def _row(self, event: Kept) -> tuple[object, ...]:
        return (
            *(self._applier, event.status.value, event.kept_at.isoformat(), event.stream),
            *(self.storable(event.table), *event.partition, event.offset, event.row_key, event.old_key),
            *(
                event.fault,
                event.sqlstate,
                self.storable(event.message),
                _detail(event),
                event.key,
                event.value,
            ),
        )

    def storable(self, text: str) -> str:
        """Text that quotes an event may hold what no text column takes."""
        return text[:4000].replace("\0", "\\0")

    async def find(self, search: Search) -> list[Kept]:
        if not search.with_events:
            return list(map(_kept, await self._rows(search, f"{_KEPT_COLUMNS}, NULL, NULL")))
        sizes = await self._rows(search, "coalesce(length(event), 0)")
        fitting = bisect_right(list(accumulate(size for _, size in sizes)), search.MOST_BYTES)
        chosen = Search(search.statuses, ids=[number for number, _ in sizes[: max(fitting, 1)]])
        return (
            list(map(_kept, await self._rows(chosen, f"{_KEPT_COLUMNS}, event_key, event"))) if sizes else []
        )

    async def _rows(self, search: Search, columns: str) -> list[Sequence[Any]]:
        """Each starts with its id."""
        lookups: list[tuple[str, Sequence[object]]] = [("id", part) for part in _parts(search.ids)]
        lookups = lookups or list(product(_KEY_COLUMNS, _parts(search.row_keys))) or [("id", ())]
        found = {row[0]: row for lookup in lookups for row in await self._part(search, columns, *lookup)}
        return [found[number] for number in sorted(found)[: search.limit]]

    async def _part(
        self, search: Search, columns: str, column: str, wanted: Sequence[object]
    ) -> Sequence[Sequence[Any]]:
        conditions: dict[str, Sequence[object]] = {
            "applier = ? AND id > ?": (self._applier, search.after_id),
            f"status IN ({_marks(search.statuses)})": [status.value for status in search.statuses],
            "topic = ? AND topic_partition = ?": search.partition or (),
            "stream = ?": [search.stream] if search.stream else (),
            f"{column} IN ({_marks(wanted)})": wanted,
        }
        sql = (
            f"SELECT id, {columns} FROM {_table_for(search.statuses[0])} "
            f"WHERE {' AND '.join(condition for condition, values in conditions.items() if values)}"
            + ("" if search.limit is None else f" ORDER BY id LIMIT {search.limit:d}")
        )
        return await self.fetch(sql, *(value for values in conditions.values() for value in values))

    async def kept_keys(self, status: Status, topic: str, limit: int) -> list[str]:
        found = await self._of_status(status, "row_key, old_key", f"AND topic = ? LIMIT {limit:d}", topic)
        return [row_key for row_key, _ in found] + [old_key for _, old_key in found if old_key]

    async def first_parked(self, stream: str, row_keys: Sequence[str]) -> dict[str, int]:
        firsts: dict[str, int] = {}
        for column, part in product(_KEY_COLUMNS, _parts(row_keys)):
            rest = f"AND stream = ? AND {column} IN ({_marks(part)}) GROUP BY {column}"
            for key, first in await self._of_status(Status.PARKED, f"{column}, min(id)", rest, stream, *part):
                firsts[key] = min(first, firsts.get(key, first))
        return firsts

    async def census(self) -> Mapping[tuple[Status, Partition], int]:
        place = "topic, topic_partition"
        return {
            (status, Partition(topic, number)): count
            for status in (Status.PARKED, Status.OPEN)
            for topic, number, count in await self._of_status(
                status, f"{place}, count(*)", f"GROUP BY {place}"
            )
        }

    async def _of_status(
        self, status: Status, columns: str, rest: str, *values: object
    ) -> Sequence[Sequence[Any]]:
        sql = f"SELECT {columns} FROM {_table_for(status)} WHERE applier = ? AND status = ? {rest}"
        return await self.fetch(sql, self._applier, status.value, *values)

    async def revise(self, exceptions: Sequence[Kept]) -> None:
        sql = (
            "UPDATE streamer_exceptions SET status = ?, error_class = ?, sql_state = ?, message = ?, "
            "detail = ? WHERE id = ? AND status = 'open'"
        )
        rows = [
            (one.status.value, one.fault, one.sqlstate, self.storable(one.message), _detail(one), one.id)
            for one in exceptions
        ]
        await self.run_many(sql, rows)

    async def clear(self, stream: str) -> None:
        its = "WHERE applier = ? AND stream = ?"
        await self.fetch(f"DELETE FROM streamer_parked {its}", self._applier, stream)
        sql = f"UPDATE streamer_exceptions SET status = 'superseded' {its} AND status = 'open'"
        await self.fetch(sql, self._applier, stream)

    async def unpark(self, ids: Sequence[int]) -> None:
        await self.run_many("DELETE FROM streamer_parked WHERE id = ?", [(one,) for one in ids])

    async def provenance(self, table: str) -> Provenance | None:
        found = await self.fetch("SELECT provenance FROM streamer_sources WHERE table_name = ?", table)
        return Provenance.from_bytes(found[0][0].encode(), f"The source of table {table}") if found else None

    async def record_provenance(self, table: str, provenance: Provenance) -> None:
        text = _text(provenance)
        await self._add("streamer_sources", table_name=table, provenance=text)
        await self.fetch("UPDATE streamer_sources SET provenance = ? WHERE table_name = ?", text, table)


def _parts(values: Sequence[object]) -> list[Sequence[object]]:
    return [values[start : start + _KEYS_AT_ONCE] for start in range(0, len(values), _KEYS_AT_ONCE)]


def _marks(values: Sequence[object] | Mapping[str, object]) -> str:
    return ", ".join("?" * len(values))


def _table_for(status: Status) -> str:
    return "streamer_parked" if status is Status.PARKED else "streamer_exceptions"


def _ascii(data: bytes) -> str:
    """JSON that a database of any encoding can store."""
    return data.decode() if data.isascii() else json.dumps(json.loads(data))


def _text(value: Progress | Provenance) -> str:
    return _ascii(value.to_bytes())


def _progress(text: str) -> Progress:
    return Progress.from_bytes(text.encode(), "A row of streamer_offsets")


def _detail(event: Kept) -> str:
    headers = [(name, value or b"") for name, value in event.headers]
    detail = _Detail(event.source, event.columns, event.overwritten, headers, event.superseded_half)
    return _ascii(msgspec.json.encode(detail))


def _kept(row: Sequence[Any]) -> Kept:
    number, status, at, stream, table, topic, partition, offset, row_key, old_key, *rest = row
    fault, sqlstate, message, detail, key, value = rest
    more = msgspec.json.decode(detail, type=_Detail)
    return Kept(
        status=Status(status),
        kept_at=datetime.fromisoformat(at),
        stream=stream,
        table=table,
        partition=Partition(topic, partition),
        offset=offset,
        key=key,
        value=value,
        headers=more.headers,
        source=more.source,
        row_key=row_key,
        columns=more.columns,
        fault=fault,
        sqlstate=sqlstate,
        message=message,
        id=number,
        overwritten=more.overwritten,
        old_key=old_key,
        superseded_half=more.superseded_half,
    )
