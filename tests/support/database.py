"""A fresh database on each engine, behind one small helper. SQL and placeholders are the engine's own."""

import secrets
from abc import ABC, abstractmethod
from contextlib import asynccontextmanager, suppress
from urllib.parse import unquote, urlsplit

import aiosqlite
import asyncpg

READER_PASSWORD = "throwaway-reader"


def unique_name():
    return f"t{secrets.token_hex(6)}"


class Database(ABC):
    """One autocommitting connection, opened on first use. `reader_url` may only SELECT."""

    engine = None

    def __init__(self, url, reader_url=None):
        self.url = url
        self.reader_url = reader_url or url
        self._connection = None
        self._sessions = []

    @abstractmethod
    async def execute(self, sql, *parameters):
        """Without parameters, `sql` may hold several statements."""

    @abstractmethod
    async def records(self, sql, *parameters):
        """The result as a list of dicts."""

    @abstractmethod
    async def rows(self, sql, *parameters):
        """The result as a list of tuples."""

    async def column(self, sql, *parameters):
        return [row[0] for row in await self.rows(sql, *parameters)]

    async def value(self, sql, *parameters):
        [value] = await self.column(sql, *parameters)
        return value

    def session(self):
        """Another connection, closed along with this one."""
        self._sessions.append(type(self)(self.url, self.reader_url))
        return self._sessions[-1]

    async def begin(self):
        """An open transaction on a connection of its own."""
        session = self.session()
        await session.rows("BEGIN")
        return session

    async def commit(self):
        await self.rows("COMMIT")

    async def rollback(self):
        await self.rows("ROLLBACK")

    async def connection(self):
        """The driver's own connection."""
        if self._connection is None:
            self._connection = await self._connect()
        return self._connection

    async def close(self):
        """The next call connects anew, as is needed after a server's restart."""
        for session in self._sessions:
            await session.close()
        if self._connection is not None:
            await self._disconnect(self._connection)
            self._connection = None

    @abstractmethod
    async def _connect(self): ...

    async def _disconnect(self, connection):
        await connection.close()


class PostgresDatabase(Database):
    engine = "postgres"

    @classmethod
    @asynccontextmanager
    async def fresh(cls, server_url):
        name = unique_name()
        server, database = cls(server_url), cls(*_urls(server_url, name))
        await server.execute(f"CREATE DATABASE {name}")
        await server.execute(f"CREATE ROLE {name} LOGIN PASSWORD '{READER_PASSWORD}'")
        await server.close()
        try:
            await database.execute(
                f"ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {name};"
                f"ALTER DEFAULT PRIVILEGES GRANT USAGE ON SCHEMAS TO {name}"
            )
            yield database
        finally:
            await database.close()
            with suppress(ConnectionError):  # a test may leave its own server stopped
                await server.execute(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")
                await server.execute(f"DROP ROLE {name}")
            await server.close()

    async def execute(self, sql, *parameters):
        await (await self.connection()).execute(sql, *parameters)

    async def records(self, sql, *parameters):
        return [dict(row) for row in await (await self.connection()).fetch(sql, *parameters)]

    async def rows(self, sql, *parameters):
        return [tuple(row) for row in await (await self.connection()).fetch(sql, *parameters)]

    async def types(self, table):
        """Each column's type, in their order."""
        columns = "pg_attribute WHERE attrelid = $1::text::regclass AND attnum > 0 ORDER BY attnum"
        return dict(
            await self.rows(f"SELECT attname, format_type(atttypid, atttypmod) FROM {columns}", table)
        )

    async def _connect(self):
        # Tests alter tables between two runs of one query, which a cached statement does not survive.
        return await asyncpg.connect(self.url, statement_cache_size=0)


class CursorDatabase(Database):
    """An engine whose driver has DB-API cursors."""

    async def records(self, sql, *parameters):
        description, rows = await self._fetch(sql, parameters)
        return [dict(zip((column[0] for column in description), row, strict=True)) for row in rows]

    async def rows(self, sql, *parameters):
        _, rows = await self._fetch(sql, parameters)
        return list(rows)

    @abstractmethod
    async def _fetch(self, sql, parameters): ...


class SqliteDatabase(CursorDatabase):
    engine = "sqlite"

    @classmethod
    @asynccontextmanager
    async def fresh(cls, folder):
        database = cls(f"sqlite:///{folder / unique_name()}.db")
        await database.connection()
        try:
            yield database
        finally:
            await database.close()

    @property
    def path(self):
        return self.url.removeprefix("sqlite:///")

    async def execute(self, sql, *parameters):
        connection = await self.connection()
        if parameters or connection.in_transaction:  # a script would commit the open transaction first
            await self.rows(sql, *parameters)
        else:
            await connection.executescript(sql)

    async def _fetch(self, sql, parameters):
        async with (await self.connection()).execute(sql, parameters) as cursor:
            return cursor.description, await cursor.fetchall()

    async def _connect(self):
        connection = await aiosqlite.connect(self.path, isolation_level=None, timeout=30)
        await connection.execute("PRAGMA synchronous = OFF")
        return connection


class MysqlDatabase(CursorDatabase):
    engine = "mysql"

    @classmethod
    @asynccontextmanager
    async def fresh(cls, server_url):
        from asyncmy.errors import OperationalError

        name = unique_name()
        server, database = cls(server_url), cls(*_urls(server_url, name))
        await server.execute(
            f"CREATE DATABASE {name}; CREATE USER {name} IDENTIFIED BY '{READER_PASSWORD}';"
            f"GRANT SELECT ON {name}.* TO {name}"
        )
        await server.close()
        try:
            yield database
        finally:
            await database.close()
            with suppress(OperationalError):  # a test may leave its own server stopped, or a lock held
                await server.execute(
                    f"SET lock_wait_timeout = 5; DROP USER {name}; DROP DATABASE IF EXISTS {name}"
                )
            await server.close()

    async def execute(self, sql, *parameters):
        await self._fetch(sql, parameters)

    async def _fetch(self, sql, parameters):
        async with (await self.connection()).cursor() as cursor:
            await cursor.execute(sql, parameters or None)
            result = cursor.description, await cursor.fetchall()
            while await cursor.nextset():
                pass
            return result

    async def _connect(self):
        from asyncmy.errors import OperationalError

        try:
            return await self._connect_with(ssl=None)
        except OperationalError as error:
            if error.args[0] != 2061:  # MySQL, unlike MariaDB, takes a first login only over TLS
                raise
            return await self._connect_with(ssl={"verify_mode": False})

    async def _connect_with(self, ssl):
        import asyncmy
        from asyncmy.constants import CLIENT

        url = urlsplit(self.url)
        return await asyncmy.connect(
            host=url.hostname,
            port=url.port or 3306,
            user=unquote(url.username),
            password=unquote(url.password or ""),
            database=url.path.lstrip("/"),
            ssl=ssl,
            autocommit=True,
            client_flag=CLIENT.MULTI_STATEMENTS,
            init_command="SET sql_mode = CONCAT(@@sql_mode, ',ANSI_QUOTES,PIPES_AS_CONCAT')",  # as elsewhere
        )

    async def _disconnect(self, connection):
        connection.close()


def _urls(server_url, name):
    """The database's URL for the server's administrator, and for the reader that bears its name."""
    owner = urlsplit(server_url)._replace(path=f"/{name}")
    reader = owner._replace(netloc=f"{name}:{READER_PASSWORD}@{owner.netloc.rpartition('@')[2]}")
    return owner.geturl(), reader.geturl()
