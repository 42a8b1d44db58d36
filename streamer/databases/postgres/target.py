"""A PostgreSQL database as a target. Nothing outlives a transaction, so PgBouncer may pool by transaction."""

import re
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import lru_cache
from itertools import count
from typing import Any

import asyncpg

from streamer.core.apply.progress import Progress
from streamer.core.apply.table import TargetTable, Write
from streamer.core.errors import DataError, TableError
from streamer.core.findings import Finding
from streamer.core.names import TableName
from streamer.core.records import Partition
from streamer.core.schema import Column, TableSchema
from streamer.databases.postgres import target_tables
from streamer.databases.postgres.catalog import list_tables, qualified
from streamer.databases.postgres.connection import Address, Pool, classified, quote_name
from streamer.databases.postgres.target_rows import write_rows
from streamer.databases.sql.ledger import Spelling, SqlTransaction

_APPLICATION = "streamer-apply"
# A deferred constraint would fail the commit, where no single event can be blamed.
_BEGIN = (
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET CONSTRAINTS ALL IMMEDIATE; SET LOCAL TimeZone = 'UTC'; "
    "SET LOCAL DateStyle = 'ISO, YMD'; SET LOCAL IntervalStyle = 'postgres'; SET LOCAL jit = off; "
    "SET LOCAL array_nulls = on; SET LOCAL xmloption = content"
)
# Two sessions that create one table at once fail in the catalog, even with IF NOT EXISTS.
_ONE_DDL_AT_A_TIME = "SELECT pg_advisory_xact_lock(hashtext('streamer ddl'))"
_END_FROZEN_OWNER = f"""
SELECT pg_terminate_backend(pid) FROM pg_stat_activity, streamer_offsets AS held
WHERE backend_xid = held.xmax AND usename = current_user AND application_name = '{_APPLICATION}'
  AND pid <> pg_backend_pid() AND applier = ? AND topic = ? AND topic_partition = ?
"""
_MAY_WRITE = """
SELECT bool_and(has_table_privilege(?, verb)) FROM unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) verb
"""
_FACTS = """
SELECT split_part(current_setting('server_version'), ' ', 1), current_user::text, current_schema()::text,
       current_setting('transaction_read_only') = 'on', has_schema_privilege(current_schema(), 'CREATE'),
       to_regclass('streamer_format') IS NOT NULL
"""


class PostgresTarget:
    lanes = 4

    def __init__(self, url: str) -> None:
        self._address = Address(url)
        self._pool = Pool(self._address, _APPLICATION, size=16)

    async def open(self, create: bool) -> bool:
        async with self._transaction() as transaction:
            if create and not await transaction.has_ledger():
                await transaction.run(_ONE_DDL_AT_A_TIME)
            return await transaction.open_ledger(create)

    async def begin(self, applier: str, writing: bool = True) -> "PostgresTransaction":
        async with AsyncExitStack() as borrowed:
            connection = await borrowed.enter_async_context(self._pool.connection())
            await connection.execute(_BEGIN)
            return PostgresTransaction(applier, connection, borrowed.pop_all())

    @asynccontextmanager
    async def _transaction(self) -> AsyncIterator["PostgresTransaction"]:
        async with self._pool.connection() as connection:
            await connection.execute(_BEGIN)
            yield PostgresTransaction("", connection, AsyncExitStack())
            await connection.execute("COMMIT")

    async def check(self) -> list[Finding]:
        async with self._pool.connection() as connection:
            version, user, schema, is_read_only, may_create, has_ledger = await connection.fetchrow(_FACTS)
        where = f"PostgreSQL {version} at {self._address.location}"
        if is_read_only:
            return [Finding("error", f"{where} is read-only. Connect to the primary.")]
        grant = f"GRANT USAGE, CREATE ON SCHEMA {quote_name(schema or 'public')} TO {quote_name(user)};"
        if may_create:
            return [Finding("ok", f"Writes to {where}."), Finding("needs", grant)]
        missing = "a missing table" if has_ledger else "the streamer_* tables"
        return [
            Finding("warning" if has_ledger else "error", f"{where}: cannot create {missing}. Run: {grant}")
        ]

    async def tables(self) -> list[TableName]:
        async with self._pool.connection() as connection:
            return await list_tables(connection)

    async def describe(self, table: TableName) -> TargetTable | None:
        # In a transaction, as a pooler may send an unnamed statement's two steps to different servers.
        async with self._transaction() as transaction:
            return await target_tables.describe(transaction.connection, table)

    async def may_write(self, table: TargetTable) -> bool:
        async with self._transaction() as transaction:
            ((may_write,),) = await transaction.fetch(
                _MAY_WRITE, qualified(table.name.namespace, table.name.name)
            )
        return bool(may_write)

    async def create(self, table: TableName, like: TableSchema) -> None:
        if len(table.name.encode()) > TargetTable.longest_name:
            raise TableError(
                f"PostgreSQL would cut the table name {table.name!r} short.",
                "Give it a shorter `name` under the applier's `tables`.",
            )
        async with self._changing_tables() as connection:
            columns = [await target_tables.definition(connection, one, like.engine) for one in like.columns]
            if table.namespace and not await connection.fetchval(
                "SELECT to_regnamespace($1)", quote_name(table.namespace)
            ):
                await connection.execute(f"CREATE SCHEMA {quote_name(table.namespace)}")
            await connection.execute(
                f"CREATE TABLE IF NOT EXISTS {qualified(table.namespace, table.name)} "
                f"({', '.join(map(' '.join, columns))}, PRIMARY KEY ({', '.join(map(quote_name, like.key))}))"
            )

    async def alter(
        self, table: TargetTable, engine: str, added: Sequence[Column], widened: Sequence[Column]
    ) -> None:
        async with self._changing_tables() as connection:
            actions = [
                template.format(*await target_tables.definition(connection, column, engine))
                for template, columns in (("ADD IF NOT EXISTS {} {}", added), ("ALTER {} TYPE {}", widened))
                for column in columns
            ]
            await connection.execute(
                f"ALTER TABLE {qualified(table.name.namespace, table.name.name)} {', '.join(actions)}"
            )

    @asynccontextmanager
    async def _changing_tables(self) -> AsyncIterator[asyncpg.Connection]:
        try:
            async with self._transaction() as transaction:
                await transaction.run(_ONE_DDL_AT_A_TIME)
                yield transaction.connection
        except DataError as error:
            raise TableError(f"PostgreSQL: {error.cause}.") from None

    async def close(self) -> None:
        self._pool.close()


class PostgresTransaction(SqlTransaction):
    SPELLING = Spelling(
        "bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY", 'text COLLATE "C"', "text", "bytea"
    )

    def __init__(self, applier: str, connection: asyncpg.Connection, borrowed: AsyncExitStack) -> None:
        super().__init__(applier)
        self.connection = connection
        self._borrowed = borrowed
        self._is_committed = False

    async def fetch(self, sql: str, *values: object) -> Sequence[Sequence[Any]]:
        with classified():
            rows: list[asyncpg.Record] = await self.connection.fetch(_numbered(sql), *values)
            return rows

    async def run(self, *statements: str) -> None:
        with classified():
            await self.connection.execute("; ".join(statements))

    async def run_many(self, sql: str, rows: Sequence[Sequence[object]]) -> None:
        with classified():
            await self.connection.executemany(_numbered(sql), rows)

    async def has_ledger(self) -> bool:
        sql = "SELECT 1 FROM pg_class WHERE relname = 'streamer_format' AND pg_table_is_visible(oid)"
        return bool(await self.fetch(sql))

    def storable(self, text: str) -> str:
        is_unicode = self.connection.get_settings().server_encoding in ("UTF8", "SQL_ASCII")
        return super().storable(text if is_unicode else text.encode("ascii", "backslashreplace").decode())

    async def claim(self, partition: Partition, progress: Progress) -> tuple[int, Progress]:
        """An earlier owner that froze in mid-page would hold the row for ever, so its session is ended."""
        await self.fetch(_END_FROZEN_OWNER, self._applier, *partition)
        await self.run("SELECT pg_stat_clear_snapshot()")
        return await super().claim(partition, progress)

    async def write(self, table: TargetTable, write: Write) -> Sequence[int]:
        with classified():
            return await write_rows(self.connection, table, write)

    async def commit(self) -> None:
        await self.run("COMMIT")
        self._is_committed = True

    async def close(self) -> None:
        if not self._is_committed:
            self.connection.terminate()
        await self._borrowed.aclose()


@lru_cache(64)
def _numbered(sql: str) -> str:
    numbers = count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql)
