"""A file as a source. Each change to it is loaded whole, and nothing is read twice while it stands."""

import asyncio
import sqlite3
import threading
import time
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from streamer.core.errors import StreamerError, TableError, UnavailableError
from streamer.core.layout import ROW_NUMBER, Layouts
from streamer.core.names import TableName
from streamer.core.probe import Probe
from streamer.core.rows import Rows
from streamer.core.schema import TableSchema
from streamer.core.selection import In, Relation, Select
from streamer.databases.files.access import AccessDatabase
from streamer.databases.files.format import Format, Snapshot
from streamer.databases.files.loading import Loader, new_database
from streamer.databases.files.mirror import Mirror, temporary_folder
from streamer.databases.files.text import TextFile
from streamer.databases.files.watch import Watch
from streamer.databases.files.workbook import Workbook
from streamer.databases.sqlite.connection import classify
from streamer.ports.source import About, CursorFacts
from streamer.ports.writer import read_only

_FORMATS: dict[str, Callable[[], Format]] = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), Workbook),
    **dict.fromkeys((".mdb", ".accdb"), AccessDatabase),
}


@dataclass(frozen=True)
class _Subject:
    """A table, or a named query."""

    name: str
    sql: str | None = None


@dataclass(frozen=True)
class _Loaded:
    number: int  # of the snapshot
    mirror: Mirror
    relation: Relation


class FileSource:
    def __init__(self, path: Path, layouts: Layouts) -> None:
        self._path = path
        self._layouts = layouts
        self._format = _FORMATS.get(path.suffix.lower(), TextFile)()
        self._watch = Watch(path, self._format, layouts(None).settle)
        self._turn = asyncio.Lock()
        self._work: set[asyncio.Task[None]] = set()
        self._closing = threading.Event()
        self._listed = 0
        self._names: list[str] = []
        self._queries: dict[str, _Subject] = {}
        self._loaded: dict[_Subject, _Loaded] = {}
        self._faults: dict[_Subject, tuple[int, Callable[[], StreamerError]]] = {}

    async def about(self) -> About:
        await self.tables()
        return About(self._format.what[0].lower() + self._format.what[1:], str(self._path))

    async def tables(self) -> list[TableName]:
        await self._to_the_end(self._refresh(None))
        aliases = {self._path.stem: self._path.name}
        return [TableName(None, name, alias=aliases.get(name)) for name in self._names]

    async def describe(self, table: TableName) -> Relation:
        return (await self._fresh(_Subject(table.name))).relation

    async def describe_query(self, name: str, sql: str) -> Relation:
        self._queries[name] = _Subject(name, sql)
        return (await self._fresh(self._queries[name])).relation

    async def cursor_facts(self, relation: Relation, order: tuple[str, ...]) -> CursorFacts:
        if relation.is_table and order[0] == ROW_NUMBER:
            return CursorFacts(indexed=True, generated=True, reuses_values=True)
        unfenced = "a file may be saved in parts, and its rows in any order"
        layout = self._layouts(TableName(None, relation.schema.table))
        indexed = relation.is_table and (layout.cursor is not None or order == relation.schema.key)
        return CursorFacts(indexed=indexed, unfenced=unfenced, loosely_typed=True)

    async def probe(self, relation: Relation, order: tuple[str, ...], max_age: float) -> Probe:
        loaded = await self._fresh(self._subject(relation))
        return Probe(time.time(), time.monotonic(), commits=str(loaded.number))

    async def read(self, select: Select) -> AsyncGenerator[Rows, None]:
        subject = self._subject(select.relation)
        if await self._misses_known_rows(subject, select):
            await self._fresh(subject, final=True)
        async with aclosing(self._loaded[subject].mirror.read(select)) as pages:
            async for rows in pages:
                yield rows

    async def _misses_known_rows(self, subject: _Subject, select: Select) -> bool:
        """A row counts as deleted once a read that names it finds nothing. Half a file must not answer."""
        named = next((one for one in select.conditions if isinstance(one, In)), None)
        if select.descending and select.until and select.order[0] == ROW_NUMBER:
            named = In((ROW_NUMBER,), [select.until.values[:1]])
        if named is None:
            return False
        lookup = Select(select.relation, named.columns, (named,), last_poll=select.last_poll)
        return sum([len(rows) async for rows in self._loaded[subject].mirror.read(lookup)]) < len(named.rows)

    def _subject(self, relation: Relation) -> _Subject:
        return self._queries[relation.schema.table] if relation.query else _Subject(relation.schema.table)

    async def _fresh(self, subject: _Subject, final: bool = False) -> _Loaded:
        await self._to_the_end(self._refresh(subject, final))
        return self._loaded[subject]

    async def _to_the_end(self, work: Coroutine[Any, Any, None]) -> None:
        """A load that outlasts its caller's deadline goes on, so that the next attempt finds it done."""
        task = asyncio.create_task(work)
        self._work.add(task)
        task.add_done_callback(self._work.discard)
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        await asyncio.shield(task)

    async def _refresh(self, subject: _Subject | None, final: bool = False) -> None:
        async with self._turn:
            snapshot = await self._watch.snapshot(final)
            if self._listed != snapshot.number:
                self._names = await asyncio.to_thread(self._format.tables, snapshot)
                self._listed = snapshot.number
            if subject and (subject not in self._loaded or self._loaded[subject].number != snapshot.number):
                await self._reload(subject, snapshot)

    async def _reload(self, subject: _Subject, snapshot: Snapshot) -> None:
        old = self._loaded.get(subject)
        if (fault := self._faults.get(subject)) and fault[0] == snapshot.number:
            raise fault[1]()
        try:
            self._loaded[subject] = await self._load(subject, snapshot)
        except sqlite3.Error as error:
            raise classify(error, temporary_folder()) from None
        except StreamerError as error:
            # The settings have fitted this file before, so its next save may well mend it.
            again = partial(UnavailableError if old else type(error), error.cause, error.way_out)
            self._faults[subject] = snapshot.number, again
            raise again() from None
        if old:
            old.mirror.retire()

    async def _load(self, subject: _Subject, snapshot: Snapshot) -> _Loaded:
        sql = subject.sql
        if sql is None and subject.name not in self._names:
            raise TableError(
                f"{snapshot.name} no longer has {subject.name!r}.", "Restore it, or change the config."
            )
        names = [name for name in self._names if name.casefold() in sql.casefold()] if sql else [subject.name]
        database = new_database()
        schemas = [await asyncio.to_thread(self._load_table, database, snapshot, name) for name in names]
        mirror = Mirror(database)
        try:
            await mirror.open()
            relation = await mirror.describe_query(subject.name, sql) if sql else Relation(schemas[0])
        except BaseException:
            mirror.retire()
            raise
        return _Loaded(snapshot.number, mirror, relation)

    def _load_table(self, database: sqlite3.Connection, snapshot: Snapshot, name: str) -> TableSchema:
        layout = self._layouts(TableName(None, name))
        table = self._format.table(snapshot, name, layout)
        return Loader(table, self._path.stem, name, layout).load(database, self._closing)

    async def writer(self) -> NoReturn:
        raise read_only(self._format.what)

    async def close(self) -> None:
        self._closing.set()
        for task in self._work:
            task.cancel()
        await asyncio.gather(*self._work, return_exceptions=True)
        for loaded in self._loaded.values():
            await loaded.mirror.close()
        self._watch.close()
