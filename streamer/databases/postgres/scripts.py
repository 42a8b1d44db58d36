"""A user's own SQL on PostgreSQL."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

import asyncpg
import xxhash

from streamer.databases.postgres.connection import Address, Pool, quote_text
from streamer.databases.sql.placeholders import WITH_BACKSLASHES, filled

_OPAQUE = (rf"\b[eE]{WITH_BACKSLASHES}", r"(?<![\w$])(?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?P=tag)")
_CANCELLING_SECONDS = 2.0


class PostgresScripts:
    def __init__(self, url: str) -> None:
        self._pool = Pool(Address(url), "streamer chain", 1)

    async def run(self, sql: str, values: Mapping[str, str]) -> None:
        """A dead client's statement goes on in the server. It never commits, and its repeat waits for it."""
        sql = filled(sql, values, quote_text, *_OPAQUE)
        lock = xxhash.xxh3_64_intdigest(sql.encode()) >> 1
        async with self._connection() as connection:
            await connection.execute(f"BEGIN; SELECT pg_advisory_xact_lock({lock})")
            try:
                await connection.execute(sql)
            except (asyncpg.InvalidTransactionTerminationError, asyncpg.ActiveSQLTransactionError):
                # A procedure that commits, or VACUUM, runs only outside a transaction.
                await connection.execute("ROLLBACK")
                await connection.execute(sql)
            if connection.is_in_transaction():
                await connection.execute("COMMIT")

    async def first_row(self, sql: str, values: Mapping[str, str]) -> dict[str, Any] | None:
        async with self._connection() as connection, connection.transaction():
            row = await connection.fetchrow(filled(sql, values, quote_text, *_OPAQUE))
        return None if row is None else dict(row)

    async def close(self) -> None:
        self._pool.close()

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator[asyncpg.Connection]:
        async with self._pool.connection() as connection:
            try:
                yield connection
            except asyncio.CancelledError:
                with suppress(Exception):  # it waits until the server has stopped the statement
                    await asyncio.wait_for(connection.close(), _CANCELLING_SECONDS)
                raise
