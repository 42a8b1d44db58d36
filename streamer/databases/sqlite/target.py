"""A SQLite file as a target."""

import asyncio
import os
import re
import sqlite3
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import aiosqlite

from streamer.core.apply.shape import INFERRED
from streamer.core.apply.table import Strictness, TargetTable, Values, Verb, Write
from streamer.core.errors import ConstraintError, UserError
from streamer.core.findings import Finding
from streamer.core.names import TableName
from streamer.core.schema import Column, Kind, TableSchema
from streamer.databases.sql.ledger import Spelling, SqlTransaction
from streamer.databases.sqlite.catalog import ENGINE, list_tables, table_schema
from streamer.databases.sqlite.connection import classified, connect, quote_name

# Decimals and times are text, since a numeric column would pass them through a float.
_TYPES = {
    Kind.BOOLEAN: "BOOLEAN",
    Kind.INTEGER: "INTEGER",
    Kind.FLOAT: "REAL",
    Kind.BYTES: "BLOB",
    Kind.ANY: "",
}

_UNIQUE_KEYS = """
SELECT list.name, list.partial, info.name, info.coll
FROM pragma_index_list(?) AS list JOIN pragma_index_xinfo(list.name) AS info
WHERE list.`unique` AND info.key ORDER BY list.seq, info.seqno
"""
_FOREIGN_KEYS = """
SELECT child.name, child.sql FROM sqlite_master AS child JOIN pragma_foreign_key_list(child.name) AS link
WHERE child.type = 'table' AND (child.name = ?1 OR link.`table` = ?1 COLLATE NOCASE)
"""


class SqliteTarget:
    lanes = 1

    def __init__(self, path: Path) -> None:
        self._path = path
        self._turn = asyncio.Lock()
        self._connection: aiosqlite.Connection | None = None

    async def open(self, create: bool) -> bool:
        if not create and not self._path.exists():
            return False
        async with self._transaction(writing=False) as transaction:
            if await transaction.open_ledger(create=False) or not create:
                return await transaction.has_ledger()
        async with self._transaction() as transaction:
            return await transaction.open_ledger(create=True)

    async def begin(self, applier: str, writing: bool = True) -> "SqliteTransaction":
        await self._turn.acquire()
        try:
            if self._connection is None:
                self._connection = await connect(self._path, "rwc")
        except BaseException:
            self._turn.release()
            raise
        transaction = SqliteTransaction(applier, self._connection, self._path, self._end)
        try:
            await transaction.run("PRAGMA foreign_keys = ON", "BEGIN IMMEDIATE" if writing else "BEGIN")
        except BaseException:
            await transaction.close()
            raise
        return transaction

    def _end(self, is_committed: bool) -> None:
        if not is_committed and self._connection is not None:
            # A cancelled statement may still be running. Closing the connection rolls back after it.
            self._connection.stop()
            self._connection = None
        self._turn.release()

    @asynccontextmanager
    async def _transaction(self, writing: bool = True) -> AsyncIterator["SqliteTransaction"]:
        transaction = await self.begin("", writing)
        try:
            with classified(self._path):
                yield transaction
            await transaction.commit()
        finally:
            await transaction.close()

    async def check(self) -> list[Finding]:
        where = f"SQLite {sqlite3.sqlite_version} at {self._path}"
        if not all(
            os.access(path, os.W_OK) for path in (self._path.parent, *filter(Path.exists, [self._path]))
        ):
            return [
                Finding("error", f"{where} cannot be written. Check that its folder exists, and the rights.")
            ]
        return [Finding("ok", f"Writes to {where}{'' if self._path.exists() else ', which it will create'}.")]

    async def tables(self) -> list[TableName]:
        if not self._path.exists():
            return []
        async with self._transaction(writing=False) as transaction:
            return await list_tables(transaction.connection)

    async def describe(self, table: TableName) -> TargetTable | None:
        async with self._transaction(writing=False) as transaction:
            schema = await table_schema(transaction.connection, self._path.stem, str(table))
            return await _described(transaction, schema) if schema else None

    async def may_write(self, table: TargetTable) -> bool:
        return os.access(self._path, os.W_OK)

    async def create(self, table: TableName, like: TableSchema) -> None:
        columns = ", ".join(_definition(column, like.engine) for column in like.columns)
        key = ", ".join(map(quote_name, like.key))
        async with self._transaction() as transaction:
            await transaction.run(
                f"CREATE TABLE IF NOT EXISTS {quote_name(str(table))} ({columns}, PRIMARY KEY ({key}))"
            )

    async def alter(
        self, table: TargetTable, engine: str, added: Sequence[Column], widened: Sequence[Column]
    ) -> None:
        """No column needs widening, as SQLite holds values to no length."""
        start = f"ALTER TABLE {quote_name(table.name.name)} ADD COLUMN"
        async with self._transaction() as transaction:
            await transaction.run(*(f"{start} {_definition(column, engine)}" for column in added))

    async def close(self) -> None:
        if self._connection is not None:
            connection, self._connection = self._connection, None
            await connection.close()


def _definition(column: Column, engine: str) -> str:
    if engine == ENGINE:
        # A STRICT table's ANY keeps values as they are, which elsewhere only a column with no type does.
        declared = "" if column.native.upper() == "ANY" else column.native.replace("\0", "")
    elif engine == INFERRED and column.kind is Kind.DECIMAL:
        declared = "NUMERIC"
    else:
        is_text = column.array or (column.kind is Kind.INTEGER and (column.size or 0) > 64)
        declared = "TEXT" if is_text else _TYPES.get(column.kind, "TEXT")
    # Quoted, a declared type can be nothing but a type.
    return f"{quote_name(column.name)} {quote_name(declared) if declared else ''}"


async def _described(transaction: "SqliteTransaction", schema: TableSchema) -> TargetTable:
    name = schema.table
    indexes: dict[str, list[Any]] = {}
    is_loose = False
    for index, is_partial, column, collation in await transaction.fetch(_UNIQUE_KEYS, name):
        indexes.setdefault(index, []).append(None if is_partial else column)
        is_loose |= collation.upper() != "BINARY"
    keys = [schema.key, *(tuple(columns) for columns in indexes.values() if None not in columns)]
    objects = await transaction.fetch(
        "SELECT type, sql FROM sqlite_master WHERE tbl_name = ? COLLATE NOCASE", name
    )
    links = await transaction.fetch(_FOREIGN_KEYS, name)
    details = await transaction.fetch(
        "SELECT name, `notnull` AND dflt_value IS NULL, hidden FROM pragma_table_xinfo(?)", name
    )
    computed = frozenset(column for column, _, hidden in details if hidden)
    levels = {
        Strictness.PLAIN: True,
        Strictness.CHECKED: computed
        or any(re.search(r"(?i)\b(check|strict)\b", sql or "") for _, sql in objects),
        Strictness.LINKED: links or any(None in columns for columns in indexes.values()),
        Strictness.WATCHED: is_loose or any(kind == "trigger" for kind, _ in objects),
    }
    return TargetTable(
        TableName(None, name),
        schema,
        unique_keys=tuple(dict.fromkeys(filter(None, keys))),
        strictness=max(level for level, holds in levels.items() if holds),
        required=frozenset(column for column, is_required, _ in details if is_required) - computed,
        computed=computed,
        is_typed=False,
        longest_name=255,
        dialect=sorted({child for child, sql in links if re.search(r"(?i)initially\s+deferred", sql)}),
    )


class SqliteTransaction(SqlTransaction):
    SPELLING = Spelling("INTEGER PRIMARY KEY AUTOINCREMENT", "TEXT", "TEXT", "BLOB", for_update="")

    def __init__(
        self, applier: str, connection: aiosqlite.Connection, path: Path, end: Callable[[bool], None]
    ) -> None:
        super().__init__(applier)
        self.connection = connection
        self._path = path
        self._end: Callable[[bool], None] | None = end
        self._is_committed = False

    async def fetch(self, sql: str, *values: object) -> Sequence[Sequence[Any]]:
        with classified(self._path):
            return list(await self.connection.execute_fetchall(sql, values))

    async def run_many(self, sql: str, rows: Sequence[Sequence[object]]) -> None:
        with classified(self._path):
            await self.connection.executemany(sql, rows)

    async def has_ledger(self) -> bool:
        return bool(await self.fetch("SELECT 1 FROM sqlite_master WHERE name = 'streamer_format'"))

    async def write(self, table: TargetTable, write: Write) -> Sequence[int]:
        if write.verb is Verb.VET:
            return []
        # SQLite cannot check a deferred foreign key early, so its violations are counted instead.
        dangling = await self._dangling(table)
        missed = await self._each(_statement(table, write), write.rows)
        if await self._dangling(table) > dangling:
            raise ConstraintError("FOREIGN KEY constraint failed", "23503")
        return [] if write.verb in (Verb.UPSERT, Verb.CLEAR) else missed

    async def undo(self) -> None:
        if not self.connection.in_transaction:
            raise UserError(
                f"A trigger in {self._path} rolled back the whole transaction, so no row can be set aside.",
                "Have it use RAISE(ABORT) in place of RAISE(ROLLBACK).",
            )
        await super().undo()

    async def _dangling(self, table: TargetTable) -> int:
        sql = "SELECT count(*) FROM pragma_foreign_key_check(?)"
        return sum([(await self.fetch(sql, child))[0][0] for child in table.dialect])

    async def _each(self, sql: str, rows: Sequence[Values]) -> list[int]:
        """Run it for every row in one trip to the connection's thread, and say which changed nothing."""
        missed = []
        cursor = await self.connection.cursor()

        def watched() -> Iterator[Values]:
            changed = 0
            for index, row in enumerate(rows):
                yield row
                if cursor.rowcount == changed:
                    missed.append(index)
                changed = cursor.rowcount

        with classified(self._path):
            await cursor.executemany(sql, watched())
        return missed

    async def commit(self) -> None:
        await self.run("COMMIT")
        self._is_committed = True

    async def close(self) -> None:
        if self._end is not None:
            end, self._end = self._end, None
            end(self._is_committed)


def _statement(table: TargetTable, write: Write) -> str:
    """OR ABORT overrides a table's own ON CONFLICT REPLACE, which would delete other rows."""
    name, columns, size = quote_name(table.name.name), list(map(quote_name, write.names)), len(table.key)
    slots = [f"{column} = ?{number}" for number, column in enumerate(columns, 1)]
    if write.verb is Verb.CLEAR:
        return f"DELETE FROM {name}"
    if write.verb is Verb.DELETE:
        return f"DELETE FROM {name} WHERE {' AND '.join(slots)}"
    if write.verb is Verb.UPDATE:
        assignments = ", ".join(slots[size:] or slots)
        return f"UPDATE OR ABORT {name} SET {assignments} WHERE {' AND '.join(slots[:size])}"
    if write.verb is Verb.MOVE:
        old = (f"{column} = ?{number}" for number, column in enumerate(columns[:size], len(columns) + 1))
        return f"UPDATE OR ABORT {name} SET {', '.join(slots)} WHERE {' AND '.join(old)}"
    values = ", ".join(f"?{number}" for number in range(1, len(columns) + 1))
    then = (
        f"UPDATE SET {', '.join(slots[size:])}" if write.verb is Verb.UPSERT and slots[size:] else "NOTHING"
    )
    return (
        f"INSERT OR ABORT INTO {name} ({', '.join(columns)}) VALUES ({values}) "
        f"ON CONFLICT ({', '.join(columns[:size])}) DO {then}"
    )
